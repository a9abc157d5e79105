//! Holds one file to the budgets and the baseline, and gathers the reasons to doubt the result.

use super::Check;
use super::outcome::{Blindness, Outcome};
use crate::cli::options::suppressions::Suppressions;
use crate::cli::options::tree::Tree;
use crate::model::program::PoolId;
use crate::query::budget::{Measure, Measured, TreeSum, Verdict, within_baseline, within_limit};
use crate::run::RunState;
use anyhow::{Context, Result, anyhow, ensure};
use heapline_proto::v1::{BlindSpot, Scope};
use std::path::{Path, PathBuf};

/// Frame time is left out: the slowest frame of a run differs too much from one run to the next.
const COMPARED: [Measure; 4] = [
    Measure::Peak,
    Measure::Leak,
    Measure::Allocations,
    Measure::AllocationsPerFrame,
];

const COMPARED_IN_ZONE: [Measure; 2] = [Measure::Allocations, Measure::AllocatedBytes];

pub(super) struct Judge<'a> {
    check: &'a Check,
    limits: Vec<(Measure, u64)>,
    filters: Scope,
    suppressions: &'a Suppressions,
    /// The last one, which is often that of the next file too.
    baseline: Option<Subject>,
}

/// What is judged of one file. Frames and zones are its own, and the heap is that of its whole process tree.
struct Subject {
    path: PathBuf,
    tree: Tree,
    sum: Option<TreeSum>,
}

impl Subject {
    fn heap(&self) -> &RunState {
        self.sum.as_ref().map_or(self.tree.first(), |sum| &sum.run)
    }
}

impl<'a> Judge<'a> {
    pub fn new(
        check: &'a Check,
        limits: Vec<(Measure, u64)>,
        suppressions: &'a Suppressions,
    ) -> Self {
        Self {
            check,
            limits,
            filters: check.filters.scope(),
            suppressions,
            baseline: None,
        }
    }

