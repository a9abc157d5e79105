//! What a thread tells the collector, and how that fits in a ring's slot.

/// A site id in an event has 24 bits, and so has a name id where an event carries two ids.
const SMALL_BITS: u32 = 24;

/// Ids are those of [`crate::tables`]. Site 0 stands for a block that is not to be tracked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Event {
    Alloc {
        address: u64,
        size: u64,
        site: u32,
    },
    Free {
        address: u64,
    },
    /// A realloc is about to begin: from here on, another thread may be given this address.
    Park {
        address: u64,
    },
    /// The parked block became this one.
    Commit {
        address: u64,
        size: u64,
        site: u32,
    },
    /// The realloc failed, and the parked block lives on.
    Restore,
    /// The ring's events are this thread's from now on, or the thread has a new name.
    Thread {
        id: u32,
        name: u32,
        session: u32,
    },
    /// Recording one allocation took this many ticks of the clock.
    Cost {
        ticks: u64,
    },
    Frame,
    ZoneBegin {
        zone: u32,
    },
    ZoneEnd,
    Counter {
        name: u32,
        frame: u64,
        value: f64,
    },
    Gauge {
        name: u32,
        frame: u64,
        value: f64,
    },
    /// More of the next mark's text.
    Text {
        bytes: [u8; 16],
    },
    Mark {
        length: u32,
    },
    /// The times are those of [`crate::monotonic::now_ns`].
    TrackSpan {
        track: u32,
        zone: u32,
        start_ns: u64,
        end_ns: u64,
    },
    /// The thread's next pool allocation has this type.
    PoolNextType {
        type_name: u32,
    },
    /// The thread's next pool allocation replaces this block.
    PoolNextReplaces {
        address: u64,
    },
    PoolAlloc {
        pool: u32,
        address: u64,
        size: u64,
        site: u32,
    },
    /// The type of the thread's last pool allocation.
    PoolSetType {
        pool: u32,
        address: u64,
        type_name: u32,
    },
    PoolFree {
        pool: u32,
        address: u64,
    },
    PoolReset {
        pool: u32,
    },
    PoolBeginMarking {
        pool: u32,
    },
    PoolMark {
        pool: u32,
        address: u64,
    },
    PoolSweep {
        pool: u32,
    },
}

/// A kind with a small and a large id, and two free words. A heap event's address is in the first of those.
pub(crate) type Packed = [u64; 3];

impl Event {
    #[inline(always)]
    pub fn pack(self) -> Packed {
        let (kind, small, large, a, b): (u8, u32, u32, u64, u64) = match self {
            Self::Alloc {
                address,
                size,
                site,
            } => (0, site, 0, address, size),
            Self::Free { address } => (1, 0, 0, address, 0),
            Self::Park { address } => (2, 0, 0, address, 0),
            Self::Commit {
                address,
                size,
                site,
            } => (3, site, 0, address, size),
            Self::Restore => (4, 0, 0, 0, 0),
            Self::Thread { id, name, session } => (5, 0, id, name.into(), session.into()),
            Self::Cost { ticks } => (6, 0, 0, 0, ticks),
            Self::Frame => (7, 0, 0, 0, 0),
            Self::ZoneBegin { zone } => (8, 0, zone, 0, 0),
            Self::ZoneEnd => (9, 0, 0, 0, 0),
            Self::Counter { name, frame, value } => (10, 0, name, frame, value.to_bits()),
            Self::Gauge { name, frame, value } => (11, 0, name, frame, value.to_bits()),
            Self::Text { bytes } => {
                let both = u128::from_le_bytes(bytes);
                (12, 0, 0, both as u64, (both >> 64) as u64)
            }
            Self::Mark { length } => (13, 0, length, 0, 0),
            Self::TrackSpan {
                track,
                zone,
                start_ns,
                end_ns,
            } => (14, track, zone, start_ns, end_ns),
            Self::PoolNextType { type_name } => (15, 0, type_name, 0, 0),
            Self::PoolNextReplaces { address } => (16, 0, 0, address, 0),
            Self::PoolAlloc {
                pool,
                address,
                size,
                site,
            } => (17, site, pool, address, size),
            Self::PoolSetType {
                pool,
                address,
                type_name,
            } => (18, 0, pool, address, type_name.into()),
            Self::PoolFree { pool, address } => (19, 0, pool, address, 0),
            Self::PoolReset { pool } => (20, 0, pool, 0, 0),
            Self::PoolBeginMarking { pool } => (21, 0, pool, 0, 0),
            Self::PoolMark { pool, address } => (22, 0, pool, address, 0),
            Self::PoolSweep { pool } => (23, 0, pool, 0, 0),
        };
        [
            u64::from(kind) | u64::from(small) << 8 | u64::from(large) << 32,
            a,
            b,
        ]
    }

    #[inline(always)]
    pub fn unpack([head, a, b]: Packed) -> Self {
        let (small, large) = (Self::small_id(head), (head >> 32) as u32);
        match head as u8 {
            0 => Self::Alloc {
                address: a,
                size: b,
                site: small,
            },
            1 => Self::Free { address: a },
            2 => Self::Park { address: a },
            3 => Self::Commit {
                address: a,
                size: b,
                site: small,
            },
            4 => Self::Restore,
            5 => Self::Thread {
                id: large,
                name: a as u32,
                session: b as u32,
            },
            6 => Self::Cost { ticks: b },
            7 => Self::Frame,
            8 => Self::ZoneBegin { zone: large },
            9 => Self::ZoneEnd,
            10 => Self::Counter {
                name: large,
                frame: a,
                value: f64::from_bits(b),
            },
            11 => Self::Gauge {
                name: large,
                frame: a,
                value: f64::from_bits(b),
            },
            12 => Self::Text {
                bytes: (u128::from(a) | u128::from(b) << 64).to_le_bytes(),
            },
            13 => Self::Mark { length: large },
            14 => Self::TrackSpan {
                track: small,
                zone: large,
                start_ns: a,
                end_ns: b,
            },
            15 => Self::PoolNextType { type_name: large },
            16 => Self::PoolNextReplaces { address: a },
            17 => Self::PoolAlloc {
                pool: large,
                address: a,
                size: b,
                site: small,
            },
            18 => Self::PoolSetType {
                pool: large,
                address: a,
                type_name: b as u32,
            },
            19 => Self::PoolFree {
                pool: large,
                address: a,
            },
            20 => Self::PoolReset { pool: large },
            21 => Self::PoolBeginMarking { pool: large },
            22 => Self::PoolMark {
                pool: large,
                address: a,
            },
            _ => Self::PoolSweep { pool: large },
        }
    }

    /// Unpacks only the two commonest events, which are told apart with one branch rather than by a table.
    #[inline(always)]
    pub fn unpack_common([head, a, b]: Packed) -> Option<Self> {
        match head as u8 {
            0 => Some(Self::Alloc {
                address: a,
                size: b,
                site: Self::small_id(head),
            }),
            1 => Some(Self::Free { address: a }),
            _ => None,
        }
    }

    /// The address and site that a packed event would have if it were an allocation: a cheap guess at
    /// what to prefetch.
    #[inline(always)]
    pub fn guess_block([head, a, _]: Packed) -> (u64, u32) {
        (a, Self::small_id(head))
    }

    #[inline(always)]
    fn small_id(head: u64) -> u32 {
        (head >> 8) as u32 & ((1 << SMALL_BITS) - 1)
    }
}
