//! Names the threads and the code of waits.

use crate::model::program::{Blame, Frame, LaneId, NameId, StackId};
use crate::query::search::Search;
use crate::run::RunState;
use heapline_proto::v1::{WaitFrame, WaitPlace};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// One side of a wait.
#[derive(Clone)]
pub(super) struct Place {
    pub thread: Rc<str>,
    pub lane: Option<LaneId>,
    pub call: NameId,
    /// The blamed one and its callers.
    pub frames: Rc<[Frame]>,
}

impl Place {
    pub fn function(&self) -> Option<u32> {
        self.frames.first().map(|frame| frame.function)
    }

    /// Is the same for stacks that are shown the same.
    pub fn lines(&self) -> impl Iterator<Item = (u32, u32)> {
        self.frames.iter().map(|frame| (frame.function, frame.line))
    }
}

pub(super) struct Places<'a> {
    pub run: &'a RunState,
    pub blame: Blame<'a>,
    frames: FxHashMap<StackId, Rc<[Frame]>>,
}

impl<'a> Places<'a> {
    pub fn new(run: &'a RunState) -> Self {
        Self {
            run,
            blame: run.model.blame(),
            frames: FxHashMap::default(),
        }
    }

    pub fn of(
        &mut self,
        (thread, lane): (String, Option<LaneId>),
        call: NameId,
        stack: StackId,
    ) -> Place {
        let frames = self.frames.entry(stack);
        Place {
            thread: thread.into(),
            lane,
            call,
            frames: Rc::clone(frames.or_insert_with(|| self.blame.waiter(stack).into())),
        }
    }

    pub fn is_found(&self, place: &Place, search: &Search) -> bool {
        let model = &self.run.model;
        let has = |frame: &Frame| {
            search.matches_function(model, frame.function)
                || search.matches_file(model.code.file(frame), frame.line)
        };
        search.matches(&place.thread)
            || search.matches(model.tables.name(place.call))
            || place.frames.iter().any(has)
    }

    pub fn describe(&self, place: &Place, with_stack: bool) -> WaitPlace {
        let model = &self.run.model;
        let describe = |frame: &Frame| WaitFrame {
            function: model.code.function(frame.function).name.to_string(),
            short_name: model.function_label(frame.function),
            file: model.code.file(frame).to_owned(),
            line: frame.line,
        };
        let blamed = place.frames.first().map(describe).unwrap_or_default();
        WaitPlace {
            thread: place.thread.to_string(),
            lane: place.lane.map(|lane| lane.0),
            function: blamed.function,
            short_name: blamed.short_name,
            file: blamed.file,
            line: blamed.line,
            call: model.tables.name(place.call).to_owned(),
            stack: Vec::from_iter(place.frames.iter().filter(|_| with_stack).map(describe)),
        }
    }
}
