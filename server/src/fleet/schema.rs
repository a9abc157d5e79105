//! The tables, their version and their retention. The SQL suits ClickHouse from 18.16 on.

use super::clickhouse::{ClickHouse, identifier, literal};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const VERSION: u32 = 1;

pub(super) struct Table {
    pub name: &'static str,
    columns: &'static str,
    /// Rows that agree in these are one row.
    key: &'static str,
    /// Sends every copy of a row to the same shard, where the copies meet.
    shard_by: &'static str,
}

/// In the order that they are written, so that a reader who finds a process's row finds what belongs to it.
pub(super) const TABLES: [Table; 3] = [
    Table {
        name: "stacks",
        columns: "time DateTime, site UInt64, frames Array(String)",
        key: "site",
        shard_by: "site",
    },
    Table {
        name: "sites",
        columns: "time DateTime, rollup UInt64, run String, app String, version String, connected UInt8, \
            interval_ms UInt64, site UInt64, live_bytes Int64, live_blocks Int64, allocations Int64, \
            allocated_bytes Int64, cpu_samples Int64",
        key: "app, rollup, run, site",
        shard_by: "sipHash64(run)",
    },
    Table {
        name: "processes",
        columns: "time DateTime, rollup UInt64, run String, app String, version String, connected UInt8, \
            interval_ms UInt64, host String, process_id UInt32, label_names Array(String), \
            label_values Array(String), server String, uptime_s UInt64, sampled UInt8, live_bytes Int64, \
            live_blocks Int64, allocations Int64, allocated_bytes Int64, cpu_samples Int64",
        key: "app, rollup, run",
        shard_by: "sipHash64(run)",
    },
];

#[derive(Serialize)]
pub(super) struct StackRow {
    pub time: u64,
    pub site: u64,
    /// Innermost first.
    pub frames: Vec<String>,
}

/// What the rows of one rollup have in common.
#[derive(Clone, Serialize)]
pub(super) struct Stamp {
    pub time: u64,
    /// Unix nanoseconds.
    pub rollup: u64,
    pub run: String,
    pub app: String,
    pub version: String,
    pub connected: u8,
    /// What the counts are for; 0 if they are unknown.
    pub interval_ms: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub(super) struct Figures {
    pub live_bytes: i64,
    pub live_blocks: i64,
    pub allocations: i64,
    pub allocated_bytes: i64,
    pub cpu_samples: i64,
}

impl Figures {
    pub fn add(&mut self, other: Self) {
        self.live_bytes = self.live_bytes.wrapping_add(other.live_bytes);
        self.live_blocks = self.live_blocks.wrapping_add(other.live_blocks);
        self.allocations = self.allocations.wrapping_add(other.allocations);
        self.allocated_bytes = self.allocated_bytes.wrapping_add(other.allocated_bytes);
        self.cpu_samples = self.cpu_samples.wrapping_add(other.cpu_samples);
    }
}

#[derive(Serialize)]
pub(super) struct SiteRow<'a> {
    #[serde(flatten)]
    pub stamp: &'a Stamp,
    pub site: u64,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize)]
pub(super) struct ProcessRow {
    #[serde(flatten)]
    pub stamp: Stamp,
    pub host: String,
    pub process_id: u32,
    pub label_names: Vec<String>,
    pub label_values: Vec<String>,
    /// The dashboard that has the run.
    pub server: String,
    pub uptime_s: u64,
    pub sampled: u8,
    #[serde(flatten)]
    pub figures: Figures,
}

/// Where the tables are.
#[derive(Clone)]
pub struct Layout {
    /// Takes the inserts and the queries.
    pub entry: ClickHouse,
    pub cluster: Option<Cluster>,
    pub retention: Duration,
}

/// Each node is set up by itself, since `ON CLUSTER` would need a ZooKeeper.
#[derive(Clone)]
pub struct Cluster {
    name: String,
    other_nodes: Vec<ClickHouse>,
}

impl Cluster {
    pub fn new(name: &str, entry: &ClickHouse, mut other_nodes: Vec<ClickHouse>) -> Result<Self> {
        other_nodes
            .iter_mut()
            .for_each(|node| node.database.clone_from(&entry.database));
        Ok(Self {
            name: identifier(name).context("bad cluster name")?,
            other_nodes,
        })
    }
}

