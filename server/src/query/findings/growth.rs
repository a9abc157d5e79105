//! Sites that keep growing.

use super::causes::{Cause, Growing, causes};
use super::culprits::Culprit;
use super::series::{Judged, Series, Window};
use super::shape::Pace;
use super::{Examination, MOST_OF_A_KIND, plateau};
use crate::model::heap::Followed;
use crate::model::program::SiteId;
use anyhow::Result;
use heapline_proto::v1::{Figure, Finding};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::once;

/// Growth that is not yet steady is worth a mention only from this size on.
const NOTICED_BYTES: f64 = 32.0 * 1024.0;
/// Only so many culprits are examined for common causes, and only those that rose most for a plateau.
const MOST_JOINED: usize = 64;
const MOST_TRIED_FOR_LEVEL: usize = 16;
/// What is level needs no attention.
const MOST_LEVEL: usize = 3;
/// So many callers seldom all leak what they got from one function.
const GUILTY_WRAPPER_CALLERS: usize = 5;

impl Examination<'_> {
    /// What grows, worst first, once wrappers that leak for all their callers are blamed themselves.
    fn growing_parts<'w>(&mut self, window: &'w Window) -> Vec<Growing<'w>> {
        let model = &self.run.model;
        let mut by_culprit: BTreeMap<Culprit, Vec<&Followed>> = BTreeMap::new();
        for followed in &window.trends.sites {
            let stack = model.tables.sites[followed.site].stack;
            if !self.culprits.blame.may_grow(stack) {
                let culprit = self.culprits.of(followed.site);
                by_culprit.entry(culprit).or_default().push(followed);
            }
        }
        by_culprit.retain(|culprit, _| model.has(Figure::LiveBytes, culprit.pool));
        // For each wrapper: its callers, and those of them that grow.
        let (mut found, mut callers) = (Vec::new(), BTreeMap::<u32, (usize, usize)>::new());
        let mut risen = Vec::new();
        for (&culprit, sites) in &by_culprit {
            let wrapper = self
                .culprits
                .blame
                .inferred_wrapper(model.tables.sites[sites[0].site].stack);
            let whole = window.sum(sites.iter().map(|followed| &followed.trend));
            let grown = growing(window, culprit, sites, &whole);
            let pace = grown.as_ref().map(|part| part.judged.growth.pace);
            if pace < Some(Pace::Steady) && whole.rise() >= plateau::LEAST_BYTES {
                risen.push((Reverse(whole.rise() as u64), culprit, pace));
            }
            if let Some((all, growing)) = wrapper.map(|wrapper| callers.entry(wrapper).or_default())
            {
                (*all, *growing) = (*all + 1, *growing + usize::from(grown.is_some()));
            }
            found.extend(grown);
        }
        callers
            .retain(|_, (all, grown)| *grown >= GUILTY_WRAPPER_CALLERS && 5 * *grown >= 4 * *all);
        if !callers.is_empty() {
            callers
                .into_keys()
                .for_each(|wrapper| self.culprits.count_as_own(wrapper));
            return self.growing_parts(window);
        }
        found.sort_by_key(|part| Reverse(part.weight()));
        found.truncate(MOST_JOINED);
        risen.sort_unstable();
        for (_, culprit, pace) in risen.into_iter().take(MOST_TRIED_FOR_LEVEL) {
            let sites = &by_culprit[&culprit];
            let whole = window.sum(sites.iter().map(|followed| &followed.trend));
            if let Some(judged) = whole.judge_level(pace) {
                found.retain(|part| part.culprit != culprit);
                found.push(part(window, culprit, judged, sites, true));
            }
        }
        found
    }

    /// What is lost, what grows and what is level.
    pub(super) fn growth(&mut self, window: &Window) -> Result<Vec<Finding>> {
        let found = self.growing_parts(window);
        let mut causes = causes(found, &mut self.culprits);
        causes.sort_by_key(|cause| match cause.pace() {
            Pace::Level => Reverse((Pace::Level, cause.bytes() as u64)),
            pace => Reverse((pace, cause.bytes_per_second() as u64)),
        });
        let losses = self.losses(&mut causes);
        causes.retain(|cause| cause.pace() >= Pace::Steady || cause.bytes() >= NOTICED_BYTES);
        let mut room = [MOST_OF_A_KIND, MOST_OF_A_KIND, MOST_LEVEL];
        self.unlisted[1] = losses.len().saturating_sub(MOST_OF_A_KIND);
        causes.retain(|cause| {
            let room = &mut room
                [usize::from(cause.pace() < Pace::Steady) + usize::from(!cause.is_growing())];
            self.unlisted[0] += usize::from(*room == 0 && cause.is_growing());
            std::mem::replace(room, room.saturating_sub(1)) > 0
        });

        let of_tasks = causes.iter().filter(|cause| cause.is_task);
        let mut tasks = self.tasks(&Vec::from_iter(of_tasks.map(|cause| cause.party)))?;
        let (held, holders) = (self.held(&causes), self.holders(&causes));
        let mut findings = Vec::new();
        for ((cause, held), holder) in causes.iter().zip(held).zip(holders) {
            let mut finding = self.describe(window, cause, held, holder);
            if let Some(tasks) = tasks.remove(&cause.party) {
                tasks.describe(&mut finding);
            }
            findings.push(finding);
        }
        // A loss that is over comes after steady growth.
        let (mut first, mut over) = (0, causes.partition_point(|it| it.pace() >= Pace::Steady));
        for loss in losses.iter().take(MOST_OF_A_KIND) {
            let growth = loss
                .causes
                .first()
                .map(|cause| self.about_growth(window, cause));
            let goes_on = growth.is_some();
            findings.insert(
                if goes_on { first } else { over },
                self.describe_loss(loss, growth),
            );
            (first, over) = (first + usize::from(goes_on), over + 1);
        }
        findings.extend(self.waiting(tasks));
        Ok(findings)
    }

    /// Each cause's live bytes and blocks. A function may have sites that are too small to be followed.
    fn held(&mut self, causes: &[Cause]) -> Vec<[i64; 2]> {
        let ledger = &self.to;
        let holds = |site: SiteId| [ledger.site(site).live_bytes, ledger.site(site).live_blocks];
        let plus = |a: [i64; 2], b: [i64; 2]| [0, 1].map(|index| a[index].saturating_add(b[index]));
        let parts = causes.iter().flat_map(|cause| &cause.parts);
        let mut held: FxHashMap<Culprit, [i64; 2]> =
            parts.map(|part| (part.culprit, [0; 2])).collect();
        let sites = ledger.sites().take_while(|_| !causes.is_empty());
        for site in sites.filter(|&site| holds(site) != [0; 2]) {
            if let Some(sums) = held.get_mut(&self.culprits.of(site)) {
                *sums = plus(*sums, holds(site));
            }
        }
        let of_part = |part: &Growing| match part.is_whole {
            true => held[&part.culprit],
            false => holds(part.heaviest()),
        };
        let of_cause = |cause: &Cause| cause.parts.iter().map(of_part).fold([0; 2], plus);
        causes.iter().map(of_cause).collect()
    }
}

