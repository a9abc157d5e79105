//! A run's time in steps that get longer with age, so that a week takes a few hundred.

use heapline_proto::columns::{from_deltas, to_deltas};
use heapline_proto::v1::{StoredTrend, StoredTrends};

const STEP_NS: u64 = 500_000_000;
/// Beyond this many steps of one length, the two oldest become one.
const STEPS_PER_LENGTH: usize = 24;

#[derive(Clone, Default)]
pub struct Steps {
    /// When each step began, the open one included. Empty before the first snapshot.
    starts: Vec<u64>,
    /// How many closed steps there are of each length, shortest first.
    counts: Vec<u32>,
}

/// How much something held over the latest steps.
#[derive(Clone)]
pub struct Trend {
    /// The least during each step, the open one included.
    lows: Vec<u64>,
    /// The most during the open step.
    high: u64,
    swing: u64,
}

impl Steps {
    pub fn starts(&self) -> &[u64] {
        &self.starts
    }

    pub(crate) fn begin(&mut self, time_ns: u64) {
        if self.starts.is_empty() {
            self.starts.push(time_ns);
        }
    }

    pub(crate) fn is_due(&self, time_ns: u64) -> bool {
        let open = self.starts.last();
        open.is_some_and(|&start| start / STEP_NS < time_ns / STEP_NS)
    }

    /// Like [`Self::advance`], but the step that closes joins the one before, so that no other ages.
    pub(crate) fn prolong(&mut self, time_ns: u64) -> Vec<usize> {
        self.starts.pop();
        self.starts.push(time_ns);
        vec![1]
    }

    /// Opens a step, and returns what [`Trend::advance`] must merge.
    pub(crate) fn advance(&mut self, time_ns: u64) -> Vec<usize> {
        self.starts.push(time_ns);
        let (mut merges, mut newer) = (Vec::new(), 1);
        for length in 0.. {
            if length == self.counts.len() {
                self.counts.push(0);
            }
            self.counts[length] += 1;
            let count = self.counts[length] as usize;
            if count <= STEPS_PER_LENGTH {
                break;
            }
            self.counts[length] -= 2;
            newer += count - 2;
            self.starts.remove(self.starts.len() - newer - 1);
            merges.push(newer);
        }
        merges
    }

    pub(crate) fn to_stored(&self) -> StoredTrends {
        let start_ns_delta = to_deltas(self.starts.iter().copied());
        StoredTrends {
            start_ns_delta,
            step_counts: self.counts.clone(),
            ..StoredTrends::default()
        }
    }

    pub(crate) fn from_stored(stored: &StoredTrends) -> Option<Self> {
        let (starts, counts): (Vec<u64>, _) = (
            from_deltas(&stored.start_ns_delta).collect(),
            &stored.step_counts,
        );
        let closed: usize = counts.iter().map(|&count| count as usize).sum();
        let is_sound = counts.len() <= 64
            && counts
                .iter()
                .all(|&count| count as usize <= STEPS_PER_LENGTH)
            && closed == starts.len().saturating_sub(1)
            && starts.is_sorted_by(|a, b| a < b);
        is_sound.then(|| Self {
            starts,
            counts: counts.clone(),
        })
    }
}

impl Trend {
    pub(crate) fn new(level: u64) -> Self {
        Self {
            lows: vec![level],
            high: level,
            swing: 0,
        }
    }

    /// Of the closed steps. They end with the last of [`Steps`], and may begin later than the first.
    pub fn lows(&self) -> &[u64] {
        &self.lows[..self.lows.len() - 1]
    }

    /// The low of the step that many before the open one, or else of the first.
    pub fn low_before(&self, steps: usize) -> u64 {
        self.lows[(self.lows.len() - 1).saturating_sub(steps)]
    }

    /// How far the level has moved within even the calmest of the recent steps.
    pub fn swing(&self) -> u64 {
        self.swing
    }

    pub(crate) fn note(&mut self, level: u64) {
        let open = self.lows.len() - 1;
        self.lows[open] = self.lows[open].min(level);
        self.high = self.high.max(level);
    }

    /// Each merge is of the two steps that have this many after them.
    pub(crate) fn advance(&mut self, level: u64, merges: &[usize]) {
        let swing = self.high.saturating_sub(self.lows[self.lows.len() - 1]);
        self.swing = swing.min(self.swing.saturating_mul(2).max(1024));
        self.high = level;
        self.lows.push(level);
        for newer in merges {
            if let Some(older) = self.lows.len().checked_sub(newer + 2) {
                self.lows[older] = self.lows.remove(older + 1).min(self.lows[older]);
            }
        }
    }

    pub(crate) fn to_stored(&self) -> StoredTrend {
        let low_delta = to_deltas(self.lows.iter().map(|low| low.cast_signed()));
        StoredTrend {
            low_delta,
            high: self.high,
            swing: self.swing,
        }
    }

    pub(crate) fn from_stored(stored: &StoredTrend, steps: &Steps) -> Option<Self> {
        let lows: Vec<u64> = from_deltas(&stored.low_delta)
            .map(i64::cast_unsigned)
            .collect();
        (1..=steps.starts.len())
            .contains(&lows.len())
            .then_some(Self {
                lows,
                high: stored.high,
                swing: stored.swing,
            })
    }
}
