//! The tables and their rows. The SQL suits ClickHouse from 18.16 on.

use super::clickhouse::ClickHouse;
use serde::Serialize;

pub(super) const VERSION: u32 = 1;

/// The comment on the first column of each table that we create. Tables had no comments of their own before 21.6.
pub(super) const MARK: &str = "Heapline manages this table";

/// The label of a process whose heap is partial. Its value lists the kinds of blind spot.
pub(super) const PARTIAL_HEAP: &str = "heapline.partial";

/// A replicated table's mark is its path in the coordinator. In 18.16 it cannot be created with a comment, and adding
/// one destroys the column.
pub(super) const REPLICATED: &str = "ReplicatedReplacingMergeTree('/heapline/";

pub(super) const BY_DAY: &str = "toYYYYMMDD(time)";

pub(super) const VERSIONS: &str = "schema_versions";
pub(super) const VERSIONS_COLUMNS: &str = "version UInt32";

pub(super) struct TableSchema {
    pub name: &'static str,
    pub columns: &'static str,
    /// Rows that agree in these are one row.
    pub key: &'static str,
    /// Sends every copy of a row to the same shard, where the copies meet.
    pub shard_by: &'static str,
}

impl TableSchema {
    /// In a cluster, the table that holds one node's rows.
    pub fn local_name(&self) -> String {
        format!("{}_local", self.name)
    }
}

/// Creates a table with our mark, unless one of that name has appeared meanwhile.
pub(super) fn create(
    node: &ClickHouse,
    name: &str,
    columns: &str,
    engine: &str,
) -> anyhow::Result<()> {
    let (first, rest) = columns.split_at(columns.find(',').unwrap_or(columns.len()));
    let comment = match engine.starts_with(REPLICATED) {
        true => String::new(),
        false => format!(" COMMENT '{MARK}'"),
    };
    node.execute(&format!(
        "CREATE TABLE IF NOT EXISTS {} ({first}{comment}{rest}) ENGINE = {engine}",
        node.table(name)
    ))
}

/// In the order that they are written, so that a reader who finds a process's row finds what belongs to it.
pub(super) const TABLES: [TableSchema; 3] = [
    TableSchema {
        name: "stacks",
        columns: "time DateTime, site UInt64, frames Array(String)",
        key: "site",
        shard_by: "site",
    },
    TableSchema {
        name: "sites",
        columns: "time DateTime, rollup UInt64, run String, app String, version String, connected UInt8, \
            interval_ms UInt64, site UInt64, live_bytes Int64, live_blocks Int64, allocations Int64, \
            allocated_bytes Int64, cpu_samples Int64",
        key: "app, rollup, run, site",
        shard_by: "sipHash64(run)",
    },
    TableSchema {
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
