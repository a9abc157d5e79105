//! A stack's figures in a heap dump, and what they stand for if it was sampled.

use crate::formats::import::input::{Result, bad, excerpt};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Count {
    pub blocks: i64,
    pub bytes: i64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Counts {
    pub live: Count,
    pub allocated: Count,
}

impl Count {
    /// A block is sampled with the chance `1 - exp(-size / period)`. Like jeprof, this takes each for one of the mean size.
    pub fn unsampled(self, period: u64) -> Self {
        if period == 0 || self.blocks == 0 || self.bytes == 0 {
            return self;
        }
        let chance = -(-(self.bytes as f64) / self.blocks as f64 / period as f64).exp_m1();
        let [blocks, bytes] =
            [self.blocks, self.bytes].map(|count| (count as f64 / chance).round() as i64);
        Self { blocks, bytes }
    }

    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| text.trim().parse().ok().filter(|&number| number >= 0);
        let (blocks, bytes) = text.split_once(':')?;
        Some(Self {
            blocks: number(blocks)?,
            bytes: number(bytes)?,
        })
    }

    fn minus(self, other: Self) -> Self {
        Self {
            blocks: (self.blocks - other.blocks).max(0),
            bytes: (self.bytes - other.bytes).max(0),
        }
    }
}

impl Counts {
    /// Takes `3: 96 [5: 160]`, and gives what follows it too.
    pub fn parse(text: &str) -> Result<(Self, &str)> {
        let parsed = text.split_once('[').and_then(|(live, rest)| {
            let (allocated, rest) = rest.split_once(']')?;
            let counts = Self {
                live: Count::parse(live)?,
                allocated: Count::parse(allocated)?,
            };
            Some((counts, rest.trim_start()))
        });
        match parsed {
            Some(parsed) => Ok(parsed),
            None => bad!(
                "expected counts like 3: 96 [5: 160], but found {:?}",
                excerpt(text)
            ),
        }
    }

    /// No figure goes below zero.
    pub fn minus(self, other: Self) -> Self {
        Self {
            live: self.live.minus(other.live),
            allocated: self.allocated.minus(other.allocated),
        }
    }
}
