//! The answers about a fleet, as the API and `heapline fleet --json` give them.

use super::clickhouse::wide;
use crate::model::program::short_name;
use serde::{Deserialize, Serialize, Serializer};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Deserialize, Serialize)]
pub struct App {
    pub name: String,
    #[serde(deserialize_with = "wide")]
    pub processes: u64,
}

/// The processes that count are those that run, at their latest rollups. If none does, they are those that have
/// ended, as they were before their teardown.
#[derive(Default, Serialize)]
pub struct Summary {
    pub app: String,
    pub processes: u64,
    /// How many of them are still connected to a server.
    pub running: u64,
    pub live_bytes: i64,
    /// Some process has a sampled heap.
    pub estimated: bool,
    /// How many of the processes have a partial heap.
    pub partial: u64,
    pub sites: Vec<FleetSite>,
    /// The processes that hold far more than their peers, the farthest first.
    pub outliers: Vec<Process>,
    /// The processes that hold the most.
    pub largest: Vec<Process>,
    /// The processes that have ended and do not count, the latest first.
    pub ended: Vec<Process>,
    /// All of the app's versions, whichever was asked for; the most recently started first.
    pub versions: Vec<Version>,
    /// The values that each label has in the app, whichever was asked for, up to a number.
    pub labels: BTreeMap<String, BTreeSet<String>>,
    pub history: Vec<Point>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub difference: Option<Difference>,
}

#[derive(Serialize)]
pub struct Place {
    /// The same on every host and in every build.
    pub key: String,
    /// The application's functions, innermost first.
    #[serde(flatten, serialize_with = "with_short_names")]
    pub frames: Vec<String>,
}

fn with_short_names<S: Serializer>(frames: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    let short_names: Vec<String> = frames.iter().map(|frame| short_name(frame)).collect();
    serializer.collect_map([("frames", frames), ("short_names", &short_names)])
}

#[derive(Serialize)]
pub struct FleetSite {
    #[serde(flatten)]
    pub place: Place,
    #[serde(flatten)]
    pub totals: FleetTotals,
}

#[derive(Default, Deserialize, Serialize)]
pub struct FleetTotals {
    #[serde(deserialize_with = "wide")]
    pub processes: u64,
    #[serde(deserialize_with = "wide")]
    #[serde(rename(deserialize = "bytes"))]
    pub live_bytes: i64,
    #[serde(deserialize_with = "wide")]
    #[serde(rename(deserialize = "blocks"))]
    pub live_blocks: i64,
    /// The most that any one process holds.
    #[serde(deserialize_with = "wide")]
    pub max_live_bytes: i64,
    /// The rates are of the processes that run.
    pub allocations_per_second: f64,
    pub bytes_per_second: f64,
    pub cpu_samples_per_second: f64,
}

#[derive(Clone, Serialize)]
pub struct Process {
    pub run: String,
    /// The run's page on the server that has it.
    pub link: String,
    pub host: String,
    pub process_id: u32,
    pub version: String,
    pub labels: BTreeMap<String, String>,
    pub running: bool,
    pub uptime_s: u64,
    pub seen_unix_s: u64,
    pub live_bytes: i64,
    /// Of its peers: those of its version, or all if that has too few.
    pub median_live_bytes: i64,
    pub outlier: bool,
    #[serde(skip)]
    pub(super) rollup: u64,
    #[serde(skip)]
    pub(super) sampled: bool,
}

#[derive(Clone, Serialize)]
pub struct Version {
    pub version: String,
    /// Those that count, as in a summary of this version alone.
    pub processes: u64,
    pub running: u64,
    pub live_bytes: i64,
}

#[derive(Deserialize, Serialize)]
pub struct Point {
    pub version: String,
    #[serde(deserialize_with = "wide")]
    pub unix_s: u64,
    pub mean_live_bytes: f64,
    #[serde(deserialize_with = "wide")]
    pub max_live_bytes: i64,
}

/// The sites are compared by their means over each version's processes, which may differ in number.
#[derive(Serialize)]
pub struct Difference {
    pub base: Version,
    pub version: Version,
    /// The largest change first. Empty if either version has no processes.
    pub sites: Vec<SiteChange>,
}

#[derive(Serialize)]
pub struct SiteChange {
    #[serde(flatten)]
    pub place: Place,
    #[serde(flatten)]
    pub means: Means,
}

#[derive(Serialize)]
pub struct Means {
    pub base_mean_bytes: f64,
    pub mean_bytes: f64,
    pub change_bytes: f64,
}
