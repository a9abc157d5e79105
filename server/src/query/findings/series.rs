//! The levels that growth is judged by: those of the range, with or without the times when the program was idle.

use super::plateau::plateau;
use super::shape::{self, Growth, Pace, median};
use crate::model::heap::{Ledger, ReplayedTrends, Trend, Trends};
use crate::model::time::Interval;
use crate::query::range::{Range, missing_detail};
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::parts::Parts;
use std::borrow::Cow;

const TREND_POINTS: u64 = 64;
/// A range with fewer of the model's steps is read again from the detail, if it is no longer than this.
const ENOUGH_STEPS: usize = 24;
const LONGEST_REPLAY_NS: u64 = 120_000_000_000;
/// A program is idle when it does no more than this share of what it did while the level rose, for this long.
const IDLE_SHARE: f64 = 0.05;
/// With no gain since, this share is enough: timers and health checks go on after the load has gone.
const QUIET_SHARE: f64 = 0.25;
const IDLE_NS: u64 = 2_000_000_000;

/// The steps of a range.
pub(super) struct Window<'a> {
    pub trends: Cow<'a, Trends>,
    steps: std::ops::Range<usize>,
    has_frames: bool,
    has_shutdown: bool,
}

impl<'a> Window<'a> {
    /// Takes the totals at the range's two ends.
    pub fn new(run: &'a RunState, range: &Range, [from, to]: [&Ledger; 2]) -> Result<Self> {
        let position = &run.model.position;
        let of = |trends: Cow<'a, Trends>| {
            let starts = trends.steps.starts();
            let first = starts.partition_point(|&start| start <= range.from_ns);
            let end = starts.partition_point(|&start| start < range.to_ns);
            let end = end.min(starts.len().saturating_sub(1));
            Self {
                steps: first.saturating_sub(1).min(end)..end,
                has_frames: position.frames > 0,
                has_shutdown: position.ended && range.to_ns == position.time_ns,
                trends,
            }
        };
        let kept = of(Cow::Borrowed(&run.model.trends));
        let length_ns = range.to_ns - range.from_ns;
        if range.is_whole()
            || kept.steps.len() >= ENOUGH_STEPS.min((length_ns / 1_000_000_000) as usize)
            || length_ns > LONGEST_REPLAY_NS
            || missing_detail(run, range.from_ns).is_some()
        {
            return Ok(kept);
        }
        let mut replayed = ReplayedTrends::from(from);
        let parts = Parts {
            sites: true,
            ..Parts::NONE
        };
        run.snapshots(from.time_ns..=to.time_ns, parts, |snapshot| {
            replayed.add(snapshot, &run.model.tables);
        })?;
        Ok(of(Cow::Owned(replayed.trends)))
    }

    pub fn step_count(&self) -> usize {
        self.steps.len()
    }

    /// The sum of some trends, in the steps that any of them has.
    pub fn sum<'t>(&self, trends: impl Iterator<Item = &'t Trend> + Clone) -> Series {
        let starts = self.trends.steps.starts();
        let first_of = |trend: &Trend| starts.len() - 1 - trend.lows().len();
        let first = trends.clone().map(first_of).min().unwrap_or(usize::MAX);
        let steps = first.clamp(self.steps.start, self.steps.end)..self.steps.end;
        let (mut lows, mut swing) = (vec![0.0; steps.len()], 0.0);
        for trend in trends.filter(|trend| !trend.lows().is_empty()) {
            let (own, missing) = (trend.lows(), first_of(trend));
            for (sum, step) in lows.iter_mut().zip(steps.clone()) {
                *sum += own[step.saturating_sub(missing)] as f64;
            }
            swing = f64::max(swing, trend.swing() as f64);
        }
        // A program with frames works by the frame. In any other, the blocks that it is done with stand for its
        // requests. Those that it keeps do not count, or every cache would grow evenly with its own allocations.
        let work = self.trends.work.as_ref();
        let work = work.map(|[frames, frees]| if self.has_frames { frames } else { frees });
        let work = work.filter(|work| first_of(work) <= steps.start);
        let edges = steps.start..=steps.end;
        let mut series = Series {
            starts_ns: starts.get(edges.clone()).unwrap_or(&[0]).to_vec(),
            lows,
            swing,
            work: work.map_or(Vec::new(), |work| {
                let done = |step| work.low_before(starts.len() - 1 - step) as f64;
                edges.map(done).collect()
            }),
        };
        if self.has_shutdown {
            series.drop_shutdown();
        }
        series
    }
}

