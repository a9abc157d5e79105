//! The sampler of the platforms that have none.

use super::{Notes, Target, Visit};
use std::time::Duration;

const REASON: &str = "CPU sampling needs Linux on x86-64 or 64-bit Arm";

pub(crate) struct Sampler(());

impl Sampler {
    pub fn new(_target: Target, _hz: u32) -> Self {
        Self(())
    }

    pub fn with_faults(self, _: bool) -> Self {
        self
    }

    pub fn start(&mut self) -> Result<(), String> {
        Err(REASON.into())
    }

    pub fn is_starting(&self) -> bool {
        false
    }

    pub fn follow(&mut self, _: &crate::interpreter::Runtimes) {}

    pub fn stop(&mut self) {}

    pub fn harvest(&mut self, _visit: Visit<'_>) {}

    pub fn patience(&self) -> Duration {
        Duration::from_secs(1)
    }

    pub fn notes(&self) -> Notes {
        Notes::of_both(REASON.into())
    }
}
