//! Controls the CPU sampler, which is on from the start unless its rate is set to 0.
//!
//! Each call returns once it has taken effect, and does nothing unless the profiler is running.
//!
//! ```
//! heapline::sampler::start();
//! // The profile now has only what runs here.
//! heapline::sampler::stop();
//! heapline::sampler::resume();
//!
//! heapline::sampler::start_for(std::time::Duration::from_secs(5));
//! ```

#[cfg(feature = "enabled")]
use crate::session::command_sampler;
use std::time::Duration;

/// Starts afresh: CPU profiles leave out the samples so far.
#[inline]
pub fn start() {
    if_enabled!({ command_sampler(|controls| controls.start_sampler(true, None)) });
}

/// Starts afresh, and stops after `duration`.
#[inline]
pub fn start_for(duration: Duration) {
    if_enabled!({ command_sampler(|controls| controls.start_sampler(true, Some(duration))) });
}

/// Stops sampling.
#[inline]
pub fn stop() {
    if_enabled!({ command_sampler(|controls| controls.stop_sampler()) });
}

/// Goes on sampling, keeping the samples so far.
#[inline]
pub fn resume() {
    if_enabled!({ command_sampler(|controls| controls.start_sampler(false, None)) });
}
