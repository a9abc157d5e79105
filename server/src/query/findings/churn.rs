//! Code that allocates in every frame, and code that keeps reallocating.

use super::culprits::{Culprit, Culprits};
use super::{Examination, MOST_OF_A_KIND, subject};
use crate::model::heap::site_rows;
use crate::model::program::{Duty, PoolId, SiteId};
use crate::model::time::Interval;
use crate::words::{bytes, count, counted, span};
use anyhow::Result;
use heapline_proto::columns::cell;
use heapline_proto::parts::Parts;
use heapline_proto::v1::{Figure, Finding, FindingKind, Severity};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

const RECENT_FRAMES: u64 = 120;
const LEAST_FRAMES: u64 = 20;
/// What counts as recent in a program without frames, and the most that does in one with them.
const RECENT_NS: u64 = 4_000_000_000;
const LONGEST_NS: u64 = 30_000_000_000;
const LEAST_REALLOCS: u64 = 100;
const LEAST_REALLOCS_PER_SECOND: f64 = 30.0;

#[derive(Clone, Copy, Default)]
struct Activity {
    allocations: u64,
    bytes: u64,
    temporaries: u64,
    reallocs: u64,
}

impl Activity {
    fn add(&mut self, other: &Self) {
        self.allocations = self.allocations.saturating_add(other.allocations);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.temporaries = self.temporaries.saturating_add(other.temporaries);
        self.reallocs = self.reallocs.saturating_add(other.reallocs);
    }
}

#[derive(Default)]
struct Habit {
    activity: Activity,
    /// In how many frames the function allocated, and the last of them.
    frames: u64,
    last_frame: Option<u64>,
}

/// What each function did in a stretch of the run.
struct Stretch {
    range: Interval,
    frames: u64,
    habits: FxHashMap<Culprit, Habit>,
    sites: FxHashMap<SiteId, (Culprit, Activity)>,
}

impl Stretch {
    fn new(range: Interval) -> Self {
        Self {
            range,
            frames: 0,
            habits: FxHashMap::default(),
            sites: FxHashMap::default(),
        }
    }

    fn add(&mut self, culprits: &mut Culprits, site: SiteId, activity: &Activity, frame: u64) {
        let (culprit, own) = self
            .sites
            .entry(site)
            .or_insert_with(|| (culprits.of(site), Activity::default()));
        let activity = &Activity {
            reallocs: if activity.reallocs > 0 && is_out_of_reach(culprits, site) {
                0
            } else {
                activity.reallocs
            },
            ..*activity
        };
        own.add(activity);
        let habit = self.habits.entry(*culprit).or_default();
        habit.activity.add(activity);
        habit.frames += u64::from(habit.last_frame.replace(frame) != Some(frame));
    }

    /// The heaviest of the functions that qualify, each with its heaviest site.
    fn heaviest(
        &self,
        weight: fn(&Activity) -> u64,
        qualifies: impl Fn(&Habit) -> bool,
    ) -> Vec<(Culprit, SiteId, &Habit)> {
        let mut found: Vec<_> = self
            .habits
            .iter()
            .filter(|(_, habit)| qualifies(habit))
            .collect();
        found.sort_unstable_by_key(|&(culprit, habit)| (Reverse(weight(&habit.activity)), culprit));
        let with_site = |(culprit, habit): (&Culprit, _)| {
            let sites = self.sites.iter().filter(|(_, (of, _))| of == culprit);
            Some((
                *culprit,
                *sites
                    .max_by_key(|&(site, (_, activity))| (weight(activity), site))?
                    .0,
                habit,
            ))
        };
        found
            .into_iter()
            .take(MOST_OF_A_KIND)
            .filter_map(with_site)
            .collect()
    }
}

