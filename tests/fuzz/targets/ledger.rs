//! A ledger with any words overwritten is read to its end or to a clear error, and harms neither reader nor server.

#![no_main]

#[path = "../../../server/tests/it/ledgers/damage.rs"]
mod damage;

use damage::{Offer, Words};
use std::sync::LazyLock;

#[global_allocator]
static ALLOC: heapline::Allocator = heapline::Allocator::system();

static VALID: LazyLock<Words> = LazyLock::new(|| {
    let offer = Offer::new();
    for (name, value) in &offer.variables {
        // SAFETY: libFuzzer's other thread does not use the environment.
        unsafe { std::env::set_var(name, value) };
    }
    let _profiler = damage::play();
    offer.take_ledger()
});

libfuzzer_sys::fuzz_target!(|edits: &[u8]| {
    let _ = VALID.read_with(edits);
});
