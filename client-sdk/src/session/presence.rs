//! Tells an ending program that the `heapline` command is still there, however long one step of its reader takes.

use crate::ledger::Header;
use std::{
    io,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

const INTERVAL: Duration = Duration::from_millis(200);

/// Must be dropped before the ledger.
pub(crate) struct Presence(Option<(Sender<()>, JoinHandle<()>)>);

impl Presence {
    pub fn show(header: &'static Header) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("presence".into())
            .spawn(move || {
                header.scanning.show_presence();
                while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    header.scanning.show_presence();
                }
                header.scanning.withdraw();
            })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            drop(thread.join());
        }
    }
}
