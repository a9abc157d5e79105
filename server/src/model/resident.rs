//! The readings of the resident set, and the censuses of a process tree.

use super::check::{self, BadRecord};
use super::program::Tables;
use heapline_proto::v1::{Census, ResidentReading};
use std::sync::Arc;

const MAX_KEPT: usize = 400;
const MAX_ROWS: usize = 1024;
const MAX_PROCESSES: usize = 1 << 16;
const MAX_TITLE_BYTES: usize = 1024;
/// No machine has this much, and sums of such figures cannot overflow.
const MAX_BYTES: u64 = 1 << 52;

/// The memory of some processes at one moment.
pub trait Moment: Clone {
    fn time_ns(&self) -> u64;
    fn total_bytes(&self) -> u64;
    fn check(&self, tables: &Tables) -> Result<(), BadRecord>;
}

/// A bounded choice of moments, in time order: the first, the highest and the last, and the recent ones more densely.
#[derive(Clone, Default)]
pub struct Moments<T> {
    kept: Vec<Arc<T>>,
    highest: usize,
}

impl<T: Moment> Moments<T> {
    pub fn all(&self) -> &[Arc<T>] {
        &self.kept
    }

    pub fn latest(&self) -> Option<&T> {
        self.kept.last().map(|moment| &**moment)
    }

    pub fn highest(&self) -> Option<&T> {
        self.kept.get(self.highest).map(|moment| &**moment)
    }

    /// The last one up to this time.
    pub fn at(&self, time_ns: u64) -> Option<&T> {
        let count = self
            .kept
            .partition_point(|moment| moment.time_ns() <= time_ns);
        Some(&self.kept[count.checked_sub(1)?])
    }

    /// Whether some may have been dropped.
    pub fn is_thinned(&self) -> bool {
        self.kept.len() == MAX_KEPT
    }

    /// Takes one that has been checked, unless it is not the newest.
    pub(crate) fn add(&mut self, moment: &T) {
        if self
            .latest()
            .is_some_and(|latest| latest.time_ns() >= moment.time_ns())
        {
            return;
        }
        if self
            .highest()
            .is_some_and(|highest| highest.total_bytes() < moment.total_bytes())
        {
            self.highest = self.kept.len();
        }
        self.kept.push(Arc::new(moment.clone()));
        if self.kept.len() > MAX_KEPT {
            let (time, now) = (
                |index: usize| self.kept[index].time_ns() as f64,
                moment.time_ns() as f64,
            );
            // The hole that it would leave, against its age.
            let loss = |&index: &usize| {
                (time(index + 1) - time(index - 1)) / (now - time(index) + now / 16.0)
            };
            let spare = (1..MAX_KEPT).filter(|&index| index != self.highest);
            let dropped = spare
                .min_by(|a, b| loss(a).total_cmp(&loss(b)))
                .unwrap_or(1);
            self.kept.remove(dropped);
            self.highest -= usize::from(dropped < self.highest);
        }
    }

    pub(crate) fn to_stored(&self) -> Vec<T> {
        self.kept.iter().map(|moment| T::clone(moment)).collect()
    }

    pub(super) fn restore(&mut self, stored: &[T], tables: &Tables) -> Result<(), BadRecord> {
        stored
            .iter()
            .try_for_each(|moment| moment.check(tables).map(|()| self.add(moment)))
    }
}

impl Moment for ResidentReading {
    fn time_ns(&self) -> u64 {
        self.time_ns
    }

    fn total_bytes(&self) -> u64 {
        self.bytes.iter().sum()
    }

    fn check(&self, tables: &Tables) -> Result<(), BadRecord> {
        let Self {
            bytes,
            kind,
            site,
            name,
            pin_site,
            pin_page_bytes,
            pin_blocks,
            pin_live_bytes,
            ..
        } = self;
        check::keyed_rows(
            "resident parts",
            &[bytes.len(), kind.len(), site.len(), name.len()],
        )?;
        check::keyed_rows(
            "pins",
            &[
                pin_site.len(),
                pin_page_bytes.len(),
                pin_blocks.len(),
                pin_live_bytes.len(),
            ],
        )?;
        within(
            "rows of a resident set",
            bytes.len().max(pin_site.len()),
            MAX_ROWS,
        )?;
        within("bytes of a title", self.title.len(), MAX_TITLE_BYTES)?;
        summable(bytes)?;
        site.iter()
            .chain(pin_site)
            .try_for_each(|&id| check::defined("site", id, tables.sites.len()))?;
        name.iter()
            .try_for_each(|&id| check::defined("name", id, tables.names.len()))
    }
}

impl Moment for Census {
    fn time_ns(&self) -> u64 {
        self.time_ns
    }

    fn total_bytes(&self) -> u64 {
        self.share_bytes.iter().sum()
    }

    fn check(&self, _: &Tables) -> Result<(), BadRecord> {
        let Self {
            process_id,
            resident_bytes,
            share_bytes,
            ..
        } = self;
        check::keyed_rows(
            "a census",
            &[process_id.len(), resident_bytes.len(), share_bytes.len()],
        )?;
        within("processes of a tree", process_id.len(), MAX_PROCESSES)?;
        summable(resident_bytes).and(summable(share_bytes))
    }
}

fn within(what: &'static str, count: usize, limit: usize) -> Result<(), BadRecord> {
    if count <= limit {
        Ok(())
    } else {
        Err(BadRecord::Limit(what, limit))
    }
}

fn summable(bytes: &[u64]) -> Result<(), BadRecord> {
    let sum = bytes.iter().copied().fold(0, u64::saturating_add);
    if sum <= MAX_BYTES {
        Ok(())
    } else {
        Err(BadRecord::Limit("resident bytes", MAX_BYTES as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_its_ends_its_highest_and_no_wide_hole() {
        let mut moments = Moments::default();
        for time_ns in 1..=5000 {
            let bytes = vec![if time_ns == 777 { 9 } else { time_ns % 7 }];
            moments.add(&ResidentReading {
                time_ns,
                bytes,
                ..ResidentReading::default()
            });
        }
        let times = Vec::from_iter(moments.all().iter().map(|moment| moment.time_ns));
        assert_eq!(
            (times.len(), times[0], times[MAX_KEPT - 1]),
            (MAX_KEPT, 1, 5000)
        );
        assert_eq!(moments.highest().unwrap().time_ns, 777);
        assert!(times.windows(2).all(|pair| pair[1] - pair[0] <= 64));
    }
}
