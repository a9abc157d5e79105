//! Numbers the modules in the order in which they are handed over.

use super::{Observation, Visit};
use heapline_proto::v1::Module;
use rustc_hash::FxHashMap;

/// Code in later modules goes unnamed.
const MAX_MODULES: usize = 1 << 14;

#[derive(Default)]
pub(super) struct ModuleNumbers(FxHashMap<Module, u32>);

impl ModuleNumbers {
    /// Hands the module over if it is new.
    pub fn of(&mut self, module: &Module, visit: Visit<'_>) -> u32 {
        match self.0.get(module) {
            Some(&number) => number,
            None if self.0.len() == MAX_MODULES => 0,
            None => {
                let number = self.0.len() as u32 + 1;
                self.0.insert(module.clone(), number);
                visit(Observation::Module(module.clone()));
                number
            }
        }
    }
}
