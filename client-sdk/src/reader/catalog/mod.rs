//! The run's tables, with the ids that its snapshots use. They only grow.

mod scripts;
mod stacks;
mod unsent;

pub(super) use unsent::Unsent;

use crate::{ledger::Labels, platform::is_our_library, stack::Code};
use heapline_proto::{
    FIRST_STACK,
    v1::{Module, ZoneDescriptor},
};
use rustc_hash::FxHashMap;
use stacks::StackTree;
use std::ops::Range;

#[derive(Default)]
pub(crate) struct Catalog {
    modules: Vec<Module>,
    names: Vec<Box<str>>,
    name_ids: FxHashMap<Box<str>, u32>,
    zones: Vec<ZoneDescriptor>,
    /// Its codes have the id of their module, whether or not that can be unloaded.
    stacks: StackTree,
    pub(super) scripts: scripts::Scripts,
    /// The code of the hooks that only stand between the program and the C library, and are left out of stacks.
    pub(super) unseen_code: Range<u64>,
    sites: Vec<(u32, Labels)>,
    site_ids: FxHashMap<(u32, Labels), u32>,
}

impl Catalog {
    /// The hook and the sampler each find the modules by themselves. 0 if there are too many.
    pub(super) fn module(&mut self, module: Module) -> u16 {
        let is_same = |known: &Module| match module.build_id.is_empty() {
            true => *known == module,
            false => (&known.build_id, known.load_bias) == (&module.build_id, module.load_bias),
        };
        let index = self
            .modules
            .iter()
            .position(is_same)
            .unwrap_or(self.modules.len());
        let Ok(id) = u16::try_from(index + 1) else {
            return 0;
        };
        if index == self.modules.len() {
            self.modules.push(module);
        }
        id
    }

    pub(super) fn name(&mut self, text: &str) -> u32 {
        self.name_ids.get(text).copied().unwrap_or_else(|| {
            self.names.push(text.into());
            self.name_ids.insert(text.into(), self.names.len() as u32);
            self.names.len() as u32
        })
    }

    pub(super) fn has_name(&self, text: &str) -> bool {
        self.name_ids.contains_key(text)
    }

    pub(super) fn add_zone(&mut self, zone: ZoneDescriptor) {
        self.zones.push(zone);
    }

    pub(super) fn has_zone(&self, id: u32) -> bool {
        (1..=self.zones.len()).contains(&(id as usize))
    }

    /// The stack of a return address on top of its caller's.
    pub(super) fn stack(&mut self, caller: u32, module: u16, return_address: u64) -> u32 {
        if (self.unseen_code).contains(&Code(return_address).address().wrapping_sub(1)) {
            return caller;
        }
        if module == 0
            && let Some((function, line)) = self.compiled_at(Code(return_address).address())
        {
            return self.script_stack(caller, function, line);
        }
        self.stacks.child(
            caller,
            Code::in_unloadable(Code(return_address).address(), module),
        )
    }

    pub(super) fn site(&mut self, stack: u32, labels: Labels) -> u32 {
        *self.site_ids.entry((stack, labels)).or_insert_with(|| {
            self.sites.push((stack, labels));
            self.sites.len() as u32
        })
    }

    /// Each site's stack and labels, from id 1.
    pub(super) fn sites(&self) -> &[(u32, Labels)] {
        &self.sites
    }

    /// The location of the call that a site's blocks came from; 0 if it has no stack.
    pub(super) fn innermost_location(&self, site: u32) -> u32 {
        let stack = self.sites.get((site as usize).wrapping_sub(1));
        let node = |stack: u32| {
            self.stacks
                .nodes
                .get(stack.checked_sub(FIRST_STACK)? as usize)
        };
        let is_ours = |location| {
            let module = self.locate(location).and_then(|(_, module)| module);
            module.is_some_and(is_our_library)
        };
        std::iter::successors(stack.and_then(|&(stack, _)| node(stack)), |it| {
            node(it.parent)
        })
        .map(|node| node.location)
        .find(|&location| !is_ours(location))
        .unwrap_or(0)
    }

    /// A location's return address in the process, and its module.
    pub fn locate(&self, location: u32) -> Option<(u64, Option<&Module>)> {
        let code = self
            .stacks
            .locations
            .get(location.checked_sub(1)? as usize)?;
        Some((code.address(), self.module_of(*code)))
    }

    fn module_of(&self, code: Code) -> Option<&Module> {
        self.modules
            .get(usize::from(code.unloadable_module().checked_sub(1)?))
    }
}
