//! Finds the leaks that a baseline does not have, though lines have moved and functions have been renamed.
//!
//! Each leak is paired with at most one of the baseline's, so a fixed leak pays for no new one.

use crate::model::Model;
use crate::model::program::identity::{Likeness, Namesakes, join_keys};
use crate::model::program::{Role, SiteId, StackId};
use crate::query::heap::Amount;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// Without gaining a block, a leak may grow by this much: a path or a process id is longer in one run than in another.
const SLACK_BYTES: i64 = 256;
/// A pool may need this many more blocks in one run than in another.
const FEW_BLOCKS: i64 = 8;
/// A leak looks at only so many of the baseline's on each side of its own size.
const MOST_CANDIDATES: usize = 32;

/// What one stack has leaked, with the keys by which it can be recognised, from the strictest on.
struct Leak {
    stack: StackId,
    amount: Amount,
    lines: u64,
    functions: u64,
    blamed: u64,
    origin: u64,
    /// The functions that have names, innermost first.
    path: Vec<u64>,
}

impl Leak {
    fn block_size(&self) -> i64 {
        self.amount.bytes / self.amount.blocks.max(1)
    }
}

pub(super) struct Regression {
    pub stack: StackId,
    pub before: Amount,
    pub after: Amount,
}

pub(super) type Side<'a> = (&'a Model, &'a [(SiteId, Amount)]);

/// `percent` is how far each leak may grow. The largest growth comes first.
pub(super) fn regressions(base: Side, run: Side, percent: f64) -> Vec<Regression> {
    let namesakes = Namesakes::in_any_of([base.0, run.0]);
    let [before, after] = [base, run].map(|side| leaks_of(side, &namesakes));
    compare(&before, &after, Tolerance(percent / 100.0))
}

fn leaks_of((model, sites): Side, namesakes: &Namesakes) -> Vec<Leak> {
    let (Model { tables, code, .. }, blame) = (model, model.blame());
    let mut known = vec![None; code.functions.len()];
    let mut key_of =
        |id: u32| *known[id as usize].get_or_insert_with(|| namesakes.function_key(code, id));
    let mut leaks = BTreeMap::<u64, Leak>::new();
    model.with_stack_keys(Likeness::Functions(namesakes.clone()), |keys| {
        for &(site, amount) in sites.iter().filter(|site| site.1.bytes > 0) {
            let stack = tables.sites[site].stack;
            let (functions, blamed) = (keys.key(model, stack), blame.frame(stack).function);
            let mut leak = Leak {
                stack,
                amount: Amount::default(),
                lines: functions,
                functions,
                blamed: key_of(blamed),
                origin: blame.origin(stack).map_or(functions, &mut key_of),
                path: Vec::new(),
            };
            for location in tables.locations_of(stack) {
                for frame in code
                    .frames_at(location)
                    .iter()
                    .filter(|frame| frame.role == Role::Application)
                {
                    let place = match frame.line {
                        0 => tables.locations[location as usize].address,
                        line => line.into(),
                    };
                    leak.lines = join_keys(leak.lines, place);
                    if code.is_named(location) {
                        leak.path.push(key_of(frame.function));
                    } else if frame.function == blamed {
                        // An address is another in each build.
                        leak.blamed = 0;
                    }
                }
            }
            leaks.entry(leak.lines).or_insert(leak).amount += amount;
        }
    });
    let mut leaks = Vec::from_iter(leaks.into_values());
    leaks.sort_by_key(|leak| -leak.amount.bytes);
    leaks
}

#[derive(Clone, Copy)]
struct Tolerance(f64);

impl Tolerance {
    fn allows(self, before: Amount, after: Amount) -> bool {
        let raised = |figure: i64| figure.saturating_add((figure as f64 * self.0) as i64);
        let slack = match 0 < after.blocks && after.blocks <= before.blocks {
            true => SLACK_BYTES,
            false => 0,
        };
        after.bytes <= raised(before.bytes).max(before.bytes.saturating_add(slack))
            && after.blocks <= raised(before.blocks)
    }

