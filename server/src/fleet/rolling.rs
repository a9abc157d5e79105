//! The thread that makes each live run's rollups, and queues them in batches.

use super::queue::{Batch, Queue};
use super::rollup::{Roller, Rollup, Source};
use super::unix_now;
use crate::run::Run;
use parking_lot::Mutex;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(100);

/// A program shows in the fleet this soon after it connects.
const FIRST_ROLLUP: Duration = Duration::from_secs(1);

/// How long a rollup waits for the names that key its sites.
const NAMES_PATIENCE: Duration = Duration::from_secs(30);

/// A batch is closed early once it has so many rows.
const MAX_BATCH_ROWS: usize = 200_000;

/// Stacks are written afresh this often, so that they outlast the rollups that use them.
const STACKS_INTERVAL: Duration = Duration::from_secs(3600);
const MAX_DESCRIBED: usize = 1 << 20;

pub(super) struct FollowedRun {
    run: Arc<Run>,
    roller: Roller,
    due: Instant,
}

impl FollowedRun {
    pub fn new(run: &Arc<Run>) -> Self {
        Self {
            run: Arc::clone(run),
            roller: Roller::new(&run.read()),
            due: Instant::now(),
        }
    }
}

pub(super) struct Rolling {
    source: Source,
    interval: Duration,
    queue: Arc<Mutex<Queue>>,
    queue_bytes: u64,
    wake: mpsc::SyncSender<()>,
    followed: Vec<FollowedRun>,
    batch: Vec<Rollup>,
    batch_rows: usize,
    batch_due: Instant,
    last_number: u64,
    has_warned: bool,
}

impl Rolling {
    /// `wake` is told of each batch that joins the queue.
    pub fn new(
        server: String,
        interval: Duration,
        queue: Arc<Mutex<Queue>>,
        queue_bytes: u64,
        wake: mpsc::SyncSender<()>,
    ) -> Self {
        Self {
            source: Source {
                server,
                described: HashSet::new(),
            },
            interval,
            queue,
            queue_bytes,
            wake,
            followed: Vec::new(),
            batch: Vec::new(),
            batch_rows: 0,
            batch_due: Instant::now(),
            last_number: 0,
            has_warned: false,
        }
    }

    /// Makes a last rollup of each run when `arrived` disconnects, and returns.
    pub fn run(mut self, arrived: &mpsc::Receiver<FollowedRun>) {
        let mut described_at = Instant::now();
        loop {
            let is_last = match arrived.recv_timeout(TICK) {
                Ok(run) => {
                    [run]
                        .into_iter()
                        .chain(arrived.try_iter())
                        .for_each(|run| self.follow(run));
                    false
                }
                Err(error) => error == RecvTimeoutError::Disconnected,
            };
            if described_at.elapsed() > STACKS_INTERVAL
                || self.source.described.len() > MAX_DESCRIBED
            {
                (self.source.described, described_at) = (HashSet::new(), Instant::now());
            }
            self.tick(is_last);
            if is_last {
                return;
            }
        }
    }

    fn tick(&mut self, is_last: bool) {
        let mut followed = std::mem::take(&mut self.followed);
        followed.retain_mut(|followed| self.visit(followed, is_last));
        self.followed = followed;
        if !self.batch.is_empty()
            && (is_last || Instant::now() >= self.batch_due && !self.is_sending())
        {
            self.close_batch();
            self.batch_due = Instant::now() + self.interval / 2;
        }
    }

    /// An insert takes much the same time whatever its size, so a slow ClickHouse gets fewer and larger ones.
    fn is_sending(&self) -> bool {
        let status = &self.queue.lock().status;
        status.waiting > 0 && status.error.is_none()
    }

    fn follow(&mut self, new: FollowedRun) {
        if !self
            .followed
            .iter()
            .any(|followed| Arc::ptr_eq(&followed.run, &new.run))
        {
            self.followed.push(FollowedRun {
                due: new.due + FIRST_ROLLUP.min(self.interval),
                ..new
            });
        }
    }

