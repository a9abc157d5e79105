//! Translates the program's ids into the run's. They differ because threads number their sites in one order and
//! describe them in another, and because the sampler adds names, modules and stacks of its own.

use super::{Story, catalog::Catalog};
use crate::{
    guest::lock,
    interpreter::Runtimes,
    ledger::{Damage, Entry, JournalReader, Labels, Ledger, SITE_BITS},
    stack::Code,
};
use heapline_proto::{Language, v1::ZoneDescriptor};
use rustc_hash::FxHashMap;
use std::{ops::Range, sync::atomic::Ordering::Relaxed};

/// More than the SDK ever describes.
const MAX_MODULES: usize = 4096;

#[derive(Default)]
pub(super) struct Dictionary {
    journal: JournalReader,
    /// These three go by the program's id, less one.
    names: Vec<u32>,
    modules: Vec<u16>,
    functions: Vec<u32>,
    pub runtimes: Runtimes,
    /// The modules that can never be unloaded.
    permanent: Vec<(Range<u64>, u16)>,
    /// By the program's id; 0 for one that has not been described.
    sites: Vec<u32>,
    /// The stacks of the sites that stand for nothing more.
    bare_stacks: FxHashMap<u32, u32>,
}

impl Dictionary {
    pub fn read_journal(&mut self, ledger: &Ledger, story: &Story) -> Result<(), Damage> {
        for entry in self.journal.read(ledger)? {
            let mut catalog = lock(&story.catalog);
            match entry {
                Entry::Run(run) => story.set_run(*run),
                Entry::Name(name) => self.names.push(catalog.name(&name)),
                Entry::Zone(zone) => {
                    let [name, file] =
                        [zone.name, zone.file].map(|name| self.name(name, &mut catalog));
                    catalog.add_zone(ZoneDescriptor { name, file, ..zone });
                }
                Entry::Module(..) if self.modules.len() == MAX_MODULES => {
                    return Err(Damage("too many modules"));
                }
                Entry::Module(module, addresses) => {
                    let id = catalog.module(module);
                    self.modules.push(id);
                    self.permanent
                        .extend((!addresses.is_empty()).then_some((addresses, id)));
                }
                Entry::BlindSpot(spot) => story.note(spot.kind(), spot.reason),
                Entry::Function(frame) => self.functions.push(catalog.function(
                    Language::Python,
                    &frame.function,
                    &frame.file,
                )),
                Entry::Runtime(words) => self.runtimes.learn(&words),
                Entry::Warning(text) => story.warn(text),
            }
        }
        Ok(())
    }

    /// The run's id of a name, if the journal has it. That of 0 is 0.
    pub fn known_name(&self, id: u32) -> Option<u32> {
        id.checked_sub(1)
            .map_or(Some(0), |index| self.names.get(index as usize).copied())
    }

    /// The journal lacks a name only if the program ran out of memory.
    pub fn name(&self, id: u32, catalog: &mut Catalog) -> u32 {
        self.known_name(id)
            .unwrap_or_else(|| catalog.name("(lost name)"))
    }

    pub fn mappings_pool(&self, ledger: &Ledger) -> Option<u32> {
        self.known_name(ledger.header.facts.mappings_pool.load(Relaxed) as u32)
            .filter(|&pool| pool != 0)
    }

    /// The stack of a frame that the hook has found, on top of its caller's.
    pub fn stack(&self, caller: u32, code: Code, catalog: &mut Catalog) -> u32 {
        if code.is_in_script() {
            let (function, line) = code.function_and_line();
            let function = self.functions.get((function as usize).wrapping_sub(1));
            return catalog.script_stack(caller, function.copied().unwrap_or(0), line);
        }
        let module = match code.unloadable_module().checked_sub(1) {
            Some(index) => self.modules.get(usize::from(index)).copied(),
            None => self
                .permanent
                .iter()
                .find(|(addresses, _)| addresses.contains(&code.address()))
                .map(|&(_, id)| id),
        };
        catalog.stack(caller, module.unwrap_or(0), code.address())
    }

    pub fn add_site(
        &mut self,
        id: u32,
        stack: u32,
        labels: Labels,
        catalog: &mut Catalog,
    ) -> Result<(), Damage> {
        let Labels {
            pool,
            type_name,
            tag,
            thread_name,
            zone,
        } = labels;
        if pool == Labels::STACK_ALONE.pool {
            self.place_of(id)?;
            self.bare_stacks.insert(id, stack);
            return Ok(());
        }
        let [pool, type_name, tag, thread_name] =
            [pool, type_name, tag, thread_name].map(|name| self.name(name, catalog));
        let zone = if catalog.has_zone(zone) { zone } else { 0 };
        *self.place_of(id)? = catalog.site(
            stack,
            Labels {
                pool,
                type_name,
                tag,
                thread_name,
                zone,
            },
        );
        Ok(())
    }

    /// The stack of a site that stands for nothing more; 0 if it has not been described.
    pub fn bare_stack(&self, id: u32) -> u32 {
        self.bare_stacks.get(&id).copied().unwrap_or(0)
    }

    pub fn add_typed_site(
        &mut self,
        id: u32,
        plain: u32,
        type_name: u32,
        catalog: &mut Catalog,
    ) -> Result<(), Damage> {
        let (stack, labels) = catalog.sites()[self.site(plain)? as usize - 1];
        let type_name = self.name(type_name, catalog);
        *self.place_of(id)? = catalog.site(
            stack,
            Labels {
                type_name,
                ..labels
            },
        );
        Ok(())
    }

    fn place_of(&mut self, id: u32) -> Result<&mut u32, Damage> {
        if id == 0 || id >> SITE_BITS != 0 {
            return Err(Damage("a site's id is out of range"));
        }
        self.sites.resize(self.sites.len().max(id as usize + 1), 0);
        Some(&mut self.sites[id as usize])
            .filter(|known| **known == 0)
            .ok_or(Damage("a site is described twice"))
    }

    #[inline(always)]
    pub fn site(&self, id: u32) -> Result<u32, Damage> {
        self.sites
            .get(id as usize)
            .copied()
            .filter(|&site| site != 0)
            .ok_or(Damage("a site is used but not described"))
    }
}
