//! The functions of scripts, and the interpreter's own, which give way to them.

use super::{Code, Function};
use crate::model::program::{Role, Tables, file_name, scripts};
use heapline_proto::Language;
use std::sync::Arc;

impl Code {
    pub(in crate::model::program) fn has_scripts(&self) -> bool {
        !self.script_functions.is_empty()
    }

    /// Any script may have a `main` or an `__init__`, so a function goes by its file too.
    pub(super) fn script_function(
        &mut self,
        language: Language,
        module: u32,
        text: u32,
        file: u32,
    ) -> u32 {
        if let Some(&known) = self.script_functions.get(&(text, file)) {
            return known;
        }
        let [name, path] = [text, file].map(|id| Arc::clone(&self.texts.by_id[id as usize]));
        let (owner, duty) = (
            scripts::owner_of(language, &path),
            scripts::duty(&name, &path),
        );
        let function = Function {
            role: scripts::role(language, &name),
            library: self.library(owner),
            language: Some(language),
            module,
            file,
            text,
            unit: file,
            ..Function::made_up(name, self.crates.id(owner), duty)
        };
        self.script_functions
            .insert((text, file), self.functions.len() as u32);
        self.functions.push(function);
        self.functions.len() as u32 - 1
    }

    /// Where scripts have names, the interpreter is their runtime. Where they have none, it is all there is to blame.
    pub(super) fn fold_interpreter(&mut self, tables: &Tables) {
        if !self.has_scripts() {
            return;
        }
        let (functions, frames) =
            std::mem::replace(&mut self.folded, (self.functions.len(), self.frames.len()));
        for id in functions..self.folded.0 {
            let function = &self.functions[id];
            let path = &tables.modules[function.module as usize].path;
            if function.language.is_some() || function.role != Role::Application {
                continue;
            } else if scripts::is_interpreter(file_name(path))
                || scripts::is_cpythons(&function.name, self.text(function.file))
            {
                let library = self.library(if file_name(path).contains("node") {
                    "node"
                } else {
                    "python"
                });
                let function = &mut self.functions[id];
                (function.role, function.is_interpreter, function.library) =
                    (Role::Runtime, true, library);
            } else if let Some(package) = scripts::package_of(path) {
                self.functions[id].library = self.library(package);
            }
        }
        for frame in &mut self.frames[frames..] {
            if self.functions[frame.function as usize].is_interpreter {
                frame.role = Role::Runtime;
            }
        }
    }
}
