//! Asks ClickHouse about a fleet.
//!
//! A first query picks each process's latest rollup and the later ones name those, so the figures of an
//! answer agree with each other although new rollups keep arriving.

use super::clickhouse::{ClickHouse, literal};
use super::question::{Order, Question};
use super::schema::PARTIAL_HEAP;
use super::summary::{
    App, Difference, FleetSite, FleetTotals, Means, Place, Point, Process, SiteChange, Summary,
    Version,
};
use super::survey::Survey;
use super::{outliers, unix_now};
use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// A process whose server has written nothing for this long is taken to have gone.
const SILENCE_S: u64 = 90;

const MAX_PROCESSES: usize = 100_000;
const MAX_LISTED: usize = 50;
const MAX_LABEL_VALUES: usize = 200;
const HISTORY_POINTS: u64 = 120;
const MIN_STEP_S: u64 = 10;

pub struct Store(ClickHouse);

/// The columns are named apart from the table's, since an alias would hide them.
#[derive(Deserialize)]
struct Latest {
    run: String,
    number: u64,
    /// Version, host, process id, label names, label values and server.
    who: (String, String, u32, Vec<String>, Vec<String>, String),
    /// Connected, sampled, uptime and live bytes.
    how: (u8, u8, u64, i64),
}

#[derive(Deserialize)]
struct BySite<T> {
    site: u64,
    #[serde(flatten)]
    figures: T,
}

impl Store {
    pub fn new(node: ClickHouse) -> Self {
        Self(node)
    }

    /// Those with a rollup in the last `last_s` seconds, the one with most processes first.
    pub fn apps(&self, last_s: u64) -> Result<Vec<App>> {
        if Survey::take(&self.0)?.version == 0 {
            return Ok(Vec::new());
        }
        self.0.select(&format!(
            "SELECT app AS name, uniqExact(run) AS processes FROM {} WHERE {} \
             GROUP BY app ORDER BY processes DESC, name LIMIT 1000",
            self.0.table("processes"),
            since(last_s),
        ))
    }

    pub fn summary(&self, question: &Question) -> Result<Summary> {
        question.check()?;
        if Survey::take(&self.0)?.version == 0 {
            return Ok(Summary {
                app: question.app.clone(),
                ..Summary::default()
            });
        }
        let mut all = self.latest(question)?;
        outliers::mark(&mut all);
        all.sort_by_key(|process| Reverse(process.live_bytes));
        let of = |version: Option<&String>| -> Vec<&Process> {
            all.iter()
                .filter(|process| version.is_none_or(|version| process.version == *version))
                .collect()
        };
        let chosen = of(question.version.as_ref());
        let mut outliers: Vec<_> = chosen
            .iter()
            .copied()
            .filter(|process| process.outlier)
            .collect();
        outliers
            .sort_by_key(|process| process.median_live_bytes.saturating_sub(process.live_bytes));
        let listed = |processes: &[&Process]| {
            processes
                .iter()
                .take(MAX_LISTED)
                .map(|&process| process.clone())
                .collect()
        };
        let difference = question.base.as_ref().zip(question.version.as_ref());
        let difference = difference.map(|(base, version)| {
            self.difference(question, (base, &of(Some(base))), (version, &chosen))
        });
        Ok(Summary {
            app: question.app.clone(),
            processes: chosen.len() as u64,
            running: chosen.iter().filter(|process| process.running).count() as u64,
            live_bytes: total("", &chosen).live_bytes,
            estimated: chosen.iter().any(|process| process.sampled),
            partial: (chosen.iter())
                .filter(|process| process.labels.contains_key(PARTIAL_HEAP))
                .count() as u64,
            sites: self.sites(question, &chosen)?,
            outliers: listed(&outliers),
            largest: listed(&chosen),
            versions: versions(&all),
            labels: labels(&all),
            history: self.history(question)?,
            difference: difference.transpose()?,
        })
    }

    fn latest(&self, question: &Question) -> Result<Vec<Process>> {
        let rows: Vec<Latest> = self.0.select(&format!(
            "SELECT run, max(rollup) AS number, \
             argMax((version, host, process_id, label_names, label_values, server), rollup) AS who, \
             argMax((connected, sampled, uptime_s, live_bytes), rollup) AS how \
             FROM {} WHERE {} GROUP BY run ORDER BY run LIMIT {}",
            self.0.table("processes"),
            process_filter(question),
            MAX_PROCESSES + 1,
        ))?;
        ensure!(
            rows.len() <= MAX_PROCESSES,
            "more than {MAX_PROCESSES} processes match; choose a shorter time or a label"
        );
        // The ids go back into SQL.
        let rows = rows
            .into_iter()
            .filter(|row| row.run.bytes().all(|byte| byte.is_ascii_hexdigit()));
        Ok(rows
            .map(Process::from)
            .filter(|process| process.running || !question.running)
            .collect())
    }

