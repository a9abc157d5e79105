//! Keys by which functions and stacks are matched between runs, hosts and builds.
//!
//! A name's key is its 64-bit FNV-1a hash, with a semicolon after it.

use super::spelling::without_clone_suffix;
use super::{Code, Role, StackId, Table, code, scripts};
use crate::model::Model;
use heapline_proto::Language;
use std::collections::BTreeSet;
use std::sync::Arc;

const EMPTY: u64 = 0xcbf2_9ce4_8422_2325;
const PRIME: u64 = 0x100_0000_01b3;

/// What two stacks must share to be the same.
#[derive(Clone, PartialEq)]
pub enum Likeness {
    /// The application's functions, root first. Addresses, lines and the runtime's frames are left out, because
    /// they change from build to build.
    Functions(Namesakes),
    /// The same functions, by the hash of all their names in a row. That takes longer, but the fleet's tables store
    /// these keys, so they must never change. Hosts may have met different namesakes, so names alone decide.
    StoredNames,
    /// Every call's module and address, which holds between runs of one build.
    Calls,
}

/// The names that stand for several functions. For these alone the file is part of the key, so that any other
/// function may move to another file.
#[derive(Clone, PartialEq)]
pub struct Namesakes(BTreeSet<Arc<str>>);

impl Namesakes {
    pub fn in_any_of(models: [&Model; 2]) -> Self {
        Self(
            models
                .iter()
                .flat_map(|model| model.code.shared_names())
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn function_key(&self, code: &Code, function: u32) -> u64 {
        let key = function_name_key(code, function);
        match self.0.contains(&code.function(function).name) && !code.function(function).is_script()
        {
            true => extend_key(key, code.telling_part_of_unit(function)),
            false => key,
        }
    }
}

/// The keys of one run's stacks. Each caller is hashed once.
pub struct StackKeys {
    likeness: Likeness,
    /// By stack and by function; 0 until it is needed.
    keys: Table<StackId, u64>,
    functions: Vec<u64>,
}

impl StackKeys {
    pub fn new(likeness: Likeness) -> Self {
        Self {
            likeness,
            keys: Table::default(),
            functions: Vec::new(),
        }
    }

    pub fn key(&mut self, model: &Model, stack: StackId) -> u64 {
        self.functions
            .resize(self.functions.len().max(model.code.functions.len()), 0);
        let (mut at, mut unhashed) = (stack, Vec::new());
        while !at.is_root() && *self.keys.reach(at, 0) == 0 {
            unhashed.push(at);
            at = model.tables.stacks[at].parent;
        }
        let mut key = match self.likeness {
            _ if !at.is_root() => self.keys[at],
            Likeness::Functions(_) | Likeness::StoredNames => EMPTY,
            Likeness::Calls => extend_key(EMPTY, at.0.to_le_bytes()),
        };
        for &id in unhashed.iter().rev() {
            key = self.extend(key, model, model.tables.stacks[id].location);
            self.keys[id] = key;
        }
        if key == EMPTY {
            // A stack with none of the application's functions goes by its innermost one.
            key = self.with_function(
                key,
                &model.code,
                model.code.innermost(&model.tables, stack).function,
            );
        }
        key
    }

    fn with_function(&mut self, key: u64, code: &Code, function: u32) -> u64 {
        let Likeness::Functions(namesakes) = &self.likeness else {
            return extend_by_name(key, code, function);
        };
        let known = &mut self.functions[function as usize];
        if *known == 0 {
            *known = namesakes.function_key(code, function);
        }
        join_keys(key, *known)
    }

    fn extend(&mut self, key: u64, Model { tables, code, .. }: &Model, id: u32) -> u64 {
        let (frames, location) = (
            code.frames_at(id).iter().rev(),
            tables.locations[id as usize],
        );
        let module = &tables.modules[location.module as usize];
        let at_address =
            |module: &[u8]| extend_key(extend_key(key, module), location.address.to_le_bytes());
        match self.likeness {
            Likeness::Functions(_) | Likeness::StoredNames => frames
                .filter(|frame| frame.role == Role::Application)
                .fold(key, |key, frame| {
                    self.with_function(key, code, frame.function)
                }),
            // Without a module's file, an address means nothing in another process.
            Likeness::Calls
                if location.module == 0 || Language::of_module(&module.path).is_some() =>
            {
                frames.fold(key, |key, frame| {
                    extend_key(
                        extend_key(key, &*code.function(frame.function).name),
                        frame.line.to_le_bytes(),
                    )
                })
            }
            Likeness::Calls if module.build_id.is_empty() => at_address(module.path.as_bytes()),
            Likeness::Calls => at_address(module.build_id.as_ref()),
        }
    }
}

/// The keys that the last comparison left, and the names that they were made from.
pub(crate) type KeptKeys = Option<(code::Lengths, StackKeys)>;

impl Model {
    /// Lends keys that are kept for the next question, until names change.
    pub fn with_stack_keys<T>(
        &self,
        likeness: Likeness,
        ask: impl FnOnce(&mut StackKeys) -> T,
    ) -> T {
        // Taken out, so that no other question waits while these are worked out.
        let (kept, names) = (self.stack_keys.lock().take(), self.code.lengths());
        let kept =
            kept.filter(|(made_from, keys)| *made_from == names && keys.likeness == likeness);
        let mut keys = kept.map_or_else(|| StackKeys::new(likeness), |(_, keys)| keys);
        let answer = ask(&mut keys);
        *self.stack_keys.lock() = Some((names, keys));
        answer
    }
}

pub(super) fn function_name_key(code: &Code, function: u32) -> u64 {
    extend_by_name(EMPTY, code, function)
}

fn extend_by_name(key: u64, code: &Code, id: u32) -> u64 {
    let key = extend_key(key, without_clone_suffix(&code.function(id).name));
    match code.function(id).is_script() {
        true => extend_key(key, scripts::telling_part(code.unit_of(id))),
        false => key,
    }
}

/// The key of one text, such as a stack of one frame.
pub fn key_of(text: &str) -> u64 {
    extend_key(EMPTY, text)
}

pub fn extend_key(key: u64, text: impl AsRef<[u8]>) -> u64 {
    text.as_ref().iter().chain(b";").fold(key, |key, &byte| {
        (key ^ u64::from(byte)).wrapping_mul(PRIME)
    })
}

/// The key of one thing after another.
pub fn join_keys(first: u64, second: u64) -> u64 {
    (first.rotate_left(23) ^ second).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
