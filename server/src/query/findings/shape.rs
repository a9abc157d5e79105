//! Tells steady growth from a warm-up, a cache, a sawtooth and noise.
//!
//! Everything rests on the *floor*: for each moment, the least that was held from then until now. Memory
//! that was given back leaves no trace in it, so bursts and teeth vanish and what never returned remains.

use std::ops::Range;

/// Longer than most warm-ups, and short enough to put a leak first within half a minute.
pub(super) const STEADY_SECONDS: f64 = 22.0;
/// A cache that fills at an even pace has exactly the shape of a leak until it is full, so none is accused before this.
pub(super) const LEAK_SECONDS: f64 = 120.0;
const NOTICE_SECONDS: f64 = 4.0;
const LEAST_BYTES: f64 = 1024.0;
const LEAST_RISES: usize = 4;
/// With fewer rises, frames or frees, one of two clocks would fit by chance.
const LEAST_RISES_BY_WORK: usize = 12;
const LEAST_WORK: f64 = 200.0;
/// One rise fewer is worth a mention, though no verdict, if they are this close to a line and take this long.
const EVEN_STEPS: (f64, f64) = (0.1, 16.0);
/// Rises smaller than this share of the growth count only once they add up to it.
const RISE_SHARE: f64 = 1.0 / 48.0;
/// Each stretch that is tried is this much shorter than the one before.
const LADDER: f64 = 1.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pace {
    /// It has filled up. Only [`super::plateau`] finds this.
    Level,
    Slowing,
    /// Too short or too irregular to tell.
    Unproven,
    Steady,
    /// Steady for long enough to be called a leak.
    Lasting,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Growth {
    pub pace: Pace,
    /// The step of the first rise.
    pub first: usize,
    pub bytes: f64,
    pub bytes_per_second: f64,
    /// Each of the last rises took twice as long as the one before, as those of a vector do.
    pub doubles: bool,
    /// The growth is steady only when measured against the work done.
    pub follows_work: bool,
}

/// `starts` has the time in seconds at which each step began, and then the end of the last. `lows` has the
/// least that was held during each step. `swing` is how far the level moves within any step; the lows of a
/// sawtooth can creep by part of that, just by drifting against the cuts. `work` is empty, or a second clock:
/// how much the program had done when each step began.
pub(super) fn growth(starts: &[f64], work: &[f64], lows: &[f64], swing: f64) -> Option<Growth> {
    let mut floor = lows.to_vec();
    for step in (1..floor.len()).rev() {
        floor[step - 1] = floor[step - 1].min(floor[step]);
    }
    let curve = Curve {
        starts,
        work,
        lows,
        floor: &floor,
        swing,
    };
    let (now, top) = (*starts.get(lows.len())?, *floor.last()?);
    let (mut longest, mut wanted_seconds) = (None::<Growth>, f64::INFINITY);
    for first in 0..lows.len() {
        let seconds = now - starts[first];
        let shortest = if longest.is_some() {
            STEADY_SECONDS
        } else {
            NOTICE_SECONDS
        };
        if seconds < shortest || top - floor[first] < LEAST_BYTES {
            break;
        }
        if seconds > wanted_seconds
            || floor
                .get(first + 1)
                .is_none_or(|&next| next == floor[first])
        {
            continue;
        }
        wanted_seconds = if seconds > 2.0 * STEADY_SECONDS {
            seconds / LADDER
        } else {
            seconds
        };
        match curve.growth_from(first) {
            Some(growth) if growth.pace >= Pace::Steady => return Some(growth),
            found => longest = longest.or(found),
        }
    }
    longest
}

struct Curve<'a> {
    starts: &'a [f64],
    work: &'a [f64],
    lows: &'a [f64],
    floor: &'a [f64],
    swing: f64,
}

/// A moment at which the floor rose, and its new level.
#[derive(Clone, Copy)]
struct Rise {
    step: usize,
    time: f64,
    level: f64,
}