    fn sites(&self, question: &Question, processes: &[&Process]) -> Result<Vec<FleetSite>> {
        #[derive(Deserialize)]
        struct Sums {
            totals: (u64, i64, i64, i64),
            rates: (f64, f64, f64),
        }
        let rate = |column| format!("sum({column} * 1000 / greatest(interval_ms, 1) * connected)");
        let [allocations, bytes, samples] =
            ["allocations", "allocated_bytes", "cpu_samples"].map(rate);
        let order = match question.sort {
            Order::LiveBytes => "sum(live_bytes)",
            Order::Allocations => &allocations,
            Order::AllocatedBytes => &bytes,
            Order::CpuSamples => &samples,
        };
        let columns = format!(
            "(count(), sum(live_bytes), sum(live_blocks), max(live_bytes)) AS totals, ({allocations}, {bytes}, {samples}) AS rates"
        );
        let site = |(place, Sums { totals, rates })| {
            let (processes, live_bytes, live_blocks, max_live_bytes) = totals;
            let (allocations_per_second, bytes_per_second, cpu_samples_per_second) = rates;
            let totals = FleetTotals {
                processes,
                live_bytes,
                live_blocks,
                max_live_bytes,
                allocations_per_second,
                bytes_per_second,
                cpu_samples_per_second,
            };
            FleetSite { place, totals }
        };
        Ok(self
            .by_site(question, processes, &columns, order)?
            .into_iter()
            .map(site)
            .collect())
    }

    fn difference(
        &self,
        question: &Question,
        (base, base_processes): (&str, &[&Process]),
        (version, processes): (&str, &[&Process]),
    ) -> Result<Difference> {
        let mean = |version, count: usize| {
            format!(
                "sumIf(live_bytes, version = {}) / {count}",
                literal(version)
            )
        };
        let columns = format!(
            "{} AS base_mean_bytes, {} AS mean_bytes, mean_bytes - base_mean_bytes AS change_bytes",
            mean(base, base_processes.len()),
            mean(version, processes.len()),
        );
        let is_one_sided = base_processes.is_empty() || processes.is_empty();
        let both = if is_one_sided {
            Vec::new()
        } else {
            [base_processes, processes].concat()
        };
        let sites = self
            .by_site::<Means>(question, &both, &columns, "abs(change_bytes)")?
            .into_iter();
        Ok(Difference {
            base: total(base, base_processes),
            version: total(version, processes),
            sites: sites
                .filter(|(_, means)| means.change_bytes != 0.0)
                .map(|(place, means)| SiteChange { place, means })
                .collect(),
        })
    }

    /// Aggregates these processes' latest rollups by site, and names the first sites in descending `order`.
    fn by_site<T: DeserializeOwned>(
        &self,
        question: &Question,
        processes: &[&Process],
        columns: &str,
        order: &str,
    ) -> Result<Vec<(Place, T)>> {
        let Some(oldest) = processes.iter().map(|process| process.rollup).min() else {
            return Ok(Vec::new());
        };
        let rollups: Vec<_> = processes
            .iter()
            .map(|process| format!("({}, '{}')", process.rollup, process.run))
            .collect();
        // FINAL leaves one of each row that was sent twice.
        let rows: Vec<BySite<T>> = self.0.select(&format!(
            "SELECT site, {columns} FROM {} FINAL WHERE app = {} AND rollup >= {oldest} AND (rollup, run) IN ({}) \
             GROUP BY site ORDER BY {order} DESC, site LIMIT {}",
            self.0.table("sites"),
            literal(&question.app),
            rollups.join(", "),
            question.limit,
        ))?;
        let mut stacks = self.stacks(rows.iter().map(|row| row.site))?;
        let mut place = |site| Place {
            key: format!("{site:016x}"),
            frames: stacks
                .remove(&site)
                .unwrap_or_else(|| vec!["[stack not yet stored]".into()]),
        };
        Ok(rows
            .into_iter()
            .map(|row| (place(row.site), row.figures))
            .collect())
    }

