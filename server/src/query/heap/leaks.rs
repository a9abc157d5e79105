//! What stays live, parted into the program's leaks, the runtimes' own memory and what the user has suppressed.

use super::{Selection, SiteFigures};
use crate::model::heap::Ledger;
use crate::model::program::{Blame, Purpose, SiteId, Table};
use crate::model::{HeapScan, Holding, Model, is_lost};
use crate::run::RunState;
use crate::words::bytes;
use anyhow::{Context, Result};
use heapline_proto::v1::{Metric, Scope};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::AddAssign;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Amount {
    pub bytes: i64,
    /// 0 if the profile does not count blocks.
    pub blocks: i64,
}

impl Amount {
    pub fn less(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            blocks: self.blocks.saturating_sub(other.blocks),
        }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, more: Self) {
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.blocks = self.blocks.saturating_add(more.blocks);
    }
}

pub struct Leaks {
    pub sites: Vec<(SiteId, Amount)>,
    /// Largest first.
    pub runtime: Vec<Kept>,
    /// What each of the run's suppressions took.
    pub suppressed: Vec<Amount>,
    pub notes: Vec<String>,
}

#[derive(Clone, Serialize)]
pub struct Kept {
    pub purpose: &'static str,
    #[serde(flatten)]
    pub amount: Amount,
}

enum Excuse {
    Runtime(Purpose),
    Suppressed(usize),
}

/// The metrics of bytes and of blocks that go with this one, if it is about what stays live.
pub fn leak_metrics(metric: Metric) -> Option<[Metric; 2]> {
    use Metric::*;
    [
        [LiveBytes, LiveBlocks],
        [GrowthBytes, GrowthBlocks],
        [RetainedBytes, RetainedBlocks],
        [UnreachableBytes, UnreachableBlocks],
    ]
    .into_iter()
    .find(|pair| pair.contains(&metric))
}

pub fn leaks(run: &RunState, scope: &Scope, metric: Metric) -> Result<Leaks> {
    let [of_bytes, of_blocks] = leak_metrics(metric).context("that is no metric of leaks")?;
    let scope = Scope {
        without_runtime_caches: false,
        ..scope.clone()
    };
    let figures = SiteFigures::new(Selection::new(run, &scope)?, metric)?;
    let (model, blame) = (&run.model, run.model.blame());
    let (mut sites, mut runtime) = (Vec::new(), BTreeMap::new());
    let mut suppressed = vec![Amount::default(); model.blame_rules.suppressions.len()];
    let scan = figures
        .scan
        .filter(|_| of_bytes == Metric::UnreachableBytes);
    let followers = scan
        .map(|scan| lost_with_suppressed(model, scan))
        .unwrap_or_default();
    for site in figures.selection.sites() {
        let values = figures.of(site);
        let mut amount = Amount {
            bytes: values.get(of_bytes),
            blocks: values.get(of_blocks),
        };
        if amount == Amount::default() {
            continue;
        }
        match excuse(model, &blame, &figures.selection.to, site) {
            Some(Excuse::Runtime(purpose)) => *runtime.entry(purpose).or_default() += amount,
            Some(Excuse::Suppressed(index)) => suppressed[index] += amount,
            None => {
                for &(index, part) in followers.get(&site).into_iter().flatten() {
                    suppressed[index] += part;
                    amount = amount.less(part);
                }
                sites.extend((amount != Amount::default()).then_some((site, amount)));
            }
        }
    }
    Ok(Leaks {
        sites,
        runtime: largest_first(runtime),
        suppressed,
        notes: figures.selection.coverage.notes,
    })
}

impl Leaks {
    pub fn bytes(&self) -> u64 {
        let sum = (self.sites.iter()).fold(0i64, |sum, site| sum.saturating_add(site.1.bytes));
        sum.max(0).cast_unsigned()
    }

