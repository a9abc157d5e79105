//! The outcomes as text.

use super::Check;
use super::outcome::{Judged, OfFile, Outcome, Outcomes, Status};
use crate::cli::text::stacks::{place, stack_lines};
use crate::cli::text::{TextTable, plain};
use crate::query::budget::{Measure, Verdict};
use crate::query::heap::runtime_note;
use crate::query::range::is_of_some_sites;
use crate::words::{bytes, count, counted, duration};
use std::io::{self, Write};

impl Check {
    pub(super) fn write_one(&self, out: &mut dyn Write, outcome: &Outcome) -> io::Result<()> {
        self.write_budgets(out, outcome)?;
        outcome.suppressions.write_used(out, "Suppressed")?;
        outcome.suppressions.write_unused(out)?;
        writeln!(out, "\n{}", conclusion(outcome))
    }

    pub(super) fn write_several(&self, out: &mut dyn Write, all: &Outcomes) -> io::Result<()> {
        let mut summary = TextTable::new(["", ""]);
        for of_file @ OfFile { file, result } in &all.files {
            writeln!(out, "== {} ==", plain(file))?;
            match result {
                Judged::Outcome(outcome) => {
                    self.write_budgets(out, outcome)?;
                    writeln!(out, "\n{}\n", conclusion(outcome))?;
                }
                Judged::Error { error, .. } => writeln!(out, "Not judged: {}\n", plain(error))?,
            }
            let status = match of_file.status() {
                Status::Passed => "ok",
                Status::Unjudged => "unknown",
                Status::Over => "OVER",
            };
            summary.row([status.into(), file.clone()]);
        }
        write!(out, "== All files ==")?;
        summary.write(out)?;
        all.suppressions.write_used(out, "Suppressed")?;
        all.suppressions.write_unused(out)?;
        let status = all.status();
        let such = all
            .files
            .iter()
            .filter(|file| file.status() == status)
            .count();
        let files = counted(all.files.len() as i64, "file");
        match status {
            Status::Passed => writeln!(out, "\nPassed: {files}."),
            Status::Unjudged => {
                writeln!(out, "\nNot passed: {such} of {files} could not be judged.")
            }
            Status::Over => writeln!(out, "\nFailed: {such} of {files} over budget."),
        }
    }

    fn title(&self, verdict: &Verdict) -> String {
        let title = match verdict.measure {
            Measure::Peak if is_of_some_sites(&self.filters.scope()) => {
                "held at the whole heap's peak"
            }
            measure => title(measure),
        };
        match self.zone.as_ref().zip(verdict.calls) {
            Some((zone, calls)) => format!(
                "{title} per call of {}, in {}",
                plain(zone),
                counted(calls as i64, "call")
            ),
            None => title.to_owned(),
        }
    }

    fn write_budgets(&self, out: &mut dyn Write, outcome: &Outcome) -> io::Result<()> {
        outcome
            .warnings
            .iter()
            .try_for_each(|warning| writeln!(out, "Warning: {}", plain(warning)))?;
        let mut table = TextTable::new(["", "measured", "budget", ""]);
        for verdict @ &Verdict {
            measure,
            value,
            limit,
            ..
        } in &outcome.budgets
        {
            let basis = verdict.baseline.map(|own| {
                format!(
                    " (baseline {} + {}%)",
                    per_call(verdict, own),
                    self.tolerance
                )
            });
            let stacks = (verdict.stacks_over.filter(|&stacks| stacks > 0))
                .map(|stacks| format!(", with {} new or grown", counted(stacks as i64, "stack")));
            let status = match verdict.over {
                true => "OVER",
                false if outcome.is_blind() && measure.is_of_heap() => "unknown",
                false => "ok",
            };
            table.row([
                status.into(),
                per_call(verdict, value),
                per_call(verdict, limit),
                self.title(verdict) + &basis.unwrap_or_default() + &stacks.unwrap_or_default(),
            ]);
        }
        table.write(out)?;
        let mut notes = Vec::new();
        for verdict in &outcome.budgets {
            let own = verdict.notes.iter().filter(|_| !verdict.over).cloned();
            for note in runtime_note(&verdict.runtime).into_iter().chain(own) {
                notes.extend(Some(note).filter(|note| !notes.contains(note)));
            }
        }
        (notes.iter()).try_for_each(|note| writeln!(out, "Note: {}", plain(note)))?;
        let mut broken = outcome.budgets.iter().filter(|verdict| verdict.over);
        broken.try_for_each(|verdict| self.write_guilty(out, verdict))
    }

