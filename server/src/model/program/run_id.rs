//! The ids of runs.

use std::hash::{BuildHasher, RandomState};

/// For a run that no program has named. It is unique, but no secret.
pub fn new_run_id() -> Vec<u8> {
    [0, 1]
        .map(|half| RandomState::new().hash_one(half).to_le_bytes())
        .concat()
}