    fn are_alike(self, a: Amount, b: Amount) -> bool {
        self.allows(a, b) && self.allows(b, a)
    }
}

/// What two leaks must share, and what else must hold of them, to be the same.
type Rule<'a> = (fn(&Leak) -> u64, &'a dyn Fn(&Leak, &Leak) -> bool);

fn compare(before: &[Leak], after: &[Leak], tolerance: Tolerance) -> Vec<Regression> {
    let alike = |a: &Leak, b: &Leak| tolerance.are_alike(a.amount, b.amount);
    let equal = |a: &Leak, b: &Leak| a.amount == b.amount;
    let rules: [Rule; 8] = [
        (|leak| leak.lines, &equal),
        // An edit has moved its lines, perhaps to those of another.
        (|leak| leak.functions, &equal),
        (|leak| leak.lines, &alike),
        (|leak| leak.functions, &alike),
        (|leak| leak.lines, &|_, _| true),
        (|leak| leak.functions, &|a, b| {
            let [a_size, b_size] = [a, b].map(Leak::block_size);
            a.amount.blocks == b.amount.blocks || a_size.max(b_size) / 2 <= a_size.min(b_size)
        }),
        // A caller has been renamed, or another came first.
        (|leak| leak.blamed, &alike),
        // The compiler has inlined otherwise, or made a call a jump.
        (|_| 0, &|a, b| {
            equal(a, b) && (is_part(&a.path, &b.path) || is_part(&b.path, &a.path))
        }),
    ];
    let (mut partners, mut is_taken) = (vec![None; after.len()], vec![false; before.len()]);
    for (key, fits) in rules {
        let free = before.iter().enumerate().filter(|&(at, _)| !is_taken[at]);
        let mut free =
            BTreeSet::from_iter(free.map(|(at, leak)| (key(leak), leak.amount.bytes, at)));
        for (leak, partner) in after
            .iter()
            .zip(&mut partners)
            .filter(|pair| pair.1.is_none())
        {
            let own = (key(leak), leak.amount.bytes, 0);
            let larger = free.range(own..=(own.0, i64::MAX, 0)).take(MOST_CANDIDATES);
            let smaller = free.range((own.0, 0, 0)..own).rev().take(MOST_CANDIDATES);
            let nearest = (larger.chain(smaller).copied())
                .filter(|&(.., at)| fits(&before[at], leak))
                .min_by_key(|&(_, bytes, _)| bytes.abs_diff(own.1));
            if let Some(found @ (.., at)) = nearest {
                free.remove(&found);
                (*partner, is_taken[at]) = (Some(at), true);
            }
        }
    }

    let paired = after.iter().zip(partners).map(|(leak, partner)| {
        let earlier = partner.map_or_else(Amount::default, |at| before[at].amount);
        (leak, earlier, leak.amount)
    });
    let gone = before
        .iter()
        .zip(is_taken)
        .filter(|(_, is_taken)| !is_taken);
    let gone = gone.map(|(leak, _)| (leak, leak.amount, Amount::default()));
    let mut changes = Vec::from_iter(
        paired
            .chain(gone)
            .filter(|(_, before, after)| before != after),
    );
    let keys: [fn(&Leak) -> u64; 3] = [
        |leak| leak.origin,
        |leak| leak.functions,
        |leak| leak.blamed,
    ];
    for key in keys {
        let mut groups = FxHashMap::<u64, Shift>::default();
        for &(leak, before, after) in &changes {
            groups
                .entry(key(leak))
                .or_default()
                .add(before, after, tolerance);
        }
        changes.retain(|(leak, ..)| !groups[&key(leak)].is_chance(tolerance));
    }
    changes.retain(|&(_, before, after)| !tolerance.allows(before, after));
    changes.sort_by_key(|(_, before, after)| after.bytes - before.bytes);
    let mut pools = Pools::of(before, tolerance);
    changes.retain(|&(leak, before, after)| !pools.absorb(leak, after.less(before)));
    changes.reverse();
    let regression = |(leak, before, after): (&Leak, _, _)| Regression {
        stack: leak.stack,
        before,
        after,
    };
    changes.into_iter().map(regression).collect()
}

