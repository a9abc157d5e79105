//! Stops all of a process's threads at a moment when none is recording an event.
//!
//! Nothing here allocates between the first stop and the release: in our own process, a stopped thread may hold the
//! allocator's lock.

use super::{
    glance::{self, Transfer, has_ended},
    tracee::{Stop, Tracee},
};
use crate::platform::linux::{Process, threads};
use std::{
    fs::File,
    io, thread,
    time::{Duration, Instant},
};

/// The general registers, and the vector registers up to AVX-512's as `xsave` lays them out.
const GENERAL_WORDS: usize = 16;
const VECTOR_WORDS: usize = 336;
/// A thread that is recording is let run for a moment, this often, before all are.
const NUDGES: u32 = 40;
const NUDGE: Duration = Duration::from_micros(20);
/// A thread that the kernel does not stop within this time, as one that waits for a disk, must not hold up the others.
const SLOW_STOP: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) enum Trouble {
    /// It may work in a moment.
    Busy,
    /// So may this: a thread is in a call that stopping it would cut short.
    Transferring,
    Gone,
    /// By job control.
    Suspended,
    Confined,
    CannotTrace(io::Error),
    CannotFork(io::Error),
}

/// Knows the program's books. Its methods neither allocate nor lock.
pub(crate) trait Witness {
    /// Whether the thread with this thread pointer is in the middle of an event.
    fn is_recording(&self, thread_pointer: u64) -> bool;
    /// Has threads wait before they begin a realloc, which would otherwise leave some no moment between two events.
    fn hold_reallocs(&self);
    /// Marks the moment in the books, unless any thread is in the middle of an event.
    fn cut(&self) -> Result<u64, Trouble>;
    /// The threads are about to go on.
    fn going_on(&self);
}

pub(crate) struct Thread {
    pub id: u32,
    /// The address of its control block, below which its thread-locals lie.
    pub pointer: u64,
    /// `rip`, `rsp` and `rbp`.
    pub frame: [u64; 3],
    pub registers: [u64; GENERAL_WORDS + VECTOR_WORDS],
}

pub(super) struct Halt {
    process: u32,
    folder: File,
    spared: Vec<u32>,
    /// No thread is stopped in one of these.
    delicate: &'static [Transfer],
    /// By id, each with whether it stands still.
    tracees: Vec<(Tracee, bool)>,
    threads: Vec<Thread>,
}

impl Halt {
    pub fn prepare(
        process: u32,
        spared: Vec<u32>,
        delicate: &'static [Transfer],
    ) -> Result<Self, Trouble> {
        let folder = threads::folder(Process::Other(process)).map_err(|_| Trouble::Gone)?;
        let mut room = 32;
        threads::each_number(&folder, |_| room += 2).map_err(|_| Trouble::Gone)?;
        Ok(Self {
            process,
            folder,
            spared,
            delicate,
            tracees: Vec::with_capacity(room),
            threads: Vec::with_capacity(room),
        })
    }

    /// Returns what the witness says of the moment.
    pub fn stop(&mut self, witness: &dyn Witness) -> Result<u64, Trouble> {
        for nudge in 1..=NUDGES {
            while self.seize_new()? {
                self.await_stops()?;
            }
            let mut is_settled = true;
            for (tracee, is_still) in &mut self.tracees {
                let registers = tracee.registers().map_err(|_| Trouble::Busy)?;
                if witness.is_recording(registers.0.fs_base) {
                    witness.hold_reallocs();
                    tracee.resume(0);
                    (*is_still, is_settled) = (false, false);
                }
            }
            if is_settled {
                self.read_threads().map_err(|_| Trouble::Busy)?;
                return witness.cut();
            }
            thread::sleep(NUDGE * nudge);
            let running = self.tracees.iter().filter(|(_, is_still)| !is_still);
            running.for_each(|(tracee, _)| tracee.interrupt());
            self.await_stops()?;
        }
        Err(Trouble::Busy)
    }

    /// Stops the threads only for as long as `fork` takes, and adds that time to `paused`.
    pub fn copy<C>(
        &mut self,
        witness: &dyn Witness,
        paused: &mut Duration,
        fork: impl FnOnce(&Self) -> Result<C, Trouble>,
    ) -> Result<(Vec<Thread>, u64, C), Trouble> {
        let since = Instant::now();
        let copied = self
            .stop(witness)
            .and_then(|epoch| Ok((epoch, fork(self)?)));
        witness.going_on();
        let threads = self.release();
        *paused += since.elapsed();
        copied.map(|(epoch, copy)| (threads, epoch, copy))
    }

