//! Feeds one program's run from its ledger.

use super::process::Process;
use super::shared::{Post, RunRequest};
use crate::registry::{Feed, Refusal};
use crate::symbols::PathOrigin;
use heapline::__launcher::OutsideReader;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{
    BlindSpot, BlindSpotKind, Command, Ending, EndingKind, Symbol, Symbols, command,
};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use tokio::sync::mpsc;

/// How long a thread that stands still in the hook may keep us from a running program's last moments.
const LAST_MOMENTS: Duration = Duration::from_millis(250);
/// How often a process that has outlived its run is looked at.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
/// How long it may take to hear the status of our own child, where the kernel has forgotten it.
const REAPING: Duration = Duration::from_secs(1);

pub(super) struct Reading<'a> {
    post: Post<'a>,
    requests: std::sync::mpsc::Receiver<RunRequest>,
    reader: OutsideReader,
    process: Process,
    feed: Feed,
    commands: mpsc::Receiver<Command>,
}

impl<'a> Reading<'a> {
    pub fn open(
        (post, requests): (Post<'a>, std::sync::mpsc::Receiver<RunRequest>),
        memory: OwnedFd,
        mut process: Process,
    ) -> io::Result<Self> {
        let inode = rustix::fs::fstat(&memory)?.st_ino;
        let reader = OutsideReader::open(memory, process.id.as_raw_pid().cast_unsigned())?;
        process.watch_memory(inode, || reader.has_said_goodbye());
        let (feed, commands) =
            Feed::new(Arc::clone(&post.shared.registry), Some(PathOrigin::Local));
        Ok(Self {
            post,
            requests,
            reader,
            process,
            feed,
            commands,
        })
    }

    /// Reads until the run ends, or the server does, and then tells the run how its process ended. `between`
    /// is called between the two.
    pub fn follow(mut self, between: impl FnOnce()) {
        self.read_to_end();
        between();
        let run = self.feed.run().map(|run| run.read().id.clone());
        let has_said_goodbye = self.reader.has_said_goodbye();
        let Self {
            post, mut process, ..
        } = self;
        drop((self.requests, self.reader, self.feed));
        let Some(run) = run else { return };
        let ending = match await_ending(&post, &mut process) {
            Some(ending) if ending.kind() != EndingKind::Unknown || !has_said_goodbye => ending,
            _ => return,
        };
        let spot = (ending.kind() == EndingKind::Exec && !has_said_goodbye).then(|| BlindSpot {
            kind: BlindSpotKind::OtherProcess.into(),
            reason:
                "The run ends where the process called exec, and lacks what it did from then on."
                    .into(),
        });
        for record in spot
            .map(Kind::BlindSpot)
            .into_iter()
            .chain([Kind::Ending(ending)])
        {
            if let Err(error) = post.shared.registry.amend(&run, record.into()) {
                tracing::debug!("cannot record how a program ended: {error:#}");
            }
        }
    }

    fn read_to_end(&mut self) {
        while !self.post.shared.is_stopping.load(Relaxed) {
            if self.read() {
                return;
            }
            if let Ok(request) = self.requests.try_recv() {
                if self.catch_up() {
                    return;
                }
                self.reader.examine();
                if self.read() {
                    return;
                }
                self.feed
                    .run()
                    .inspect(|run| drop(request.send(run.read())));
            }
            self.reader.nap();
        }
        self.catch_up();
    }

    /// Reads all that the program has done until now. Returns whether the run is over.
    fn catch_up(&mut self) -> bool {
        let (cut, mut waited) = (self.reader.cut(), Duration::ZERO);
        // Only our naps count, so that a slow reading is not taken for a thread that stands still.
        while !self.reader.has_read(cut) && waited < LAST_MOMENTS {
            if self.read() {
                return true;
            }
            let nap = Duration::from_millis(1);
            std::thread::sleep(nap);
            waited += nap;
        }
        false
    }

    /// Returns whether the run is over.
    fn read(&mut self) -> bool {
        let mut refusal = self.obey().err();
        self.process.keep_up();
        let (has_left, feed) = (self.process.has_left(), &mut self.feed);
        let outcome = self.reader.read(has_left, &mut |record| {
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

    fn obey(&mut self) -> Result<(), Refusal> {
        while let Ok(Command { kind }) = self.commands.try_recv() {
            match kind {
                // The server has looked at all the files that the program could, so the user may hear at once.
                Some(command::Kind::NameLocations(request)) => {
                    let nameless = |location| Symbol {
                        location,
                        frames: Vec::new(),
                    };
                    let symbols = Symbols {
                        symbols: request.locations.into_iter().map(nameless).collect(),
                        warnings: Vec::new(),
                    };
                    self.feed.push(Kind::Symbols(symbols).into())?;
                }
                Some(command) => self.reader.obey(command),
                None => {}
            }
        }
        Ok(())
    }
}

/// `None` if the process goes on to another run, or outlives the server.
fn await_ending(post: &Post, process: &mut Process) -> Option<Ending> {
    let is_stopping = || post.shared.is_stopping.load(Relaxed);
    let (mut is_dead, mut was_stopping) = (process.dies_within(Duration::ZERO), false);
    loop {
        let is_superseded = post.is_superseded();
        if process.is_taken_over(is_superseded) {
            return Some(Ending {
                kind: EndingKind::Exec.into(),
                ..Ending::default()
            });
        } else if is_dead && !is_superseded {
            break;
        } else if is_superseded || was_stopping {
            return None;
        }
        was_stopping = is_stopping();
        is_dead = process.dies_within(WATCH_INTERVAL);
        process.keep_up();
    }
    let since = Instant::now();
    loop {
        let is_last_try = is_stopping() || since.elapsed() > REAPING;
        let launched = post.shared.launched.get();
        let own = launched.filter(|(id, _)| id.cast_signed() == process.id.as_raw_pid());
        match own.map(|&(_, status)| status).or_else(|| process.status()) {
            Some(status) => return Some(process.ending(status)),
            None if is_last_try => return Some(Ending::default()),
            None => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}
