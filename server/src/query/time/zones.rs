//! Zone statistics.

use super::TimeData;
use super::walk::Part;
use crate::model::time::totals::{ZoneSum, ZoneSums};
use crate::model::time::{Interval, rows};
use crate::query::search::Search;
use crate::query::table::{self, Page};
use heapline_proto::v1::{ZoneLabel, ZoneStatistics, ZoneTable, ZonesQuery};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::io;

/// The zones of one descriptor. Those of one name share a row.
struct Member {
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

        let member = |(zone, sum)| Member {
            label: self.zone_label(zone),
            sum,
            open: open.get(&zone).copied().unwrap_or(0),
        };
        let mut members: Vec<Member> = sums.0.into_iter().map(member).collect();
        // The descriptor with the most time describes its row.
        members.sort_unstable_by_key(|member| {
            (Reverse(member.sum.durations.total_ns), member.label.zone)
        });
        let mut rows = table::rows(
            &mut members,
            |member| &member.label.name,
            |member| member.sum.durations.total_ns.cast_signed(),
        );
        let (names, filter) = (rows.len() as u32, Search::new(&query.filter));
        rows.retain(|row| filter.matches_zone(&row.members[0].label));
        let matching = rows.len() as u32;
        let page = Page {
            offset: 0,
            limit: if query.limit == 0 {
                u32::MAX
            } else {
                query.limit
            },
        };
        page.keep(&mut rows, |a, b| {
            b.value
                .cmp(&a.value)
                .then_with(|| a.members[0].label.name.cmp(&b.members[0].label.name))
        });
        let zones = rows
            .iter()
            .map(|row| self.statistics(row.members))
            .collect();
        Ok(ZoneTable {
            zones,
            matching,
            names,
            thinned,
            estimated: self.estimated,
            coverage: None,
        })
    }

    fn statistics(&self, members: &[Member]) -> ZoneStatistics {
        let (label, open) = (
            members[0].label.clone(),
            members.iter().map(|member| member.open).sum(),
        );
        let mut sum = ZoneSum::default();
        members.iter().for_each(|member| sum.absorb(&member.sum));
        let quantiles = sum.durations.quantiles();
        ZoneStatistics {
            name: label.name,
            short_name: label.short_name,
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
            spans: None,
        }
    }
}
