//! The functions, files and lines behind each location.

mod scripts;

use super::ownership::library_in;
use super::roles::{self, Duty, Role};
use super::runtime_memory::Keeper;
use super::texts::Texts;
use super::{StackId, Tables};
use crate::model::check::{self, BadRecord};
use heapline_proto::columns::{cell, from_deltas, to_deltas};
use heapline_proto::v1::{StoredSymbols, Symbol};
use heapline_proto::{FIRST_STACK, Language};
use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

const MAX_INLINED: usize = 1024;

/// The functions with the ids of the `StackRoot` values.
const ROOT_NAMES: [&str; FIRST_STACK as usize] = [
    "[no stack]",
    "[too deep]",
    "[unwind failed]",
    "[not stored]",
];

/// The function that is blamed for what Rust's standard library keeps in order to print backtraces.
pub(super) const BACKTRACE_CACHE: u32 = FIRST_STACK;

#[derive(Clone)]
pub struct Function {
    pub name: Arc<str>,
    /// A text id.
    pub crate_name: u32,
    pub role: Role,
    pub duty: Duty,
    /// The function that stands for all of its crate or library; 0 if this one stands for no code.
    pub library: u32,
    /// `None` for machine code from a file.
    pub language: Option<Language>,
    pub(super) is_interpreter: bool,
    pub(super) is_rust: bool,
    pub(super) keeper: Keeper,
    /// The module and the file's text id of its first frame.
    pub(super) module: u32,
    pub(super) file: u32,
    /// 0 for a name that was made up.
    text: u32,
    /// The text id of the C, C++ or script file that it was compiled from; 0 if none is known.
    unit: u32,
}

impl Function {
    fn made_up(name: impl Into<Arc<str>>, crate_name: u32, duty: Duty) -> Self {
        Self {
            name: name.into(),
            crate_name,
            role: Role::Application,
            duty,
            library: 0,
            language: None,
            is_interpreter: false,
            is_rust: false,
            keeper: Keeper::Unknown,
            module: 0,
            file: 0,
            text: 0,
            unit: 0,
        }
    }

    /// Whether it is in a script's file, where its name alone says little.
    pub fn is_script(&self) -> bool {
        self.language.is_some() && self.file != 0
    }

    pub(super) fn is_named(&self) -> bool {
        self.text != 0
    }
}

#[derive(Clone, Copy)]
pub struct Frame {
    pub function: u32,
    /// A text id.
    pub file: u32,
    pub line: u32,
    pub inlined: bool,
    pub role: Role,
}

impl Frame {
    /// For a function that has no place.
    pub(super) fn of(function: u32) -> Self {
        Self {
            function,
            file: 0,
            line: 0,
            inlined: false,
            role: Role::Application,
        }
    }
}

#[derive(Clone, Copy)]
struct LocationFrames {
    first: u32,
    count: u16,
    /// Someone has looked for names, whether or not there were any.
    looked_up: bool,
}

/// Every location has at least one frame. Until it has a name, that is its module and address.
#[derive(Clone)]
pub struct Code {
    pub functions: Vec<Function>,
    /// Function names and files, in the order that recordings number them.
    texts: Texts,
    crates: Texts,
    /// Functions by the text of their name, and by their role if the name lacks its path.
    function_of_text: HashMap<(u32, Option<Role>), u32>,
    /// By name and then by unit, the functions that share a name, as static ones in different files may.
    namesakes: HashMap<u32, HashMap<u32, u32>>,
    /// The functions that stand for libraries, tasks and handlers, by name.
    stand_ins: HashMap<Arc<str>, u32>,
    /// By the texts of their name and file.
    script_functions: HashMap<(u32, u32), u32>,
    /// How many functions and frames have been searched for the interpreter's.
    folded: (usize, usize),
    of_location: Vec<LocationFrames>,
    frames: Vec<Frame>,
    /// Locations, in the order that they were looked up.
    answers: Vec<u32>,
    has_rust_start: bool,
}