    /// Makes a rollup if one is due. Returns whether there will be more.
    fn visit(&mut self, FollowedRun { run, roller, due }: &mut FollowedRun, is_last: bool) -> bool {
        let (run, now) = (run.read(), Instant::now());
        if !run.live || is_last {
            *due = now.min(*due);
        }
        let awaits_names =
            || !is_last && now < *due + NAMES_PATIENCE && roller.keys.awaits_names(&run.model);
        if now < *due || awaits_names() {
            return true;
        }
        let goes_on = run.live;
        // Before its first snapshot or baseline, the heap is unknown and not empty.
        if run.model.ledger.next_snapshot > 0 {
            self.last_number = (self.last_number + 1).max(unix_now().as_nanos() as u64);
            let rollup = roller.roll(&run, self.last_number, &mut self.source);
            *due = (*due + self.interval).max(now + self.interval / 2);
            self.batch_rows += 1 + rollup.sites.len();
            self.batch.push(rollup);
        }
        drop(run);
        if self.batch_rows >= MAX_BATCH_ROWS {
            self.close_batch();
        }
        goes_on
    }

    fn close_batch(&mut self) {
        self.batch_rows = 0;
        let batch =
            Batch::new(&std::mem::take(&mut self.batch)).expect("rows can be written to memory");
        let mut queue = self.queue.lock();
        let lost = queue.status.lost;
        queue.push(batch, self.queue_bytes);
        if queue.status.lost > lost {
            // The stacks of lost rollups were lost with them.
            self.source.described.clear();
            if !std::mem::replace(&mut self.has_warned, true) {
                tracing::warn!(
                    "the queue for ClickHouse is full, so the oldest rollups are being dropped"
                );
            }
        }
        let _ = self.wake.try_send(());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{RunWriter, Target};
    use heapline_proto::v1::record::Kind;
    use heapline_proto::v1::{RunInfo, Snapshot};

    const ROLLUPS_IN_AN_INSERT: u64 = 5;

    /// Makes a rollup of its one run at each tick.
    fn rolling(queue: &Arc<Mutex<Queue>>) -> Rolling {
        let mut writer = RunWriter::create(RunInfo::default(), Target::Temporary);
        writer
            .push(Kind::Snapshot(Snapshot::default()).into())
            .unwrap();
        writer.run().update(|state| state.live = true);
        let (queue, (wake, _)) = (Arc::clone(queue), mpsc::sync_channel(1));
        let mut rolling = Rolling::new(String::new(), Duration::ZERO, queue, u64::MAX, wake);
        rolling.follow(FollowedRun::new(writer.run()));
        rolling
    }

    #[test]
    fn a_slow_clickhouse_is_never_more_than_one_insert_behind() {
        let queue = Arc::default();
        let mut rolling = rolling(&queue);
        for insert in 0..10 {
            (0..ROLLUPS_IN_AN_INSERT).for_each(|_| rolling.tick(false));
            let mut queue = queue.lock();
            let batch = queue.oldest().unwrap();
            queue.written(&batch);
            assert_eq!(queue.status.written, 1 + insert * ROLLUPS_IN_AN_INSERT);
        }
        rolling.tick(true);
        let status = &queue.lock().status;
        assert_eq!(
            (status.written + status.waiting, status.lost),
            (1 + 10 * ROLLUPS_IN_AN_INSERT, 0)
        );
    }

    /// Only the queue has a size, and shows what waits.
    #[test]
    fn while_clickhouse_fails_the_rollups_join_the_queue() {
        let queue = Arc::<Mutex<Queue>>::default();
        queue.lock().status.error = Some("down".into());
        let mut rolling = rolling(&queue);
        (0..7).for_each(|_| rolling.tick(false));
        assert_eq!(queue.lock().status.waiting, 7);
    }
}
