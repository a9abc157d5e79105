//! What the threads that serve the programs know of each other.

use crate::registry::Registry;
use crate::run::RunState;
use parking_lot::Mutex;
use rustix::process::Pid;
use std::collections::HashMap;
use std::process::ExitStatus;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, mpsc};

/// Asks for a run with all that its program has done so far.
pub(super) type RunRequest = mpsc::Sender<Arc<RunState>>;

pub(super) struct Shared {
    pub registry: Arc<Registry>,
    pub is_stopping: AtomicBool,
    /// The id and the status of our own child, once we have reaped it.
    pub launched: OnceLock<(u32, ExitStatus)>,
    /// What was answered about each executable.
    pub plans: Mutex<HashMap<super::plans::Version, Vec<u8>>>,
    /// Each process's latest ledger: the number of the connection that brought it, and the way to its reader.
    latest: Mutex<HashMap<Pid, (u64, mpsc::Sender<RunRequest>)>>,
}

/// A reader's place among the others, until it is dropped.
pub(super) struct Post<'a> {
    pub shared: &'a Shared,
    process: Pid,
    connection: u64,
}

impl Shared {
    pub fn new(registry: Arc<Registry>) -> Self {
        Self {
            registry,
            is_stopping: AtomicBool::new(false),
            launched: OnceLock::new(),
            plans: Mutex::default(),
            latest: Mutex::default(),
        }
    }

    pub fn take_post(
        &self,
        process: Pid,
        connection: u64,
    ) -> (Post<'_>, mpsc::Receiver<RunRequest>) {
        let ((sender, requests), mut latest) = (mpsc::channel(), self.latest.lock());
        if latest
            .get(&process)
            .is_none_or(|&(other, _)| other < connection)
        {
            latest.insert(process, (connection, sender));
        }
        (
            Post {
                shared: self,
                process,
                connection,
            },
            requests,
        )
    }

    /// `None` if the process's ledger is not being read.
    pub fn caught_up_run(&self, process: Pid) -> Option<Arc<RunState>> {
        let (request, answer) = mpsc::channel();
        self.latest.lock().get(&process)?.1.send(request).ok()?;
        answer.recv().ok()
    }
}

impl Post<'_> {
    /// Whether the process has begun another run since.
    pub fn is_superseded(&self) -> bool {
        let latest = self.shared.latest.lock();
        latest
            .get(&self.process)
            .is_none_or(|&(other, _)| other != self.connection)
    }
}

impl Drop for Post<'_> {
    fn drop(&mut self) {
        let mut latest = self.shared.latest.lock();
        if latest
            .get(&self.process)
            .is_some_and(|&(other, _)| other == self.connection)
        {
            latest.remove(&self.process);
        }
    }
}
