//! Finds names for a run's locations in the files of this machine.

use crate::model::{BadRecord, Model};
use crate::run::Run;
use crate::symbols::{PathOrigin, Symbolizer};
use heapline_proto::Language;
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
    /// Groups locations by module, leaving out those that have no file.
    pub fn group(model: &Model, locations: impl Iterator<Item = u32>) -> Vec<Self> {
        let mut modules = BTreeMap::<u32, Vec<_>>::new();
        for id in locations {
            let location = model.tables.locations[id as usize];
            modules
                .entry(location.module)
                .or_default()
                .push((id, location.address));
        }
        modules.retain(|&id, _| {
            id != 0 && Language::of_module(&model.tables.modules[id as usize].path).is_none()
        });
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

/// Names, in memory, what a run that was read from disk never had names for. With `again`, or with
/// servers to ask, that includes the locations that were looked up in vain.
pub fn name_the_rest(run: &Run, symbolizer: &Symbolizer, paths: PathOrigin, again: bool) {
    let groups = unnamed(&run.read().model, again || symbolizer.has_servers());
    name(groups, symbolizer, paths, |symbols| {
        run.update(|state| state.model.accept(symbols))
    });
}

/// A copy of a local program's run that has the names which are still being looked up.
#[cfg(preloads)]
pub fn with_names(run: &crate::run::RunState, symbolizer: &Symbolizer) -> crate::run::RunState {
    let mut copy = run.clone();
    name(
        unnamed(&run.model, false),
        symbolizer,
        PathOrigin::Local,
        |symbols| copy.model.accept(symbols),
    );
    copy
}

pub(super) fn unnamed(model: &Model, again: bool) -> Vec<Unnamed> {
    let code = &model.code;
    let wanted = |&id: &u32| !code.is_named(id) && (again || !code.was_looked_up(id));
    Unnamed::group(
        model,
        (1..model.tables.locations.len() as u32).filter(wanted),
    )
}

fn name(
    groups: Vec<Unnamed>,
    symbolizer: &Symbolizer,
    paths: PathOrigin,
    mut accept: impl FnMut(&mut Record) -> Result<bool, BadRecord>,
) {
    groups
        .iter()
        .for_each(|group| symbolizer.prefetch(&group.module, paths));
    for group in groups {
        if let Err(error) = accept(&mut group.resolve(symbolizer, paths)) {
            tracing::warn!(
                "cannot use the symbols of {}: {error}",
                group.module.path.escape_debug()
            );
        }
    }
}
