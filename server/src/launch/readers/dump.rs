//! Writes a program's run to the file that it has opened for `heapline::dump`.

use super::shared::Shared;
use crate::registry::with_names;
use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// How often the waiting program is told that we are at work.
const HEARTBEAT: Duration = Duration::from_millis(500);
/// A request may overtake the ledger that was sent just before it.
const LEDGER_DELAY: Duration = Duration::from_secs(3);

pub(super) fn serve(
    shared: &Arc<Shared>,
    mut socket: &UnixStream,
    process: Pid,
    file: File,
) -> io::Result<()> {
    let ((done, outcome), own) = (mpsc::channel(), Arc::clone(shared));
    // Nobody waits for this thread, since a pipe may never be read.
    thread::Builder::new()
        .name("dump".into())
        .spawn(move || done.send(write(&own, process, file)))?;
    socket.set_write_timeout(Some(HEARTBEAT))?;
    loop {
        match outcome.recv_timeout(HEARTBEAT) {
            Ok(Ok(())) => return socket.write_all(b"done"),
            Ok(Err(error)) => return write!(socket, "{error:#}"),
            Err(mpsc::RecvTimeoutError::Timeout) if !shared.is_stopping.load(Relaxed) => {
                socket.write_all(b".")?
            }
            Err(_) => return Ok(()),
        }
    }
}

fn write(shared: &Shared, process: Pid, file: File) -> Result<()> {
    let (mut run, since) = (shared.caught_up_run(process), Instant::now());
    while run.is_none() && since.elapsed() < LEDGER_DELAY {
        thread::sleep(Duration::from_millis(1));
        run = shared.caught_up_run(process);
    }
    let run = run.context("the heapline command has stopped reading this program")?;
    ensure!(
        run.lost_after_ns().is_none(),
        "the heapline command could not store the run"
    );
    let saved = with_names(&run, &shared.registry.symbolizer).save();
    drop(run);
    let mut file = BufWriter::new(file);
    saved.ended().write(&mut file)?;
    Ok(file.flush()?)
}
