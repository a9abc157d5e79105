//! The functions, files and lines behind each location.

mod naming;
mod scripts;
mod symbols;

pub(crate) use symbols::Lengths;

use super::StackId;
use super::roles::{self, Duty, Role};
use super::runtime_memory::Keeper;
use super::texts::Texts;
use heapline_proto::{FIRST_STACK, Language};
use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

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
}

pub(super) fn root_frame(root: StackId) -> Frame {
    Frame::of(root.0)
}
