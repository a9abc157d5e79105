//! Sums processes' rollups by site, and names the sites.

use super::clickhouse::{ClickHouse, MAX_LISTED_IN_QUERY, literal, wide};
use super::summary::{FleetTotals, Place, Process};
use anyhow::Result;
use serde::Deserialize;
use std::collections::{HashMap, HashSet};

pub(super) struct SiteSums<'a> {
    pub node: &'a ClickHouse,
    pub app: &'a str,
}

impl SiteSums<'_> {
    /// The processes must all be running, or all have ended.
    pub fn of(&self, processes: &[&Process]) -> Result<HashMap<u64, FleetTotals>> {
        #[derive(Deserialize)]
        struct Row {
            #[serde(deserialize_with = "wide")]
            site: u64,
            #[serde(flatten)]
            totals: FleetTotals,
        }
        let running = u8::from(processes.iter().any(|process| process.running));
        let [allocations, bytes, samples] = ["allocations", "allocated_bytes", "cpu_samples"]
            .map(|column| format!("sum({column} * 1000 / greatest(interval_ms, 1)) * {running}"));
        let mut sums = HashMap::<u64, FleetTotals>::new();
        for some in processes.chunks(MAX_LISTED_IN_QUERY) {
            // FINAL leaves one of each row that was sent twice.
            let rows: Vec<Row> = self.node.select(&format!(
                "SELECT site, count() AS processes, sum(live_bytes) AS bytes, sum(live_blocks) AS blocks, \
                 max(live_bytes) AS max_live_bytes, {allocations} AS allocations_per_second, \
                 {bytes} AS bytes_per_second, {samples} AS cpu_samples_per_second \
                 FROM {} FINAL WHERE {} GROUP BY site",
                self.node.table("sites"),
                self.rollups_of(some),
            ))?;
            for Row { site, totals } in rows {
                let sum = sums.entry(site).or_default();
                sum.processes += totals.processes;
                sum.live_bytes = sum.live_bytes.wrapping_add(totals.live_bytes);
                sum.live_blocks = sum.live_blocks.wrapping_add(totals.live_blocks);
                sum.max_live_bytes = sum.max_live_bytes.max(totals.max_live_bytes);
                sum.allocations_per_second += totals.allocations_per_second;
                sum.bytes_per_second += totals.bytes_per_second;
                sum.cpu_samples_per_second += totals.cpu_samples_per_second;
            }
        }
        Ok(sums)
    }

    /// Leaves out those whose sites are still on their way, as they may be to a replica or a shard that was down.
    pub fn arrived<'a>(&self, processes: &[&'a Process]) -> Result<Vec<&'a Process>> {
        #[derive(Deserialize)]
        struct Row {
            run: String,
        }
        let mut runs = HashSet::new();
        for some in processes.chunks(MAX_LISTED_IN_QUERY) {
            let rows: Vec<Row> = self.node.select(&format!(
                "SELECT DISTINCT run FROM {} WHERE {}",
                self.node.table("sites"),
                self.rollups_of(some),
            ))?;
            runs.extend(rows.into_iter().map(|row| row.run));
        }
        let is_whole = |process: &&Process| process.live_bytes == 0 || runs.contains(&process.run);
        Ok(processes.iter().copied().filter(is_whole).collect())
    }

    /// The first `limit` sites by descending weight, with their stacks.
    pub fn heaviest<T>(
        &self,
        sites: impl IntoIterator<Item = (u64, T)>,
        weight: impl Fn(&T) -> f64,
        limit: usize,
    ) -> Result<impl Iterator<Item = (Place, T)>> {
        #[derive(Deserialize)]
        struct Stack {
            #[serde(deserialize_with = "wide")]
            site: u64,
            names: Vec<String>,
        }
        let mut sites = Vec::from_iter(sites);
        sites.sort_by(|a, b| weight(&b.1).total_cmp(&weight(&a.1)).then(a.0.cmp(&b.0)));
        sites.truncate(limit);
        let mut stacks = HashMap::new();
        for some in sites.chunks(MAX_LISTED_IN_QUERY) {
            let keys: Vec<_> = some.iter().map(|(site, _)| site.to_string()).collect();
            let rows: Vec<Stack> = self.node.select(&format!(
                "SELECT site, any(frames) AS names FROM {} WHERE site IN ({}) GROUP BY site",
                self.node.table("stacks"),
                keys.join(", "),
            ))?;
            stacks.extend(rows.into_iter().map(|row| (row.site, row.names)));
        }
        Ok(sites.into_iter().map(move |(site, figures)| {
            let frames = stacks.remove(&site);
            let place = Place {
                key: format!("{site:016x}"),
                frames: frames.unwrap_or_else(|| vec!["[stack not yet stored]".into()]),
            };
            (place, figures)
        }))
    }

    fn rollups_of(&self, processes: &[&Process]) -> String {
        let oldest = processes.iter().map(|process| process.rollup).min();
        let rollups: Vec<_> = (processes.iter())
            .map(|process| format!("({}, '{}')", process.rollup, process.run))
            .collect();
        format!(
            "app = {} AND rollup >= {} AND (rollup, run) IN ({})",
            literal(self.app),
            oldest.unwrap_or(0),
            rollups.join(", "),
        )
    }
}
