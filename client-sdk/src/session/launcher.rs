//! Leaves the reading to the `heapline` command that started the program, which then gains no thread and keeps no socket.

use super::{
    afterword::EndedRun,
    books::Books,
    settings::{Choices, Settings},
};
use crate::{
    engine::Engine,
    ledger::{LAYOUT, Source},
    output::write_whole_file,
    platform::{
        handover::{AsFd, Line, OwnedFd},
        shared::SharedMemory,
    },
    stream::Endpoint,
};
use heapline_proto::v1::RunInfo;
use std::{env, io, path::Path, sync::atomic::Ordering::Acquire, thread, time::Duration};

/// Has the layout that the command can read, the name of its socket, and the `HEAPLINE_URL` that this stands in for.
pub const VARIABLE: &str = "HEAPLINE_READER";
/// What the descriptor of a message is. The token follows.
pub const LEDGER: u8 = b'L';
pub const DUMP: u8 = b'D';
#[cfg(any(feature = "__c-library", feature = "__launcher"))]
pub const PLAN: u8 = b'P';

pub(super) struct Launcher {
    socket: String,
    token: String,
    run: RunInfo,
    server: Option<Endpoint>,
}

/// The command's socket and the token for it.
pub(super) fn offered() -> Option<(String, String)> {
    let offer = env::var(VARIABLE).ok()?;
    let (socket, url) = offer
        .strip_prefix(LAYOUT)?
        .strip_prefix(' ')?
        .split_once(' ')?;
    env::var("HEAPLINE_URL").ok().filter(|meant| meant == url)?;
    Some((socket.into(), env::var("HEAPLINE_TOKEN").ok()?))
}

/// What all the processes have in common that one command follows: the random name of its socket.
pub(super) fn tree_id() -> Option<String> {
    env::var("HEAPLINE_FOLLOW")
        .ok()
        .filter(|follow| follow.eq_ignore_ascii_case("on"))?;
    Some(env::var(VARIABLE).ok()?.split(' ').nth(1)?.into())
}

/// `None` unless the ledger is now the command's to read. A program of another version, or one that has been pointed
/// at another server or at a file since, reads its own.
pub(super) fn hand_over(
    choices: &Choices,
    settings: &Settings,
    run: &RunInfo,
) -> Option<(Books, Launcher)> {
    let (socket, token) = offered().filter(|_| settings.file.is_none())?;
    let line = Line::open(&socket).ok()?;
    let launcher = Launcher {
        socket,
        token,
        run: run.clone(),
        server: settings.endpoint.clone(),
    };
    let (memory, file) = SharedMemory::create().ok()?;
    let books = Books::open(Source::Shared(memory), choices, settings, run)?;
    if launcher.send(&line, LEDGER, &file).is_err() {
        books.close();
        books.engine.release();
        return None;
    }
    Some((books, launcher))
}

/// Lets a reader that is at work have a last look at the process. Returns the bytes that it says were allocated.
pub(super) fn await_receipt(engine: &Engine) -> Option<u64> {
    let header = engine.ledger.header;
    header
        .pace
        .wait_until(|| header.facts.receipt.load(Acquire) != 0);
    header.facts.receipt.load(Acquire).checked_sub(1)
}

impl Launcher {
    fn send(&self, line: &Line, kind: u8, file: &OwnedFd) -> io::Result<()> {
        line.send(&[&[kind], self.token.as_bytes()].concat(), file.as_fd())
    }

    pub fn take_leave(self, engine: &Engine) -> Option<EndedRun> {
        let allocated_bytes = await_receipt(engine);
        engine.release();
        Some(EndedRun {
            run: self.run,
            allocated_bytes: allocated_bytes?,
            server: self.server,
            file: None,
        })
    }

    /// The program makes the file, with its own rights, and the command fills it.
    pub fn request_dump(&self, path: &Path) -> io::Result<()> {
        /// The command says that it is at work with one of these in this time, and ends with why it failed, if it did.
        const SILENCE: (Duration, u32) = (Duration::from_millis(2), 2500);
        write_whole_file(path, |file| {
            let (line, mut answer, mut naps) = (Line::open(&self.socket)?, Vec::new(), 0);
            self.send(&line, DUMP, &file.into())?;
            loop {
                let heard = answer.len();
                if line.answer(&mut answer) {
                    return match String::from_utf8_lossy(&answer).trim_start_matches('.') {
                        "done" => Ok(()),
                        "" => Err(io::Error::other("the heapline command has gone")),
                        reason => Err(io::Error::other(reason)),
                    };
                }
                naps = if answer.len() > heard { 0 } else { naps + 1 };
                if naps > SILENCE.1 {
                    return Err(io::Error::other("the heapline command does not answer"));
                }
                thread::sleep(SILENCE.0);
            }
        })
    }
}
