//! The functions that come with their names: those of scripts, and those in a JIT compiler's map.

use super::Catalog;
use crate::{
    interpreter::{JitFunction, PerfMap},
    stack::Code,
    tables::{MAX_FUNCTIONS, OTHER_FUNCTIONS},
};
use heapline_proto::{
    Language,
    v1::{Module, SourceFrame},
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The module of its language, its name and its file.
type Function = Arc<(u16, String, String)>;

#[derive(Default)]
pub(in crate::reader) struct Scripts {
    pub perf_map: PerfMap,
    /// From id 1.
    functions: Vec<Function>,
    ids: FxHashMap<Function, u32>,
    modules: FxHashMap<Language, u16>,
}

impl Catalog {
    pub(in crate::reader) fn function(
        &mut self,
        language: Language,
        name: &str,
        file: &str,
    ) -> u32 {
        let module = self
            .scripts
            .modules
            .get(&language)
            .copied()
            .unwrap_or_else(|| {
                self.module(Module {
                    path: language.module().into(),
                    ..Module::default()
                })
            });
        let Scripts {
            functions,
            ids,
            modules,
            ..
        } = &mut self.scripts;
        modules.insert(language, module);
        let mut function = Arc::new((module, name.to_owned(), file.to_owned()));
        // The hook, the sampler and the map may each bring their share.
        if functions.len() >= 3 * MAX_FUNCTIONS && !ids.contains_key(&function) {
            function = Arc::new((module, OTHER_FUNCTIONS.into(), String::new()));
        }
        *ids.entry(function).or_insert_with_key(|function| {
            functions.push(Arc::clone(function));
            functions.len() as u32
        })
    }

    /// The stack of a function's line on top of its caller's. An unknown function has the address 0 in no module.
    pub(in crate::reader) fn script_stack(&mut self, caller: u32, function: u32, line: u32) -> u32 {
        let code = match self
            .scripts
            .functions
            .get((function as usize).wrapping_sub(1))
        {
            Some(known) => Code::in_unloadable(Code::in_script(function, line).address(), known.0),
            None => Code(1),
        };
        self.stacks.child(caller, code)
    }

    /// The function and line that the map has for a return address.
    pub(super) fn compiled_at(&mut self, return_address: u64) -> Option<(u32, u32)> {
        let mut map = std::mem::take(&mut self.scripts.perf_map);
        let found = map.identify(
            return_address.wrapping_sub(1),
            |JitFunction { name, file, line }| {
                let language = if file.is_empty() {
                    Language::Jit
                } else {
                    Language::JavaScript
                };
                (self.function(language, &name, &file), line)
            },
        );
        self.scripts.perf_map = map;
        found
    }

    /// The name of a location, if it is one of these.
    pub(super) fn frame_of(&self, location: Code) -> Option<SourceFrame> {
        let (function, line) = location.function_and_line();
        let (module, name, file) = &**self
            .scripts
            .functions
            .get((function as usize).wrapping_sub(1))?;
        (*module != 0 && *module == location.unloadable_module()).then(|| SourceFrame {
            function: name.clone(),
            file: file.clone(),
            line,
        })
    }
}
