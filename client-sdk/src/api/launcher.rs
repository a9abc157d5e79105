//! The reader's other home: what the `heapline` command needs to read the ledger of a program that it has started.

use crate::{
    ledger::{LAYOUT, Ledger, Source},
    platform::{handover, shared::SharedMemory},
    reader::{Home, Progress, Reader, Story, Told},
    sampling,
    session::{launcher, presence::Presence},
};
use heapline_proto::v1::{BlindSpotKind, End, command, record::Kind};
use std::{
    fs::File,
    io,
    os::fd::{BorrowedFd, OwnedFd},
    sync::{Arc, atomic::Ordering::Release},
};

pub use crate::{
    allocators,
    ledger::Damage,
    platform::pidfd::{peer_handle, reaped_status},
};
#[cfg(traces)]
pub use crate::{
    platform::{freeze::tracee, inspect::stopped::LoadedCode},
    session::attached::order_to_begin,
};

/// The variable, and its value, that offers a reader at this abstract socket in place of the server at `url`. `None`
/// if the user wants CPU samples that only a signal in the program can give.
pub fn offer(socket: &str, url: &str) -> Option<(&'static str, String)> {
    let has_rate = std::env::var("HEAPLINE_CPU_HZ")
        .is_ok_and(|hz| hz.trim().parse().is_ok_and(|hz: u32| hz > 0));
    (!has_rate || sampling::perf_is_allowed())
        .then(|| (launcher::VARIABLE, format!("{LAYOUT} {socket} {url}")))
}

/// The one message of a connection to that socket.
pub enum Request {
    /// Read this ledger.
    Read(OwnedFd),
    /// Write the process's run to this file. The answer is a dot every second at least, and then `done` or a reason.
    Dump(File),
    /// Say how to patch the allocators in this executable. The answer is a plan, after its length.
    Plan(File),
}

impl Request {
    /// Also gives the token that came with it.
    pub fn receive(socket: BorrowedFd<'_>) -> io::Result<(Self, Vec<u8>)> {
        let (bytes, file) = loop {
            match handover::receive(socket) {
                // A wait with a time limit fails when the command is suspended, as by Ctrl+Z.
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                received => break received?,
            }
        };
        match bytes.split_first() {
            Some((&launcher::LEDGER, token)) => Ok((Self::Read(file), token.into())),
            Some((&launcher::DUMP, token)) => Ok((Self::Dump(file.into()), token.into())),
            Some((&launcher::PLAN, token)) => Ok((Self::Plan(file.into()), token.into())),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

/// Gives the records that the program would have streamed.
pub struct OutsideReader {
    reader: Reader,
    story: Arc<Story>,
    /// `None` until the run has been introduced.
    told: Option<Told>,
    /// How often the doorbell had rung before the last reading, and how long the next can wait.
    nap: (u32, std::time::Duration),
    _presence: Presence,
    /// Last, since all the rest refers to its memory.
    ledger: Ledger,
}

impl OutsideReader {
    /// `process` is the program's id as we see it.
    pub fn open(memory: OwnedFd, process: u32) -> io::Result<Self> {
        let ledger = Ledger::open(Source::Shared(SharedMemory::open(memory)?))
            .ok_or(io::ErrorKind::InvalidData)?;
        let story = Arc::new(Story::default());
        Ok(Self {
            reader: Reader::new(&ledger, Home::Outside(process), story.clone()),
            story,
            told: None,
            nap: Default::default(),
            _presence: Presence::show(ledger.header)?,
            ledger,
        })
    }

    /// Passes on what is new, and returns whether that was all: the run has ended, or the program `is_dead`. After an
    /// error, which the run has been told of, there is nothing more.
    pub fn read(&mut self, is_dead: bool, tell: &mut dyn FnMut(Kind)) -> Result<bool, Damage> {
        let Self {
            reader,
            story,
            told,
            ledger,
            ..
        } = self;
        let rings = ledger.header.pace.rings();
        let mut catch_up = |last: Option<Kind>| {
            if told.is_none()
                && let Some(run) = story.run()
            {
                tell(Kind::Run(run));
                *told = Some(Told::default());
            }
            if let Some(told) = told {
                told.tables(story).for_each(&mut *tell);
                (told.scan(story).into_iter())
                    .chain(told.notices(story))
                    .chain(last)
                    .for_each(&mut *tell);
            }
        };
        let progress = reader.read(ledger, is_dead, &mut |snapshot| {
            catch_up(Some(Kind::Snapshot(snapshot)))
        });
        match progress {
            Ok(Progress::Nap(limit)) => {
                catch_up(None);
                self.nap = (rings, limit);
            }
            Ok(Progress::Ended) => catch_up(Some(Kind::End(End::default()))),
            Err(ref damage) => {
                story.note(BlindSpotKind::ProfilerFailed, damage.reason());
                catch_up(None);
            }
        }
        let is_over = !matches!(progress, Ok(Progress::Nap(_)));
        if is_over {
            ledger
                .header
                .facts
                .receipt
                .store(reader.allocated_bytes().saturating_add(1), Release);
        }
        progress.map(|_| is_over)
    }

    /// Whether the program has ended the run itself, as it does at an exit in good order.
    pub fn has_said_goodbye(&self) -> bool {
        self.ledger.header.cuts.open_epoch().1
    }

    /// Sleeps until there is likely to be more to read, for 20 ms at most.
    pub fn nap(&self) {
        self.ledger.header.pace.nap(self.nap.0, self.nap.1);
    }

    /// It takes effect at the next reading.
    pub fn obey(&self, command: command::Kind) {
        self.story.command(command);
    }

    /// Cuts at once. Returns what to ask [`Self::has_read`].
    pub fn cut(&mut self) -> u64 {
        self.reader.cut_now(&self.ledger)
    }

    /// Holds the heap against the kernel's account now, since the run is about to be saved. The next reading tells.
    pub fn examine(&mut self) {
        self.reader.examine(&self.ledger, true);
    }

    /// Whether all that came before a cut has been passed on.
    pub fn has_read(&self, cut: u64) -> bool {
        self.reader.has_read(cut)
    }
}
