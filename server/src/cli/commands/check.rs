//! `heapline check`: fails a build whose recording is over budget.

use crate::cli::FAILED;
use crate::cli::options::files::LoadArgs;
use crate::cli::options::scope::{named, nanoseconds};
use crate::cli::options::tree::{Tree, TreeArgs};
use crate::cli::text::stacks::{place, stack_lines};
use crate::cli::text::{TextTable, plain};
use crate::model::program::PoolId;
use crate::query::budget::{Measure, Measured, Verdict, WarmUp, within_baseline, within_limit};
use crate::run::RunState;
use crate::words::{bytes, count, counted, duration};
use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use heapline_proto::v1::{BlindSpot, BlindSpotKind};
use serde::Serialize;
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

const OVER_BUDGET: u8 = 1;

/// Frame time is left out: the slowest frame of a run differs too much from one run to the next.
const COMPARED: [Measure; 4] = [
    Measure::Peak,
    Measure::Leak,
    Measure::Allocations,
    Measure::AllocationsPerFrame,
];

const COMPARED_IN_ZONE: [Measure; 2] = [Measure::Allocations, Measure::AllocatedBytes];

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 0 within every budget, 1 over any, and 2 on an error, an incomplete recording or a partial heap."
)]
pub struct Check {
    /// A recording, or another profiler's file
    file: PathBuf,
    /// The most that the heap may hold at any moment, such as 64MiB
    #[arg(long, value_name = "SIZE")]
    max_peak: Option<ByteSize>,
    /// The most that may still be live at the end
    #[arg(long, value_name = "SIZE")]
    max_leak: Option<ByteSize>,
    /// The most allocations in all
    #[arg(long, value_name = "N")]
    max_allocations: Option<u64>,
    /// The most bytes allocated in all
    #[arg(long, value_name = "SIZE")]
    max_allocated_bytes: Option<ByteSize>,
    /// Judge only this zone or span. Budgets and the baseline are then for its mean call
    #[arg(long, value_name = "NAME", conflicts_with_all = ["max_peak", "max_allocations_per_frame", "max_frame_time"])]
    zone: Option<String>,
    /// The longest that the zone's mean call may take
    #[arg(long, value_name = "TIME", value_parser = nanoseconds, requires = "zone")]
    max_time: Option<u64>,
    /// The most allocations in any one frame
    #[arg(long, value_name = "N")]
    max_allocations_per_frame: Option<u64>,
    /// The longest that any one frame may take, such as 16ms
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    max_frame_time: Option<u64>,
    /// Skip the start of the run: a time such as 2s, or frames such as 120frames
    #[arg(long, value_name = "LENGTH", value_parser = warm_up)]
    warm_up: Option<WarmUp>,
    /// An earlier recording, whose figures are budgets too
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// How far the run may exceed the baseline
    #[arg(long, value_name = "PERCENT", value_parser = percent, default_value = "5%", requires = "baseline")]
    tolerance: f64,
    /// What to compare with the baseline: peak, leak, allocations, allocated-bytes, allocations-per-frame, frame-time
    /// or time [default: peak, leak, allocations and allocations-per-frame; in a zone, allocations and allocated-bytes]
    #[arg(long, value_name = "LIST", value_parser = named::<Measure>, value_delimiter = ',', requires = "baseline")]
    compare: Vec<Measure>,
    /// Judge an incomplete recording by what it has
    #[arg(long)]
    allow_incomplete: bool,
    /// Judge a heap that was only partly seen by what was seen; with kinds, only where those are the reason
    #[arg(long, value_name = "KINDS", value_parser = named::<BlindSpotKind>, value_delimiter = ',', num_args = 0..=1, require_equals = true)]
    allow_partial_heap: Option<Vec<BlindSpotKind>>,
    /// How many stacks to give for each broken budget
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print whole stacks
    #[arg(long)]
    stacks: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    processes: TreeArgs,
}

/// What is judged of one file. Frames and zones are its own, and the heap is that of its whole process tree.
struct Subject {
    tree: Tree,
    sum: Option<(Arc<RunState>, u64)>,
}

impl Subject {
    fn heap(&self) -> &RunState {
        self.sum.as_ref().map_or(self.tree.first(), |(sum, _)| sum)
    }
}

#[derive(Serialize)]
struct Outcome {
    passed: bool,
    complete: bool,
    warnings: Vec<String>,
    /// The blind spots on which a budget depends.
    blind_spots: Vec<Blindness>,
    budgets: Vec<Verdict>,
}

