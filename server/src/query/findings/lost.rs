//! What a scan adds: the blocks that nothing can reach, and who holds those that grow.

use super::Examination;
use super::causes::Cause;
use super::culprits::Culprit;
use super::wording::{shares, subject_and_way};
use crate::model::program::SiteId;
use crate::model::time::Interval;
use crate::model::{HeapScan, is_lost};
use crate::query::holders::{MainHolder, main_holders};
use crate::words::{bytes, counted};
use heapline_proto::v1::{Finding, FindingKind, RootKind, Severity};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const SERIOUS_BYTES: u64 = 1 << 20;

/// One culprit's lost blocks, with all that only they point to.
pub(super) struct Loss<'a> {
    culprit: Culprit,
    /// The bytes that were lost with each of its sites' blocks.
    heads: BTreeMap<SiteId, u64>,
    /// The same bytes, by who allocated them.
    parts: BTreeMap<Culprit, (SiteId, u64)>,
    blocks: u64,
    bytes: u64,
    cycle_bytes: u64,
    /// The growth that consists of it, worst first.
    pub causes: Vec<Cause<'a>>,
    /// The part of that growth which is lost. An old pointer may make some lost blocks seem held.
    bytes_per_second: f64,
}

/// The sites that gained, each with its cause's index and its gain.
fn gainers(causes: &[Cause]) -> FxHashMap<SiteId, (usize, f64)> {
    let of_cause = causes.iter().enumerate().flat_map(|(index, cause)| {
        let sites = cause.parts.iter().flat_map(|part| &part.sites);
        let gainers = sites.filter(|(_, gain)| *gain > 0);
        gainers.map(move |(followed, gain)| (followed.site, (index, *gain as f64)))
    });
    of_cause.collect()
}