/// How many texts and answers there are.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Lengths(usize, usize);

impl Default for Lengths {
    fn default() -> Self {
        Self(1, 0)
    }
}

impl Default for Code {
    fn default() -> Self {
        let names = ROOT_NAMES.into_iter().chain(["[Rust's backtrace cache]"]);
        Self {
            functions: names
                .map(|name| Function::made_up(name, 0, Duty::Plain))
                .collect(),
            stand_ins: HashMap::new(),
            texts: Texts::default(),
            crates: Texts::default(),
            function_of_text: HashMap::new(),
            namesakes: HashMap::new(),
            script_functions: HashMap::new(),
            folded: (0, 0),
            of_location: vec![LocationFrames {
                first: 0,
                count: 1,
                looked_up: true,
            }],
            frames: vec![root_frame(StackId::WHOLE)],
            answers: Vec::new(),
            has_rust_start: false,
        }
    }
}

impl Code {
    pub fn function(&self, id: u32) -> &Function {
        &self.functions[id as usize]
    }

    /// What stands for the function in filters and links: its full name, with its file if it may have a namesake.
    pub fn key(&self, id: u32) -> Cow<'_, str> {
        let function = self.function(id);
        match function.is_script() || self.namesakes.contains_key(&function.text) {
            true => format!("{} ({})", function.name, self.unit_of(id)).into(),
            false => Cow::Borrowed(&function.name),
        }
    }

    /// Whether the text is the function's key, or its full name.
    pub fn is_called(&self, id: u32, text: &str) -> bool {
        text.strip_prefix(&*self.function(id).name)
            .is_some_and(|rest| rest.is_empty() || self.key(id) == text)
    }

    pub fn unit_of(&self, id: u32) -> &str {
        &self.texts.by_id[self.function(id).unit as usize]
    }

    /// The end of the unit's path, without the folder that the program was built in.
    pub(super) fn telling_part_of_unit(&self, id: u32) -> &str {
        let unit = self.unit_of(id);
        let (name, namesakes) = (
            roles::file_name(unit),
            self.namesakes.get(&self.function(id).text),
        );
        let shares_name =
            |&other: &u32| other != id && roles::file_name(self.unit_of(other)) == name;
        if !namesakes.is_some_and(|namesakes| namesakes.values().any(shares_name)) {
            return name;
        }
        let folder = unit.rmatch_indices(['/', '\\']).nth(1);
        &unit[folder.map_or(0, |(at, _)| at + 1)..]
    }

    pub(super) fn shared_names(&self) -> impl Iterator<Item = Arc<str>> {
        self.namesakes
            .keys()
            .map(|&text| Arc::clone(&self.texts.by_id[text as usize]))
    }

    pub fn file(&self, frame: &Frame) -> &str {
        self.text(frame.file)
    }

    pub(super) fn text(&self, id: u32) -> &str {
        &self.texts.by_id[id as usize]
    }

    pub fn crate_name(&self, id: u32) -> &str {
        &self.crates.by_id[id as usize]
    }

    /// By id.
    pub fn crate_names(&self) -> impl Iterator<Item = &str> {
        self.crates.by_id.iter().map(|name| &**name)
    }

    /// Innermost first.
    pub fn frames_at(&self, location: u32) -> &[Frame] {
        let span = self.of_location[location as usize];
        &self.frames[span.first as usize..][..span.count.into()]
    }

    pub fn is_named(&self, location: u32) -> bool {
        self.function(self.frames_at(location)[0].function)
            .is_named()
    }

    pub fn was_looked_up(&self, location: u32) -> bool {
        self.of_location[location as usize].looked_up
    }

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

    pub(crate) fn add_symbols(
        &mut self,
        symbols: &[Symbol],
        tables: &Tables,
    ) -> Result<(), BadRecord> {
        symbols
            .iter()
            .try_for_each(|symbol| check_symbol(symbol.location, symbol.frames.len(), tables))?;
        for symbol in symbols {
            if !self.is_named(symbol.location) {
                let frames: Vec<_> = (symbol.frames.iter())
                    .map(|frame| {
                        (
                            self.texts.id(&frame.function),
                            self.texts.id(&frame.file),
                            frame.line,
                        )
                    })
                    .collect();
                self.answer(symbol.location, &frames, tables);
            }
        }
        self.fold_rust_entry();
        self.fold_interpreter(tables);
        Ok(())
    }

    pub(crate) fn add_stored(
        &mut self,
        stored: &StoredSymbols,
        tables: &Tables,
    ) -> Result<(), BadRecord> {
        let known = self
            .texts
            .by_id
            .len()
            .checked_sub(stored.first_text as usize);
        let known = known.ok_or(BadRecord::Hole("texts", stored.first_text))?;
        stored
            .texts
            .iter()
            .skip(known)
            .for_each(|text| self.texts.push(text));
        check::keyed_rows(
            "symbols",
            &[stored.location_delta.len(), stored.frame_count.len()],
        )?;
        let frame_count = stored.frame_count.iter().map(|&count| count as usize).sum();
        check::keyed_rows(
            "symbols",
            &[
                frame_count,
                stored.function.len(),
                stored.file.len(),
                stored.line.len(),
            ],
        )?;
        for &text in stored.function.iter().chain(&stored.file) {
            check::defined("text", text, self.texts.by_id.len())?;
        }
        let mut frames = (0..frame_count).map(|row| {
            (
                cell(&stored.function, row),
                cell(&stored.file, row),
                cell(&stored.line, row),
            )
        });
        for (row, location) in from_deltas(&stored.location_delta).enumerate() {
            let count = cell(&stored.frame_count, row) as usize;
            check_symbol(location as u32, count, tables)?;
            let frames: Vec<_> = frames.by_ref().take(count).collect();
            if !self.is_named(location as u32) {
                self.answer(location as u32, &frames, tables);
            }
        }
        self.fold_rust_entry();
        self.fold_interpreter(tables);
        Ok(())
    }

    pub(crate) fn lengths(&self) -> Lengths {
        Lengths(self.texts.by_id.len(), self.answers.len())
    }

    pub(crate) fn since(&self, Lengths(texts, answers): Lengths) -> StoredSymbols {
        let answers = &self.answers[answers..];
        let mut stored = StoredSymbols {
            first_text: texts as u32,
            texts: self.texts.by_id[texts..]
                .iter()
                .map(|text| text.to_string())
                .collect(),
            location_delta: to_deltas(answers.iter().map(|&location| i64::from(location))),
            ..StoredSymbols::default()
        };
        for &location in answers {
            let frames = if self.is_named(location) {
                self.frames_at(location)
            } else {
                &[]
            };
            stored.frame_count.push(frames.len() as u32);
            stored.function.extend(
                frames
                    .iter()
                    .map(|frame| self.function(frame.function).text),
            );
            stored.file.extend(frames.iter().map(|frame| frame.file));
            stored.line.extend(frames.iter().map(|frame| frame.line));
        }
        stored
    }

    /// In a Rust program, a bare `main` is the compiler's shim. The program's own is `app::main`.
    fn fold_rust_entry(&mut self) {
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
    fn answer(&mut self, location: u32, frames: &[(u32, u32, u32)], tables: &Tables) {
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

    fn library(&mut self, name: &str) -> u32 {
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

pub(super) fn root_frame(root: StackId) -> Frame {
    Frame::of(root.0)
}

fn check_symbol(location: u32, frames: usize, tables: &Tables) -> Result<(), BadRecord> {
    if frames > MAX_INLINED {
        return Err(BadRecord::Limit(
            "inlined frames at one location",
            MAX_INLINED,
        ));
    }
    check::defined("location", location, tables.locations.len())
}