/// Nobody can reserve the capacity of a buffer that lies inside a dependency.
fn is_out_of_reach(Culprits { model, blame, .. }: &Culprits, site: SiteId) -> bool {
    let frame = model
        .code
        .innermost(&model.tables, model.tables.sites[site].stack);
    blame.library(frame.function).is_some()
        && model.code.function(frame.function).duty != Duty::Allocates
}

impl Examination<'_> {
    pub(super) fn churn(&mut self, usual_frame_ns: u64) -> Result<Vec<Finding>> {
        if !self.run.model.has(Figure::Time, PoolId::HEAP) {
            return Ok(Vec::new());
        }
        let (recent, whole) = (self.recent(usual_frame_ns)?, self.whole_range());
        let mut findings = self.every_frame(&recent);
        let mut reallocating = self.reallocs(&recent, true);
        for earlier in self.reallocs(&whole, false) {
            if reallocating.len() < MOST_OF_A_KIND
                && reallocating.iter().all(|known| known.key != earlier.key)
            {
                reallocating.push(earlier);
            }
        }
        findings.append(&mut reallocating);
        Ok(findings)
    }

    /// The range's last whole frames, or else its last seconds.
    fn recent(&mut self, usual_frame_ns: u64) -> Result<Stretch> {
        let (run, from_ns, to_ns) = (self.run, self.from.time_ns, self.to.time_ns);
        let last_frames = run
            .model
            .history
            .coarse(PoolId::HEAP)
            .iter()
            .rfind(|point| point.frames > 0 && point.start_ns < to_ns);
        let (end_ns, length_ns) = match last_frames {
            Some(point) => (
                point.end_ns.min(to_ns),
                usual_frame_ns.saturating_mul(RECENT_FRAMES).min(LONGEST_NS),
            ),
            None => (to_ns, RECENT_NS),
        };
        let (mut stretch, mut open_frame) = (None::<Stretch>, Vec::new());
        run.snapshots(
            end_ns.saturating_sub(length_ns).max(from_ns + 1)..=end_ns,
            Parts {
                sites: true,
                ..Parts::NONE
            },
            |snapshot| {
                if stretch.is_none()
                    && last_frames.is_some()
                    && snapshot.start_ns > snapshot.frame_start_ns
                {
                    return;
                }
                let stretch = stretch
                    .get_or_insert_with(|| Stretch::new(Interval::new(snapshot.start_ns, 0)));
                if let Some(sites) = &snapshot.sites {
                    open_frame.extend(site_rows(&sites.site_delta).enumerate().map(
                        |(row, site)| {
                            let [allocations, bytes, temporaries, reallocs] = [
                                &sites.allocations,
                                &sites.allocated_bytes,
                                &sites.temporaries,
                                &sites.reallocs,
                            ]
                            .map(|column| cell(column, row));
                            (
                                site,
                                Activity {
                                    allocations,
                                    bytes,
                                    temporaries,
                                    reallocs,
                                },
                            )
                        },
                    ));
                }
                if snapshot.ends_frame || last_frames.is_none() {
                    stretch.frames += u64::from(snapshot.ends_frame);
                    stretch.range = Interval::new(stretch.range.start_ns, snapshot.end_ns);
                    for (site, activity) in open_frame
                        .drain(..)
                        .filter(|(_, activity)| activity.allocations > 0)
                    {
                        stretch.add(&mut self.culprits, site, &activity, snapshot.frame);
                    }
                }
            },
        )?;
        Ok(stretch.unwrap_or_else(|| Stretch::new(Interval::new(0, 0))))
    }

    /// The whole range's work, of the sites that reallocated.
    fn whole_range(&mut self) -> Stretch {
        let (from, to) = (&self.from, &self.to);
        let mut stretch = Stretch::new(Interval::new(from.time_ns, to.time_ns));
        for site in to
            .sites()
            .filter(|&site| to.site(site).reallocs > from.site(site).reallocs)
        {
            let [before, after] = [from, to].map(|ledger| {
                let totals = ledger.site(site);
                [totals.allocations, totals.allocated_bytes, totals.reallocs]
            });
            let [allocations, bytes, reallocs] =
                [0, 1, 2].map(|at| after[at].saturating_sub(before[at]).max(0).cast_unsigned());
            stretch.add(
                &mut self.culprits,
                site,
                &Activity {
                    allocations,
                    bytes,
                    temporaries: 0,
                    reallocs,
                },
                0,
            );
        }
        stretch
    }

    fn every_frame(&mut self, stretch: &Stretch) -> Vec<Finding> {
        let frames = stretch.frames;
        let qualifies = |habit: &Habit| frames >= LEAST_FRAMES && habit.frames * 100 >= frames * 95;
        let describe = |(culprit, site, habit): (Culprit, SiteId, &Habit)| {
            let finding = self.about(
                FindingKind::EveryFrame,
                (culprit.party, site),
                stretch.range,
                "allocations",
            );
            let Activity {
                allocations,
                temporaries,
                ..
            } = habit.activity;
            let per_frame = allocations as f64 / frames as f64;
            let times = match per_frame.round() as i64 {
                1 => "once".to_owned(),
                times => format!("{} times", count(times)),
            };
            let nearly = if habit.frames < frames { "nearly " } else { "" };
            let size = bytes((habit.activity.bytes / frames) as i64);
            let mut evidence = vec![format!(
                "It did so in {} of the last {frames} frames, {size} a frame.",
                habit.frames
            )];
            if temporaries >= allocations.div_ceil(10) {
                let share = (100.0 * temporaries as f64 / allocations as f64).min(100.0);
                evidence.push(format!(
                    "{share:.0}% of the blocks were freed at once, so one reused buffer would do."
                ));
            }
            Finding {
                severity: if per_frame >= 50.0 {
                    Severity::Medium
                } else {
                    Severity::Low
                }
                .into(),
                summary: format!(
                    "{} allocates {times} in {nearly}every frame.",
                    subject(&finding)
                ),
                evidence,
                allocations_per_frame: Some(per_frame),
                ..finding
            }
        };
        stretch
            .heaviest(|activity| activity.allocations, qualifies)
            .into_iter()
            .map(describe)
            .collect()
    }

    fn reallocs(&mut self, stretch: &Stretch, is_recent: bool) -> Vec<Finding> {
        let rate = |habit: &Habit| {
            habit.activity.reallocs as f64 * 1e9 / stretch.range.length_ns().max(1) as f64
        };
        let qualifies = |habit: &Habit| {
            habit.activity.reallocs >= LEAST_REALLOCS && rate(habit) >= LEAST_REALLOCS_PER_SECOND
        };
        let describe = |(culprit, site, habit): (Culprit, SiteId, &Habit)| {
            let finding = self.about(
                FindingKind::Reallocs,
                (culprit.party, site),
                stretch.range,
                "reallocs",
            );
            let (reallocs, during) = (
                counted(habit.activity.reallocs as i64, "realloc"),
                span(stretch.range.length_ns()),
            );
            let (subject, per_second) = (subject(&finding), count(rate(habit).round() as i64));
            let summary = match is_recent {
                true => format!("{subject} keeps reallocating, {per_second} times a second."),
                // The churn may all have been one burst.
                false => format!(
                    "{subject} reallocated {} times in all.",
                    count(habit.activity.reallocs)
                ),
            };
            Finding {
                severity: if rate(habit) >= 300.0 {
                    Severity::Medium
                } else {
                    Severity::Low
                }
                .into(),
                summary,
                evidence: vec![
                    format!("It made {reallocs} in {during}, and each may copy the whole block."),
                    "Reserve the capacity first, or keep the buffer and clear it.".to_owned(),
                ],
                reallocs_per_second: Some(rate(habit).round()),
                ..finding
            }
        };
        stretch
            .heaviest(|activity| activity.reallocs, qualifies)
            .into_iter()
            .map(describe)
            .collect()
    }
}