impl Layout {
    /// Creates what is missing, and drops the days that are past the retention period.
    pub(super) fn maintain(&self) -> Result<()> {
        for node in self
            .cluster
            .iter()
            .flat_map(|cluster| &cluster.other_nodes)
            .chain([&self.entry])
        {
            self.create(node)?;
            self.expire(node)?;
        }
        Ok(())
    }

    fn create(&self, node: &ClickHouse) -> Result<()> {
        let (database, versions) = (&node.database, node.table("schema_versions"));
        node.execute(&format!("CREATE DATABASE IF NOT EXISTS `{database}`"))?;
        node.execute(&format!(
            "CREATE TABLE IF NOT EXISTS {versions} (version UInt32) ENGINE = ReplacingMergeTree() ORDER BY version"
        ))?;
        let is_set_up = is_set_up(node)?;
        for Table {
            name,
            columns,
            key,
            shard_by,
        } in TABLES
        {
            let create = |name: &str, engine: &str| {
                node.execute(&format!(
                    "CREATE TABLE IF NOT EXISTS {} ({columns}) ENGINE = {engine}",
                    node.table(name)
                ))
            };
            let stored =
                format!("ReplacingMergeTree() PARTITION BY toYYYYMMDD(time) ORDER BY ({key})");
            let Some(Cluster { name: cluster, .. }) = &self.cluster else {
                create(name, &stored)?;
                continue;
            };
            create(&format!("{name}_local"), &stored)?;
            create(
                name,
                &format!("Distributed('{cluster}', '{database}', '{name}_local', {shard_by})"),
            )?;
            ensure!(
                count_tables(node, &format!("name = '{name}' AND engine = 'Distributed'"))? == 1,
                "the database {database} was set up without a cluster; name another one in the --clickhouse URL"
            );
        }
        if is_set_up {
            Ok(())
        } else {
            node.execute(&format!("INSERT INTO {versions} VALUES ({VERSION})"))
        }
    }

    /// Tables had no TTL before 19.6, and dropping a partition costs less anyway.
    fn expire(&self, node: &ClickHouse) -> Result<()> {
        #[derive(Deserialize)]
        struct Day {
            table: String,
            day: u32,
        }
        let ours = TABLES
            .map(|Table { name, .. }| format!("'{name}', '{name}_local'"))
            .join(", ");
        let oldest = super::unix_now().saturating_sub(self.retention).as_secs();
        let days: Vec<Day> = node.select(&format!(
            "SELECT DISTINCT table, toUInt32OrZero(partition) AS day FROM system.parts \
             WHERE database = {} AND table IN ({ours}) AND active AND day < toYYYYMMDD(toDateTime({oldest}))",
            literal(&node.database)
        ))?;
        days.iter().try_for_each(|Day { table, day }| {
            node.execute(&format!(
                "ALTER TABLE {} DROP PARTITION {day}",
                node.table(table)
            ))
        })
    }
}

#[derive(Deserialize)]
struct Number {
    number: u32,
}

/// Whether a server has created the tables. It is an error if they are newer than this one knows.
pub(super) fn is_set_up(node: &ClickHouse) -> Result<bool> {
    if count_tables(node, "name = 'schema_versions'")? == 0 {
        return Ok(false);
    }
    let found = number(
        node,
        &format!(
            "SELECT max(version) AS number FROM {}",
            node.table("schema_versions")
        ),
    )?;
    ensure!(
        found <= VERSION,
        "the tables in the database {} are of version {found}, and this Heapline knows version {VERSION}; upgrade it",
        node.database
    );
    Ok(found > 0)
}

fn count_tables(node: &ClickHouse, condition: &str) -> Result<u32> {
    let database = literal(&node.database);
    number(
        node,
        &format!(
            "SELECT count() AS number FROM system.tables WHERE database = {database} AND {condition}"
        ),
    )
}

fn number(node: &ClickHouse, sql: &str) -> Result<u32> {
    Ok(node
        .select::<Number>(sql)?
        .pop()
        .map_or(0, |row| row.number))
}
