//! Seeded histories of one site's live bytes, each made by simulating the program that would have it.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};
use std::collections::{BTreeMap, VecDeque};
use std::f64::consts::PI;

pub const CUTS_PER_SECOND: usize = 10;
const DT: f64 = 1.0 / CUTS_PER_SECOND as f64;

/// Gives the live bytes at a time in seconds. It is called once for each cut, in order.
type Level = Box<dyn FnMut(f64, &mut Random) -> f64>;
pub type Maker = fn(&mut Random) -> Level;

pub const LEAKS: [(&str, Maker); 8] = [
    ("even leak", |random| even(random.scale(200.0, 2e7))),
    ("leak at random moments", |random| {
        at_random(random.scale(1.0, 200.0), random.scale(200.0, 1e5))
    }),
    ("leak in steps of 1 to 7 s", |random| {
        staircase(random.between(1.0, 7.0), random.scale(1e3, 1e7))
    }),
    ("leak under noise", |random| {
        let rate = random.scale(1e3, 1e6);
        sum(
            even(rate),
            wandering(rate * random.between(0.2, 1.5), random.scale(0.1, 2.0)),
        )
    }),
    ("leak under bursts", |random| {
        let rate = random.scale(1e3, 1e6);
        sum(
            even(rate),
            bursts(rate * random.scale(5.0, 200.0), random.between(4.0, 12.0)),
        )
    }),
    ("leak under a sawtooth", |random| {
        let rate = random.scale(1e3, 1e6);
        sum(
            even(rate),
            sawtooth(random.scale(0.3, 4.0), rate * random.scale(1.0, 20.0), 0.1),
        )
    }),
    ("leak after a warm-up", |random| {
        let rate = random.scale(1e3, 1e6);
        sum(
            even(rate),
            ramp(random.between(0.5, 5.0), rate * random.scale(5.0, 500.0)),
        )
    }),
    ("leak that follows the load", |random| {
        let (rate, period, phase) = (
            random.scale(1e3, 1e6),
            random.between(3.0, 20.0),
            random.between(0.0, 6.3),
        );
        let mut held = 0.0;
        Box::new(move |time, _| {
            held += rate * DT * (1.0 + 0.6 * (phase + time * 2.0 * PI / period).sin());
            held
        })
    }),
];

pub const INNOCENTS: [(&str, Maker); 10] = [
    ("warm-up of up to 20 s", |random| {
        let size = random.scale(1e5, 1e9);
        sum(
            ramp(random.between(1.0, 20.0), size),
            wandering(size * random.scale(1e-4, 0.02), 1.0),
        )
    }),
    ("warm-up in stages", |random| {
        let stages: Vec<_> = (0..8)
            .map(|_| (random.between(0.0, 20.0), random.scale(1e5, 1e7)))
            .collect();
        Box::new(move |time, _| {
            stages
                .iter()
                .filter(|stage| stage.0 <= time)
                .map(|stage| stage.1)
                .sum()
        })
    }),
    ("slow warm-up that eases off over 20 to 90 s", |random| {
        let (seconds, size) = (random.between(20.0, 90.0), random.scale(1e5, 1e9));
        Box::new(move |time, _| size * (1.0 - (1.0 - time / seconds).max(0.0).powi(2)))
    }),
    ("evicting cache, full within 20 s", |random| {
        evicting(random.between(1.0, 19.0), random.scale(200.0, 3e3))
    }),
    ("cache of a fixed set of keys", |random| {
        keyed(random.scale(1.0, 20.0), random.scale(1e3, 1e4), 1.0)
    }),
    ("cache with popular keys", |random| {
        keyed(random.scale(1.0, 20.0), random.scale(1e3, 1e4), 3.0)
    }),
    ("sawtooth of 0.3 to 18 s", |random| {
        sawtooth(random.scale(0.3, 18.0), random.scale(1e4, 1e9), 0.15)
    }),
    ("sawtooth in step with the clock", |random| {
        sawtooth(
            0.5 * random.between(1.0, 5.0).floor() + random.between(-0.01, 0.01),
            1e7,
            0.0,
        )
    }),
    ("bursts", |random| {
        bursts(random.scale(1e4, 1e9), random.between(2.0, 20.0))
    }),
    ("wandering population", |random| {
        wandering(random.scale(1e4, 1e7), random.scale(0.2, 5.0))
    }),
];

/// These take longer than 30 s to show that they go on.
pub const SLOW_LEAKS: [(&str, Maker); 2] = [
    ("vector that doubles for ever", |random| {
        let rate = random.scale(1e3, 1e6);
        Box::new(move |time, _| ((rate * time) as u64).next_power_of_two() as f64)
    }),
    ("leak in steps of 10 to 20 s", |random| {
        staircase(random.between(10.0, 20.0), random.scale(1e3, 1e7))
    }),
];

