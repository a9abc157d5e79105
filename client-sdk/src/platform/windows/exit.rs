//! The last moment at which our threads are alive.
//!
//! `atexit` is too late: `ExitProcess` first kills all other threads, and only then runs a library's handlers. Rust's
//! `exit` calls it directly, so the same goes for the program's.
#![allow(unsafe_code)]

use super::imports::{self, Importer, redirection};
use std::sync::OnceLock;

static CALLBACK: OnceLock<extern "C" fn()> = OnceLock::new();

/// Only the first callback counts. The caller must be running our code.
pub(crate) fn before(callback: extern "C" fn()) {
    if CALLBACK.set(callback).is_ok() {
        imports::redirect(vec![
            redirection!(ExitProcess(status) in Importer::ALL, |original| {
                CALLBACK.get().inspect(|callback| callback());
                original()
            }),
        ]);
    }
}
