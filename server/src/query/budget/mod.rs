//! Holds a run to budgets, and finds the stacks to blame for each one that it breaks.

mod losses;
mod measure;
mod regression;

pub use measure::{Measure, Measured, TreeSum, WarmUp};

use super::findings::explain_frame;
use super::heap::{Amount, Kept, Leaks, diff, sites};
use super::stacks::{blamed_frame, stack_frames};
use crate::model::Model;
use crate::model::program::StackId;
use crate::model::time::Interval;
use anyhow::{Context, Result};
use heapline_proto::v1::{DiffQuery, FramesQuery, Grouping, Scope, SitesQuery, StackFrame};
use measure::Reading;
use regression::regressions;
use serde::Serialize;
use std::collections::BTreeMap;

/// One budget, and how the run did.
#[derive(Serialize)]
pub struct Verdict {
    pub measure: Measure,
    pub value: u64,
    pub limit: u64,
    /// The baseline's own value, where the limit comes from that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<u64>,
    pub over: bool,
    /// In a zone: how often it was called. The figures above are then for so many calls together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<u64>,
    /// For the measures of frames: the worst one, and how many were over the limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frame: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frames_over: Option<u64>,
    /// For leaks against a baseline: how many stacks are over their own budgets, and what they have gained.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stacks_over: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gained: Option<Amount>,
    /// For leaks: what is left out as the runtimes' own, and what each suppression has taken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runtime: Vec<Kept>,
    #[serde(skip)]
    pub suppressed: Option<Vec<Amount>>,
    pub notes: Vec<String>,
    /// Heaviest first; empty within the budget.
    pub guilty: Vec<Guilty>,
}

#[derive(Serialize)]
pub struct Guilty {
    /// What the stack accounts for, in the measure's unit; CPU samples for frame time.
    pub value: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<i64>,
    pub blamed: StackFrame,
    /// Innermost first.
    pub stack: Vec<StackFrame>,
}

impl Guilty {
    fn of(model: &Model, stack: StackId, value: i64) -> Self {
        Self {
            value,
            baseline: None,
            blamed: blamed_frame(model, stack),
            stack: stack_frames(model, stack),
        }
    }
}

/// In a zone, the limit is for the mean call.
pub fn within_limit(run: &Measured, measure: Measure, limit: u64, rows: u32) -> Result<Verdict> {
    let limit = limit.saturating_mul(run.calls().unwrap_or(1));
    let (reading, mut verdict) = judge(run, measure, limit)?;
    if verdict.over {
        blame(run, &reading, &mut verdict, rows)?;
    }
    Ok(verdict)
}

/// `percent` is how far the run may exceed the baseline.
pub fn within_baseline(
    run: &Measured,
    base: &Measured,
    measure: Measure,
    percent: f64,
    rows: u32,
) -> Result<Verdict> {
    let before = base.read(measure, u64::MAX).context("in the baseline")?;
    let [calls, calls_before] = [run, base].map(|side| u128::from(side.calls().unwrap_or(1)));
    let scaled = |figure: u64| {
        let scaled = (u128::from(figure) * calls).div_ceil(calls_before);
        scaled.min(i64::MAX as u128) as u64
    };
    let usual = scaled(before.value);
    let limit = usual.saturating_add((usual as f64 * percent / 100.0) as u64);
    let (reading, mut verdict) = judge(run, measure, limit)?;
    verdict.baseline = Some(usual);
    let notes = before.leaks.iter().flat_map(|leaks| &leaks.notes);
    verdict
        .notes
        .extend(notes.map(|note| format!("In the baseline: {note}")));
    let is_sampled = |side: &Measured| side.run.model.sample_bytes_of(side.pool, 0..=u64::MAX) != 0;
    match before.leaks.as_ref().zip(reading.leaks.as_ref()) {
        Some(_) if is_sampled(run) || is_sampled(base) => {
            let note =
                "One stack's leak is chance in a sampled heap, so only the totals were compared.";
            verdict.notes.push(note.into());
        }
        Some((known, leaks)) => {
            let scaled = |figure: i64| scaled(figure.max(0).cast_unsigned()).cast_signed();
            let known = Vec::from_iter(known.sites.iter().map(|&(site, amount)| {
                let (bytes, blocks) = (scaled(amount.bytes), scaled(amount.blocks));
                (site, Amount { bytes, blocks })
            }));
            let model = &run.run.model;
            let found = regressions((&base.run.model, &known), (model, &leaks.sites), percent);
            let mut gained = Amount::default();
            for found in &found {
                gained += found.after.less(found.before);
            }
            (verdict.stacks_over, verdict.gained) = (Some(found.len() as u64), Some(gained));
            if !found.is_empty() {
                verdict.over = true;
                verdict
                    .guilty
                    .extend(found.iter().take(rows as usize).map(|found| Guilty {
                        baseline: Some(found.before.bytes),
                        ..Guilty::of(model, found.stack, found.after.bytes)
                    }));
                return Ok(verdict);
            }
        }
        None => {}
    }
    match reading.metric.filter(|_| verdict.over) {
        // Totals by stack can be compared only for as many calls.
        Some(metric) if before.metric == Some(metric) && calls == calls_before => {
            let (metric, group) = (metric.into(), Grouping::Stack.into());
            let query = DiffQuery {
                metric,
                group,
                limit: rows,
                stacks: true,
                increases: true,
                ..DiffQuery::default()
            };
            let [earlier, later] = [&before, &reading].map(|reading| Scope {
                without_runtime_caches: reading.leaks.is_some(),
                ..reading.scope.clone()
            });
            let changes = diff((base.run, &earlier), (run.run, &later), &query)?;
            if reading.leaks.is_none() {
                verdict
                    .notes
                    .extend(changes.coverage.unwrap_or_default().notes);
            }
            let increases = changes.rows.into_iter().filter(|row| row.change > 0);
            verdict.guilty.extend(increases.map(|row| Guilty {
                value: row.after,
                baseline: Some(row.before),
                blamed: row.blamed.unwrap_or_default(),
                stack: row.stack,
            }));
        }
        _ if verdict.over => blame(run, &reading, &mut verdict, rows)?,
        _ => {}
    }
    Ok(verdict)
}

