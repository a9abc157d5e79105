//! Keeps the keys of a run's stacks, which are the same on every host and in every build.

use crate::model::Model;
use crate::model::program::identity::{Likeness, StackKeys};
use crate::model::program::{Frame, Role, StackId};

/// Of a stack's frames and of a frame's name, only so much is stored. The key covers all of it.
const MAX_FRAMES: usize = 128;
const MAX_NAME_BYTES: usize = 1024;

pub(super) struct SiteKeys {
    keys: StackKeys,
    /// The locations below this were there when keys were last given out.
    next_location: u32,
    /// The locations among them that had no name yet.
    unanswered: Vec<u32>,
}

impl Default for SiteKeys {
    fn default() -> Self {
        Self {
            keys: StackKeys::new(Likeness::StoredNames),
            next_location: 0,
            unanswered: Vec::new(),
        }
    }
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
            self.keys = StackKeys::new(Likeness::StoredNames);
        }
        let new: Vec<_> = self.new_unanswered(model).collect();
        self.unanswered.extend(new);
        self.next_location = model.tables.locations.len() as u32;
    }

    pub fn key(&mut self, model: &Model, stack: StackId) -> u64 {
        self.keys.key(model, stack)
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
        own.push(model.code.innermost(&model.tables, stack));
    }
    own.iter()
        .map(|frame| cut(name(model, frame), MAX_NAME_BYTES))
        .collect()
}

pub(super) fn cut(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].to_owned()
}

fn name<'a>(model: &'a Model, frame: &Frame) -> &'a str {
    &model.code.function(frame.function).name
}
