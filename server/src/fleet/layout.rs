//! Where the tables are, and creating those that are missing.

use super::clickhouse::{ClickHouse, identifier};
use super::schema::{self, BY_DAY, TABLES, TableSchema, VERSION, VERSIONS, VERSIONS_COLUMNS};
use super::survey::{Survey, Unusable};
use anyhow::{Context, Error, Result, bail};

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
            let stored = format!("ReplacingMergeTree() PARTITION BY {BY_DAY} ORDER BY ({key})");
            let Some(Cluster { name: cluster, .. }) = &self.cluster else {
                create(name, columns, &stored)?;
                continue;
            };
            let local = table.local_name();
            create(&local, columns, &stored)?;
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