    fn stacks(&self, sites: impl Iterator<Item = u64>) -> Result<HashMap<u64, Vec<String>>> {
        #[derive(Deserialize)]
        struct Stack {
            site: u64,
            names: Vec<String>,
        }
        let sites: Vec<_> = sites.map(|site| site.to_string()).collect();
        if sites.is_empty() {
            return Ok(HashMap::new());
        }
        let rows: Vec<Stack> = self.0.select(&format!(
            "SELECT site, any(frames) AS names FROM {} WHERE site IN ({}) GROUP BY site",
            self.0.table("stacks"),
            sites.join(", "),
        ))?;
        Ok(rows.into_iter().map(|row| (row.site, row.names)).collect())
    }

    fn history(&self, question: &Question) -> Result<Vec<Point>> {
        let step = (question.last_s.min(u32::MAX.into()) / HISTORY_POINTS)
            .next_multiple_of(MIN_STEP_S)
            .max(MIN_STEP_S);
        self.0.select(&format!(
            "SELECT version, intDiv(toUInt32(time), {step}) * {step} AS unix_s, \
             avg(live_bytes) AS mean_live_bytes, max(live_bytes) AS max_live_bytes \
             FROM {} FINAL WHERE {} GROUP BY version, unix_s ORDER BY unix_s, version LIMIT 20000",
            self.0.table("processes"),
            process_filter(question),
        ))
    }
}

impl From<Latest> for Process {
    fn from(
        Latest {
            run,
            number,
            who,
            how,
        }: Latest,
    ) -> Self {
        let (version, host, process_id, label_names, label_values, server) = who;
        let (connected, sampled, uptime_s, live_bytes) = how;
        let seen_unix_s = number / 1_000_000_000;
        Self {
            link: format!("{server}#v=1&run={run}"),
            run,
            host,
            process_id,
            version,
            labels: label_names.into_iter().zip(label_values).collect(),
            running: connected == 1 && seen_unix_s + SILENCE_S >= unix_now().as_secs(),
            uptime_s,
            seen_unix_s,
            live_bytes,
            median_live_bytes: 0,
            outlier: false,
            rollup: number,
            sampled: sampled == 1,
        }
    }
}

fn since(last_s: u64) -> String {
    let start = unix_now().as_secs().saturating_sub(last_s);
    // The one condition skips days, and the other uses the index.
    format!(
        "time >= toDateTime({start}) AND rollup >= {}",
        start * 1_000_000_000
    )
}

fn process_filter(question: &Question) -> String {
    let labels = question
        .label
        .iter()
        .filter_map(|label| label.split_once('='))
        .map(|(name, value)| match name {
            "host" => format!("host = {}", literal(value)),
            _ => format!(
                "label_values[indexOf(label_names, {})] = {}",
                literal(name),
                literal(value)
            ),
        });
    let conditions = [
        format!("app = {}", literal(&question.app)),
        since(question.last_s),
    ];
    conditions
        .into_iter()
        .chain(labels)
        .collect::<Vec<_>>()
        .join(" AND ")
}

fn total(version: &str, processes: &[&Process]) -> Version {
    let live_bytes = processes
        .iter()
        .map(|process| process.live_bytes)
        .fold(0, i64::wrapping_add);
    Version {
        version: version.to_owned(),
        processes: processes.len() as u64,
        live_bytes,
    }
}

fn versions(processes: &[Process]) -> Vec<Version> {
    let mut groups = BTreeMap::<&str, Vec<&Process>>::new();
    processes
        .iter()
        .for_each(|process| groups.entry(&process.version).or_default().push(process));
    let mut groups: Vec<_> = groups.into_iter().rev().collect();
    let started = |process: &&Process| process.seen_unix_s.saturating_sub(process.uptime_s);
    groups.sort_by_key(|(_, processes)| Reverse(processes.iter().map(started).min()));
    groups
        .iter()
        .map(|(version, processes)| total(version, processes))
        .collect()
}

fn labels(processes: &[Process]) -> BTreeMap<String, BTreeSet<String>> {
    let mut labels = BTreeMap::<String, BTreeSet<String>>::new();
    for (name, value) in processes.iter().flat_map(|process| &process.labels) {
        if labels.len() < MAX_LABEL_VALUES || labels.contains_key(name) {
            let values = labels.entry(name.clone()).or_default();
            values.extend((values.len() < MAX_LABEL_VALUES).then(|| value.clone()));
        }
    }
    labels
}
