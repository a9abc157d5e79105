//! Drops the days that no server wants any more. Tables had no TTL before 19.6, and dropping a partition costs less.
//!
//! Each server notes its retention in ClickHouse. The note holds for the days until the server was last heard of, so
//! one that is down loses nothing, and one that is gone for good holds on to no new days.

use super::clickhouse::{ClickHouse, literal, wide};
use super::survey::Survey;
use super::{schema, unix_now};
use anyhow::{Error, Result};
use serde::Deserialize;
use std::time::Duration;

const NOTES: &str = "heapline_retentions";
const NOTES_COLUMNS: &str = "server String, retention_s UInt32, time DateTime, number UInt64";

const DAY_S: u64 = 24 * 3600;
const DEFAULT: Duration = Duration::from_secs(14 * DAY_S);

/// Stands for whichever servers filled the tables before any left a note.
const EARLIER_SERVERS: &str = "earlier servers";

pub struct Retention {
    /// The same after a restart, and unlike that of any other server.
    pub server: String,
    /// `None` unless the user chose one.
    pub period: Option<Duration>,
}

/// Days are numbers like 20261231.
#[derive(Deserialize)]
struct Wanted {
    server: String,
    first_day: u32,
    last_day: u32,
}

#[derive(Deserialize)]
struct Partition {
    table: String,
    day: u32,
    #[serde(deserialize_with = "wide")]
    age_s: i64,
}

impl Retention {
    /// Does all that it can, and returns what went wrong.
    pub(super) fn apply(&self, nodes: &[&ClickHouse]) -> Vec<Error> {
        let (mut failures, mut wanted, mut surveys) = (Vec::new(), Vec::new(), Vec::new());
        for node in nodes {
            let read = Survey::take(node).and_then(|survey| {
                if survey.ours(NOTES)?.is_none() {
                    schema::create(
                        node,
                        NOTES,
                        NOTES_COLUMNS,
                        "ReplacingMergeTree(number) ORDER BY server",
                    )?;
                }
                // A full disk takes no note, and is when dropping days matters most.
                failures.extend(self.leave_note(&survey).and_then(|()| survey.mark()).err());
                wanted.extend(read_notes(node)?);
                surveys.push(survey);
                Ok(())
            });
            failures.extend(read.err());
        }
        if let Some(own) = wanted.iter().find(|wanted| wanted.server == self.server) {
            let drop_days = |survey| drop_days(survey, own.first_day, &wanted).err();
            failures.extend(surveys.iter().filter_map(drop_days));
        }
        failures
    }

    fn leave_note(&self, survey: &Survey) -> Result<()> {
        let (node, period_s) = (survey.node, self.period.unwrap_or(DEFAULT).as_secs());
        let note = |server: &str, period_s: u64| {
            node.execute(&format!(
                "INSERT INTO {} SELECT {}, {}, now(), {}",
                node.table(NOTES),
                literal(server),
                period_s.min(u32::MAX.into()),
                unix_now().as_nanos()
            ))
        };
        // A mere default must not cut short what someone chose to keep.
        if self.period.is_none() && read_notes(node)?.is_empty() {
            let oldest = partitions(survey)?
                .iter()
                .map(|partition| partition.age_s)
                .max();
            if let Some(age_s) = oldest.filter(|&age_s| age_s > (period_s + DAY_S) as i64) {
                note(EARLIER_SERVERS, age_s as u64)?;
            }
        }
        note(&self.server, period_s)
    }
}

/// By ClickHouse's clock, so that a server whose own is wrong drops nothing early.
fn read_notes(node: &ClickHouse) -> Result<Vec<Wanted>> {
    node.select(&format!(
        "SELECT server, toYYYYMMDD(max(time) + {DAY_S}) AS last_day, \
         toYYYYMMDD(toDateTime(greatest(toInt64(now()) - argMax(retention_s, number), {DAY_S}))) AS first_day \
         FROM {} GROUP BY server",
        node.table(NOTES)
    ))
}

fn partitions(survey: &Survey) -> Result<Vec<Partition>> {
    let ours: Vec<_> = survey
        .kept_by_day()
        .map(|name| format!("'{name}'"))
        .collect();
    if ours.is_empty() {
        return Ok(Vec::new());
    }
    survey.node.select(&format!(
        "SELECT DISTINCT table, toUInt32OrZero(partition) AS day, toInt64(now()) - toInt64(toDateTime(toDate(concat(\
         substring(partition, 1, 4), '-', substring(partition, 5, 2), '-', substring(partition, 7, 2))))) AS age_s \
         FROM (SELECT table, partition FROM system.parts WHERE database = {} AND table IN ({}) AND active)",
        literal(&survey.node.database),
        ours.join(", ")
    ))
}

fn drop_days(survey: &Survey, before: u32, wanted: &[Wanted]) -> Result<()> {
    let (node, mut keeper) = (survey.node, None);
    for Partition { table, day, .. } in partitions(survey)?
        .iter()
        .filter(|partition| partition.day < before)
    {
        match wanted
            .iter()
            .find(|wanted| (wanted.first_day..=wanted.last_day).contains(day))
        {
            Some(wanted) => keeper = Some(&wanted.server),
            None => node.execute(&format!(
                "ALTER TABLE {} DROP PARTITION {day}",
                node.table(table)
            ))?,
        }
    }
    if let Some(keeper) = keeper {
        tracing::info!(
            "days beyond this server's --rollup-retention are kept for {keeper:?}, as noted in {NOTES}"
        );
    }
    Ok(())
}
