//! The portable unwinder.
#![allow(unsafe_code)]

use super::modules;
use crate::{
    own_code,
    stack::{Frame, MAX_DEPTH, Stack},
};
use heapline_proto::v1::StackRoot;

#[derive(Default)]
pub(crate) struct Backtracer {
    frames: Vec<Frame>,
}

impl Backtracer {
    /// The stack from the function whose frame holds the address `origin`.
    pub fn capture(&mut self, origin: usize) -> Stack<'_> {
        let _own = own_code::scope();
        self.frames.clear();
        let mut root = StackRoot::Whole;
        let visit = |frame: &backtrace::Frame| {
            let stack_pointer = frame.sp().addr();
            if stack_pointer != 0 && stack_pointer <= origin && self.frames.len() == 1 {
                // The frame before this one lies wholly below the origin, so it is ours.
                self.frames.clear();
            }
            if self.frames.len() == MAX_DEPTH {
                root = StackRoot::TooDeep;
            } else if !frame.ip().is_null() {
                self.frames.push(Frame {
                    code: modules::code_at(frame.ip().addr() as u64),
                    hash: 0,
                });
            }
            root == StackRoot::Whole
        };
        // SAFETY: walking one's own stack needs no lock with the system unwinders. The crate's lock would
        // deadlock us against a thread that allocates while it holds it.
        unsafe { backtrace::trace_unsynchronized(visit) };
        Stack::from_leaf_first(root, &mut self.frames)
    }
}