fn part<'a>(
    window: &Window,
    culprit: Culprit,
    judged: Judged,
    sites: &[&'a Followed],
    is_whole: bool,
) -> Growing<'a> {
    let gain = |followed: &Followed| window.sum(once(&followed.trend)).gain(judged.range) as i64;
    let mut sites = Vec::from_iter(sites.iter().map(|&followed| (followed, gain(followed))));
    sites.sort_by_key(|&(followed, gain)| Reverse((gain, followed.site)));
    Growing {
        culprit,
        judged,
        sites,
        is_whole,
    }
}

/// A function's sites together show a leak that is spread over many callers. One by one, they show a leak
/// that another caller's ups and downs would hide.
fn growing<'a>(
    window: &Window,
    culprit: Culprit,
    sites: &[&'a Followed],
    whole: &Series,
) -> Option<Growing<'a>> {
    let together = whole.judge();
    let pace = together.map(|judged| judged.growth.pace);
    let alone = |&followed: &&'a Followed| {
        let judged = window.sum(once(&followed.trend)).judge()?;
        // Without a lift of the whole, the memory only moves from one caller to another.
        let is_hidden = Some(judged.growth.pace) > pace
            && whole.lift_since(judged.range.start_ns) >= judged.growth.bytes / 4.0;
        is_hidden.then(|| part(window, culprit, judged, &[followed], false))
    };
    let may_hide = sites.len() > 1 && pace < Some(Pace::Steady);
    let hidden = may_hide.then(|| sites.iter().filter_map(alone).max_by_key(Growing::weight));
    hidden
        .flatten()
        .or_else(|| Some(part(window, culprit, together?, sites, true)))
}
