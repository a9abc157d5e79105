//! Where the tables are, and creating those that are missing.

use super::clickhouse::{ClickHouse, identifier, literal};
use super::schema::{
    self, BY_DAY, REPLICATED, TABLES, TableSchema, VERSION, VERSIONS, VERSIONS_COLUMNS,
};
use super::survey::{Survey, Unusable};
use anyhow::{Context, Error, Result, bail};
use serde::Deserialize;
use std::collections::BTreeSet;

const UNREPLICATED: &str = "ReplacingMergeTree()";

pub struct Layout {
    /// Takes the queries, and the inserts while it can.
    pub entry: ClickHouse,
    pub cluster: Option<Cluster>,
}

/// Each node is set up by itself, since `ON CLUSTER` would need a ZooKeeper.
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

    /// The engine of one of `node`'s own tables. Where shards have replicas, ClickHouse expects the tables to copy
    /// each other, and may send a row to only one of them. Without a coordinator it must be set to send to all.
    fn engine(&self, node: &ClickHouse, table: &str) -> Result<String> {
        #[derive(Deserialize)]
        struct Member {
            shard_num: u32,
            replica_num: u32,
            is_local: u8,
        }
        let members: Vec<Member> = node.select(&format!(
            "SELECT shard_num, replica_num, is_local FROM system.clusters WHERE cluster = {}",
            literal(&self.name)
        ))?;
        let has_coordinator = || {
            let sql =
                "SELECT name FROM system.tables WHERE database = 'system' AND name = 'zookeeper'";
            anyhow::Ok(!node.select::<serde::de::IgnoredAny>(sql)?.is_empty())
        };
        if members.iter().all(|member| member.replica_num == 1) || !has_coordinator()? {
            return Ok(UNREPLICATED.into());
        }
        // In 18.16, every member on the node's host counts as local.
        let local = members.iter().filter(|member| member.is_local == 1);
        let shards = BTreeSet::from_iter(local.map(|member| member.shard_num));
        let (Some(shard), 1) = (shards.first(), shards.len()) else {
            bail!(
                "ClickHouse at {} must find itself in exactly one shard of the cluster {}; check its remote_servers",
                node.address,
                self.name
            );
        };
        Ok(format!(
            "{REPLICATED}{}/{}/{shard}/{table}', '{}')",
            self.name,
            node.database,
            replica_name(node)?
        ))
    }
}

/// The node's host and folder, which no other node has.
fn replica_name(node: &ClickHouse) -> Result<String> {
    #[derive(Deserialize)]
    struct Row {
        replica: String,
    }
    let rows: Vec<Row> = node.select(&format!(
        "SELECT concat(hostName(), '-', hex(sipHash64(metadata_path))) AS replica FROM system.databases WHERE name = {}",
        literal(&node.database)
    ))?;
    let name = &rows.first().context("the database has vanished")?.replica;
    Ok(name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-"))
}

pub(super) struct Prepared<'a> {
    /// The nodes that have all their tables, the entry first. There is at least one.
    pub ready: Vec<&'a ClickHouse>,
    /// Why the others do not.
    pub failures: Vec<Error>,
}

impl Layout {
    /// Creates what is missing on each node that answers, unless any of them is [`Unusable`].
    pub(super) fn prepare(&self) -> Result<Prepared<'_>> {
        let others = self.cluster.iter().flat_map(|cluster| &cluster.other_nodes);
        let (mut surveys, mut failures) = (Vec::new(), Vec::new());
        for node in [&self.entry].into_iter().chain(others) {
            match Survey::take(node).and_then(|survey| self.check(&survey).map(|()| survey)) {
                Ok(survey) => surveys.push(survey),
                Err(error) if error.is::<Unusable>() => return Err(error),
                Err(error) => failures.push(error),
            }
        }
        let mut ready = Vec::new();
        for survey in surveys {
            match self.create(&survey) {
                Ok(()) => ready.push(survey.node),
                Err(error) => failures.push(error),
            }
        }
        if ready.is_empty() {
            return Err(failures.remove(0));
        }
        Ok(Prepared { ready, failures })
    }

    fn check(&self, survey: &Survey) -> Result<()> {
        for table in TABLES.iter().filter(|_| self.cluster.is_some()) {
            survey.ours(&table.local_name())?;
            if survey
                .ours(table.name)?
                .is_some_and(|found| !found.is_distributed())
            {
                bail!(Unusable(format!(
                    "the database {} was set up without a cluster; name another one in the --clickhouse URL",
                    survey.node.database
                )));
            }
        }
        Ok(())
    }

    /// Asks for nothing that is there already, so that a user who may only insert can go on.
    fn create(&self, survey: &Survey) -> Result<()> {
        let (node, database) = (survey.node, &survey.node.database);
        let create = |name: &str, columns, engine: &str| match survey.ours(name)? {
            Some(_) => Ok(()),
            None => schema::create(node, name, columns, engine),
        };
        if survey.is_empty() {
            node.execute(&format!("CREATE DATABASE IF NOT EXISTS `{database}`"))?;
        }
        create(
            VERSIONS,
            VERSIONS_COLUMNS,
            "ReplacingMergeTree() ORDER BY version",
        )?;
        for table @ TableSchema {
            name,
            columns,
            key,
            shard_by,
        } in &TABLES
        {
            let stored = |engine: &str| format!("{engine} PARTITION BY {BY_DAY} ORDER BY ({key})");
            let Some(cluster) = &self.cluster else {
                create(name, columns, &stored(UNREPLICATED))?;
                continue;
            };
            let local = table.local_name();
            if survey.ours(&local)?.is_none() {
                create(&local, columns, &stored(&cluster.engine(node, &local)?))?;
            }
            let cluster = &cluster.name;
            create(
                name,
                columns,
                &format!("Distributed('{cluster}', '{database}', '{local}', {shard_by})"),
            )?;
        }
        if survey.version == 0 {
            node.execute(&format!(
                "INSERT INTO {} VALUES ({VERSION})",
                node.table(VERSIONS)
            ))?;
        }
        Ok(())
    }
}
