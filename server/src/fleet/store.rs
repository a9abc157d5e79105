//! Asks ClickHouse about a fleet.
//!
//! A first query picks each process's latest rollup and the later ones name those, so the figures of an
//! answer agree with each other although new rollups keep arriving.

use super::census::{self, counted, process_filter, since};
use super::clickhouse::{ClickHouse, literal};
use super::outliers;
use super::question::{Order, Question};
use super::schema::PARTIAL_HEAP;
use super::site_sums::SiteSums;
use super::summary::{
    App, Difference, FleetSite, FleetTotals, Means, Point, Process, SiteChange, Summary, Version,
};
use super::survey::Survey;
use anyhow::Result;
use serde::Deserialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

const MAX_LISTED: usize = 50;
const MAX_LABEL_VALUES: usize = 200;
const HISTORY_POINTS: u64 = 120;
const MIN_STEP_S: u64 = 10;

pub struct Store(ClickHouse);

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
        let mut all = census::take(&self.0, question)?;
        all.sort_by_key(|process| (!process.running, Reverse(process.live_bytes)));
        let running = all.partition_point(|process| process.running);
        let (running, ended) = all.split_at_mut(running);
        [running, ended].into_iter().for_each(outliers::mark);
        let of = |version: Option<&String>| -> Vec<&Process> {
            all.iter()
                .filter(|process| version.is_none_or(|version| process.version == *version))
                .collect()
        };
        let mut ended = of(question.version.as_ref());
        let chosen = counted(ended.iter().copied());
        let any_runs = chosen.iter().any(|process| process.running);
        ended.retain(|process| any_runs && !process.running);
        ended.sort_by_key(|process| Reverse(process.seen_unix_s));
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
            self.difference(
                question,
                (base, &counted(of(Some(base)))),
                (version, &chosen),
            )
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
            ended: listed(&ended),
            versions: versions(&all),
            labels: self.labels(question)?,
            history: self.history(question)?,
            difference: difference.transpose()?,
        })
    }

    fn sums<'a>(&'a self, question: &'a Question) -> SiteSums<'a> {
        SiteSums {
            node: &self.0,
            app: &question.app,
        }
    }

    fn sites(&self, question: &Question, processes: &[&Process]) -> Result<Vec<FleetSite>> {
        let weight = |totals: &FleetTotals| match question.sort {
            Order::LiveBytes => totals.live_bytes as f64,
            Order::Allocations => totals.allocations_per_second,
            Order::AllocatedBytes => totals.bytes_per_second,
            Order::CpuSamples => totals.cpu_samples_per_second,
        };
        let sums = self.sums(question);
        let sites = sums.heaviest(sums.of(processes)?, weight, question.limit)?;
        Ok(sites
            .map(|(place, totals)| FleetSite { place, totals })
            .collect())
    }

    fn difference(
        &self,
        question: &Question,
        (base, base_processes): (&str, &[&Process]),
        (version, processes): (&str, &[&Process]),
    ) -> Result<Difference> {
        let sums = self.sums(question);
        let sides = [sums.arrived(base_processes)?, sums.arrived(processes)?];
        let mut means = HashMap::<u64, [f64; 2]>::new();
        if sides.iter().all(|side| !side.is_empty()) {
            for (index, side) in sides.iter().enumerate() {
                for (site, totals) in sums.of(side)? {
                    means.entry(site).or_default()[index] =
                        totals.live_bytes as f64 / side.len() as f64;
                }
            }
        }
        let changed = means.into_iter().filter(|(_, [old, new])| old != new);
        let sites = sums.heaviest(changed, |[old, new]| (new - old).abs(), question.limit)?;
        let change = |(place, [base_mean_bytes, mean_bytes]): (_, [f64; 2])| SiteChange {
            place,
            means: Means {
                base_mean_bytes,
                mean_bytes,
                change_bytes: mean_bytes - base_mean_bytes,
            },
        };
        Ok(Difference {
            base: total(base, &sides[0]),
            version: total(version, &sides[1]),
            sites: sites.map(change).collect(),
        })
    }

    fn labels(&self, question: &Question) -> Result<BTreeMap<String, BTreeSet<String>>> {
        #[derive(Deserialize)]
        struct Label {
            name: String,
            value: String,
        }
        let rows: Vec<Label> = self.0.select(&format!(
            "SELECT name, value FROM (SELECT DISTINCT label_names, label_values FROM {} WHERE app = {} AND {}) \
             ARRAY JOIN label_names AS name, label_values AS value \
             GROUP BY name, value ORDER BY name, value LIMIT {MAX_LABEL_VALUES} BY name LIMIT {}",
            self.0.table("processes"),
            literal(&question.app),
            since(question.last_s),
            MAX_LABEL_VALUES.pow(2),
        ))?;
        let mut labels = BTreeMap::<String, BTreeSet<String>>::new();
        for Label { name, value } in rows {
            labels.entry(name).or_default().insert(value);
        }
        Ok(labels)
    }

    /// Without the rollups that follow an exit, unless the process was too brief to have another.
    fn history(&self, question: &Question) -> Result<Vec<Point>> {
        let step = (question.last_s.min(u32::MAX.into()) / HISTORY_POINTS)
            .next_multiple_of(MIN_STEP_S)
            .max(MIN_STEP_S);
        self.0.select(&format!(
            "SELECT version, intDiv(toUInt32(time), {step}) * {step} AS unix_s, \
             avg(live_bytes) AS mean_live_bytes, max(live_bytes) AS max_live_bytes \
             FROM {} FINAL WHERE {} AND (connected = 1 OR uptime_s = 0) \
             GROUP BY version, unix_s ORDER BY unix_s, version LIMIT 20000",
            self.0.table("processes"),
            process_filter(question),
        ))
    }
}

fn total(version: &str, processes: &[&Process]) -> Version {
    let live_bytes = processes
        .iter()
        .map(|process| process.live_bytes)
        .fold(0, i64::wrapping_add);
    Version {
        version: version.to_owned(),
        processes: processes.len() as u64,
        running: processes.iter().filter(|process| process.running).count() as u64,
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
        .map(|(version, processes)| total(version, &counted(processes.iter().copied())))
        .collect()
}