impl Curve<'_> {
    fn growth_from(&self, first: usize) -> Option<Growth> {
        let rises = self.rises(first);
        let (start, end) = (*rises.first()?, *rises.last()?);
        let (seconds, gained) = (end.time - start.time, end.level - start.level);
        if rises.len() + 1 < LEAST_RISES
            || seconds < NOTICE_SECONDS
            || gained < LEAST_BYTES.max(self.swing)
        {
            return None;
        }
        // A vector that doubles waits twice as long each time.
        let longest_wait = rises
            .windows(2)
            .map(|pair| pair[1].time - pair[0].time)
            .fold(0.0, f64::max);
        let has_stopped = self.starts[self.lows.len()] - end.time > 2.2 * longest_wait + 1.0;
        let crookedness = crookedness(&rises);
        let excess = self
            .usual_excess(rises[1].step..self.lows.len())
            .max(self.usual_excess(0..start.step));
        let is_few = rises.len() < LEAST_RISES;
        if has_stopped
            || is_few && (crookedness > EVEN_STEPS.0 || seconds < EVEN_STEPS.1)
            || crookedness > 0.3
            // One leap lies on a line with anything long before it.
            || (rises.windows(2)).any(|pair| pair[1].level - pair[0].level > 0.7 * gained)
            || gained < 8.0 * excess
            || self.seconds_above(start.step, start.level + gained / 2.0) > seconds / 5.0
            // The tip of a tooth that is a little taller than the last.
            || self.seconds_above(start.step, start.level + gained / 16.0) > seconds / 3.0
        {
            return None;
        }
        let bytes_per_second = gained / seconds;
        let slows = !is_few && self.slows(self.starts, &rises);
        let follows_work = (slows || crookedness > 0.2) && self.follows_work(&rises);
        let pace = if is_few {
            Pace::Unproven
        } else if slows && !follows_work {
            Pace::Slowing
        } else if seconds < STEADY_SECONDS
            || crookedness > 0.2 && !follows_work
            || self.is_chance(&rises, gained)
            || self.is_full_cache(rises[1].step, gained)
        {
            Pace::Unproven
        } else if seconds < LEAK_SECONDS
            || self.leaves_doubt(&rises, excess)
            || follows_work && self.keeps_slowing(self.starts, end.step)
        {
            Pace::Steady
        } else {
            Pace::Lasting
        };
        let follows_work = follows_work && pace >= Pace::Steady;
        let bytes = self.floor[self.floor.len() - 1] - start.level;
        let doubles = !is_few
            && rises.windows(3).rev().take(2).all(|three| {
                (1.6..2.5)
                    .contains(&((three[2].time - three[1].time) / (three[1].time - three[0].time)))
            });
        Some(Growth {
            pace,
            first: start.step,
            bytes,
            bytes_per_second,
            doubles,
            follows_work,
        })
    }

    /// An accusation needs more than steady growth does. A level that also falls, or seldom rises, is nearly straight
    /// by chance now and then, and no clock of work excuses a pace that has more than halved.
    fn leaves_doubt(&self, rises: &[Rise], excess: f64) -> bool {
        let [earlier, later] = gains(rises);
        let moves = self.lows[rises[0].step..].windows(2);
        let falls = moves.filter(|pair| pair[1] < pair[0]).count();
        earlier + later < 30.0 * excess
            || later < 0.48 * earlier
            || (falls >= 2 || rises.len() < 10) && crookedness(rises) > 0.08
    }

    /// Whether the same work brings the same gain. A leak slows down with the program, as on a busy machine.
    fn follows_work(&self, rises: &[Rise]) -> bool {
        if self.work.is_empty() || rises.len() < LEAST_RISES_BY_WORK {
            return false;
        }
        let work_done: Vec<_> = rises
            .iter()
            .map(|rise| Rise {
                level: self.work[rise.step],
                ..*rise
            })
            .collect();
        let by_work: Vec<_> = rises
            .iter()
            .map(|rise| Rise {
                time: self.work[rise.step],
                ..*rise
            })
            .collect();
        by_work.is_sorted_by(|a, b| a.time < b.time)
            && by_work[rises.len() - 1].time - by_work[0].time >= LEAST_WORK
            // If the program kept its pace, work is only time again, with a second chance to fit.
            && crookedness(&work_done) >= 0.02
            && !fades(&work_done)
            && crookedness(&by_work) <= crookedness(rises).min(0.2) / 2.0
            && !self.slows(self.work, &by_work)
    }

    /// The rises' times are those of the clock.
    fn slows(&self, clock: &[f64], rises: &[Rise]) -> bool {
        let (start, end) = (rises[0], rises[rises.len() - 1]);
        let (length, gained) = (end.time - start.time, end.level - start.level);
        is_slowing(rises)
            || self.was_faster(clock, start.time - length / 2.0, length, gained / length)
            || start.time - clock[0] > length / 4.0 && self.keeps_slowing(clock, end.step)
    }

    /// Whether each quarter of the whole history, up to this step, gained less than the one before. After a warm-up,
    /// a leak's last two gain the same.
    fn keeps_slowing(&self, clock: &[f64], last: usize) -> bool {
        let points = (0..=last).map(|step| Rise {
            step,
            time: clock[step],
            level: self.floor[step],
        });
        let [_, second, third, fourth] = gains(&Vec::from_iter(points));
        third < 0.93 * second && fourth < 0.95 * third
    }

    /// Joined by straight lines, the rises of a regular staircase or a doubling vector make one line.
    fn rises(&self, first: usize) -> Vec<Rise> {
        let mut level = self.floor[first];
        let least = (self.floor[self.floor.len() - 1] - self.floor[first + 1]) * RISE_SHARE;
        let mut rises = Vec::new();
        for step in first + 1..self.floor.len() {
            if self.floor[step] > level + least {
                level = self.floor[step];
                rises.push(Rise {
                    step,
                    time: self.starts[step],
                    level,
                });
            }
        }
        // An allocation well before the rest is not the start of their growth, least of all the site's first.
        let mut waits: Vec<f64> = rises
            .windows(2)
            .map(|pair| pair[1].time - pair[0].time)
            .collect();
        let first_wait = waits.first().copied().unwrap_or(0.0);
        if !waits.is_empty() && first_wait > if first == 0 { 1.3 } else { 2.5 } * median(&mut waits)
        {
            rises.remove(0);
        }
        rises
    }

    /// The median height above the floor. Where that is large, the floor rises by chance.
    fn usual_excess(&self, steps: Range<usize>) -> f64 {
        let mut excess: Vec<f64> = steps
            .map(|step| self.lows[step] - self.floor[step])
            .collect();
        median(&mut excess)
    }

    /// Whether the site once filled up with far more than it has gained since, and now loses entries as well.
    /// The size of such a cache drifts.
    fn is_full_cache(&self, first: usize, gained: f64) -> bool {
        let large_rises = self.floor[..first]
            .windows(2)
            .skip(1)
            .filter(|pair| pair[1] - pair[0] > gained / 4.0);
        let falls = self.lows[first..]
            .windows(2)
            .filter(|pair| pair[1] < pair[0]);
        large_rises.count() >= 2 && falls.count() >= 2
    }

    /// Whether a level that falls in every fourth step or so may simply have wandered upwards. A leak under
    /// a quick sawtooth falls as often, but lifts the floor with every tooth.
    fn is_chance(&self, rises: &[Rise], gained: f64) -> bool {
        let moves = || {
            self.lows[rises[0].step..]
                .windows(2)
                .map(|pair| pair[1] - pair[0])
        };
        let mut falls: Vec<f64> = moves()
            .filter(|&change| change < 0.0)
            .map(f64::abs)
            .collect();
        let steps = moves().count();
        rises.len() < 14
            && falls.len() * 4 >= steps
            && gained < 2.5 * median(&mut falls) * (steps as f64).sqrt()
    }

    /// How long this much had been held before. A sawtooth only climbs back to where it has been.
    fn seconds_above(&self, before: usize, level: f64) -> f64 {
        (0..before)
            .filter(|&step| self.lows[step] >= level)
            .map(|step| self.starts[step + 1] - self.starts[step])
            .sum()
    }

    /// Whether the floor rose much faster up to this time: any short piece of a flattening curve looks
    /// straight. The first quarter of the past is left out, because a leak may well follow a warm-up.
    fn was_faster(&self, clock: &[f64], until: f64, length: f64, rate: f64) -> bool {
        let past = until - clock[0];
        let floor_at = |time: f64| {
            self.floor[clock[..self.floor.len()]
                .partition_point(|&start| start <= time)
                .max(1)
                - 1]
        };
        let is_faster =
            |from: f64, span: f64| floor_at(from + span) - floor_at(from) > 1.25 * rate * span;
        // The rise must show in both halves, so that one large allocation does not count.
        let faster_over = |span: f64| {
            is_faster(until - span, span / 2.0) && is_faster(until - span / 2.0, span / 2.0)
        };
        past > length / 8.0 && (faster_over(0.75 * past) || faster_over(past.min(length)))
    }
}

