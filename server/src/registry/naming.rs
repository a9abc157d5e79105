//! Finds names for a run's locations in the files of this machine.

use crate::model::Model;
use crate::run::Run;
use crate::symbols::{PathOrigin, Symbolizer};
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{Module, Record, Symbols};
use std::collections::BTreeMap;

/// Locations of one module, each an id and an address.
pub(crate) struct Unnamed {
    pub module_id: u32,
    pub module: Module,
    pub locations: Vec<(u32, u64)>,
}

impl Unnamed {
    /// Groups locations by module, leaving out those that have none.
    pub fn group(model: &Model, locations: impl Iterator<Item = u32>) -> Vec<Self> {
        let mut modules = BTreeMap::<u32, Vec<_>>::new();
        for id in locations {
            let location = model.tables.locations[id as usize];
            modules
                .entry(location.module)
                .or_default()
                .push((id, location.address));
        }
        modules.remove(&0);
        let group = |(module_id, locations)| Self {
            module_id,
            module: model.tables.modules[module_id as usize].clone(),
            locations,
        };
        modules.into_iter().map(group).collect()
    }

    /// Blocks on the disk.
    pub fn resolve(&self, symbolizer: &Symbolizer, paths: PathOrigin) -> Record {
        let resolved = symbolizer.resolve(&self.module, &self.locations, paths);
        Kind::Symbols(Symbols {
            symbols: resolved.symbols,
            warnings: resolved.warning.into_iter().collect(),
        })
        .into()
    }
}

/// Names, in memory, what a run that was read from disk never had names for. With `again`, that includes
/// the locations that were looked up in vain.
pub fn name_the_rest(run: &Run, symbolizer: &Symbolizer, paths: PathOrigin, again: bool) {
    let state = run.read();
    let code = &state.model.code;
    let wanted = |&id: &u32| !code.is_named(id) && (again || !code.was_looked_up(id));
    let groups = Unnamed::group(
        &state.model,
        (1..state.model.tables.locations.len() as u32).filter(wanted),
    );
    drop(state);
    for group in groups {
        let mut symbols = group.resolve(symbolizer, paths);
        if let Err(error) = run.update(|state| state.model.accept(&mut symbols)) {
            tracing::warn!(
                "cannot use the symbols of {}: {error}",
                group.module.path.escape_debug()
            );
        }
    }
}
