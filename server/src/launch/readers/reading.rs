//! Feeds one program's run from its ledger.

use super::listener::Shared;
use crate::registry::Feed;
use crate::symbols::PathOrigin;
use heapline::__launcher::OutsideReader;
use heapline_proto::v1::Command;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open, test_kill_process};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use tokio::sync::mpsc;

/// How long a thread that stands still in the hook may keep us from a running program's last moments.
const LAST_MOMENTS: Duration = Duration::from_millis(250);

pub(super) struct Reading<'a> {
    shared: &'a Shared,
    reader: OutsideReader,
    process: Pid,
    /// Tells of the process's end even while it is a zombie. Linux has these since 5.3.
    handle: Option<OwnedFd>,
    feed: Feed,
    commands: mpsc::Receiver<Command>,
}

impl<'a> Reading<'a> {
    pub fn open(shared: &'a Shared, memory: OwnedFd, process: Pid) -> io::Result<Self> {
        let (feed, commands) = Feed::new(Arc::clone(&shared.registry), Some(PathOrigin::Local));
        Ok(Self {
            shared,
            handle: pidfd_open(process, PidfdFlags::empty()).ok(),
            reader: OutsideReader::open(memory, process.as_raw_pid().cast_unsigned())?,
            process,
            feed,
            commands,
        })
    }

    /// Reads until the run ends, or the server does.
    pub fn follow(mut self) {
        while !self.shared.is_stopping.load(Relaxed) {
            if self.read() {
                return;
            }
            self.reader.nap();
        }
        self.catch_up();
    }

    /// Reads all that the program has done until now. Returns whether the run is over.
    fn catch_up(&mut self) -> bool {
        let (cut, since) = (self.reader.cut(), Instant::now());
        while !self.reader.has_read(cut) && since.elapsed() < LAST_MOMENTS {
            if self.read() {
                return true;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        false
    }

    fn is_dead(&self) -> bool {
        match &self.handle {
            Some(handle) => {
                poll(
                    &mut [PollFd::new(handle, PollFlags::IN)],
                    Some(&Timespec::default()),
                ) == Ok(1)
            }
            None => test_kill_process(self.process) == Err(rustix::io::Errno::SRCH),
        }
    }

    /// Returns whether the run is over.
    fn read(&mut self) -> bool {
        while let Ok(Command { kind }) = self.commands.try_recv() {
            kind.into_iter()
                .for_each(|command| self.reader.obey(command));
        }
        let (is_dead, feed, mut refusal) = (self.is_dead(), &mut self.feed, None);
        let outcome = self.reader.read(is_dead, &mut |record| {
            if refusal.is_none() {
                refusal = feed.push(record.into()).err();
                feed.name_new_locations();
            }
        });
        if let Some(refusal) = &refusal {
            tracing::warn!("stopped reading a program's ledger: {refusal}");
            feed.warn(&refusal.to_string());
        }
        outcome.inspect_err(|damage| tracing::warn!("stopped reading a program's ledger: {damage}"))
            != Ok(false)
            || refusal.is_some()
    }
}
