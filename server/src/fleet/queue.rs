//! Batches of rollups that wait for ClickHouse, within a size.

use super::rollup::Rollup;
use super::schema::{SiteRow, TABLES};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use std::collections::VecDeque;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

/// How this server's rollups are faring. Each count is of rollups.
#[derive(Clone, Default, Serialize)]
pub struct Status {
    pub written: u64,
    pub waiting: u64,
    pub waiting_bytes: u64,
    /// Dropped, oldest first, to keep the queue within its size.
    pub lost: u64,
    /// Why the last write failed.
    pub error: Option<String>,
    /// Why some node's tables could not be created or its old days dropped. Writes go on regardless.
    pub upkeep_error: Option<String>,
}

pub(super) struct Batch {
    /// Gzipped JSON for each of [`TABLES`]; empty if it has no rows.
    pub rows: [Vec<u8>; TABLES.len()],
    rollups: u64,
}

impl Batch {
    pub fn new(rollups: &[Rollup]) -> io::Result<Self> {
        let sites = rollups.iter().flat_map(|Rollup { process, sites, .. }| {
            sites.iter().map(|&(site, figures)| SiteRow {
                stamp: &process.stamp,
                site,
                figures,
            })
        });
        let rows = [
            encode(rollups.iter().flat_map(|rollup| &rollup.stacks))?,
            encode(sites)?,
            encode(rollups.iter().map(|rollup| &rollup.process))?,
        ];
        Ok(Self {
            rows,
            rollups: rollups.len() as u64,
        })
    }

    fn bytes(&self) -> u64 {
        self.rows.iter().map(|rows| rows.len() as u64).sum()
    }
}

fn encode(rows: impl Iterator<Item = impl Serialize>) -> io::Result<Vec<u8>> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return Ok(Vec::new());
    }
    let mut output = BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for row in rows {
        serde_json::to_writer(&mut output, &row)?;
        output.write_all(b"\n")?;
    }
    let mut bytes = output.into_inner()?.finish()?;
    bytes.shrink_to_fit();
    Ok(bytes)
}

#[derive(Default)]
pub(super) struct Queue {
    batches: VecDeque<Arc<Batch>>,
    pub status: Status,
}

impl Queue {
    /// The newest batch always stays.
    pub fn push(&mut self, batch: Batch, max_bytes: u64) {
        while self.status.waiting_bytes + batch.bytes() > max_bytes
            && let Some(oldest) = self.pop()
        {
            self.status.lost += oldest.rollups;
        }
        self.status.waiting += batch.rollups;
        self.status.waiting_bytes += batch.bytes();
        self.batches.push_back(Arc::new(batch));
    }

    /// The oldest batch, which stays in the queue until it is [written](Self::written).
    pub fn oldest(&self) -> Option<Arc<Batch>> {
        self.batches.front().cloned()
    }

    pub fn written(&mut self, batch: &Arc<Batch>) {
        if self
            .batches
            .front()
            .is_some_and(|oldest| Arc::ptr_eq(oldest, batch))
        {
            self.pop();
        } else {
            // The batch was given up while it was on its way.
            self.status.lost -= batch.rollups;
        }
        self.status.written += batch.rollups;
    }

    fn pop(&mut self) -> Option<Arc<Batch>> {
        let batch = self.batches.pop_front()?;
        self.status.waiting -= batch.rollups;
        self.status.waiting_bytes -= batch.bytes();
        Some(batch)
    }
}
