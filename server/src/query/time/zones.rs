//! Zone statistics.

use super::TimeData;
use super::walk::Part;
use super::wildcard::Wildcard;
use crate::model::time::totals::{ZoneSum, ZoneSums};
use crate::model::time::{Interval, rows};
use heapline_proto::v1::{ZoneLabel, ZoneStatistics, ZoneTable, ZonesQuery};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::io;

struct NamedSum {
    label: ZoneLabel,
    sum: ZoneSum,
    open: u64,
}

impl TimeData<'_> {
    pub fn zones(&self, range: Interval, query: &ZonesQuery) -> io::Result<ZoneTable> {
        let lanes = &self.model.lanes;
        let (mut sums, thinned) =
            self.collect(range, false, |sums: &mut ZoneSums, part| match part {
                Part::Summary(summary) => summary
                    .totals
                    .iter()
                    .for_each(|totals| sums.add_stored(totals)),
                Part::Snapshot(snapshot) => {
                    for lane in &snapshot.lanes {
                        let number = lanes.number(lane);
                        let zones =
                            rows::zones(&lane.zones).filter(|zone| range.contains(zone.start_ns));
                        zones.for_each(|zone| sums.add(number, zone));
                    }
                }
                Part::Series(_) | Part::Thinned { .. } => {}
            })?;
        let mut open = FxHashMap::<u32, u64>::default();
        for lane in self.open_lanes() {
            for zone in rows::zones(&lane.open_zones).filter(|zone| range.contains(zone.start_ns)) {
                sums.add(lanes.number(lane), zone);
                *open.entry(zone.descriptor).or_default() += 1;
            }
        }

        let mut named = self.by_name(sums, &open);
        let names = named.len() as u32;
        let filter = Wildcard::new(&query.filter);
        named.retain(|named| filter.matches(&named.label.name));
        let matching = named.len() as u32;
        named.sort_by_key(|named| Reverse(named.sum.durations.total_ns));
        if query.limit > 0 {
            named.truncate(query.limit as usize);
        }
        let zones = named
            .into_iter()
            .map(|named| self.statistics(named))
            .collect();
        Ok(ZoneTable {
            zones,
            matching,
            names,
            thinned,
            estimated: self.estimated,
        })
    }

    /// Sorted by name.
    fn by_name(&self, sums: ZoneSums, open: &FxHashMap<u32, u64>) -> Vec<NamedSum> {
        let named = sums.0.into_iter().map(|(zone, sum)| NamedSum {
            label: self.zone_label(zone),
            sum,
            open: open.get(&zone).copied().unwrap_or(0),
        });
        let mut named: Vec<_> = named.collect();
        let weight = |named: &NamedSum| (Reverse(named.sum.durations.total_ns), named.label.zone);
        named.sort_unstable_by(|a, b| {
            a.label
                .name
                .cmp(&b.label.name)
                .then(weight(a).cmp(&weight(b)))
        });
        named.dedup_by(|next, kept| {
            let same = next.label.name == kept.label.name;
            if same {
                kept.sum.absorb(std::mem::take(&mut next.sum));
                kept.open += next.open;
            }
            same
        });
        named
    }

    fn statistics(
        &self,
        NamedSum {
            label,
            mut sum,
            open,
        }: NamedSum,
    ) -> ZoneStatistics {
        let quantiles = sum.durations.quantiles();
        ZoneStatistics {
            name: label.name,
            file: label.file,
            line: label.line,
            colour: label.colour,
            gc_pause: label.gc_pause,
            count: sum.durations.count,
            open,
            total_ns: sum.durations.total_ns,
            self_ns: sum.self_ns,
            median_ns: quantiles.median_ns,
            p99_ns: quantiles.p99_ns,
            max_ns: sum.durations.max_ns,
            approximate: quantiles.approximate,
            allocations: self.zone_allocations.then_some(sum.allocations),
            allocated_bytes: self.zone_allocations.then_some(sum.allocated_bytes),
            longest_lane: sum.longest.0.0,
            longest_start_ns: sum.longest.1,
        }
    }
}