    /// Stops any one thread that the predicate accepts.
    pub fn stop_one(&mut self, is_wanted: impl Fn(u32) -> bool) -> Result<(), Trouble> {
        let mut others = Process::Other(self.process)
            .threads()
            .map_err(|_| Trouble::Gone)?;
        // A busy thread's work would be delayed.
        others.sort_by_cached_key(|&id| !Process::Other(self.process).is_blocked(id));
        let chosen = others
            .into_iter()
            .filter(|&id| !has_ended(id) && is_wanted(id))
            .min_by_key(|&id| glance::transfer(id).is_some());
        let tracee = chosen.ok_or(Trouble::Gone)?;
        if is_delicate(tracee, &[Transfer::Sending]) {
            return Err(Trouble::Busy);
        }
        let tracee = Tracee::seize(tracee).map_err(|_| Trouble::Busy)?;
        self.tracees.push((tracee, false));
        self.await_stops()
    }

    pub fn stopped(&self) -> impl Iterator<Item = &Tracee> {
        self.tracees.iter().map(|(tracee, _)| tracee)
    }

    /// Tells whether there were any.
    fn seize_new(&mut self) -> Result<bool, Trouble> {
        let (mut outcome, tracees) = (Ok(false), &mut self.tracees);
        let listed = threads::each_number(&self.folder, |id| {
            let Err(place) = tracees.binary_search_by_key(&id, |(tracee, _)| tracee.id()) else {
                return;
            };
            if outcome.is_err() || self.spared.contains(&id) {
                return;
            }
            if tracees.len() == tracees.capacity() {
                return outcome = Err(Trouble::Busy);
            }
            if is_delicate(id, self.delicate) {
                return outcome = Err(Trouble::Transferring);
            }
            match Tracee::seize(id) {
                Ok(tracee) => {
                    tracees.insert(place, (tracee, false));
                    outcome = Ok(true);
                }
                Err(_) if has_ended(id) => {}
                Err(error) => outcome = Err(Trouble::CannotTrace(error)),
            }
        });
        listed.map_err(|_| Trouble::Gone).and(outcome)
    }

    fn await_stops(&mut self) -> Result<(), Trouble> {
        let (mut outcome, process) = (Ok(()), self.process);
        let patience = SLOW_STOP + Duration::from_micros(200) * self.tracees.len() as u32;
        let deadline = Instant::now() + patience;
        self.tracees.retain_mut(|(tracee, is_still)| {
            if *is_still {
                return true;
            }
            match await_stop(tracee, process, deadline) {
                Some(Stop::Ended) => return false,
                Some(Stop::Suspended) => (*is_still, outcome) = (true, Err(Trouble::Suspended)),
                Some(_) => *is_still = true,
                None => outcome = Err(Trouble::Busy),
            }
            true
        });
        outcome
    }

    fn read_threads(&mut self) -> io::Result<()> {
        for (tracee, _) in &self.tracees {
            let all = tracee.registers()?;
            let it = all.0;
            let mut registers = [0; _];
            let (general, vector) = registers.split_at_mut(GENERAL_WORDS);
            general.copy_from_slice(&[
                it.rax, it.rbx, it.rcx, it.rdx, it.rsi, it.rdi, it.rbp, it.rsp, it.r8, it.r9,
                it.r10, it.r11, it.r12, it.r13, it.r14, it.r15,
            ]);
            // A call may change them all, so in a system call they hold only what is stale.
            if all.system_call().is_none() {
                tracee.read_vector_registers(vector)?;
            }
            self.threads.push(Thread {
                id: tracee.id(),
                pointer: it.fs_base,
                frame: [it.rip, it.rsp, it.rbp],
                registers,
            });
        }
        Ok(())
    }

    pub fn take_threads(&mut self) -> Vec<Thread> {
        std::mem::take(&mut self.threads)
    }

    /// Lets the threads go on, and returns what they held.
    pub fn release(&mut self) -> Vec<Thread> {
        let process = self.process;
        self.tracees.retain(|(tracee, is_still)| {
            // One that was killed meanwhile has to be reaped.
            !is_still || tracee.registers().is_err()
        });
        // These cannot be let go until they have stopped, and must then not wait for the others.
        while !self.tracees.is_empty() {
            let deadline = Instant::now() + Duration::from_micros(200);
            (self.tracees).retain(|(tracee, _)| await_stop(tracee, process, deadline).is_none());
        }
        self.take_threads()
    }
}

impl Drop for Halt {
    fn drop(&mut self) {
        self.release();
    }
}

/// `None` if the deadline passes.
fn await_stop(tracee: &Tracee, process: u32, deadline: Instant) -> Option<Stop> {
    // The end of a main thread is not reported while others live, and its status is its parent's to take.
    let is_main = tracee.id() == process;
    let stop = tracee.wait_for_halt(Some(deadline));
    if stop == Some(Stop::Ended) && !is_main {
        tracee.reap();
    }
    // After another thread's `exec`, its id is that of a thread which we may not be tracing.
    stop.or_else(|| (is_main && (has_ended(process) || !tracee.is_traced())).then_some(Stop::Ended))
}

fn is_delicate(thread: u32, kinds: &[Transfer]) -> bool {
    !kinds.is_empty() && glance::transfer(thread).is_some_and(|kind| kinds.contains(&kind))
}
