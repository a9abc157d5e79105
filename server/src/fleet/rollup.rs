//! Sums one run's heap and CPU samples by site, once for each interval.

use super::schema::{Figures, PARTIAL_HEAP, ProcessRow, StackRow, Stamp};
use super::site_keys::{self, SiteKeys, cut};
use crate::model::heap::Ledger;
use crate::model::program::{PoolId, SiteId, StackId, Table};
use crate::model::time::Interval;
use crate::run::RunState;
use heapline_proto::v1::BlindSpot;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

type Figure = fn(&Figures) -> i64;

/// A rollup keeps the largest sites by each of these figures. The rest share one row, so the sums stay exact.
const KEPT: [(Figure, usize); 3] = [
    (|site| site.live_bytes, 500),
    (|site| site.allocations, 250),
    (|site| site.cpu_samples, 250),
];
const OTHER_SITES: &str = "[other sites]";

const MAX_LABELS: usize = 32;
const MAX_LABEL_BYTES: usize = 256;

pub(super) struct Rollup {
    pub process: ProcessRow,
    pub sites: Vec<(u64, Figures)>,
    pub stacks: Vec<StackRow>,
}

/// What is the same for all the runs of one server.
pub(super) struct Source {
    pub server: String,
    /// The sites whose stacks have been written.
    pub described: HashSet<u64>,
}

/// Remembers where one run stood at its last rollup.
pub(super) struct Roller {
    pub keys: SiteKeys,
    joined_at_start: bool,
    time_ns: Option<u64>,
    /// Allocations and their bytes.
    counts: Table<SiteId, (i64, i64)>,
}

struct SiteRollup {
    key: u64,
    /// One of the stacks that have this key.
    stack: StackId,
    figures: Figures,
}

impl Roller {
    /// Takes the run as it was when its program connected.
    pub fn new(run: &RunState) -> Self {
        let joined_at_start = run.model.position.next_snapshot == 0;
        Self {
            keys: SiteKeys::default(),
            joined_at_start,
            time_ns: None,
            counts: Table::default(),
        }
    }

    /// `number` is the time in Unix nanoseconds.
    pub fn roll(&mut self, run: &RunState, number: u64, source: &mut Source) -> Rollup {
        let (model, ledger) = (&run.model, &run.model.ledger);
        // Whoever had the run before has counted its past. A gap in a new run is a time with another server.
        let from_ns = self
            .time_ns
            .or((self.joined_at_start && model.position.gaps.is_empty()).then_some(0));
        let mut sites = self.sum_by_key(run, from_ns);
        self.remember(ledger);

        let mut figures = Figures::default();
        sites.iter().for_each(|site| figures.add(site.figures));
        let others = keep_largest(&mut sites);
        let time = number / 1_000_000_000;
        let new = sites
            .iter()
            .filter(|site| source.described.insert(site.key));
        let mut stacks: Vec<_> = new
            .map(|site| StackRow {
                time,
                site: site.key,
                frames: site_keys::frames(model, site.stack),
            })
            .collect();
        let mut sites: Vec<_> = sites.iter().map(|site| (site.key, site.figures)).collect();
        if others != Figures::default() {
            let site = crate::model::program::identity::key_of(OTHER_SITES);
            sites.push((site, others));
            stacks.extend(source.described.insert(site).then(|| StackRow {
                time,
                site,
                frames: vec![OTHER_SITES.into()],
            }));
        }

        let (info, short) = (&model.info, |text: &String| cut(text, MAX_LABEL_BYTES));
        let labels = info.labels.iter().take(MAX_LABELS);
        let labels = labels.map(|(name, value)| (short(name), short(value)));
        let kinds: BTreeSet<_> = model
            .blind_spots()
            .iter()
            .map(BlindSpot::kind_name)
            .collect();
        let partial =
            (!kinds.is_empty()).then(|| (PARTIAL_HEAP.into(), Vec::from_iter(kinds).join(",")));
        let (label_names, label_values) = partial.into_iter().chain(labels).unzip();
        let stamp = Stamp {
            time,
            rollup: number,
            run: run.id.clone(),
            app: short(&info.app),
            version: short(&info.app_version),
            connected: run.live.into(),
            interval_ms: from_ns.map_or(0, |from_ns| {
                ledger.time_ns.saturating_sub(from_ns).div_ceil(1_000_000)
            }),
        };
        let process = ProcessRow {
            stamp,
            host: short(&info.host),
            process_id: info.process_id,
            label_names,
            label_values,
            server: source.server.clone(),
            uptime_s: ledger.time_ns / 1_000_000_000,
            sampled: (run.model.sample_bytes(PoolId::HEAP) > 0).into(),
            figures,
        };
        Rollup {
            process,
            sites,
            stacks,
        }
    }

    /// Without `from_ns`, there are live figures only.
    fn sum_by_key(&mut self, run: &RunState, from_ns: Option<u64>) -> Vec<SiteRollup> {
        let (model, ledger) = (&run.model, &run.model.ledger);
        self.keys.catch_up(model);
        let mut sites = FxHashMap::<u64, SiteRollup>::default();
        let mut add = |stack: StackId, figures: Figures| {
            if figures != Figures::default() {
                let key = self.keys.key(model, stack);
                sites
                    .entry(key)
                    .or_insert(SiteRollup {
                        key,
                        stack,
                        figures: Figures::default(),
                    })
                    .figures
                    .add(figures);
            }
        };
        for (id, site) in model
            .tables
            .sites
            .iter()
            .filter(|(_, site)| site.pool == PoolId::HEAP)
        {
            let now = ledger.site(id);
            let before = match from_ns {
                Some(_) => self.counts.get(id).copied().unwrap_or_default(),
                None => (now.allocations, now.allocated_bytes),
            };
            let figures = Figures {
                live_bytes: now.live_bytes,
                live_blocks: now.live_blocks,
                allocations: now.allocations.wrapping_sub(before.0),
                allocated_bytes: now.allocated_bytes.wrapping_sub(before.1),
                cpu_samples: 0,
            };
            add(site.stack, figures);
        }
        match from_ns.map(|from_ns| run.time().samples(Interval::new(from_ns, ledger.time_ns))) {
            Some(Ok(samples)) => samples.stacks().for_each(|(stack, periods)| {
                add(
                    stack,
                    Figures {
                        cpu_samples: periods.cast_signed(),
                        ..Figures::default()
                    },
                );
            }),
            Some(Err(error)) => {
                tracing::warn!("a rollup of run {} lacks its CPU samples: {error}", run.id)
            }
            None => {}
        }
        sites.into_values().collect()
    }

    fn remember(&mut self, ledger: &Ledger) {
        self.time_ns = Some(ledger.time_ns);
        let totals = ledger.sites().map(|id| ledger.site(id));
        self.counts = totals
            .map(|site| (site.allocations, site.allocated_bytes))
            .collect::<Vec<_>>()
            .into();
    }
}

/// Returns the sum of those that it took out.
fn keep_largest(sites: &mut Vec<SiteRollup>) -> Figures {
    let mut kept = 0;
    for (figure, count) in KEPT {
        if kept + count < sites.len() {
            sites[kept..].select_nth_unstable_by_key(count, |site| {
                (Reverse(figure(&site.figures)), site.key)
            });
        }
        kept = sites.len().min(kept + count);
    }
    let mut others = Figures::default();
    sites
        .drain(kept..)
        .for_each(|site| others.add(site.figures));
    others
}
