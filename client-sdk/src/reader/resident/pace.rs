//! Spaces work out by what it costs.

use crate::platform::threads;
use std::time::{Duration, Instant};

/// Work that rests this many times as long as it took has half a percent of one processor.
pub(super) const REST_FACTOR: u32 = 200;

/// Times a thread's work. The time for which the thread is kept waiting costs nobody anything.
pub(super) struct Stopwatch(Instant, Option<Duration>);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now(), threads::cpu_time(threads::id()))
    }

    pub fn worked(&self) -> Duration {
        let times = threads::cpu_time(threads::id()).zip(self.1);
        times.map_or_else(|| self.0.elapsed(), |(now, then)| now.saturating_sub(then))
    }
}