/// For a while, each of these has the very shape of a leak.
pub const SLOW_INNOCENTS: [(&str, Maker); 4] = [
    ("evicting cache, full after 25 to 60 s", |random| {
        evicting(random.between(25.0, 60.0), 2e3)
    }),
    ("sawtooth of 25 to 50 s", |random| {
        sawtooth(random.between(25.0, 50.0), random.scale(1e4, 1e9), 0.1)
    }),
    ("cache of few keys that fills slowly", |random| {
        keyed(random.between(20.0, 60.0), random.scale(100.0, 1e3), 1.0)
    }),
    ("population that drifts for 10 to 60 s", |random| {
        wandering(1e6, random.between(10.0, 60.0))
    }),
];

pub const MIXED_LEAKS: [(&str, Maker); 3] = [
    ("leak that speeds up", |random| {
        let (rate, doubled_at) = (random.scale(1e3, 1e6), random.between(100.0, 1000.0));
        Box::new(move |time, _| rate * time * (1.0 + time / doubled_at / 2.0))
    }),
    ("leak beside a full cache", |random| {
        let cache = evicting(random.between(1.0, 5.0), 100.0);
        sum(even(random.scale(2e4, 1e6)), cache)
    }),
    ("leak of many small blocks and a few large", |random| {
        let size = random.scale(100.0, 1e4);
        sum(at_random(50.0, size), at_random(0.5, 30.0 * size))
    }),
];

pub const SERVICE_INNOCENTS: [(&str, Maker); 6] = [
    ("cache whose entries expire after 20 to 90 s", |random| {
        let (life, per_second) = (random.between(20.0, 90.0), random.scale(5.0, 50.0));
        expiring(per_second, move |_| life)
    }),
    ("sessions that last 10 to 60 s on average", |random| {
        let (life, per_second) = (random.between(10.0, 60.0), random.scale(5.0, 50.0));
        expiring(per_second, move |random| random.wait(life))
    }),
    ("cache that is cleared every 30 to 100 s", |random| {
        sawtooth(random.between(30.0, 100.0), random.scale(1e5, 1e9), 0.0)
    }),
    ("warm-up that starts and ends slowly", |random| {
        let (seconds, size) = (random.between(30.0, 150.0), random.scale(1e6, 1e9));
        Box::new(move |time, _| size * (1.0 - ((time / seconds).min(1.0) * PI).cos()))
    }),
    ("vocabulary that grows ever more slowly", |random| {
        let (power, size) = (random.between(0.3, 0.7), random.scale(1e4, 1e7));
        Box::new(move |time, _| size * time.powf(power))
    }),
    ("buffer that keeps its largest size", |random| {
        let (size, mut largest) = (random.scale(1e4, 1e7), 0.0);
        Box::new(move |_, random| {
            largest = random.wait(size).max(largest);
            largest
        })
    }),
];

/// The rules were not tuned on these, and must not be.
pub const UNSEEN_LEAKS: [(&str, Maker); 2] = [
    ("leak in a list and a vector", |random| {
        let rate = random.scale(1e3, 1e6);
        let vector = move |time: f64, _: &mut Random| {
            ((rate * time / 16.0) as u64).next_power_of_two() as f64
        };
        sum(even(rate), Box::new(vector))
    }),
    ("leak beside short sessions", |random| {
        sum(
            even(random.scale(2e4, 1e6)),
            expiring(50.0, |random| random.wait(0.5)),
        )
    }),
];

pub const UNSEEN_INNOCENTS: [(&str, Maker); 4] = [
    ("two caches, full within 30 and 100 s", |random| {
        let first = evicting(random.between(5.0, 30.0), random.scale(200.0, 2e3));
        sum(
            first,
            evicting(random.between(30.0, 100.0), random.scale(200.0, 2e3)),
        )
    }),
    ("memory that follows a load of 1 to 3 minutes", |random| {
        let (period, size) = (random.between(60.0, 180.0), random.scale(1e6, 1e8));
        let wave = move |time: f64, _: &mut Random| size * (1.0 - (2.0 * PI * time / period).cos());
        sum(Box::new(wave), wandering(size / 50.0, 2.0))
    }),
    ("interned names that grow like a logarithm", |random| {
        let (seconds, size) = (random.scale(1.0, 60.0), random.scale(1e5, 1e8));
        Box::new(move |time, _| size * (time / seconds).ln_1p())
    }),
    ("queue whose reader just keeps up", |random| {
        let (size, mut held) = (random.scale(1e3, 1e5), 0.0_f64);
        Box::new(move |_, random| {
            held = (held + size * random.between(-1.05, 1.0)).max(0.0);
            held
        })
    }),
];

pub struct History {
    level: Level,
    random: Random,
    /// What the site holds anyway.
    base: f64,
    /// Half begin with the run, and half up to 20 s into it.
    pub onset: f64,
}

impl History {
    pub fn new(make: Maker, seed: u64) -> Self {
        let mut random = Random(SplitMix64::seed_from_u64(seed));
        let (base, onset) = (random.scale(1.0, 1e8), random.between(-20.0, 20.0).max(0.0));
        Self {
            level: make(&mut random),
            random,
            base,
            onset,
        }
    }