#[derive(Serialize)]
struct Blindness {
    file: String,
    #[serde(flatten)]
    spot: BlindSpot,
    allowed: bool,
}

impl Display for Blindness {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, reason) = (self.spot.kind_name(), plain(&self.spot.reason));
        write!(out, "{} has a partial heap ({kind}). {reason}", self.file)
    }
}

impl Outcome {
    fn is_blind(&self) -> bool {
        self.blind_spots.iter().any(|blindness| !blindness.allowed)
    }

    /// A figure of a partial heap proves nothing: a free that was missed looks like a leak, and a partial baseline
    /// makes too small a budget.
    fn is_surely_over(&self) -> bool {
        let is_sure = |verdict: &Verdict| !self.is_blind() || !is_of_heap(verdict.measure);
        self.budgets
            .iter()
            .any(|verdict| verdict.over && is_sure(verdict))
    }
}

impl Check {
    pub fn run(self) -> Result<ExitCode> {
        let limits = [
            (Measure::Peak, self.max_peak.map(|size| size.as_u64())),
            (Measure::Leak, self.max_leak.map(|size| size.as_u64())),
            (Measure::Allocations, self.max_allocations),
            (
                Measure::AllocatedBytes,
                self.max_allocated_bytes.map(|size| size.as_u64()),
            ),
            (Measure::Time, self.max_time),
            (Measure::AllocationsPerFrame, self.max_allocations_per_frame),
            (Measure::FrameTime, self.max_frame_time),
        ];
        let limits: Vec<_> = limits
            .into_iter()
            .filter_map(|(measure, limit)| Some((measure, limit?)))
            .collect();
        ensure!(
            !limits.is_empty() || self.baseline.is_some(),
            "give a budget such as {}, or a --baseline",
            if self.zone.is_some() {
                "--max-allocations 10"
            } else {
                "--max-peak 64MiB"
            }
        );
        let outcome = self.judge(&limits)?;

        let out = &mut io::stdout().lock();
        let written = match self.json {
            true => writeln!(out, "{}", serde_json::to_string_pretty(&outcome)?),
            false => self.write_text(out, &outcome),
        };
        // A reader that leaves early must not turn a failure into a success.
        written.or_else(|error| {
            if error.kind() == io::ErrorKind::BrokenPipe {
                Ok(())
            } else {
                Err(error)
            }
        })?;
        if outcome.is_surely_over() {
            return Ok(OVER_BUDGET.into());
        }
        if let Some(blindness) = outcome
            .blind_spots
            .iter()
            .find(|blindness| !blindness.allowed)
        {
            eprintln!(
                "heapline: {blindness}\nheapline: --allow-partial-heap judges it by what was seen"
            );
        } else if !outcome.passed {
            eprintln!(
                "heapline: an incomplete recording cannot pass; --allow-incomplete judges it by what it has"
            );
        }
        Ok(if outcome.passed {
            ExitCode::SUCCESS
        } else {
            FAILED.into()
        })
    }

    fn judge(&self, limits: &[(Measure, u64)]) -> Result<Outcome> {
        let load = |path: &Path| {
            let tree = self.processes.load(&self.load, path)?;
            let sum = (tree.has_several() && self.zone.is_none())
                .then(|| Measured::sum(&tree.runs(), self.warm_up));
            anyhow::Ok(Subject {
                sum: sum.transpose()?,
                tree,
            })
        };
        let run = load(&self.file)?;
        let base = self.baseline.as_deref().map(load).transpose()?;
        let base = self.baseline.as_deref().zip(base.as_ref());

        let compares_heap = base.is_some()
            && (self.compare.is_empty() || self.compare.iter().copied().any(is_of_heap));
        let judges_heap = compares_heap || limits.iter().any(|&(measure, _)| is_of_heap(measure));
        let of_heap = [
            judges_heap.then_some((&*self.file, &run)),
            base.filter(|_| compares_heap),
        ];
        let blind_spots: Vec<Blindness> = of_heap
            .into_iter()
            .flatten()
            .flat_map(|(path, run)| self.blind_spots(path, run.heap()))
            .collect();
        let mut outcome = self.measure(&run, base, limits).map_err(|error| {
            // A figure is most often absent because the heap was not seen.
            let causes: String = blind_spots
                .iter()
                .map(|blindness| format!(". {blindness}"))
                .collect();
            anyhow!("{error:#}{causes}")
        })?;
        outcome
            .warnings
            .splice(0..0, blind_spots.iter().map(Blindness::to_string));
        outcome.blind_spots = blind_spots;
        outcome.passed &= !outcome.is_blind();
        Ok(outcome)
    }