/// How far the rises stray from a straight line, as a share of what they gained.
fn crookedness(rises: &[Rise]) -> f64 {
    let (start, end) = (rises[0], rises[rises.len() - 1]);
    let ahead = |rise: &Rise| {
        (rise.level - start.level) / (end.level - start.level)
            - (rise.time - start.time) / (end.time - start.time)
    };
    rises
        .iter()
        .map(|rise| ahead(rise).abs())
        .fold(0.0, f64::max)
}

/// What was gained in each of so many equal parts of the time.
fn gains<const PARTS: usize>(rises: &[Rise]) -> [f64; PARTS] {
    let (start, end) = (rises[0].time, rises[rises.len() - 1].time);
    let level = |part: usize| {
        let time = start + (end - start) * part as f64 / PARTS as f64;
        let next = rises
            .partition_point(|rise| rise.time <= time)
            .clamp(1, rises.len() - 1);
        let (before, after) = (rises[next - 1], rises[next]);
        before.level
            + (after.level - before.level) * (time - before.time) / (after.time - before.time)
    };
    std::array::from_fn(|part| level(part + 1) - level(part))
}

/// Whether the work is still dying away. A warm-up that is all that the program does takes the work with it, whereas
/// a load that has fallen settles at its new pace.
fn fades(work_done: &[Rise]) -> bool {
    let [first, second, third, last] = gains(work_done);
    gains::<6>(work_done).is_sorted_by(|earlier, later| *later < 0.99 * earlier)
        || last < 0.9 * third && third < 0.9 * second
        || last < 0.4 * first && last < 0.8 * second
}

/// Whether the second half of the time gained clearly less than the first. The smoother the curve, the
/// smaller the difference that counts.
fn is_slowing(rises: &[Rise]) -> bool {
    const PARTS: usize = 12;
    let gains = gains::<PARTS>(rises);
    let (early, late): (f64, f64) = (
        gains[..PARTS / 2].iter().sum(),
        gains[PARTS / 2..].iter().sum(),
    );
    let jitter = gains
        .windows(2)
        .map(|pair| (pair[1] - pair[0]).powi(2))
        .sum::<f64>()
        / (2 * PARTS - 2) as f64;
    let by_chance = (jitter * PARTS as f64).sqrt();
    let least = 0.06_f64.max(1.2 / rises.len() as f64);
    early - late > by_chance.min(0.15 * early).max(least * early)
}

pub(super) fn median(values: &mut [f64]) -> f64 {
    *values
        .select_nth_unstable_by(values.len() / 2, f64::total_cmp)
        .1
}
