//! Joins what grows together under one function, task or zone into one cause.

use super::culprits::{Culprit, Culprits, Party};
use super::series::Judged;
use super::shape::Pace;
use crate::model::heap::Followed;
use crate::model::program::SiteId;

/// The growth of one culprit.
pub(super) struct Growing<'a> {
    pub culprit: Culprit,
    pub judged: Judged,
    /// Each with what it gained, most first.
    pub sites: Vec<(&'a Followed, i64)>,
    /// The growth is the culprit's, and not that of one of its callers alone.
    pub is_whole: bool,
}

impl Growing<'_> {
    pub fn heaviest(&self) -> SiteId {
        self.sites[0].0.site
    }

    /// Where the culprit is a task, the heaviest site that spawns it.
    pub fn task_site(&self, culprits: &Culprits) -> Option<SiteId> {
        let mut sites = self.sites.iter().map(|site| site.0.site);
        sites.find(|&site| culprits.is_task(site))
    }

    pub fn weight(&self) -> (Pace, u64) {
        (
            self.judged.growth.pace,
            self.judged.growth.bytes_per_second as u64,
        )
    }
}

pub(super) struct Cause<'a> {
    pub party: Party,
    /// Worst first.
    pub parts: Vec<Growing<'a>>,
    /// The site that shows it best.
    pub site: SiteId,
    pub is_task: bool,
}

impl<'a> Cause<'a> {
    pub fn judged(&self) -> &Judged {
        &self.parts[0].judged
    }

    pub fn pace(&self) -> Pace {
        self.judged().growth.pace
    }

    pub fn is_growing(&self) -> bool {
        self.pace() != Pace::Level
    }

    pub fn bytes_per_second(&self) -> f64 {
        let rates = self
            .parts
            .iter()
            .map(|part| part.judged.growth.bytes_per_second);
        rates.sum()
    }

    pub fn bytes(&self) -> f64 {
        self.parts.iter().map(|part| part.judged.growth.bytes).sum()
    }

    fn has(&self, party: Party) -> bool {
        self.party == party || self.parts.iter().any(|part| part.culprit.party == party)
    }

    /// One that is named after its parts' caller is not lifted again, or all causes would meet near the root.
    fn grows_itself(&self) -> bool {
        self.parts
            .iter()
            .any(|part| part.culprit.party == self.party)
    }

    /// A warm-up is no part of a leak, and neither is what grew at another time.
    fn overlaps(&self, other: &Self) -> bool {
        let (own, theirs) = (self.judged(), other.judged());
        let shared_ns = own
            .range
            .overlap_ns(theirs.range.start_ns, theirs.range.end_ns);
        self.parts[0].culprit.pool == other.parts[0].culprit.pool
            && own.growth.pace.min(Pace::Unproven) == theirs.growth.pace.min(Pace::Unproven)
            && 2 * shared_ns >= own.range.length_ns().min(theirs.range.length_ns())
    }

    fn keeps_pace_with(&self, other: &Self) -> bool {
        let (own, theirs) = (self.judged(), other.judged());
        self.overlaps(other)
            && own.growth.pace.min(Pace::Steady) == theirs.growth.pace.min(Pace::Steady)
            && own.range.start_ns.abs_diff(theirs.range.start_ns) <= own.range.length_ns() / 5
    }

    fn absorb(&mut self, other: Self) {
        self.parts.extend(other.parts);
        self.parts
            .sort_by_key(|part| std::cmp::Reverse(part.weight()));
        let is_inside = matches!(other.party, Party::Function(_));
        if !self.is_task
            && is_inside
            && self.parts[0]
                .sites
                .iter()
                .any(|site| site.0.site == other.site)
        {
            self.site = other.site;
        }
    }
}

/// Takes the growth worst first.
pub(super) fn causes<'a>(found: Vec<Growing<'a>>, culprits: &mut Culprits) -> Vec<Cause<'a>> {
    let alone = |part: Growing<'a>| {
        let task = part.task_site(culprits);
        Cause {
            party: part.culprit.party,
            site: task.unwrap_or(part.heaviest()),
            is_task: task.is_some(),
            parts: vec![part],
        }
    };
    let mut causes: Vec<Cause> = found.into_iter().map(alone).collect();
    while let Some((kept, gone, party)) = next_join(&causes, culprits) {
        let absorbed = causes.remove(gone);
        let cause = &mut causes[kept - usize::from(gone < kept)];
        cause.absorb(absorbed);
        cause.party = party;
    }
    causes
}

/// The cause that stays, the one that joins it, and what they are called from then on.
fn next_join(causes: &[Cause], culprits: &mut Culprits) -> Option<(usize, usize, Party)> {
    // Each cause's caller, and whether that has one in turn.
    let caller = |cause: &Cause| {
        let chain = culprits.chain(cause.site);
        let own = chain.iter().position(|link| link.party == cause.party)?;
        let caller = chain.get(own + 1).filter(|link| link.is_direct)?.party;
        (!culprits.is_main(caller)).then_some((caller, chain.len() > own + 2))
    };
    let callers: Vec<Option<(Party, bool)>> = causes.iter().map(caller).collect();
    let tables = &culprits.model.tables;
    let zone = |cause: &Cause| Party::Zone(tables.zone_name_id(tables.sites[cause.site].zone));
    let pairs = || {
        let all = (0..causes.len()).flat_map(|a| (0..causes.len()).map(move |b| (a, b)));
        all.filter(|&(a, b)| a != b && causes[a].overlaps(&causes[b]))
    };
    let under_one_that_grows = |(outer, inner): (usize, usize)| {
        let (caller, callee) = (&causes[outer], &causes[inner]);
        let is_only_one_in_zone = || {
            let in_zone =
                |other: &&Cause| other.party != callee.party && zone(other) == callee.party;
            zone(caller) == callee.party && causes.iter().filter(in_zone).count() == 1
        };
        match callers[inner].is_some_and(|own| caller.has(own.0)) {
            // What a task is given comes from the function that spawns it.
            true if callee.is_task => (!caller.is_task && caller.bytes() < callee.bytes())
                .then_some((inner, outer, callee.party)),
            is_called => {
                (is_called || is_only_one_in_zone()).then_some((outer, inner, caller.party))
            }
        }
    };
    // A thread's outermost function is only a loop, as `main` is.
    let side_by_side = |(a, b): (usize, usize)| {
        let (first, second) = (&causes[a], &causes[b]);
        let party = match (first.party, second.party, callers[a]) {
            (Party::Library(_), Party::Library(_), _) => first.party,
            (.., Some((caller, true)))
                if callers[a] == callers[b] && first.grows_itself() && second.grows_itself() =>
            {
                caller
            }
            _ => return None,
        };
        (!first.is_task && !second.is_task && first.keeps_pace_with(second))
            .then_some((a, b, party))
    };
    pairs()
        .find_map(under_one_that_grows)
        .or_else(|| pairs().find_map(side_by_side))
}
