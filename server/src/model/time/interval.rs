//! A stretch of a run's time.

/// From `start_ns` up to, but not including, `end_ns`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Interval {
    /// The whole run.
    pub const ALL: Self = Self {
        start_ns: 0,
        end_ns: u64::MAX,
    };

    /// An end before the start gives an empty interval.
    pub fn new(start_ns: u64, end_ns: u64) -> Self {
        Self {
            start_ns,
            end_ns: end_ns.max(start_ns),
        }
    }

    pub fn length_ns(self) -> u64 {
        self.end_ns - self.start_ns
    }

    pub fn contains(self, time_ns: u64) -> bool {
        (self.start_ns..self.end_ns).contains(&time_ns)
    }

    /// Whether any instant from `first_ns` to `last_ns`, both included, lies inside.
    pub fn touches(self, first_ns: u64, last_ns: u64) -> bool {
        first_ns < self.end_ns && last_ns >= self.start_ns
    }

    /// How much of the time from `start_ns` to `end_ns` lies inside.
    pub fn overlap_ns(self, start_ns: u64, end_ns: u64) -> u64 {
        end_ns
            .min(self.end_ns)
            .saturating_sub(start_ns.max(self.start_ns))
    }

    /// The part of something that lies inside, if there is any. That of an instant is empty.
    pub fn part_of(self, start_ns: u64, duration_ns: u64) -> Option<Self> {
        let part = Self::new(
            start_ns.max(self.start_ns),
            start_ns.saturating_add(duration_ns).min(self.end_ns),
        );
        (part.length_ns() > 0 || self.contains(start_ns)).then_some(part)
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self {
            start_ns: self.start_ns.min(other.start_ns),
            end_ns: self.end_ns.max(other.end_ns),
        }
    }
}
