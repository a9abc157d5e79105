//! This server's part in a fleet: a thread that makes rollups, for the sender to deliver.

use super::queue::{Batch, Queue, Status};
use super::rollup::{Roller, Rollup, Source};
use super::sender::Sender;
use super::{Layout, Retention, Store, unix_now};
use crate::run::Run;
use anyhow::Result;
use parking_lot::Mutex;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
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

const LAST_WRITES: Duration = Duration::from_secs(5);

pub struct FleetOptions {
    pub layout: Layout,
    pub retention: Retention,
    pub interval: Duration,
    pub queue_bytes: u64,
    /// The address of this server's dashboard.
    pub server: String,
}

pub struct Fleet {
    store: Store,
    queue: Arc<Mutex<Queue>>,
    /// Dropped to stop.
    arrivals: Mutex<Option<mpsc::Sender<FollowedRun>>>,
    /// Disconnects when the last rollups have been sent.
    ended: Mutex<mpsc::Receiver<()>>,
}

impl Fleet {
    /// ClickHouse need not be up.
    pub fn start(options: FleetOptions) -> Result<Arc<Self>> {
        let FleetOptions {
            layout,
            retention,
            interval,
            queue_bytes,
            server,
        } = options;
        let (store, queue) = (
            Store::new(layout.entry.clone()),
            Arc::<Mutex<Queue>>::default(),
        );
        let ((arrivals, arrived), (wake, woken), (alive, ended)) =
            (mpsc::channel(), mpsc::sync_channel(1), mpsc::channel());
        let rolling = Rolling {
            source: Source {
                server,
                described: HashSet::new(),
            },
            interval,
            queue: Arc::clone(&queue),
            queue_bytes,
            wake,
            followed: Vec::new(),
            batch: Vec::new(),
            batch_rows: 0,
            last_number: 0,
            has_warned: false,
        };
        thread::Builder::new()
            .name("heapline-rollup".into())
            .spawn(move || rolling.run(&arrived))?;
        let sender = Arc::new(Sender::new(layout, Arc::clone(&queue)));
        let (keeper, (prepared, awaited)) = (Arc::clone(&sender), mpsc::sync_channel(1));
        thread::Builder::new()
            .name("heapline-tables".into())
            .spawn(move || keeper.keep_tables(&retention, &awaited))?;
        thread::Builder::new()
            .name("heapline-insert".into())
            .spawn(move || {
                sender.send_batches(&woken, &prepared);
                drop(alive);
            })?;
        Ok(Arc::new(Self {
            store,
            queue,
            arrivals: Mutex::new(Some(arrivals)),
            ended: Mutex::new(ended),
        }))
    }

    /// Rolls the run up until its program disconnects, and once more then.
    pub fn follow(&self, run: &Arc<Run>) {
        let followed = FollowedRun {
            run: Arc::clone(run),
            roller: Roller::new(&run.read()),
            due: Instant::now(),
        };
        if let Some(arrivals) = &*self.arrivals.lock() {
            drop(arrivals.send(followed));
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn status(&self) -> Status {
        self.queue.lock().status.clone()
    }

    /// Blocks for a short while, to write a last rollup of each run.
    pub fn finish(&self) {
        self.arrivals.lock().take();
        let _ = self.ended.lock().recv_timeout(LAST_WRITES);
        let waiting = self.status().waiting;
        if waiting > 0 {
            tracing::warn!("{waiting} rollups never reached ClickHouse");
        }
    }
}

struct FollowedRun {
    run: Arc<Run>,
    roller: Roller,
    due: Instant,
}

struct Rolling {
    source: Source,
    interval: Duration,
    queue: Arc<Mutex<Queue>>,
    queue_bytes: u64,
    wake: mpsc::SyncSender<()>,
    followed: Vec<FollowedRun>,
    batch: Vec<Rollup>,
    batch_rows: usize,
    last_number: u64,
    has_warned: bool,
}

impl Rolling {
    fn run(mut self, arrived: &mpsc::Receiver<FollowedRun>) {
        let (mut batch_due, mut described_at) = (Instant::now(), Instant::now());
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
            let mut followed = std::mem::take(&mut self.followed);
            followed.retain_mut(|followed| self.visit(followed, is_last));
            self.followed = followed;
            if !self.batch.is_empty()
                && (is_last || Instant::now() >= batch_due && !self.is_sending())
            {
                self.close_batch();
                batch_due = Instant::now() + self.interval / 2;
            }
            if is_last {
                return;
            }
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