pub(super) struct Series {
    /// When each step starts; one more entry than `lows` has.
    starts_ns: Vec<u64>,
    lows: Vec<f64>,
    swing: f64,
    /// The work done by each of those times; empty if that is not known for them all.
    work: Vec<f64>,
}

#[derive(Clone, Copy)]
pub(super) struct Judged {
    pub growth: Growth,
    pub range: Interval,
    /// For how long the program has been idle since.
    pub idle_ns: u64,
    /// How much of the range's end has been level.
    pub level_ns: u64,
}

impl Series {
    /// A program that frees everything as it exits was growing all the same.
    fn drop_shutdown(&mut self) {
        let end_ns = self.end_ns();
        let shutdown_ns = end_ns.saturating_sub((end_ns / 50).max(2_000_000_000));
        let first = self.starts_ns.partition_point(|&start| start < shutdown_ns);
        let last = first.saturating_sub(1)..self.lows.len();
        if let Some(top) = last.max_by(|&a, &b| self.lows[a].total_cmp(&self.lows[b])) {
            self.lows.truncate(top + 1);
            self.starts_ns.truncate(top + 2);
        }
    }

    fn end_ns(&self) -> u64 {
        self.starts_ns[self.lows.len()]
    }

    fn length_ns(&self, step: usize) -> u64 {
        self.starts_ns[step + 1] - self.starts_ns[step]
    }

    /// A leak does not go away because the load does, so growth is also judged by the busy times alone.
    pub fn judge(&self) -> Option<Judged> {
        let by_clock = self.judge_steps(&Vec::from_iter(0..self.lows.len()));
        let pace = by_clock.map(|judged| judged.growth.pace);
        if pace == Some(Pace::Lasting) {
            return by_clock;
        }
        let when_busy = self.busy_steps().and_then(|(steps, least_pace)| {
            let judged = self.judge_steps(&steps)?;
            let is_better = judged.growth.pace >= least_pace && Some(judged.growth.pace) > pace;
            (is_better && !self.peters_out(&steps, judged.range)).then_some(judged)
        });
        when_busy.or(by_clock)
    }

    /// Whether the pauses between these steps are just the ever longer waits for a cache's last misses.
    fn peters_out(&self, busy: &[usize], range: Interval) -> bool {
        let pauses = busy.windows(2).filter(|two| two[1] > two[0] + 1);
        let fades_from = |start_ns: u64| {
            let middle_ns = start_ns.midpoint(range.end_ns);
            let later = self.gain(Interval::new(middle_ns, range.end_ns));
            2.0 * later < self.gain(Interval::new(start_ns, middle_ns))
        };
        let quarter_ns = self.starts_ns[0] + (range.end_ns - self.starts_ns[0]) / 4;
        pauses.count() >= 3 && (fades_from(range.start_ns) || fades_from(quarter_ns))
    }

    /// As if these steps had followed each other. What was freed between them still counts.
    fn judge_steps(&self, steps: &[usize]) -> Option<Judged> {
        let end = *steps.last()? + 1;
        let (mut starts, mut lows) = (vec![self.starts_ns[0] as f64 / 1e9], Vec::new());
        let mut time_ns = self.starts_ns[0];
        for (&step, &next) in steps
            .iter()
            .zip(steps[1..].iter().chain([&self.lows.len()]))
        {
            time_ns += self.length_ns(step);
            starts.push(time_ns as f64 / 1e9);
            lows.push(
                self.lows[step..next]
                    .iter()
                    .copied()
                    .fold(f64::MAX, f64::min),
            );
        }
        let work = Vec::from_iter(
            steps
                .iter()
                .filter_map(|&step| self.work.get(step).copied()),
        );
        let growth = shape::growth(&starts, &work, &lows, self.swing)?;
        Some(Judged {
            growth,
            range: Interval::new(self.starts_ns[steps[growth.first]], self.starts_ns[end]),
            idle_ns: self.end_ns() - self.starts_ns[end],
            level_ns: 0,
        })
    }

    /// What was gained after the first step.
    pub fn rise(&self) -> f64 {
        let ends = self.lows.get(1).zip(self.lows.last());
        ends.map_or(0.0, |(first, last)| last - first)
    }

