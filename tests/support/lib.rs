//! What the end-to-end tests and benchmarks share.

pub mod clickhouse;
pub mod deployment;
pub mod freshness;
pub mod native;
pub mod platform;
pub mod process;
pub mod programs;
mod proxy;
mod recording;
mod server;
pub mod stranger;
pub mod stream;

pub use proxy::Proxy;
pub use recording::{Folded, Recording};
pub use server::Server;

use std::time::{Duration, Instant};

/// Compiles the README's program.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

/// Polls until `ready` gives something. The limit is generous, since the machine may be busy.
#[track_caller]
pub fn eventually<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(value) = ready() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