    pub fn judge(&mut self, file: &Path) -> Result<Outcome> {
        let run = self.load(file)?;
        if let Some(given) = &self.check.baseline {
            let path = match file.file_name().filter(|_| given.is_dir()) {
                Some(name) => given.join(name),
                None => given.clone(),
            };
            if self.baseline.as_ref().is_none_or(|kept| kept.path != path) {
                self.baseline = Some(self.load(&path)?);
            }
        }
        let blind_spots = self.blind_spots(&run);
        let mut outcome = self.measure(&run).map_err(|error| {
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

    fn load(&self, path: &Path) -> Result<Subject> {
        let Check {
            processes,
            load,
            zone,
            warm_up,
            ..
        } = self.check;
        let tree = processes.load(load, path, self.suppressions)?;
        let sum =
            (tree.has_several() && zone.is_none()).then(|| TreeSum::new(&tree.runs(), *warm_up));
        Ok(Subject {
            path: path.into(),
            sum: sum.transpose()?,
            tree,
        })
    }

    /// Those on which a budget depends.
    fn blind_spots(&self, run: &Subject) -> Vec<Blindness> {
        let Check {
            compare,
            allow_partial_heap,
            ..
        } = self.check;
        let compares_heap =
            compare.is_empty() || compare.iter().any(|measure| measure.is_of_heap());
        let base = self.baseline.as_ref().filter(|_| compares_heap);
        let judges_heap = base.is_some() || self.limits.iter().any(|limit| limit.0.is_of_heap());
        let allows = |spot: &BlindSpot| {
            (allow_partial_heap.as_ref())
                .is_some_and(|kinds| kinds.is_empty() || kinds.contains(&spot.kind()))
        };
        let of_subject = |subject: &Subject| {
            let blindness = |spot| Blindness {
                file: subject.path.display().to_string(),
                allowed: allows(&spot),
                spot,
            };
            Vec::from_iter(
                subject
                    .heap()
                    .model
                    .blind_spots()
                    .into_iter()
                    .map(blindness),
            )
        };
        let subjects = judges_heap.then_some(run).into_iter().chain(base);
        subjects.flat_map(of_subject).collect()
    }

    fn measured<'s>(&self, subject: &'s Subject, measure: Measure) -> Result<Measured<'s>> {
        let whole = match subject.sum.as_ref().filter(|_| !measure.is_of_frames()) {
            Some(sum) => Measured::of_sum(sum)?,
            None => Measured::new(subject.tree.first(), self.check.warm_up)?,
        };
        let filtered = whole.filtered(&self.filters)?;
        match &self.check.zone {
            Some(name) => filtered.in_zone(name),
            None => Ok(filtered),
        }
    }

    /// Takes the figures as they are, whatever the runs missed of their heaps.
    fn measure(&self, run: &Subject) -> Result<Outcome> {
        let (measured, rows) = (self.measured(run, Measure::Leak)?, self.check.limit);
        let judge = |&(measure, limit): &(Measure, u64)| {
            within_limit(&self.measured(run, measure)?, measure, limit, rows)
        };
        let mut budgets = self.limits.iter().map(judge).collect::<Result<Vec<_>>>()?;
        let (mut doubts, mut warnings) = (Vec::new(), Vec::new());
        if let Some(base) = &self.baseline {
            let compared = self.compare(run, base)?;
            doubts = self.doubts(base, &compared)?;
            warnings = self.cautions(base, &compared);
            budgets.extend(compared);
        }
        for doubt in self.doubts(run, &budgets)? {
            doubts.extend(Some(doubt).filter(|doubt| !doubts.contains(doubt)));
        }
        warnings.extend(self.cautions(run, &budgets));
        if measured.has_no_sites()? {
            warnings
                .push("No site passes the filters. If one should, check their spelling.".into());
        }
        if measured.has_inner_zones()
            && budgets
                .iter()
                .any(|verdict| measured.is_by_site(verdict.measure))
        {
            warnings.push(
                "Leaks and filtered figures of the zones inside this one were not judged. Check each by its own name.".into(),
            );
        }
        // What is unreachable has also leaked.
        let of_leaks = budgets
            .iter()
            .filter(|verdict| verdict.suppressed.is_some());
        let widest = of_leaks.min_by_key(|verdict| verdict.measure != Measure::Leak);
        let suppressions = match widest.and_then(|verdict| verdict.suppressed.as_ref()) {
            Some(amounts) => self.suppressions.clone().plus(amounts),
            None => Suppressions::default(),
        };
        if suppressions.is_empty() && !self.suppressions.is_empty() {
            warnings.push("Suppressions apply to leaks, and no budget is for those.".into());
        }
        let complete = doubts.is_empty();
        Ok(Outcome {
            passed: (complete || self.check.allow_incomplete)
                && budgets.iter().all(|verdict| !verdict.over),
            complete,
            warnings: [doubts, warnings].concat(),
            blind_spots: Vec::new(),
            budgets,
            suppressions,
        })
    }

    fn compare(&self, run: &Subject, base: &Subject) -> Result<Vec<Verdict>> {
        let Check {
            compare,
            zone,
            tolerance,
            limit,
            ..
        } = self.check;
        let before = |measure| self.measured(base, measure).context("in the baseline");
        before(Measure::Leak)?;
        let mut measures = compare.clone();
        if measures.is_empty() {
            // A figure that the baseline has and the run has lost is an error, not one budget fewer.
            let usual: &[Measure] = if zone.is_some() {
                &COMPARED_IN_ZONE
            } else {
                &COMPARED
            };
            let is_there =
                |&&measure: &&Measure| before(measure).is_ok_and(|before| before.has(measure));
            measures.extend(usual.iter().filter(is_there));
        }
        ensure!(
            !measures.is_empty(),
            "the baseline has no figures of the heap to compare with"
        );
        let judge = |measure| {
            within_baseline(
                &self.measured(run, measure)?,
                &before(measure)?,
                measure,
                *tolerance,
                *limit,
            )
        };
        measures.into_iter().map(judge).collect()
    }

    /// Why it is incomplete for these budgets.
    fn doubts(&self, subject: &Subject, budgets: &[Verdict]) -> Result<Vec<String>> {
        let mut doubts = Vec::new();
        for &Verdict { measure, .. } in budgets {
            for doubt in self.measured(subject, measure)?.doubts(measure) {
                let doubt = format!("{} is incomplete: it {doubt}.", subject.path.display());
                doubts.extend(Some(doubt).filter(|doubt| !doubts.contains(doubt)));
            }
        }
        Ok(doubts)
    }

    /// What does not fail the check, but must be seen.
    fn cautions(&self, subject: &Subject, budgets: &[Verdict]) -> Vec<String> {
        let model = &subject.heap().model;
        let heap = model.totals(PoolId::HEAP);
        let is_empty = heap.allocations == 0 && heap.peak_bytes == 0 && heap.live_bytes == 0;
        let is_of_time = self.check.zone.is_some()
            || budgets.iter().any(|verdict| verdict.measure.is_of_frames());
        let cautions = [
            (
                model.sample_bytes(PoolId::HEAP) != 0,
                "The heap was sampled, so its figures are estimates.",
            ),
            (
                is_empty && model.blind_spots().is_empty(),
                "No allocation was recorded. Is heapline::Allocator the global allocator?",
            ),
            (
                subject.tree.has_several() && is_of_time,
                "Frames and zones were judged in the tree's first process only.",
            ),
        ];
        let cautions = cautions.into_iter().filter(|(holds, _)| *holds);
        let mishap = model.ending.as_ref().filter(|ending| !ending.is_success());
        (cautions.map(|(_, caution)| caution.to_owned()))
            .chain(mishap.map(|ending| format!("The program {ending}.")))
            .chain(model.warnings.clone())
            .map(|caution| format!("{}: {caution}", subject.path.display()))
            .collect()
    }
}
