//! A thread as a scan sees it: its name, its frames, and how much of its stack is in use.

use super::pages::Pages;
use crate::platform::{Process, freeze::Thread, inspect::stopped::LoadedCode, threads};

/// What a function may use below its stack pointer, unless it makes calls.
const RED_ZONE: u64 = 128;

pub(super) struct ThreadView {
    pub thread: Thread,
    pub name: String,
    pub is_main: bool,
    /// Return addresses and stack pointers, innermost first.
    pub frames: Vec<(u64, u64)>,
    /// They go on to the thread's first function.
    pub is_whole: bool,
    /// The lowest address that its innermost frame uses.
    pub floor: u64,
}

impl ThreadView {
    /// A thread that was not `stopped` by us is in a call.
    pub fn new(
        process: Process,
        thread: Thread,
        was_stopped: bool,
        code: &mut [LoadedCode],
        pages: &mut Pages,
    ) -> Self {
        let (frames, is_whole) =
            LoadedCode::frames(code, thread.frame, |address| Some(pages.word(address)));
        Self {
            is_main: thread.id == process.id(),
            name: threads::name_of(process, thread.id).unwrap_or_default(),
            frames,
            is_whole,
            floor: thread.frame[1].saturating_sub(RED_ZONE * u64::from(was_stopped)),
            thread,
        }
    }
}