fn judge(run: &Measured, measure: Measure, limit: u64) -> Result<(Reading, Verdict)> {
    let reading = run.read(measure, limit)?;
    let (over, leaks) = (reading.value > limit, reading.leaks.as_ref());
    let verdict = Verdict {
        measure,
        value: reading.value,
        limit,
        baseline: None,
        over,
        calls: run.calls(),
        frame: reading.frames.map(|(worst, _)| worst),
        frames_over: reading.frames.map(|(_, over)| over),
        stacks_over: None,
        gained: None,
        runtime: leaks.map(|leaks| leaks.runtime.clone()).unwrap_or_default(),
        suppressed: leaks.map(|leaks| leaks.suppressed.clone()),
        notes: (reading.note.iter().filter(|_| over))
            .chain(leaks.iter().flat_map(|leaks| &leaks.notes))
            .cloned()
            .collect(),
        guilty: Vec::new(),
    };
    Ok((reading, verdict))
}

fn blame(run: &Measured, reading: &Reading, verdict: &mut Verdict, rows: u32) -> Result<()> {
    if let Some(leaks) = &reading.leaks {
        verdict.guilty = heaviest_leaks(&run.run.model, leaks, rows);
        return Ok(());
    }
    let Some(metric) = reading.metric else {
        return match verdict.measure {
            Measure::FrameTime => blame_time(run, reading, verdict, rows),
            _ => Ok(()),
        };
    };
    let (group, limit) = (Grouping::Stack.into(), rows);
    let query = SitesQuery {
        metric: metric.into(),
        group,
        limit,
        stacks: true,
        nonzero: true,
        ..SitesQuery::default()
    };
    let table = sites(run.run, &reading.scope, &query)?;
    verdict
        .notes
        .extend(table.coverage.unwrap_or_default().notes);
    verdict
        .guilty
        .extend(table.rows.into_iter().map(|row| Guilty {
            value: super::heap::figure(&row.figures.unwrap_or_default(), metric).unwrap_or(0),
            baseline: None,
            blamed: row.blamed.unwrap_or_default(),
            stack: row.stack,
        }));
    Ok(())
}

fn heaviest_leaks(model: &Model, leaks: &Leaks, rows: u32) -> Vec<Guilty> {
    let mut by_stack = BTreeMap::<StackId, Amount>::new();
    for &(site, amount) in &leaks.sites {
        *by_stack.entry(model.tables.sites[site].stack).or_default() += amount;
    }
    let mut stacks = Vec::from_iter(by_stack.into_iter().filter(|(_, amount)| amount.bytes > 0));
    stacks.sort_by_key(|(_, amount)| -amount.bytes);
    let guilty = |(stack, amount): (_, Amount)| Guilty::of(model, stack, amount.bytes);
    stacks.into_iter().take(rows as usize).map(guilty).collect()
}

fn blame_time(
    Measured { run, .. }: &Measured,
    reading: &Reading,
    verdict: &mut Verdict,
    rows: u32,
) -> Result<()> {
    let frame = Interval::new(
        reading.scope.from_ns.unwrap_or(0),
        reading.scope.to_ns.unwrap_or(0),
    );
    let usual_ns = run
        .time()
        .frames(Interval::ALL, &FramesQuery { limit: 1 })?
        .median_ns;
    verdict
        .notes
        .extend(explain_frame(run, frame, usual_ns)?.differences);

    // Samples scatter over a function's lines, so they are summed by function, under its heaviest stack.
    let mut by_function: BTreeMap<u32, (u64, (u64, StackId))> = BTreeMap::new();
    for (stack, periods) in run.time().samples(frame)?.stacks() {
        let function = run.model.blame().frame(stack).function;
        let (total, heaviest) = by_function.entry(function).or_default();
        *total = total.saturating_add(periods);
        *heaviest = (periods, stack).max(*heaviest);
    }
    let mut heaviest: Vec<_> = by_function.into_values().collect();
    heaviest.sort_unstable_by(|a, b| b.cmp(a));
    verdict.guilty.extend(
        heaviest
            .into_iter()
            .take(rows as usize)
            .map(|(samples, (_, stack))| Guilty::of(&run.model, stack, samples.cast_signed())),
    );
    Ok(())
}
