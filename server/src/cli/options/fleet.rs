//! The options that make a server part of a fleet.

use super::listen::Port;
use crate::fleet::{ClickHouse, Cluster, Fleet, FleetOptions, Layout, Retention};
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use humantime::parse_duration;
use std::sync::Arc;
use std::time::Duration;

const INTERVALS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(30);

#[derive(clap::Args)]
#[command(next_help_heading = "Fleet")]
pub struct FleetArgs {
    /// Write rollups of every program to ClickHouse: http[s]://[USER:PASSWORD@]HOST:PORT[/DATABASE]
    #[arg(
        long,
        value_name = "URL",
        env = "HEAPLINE_CLICKHOUSE",
        hide_env_values = true
    )]
    clickhouse: Option<String>,
    /// Shard over this ClickHouse cluster, through Distributed tables
    #[arg(long, value_name = "NAME", requires = "clickhouse")]
    clickhouse_cluster: Option<String>,
    /// Each of the cluster's other nodes, to create its tables and drop its old days
    #[arg(
        long,
        value_name = "URL",
        requires = "clickhouse_cluster",
        value_delimiter = ','
    )]
    #[arg(env = "HEAPLINE_CLICKHOUSE_NODES", hide_env_values = true)]
    clickhouse_node: Vec<String>,
    /// How long ClickHouse keeps rollups; among several servers the longest wins [default: 14d]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    rollup_retention: Option<Duration>,
    /// The time between a program's rollups, up to 30s
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    rollup_interval: Duration,
    /// How much may wait while ClickHouse is down; the oldest rollups go first
    #[arg(long, value_name = "SIZE", default_value = "64MiB")]
    rollup_queue: ByteSize,
}

impl FleetArgs {
    pub fn join(&self, port: &Port) -> Result<Option<Arc<Fleet>>> {
        let Some(url) = self.clickhouse.as_ref().filter(|url| !url.is_empty()) else {
            return Ok(None);
        };
        ensure!(
            INTERVALS.contains(&self.rollup_interval),
            "--rollup-interval must be from 100ms to 30s"
        );
        let entry = ClickHouse::new(url).context("bad --clickhouse")?;
        let nodes = self
            .clickhouse_node
            .iter()
            .map(|url| ClickHouse::new(url).context("bad --clickhouse-node"));
        let nodes = nodes.collect::<Result<_>>()?;
        let cluster = self
            .clickhouse_cluster
            .as_ref()
            .map(|name| Cluster::new(name, &entry, nodes))
            .transpose()?;
        let (host, address) = (gethostname::gethostname(), port.listener.local_addr()?);
        let options = FleetOptions {
            layout: Layout { entry, cluster },
            retention: Retention {
                server: format!(
                    "{} on {}:{}",
                    port.public_url,
                    host.display(),
                    address.port()
                ),
                period: self.rollup_retention,
            },
            interval: self.rollup_interval,
            queue_bytes: self.rollup_queue.as_u64(),
            server: port.public_url.clone(),
        };
        Fleet::start(options).map(Some)
    }
}
