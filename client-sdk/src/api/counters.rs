//! Numbers and moments, for the macros.

use super::text::{MAX_EVENT_BYTES, with_text};
#[cfg(feature = "enabled")]
use crate::hook;
use std::fmt::Display;

/// Adds to a counter.
#[inline(always)]
pub fn count(name: u32, value: f64) {
    if_enabled!({ hook::time::count(name, value) });
}

/// Sets a gauge.
#[inline(always)]
pub fn gauge(name: u32, value: f64) {
    if_enabled!({ hook::time::gauge(name, value) });
}

/// Records an instant event.
#[inline]
pub fn mark(text: &dyn Display) {
    if_enabled!({ with_text::<MAX_EVENT_BYTES, _>(text, hook::time::mark) });
}
