//! Asks the `heapline` command how to patch an allocator inside the executable. It has the symbols and the decoder.

use super::launcher::{self, PLAN};
use crate::{
    allocators::messages::{Message, Plan},
    platform::handover::{AsFd, Line},
};
use std::{fs::File, time::Duration};

/// A command that takes longer has been stopped.
const PATIENCE: Duration = Duration::from_secs(3);

/// `None` unless a command has started the program, and answers.
pub fn ask_for_plan() -> Option<Plan> {
    let (socket, token) = launcher::offered()?;
    let (line, program) = (
        Line::open(&socket).ok()?,
        File::open("/proc/self/exe").ok()?,
    );
    (line.send(&[&[PLAN], token.as_bytes()].concat(), program.as_fd())).ok()?;
    Plan::decode_length_delimited(&*line.await_answer(PATIENCE).ok()?).ok()
}
