//! Keys by which functions and stacks are matched between runs, hosts and builds.
//!
//! A key is the 64-bit FNV-1a hash of texts that are each followed by a semicolon. The fleet's tables store
//! the keys of [`Likeness::Functions`], so those must never change.

use super::spelling::without_clone_suffix;
use super::{Code, Role, StackId, Table, code};
use crate::model::Model;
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
    /// Every call's module and address, which holds between runs of one build.
    Calls,
}

/// The names that stand for several functions. For these alone the file is part of the key, so that any other
/// function may move to another file.
#[derive(Clone, Default, PartialEq)]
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

    pub fn function_key(&self, code: &Code, function: u32) -> u64 {
        self.extend(EMPTY, code, function)
    }

    fn extend(&self, key: u64, code: &Code, function: u32) -> u64 {
        let name = &code.function(function).name;
        let key = extend_key(key, without_clone_suffix(name));
        match self.0.contains(name) {
            true => extend_key(key, code.telling_part_of_unit(function)),
            false => key,
        }
    }
}

/// The keys of one run's stacks. Each caller is hashed once.
pub struct StackKeys {
    likeness: Likeness,
    /// 0 until it is needed.
    keys: Table<StackId, u64>,
}

impl StackKeys {
    pub fn new(likeness: Likeness) -> Self {
        Self {
            likeness,
            keys: Table::default(),
        }
    }

    pub fn key(&mut self, model: &Model, stack: StackId) -> u64 {
        let (mut at, mut unhashed) = (stack, Vec::new());
        while !at.is_root() && *self.keys.reach(at, 0) == 0 {
            unhashed.push(at);
            at = model.tables.stacks[at].parent;
        }
        let mut key = match self.likeness {
            _ if !at.is_root() => self.keys[at],
            Likeness::Functions(_) => EMPTY,
            Likeness::Calls => extend_key(EMPTY, at.0.to_le_bytes()),
        };
        for &id in unhashed.iter().rev() {
            key = self.extend(key, model, model.tables.stacks[id].location);
            self.keys[id] = key;
        }
        match &self.likeness {
            Likeness::Functions(namesakes) if key == EMPTY => namesakes.function_key(
                &model.code,
                model.code.blamed(&model.tables, stack).function,
            ),
            _ => key,
        }
    }

    fn extend(&self, key: u64, Model { tables, code, .. }: &Model, id: u32) -> u64 {
        let (frames, location) = (
            code.frames_at(id).iter().rev(),
            tables.locations[id as usize],
        );
        let module = &tables.modules[location.module as usize];
        let at_address =
            |module: &[u8]| extend_key(extend_key(key, module), location.address.to_le_bytes());
        match &self.likeness {
            Likeness::Functions(namesakes) => frames
                .filter(|frame| frame.role == Role::Application)
                .fold(key, |key, frame| {
                    namesakes.extend(key, code, frame.function)
                }),
            // Without a module, an address means nothing in another process.
            Likeness::Calls if location.module == 0 => frames.fold(key, |key, frame| {
                extend_key(
                    extend_key(key, &*code.function(frame.function).name),
                    frame.line.to_le_bytes(),
                )
            }),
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

/// The key of one text, such as a stack of one frame.
pub fn key_of(text: &str) -> u64 {
    extend_key(EMPTY, text)
}

pub fn extend_key(key: u64, text: impl AsRef<[u8]>) -> u64 {
    text.as_ref().iter().chain(b";").fold(key, |key, &byte| {
        (key ^ u64::from(byte)).wrapping_mul(PRIME)
    })
}
