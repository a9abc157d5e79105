//! Which of a database's tables are ours: those with our mark, and those that Heapline 0.1 made, which have none.

use super::clickhouse::{ClickHouse, literal};
use super::schema::{
    BY_DAY, MARK, REPLICATED, TABLES, TableSchema, VERSION, VERSIONS, VERSIONS_COLUMNS,
};
use anyhow::{Result, bail};
use serde::Deserialize;
use std::collections::BTreeSet;

/// The database is not one that we may write to, however often we try.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unusable(pub String);

#[derive(Deserialize)]
pub(super) struct Found {
    pub name: String,
    engine: String,
    engine_full: String,
    partition_key: String,
    sorting_key: String,
    /// Each column's name and type, as in `time DateTime`.
    #[serde(skip)]
    columns: BTreeSet<String>,
    #[serde(skip)]
    is_marked: bool,
    #[serde(skip)]
    is_ours: bool,
}

impl Found {
    pub fn is_distributed(&self) -> bool {
        self.engine == "Distributed"
    }

    fn has_columns(&self, columns: &str) -> bool {
        self.columns == columns.split(", ").map(String::from).collect()
    }

    /// ClickHouse's cloud puts a word before the engine's name, and newer versions quote `rollup`.
    fn is_stored_by(&self, partition_key: &str, key: &str) -> bool {
        self.engine.ends_with("ReplacingMergeTree")
            && self.partition_key == partition_key
            && self.sorting_key.replace('`', "") == key
    }

    fn is_shaped_like(&self, table: &TableSchema) -> bool {
        self.is_named_like(table)
            && self.has_columns(table.columns)
            && (self.is_distributed() || self.is_stored_by(BY_DAY, table.key))
    }

    fn is_named_like(&self, table: &TableSchema) -> bool {
        self.name == table.name || self.name == table.local_name()
    }
}

/// One node's tables, as they were a moment ago.
pub(super) struct Survey<'a> {
    pub node: &'a ClickHouse,
    tables: Vec<Found>,
    /// 0 until a server has created all the tables.
    pub version: u32,
}

impl<'a> Survey<'a> {
    /// Changes nothing. Fails with [`Unusable`] if a table that we need is someone else's, or newer than we know.
    pub fn take(node: &'a ClickHouse) -> Result<Self> {
        let mut tables = describe(node)?;
        recognise(&mut tables);
        let mut survey = Self {
            node,
            tables,
            version: 0,
        };
        for table in &TABLES {
            if survey.ours(table.name)?.is_some_and(Found::is_distributed) {
                survey.ours(&table.local_name())?;
            }
        }
        if survey.ours(VERSIONS)?.is_some() {
            #[derive(Deserialize)]
            struct Row {
                newest: u32,
            }
            let rows: Vec<Row> = node.select(&format!(
                "SELECT max(version) AS newest FROM {}",
                node.table(VERSIONS)
            ))?;
            let newest = rows.first().map_or(0, |row| row.newest);
            if newest > VERSION {
                bail!(Unusable(format!(
                    "the tables in the database {} are of version {newest}, and this Heapline knows version {VERSION}; upgrade it",
                    node.database
                )));
            }
            survey.version = newest;
        }
        Ok(survey)
    }

    /// `None` if the name is free. Fails with [`Unusable`] if someone else has it.
    pub fn ours(&self, name: &str) -> Result<Option<&Found>> {
        match self.tables.iter().find(|table| table.name == name) {
            Some(table) if !table.is_ours => bail!(Unusable(format!(
                "the table {}.{name} at {} is not Heapline's, so it is left alone; \
                 name another database in the --clickhouse URL",
                self.node.database, self.node.address
            ))),
            found => Ok(found),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// Our tables that keep rollups in a partition for each day.
    pub fn kept_by_day(&self) -> impl Iterator<Item = &str> {
        self.tables
            .iter()
            .filter(|found| found.is_ours && found.partition_key == BY_DAY)
            .filter(|found| TABLES.iter().any(|table| found.is_named_like(table)))
            .map(|found| found.name.as_str())
    }

    /// Marks the tables that were known by their shape, so that they stay ours if a user adds to them.
    pub fn mark(&self) -> Result<()> {
        let mut unmarked = self
            .tables
            .iter()
            .filter(|table| table.is_ours && !table.is_marked)
            // See `REPLICATED` for what a comment would do.
            .filter(|table| !table.engine.starts_with("Replicated"));
        unmarked.try_for_each(|Found { name, .. }| {
            let column = if name == VERSIONS { "version" } else { "time" };
            let table = self.node.table(name);
            self.node.execute(&format!(
                "ALTER TABLE {table} COMMENT COLUMN {column} '{MARK}'"
            ))
        })
    }
}

fn describe(node: &ClickHouse) -> Result<Vec<Found>> {
    #[derive(Deserialize)]
    struct Column {
        table: String,
        name: String,
        r#type: String,
        comment: String,
    }
    let database = literal(&node.database);
    let mut tables: Vec<Found> = node.select(&format!(
        "SELECT name, engine, engine_full, partition_key, sorting_key FROM system.tables WHERE database = {database}"
    ))?;
    let columns: Vec<Column> = node.select(&format!(
        "SELECT table, name, type, comment FROM system.columns WHERE database = {database}"
    ))?;
    for column in columns {
        if let Some(table) = tables.iter_mut().find(|table| table.name == column.table) {
            table.is_marked |= column.comment == MARK || table.engine_full.starts_with(REPLICATED);
            table
                .columns
                .insert(format!("{} {}", column.name, column.r#type));
        }
    }
    Ok(tables)
}

/// A table of versions has too common a shape to be known by itself, so it and the others vouch for each other.
fn recognise(tables: &mut [Found]) {
    let is_versions = |found: &Found| {
        found.name == VERSIONS
            && found.has_columns(VERSIONS_COLUMNS)
            && found.is_stored_by("", "version")
    };
    let holds_rollups = |found: &Found| TABLES.iter().any(|table| found.is_shaped_like(table));
    let is_a_set = tables.iter().any(is_versions) && tables.iter().any(holds_rollups);
    for found in tables {
        found.is_ours = found.is_marked || is_a_set && (is_versions(found) || holds_rollups(found));
    }
}
