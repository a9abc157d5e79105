//! Refuses a start while a run is on, so that no file passes for what it is not.
//!
//! Parallel tests that each start the profiler with a file would otherwise find their allocations in each other's.

use super::{
    identity,
    settings::{Choices, Settings},
    workers,
};
use crate::{engine::Engine, guest::lock, output::warn, reader::Story};
use heapline_proto::v1::BlindSpotKind;
use std::{path::PathBuf, sync::Mutex};

const REMEDY: &str = "A process has one run at a time, of all its threads. In tests, use `heapline::measure`, or \
    pass `--test-threads=1`.";

static FILE_OF_RUN: Mutex<Option<PathBuf>> = Mutex::new(None);

pub(super) fn note_first(settings: &Settings) {
    lock(&FILE_OF_RUN).clone_from(&settings.file);
}

pub(super) fn refuse(choices: &Choices) {
    let (settings, taken) = (Settings::resolve(choices), lock(&FILE_OF_RUN));
    let Some(path) = settings.file.as_ref().filter(|_| settings.file != *taken) else {
        return warn("the profiler is already running");
    };
    warn(format_args!(
        "the profiler is already running, so {} gets no run. {REMEDY}",
        path.display()
    ));
    let story = Story::default();
    story.note(
        BlindSpotKind::SecondStart,
        format!("Nothing was recorded, because the profiler was already running. {REMEDY}"),
    );
    workers::dump_failure(path, identity::describe(&settings), &story);
    if let Some(engine) = Engine::current().filter(|_| taken.is_some()) {
        engine.note_blind_spot(
            BlindSpotKind::SecondStart,
            &format!("The profiler was started again for another file, whose work is mixed into this one. {REMEDY}"),
        );
    }
}
