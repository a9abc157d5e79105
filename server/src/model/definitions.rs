//! The parts of a model that only ever grow, in the form that recordings keep them.

use super::program::{code, tables};
use super::{BadRecord, Model};
use heapline_proto::v1::{Definitions, Ending, Status};

/// How much had been defined at some moment. The default is before anything.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Defined {
    /// How many figures the run lacks and how many processes its tree has, which is all that changes in its description.
    info: Option<(usize, u32)>,
    tables: tables::Lengths,
    code: code::Lengths,
    warnings: usize,
    blind_spots: usize,
    last_scan: u32,
    status: Option<Status>,
    ending: Option<Ending>,
}

impl Model {
    pub(crate) fn defined(&self) -> Defined {
        Defined {
            info: Some((self.info.missing.len(), self.info.tree_processes)),
            tables: self.tables.lengths(),
            code: self.code.lengths(),
            warnings: self.warnings.len(),
            blind_spots: self.reported_blind_spots.len(),
            last_scan: self.scans.last_number(),
            status: self.status.clone(),
            ending: self.ending.clone(),
        }
    }

    pub(crate) fn definitions_since(&self, earlier: &Defined) -> Definitions {
        Definitions {
            run: (earlier.info != Some((self.info.missing.len(), self.info.tree_processes)))
                .then(|| self.info.clone()),
            tables: Some(self.tables.since(earlier.tables)),
            symbols: Some(self.code.since(earlier.code)),
            warnings: self.warnings[earlier.warnings..].to_vec(),
            blind_spots: self.reported_blind_spots[earlier.blind_spots..].to_vec(),
            scans: self.scans.after(earlier.last_scan),
            status: self.status.clone(),
            ending: self.ending.clone(),
            thinned_until_ns: self.thinned_until_ns,
        }
    }

    pub(crate) fn define(&mut self, definitions: Definitions) -> Result<(), BadRecord> {
        if let Some(mut info) = definitions.run {
            heapline_proto::secrets::blank(&mut info.command);
            self.info = info;
        }
        definitions
            .tables
            .iter()
            .try_for_each(|tables| self.add_tables(tables))?;
        definitions
            .symbols
            .iter()
            .try_for_each(|symbols| self.code.add_stored(symbols, &self.tables))?;
        definitions
            .warnings
            .iter()
            .for_each(|warning| self.warn(warning));
        definitions
            .blind_spots
            .iter()
            .for_each(|spot| self.add_blind_spot(spot));
        for scan in definitions.scans {
            self.scans.add(scan, &self.tables)?;
        }
        self.status = definitions.status;
        self.ending = definitions.ending;
        self.thinned_until_ns = self.thinned_until_ns.max(definitions.thinned_until_ns);
        Ok(())
    }
}