/// The changes among the stacks of one function. Which of its callers makes a pool or a table grow may be chance.
#[derive(Default)]
struct Shift {
    before: Amount,
    after: Amount,
    /// By those that are over their tolerance.
    gained_bytes: i64,
    lost_bytes: i64,
}

impl Shift {
    fn add(&mut self, before: Amount, after: Amount, tolerance: Tolerance) {
        self.before += before;
        self.after += after;
        let change = after.bytes - before.bytes;
        if change < 0 {
            self.lost_bytes = self.lost_bytes.saturating_sub(change);
        } else if !tolerance.allows(before, after) {
            self.gained_bytes = self.gained_bytes.saturating_add(change);
        }
    }

    fn is_chance(&self, tolerance: Tolerance) -> bool {
        tolerance.are_alike(self.before, self.after)
            && self.lost_bytes > 0
            && self.gained_bytes as f64 <= self.lost_bytes as f64 * (1.0 + tolerance.0)
    }
}

/// The functions that leak under several stacks of the baseline, as an interpreter's pools do.
struct Pools {
    /// By origin: how many stacks it has, and its largest blocks.
    known: FxHashMap<u64, (usize, i64)>,
    /// What is left of the tolerance on the total.
    room_bytes: i64,
}

impl Pools {
    fn of(baseline: &[Leak], tolerance: Tolerance) -> Self {
        let (mut known, mut total) = (FxHashMap::default(), Amount::default());
        for leak in baseline {
            let (stacks, size) = known.entry(leak.origin).or_insert((0, 0));
            (*stacks, *size) = (*stacks + 1, leak.block_size().max(*size));
            total += leak.amount;
        }
        let room_bytes = (total.bytes as f64 * tolerance.0) as i64;
        Self { known, room_bytes }
    }

    /// Whether the gain is only a few more blocks of such a function, for which there is room.
    fn absorb(&mut self, leak: &Leak, gain: Amount) -> bool {
        let (stacks, size) = self.known.get(&leak.origin).copied().unwrap_or_default();
        let is_usual = stacks > 1
            && gain.blocks <= FEW_BLOCKS
            && gain.bytes / gain.blocks.max(1) / 2 <= size
            && gain.bytes <= self.room_bytes;
        self.room_bytes -= if is_usual { gain.bytes.max(0) } else { 0 };
        is_usual
    }
}