    fn write_guilty(&self, out: &mut dyn Write, verdict: &Verdict) -> io::Result<()> {
        let measure = verdict.measure;
        let basis = if verdict.baseline.is_some() {
            "the baseline's budget"
        } else {
            "budget"
        };
        let title = self.title(verdict);
        match verdict.stacks_over.zip(verdict.gained) {
            Some((stacks @ 1.., gained)) => write!(
                out,
                "\nNew or grown since the baseline, by {} and {} in {}: {title}",
                bytes(gained.bytes),
                counted(gained.blocks, "block"),
                counted(stacks as i64, "stack")
            )?,
            _ => {
                let excess = per_call(verdict, verdict.value.saturating_sub(verdict.limit));
                write!(out, "\nOver {basis} by {excess}: {title}")?;
            }
        }
        if let Some((frame, over)) = verdict.frame.zip(verdict.frames_over) {
            write!(
                out,
                ", in frame {frame}{}",
                if over > 1 {
                    format!(", the worst of {}", count(over))
                } else {
                    String::new()
                }
            )?;
        }
        writeln!(out)?;
        verdict
            .notes
            .iter()
            .try_for_each(|note| writeln!(out, "  {}", plain(note)))?;
        let (heading, unit) = match measure {
            Measure::Peak | Measure::Leak | Measure::Unreachable | Measure::AllocatedBytes => {
                ("bytes", Measure::Leak)
            }
            Measure::Allocations | Measure::AllocationsPerFrame => {
                ("allocations", Measure::Allocations)
            }
            Measure::FrameTime | Measure::Time => ("CPU samples", Measure::Allocations),
        };
        let compared = verdict
            .guilty
            .iter()
            .any(|guilty| guilty.baseline.is_some());
        let mut table = TextTable::new(
            [heading]
                .into_iter()
                .chain(compared.then_some("baseline"))
                .chain([""]),
        );
        for guilty in &verdict.guilty {
            let figures = [guilty.value]
                .into_iter()
                .chain(guilty.baseline)
                .map(|value| amount(unit, value));
            table.row(figures.chain([place(&guilty.blamed)]));
            stack_lines(&guilty.stack, self.stacks)
                .into_iter()
                .for_each(|line| table.note(line));
        }
        if verdict.guilty.is_empty() {
            Ok(())
        } else {
            table.write(out)
        }
    }
}

fn conclusion(outcome: &Outcome) -> String {
    let over = outcome
        .budgets
        .iter()
        .filter(|verdict| verdict.over)
        .count();
    match outcome.status() {
        Status::Passed => "Passed.".into(),
        Status::Unjudged if outcome.is_blind() => "Not passed: the heap is partial.".into(),
        Status::Unjudged => "Not passed: incomplete.".into(),
        Status::Over => format!("Failed: {over} of {} over budget.", outcome.budgets.len()),
    }
}

fn title(measure: Measure) -> &'static str {
    match measure {
        Measure::Peak => "peak",
        Measure::Leak => "leak",
        Measure::Unreachable => "unreachable",
        Measure::Allocations => "allocations",
        Measure::AllocationsPerFrame => "allocations per frame",
        Measure::AllocatedBytes => "allocated bytes",
        Measure::FrameTime => "frame time",
        Measure::Time => "time",
    }
}

fn amount(measure: Measure, value: impl Into<i128>) -> String {
    match measure {
        Measure::Peak | Measure::Leak | Measure::Unreachable | Measure::AllocatedBytes => {
            bytes(value)
        }
        Measure::Allocations | Measure::AllocationsPerFrame => count(value),
        Measure::FrameTime | Measure::Time => duration(value.into() as u64),
    }
}

/// A small mean keeps its fraction, so that a figure that is over its budget does not read as equal to it.
fn per_call(verdict: &Verdict, total: u64) -> String {
    let calls = verdict.calls.unwrap_or(1);
    let mean = total as f64 / calls as f64;
    match verdict.measure {
        _ if total.is_multiple_of(calls) || mean >= 1000.0 => {
            amount(verdict.measure, total / calls)
        }
        Measure::Allocations => format!("{mean:.3}"),
        Measure::Time => format!("{mean:.1} ns"),
        _ => format!("{mean:.1} B"),
    }
}
