//! Gets names for a live run's locations: from local files, or else from the program.

use super::lookups::{look_up, look_up_after_download};
use super::naming::Unnamed;
use super::{Entry, Registry};
use crate::run::Run;
use crate::symbols::PathOrigin;
use heapline_proto::v1::command::Kind;
use heapline_proto::v1::{Command, NameRequest, Symbols};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub(super) struct Namer {
    registry: Arc<Registry>,
    entry: Arc<Entry>,
    paths: PathOrigin,
    next_location: u32,
    opened: BTreeSet<u32>,
    /// The modules that are not at hand, with what to tell the user if the program has no names either.
    missing: HashMap<u32, Option<String>>,
    /// The locations that the program was asked about, with their modules.
    asked: BTreeMap<u32, u32>,
}

impl Namer {
    pub fn new(registry: &Arc<Registry>, entry: &Arc<Entry>, paths: PathOrigin) -> Self {
        let (registry, entry) = (Arc::clone(registry), Arc::clone(entry));
        let (opened, missing, asked) = Default::default();
        Self {
            registry,
            entry,
            paths,
            next_location: 1,
            opened,
            missing,
            asked,
        }
    }

    pub fn name_new_locations(&mut self, run: &Run, commands: &tokio::sync::mpsc::Sender<Command>) {
        let state = run.read();
        let model = &state.model;
        let new = std::mem::replace(&mut self.next_location, model.tables.locations.len() as u32)
            ..self.next_location;
        let groups = Unnamed::group(model, new.filter(|&id| !model.code.was_looked_up(id)));
        let process = model.info.process_id;
        drop(state);

        let mut locations = Vec::new();
        for group in groups {
            if self.is_at_hand(&group, process) {
                look_up(&self.registry, &self.entry, group, self.paths);
            } else {
                locations.extend(group.locations.iter().map(|&(id, _)| id));
                self.asked
                    .extend(group.locations.iter().map(|&(id, _)| (id, group.module_id)));
            }
        }
        if !locations.is_empty() {
            // A program that reads no commands keeps its addresses.
            drop(commands.try_send(Command {
                kind: Some(Kind::NameLocations(NameRequest { locations })),
            }));
        }
    }

    /// Adds a warning for each module in which the program found no name at all.
    pub fn answered(&mut self, symbols: &mut Symbols) {
        let mut has_names = BTreeMap::<u32, bool>::new();
        for symbol in &symbols.symbols {
            if let Some(module) = self.asked.remove(&symbol.location) {
                *has_names.entry(module).or_default() |= !symbol.frames.is_empty();
            }
        }
        for (module, has_names) in has_names {
            let warning = self.missing.get_mut(&module).and_then(Option::take);
            symbols.warnings.extend(warning.filter(|_| !has_names));
        }
    }

    pub fn awaits_names(&self) -> bool {
        !self.asked.is_empty()
    }

    pub fn unanswered_warnings(&self) -> Vec<String> {
        let modules: BTreeSet<u32> = self.asked.values().copied().collect();
        modules
            .iter()
            .filter_map(|module| self.missing.get(module)?.clone())
            .collect()
    }

    /// Opens the module's files at first sight, so that a rebuild cannot take them away.
    fn is_at_hand(&mut self, group: &Unnamed, process: u32) -> bool {
        if self.opened.insert(group.module_id) {
            let resolved = self
                .registry
                .symbolizer
                .open(&group.module, self.paths, process);
            let is_fetching =
                look_up_after_download(&self.registry, &self.entry, group, self.paths);
            if !resolved.at_hand {
                self.missing
                    .insert(group.module_id, resolved.warning.filter(|_| !is_fetching));
            }
        }
        let symbolizer = &self.registry.symbolizer;
        if symbolizer.has_servers()
            && self.missing.contains_key(&group.module_id)
            && symbolizer.open(&group.module, self.paths, process).at_hand
        {
            self.missing.remove(&group.module_id);
        }
        !self.missing.contains_key(&group.module_id)
    }
}
