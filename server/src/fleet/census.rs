//! Which processes count, and at which of their rollups.
//!
//! An ended process holds nothing, and its last rollups show its teardown. So it counts only where none runs that
//! could stand for its version, and then as it was while it worked.

use super::clickhouse::{ClickHouse, MAX_LISTED_IN_QUERY, literal, wide};
use super::question::Question;
use super::summary::Process;
use super::unix_now;
use anyhow::{Result, ensure};
use serde::Deserialize;
use std::collections::{HashMap, HashSet};

/// A process whose server has written nothing for this long is taken to have gone.
const SILENCE_S: u64 = 90;

const MAX_PROCESSES: usize = 100_000;
const MINUTE_NS: u64 = 60_000_000_000;

/// The columns are named apart from the table's, since an alias would hide them.
#[derive(Deserialize)]
struct Latest {
    run: String,
    #[serde(deserialize_with = "wide")]
    number: u64,
    /// Version, host, process id, label names, label values and server.
    who: (String, String, u32, Vec<String>, Vec<String>, String),
    /// Connected and sampled.
    how: (u8, u8),
    #[serde(deserialize_with = "wide")]
    up_s: u64,
    #[serde(deserialize_with = "wide")]
    bytes: i64,
}

#[derive(Deserialize)]
struct Earlier {
    run: String,
    #[serde(deserialize_with = "wide")]
    rollup: u64,
    #[serde(deserialize_with = "wide")]
    live_bytes: i64,
}

/// Every process that matches, each at the rollup that it would count at.
pub(super) fn take(node: &ClickHouse, question: &Question) -> Result<Vec<Process>> {
    let rows: Vec<Latest> = node.select(&format!(
        "SELECT run, max(rollup) AS number, \
         argMax((version, host, process_id, label_names, label_values, server), rollup) AS who, \
         argMax((connected, sampled), rollup) AS how, argMax(uptime_s, rollup) AS up_s, \
         argMax(live_bytes, rollup) AS bytes \
         FROM {} WHERE {} GROUP BY run ORDER BY run LIMIT {}",
        node.table("processes"),
        process_filter(question),
        MAX_PROCESSES + 1,
    ))?;
    ensure!(
        rows.len() <= MAX_PROCESSES,
        "more than {MAX_PROCESSES} processes match; choose a shorter time or a label"
    );
    let mut processes: Vec<_> = (rows.into_iter())
        // The ids go back into SQL.
        .filter(|row| row.run.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .map(Process::from)
        .filter(|process| process.running || !question.running)
        .collect();
    let running = processes.iter().filter(|process| process.running);
    let alive: HashSet<_> = running.map(|process| process.version.clone()).collect();
    let mut retired: Vec<_> = (processes.iter_mut())
        .filter(|process| !alive.contains(&process.version))
        .collect();
    for some in retired.chunks_mut(MAX_LISTED_IN_QUERY) {
        rewind(node, &question.app, some)?;
    }
    Ok(processes)
}

/// Those that run, or all if none does.
pub(super) fn counted<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Vec<&'a Process> {
    let (running, ended): (Vec<_>, Vec<_>) =
        processes.into_iter().partition(|process| process.running);
    if running.is_empty() { ended } else { running }
}

/// Takes ended processes back to before their heaps' last fall, by a minute or two at most.
fn rewind(node: &ClickHouse, app: &str, processes: &mut [&mut Process]) -> Result<()> {
    let first_minute = |process: &Process| (process.rollup / MINUTE_NS).saturating_sub(1);
    let oldest = processes.iter().map(|process| first_minute(process)).min();
    let minutes: Vec<_> = (processes.iter())
        .map(|process| (first_minute(process), &process.run))
        .map(|(minute, run)| format!("({minute},'{run}'),({},'{run}')", minute + 1))
        .collect();
    let rows: Vec<Earlier> = node.select(&format!(
        "SELECT DISTINCT run, rollup, live_bytes FROM {} WHERE app = {} AND rollup >= {} AND connected = 1 \
         AND (intDiv(rollup, {MINUTE_NS}), run) IN ({}) ORDER BY rollup",
        node.table("processes"),
        literal(app),
        oldest.unwrap_or(0) * MINUTE_NS,
        minutes.join(","),
    ))?;
    let mut runs = HashMap::<_, Vec<_>>::new();
    rows.iter()
        .for_each(|row| runs.entry(&row.run).or_default().push(row));
    for process in processes {
        if let Some(kept) = runs
            .get(&process.run)
            .and_then(|rows| before_last_fall(rows))
        {
            (process.rollup, process.live_bytes) = (kept.rollup, kept.live_bytes);
        }
    }
    Ok(())
}

/// A fall may pause, and end in a long wait. Changes below a twentieth of the largest heap are neither rises nor falls.
fn before_last_fall<'a>(rows: &[&'a Earlier]) -> Option<&'a Earlier> {
    let (noise, mut top) = (rows.iter().map(|row| row.live_bytes).max()? / 20, 0);
    for row in rows.iter().rev() {
        if row.live_bytes < top - noise {
            break;
        }
        top = top.max(row.live_bytes);
    }
    rows.iter()
        .rev()
        .find(|row| row.live_bytes >= top - noise)
        .copied()
}

impl From<Latest> for Process {
    fn from(latest: Latest) -> Self {
        let (version, host, process_id, label_names, label_values, server) = latest.who;
        let (connected, sampled) = latest.how;
        let seen_unix_s = latest.number / 1_000_000_000;
        Self {
            link: format!("{server}#v=1&run={}", latest.run),
            run: latest.run,
            host,
            process_id,
            version,
            labels: label_names.into_iter().zip(label_values).collect(),
            running: connected == 1 && seen_unix_s + SILENCE_S >= unix_now().as_secs(),
            uptime_s: latest.up_s,
            seen_unix_s,
            live_bytes: latest.bytes,
            median_live_bytes: 0,
            outlier: false,
            rollup: latest.number,
            sampled: sampled == 1,
        }
    }
}

pub(super) fn since(last_s: u64) -> String {
    let start = unix_now().as_secs().saturating_sub(last_s);
    // The one condition skips days, and the other uses the index.
    format!(
        "time >= toDateTime({start}) AND rollup >= {}",
        start * 1_000_000_000
    )
}

pub(super) fn process_filter(question: &Question) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ended_process_counts_as_it_was_before_its_teardown() {
        for (heaps, expected) in [
            (&[1200, 1200, 0, 0, 0][..], 1),
            (&[1200, 1210, 600, 600, 0, 3, 1], 1),
            (&[300, 600, 900], 2),
            (&[2000, 1000, 1200, 1190, 0], 3),
            (&[0, 0], 1),
        ] {
            let row = |(rollup, &live_bytes)| Earlier {
                run: String::new(),
                rollup,
                live_bytes,
            };
            let rows = Vec::from_iter((0..).zip(heaps).map(row));
            assert_eq!(
                before_last_fall(&Vec::from_iter(&rows)).unwrap().rollup,
                expected,
                "{heaps:?}"
            );
        }
    }
}