    pub fn live_bytes(&mut self, time: f64) -> u64 {
        let level = if time < self.onset {
            0.0
        } else {
            (self.level)(time - self.onset, &mut self.random)
        };
        (self.base + level) as u64
    }
}

fn sum(mut one: Level, mut other: Level) -> Level {
    Box::new(move |time, random| one(time, random) + other(time, random))
}

fn even(rate: f64) -> Level {
    Box::new(move |time, _| rate * time)
}

fn ramp(seconds: f64, size: f64) -> Level {
    Box::new(move |time, _| size * (time / seconds).min(1.0))
}

fn at_random(per_second: f64, size: f64) -> Level {
    let (mut held, mut next) = (0.0, 0.0);
    Box::new(move |time, random| {
        while next <= time {
            held += size * random.between(0.2, 1.8);
            next += random.wait(1.0 / per_second);
        }
        held
    })
}

fn staircase(period: f64, size: f64) -> Level {
    let (mut held, mut next) = (0.0, 0.0);
    Box::new(move |time, random| {
        if next <= time {
            held += size * random.between(0.8, 1.2);
            next += period * random.between(0.85, 1.15);
        }
        held
    })
}

/// Strays from its mean by about `spread`, and forgets where it was after `memory` seconds.
fn wandering(spread: f64, memory: f64) -> Level {
    let (mut offset, kept) = (None, (-DT / memory).exp());
    Box::new(move |_, random| {
        let push = spread * (0..3).map(|_| random.between(-1.0, 1.0)).sum::<f64>();
        let moved = offset.map_or(push, |offset: f64| {
            offset * kept + push * (1.0 - kept * kept).sqrt()
        });
        (4.0 * spread + *offset.insert(moved)).max(0.0)
    })
}

fn bursts(size: f64, apart: f64) -> Level {
    let (mut start, mut end, mut height) = (0.0, 0.0, 0.0);
    Box::new(move |time, random| {
        if time >= end {
            start = time + random.wait(apart);
            (end, height) = (
                start + random.between(0.1, 2.5),
                size * random.between(0.3, 1.7),
            );
        }
        if time >= start { height } else { 0.0 }
    })
}

fn sawtooth(period: f64, height: f64, jitter: f64) -> Level {
    let (mut start, mut end) = (0.0, 0.0);
    Box::new(move |time, random| {
        while time >= end {
            (start, end) = (
                end,
                end + period * random.between(1.0 - jitter, 1.0 + jitter),
            );
        }
        height * (time - start) / period
    })
}

/// Takes in entries at random moments, and drops the oldest once it has `capacity`.
fn evicting(fill_seconds: f64, capacity: f64) -> Level {
    let (mut entries, mut held, mut next) = (VecDeque::new(), 0.0, 0.0);
    Box::new(move |time, random| {
        while next <= time {
            entries.push_back(random.between(500.0, 8000.0));
            held += entries[entries.len() - 1];
            if entries.len() as f64 > capacity {
                held -= entries.pop_front().unwrap();
            }
            next += random.wait(fill_seconds / capacity);
        }
        held
    })
}

/// Takes in entries at random moments, and drops each when its life is over.
fn expiring(per_second: f64, life: impl Fn(&mut Random) -> f64 + 'static) -> Level {
    let (mut due, mut held, mut next) = (BTreeMap::<u64, f64>::new(), 0.0, 0.0);
    Box::new(move |time, random| {
        while next <= time {
            let size = random.between(500.0, 8000.0);
            *due.entry(((next + life(random)) / DT) as u64).or_default() += size;
            (held, next) = (held + size, next + random.wait(1.0 / per_second));
        }
        while let Some(entry) = due.first_entry().filter(|it| *it.key() as f64 * DT <= time) {
            held -= entry.remove();
        }
        held
    })
}

/// Keeps every key that is asked for. There are as many requests as keys in `seconds`, and the higher the
/// skew, the more of them go to a few keys.
fn keyed(seconds: f64, keys: f64, skew: f64) -> Level {
    let (mut cached, mut held, mut requests) = (vec![false; keys as usize + 1], 0.0, 0.0);
    Box::new(move |time, random| {
        // After eight rounds hardly anything is missing, and the rest would only slow the test.
        while requests < keys * (time / seconds).min(8.0) {
            requests += 1.0;
            if !std::mem::replace(
                &mut cached[(keys * random.between(0.0, 1.0).powf(skew)) as usize],
                true,
            ) {
                held += random.between(500.0, 8000.0);
            }
        }
        held
    })
}

/// The figures in `docs/findings.md` are for this generator's histories.
pub struct Random(SplitMix64);

impl Random {
    fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.0.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Every order of magnitude is as likely.
    fn scale(&mut self, low: f64, high: f64) -> f64 {
        self.between(low.ln(), high.ln()).exp()
    }

    fn wait(&mut self, mean: f64) -> f64 {
        -mean * (1.0 - self.between(0.0, 1.0)).ln()
    }
}
