//! Which of a stack's frames are shown, and which one is to blame.

use super::code::{BACKTRACE_CACHE, root_frame};
use super::ownership::{Ownership, Standing};
use super::roles::Duty;
use super::{Code, Frame, Role, StackId, Tables};
use crate::model::Model;
use std::sync::Arc;

/// A run's stacks, with what is known of whose code each function is.
pub struct Blame<'a> {
    pub(super) tables: &'a Tables,
    pub(super) code: &'a Code,
    pub(super) ownership: Arc<Ownership>,
}

/// A stack as it is shown.
pub struct Trace {
    /// Innermost first. The task or handler that a library worked for has a frame of its own.
    pub frames: Vec<Frame>,
    /// The index of the blamed frame, or of the one for which its library is blamed.
    pub at: usize,
    pub blamed: Frame,
}

/// The blamed frame, and how many frames lie inside it, the hook's included.
struct Verdict {
    frame: Frame,
    depth: usize,
}

impl Model {
    pub fn blame(&self) -> Blame<'_> {
        Blame {
            tables: &self.tables,
            code: &self.code,
            ownership: self.ownership(),
        }
    }
}

impl Blame<'_> {
    /// The innermost frame that is the user's own. A stack without one is blamed on a library as a whole.
    pub fn frame(&self, stack: StackId) -> Frame {
        self.judge(stack).frame
    }

    /// The user's function whose frame has a local. What is inlined at the moment shares that frame, and would give the
    /// local another name each time.
    pub fn owner_of_local(&self, stack: StackId) -> u32 {
        let outermost_own = |location| {
            let mut functions = self
                .code
                .frames_at(location)
                .iter()
                .map(|frame| frame.function);
            functions.rfind(|&function| self.is_own(function))
        };
        (self.tables.locations_of(stack).find_map(outermost_own))
            .unwrap_or_else(|| self.frame(stack).function)
    }

    /// The function that asked for the memory, whoever wrote it and whatever it does with it for others.
    pub fn origin(&self, stack: StackId) -> Option<u32> {
        let frames = self.code.frames_of(self.tables, stack);
        frames.map(|frame| frame.function).find(|&id| {
            let function = self.code.function(id);
            (function.role == Role::Application || function.is_interpreter)
                && function.duty != Duty::Allocates
        })
    }

    /// The outermost function inside the blamed one that only the number of its callers made a wrapper.
    pub fn inferred_wrapper(&self, stack: StackId) -> Option<u32> {
        let functions = self
            .code
            .frames_of(self.tables, stack)
            .map(|frame| frame.function);
        let is_inferred = |&id: &u32| {
            let function = self.code.function(id);
            self.ownership.of(id) == Standing::Wrapper
                && function.is_named()
                && function.duty != Duty::Allocates
        };
        functions
            .take_while(|&id| !self.is_own(id))
            .filter(is_inferred)
            .last()
    }

    /// Changes this blame alone, and not the run's.
    pub fn count_as_own(&mut self, function: u32) {
        Arc::make_mut(&mut self.ownership).count_as_own(function);
    }

    pub fn is_own(&self, function: u32) -> bool {
        self.ownership.of(function) == Standing::Own
    }

    /// The function that stands for all of this one's crate or library, if that is a dependency.
    pub fn library(&self, function: u32) -> Option<u32> {
        (self.ownership.of(function) == Standing::Dependency)
            .then(|| self.code.function(function).library)
    }

    pub fn trace(&self, stack: StackId) -> Trace {
        let Verdict { frame, depth } = self.judge(stack);
        let mut frames = Vec::new();
        self.code
            .walk(self.tables, stack, |frame| frames.push(*frame));
        let mut at = depth.saturating_sub(self.code.hook_frames(self.tables, stack));
        if self.code.function(frame.function).duty.is_stand_in() {
            if self.code.function(frame.function).duty == Duty::Task {
                // It goes around all of the frames that spawn it.
                let spawns = |outer: &Frame| {
                    self.code.function(outer.function).duty == Duty::WorksFor(frame.function)
                };
                at = frames.iter().rposition(spawns).map_or(at, |last| last + 1);
            }
            frames.insert(at, frame);
        }
        Trace {
            frames,
            at,
            blamed: frame,
        }
    }

    /// The outermost call into a dependency or a wrapper through which the blamed code allocated. Where a library is
    /// blamed, it is that library's own function.
    pub fn through(&self, trace: &Trace) -> Option<u32> {
        let own_function = trace.frames[trace.at].function;
        if own_function != trace.blamed.function {
            return Some(own_function);
        }
        let mut inner = trace.frames[..trace.at]
            .iter()
            .rev()
            .map(|frame| frame.function);
        inner.find(|&id| {
            self.ownership.of(id) != Standing::Runtime && self.code.function(id).duty != Duty::Glue
        })
    }

    /// Appends the blamed function and its callers. The runtime's frames are left out, unless there are no others.
    pub fn fold(&self, stack: StackId, functions: &mut Vec<u32>) {
        let Trace { frames, at, blamed } = self.trace(stack);
        if blamed.role != Role::Application {
            return functions.extend(frames.iter().map(|frame| frame.function));
        }
        let callers = frames[at + 1..]
            .iter()
            .filter(|frame| self.ownership.of(frame.function) != Standing::Runtime);
        let mut callers = Vec::from_iter(callers.map(|frame| frame.function));
        self.fold_libraries(&mut callers);
        let repeats_library = callers.first() == Some(&blamed.function)
            && self.code.function(blamed.function).duty == Duty::Library;
        functions.push(blamed.function);
        functions.extend(&callers[usize::from(repeats_library)..]);
    }

    /// Turns each run of dependencies' functions into their libraries, each once, in the order of their first call.
    pub fn fold_libraries(&self, functions: &mut Vec<u32>) {
        let (mut kept, mut run_start) = (Vec::with_capacity(functions.len()), 0);
        for &function in functions.iter().rev() {
            match self.library(function) {
                Some(library) if kept[run_start..].contains(&library) => {}
                Some(library) => kept.push(library),
                None => {
                    kept.push(function);
                    run_start = kept.len();
                }
            }
        }
        kept.reverse();
        *functions = kept;
    }

    fn judge(&self, stack: StackId) -> Verdict {
        let (mut library, mut wrapper, mut is_callback) = (None, None, false);
        let mut interpreter = None;
        for (depth, &frame) in self.code.frames_of(self.tables, stack).enumerate() {
            let verdict = |frame| Verdict { frame, depth };
            let standing = self.ownership.of(frame.function);
            if standing == Standing::Own {
                return verdict(frame);
            }
            let function = self.code.function(frame.function);
            match function.duty {
                _ if self.ownership.is_innermost => continue,
                Duty::WorksFor(stand_in) if self.is_own(stand_in) => {
                    return verdict(Frame::of(stand_in));
                }
                // Whoever drives an executor is not to blame for its tasks, nor is middleware for a handler.
                Duty::RunsTasks if library.is_some() => break,
                Duty::KeepsBacktrace => is_callback = true,
                Duty::ReadsDebugInfo if !is_callback => return verdict(Frame::of(BACKTRACE_CACHE)),
                _ => {}
            }
            match standing {
                Standing::Dependency if library.is_none() => {
                    library = Some(verdict(Frame::of(function.library)));
                }
                Standing::Wrapper => wrapper = Some(verdict(frame)),
                Standing::Runtime if function.is_interpreter && interpreter.is_none() => {
                    interpreter = Some(verdict(Frame::of(function.library)));
                }
                _ => {}
            }
        }
        library
            .or(wrapper)
            .or(interpreter)
            .unwrap_or_else(|| Verdict {
                frame: self.code.innermost(self.tables, stack),
                depth: 0,
            })
    }
}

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

    /// The innermost frame outside the runtime, whoever wrote it; failing that, the innermost outside the hook.
    pub fn innermost(&self, tables: &Tables, stack: StackId) -> Frame {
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

    pub(super) fn frames_of<'a>(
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