impl Examination<'_> {
    /// Worst first. They take the causes whose growth is at least a quarter lost. This takes one pass over the scan.
    pub(super) fn losses<'w>(&mut self, causes: &mut Vec<Cause<'w>>) -> Vec<Loss<'w>> {
        let Some(scan) = self
            .scan
            .filter(|it| it.unreachable_sites().next().is_some())
        else {
            return Vec::new();
        };
        let (gainers, blame) = (gainers(causes), &self.culprits.blame);
        let is_excused = |&site: &SiteId| {
            let stack = self.run.model.tables.sites[site].stack;
            blame.suppression(stack).is_some()
                || blame.kept_for(stack, &self.to.site(site)).is_some()
        };
        let lost_sites = scan.unreachable_sites().map(|(site, _)| site);
        let excused = FxHashSet::from_iter(lost_sites.filter(is_excused));
        let (mut losses, mut heads) = (BTreeMap::<Culprit, Loss>::new(), Vec::new());
        // Of each site that gained: all its bytes, and those in each loss.
        let mut fates = FxHashMap::<SiteId, (u64, BTreeMap<Culprit, u64>)>::default();
        for row in scan.rows() {
            let head = row.parent.map_or(row.site, |parent| heads[parent]);
            heads.push(head);
            let mut fate =
                (gainers.contains_key(&row.site)).then(|| fates.entry(row.site).or_default());
            fate.iter_mut().for_each(|(all, _)| *all += row.bytes);
            let kind = scan.roots[row.root].kind();
            if !is_lost(kind) || excused.contains(&head) || excused.contains(&row.site) {
                continue;
            }
            let (culprit, part) = (self.culprits.of(head), self.culprits.of(row.site));
            let loss = losses.entry(culprit).or_insert_with(|| Loss::of(culprit));
            *loss.heads.entry(head).or_default() += row.bytes;
            loss.parts.entry(part).or_insert((row.site, 0)).1 += row.bytes;
            loss.blocks += row.blocks;
            loss.bytes += row.bytes;
            loss.cycle_bytes += row.bytes * u64::from(kind == RootKind::LostCycle);
            if let Some((_, lost)) = fate {
                *lost.entry(culprit).or_default() += row.bytes;
            }
        }

        let mut lost_gains = vec![BTreeMap::<Culprit, f64>::new(); causes.len()];
        for (site, (all, lost)) in fates {
            let (cause, gain) = gainers[&site];
            for (loss, bytes) in lost {
                // A site may also hold much that is no part of its growth.
                let share = bytes as f64 / (all as f64).min(gain).max(1.0);
                *lost_gains[cause].entry(loss).or_default() += gain * share.min(1.0);
            }
        }
        for (cause, gains) in std::mem::take(causes).into_iter().zip(lost_gains) {
            let sites = cause.parts.iter().flat_map(|part| &part.sites);
            let gained: f64 = sites.map(|site| site.1.max(0) as f64).sum();
            let share = gains.values().sum::<f64>() / gained.max(1.0);
            let most = gains.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
            match most.and_then(|(loss, _)| losses.get_mut(&loss)) {
                Some(loss) if share >= 0.25 && cause.is_growing() => {
                    loss.bytes_per_second += share * cause.bytes_per_second();
                    loss.causes.push(cause);
                }
                Some(_) if share >= 0.5 => {}
                _ => causes.push(cause),
            }
        }
        let mut losses = Vec::from_iter(losses.into_values());
        losses.sort_by_key(|loss| Reverse((!loss.causes.is_empty(), loss.bytes, loss.blocks)));
        losses
    }

    pub(super) fn holders(&self, causes: &[Cause]) -> Vec<Option<MainHolder>> {
        match self.scan.filter(|_| !causes.is_empty()) {
            Some(scan) => {
                let gainers = gainers(causes);
                let cause_of = |site| gainers.get(&site).map(|&(cause, _)| cause);
                main_holders(&self.run.model, scan, causes.len(), cause_of)
            }
            None => causes.iter().map(|_| None).collect(),
        }
    }

    /// `growth` is the finding that its worst cause would have been.
    pub(super) fn describe_loss(&mut self, loss: &Loss, growth: Option<Finding>) -> Finding {
        let heads = loss.heads.iter().max_by_key(|(_, bytes)| **bytes);
        let head = heads.map_or(SiteId::NONE, |(&site, _)| site);
        let range = Interval::new(self.from.time_ns, self.to.time_ns);
        let blamed = (loss.culprit.party, head);
        let mut finding = self.about(FindingKind::Lost, blamed, range, "unreachable-bytes");
        let subject = subject_and_way(&finding);
        let amount = format!(
            "{} in {}",
            bytes(loss.bytes),
            counted(loss.blocks as i64, "block")
        );
        finding.is_cycle = 2 * loss.cycle_bytes > loss.bytes;
        finding.summary = match finding.is_cycle {
            true => format!("{subject} has lost {amount} to reference cycles"),
            false => format!("{subject} has lost {amount}"),
        };
        let evidence = &mut finding.evidence;
        evidence.push(match finding.is_cycle {
            true => "They point to each other, and nothing else points to them. Make one link weak, or break it when done.",
            false => "No chain of pointers leads to them, so they can never be freed.",
        }.into());
        if (1..loss.bytes).contains(&loss.cycle_bytes) {
            evidence.push(format!("Cycles account for {}.", bytes(loss.cycle_bytes)));
        }
        if loss.parts.len() > 1 {
            let parts =
                (loss.parts.values()).map(|&(site, bytes)| (self.blamed(site), bytes as f64));
            evidence.push(format!(
                "They are allocated by {}.",
                shares(parts.collect())
            ));
        }
        evidence.extend(self.callers_of((loss.culprit.party, head), "called"));
        let is_serious = growth.is_some() || loss.bytes >= SERIOUS_BYTES;
        finding.set_severity(if is_serious {
            Severity::High
        } else {
            Severity::Medium
        });
        let tables = &self.run.model.tables;
        finding.zone = tables.zone_name(tables.sites[head].zone).to_owned();
        if let Some(growth) = growth {
            let rate = loss.bytes_per_second;
            let held = loss.causes.iter().map(Cause::bytes_per_second).sum::<f64>() - rate;
            finding.summary += &format!(", at {} a second", bytes(rate.round() as i64));
            finding.evidence.extend(growth.evidence);
            if held > rate / 10.0 {
                let held = bytes(held as i64);
                finding.evidence.push(format!(
                    "It also gains {held} a second that the scan could still reach."
                ));
            }
            (finding.bytes_per_second, finding.trend_bytes) =
                (Some(rate.round()), growth.trend_bytes);
            finding.zone = growth.zone;
        }
        finding.summary += ".";
        finding.lost_bytes = Some(loss.bytes);
        finding
    }
}

impl Loss<'_> {
    fn of(culprit: Culprit) -> Self {
        Self {
            culprit,
            heads: BTreeMap::new(),
            parts: BTreeMap::new(),
            blocks: 0,
            bytes: 0,
            cycle_bytes: 0,
            causes: Vec::new(),
            bytes_per_second: 0.0,
        }
    }
}

/// The last scan of the range, unless all were refused.
pub(super) fn last_scan(scans: &[std::sync::Arc<HeapScan>], from_ns: u64) -> Option<&HeapScan> {
    let within = scans
        .iter()
        .rev()
        .take_while(|scan| scan.time_ns >= from_ns);
    within
        .map(|scan| &**scan)
        .find(|scan| scan.refusal.is_empty())
}
