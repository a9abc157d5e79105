//! What is being recorded. The program and the reader can both change it.

use super::WaitMode;
use crate::monotonic;
use std::{
    sync::atomic::{
        AtomicU32, AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    time::Duration,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum HeapMode {
    Off,
    Exact,
    Sampled,
}

/// The heap's mode, and those that it has had: their blocks stay known, so their frees must still be seen.
#[derive(Clone, Copy, Default)]
pub(crate) struct HeapSwitch(u32);

impl HeapSwitch {
    const EXACT: u32 = 1;
    const SAMPLED: u32 = 2;
    const EVER: u32 = 2;

    #[inline]
    pub fn is_exact(self) -> bool {
        self.0 & Self::EXACT != 0
    }

    #[inline]
    pub fn is_sampled(self) -> bool {
        self.0 & Self::SAMPLED != 0
    }

    #[inline]
    pub fn has_been_exact(self) -> bool {
        self.0 & Self::EXACT << Self::EVER != 0
    }

    #[inline]
    pub fn has_been_sampled(self) -> bool {
        self.0 & Self::SAMPLED << Self::EVER != 0
    }

    pub fn mode(self) -> HeapMode {
        match (self.is_exact(), self.is_sampled()) {
            (true, _) => HeapMode::Exact,
            (_, true) => HeapMode::Sampled,
            _ => HeapMode::Off,
        }
    }
}

#[repr(C, align(128))]
pub(crate) struct Controls {
    heap: AtomicU32,
    zones: AtomicU32,
    waits: AtomicU32,
    /// The mean distance between the heap's samples, whenever it is sampled.
    pub sample_bytes: AtomicU64,
    /// Whether the program's allocations reach us at all.
    pub sees_heap: AtomicU32,
    pub sampler_hz: AtomicU32,
    /// Until the program ends a frame or the sampler gets a command, one sample is taken for this many.
    pub sampler_stride: AtomicU32,
    /// The CPU sampler is wanted until this time: 0 for off.
    pub sampler_until_ns: AtomicU64,
    /// When it was last started afresh.
    pub sampler_restart_ns: AtomicU64,
    /// Commands to the sampler, and those of them that have taken effect.
    pub sampler_commands: AtomicU64,
    pub sampler_obeyed: AtomicU64,
}

impl Controls {
    pub const MAX_HZ: u32 = 10_000;

    #[inline]
    pub fn heap(&self) -> HeapSwitch {
        HeapSwitch(self.heap.load(Relaxed))
    }

    pub fn set_heap(&self, mode: HeapMode) {
        let now = match mode {
            HeapMode::Off => 0,
            HeapMode::Exact => HeapSwitch::EXACT,
            HeapMode::Sampled => HeapSwitch::SAMPLED,
        };
        self.heap.update(Relaxed, Relaxed, |before| {
            (before >> HeapSwitch::EVER | now) << HeapSwitch::EVER | now
        });
    }

    #[inline]
    pub fn zones_are_on(&self) -> bool {
        self.zones.load(Relaxed) != 0
    }

    pub fn set_zones(&self, on: bool) {
        self.zones.store(on.into(), Relaxed);
    }

    #[inline]
    pub fn waits(&self) -> WaitMode {
        WaitMode::from_number(self.waits.load(Relaxed))
    }

    pub fn set_waits(&self, mode: WaitMode) {
        self.waits.store(mode as u32, Relaxed);
    }

    /// `afresh` discards the samples so far. Returns the command's number.
    pub fn start_sampler(&self, afresh: bool, duration: Option<Duration>) -> u64 {
        let now_ns = monotonic::now_ns();
        if afresh {
            self.sampler_restart_ns.store(now_ns, Relaxed);
        }
        let length_ns = duration.and_then(|duration| u64::try_from(duration.as_nanos()).ok());
        self.command_sampler(now_ns.saturating_add(length_ns.unwrap_or(u64::MAX)))
    }

    pub fn stop_sampler(&self) -> u64 {
        self.command_sampler(0)
    }

    fn command_sampler(&self, until_ns: u64) -> u64 {
        self.sampler_until_ns.store(until_ns, Relaxed);
        self.sampler_commands.fetch_add(1, Release).wrapping_add(1)
    }

    pub fn has_obeyed(&self, command: u64) -> bool {
        self.sampler_obeyed.load(Acquire) >= command
    }
}