    /// Whether it has filled and is level. `growth` is what [`Self::judge`] gave: a small leak may follow a large warm-up.
    pub fn judge_level(&self, growth: Option<Pace>) -> Option<Judged> {
        let starts = Vec::from_iter(self.starts_ns.iter().map(|&start| start as f64 / 1e9));
        let found = plateau(&starts, &self.work, &self.lows)?;
        let (first, full) = (found.fill.start, found.fill.end);
        let is_level =
            growth < Some(Pace::Unproven) || growth == Some(Pace::Unproven) && found.evicts;
        is_level.then(|| Judged {
            growth: Growth {
                pace: Pace::Level,
                first,
                bytes: found.bytes,
                bytes_per_second: found.bytes / (starts[full] - starts[first]),
                doubles: false,
                follows_work: false,
            },
            range: Interval::new(self.starts_ns[first], self.end_ns()),
            idle_ns: 0,
            level_ns: self.end_ns() - self.starts_ns[full],
        })
    }

    /// The steps outside idle stretches, if there are any such, and what must be found in them to count.
    fn busy_steps(&self) -> Option<(Vec<usize>, Pace)> {
        if self.work.is_empty() {
            return None;
        }
        let steps = self.lows.len();
        let gain = |step: usize| self.lows[step] - self.lows[step.saturating_sub(1)];
        let gain_rate = |step: usize| gain(step) / self.length_ns(step.saturating_sub(1)) as f64;
        let work_rate =
            |step| (self.work[step + 1] - self.work[step]) / self.length_ns(step) as f64;
        // What a step gained shows in the low of the next.
        let rising = Vec::from_iter((1..steps).filter(|&step| gain(step) > 0.0));
        if rising.is_empty() {
            return None;
        }
        let usual_work = median(&mut Vec::from_iter(
            rising.iter().map(|step| work_rate(step - 1)),
        ));
        let usual_gain = median(&mut Vec::from_iter(
            rising.iter().map(|&step| gain_rate(step)),
        ));
        // A program that frees nothing shows no work. It is idle only if nothing at all has happened since.
        let shows_work = usual_work > 0.0;
        let is_below = |share: f64, step: usize| {
            work_rate(step) <= share * usual_work && gain_rate(step) <= IDLE_SHARE * usual_gain
        };
        let quiet_steps = (0..steps)
            .rev()
            .take_while(|&step| is_below(QUIET_SHARE, step))
            .count();
        let is_idle = |step: usize| match shows_work {
            true => step >= steps - quiet_steps || is_below(IDLE_SHARE, step),
            false => work_rate(step) == 0.0 && gain(step) == 0.0,
        };
        let all = Vec::from_iter(0..steps);
        let is_pause = |run: &&[usize]| {
            let (first, end) = (run[0], run[run.len() - 1] + 1);
            first > 0
                && is_idle(first)
                && (end == steps
                    || shows_work && self.starts_ns[end] - self.starts_ns[first] >= IDLE_NS)
        };
        let runs = all.chunk_by(|&a, &b| is_idle(a) == is_idle(b));
        let busy = Vec::from_iter(runs.filter(|run| !is_pause(run)).flatten().copied());
        let least_pace = if shows_work {
            Pace::Unproven
        } else {
            Pace::Steady
        };
        (busy.len() < steps).then_some((busy, least_pace))
    }

    pub fn low_at(&self, time_ns: u64) -> f64 {
        let step = self.starts_ns.partition_point(|&start| start <= time_ns);
        let low = self.lows.get(step.saturating_sub(1)).or(self.lows.last());
        low.copied().unwrap_or(0.0)
    }

    pub fn gain(&self, range: Interval) -> f64 {
        self.low_at(range.end_ns) - self.low_at(range.start_ns)
    }

    /// By how much the least of the later half of the steps from this time on exceeds that of the earlier half.
    pub fn lift_since(&self, time_ns: u64) -> f64 {
        let since = self.starts_ns.partition_point(|&start| start < time_ns);
        let lows = &self.lows[since.min(self.lows.len())..];
        let (earlier, later) = lows.split_at(lows.len() / 2);
        let least = |lows: &[f64]| lows.iter().copied().fold(f64::INFINITY, f64::min);
        least(later) - least(earlier)
    }

    pub fn sampled(&self, range: Interval) -> Vec<u64> {
        let time = |point| range.start_ns + range.length_ns() / TREND_POINTS * point;
        (0..TREND_POINTS)
            .map(|point| self.low_at(time(point)) as u64)
            .collect()
    }
}