    /// Leaves each site no more than it has in `other`.
    pub fn at_most(mut self, other: &Self) -> Self {
        let most = FxHashMap::from_iter(other.sites.iter().copied());
        self.sites.retain_mut(|(site, amount)| {
            let most = most.get(site).copied().unwrap_or_default();
            (amount.bytes, amount.blocks) =
                (amount.bytes.min(most.bytes), amount.blocks.min(most.blocks));
            amount.bytes > 0
        });
        self
    }
}

/// By site, the lost blocks that only suppressed ones lead to, and that go with them as they do in LeakSanitizer.
pub(super) fn lost_with_suppressed(
    model: &Model,
    scan: &HeapScan,
) -> FxHashMap<SiteId, Vec<(usize, Amount)>> {
    let mut found = FxHashMap::<_, Vec<_>>::default();
    for (row, index) in scan.rows().zip(inherited_suppressions(model, scan)) {
        if let Some(index) = index {
            let (bytes, blocks) = (row.bytes.cast_signed(), row.blocks.cast_signed());
            found
                .entry(row.site)
                .or_default()
                .push((index, Amount { bytes, blocks }));
        }
    }
    found
}

/// For each row of the scan, the suppression of a lost block that holds it. Empty without suppressions.
pub(in crate::query) fn inherited_suppressions(
    model: &Model,
    scan: &HeapScan,
) -> Vec<Option<usize>> {
    if model.blame_rules.suppressions.is_empty() {
        return Vec::new();
    }
    let (blame, mut passed_on) = (model.blame(), Vec::<Option<usize>>::new());
    let of_row = |row: Holding| {
        let inherited = row.parent.and_then(|parent| passed_on[parent]);
        let own = || blame.suppression(model.tables.sites[row.site].stack);
        let is_lost = is_lost(scan.roots[row.root].kind());
        passed_on.push(is_lost.then(|| inherited.or_else(own)).flatten());
        inherited
    };
    scan.rows().map(of_row).collect()
}

/// Takes out of `included` the sites whose blocks are no leaks. Returns the note on the runtimes' part.
pub(super) fn leave_out_excused(
    model: &Model,
    ledger: &Ledger,
    included: &mut Table<SiteId, bool>,
) -> Option<String> {
    let (blame, mut runtime) = (model.blame(), BTreeMap::new());
    for site in ledger.sites() {
        let excuse = included[site].then(|| excuse(model, &blame, ledger, site));
        let Some(excuse) = excuse.flatten() else {
            continue;
        };
        included[site] = false;
        if let Excuse::Runtime(purpose) = excuse {
            *runtime.entry(purpose).or_default() += Amount {
                bytes: ledger.site(site).live_bytes,
                blocks: ledger.site(site).live_blocks,
            };
        }
    }
    runtime_note(&largest_first(runtime))
}

pub fn runtime_note(kept: &[Kept]) -> Option<String> {
    let part = |kept: &Kept| format!("{} for {}", bytes(kept.amount.bytes), kept.purpose);
    let parts = Vec::from_iter(kept.iter().map(part)).join("; ");
    (!kept.is_empty()).then(|| format!("Left out as the runtime's own: {parts}."))
}

fn excuse(model: &Model, blame: &Blame, ledger: &Ledger, site: SiteId) -> Option<Excuse> {
    let stack = model.tables.sites[site].stack;
    (blame
        .kept_for(stack, &ledger.site(site))
        .map(Excuse::Runtime))
    .or_else(|| blame.suppression(stack).map(Excuse::Suppressed))
}

fn largest_first(runtime: BTreeMap<Purpose, Amount>) -> Vec<Kept> {
    let kept = runtime.into_iter().filter(|(_, amount)| amount.bytes > 0);
    let mut kept = Vec::from_iter(kept.map(|(purpose, amount)| Kept {
        purpose: purpose.words(),
        amount,
    }));
    kept.sort_by_key(|kept| Reverse(kept.amount.bytes));
    kept
}
