//! The two threads that talk to ClickHouse. One inserts, and never waits for the other, which looks after the tables.

use super::clickhouse::{ClickHouse, Delivery};
use super::layout::Layout;
use super::queue::Queue;
use super::retention::Retention;
use super::schema::TABLES;
use super::survey::Unusable;
use anyhow::Result;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

const UPKEEP_INTERVAL: Duration = Duration::from_secs(3600);
const FIRST_UPKEEP_RETRY: Duration = Duration::from_secs(1);
const MAX_UPKEEP_RETRY: Duration = Duration::from_secs(60);

/// How long inserts go without waiting for the shards, once one has failed.
const SHARD_REST: Duration = Duration::from_secs(60);

pub(super) struct Sender {
    layout: Layout,
    queue: Arc<Mutex<Queue>>,
    /// Upkeep has found that the tables may no longer be written to.
    is_in_doubt: AtomicBool,
}

struct Route<'a> {
    node: &'a ClickHouse,
    shard_failed: Option<Instant>,
}

impl Sender {
    pub fn new(layout: Layout, queue: Arc<Mutex<Queue>>) -> Self {
        Self {
            layout,
            queue,
            is_in_doubt: AtomicBool::new(false),
        }
    }

    /// Once `woken` disconnects, this empties the queue or fails trying, and returns. It tells `prepared` when the
    /// tables are first there.
    pub fn send_batches(&self, woken: &Receiver<()>, prepared: &SyncSender<()>) {
        let (mut route, mut backoff, mut is_last) = (None, FIRST_BACKOFF, false);
        let mut prepared = Some(prepared);
        loop {
            // After a failure, the tables may be what is missing, or another node may do.
            let known = route
                .take()
                .filter(|_| !self.is_in_doubt.swap(false, Relaxed));
            let sent = known
                .map_or_else(|| self.find_route(), Ok)
                .and_then(|mut found| {
                    prepared
                        .take()
                        .inspect(|prepared| _ = prepared.try_send(()));
                    self.empty_queue(&mut found)?;
                    route = Some(found);
                    Ok(())
                });
            let error = sent.err().map(|error| format!("{error:#}"));
            let before = std::mem::replace(&mut self.queue.lock().status.error, error.clone());
            match (before, &error) {
                (None, Some(error)) => tracing::warn!("rollups are waiting: {error}"),
                (Some(_), None) => tracing::info!("ClickHouse takes rollups again"),
                _ => {}
            }
            if is_last {
                return;
            }
            let pause;
            (pause, backoff) = match error {
                Some(_) => (backoff, MAX_BACKOFF.min(backoff * 2)),
                None => (UPKEEP_INTERVAL, FIRST_BACKOFF),
            };
            is_last = woken.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected);
        }
    }

    fn find_route(&self) -> Result<Route<'_>> {
        let prepared = self.layout.prepare()?;
        Ok(Route {
            node: prepared.ready[0],
            shard_failed: (!prepared.failures.is_empty()).then(Instant::now),
        })
    }

    fn empty_queue(&self, route: &mut Route) -> Result<()> {
        loop {
            let Some(batch) = self.queue.lock().oldest() else {
                return Ok(());
            };
            for (table, rows) in TABLES
                .iter()
                .zip(&batch.rows)
                .filter(|(_, rows)| !rows.is_empty())
            {
                self.insert(route, table.name, rows)?;
            }
            self.queue.lock().written(&batch);
        }
    }

    fn insert(&self, route: &mut Route, table: &str, rows: &[u8]) -> Result<()> {
        if route
            .shard_failed
            .is_none_or(|time| time.elapsed() > SHARD_REST)
        {
            match route.node.insert(table, rows, Delivery::Now) {
                Err(error) if self.layout.cluster.is_some() => {
                    tracing::warn!("not every shard takes rollups: {error:#}");
                    route.shard_failed = Some(Instant::now());
                }
                outcome => return outcome,
            }
        }
        route.node.insert(table, rows, Delivery::WhenPossible)
    }

    /// Starts at the first word from `prepared`, and returns when that disconnects.
    pub fn keep_tables(&self, retention: &Retention, prepared: &Receiver<()>) {
        let (mut retry, mut goes_on) = (FIRST_UPKEEP_RETRY, prepared.recv().is_ok());
        while goes_on {
            let failure = match self.layout.prepare() {
                Ok(nodes) => nodes
                    .failures
                    .into_iter()
                    .chain(retention.apply(&nodes.ready))
                    .next(),
                Err(error) => {
                    self.is_in_doubt.fetch_or(error.is::<Unusable>(), Relaxed);
                    Some(error)
                }
            };
            let error = failure.map(|error| format!("{error:#}"));
            let before =
                std::mem::replace(&mut self.queue.lock().status.upkeep_error, error.clone());
            if let (None, Some(error)) = (before, &error) {
                tracing::warn!(
                    "cannot look after all of ClickHouse's tables, so old days may stay: {error}"
                );
            }
            let pause;
            (pause, retry) = match error {
                Some(_) => (retry, MAX_UPKEEP_RETRY.min(retry * 2)),
                None => (UPKEEP_INTERVAL, FIRST_UPKEEP_RETRY),
            };
            goes_on = prepared.recv_timeout(pause) != Err(RecvTimeoutError::Disconnected);
        }
    }
}
