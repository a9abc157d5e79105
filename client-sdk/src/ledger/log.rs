//! What a thread says in order: its new sites, its zones, counters, marks and waits.
//!
//! An event is a head word and up to a chunk of others. The head is written last, and is 0 where a chunk's events end.

use super::{CHUNK_WORDS, Damage, Errand};
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

pub(crate) const MAX_FRAMES_AT_ONCE: usize = CHUNK_WORDS / 4;

/// All of a site but its stack.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub(crate) struct Labels {
    pub pool: u32,
    pub type_name: u32,
    pub tag: u32,
    pub thread_name: u32,
    pub zone: u32,
}

impl Labels {
    /// Marks a site that only stands for its stack, and never has a block.
    pub const STACK_ALONE: Self = Self {
        pool: u32::MAX,
        type_name: 0,
        tag: 0,
        thread_name: 0,
        zone: 0,
    };
}

/// Stamps are those of [`crate::clock`], and ids those of [`crate::tables`]. A zone's `allocated` is the blocks and
/// bytes of its thread's level so far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Event {
    /// The seat is this thread's from now on, or the thread has a new name.
    Thread {
        id: u32,
        name: u32,
    },
    /// Events are missing, so the zones that were open will not be seen to end.
    Gap,
    /// The tail has return addresses, outermost first, which go on top of the `kept` outermost of the last stack.
    Frames {
        root: u32,
        kept: u32,
    },
    /// A site with that stack.
    Site {
        id: u32,
        labels: Labels,
    },
    /// A site that is like another but for its type.
    TypedSite {
        id: u32,
        plain: u32,
        type_name: u32,
    },
    ZoneBegin {
        zone: u32,
        depth: u16,
        stamp: u64,
        allocated: [u64; 2],
    },
    /// Ends the zone at this depth and those inside it.
    ZoneEnd {
        depth: u16,
        stamp: u64,
        allocated: [u64; 2],
    },
    Counter {
        name: u32,
        value: f64,
    },
    Gauge {
        name: u32,
        stamp: u64,
        value: f64,
    },
    /// The tail has the text.
    Mark {
        bytes: u32,
        stamp: u64,
    },
    /// The times are those of [`crate::monotonic::now_ns`].
    Span {
        track: u32,
        zone: u32,
        start_ns: u64,
        end_ns: u64,
    },
    /// Its times are likewise. The tail has the id of the thread that ended it, below the id of that one's stack.
    Wait {
        errand: Errand,
        start_ns: u64,
        end_ns: u64,
    },
}

/// An event's kind, two numbers that fit in the head, and three words.
type Packed = (u8, u32, u16, [u64; 3]);

impl Event {
    /// The length of an event without its tail.
    pub const WORDS: usize = 4;

    #[inline]
    fn pack(self) -> Packed {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        match self {
            Self::Thread { id, name } => (1, id, 0, [name.into(), 0, 0]),
            Self::Gap => (2, 0, 0, [0; 3]),
            Self::Frames { root, kept } => (3, root, 0, [kept.into(), 0, 0]),
            Self::Site { id, labels } => (
                4,
                id,
                0,
                [
                    pair(labels.pool, labels.type_name),
                    pair(labels.tag, labels.thread_name),
                    labels.zone.into(),
                ],
            ),
            Self::TypedSite {
                id,
                plain,
                type_name,
            } => (5, id, 0, [pair(plain, type_name), 0, 0]),
            Self::ZoneBegin {
                zone,
                depth,
                stamp,
                allocated,
            } => (6, zone, depth, [stamp, allocated[0], allocated[1]]),
            Self::ZoneEnd {
                depth,
                stamp,
                allocated,
            } => (7, 0, depth, [stamp, allocated[0], allocated[1]]),
            Self::Counter { name, value } => (8, name, 0, [0, value.to_bits(), 0]),
            Self::Gauge { name, stamp, value } => (9, name, 0, [stamp, value.to_bits(), 0]),
            Self::Mark { bytes, stamp } => (10, bytes, 0, [stamp, 0, 0]),
            Self::Span {
                track,
                zone,
                start_ns,
                end_ns,
            } => (11, track, 0, [start_ns, end_ns, zone.into()]),
            Self::Wait {
                errand,
                start_ns,
                end_ns,
            } => (
                12,
                errand.stack,
                errand.code(),
                [start_ns, end_ns, errand.object],
            ),
        }
    }

    #[inline]
    fn unpack((kind, id, depth, [a, b, c]): Packed) -> Option<Self> {
        let high = |word: u64| (word >> 32) as u32;
        Some(match kind {
            1 => Self::Thread { id, name: a as u32 },
            2 => Self::Gap,
            3 => Self::Frames {
                root: id,
                kept: a as u32,
            },
            4 => Self::Site {
                id,
                labels: Labels {
                    pool: a as u32,
                    type_name: high(a),
                    tag: b as u32,
                    thread_name: high(b),
                    zone: c as u32,
                },
            },
            5 => Self::TypedSite {
                id,
                plain: a as u32,
                type_name: high(a),
            },
            6 => Self::ZoneBegin {
                zone: id,
                depth,
                stamp: a,
                allocated: [b, c],
            },
            7 => Self::ZoneEnd {
                depth,
                stamp: a,
                allocated: [b, c],
            },
            8 => Self::Counter {
                name: id,
                value: f64::from_bits(b),
            },
            9 => Self::Gauge {
                name: id,
                stamp: a,
                value: f64::from_bits(b),
            },
            10 => Self::Mark {
                bytes: id,
                stamp: a,
            },
            11 => Self::Span {
                track: id,
                zone: c as u32,
                start_ns: a,
                end_ns: b,
            },
            12 => Self::Wait {
                errand: Errand::from_code(depth, id, c)?,
                start_ns: a,
                end_ns: b,
            },
            _ => return None,
        })
    }

    /// Writes the event to `words`, which are as long as it and its tail of at most 255 words.
    #[inline]
    pub fn write(self, words: &[AtomicU64], tail: impl Iterator<Item = u64>) {
        let Some((head, rest)) = words.split_first() else {
            return;
        };
        let (kind, id, depth, fixed) = self.pack();
        let (for_fixed, for_tail) = rest.split_at(fixed.len().min(rest.len()));
        for (word, value) in for_fixed.iter().zip(fixed) {
            word.store(value, Relaxed);
        }
        for (word, value) in for_tail.iter().zip(tail) {
            word.store(value, Relaxed);
        }
        head.store(
            u64::from(kind)
                | (for_tail.len() as u64) << 8
                | u64::from(depth) << 16
                | u64::from(id) << 32,
            Release,
        );
    }

    /// Takes the next event and its tail off `words`.
    #[inline]
    pub fn read<'a>(
        words: &mut &'a [AtomicU64],
    ) -> Result<Option<(Self, &'a [AtomicU64])>, Damage> {
        let Some(([head, fixed @ ..], rest)) = words.split_first_chunk::<{ Self::WORDS }>() else {
            return Ok(None);
        };
        let head @ 1.. = head.load(Acquire) else {
            return Ok(None);
        };
        let packed = (
            head as u8,
            (head >> 32) as u32,
            (head >> 16) as u16,
            fixed.each_ref().map(|word| word.load(Relaxed)),
        );
        let (event, (tail, rest)) = Self::unpack(packed)
            .zip(rest.split_at_checked(usize::from((head >> 8) as u8)))
            .ok_or(Damage("an event of no known kind or length"))?;
        *words = rest;
        Ok(Some((event, tail)))
    }
}
