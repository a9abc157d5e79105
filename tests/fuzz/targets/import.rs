//! Any bytes give either an error or a stream that obeys the schema. The seeds choose the format.

#![no_main]

#[allow(dead_code)]
#[path = "../../../server/src/formats/tests/replay.rs"]
mod replay;

use heapline_server::formats::import::{ImportOptions, import};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let mut replay = replay::Replay::default();
    let _ = import(file, ImportOptions::default(), |record| {
        replay.add(record);
        Ok(())
    });
});
