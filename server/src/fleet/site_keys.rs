//! Gives a stack a key that is the same on every host and in every build.
//!
//! The key is the 64-bit FNV-1a hash of the application's function names, root first, each followed by a
//! semicolon. Addresses, lines and the runtime's frames are left out, because they change from build to build.

use crate::model::Model;
use crate::model::program::{Frame, Role, StackId};
use rustc_hash::FxHashMap;

const EMPTY: u64 = 0xcbf2_9ce4_8422_2325;
const PRIME: u64 = 0x100_0000_01b3;

/// Of a stack's frames and of a frame's name, only so much is stored. The key covers all of it.
const MAX_FRAMES: usize = 128;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct SiteKeys {
    /// By stack, so that callers are hashed once.
    hashes: FxHashMap<StackId, u64>,
    /// The locations below this were there when keys were last given out.
    next_location: u32,
    /// Those of them that had no name yet.
    unanswered: Vec<u32>,
}

impl SiteKeys {
    /// Whether names of new locations are on their way.
    pub fn awaits_names(&self, model: &Model) -> bool {
        self.new_unanswered(model).next().is_some()
    }

    /// Call this before a round of [`Self::key`].
    pub fn catch_up(&mut self, model: &Model) {
        let before = self.unanswered.len();
        self.unanswered
            .retain(|&location| !model.code.was_looked_up(location));
        if self.unanswered.len() < before {
            self.hashes.clear();
        }
        let new: Vec<_> = self.new_unanswered(model).collect();
        self.unanswered.extend(new);
        self.next_location = model.tables.locations.len() as u32;
    }

    pub fn key(&mut self, model: &Model, stack: StackId) -> u64 {
        let (mut at, mut unhashed) = (stack, Vec::new());
        while !at.is_root() && !self.hashes.contains_key(&at) {
            unhashed.push(at);
            at = model.tables.stacks[at].parent;
        }
        let mut hash = self.hashes.get(&at).copied().unwrap_or(EMPTY);
        for &id in unhashed.iter().rev() {
            let frames = model.code.frames_at(model.tables.stacks[id].location);
            let own = frames
                .iter()
                .rev()
                .filter(|frame| frame.role == Role::Application);
            hash = own.fold(hash, |hash, frame| extend(hash, name(model, frame)));
            self.hashes.insert(id, hash);
        }
        if hash == EMPTY {
            key_of(name(model, &model.code.blamed(&model.tables, stack)))
        } else {
            hash
        }
    }

    fn new_unanswered(&self, model: &Model) -> impl Iterator<Item = u32> {
        // Nobody looks for the name of an address outside any module.
        (self.next_location..model.tables.locations.len() as u32).filter(|&id| {
            model.tables.locations[id as usize].module != 0 && !model.code.was_looked_up(id)
        })
    }
}

/// The names that a stack's key stands for, innermost first.
pub(super) fn frames(model: &Model, stack: StackId) -> Vec<String> {
    let all = model
        .tables
        .locations_of(stack)
        .flat_map(|location| model.code.frames_at(location));
    let mut own: Vec<Frame> = all
        .filter(|frame| frame.role == Role::Application)
        .take(MAX_FRAMES)
        .copied()
        .collect();
    if own.is_empty() {
        own.push(model.code.blamed(&model.tables, stack));
    }
    own.iter()
        .map(|frame| cut(name(model, frame), MAX_NAME_BYTES))
        .collect()
}

/// The key of a stack of one frame.
pub(super) fn key_of(function: &str) -> u64 {
    extend(EMPTY, function)
}

pub(super) fn cut(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].to_owned()
}

fn name<'a>(model: &'a Model, frame: &Frame) -> &'a str {
    &model.code.function(frame.function).name
}

fn extend(hash: u64, function: &str) -> u64 {
    function.bytes().chain(*b";").fold(hash, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(PRIME)
    })
}
