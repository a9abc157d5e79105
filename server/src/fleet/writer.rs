//! This server's part in a fleet: it starts the threads that make rollups and deliver them.

use super::queue::{Queue, Status};
use super::rolling::{FollowedRun, Rolling};
use super::sender::Sender;
use super::{Layout, Retention, Store};
use crate::run::Run;
use anyhow::Result;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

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
        let rolling = Rolling::new(server, interval, Arc::clone(&queue), queue_bytes, wake);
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
        let followed = FollowedRun::new(run);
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