    fn blind_spots(&self, path: &Path, run: &RunState) -> Vec<Blindness> {
        let allows =
            |spot: &BlindSpot, kinds: &Vec<_>| kinds.is_empty() || kinds.contains(&spot.kind());
        let blindness = |spot| Blindness {
            file: path.display().to_string(),
            allowed: self
                .allow_partial_heap
                .as_ref()
                .is_some_and(|kinds| allows(&spot, kinds)),
            spot,
        };
        run.model.blind_spots().into_iter().map(blindness).collect()
    }

    fn measured<'a>(&self, subject: &'a Subject, measure: Measure) -> Result<Measured<'a>> {
        let whole = match subject.sum.as_ref().filter(|_| !is_of_frames(measure)) {
            Some(sum) => Measured::of_sum(sum)?,
            None => Measured::new(subject.tree.first(), self.warm_up)?,
        };
        match &self.zone {
            Some(name) => whole.in_zone(name),
            None => Ok(whole),
        }
    }

    fn title(&self, verdict: &Verdict) -> String {
        let title = title(verdict.measure);
        match self.zone.as_ref().zip(verdict.calls) {
            Some((zone, calls)) => format!(
                "{title} per call of {}, in {}",
                plain(zone),
                counted(calls as i64, "call")
            ),
            None => title.to_owned(),
        }
    }

    /// Takes the figures as they are, whatever the runs missed of their heaps.
    fn measure(
        &self,
        run: &Subject,
        base: Option<(&Path, &Subject)>,
        limits: &[(Measure, u64)],
    ) -> Result<Outcome> {
        let measured = self.measured(run, Measure::Leak)?;
        let judge = |&(measure, limit): &(Measure, u64)| {
            within_limit(&self.measured(run, measure)?, measure, limit, self.limit)
        };
        let mut budgets = limits.iter().map(judge).collect::<Result<Vec<_>>>()?;
        let (mut doubts, mut warnings) = (Vec::new(), Vec::new());
        let mut examine = |path: &Path, subject: &Subject, measures: &[Measure]| {
            let name = path.display();
            for &measure in measures {
                for doubt in self.measured(subject, measure)?.doubts(&[measure]) {
                    let doubt = format!("{name} is incomplete: it {doubt}.");
                    doubts.extend(Some(doubt).filter(|doubt| !doubts.contains(doubt)));
                }
            }
            warnings.extend(cautions(subject.heap()).map(|caution| format!("{name}: {caution}")));
            if subject.tree.has_several()
                && (self.zone.is_some() || measures.iter().copied().any(is_of_frames))
            {
                warnings.push(format!(
                    "{name}: Frames and zones were judged in the tree's first process only."
                ));
            }
            anyhow::Ok(())
        };

        if let Some((path, base)) = base {
            let before = |measure| self.measured(base, measure).context("in the baseline");
            before(Measure::Leak)?;
            // A figure that the baseline has and the run has lost is an error, not one budget fewer.
            let usual: &[Measure] = if self.zone.is_some() {
                &COMPARED_IN_ZONE
            } else {
                &COMPARED
            };
            let usual: Vec<Measure> = usual
                .iter()
                .copied()
                .filter(|&measure| before(measure).is_ok_and(|before| before.has(measure)))
                .collect();
            let compared = if self.compare.is_empty() {
                &usual
            } else {
                &self.compare
            };
            ensure!(
                !compared.is_empty(),
                "the baseline has no figures of the heap to compare with"
            );
            for &measure in compared {
                budgets.push(within_baseline(
                    &self.measured(run, measure)?,
                    &before(measure)?,
                    measure,
                    self.tolerance,
                    self.limit,
                )?);
            }
            examine(path, base, compared)?;
        }
        let judged = Vec::from_iter(budgets.iter().map(|verdict| verdict.measure));
        examine(&self.file, run, &judged)?;

        if measured.has_inner_zones()
            && budgets
                .iter()
                .any(|verdict| verdict.measure == Measure::Leak)
        {
            warnings.push(
                "Leaks of the zones inside this one were not judged. Check each by its own name."
                    .into(),
            );
        }
        let complete = doubts.is_empty();
        let passed =
            (complete || self.allow_incomplete) && budgets.iter().all(|verdict| !verdict.over);
        Ok(Outcome {
            passed,
            complete,
            warnings: [doubts, warnings].concat(),
            blind_spots: Vec::new(),
            budgets,
        })
    }

    fn write_text(&self, out: &mut dyn Write, outcome: &Outcome) -> io::Result<()> {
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
            let status = match verdict.over {
                true => "OVER",
                false if outcome.is_blind() && is_of_heap(measure) => "unknown",
                false => "ok",
            };
            table.row([
                status.into(),
                per_call(verdict, value),
                per_call(verdict, limit),
                self.title(verdict) + &basis.unwrap_or_default(),
            ]);
        }
        table.write(out)?;
        let broken: Vec<&Verdict> = outcome
            .budgets
            .iter()
            .filter(|verdict| verdict.over)
            .collect();
        broken
            .iter()
            .try_for_each(|verdict| self.write_guilty(out, verdict))?;
        match broken.len() {
            0 if outcome.passed => writeln!(out, "\nPassed."),
            _ if outcome.is_blind() && !outcome.is_surely_over() => {
                writeln!(out, "\nNot passed: the heap is partial.")
            }
            0 => writeln!(out, "\nNot passed: incomplete."),
            over => writeln!(
                out,
                "\nFailed: {over} of {} over budget.",
                outcome.budgets.len()
            ),
        }
    }

    fn write_guilty(&self, out: &mut dyn Write, verdict: &Verdict) -> io::Result<()> {
        let measure = verdict.measure;
        let basis = if verdict.baseline.is_some() {
            "the baseline's budget"
        } else {
            "budget"
        };
        write!(
            out,
            "\nOver {basis} by {}: {}",
            per_call(verdict, verdict.value - verdict.limit),
            self.title(verdict)
        )?;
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
            Measure::Peak | Measure::Leak | Measure::AllocatedBytes => ("bytes", Measure::Leak),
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

/// What does not fail the check, but must be seen.
fn cautions(run: &RunState) -> impl Iterator<Item = String> {
    let heap = run.model.totals(PoolId::HEAP);
    let cautions = [
        (
            run.model.sample_bytes(PoolId::HEAP) != 0,
            "The heap was sampled, so its figures are estimates.",
        ),
        (
            heap.allocations == 0
                && heap.peak_bytes == 0
                && heap.live_bytes == 0
                && run.model.blind_spots().is_empty(),
            "No allocation was recorded. Is heapline::Allocator the global allocator?",
        ),
    ];
    let cautions = cautions
        .into_iter()
        .filter(|(holds, _)| *holds)
        .map(|(_, caution)| caution.to_owned());
    let mishap = run
        .model
        .ending
        .as_ref()
        .filter(|ending| !ending.is_success());
    cautions
        .chain(mishap.map(|ending| format!("The program {ending}.")))
        .chain(run.model.warnings.clone())
}

fn is_of_heap(measure: Measure) -> bool {
    !matches!(measure, Measure::FrameTime | Measure::Time)
}

fn is_of_frames(measure: Measure) -> bool {
    matches!(measure, Measure::AllocationsPerFrame | Measure::FrameTime)
}

fn title(measure: Measure) -> &'static str {
    match measure {
        Measure::Peak => "peak",
        Measure::Leak => "leak",
        Measure::Allocations => "allocations",
        Measure::AllocationsPerFrame => "allocations per frame",
        Measure::AllocatedBytes => "allocated bytes",
        Measure::FrameTime => "frame time",
        Measure::Time => "time",
    }
}

fn amount(measure: Measure, value: impl Into<i128>) -> String {
    match measure {
        Measure::Peak | Measure::Leak | Measure::AllocatedBytes => bytes(value),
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

fn warm_up(text: &str) -> Result<WarmUp> {
    let length = match text
        .strip_suffix("frames")
        .or_else(|| text.strip_suffix("frame"))
    {
        Some(frames) => frames.trim().parse().ok().map(WarmUp::Frames),
        None => nanoseconds(text).ok().map(WarmUp::Nanoseconds),
    };
    length.context("give a time such as 2s, or frames such as 120frames")
}

/// A bare `0.1` could mean a tenth or a thousandth, so the sign is required.
fn percent(text: &str) -> Result<f64> {
    let number = text.strip_suffix('%').or((text == "0").then_some(text));
    let number = number.and_then(|number| number.trim().parse::<f64>().ok());
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .context("give a percentage such as 5%")
}
