//! Wakes a thread of ours at each sample, if possible before the sampled thread has gone on.
//!
//! A thread that wakes on the processor where the sample was taken takes that processor over, if the scheduler lets it.
//! The scheduler prefers one that asks for short turns.
#![allow(unsafe_code)]

use super::{Content, Ring};
use crate::platform::linux::trial::{self, Call};
use std::{os::fd::AsRawFd, ptr, sync::Arc, time::Duration};

/// The first 48 bytes of `struct sched_attr`.
#[repr(C)]
#[derive(Default)]
struct Scheduling {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    turn_ns: u64,
    deadline: [u64; 2],
}

/// A sample, before it is unwound.
#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub process: u32,
    pub thread: u32,
    pub time_ns: u64,
    pub processor: u32,
}

/// It belongs to the thread that made it, and changes how that is scheduled.
pub(crate) struct Lookout {
    /// Each with the position up to which it has been seen.
    rings: Vec<(Arc<Ring>, u64)>,
    polled: Vec<libc::pollfd>,
    /// `None` if the thread must not ask to be moved.
    processor: Option<u32>,
}

impl Lookout {
    pub fn new(rings: Vec<Arc<Ring>>) -> Self {
        const SHORTEST_TURN_NS: u64 = 100_000;
        const KEEP_POLICY: u64 = 8;
        let scheduling = Scheduling {
            size: size_of::<Scheduling>() as u32,
            flags: KEEP_POLICY,
            // SAFETY: the call has no preconditions.
            nice: unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) },
            turn_ns: SHORTEST_TURN_NS,
            ..Scheduling::default()
        };
        let shorten = Call(
            libc::SYS_sched_setattr,
            [
                0,
                ptr::from_ref(&scheduling).expose_provenance() as i64,
                0,
                0,
                0,
            ],
        );
        // SAFETY: the calls read only what they are given, and change only how their own thread is scheduled.
        let may_move = unsafe {
            if trial::is_survivable(shorten) {
                shorten.make();
            }
            trial::is_survivable(Call(libc::SYS_sched_setaffinity, [0; _]))
        };
        let poll_of = |ring: &Arc<Ring>| libc::pollfd {
            fd: ring.owner.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        Self {
            polled: rings.iter().map(poll_of).collect(),
            rings: rings.into_iter().map(|ring| (ring, 0)).collect(),
            processor: may_move.then_some(u32::MAX),
        }
    }

    /// Waits for samples, and gives those that are new. False once there can be no more.
    pub fn wait(&mut self, limit: Duration, sightings: &mut Vec<Sighting>) -> bool {
        // SAFETY: the list is as long as the call is told, and its rings keep the descriptors open.
        unsafe {
            libc::poll(
                self.polled.as_mut_ptr(),
                self.polled.len() as u64,
                limit.as_millis() as i32,
            )
        };
        for (ring, seen) in &mut self.rings {
            let samples = (ring.records_after(seen))
                .filter(|record| matches!(record.content(), Some(Content::Sample(_))));
            sightings.extend(samples.map(|record| Sighting {
                process: record.process,
                thread: record.thread,
                time_ns: record.time_ns,
                processor: ring.processor,
            }));
        }
        self.polled
            .iter()
            .all(|polled| polled.revents & !libc::POLLIN == 0)
    }

    /// Has the next wait end on this processor, if that is allowed.
    pub fn move_to(&mut self, processor: u32) {
        if let Some(present) = self
            .processor
            .as_mut()
            .filter(|present| **present != processor)
        {
            *present = processor;
            let mut mask = vec![0u64; processor as usize / 64 + 1];
            mask[processor as usize / 64] = 1 << (processor % 64);
            // SAFETY: the mask is as long as the call is told.
            unsafe {
                libc::syscall(
                    libc::SYS_sched_setaffinity,
                    0,
                    size_of_val(&mask[..]),
                    mask.as_ptr(),
                )
            };
        }
    }
}
