//! Which of a stack's frames are shown, and which one is to blame.

use super::code::root_frame;
use super::{Code, Frame, Role, StackId, Tables};

impl Code {
    /// Visits a stack's frames, innermost first, without the hook's own. A stack that is cut or empty ends in
    /// a frame that says so.
    pub fn walk(&self, tables: &Tables, stack: StackId, mut visit: impl FnMut(&Frame)) {
        let (mut hidden, mut is_empty) = (self.hook_frames(tables, stack), true);
        let mut at = stack;
        while !at.is_root() {
            let row = tables.stacks[at];
            let frames = self.frames_at(row.location);
            let shown = frames.get(hidden..).unwrap_or_default();
            hidden = hidden.saturating_sub(frames.len());
            is_empty &= shown.is_empty();
            shown.iter().for_each(&mut visit);
            at = row.parent;
        }
        if at != StackId::WHOLE || is_empty {
            visit(&root_frame(at));
        }
    }

    /// The application's innermost frame; failing that, the innermost outside the hook.
    pub fn blamed(&self, tables: &Tables, stack: StackId) -> Frame {
        let found = self
            .frames_of(tables, stack)
            .find(|frame| frame.role == Role::Application);
        let found = found.or_else(|| {
            self.frames_of(tables, stack)
                .nth(self.hook_frames(tables, stack))
        });
        found
            .copied()
            .unwrap_or_else(|| root_frame(tables.root_of(stack)))
    }

    fn frames_of<'a>(
        &'a self,
        tables: &'a Tables,
        stack: StackId,
    ) -> impl Iterator<Item = &'a Frame> {
        tables
            .locations_of(stack)
            .flat_map(|location| self.frames_at(location))
    }

    /// How many of the innermost frames are the profiler's, or library code that it called.
    pub fn hook_frames(&self, tables: &Tables, stack: StackId) -> usize {
        let below_application = self
            .frames_of(tables, stack)
            .take_while(|frame| frame.role != Role::Application);
        (1..)
            .zip(below_application)
            .filter(|(_, frame)| frame.role == Role::Profiler)
            .last()
            .map_or(0, |last| last.0)
    }
}
