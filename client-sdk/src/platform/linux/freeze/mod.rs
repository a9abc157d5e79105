//! Makes a process's memory stand still, and tells what its threads had in their registers.
//!
//! A program that is ending is simply held. One that is to run on is held only while it forks, and the copy, which
//! never runs, is read in its place.

mod detour;
mod glance;
mod halt;
mod own_process;
pub mod tracee;

pub(crate) use detour::address as detour_address;
pub(crate) use halt::{Thread, Trouble, Witness};

use super::{Process, inspect::status_field};
use glance::Transfer;
use halt::Halt;
use std::{
    fs, thread,
    time::{Duration, Instant},
};

/// How long we look for a moment at which the threads can be stopped.
const PATIENCE: Duration = Duration::from_secs(3);
/// A thread that has waited this long for all of a message has likely got none of it.
const IDLE_RECEIVER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) enum Manner {
    /// This thread waits for us, and then ends the process.
    Hold { waiting: u32 },
    /// With the [`detour_address`] in the program.
    Copy { detour: u64 },
}

/// Must be dropped by the thread that made it.
pub(crate) struct Frozen {
    pub threads: Vec<Thread>,
    /// What the witness has said of the moment.
    pub epoch: u64,
    /// The process whose memory stands still.
    pub still: Process,
    paused: Duration,
    keeper: Keeper,
}

/// Lets go when it is dropped.
#[allow(dead_code, reason = "a copy is only kept to be dropped")]
enum Keeper {
    Held(Halt, Instant),
    Copy(detour::Copy),
    OwnCopy(own_process::Copy),
}

impl Frozen {
    pub fn new(process: Process, manner: Manner, witness: &dyn Witness) -> Result<Self, Trouble> {
        let (began, mut paused) = (Instant::now(), Duration::ZERO);
        loop {
            let delicate: &[_] = match began.elapsed() < IDLE_RECEIVER {
                true => &[Transfer::Sending, Transfer::Receiving],
                false => &[Transfer::Sending],
            };
            match Self::attempt(process, manner, delicate, witness, &mut paused) {
                Err(Trouble::Busy | Trouble::Transferring) if began.elapsed() < PATIENCE => {
                    thread::sleep(Duration::from_millis(1) + began.elapsed() / 8);
                }
                outcome => return outcome,
            }
        }
    }

    fn attempt(
        process: Process,
        manner: Manner,
        delicate: &'static [Transfer],
        witness: &dyn Witness,
        paused: &mut Duration,
    ) -> Result<Self, Trouble> {
        let (threads, epoch, id, keeper) = match (manner, process) {
            (Manner::Hold { waiting }, _) => return Self::hold(process, waiting, witness, paused),
            (Manner::Copy { detour }, Process::Other(id)) => {
                let detour = detour::Detour::find(id, detour)?;
                let mut halt = Halt::prepare(id, Vec::new(), delicate)?;
                let (threads, epoch, copy) =
                    halt.copy(witness, paused, |halt| detour.fork(halt))?;
                (threads, epoch, copy.id(), Keeper::Copy(copy))
            }
            (Manner::Copy { .. }, _) => {
                let (threads, epoch, copy) = own_process::copy(delicate, witness, paused)?;
                (threads, epoch, copy.id(), Keeper::OwnCopy(copy))
            }
        };
        // Pages that the program writes to now take twice the memory. If that runs out, the copy must be the one to die.
        drop(fs::write(format!("/proc/{id}/oom_score_adj"), "1000"));
        Ok(Self {
            threads,
            epoch,
            still: Process::Other(id),
            paused: *paused,
            keeper,
        })
    }

    fn hold(
        process: Process,
        waiting: u32,
        witness: &dyn Witness,
        paused: &mut Duration,
    ) -> Result<Self, Trouble> {
        // In another namespace the thread has another id than it knows.
        let spared = process.threads().ok().filter(|all| all.len() == 1);
        let mut halt = Halt::prepare(process.id(), spared.unwrap_or(vec![waiting]), &[])?;
        let since = Instant::now();
        let stopped = halt.stop(witness);
        witness.going_on();
        let epoch = stopped.inspect_err(|_| *paused += since.elapsed())?;
        Ok(Self {
            threads: halt.take_threads(),
            epoch,
            still: process,
            paused: *paused,
            keeper: Keeper::Held(halt, since),
        })
    }

    /// How long the program has stood still so far.
    pub fn paused(&self) -> Duration {
        match self.keeper {
            Keeper::Held(_, since) => self.paused + since.elapsed(),
            _ => self.paused,
        }
    }
}

/// Another thread must call this now and then while [`Frozen::new`] runs. If the process is killed or calls `exec`
/// meanwhile, the kernel has the tracer wait until the threads that have ended are reaped.
pub(crate) fn reap_ended_threads(process: Process) {
    if let Process::Other(id) = process {
        let others = process
            .threads()
            .unwrap_or_default()
            .into_iter()
            .filter(|&thread| thread != id);
        others.for_each(tracee::Tracee::reap_if_ended);
    }
}

/// Whether the thread has a seccomp filter beyond those of the container that we share, which might punish our calls.
fn is_confined(thread: u32) -> bool {
    let filters = |folder: &str| {
        let number = |name| status_field(folder, name)?.parse::<u32>().ok();
        number("Seccomp_filters").max(number("Seccomp").map(|mode| mode.min(1)))
    };
    filters(&format!("/proc/{thread}")) > filters("/proc/thread-self")
}