/// Whether `whole` has all of `part` in the same order.
fn is_part(part: &[u64], whole: &[u64]) -> bool {
    let mut rest = whole.iter();
    part.iter()
        .all(|function| rest.any(|other| other == function))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::program::identity::key_of;

    /// Takes leaks such as `main>load:12 3x64`: three blocks of 64 bytes, from line 12.
    fn grown(before: &str, after: &str, percent: f64) -> Vec<String> {
        let leak = |(stack, text): (u32, &str)| {
            let (place, figures) = text.trim().split_once(' ').unwrap();
            let (blocks, size) = figures.split_once('x').unwrap();
            let [blocks, size] = [blocks, size].map(|figure| figure.parse::<i64>().unwrap());
            let functions = place.split(':').next().unwrap();
            let path = Vec::from_iter(functions.rsplit('>').map(key_of));
            Leak {
                stack: StackId(stack),
                amount: Amount {
                    bytes: blocks * size,
                    blocks,
                },
                lines: key_of(place),
                functions: key_of(functions),
                blamed: path[0],
                origin: path[0],
                path,
            }
        };
        let leaks = |text: &str| Vec::from_iter((0..).zip(text.split(',')).map(leak));
        let found = compare(&leaks(before), &leaks(after), Tolerance(percent / 100.0));
        let texts = Vec::from_iter(after.split(',').map(str::trim));
        Vec::from_iter(
            found
                .iter()
                .map(|found| texts[found.stack.0 as usize].to_owned()),
        )
    }

    #[test]
    fn the_same_leaks_are_recognised_in_another_build() {
        for (before, after) in [
            ("m>a:1 9x64, m>a:2 1x8", "m>a:2 9x64, m>a:3 1x8"),
            ("m>a:1 900x64", "m>a:7 10x70"),
            ("m>old>a:1 9x64", "m>new>a:1 9x64"),
            ("m>a>b:1 9x64", "m>a:5 9x64"),
            ("m>a:1 2x64", "m>a:1 1x64, m>a:2 1x64"),
            ("m>path:1 1x20", "m>path:1 1x90"),
            (
                "m>x>pool:1 3x4096, m>y>pool:1 1x4096",
                "m>x>pool:1 2x4096, m>y>pool:1 2x4096",
            ),
        ] {
            assert_eq!(grown(before, after, 0.0), [""; 0], "{before} to {after}");
        }
    }

    #[test]
    fn a_few_more_blocks_of_a_pool_draw_on_the_totals_tolerance() {
        let known = "m>x>pool:1 30x4096, m>y>pool:1 90x4096";
        let over = |more: &str, percent| grown(known, &format!("{known}, {more}"), percent).len();
        assert_eq!(over("m>z>pool:1 2x4096", 5.0), 0);
        assert_eq!(over("m>z>pool:1 2x4096", 1.0), 1);
        assert_eq!(over("m>z>pool:1 9x64", 5.0), 1);
        assert_eq!(over("m>z>other:1 1x64", 5.0), 1);
    }

    #[test]
    fn whatever_moves_or_is_fixed_only_the_new_leak_is_found() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (mut before, mut after, moved) = (Vec::new(), Vec::new(), random.u32(..4));
            for line in 0..random.u32(1..20) {
                let path = format!("m>c{}>f{}", random.u8(..3), random.u8(..3));
                let figures = format!("{}x{}", random.u32(1..500), 8 << random.u8(..6));
                before.push(format!("{path}:{line} {figures}"));
                after.extend(
                    (random.u8(..4) > 0).then(|| format!("{path}:{} {figures}", line + moved)),
                );
            }
            let new = format!("m>c0>new:3 {}x24", random.u32(1..200));
            after.insert(random.usize(..=after.len()), new.clone());
            let percent = f64::from(random.u8(..10));
            assert_eq!(
                grown(&before.join(","), &after.join(","), percent),
                [new],
                "{before:?}"
            );
        }
    }

    #[test]
    fn a_new_leak_is_paid_for_by_no_other() {
        for (before, others, new) in [
            ("m>a:1 90000x64", "m>a:1 90000x64,", "m>b:2 100x64"),
            ("m>a:1 90000x64", "m>a:2 91000x64,", "m>a:1 100x16"),
            ("m>a:1 90000x64", "", "m>b:1 100x64"),
            ("m>a:1 100x64", "", "m>b:1 100x64"),
            ("m>a:1 1x900000", "", "m>a:2 100x64"),
            ("m>a>new:1 9000x64", "", "m>b>new:1 100x64"),
            (
                "m>a>new:1 90000x64, m>c>new:1 200x64",
                "m>a>new:1 90000x64,",
                "m>b>new:1 100x64",
            ),
            ("m>a:1 1x1000", "", "m>a:1 1x2000"),
            ("m>a:1 100x64", "", "m>a:1 106x64"),
        ] {
            assert_eq!(
                grown(before, &format!("{others}{new}"), 5.0),
                [new],
                "{before}"
            );
        }
    }
}
