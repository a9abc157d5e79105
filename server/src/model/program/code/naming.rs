//! Makes the functions and frames of each location, with or without names.

use super::{Code, Frame, Function, LocationFrames};
use crate::model::program::Tables;
use crate::model::program::ownership::library_in;
use crate::model::program::roles::{self, Duty, Role};
use crate::model::program::runtime_memory::Keeper;
use heapline_proto::Language;
use std::sync::Arc;

impl Code {
    pub(crate) fn covers(&self, tables: &Tables) -> bool {
        self.of_location.len() == tables.locations.len()
    }

    /// Gives each new location its stand-in name.
    pub(crate) fn cover(&mut self, tables: &Tables) {
        for location in &tables.locations[self.of_location.len()..] {
            let module = roles::file_name(&tables.modules[location.module as usize].path);
            let name = match module {
                "" => format!("{:#x}", location.address),
                _ => format!("{module}+{:#x}", location.address),
            };
            let role = roles::module_role(module);
            let library = self.library(module);
            let function = self.functions.len() as u32;
            self.functions.push(Function {
                role,
                library,
                module: location.module,
                ..Function::made_up(name, self.crates.id(module), Duty::Plain)
            });
            self.of_location.push(LocationFrames {
                first: self.frames.len() as u32,
                count: 1,
                looked_up: false,
            });
            self.frames.push(Frame {
                function,
                file: 0,
                line: 0,
                inlined: false,
                role,
            });
        }
        self.fold_interpreter(tables);
    }

    /// In a Rust program, a bare `main` is the compiler's shim. The program's own is `app::main`.
    pub(super) fn fold_rust_entry(&mut self) {
        let main = self
            .texts
            .ids
            .get("main")
            .and_then(|&text| self.function_of_text.get(&(text, None)));
        if let Some(&main) =
            main.filter(|&&main| self.has_rust_start && self.function(main).role != Role::Runtime)
        {
            self.functions[main as usize].role = Role::Runtime;
            self.frames
                .iter_mut()
                .filter(|frame| frame.function == main)
                .for_each(|frame| frame.role = Role::Runtime);
        }
    }

    /// Takes the function's text, the file's text and the line of each frame.
    pub(super) fn answer(&mut self, location: u32, frames: &[(u32, u32, u32)], tables: &Tables) {
        let frames: Vec<_> = frames.iter().filter(|frame| frame.0 != 0).collect();
        let span = &mut self.of_location[location as usize];
        if frames.is_empty() && span.looked_up {
            return;
        }
        span.looked_up = true;
        self.answers.push(location);
        if !frames.is_empty() {
            (span.first, span.count) = (self.frames.len() as u32, frames.len() as u16);
        }
        let module_id = tables.locations[location as usize].module;
        let module = roles::file_name(&tables.modules[module_id as usize].path);
        let (first, mut in_profiler) = (self.frames.len(), false);
        for (index, &&(text, file, line)) in frames.iter().rev().enumerate() {
            let (name, path) = (self.text(text), self.text(file));
            // Such a name may be anyone's, so where it stands decides.
            let own_role = (index > 0 && roles::lacks_path(name, path)).then(|| {
                if in_profiler {
                    Role::Profiler
                } else {
                    roles::classify(name, path, module).1
                }
            });
            let language = Language::of_module(module);
            let is_unit = language.is_none() && roles::is_translation_unit(path);
            let first_of_name = match (language, self.function_of_text.get(&(text, own_role))) {
                (Some(language), _) => self.script_function(language, module_id, text, file),
                (None, Some(&known)) => known,
                (None, None) => self.add_function((text, own_role), file, (module_id, module)),
            };
            let function = if is_unit {
                self.in_unit(first_of_name, file)
            } else {
                first_of_name
            };
            let role = self.function(function).role;
            in_profiler |= role == Role::Profiler;
            self.frames.push(Frame {
                function,
                file,
                line,
                inlined: index > 0,
                role,
            });
        }
        self.frames[first..].reverse();
    }

    fn add_function(
        &mut self,
        key @ (text, own_role): (u32, Option<Role>),
        file: u32,
        (module, module_name): (u32, &str),
    ) -> u32 {
        let [name, path] = [text, file].map(|id| Arc::clone(&self.texts.by_id[id as usize]));
        let (crate_name, role) = roles::classify(&name, &path, module_name);
        let is_rust = roles::is_rust(&name, &path);
        let duty = match roles::async_client(&name).filter(|_| role == Role::Application) {
            Some((client, duty)) => Duty::WorksFor(self.stand_in_for(client, duty)),
            None => roles::duty(&name, is_rust),
        };
        let library = match duty {
            Duty::Derived => "derive",
            _ if is_rust && name.contains("::") => crate_name,
            _ => library_in(&path).unwrap_or(crate_name),
        };
        self.has_rust_start |= name.starts_with("std::rt::lang_start");
        let function = Function {
            role: own_role.unwrap_or(role),
            library: self.library(library),
            is_rust,
            keeper: Keeper::of(&name, role),
            module,
            file,
            text,
            ..Function::made_up(Arc::clone(&name), self.crates.id(crate_name), duty)
        };
        self.function_of_text
            .insert(key, self.functions.len() as u32);
        self.functions.push(function);
        self.functions.len() as u32 - 1
    }

    pub(super) fn library(&mut self, name: &str) -> u32 {
        let shown = if name.is_empty() { "library" } else { name };
        let crate_name = self.crates.id(name);
        self.stand_in(Function::made_up(
            format!("[{shown}]"),
            crate_name,
            Duty::Library,
        ))
    }

    /// Debug info numbers the `impl` that a method is in, and does not name its type.
    fn stand_in_for(&mut self, client: &str, duty: Duty) -> u32 {
        let path = Vec::from_iter(client.split("::").filter(|part| !part.starts_with('{')));
        let word = if duty == Duty::Task {
            "task"
        } else {
            "handler"
        };
        let crate_name = path.first().copied().unwrap_or_default();
        let name = format!("{}::{{{word}}}", path.join("::"));
        let function = Function {
            library: self.library(crate_name),
            is_rust: true,
            ..Function::made_up(name, self.crates.id(crate_name), duty)
        };
        self.stand_in(function)
    }

    fn stand_in(&mut self, function: Function) -> u32 {
        let name = Arc::clone(&function.name);
        *self.stand_ins.entry(name).or_insert_with(|| {
            self.functions.push(function);
            self.functions.len() as u32 - 1
        })
    }

    /// The function of this name in this file. Headers and generated parts tell nothing, since one function's
    /// lines may lie in several of them.
    fn in_unit(&mut self, first_of_name: u32, unit: u32) -> u32 {
        let first = &mut self.functions[first_of_name as usize];
        if first.unit == 0 || first.unit == unit {
            first.unit = unit;
            return first_of_name;
        }
        let first = first.clone();
        let namesakes = self
            .namesakes
            .entry(first.text)
            .or_insert_with(|| [(first.unit, first_of_name)].into());
        *namesakes.entry(unit).or_insert_with(|| {
            self.functions.push(Function { unit, ..first });
            self.functions.len() as u32 - 1
        })
    }
}
