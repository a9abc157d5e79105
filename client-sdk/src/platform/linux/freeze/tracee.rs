//! One thread under `ptrace`.
#![allow(unsafe_code, missing_docs)]

use libc::{c_uint, user_regs_struct};
use std::time::{Duration, Instant};
use std::{io, mem};

/// The kernel's own errors, with which it decides to restart a system call: `ERESTARTSYS`, `ERESTARTNOINTR`,
/// `ERESTARTNOHAND`, which restarts it unless a handler runs, and `ERESTART_RESTARTBLOCK`.
const RESTARTS: [i64; 4] = [512, 513, RESTART_UNLESS_HANDLED, RESTART_WITH_TIME_LEFT];
const RESTART_UNLESS_HANDLED: i64 = 514;
const RESTART_WITH_TIME_LEFT: i64 = 516;
#[cfg(feature = "__launcher")]
const PTRACE_SECCOMP_GET_FILTER: c_uint = 0x420c;
const PTRACE_GET_RSEQ_CONFIGURATION: c_uint = 0x420f;
/// The sets of registers with all of `xsave`'s state, and with only that of SSE.
const VECTOR_SETS: [usize; 2] = [0x202, 2];

#[derive(Clone, Copy)]
pub struct Registers(pub user_regs_struct);

impl Registers {
    /// The system call that the thread is in, or has just come out of.
    pub fn system_call(&self) -> Option<i64> {
        Some(self.0.orig_rax.cast_signed()).filter(|&number| number >= 0)
    }

    fn error(&self) -> Option<i64> {
        self.system_call()
            .map(|_| self.0.rax.cast_signed().wrapping_neg())
    }

    /// Whether stopping the thread has interrupted a wait.
    pub fn is_waiting(&self) -> bool {
        self.error().is_some_and(|error| RESTARTS.contains(&error))
    }

    /// Where the thread will go on, if no signal comes.
    pub fn restarted(mut self) -> Self {
        if self.is_waiting() {
            self.0.rax = match self.error() {
                Some(RESTART_WITH_TIME_LEFT) => libc::SYS_restart_syscall as u64,
                _ => self.0.orig_rax,
            };
            self.0.rip -= 2;
        }
        self
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// As we asked.
    Interrupted,
    /// By job control, as is its whole process.
    Suspended,
    /// On its way into a system call, or out of one.
    SystemCall,
    /// It has made a child, which is traced too.
    Cloned,
    Signal(i32),
    Ended,
}

/// Dropping it lets a stopped thread go. One that is not stopped goes when our own thread ends.
pub struct Tracee(u32);

impl Tracee {
    /// Asks the thread to stop.
    pub fn seize(thread: u32) -> io::Result<Self> {
        let options = libc::PTRACE_O_TRACESYSGOOD as usize;
        // SAFETY: the request takes no address.
        unsafe { request(libc::PTRACE_SEIZE, thread, 0, options) }?;
        Ok(Self(thread)).inspect(Self::interrupt)
    }

    pub fn id(&self) -> u32 {
        self.0
    }

    /// A thread that has been killed fails all requests, and the next wait tells.
    fn command(&self, command: c_uint, data: i32) {
        // SAFETY: none of the callers' commands takes an address.
        let _ = unsafe { request(command, self.0, 0, data as usize) };
    }

    pub fn interrupt(&self) {
        self.command(libc::PTRACE_INTERRUPT, 0);
    }

    pub fn resume(&self, signal: i32) {
        self.command(libc::PTRACE_CONT, signal);
    }

    pub fn resume_until_system_call(&self, signal: i32) {
        self.command(libc::PTRACE_SYSCALL, signal);
    }

    /// `None` only if the deadline passes.
    pub fn wait(&self, deadline: Option<Instant>) -> Option<Stop> {
        // Taking the news would take a signal out of the thread's hands, and lose it if we were then killed.
        let kinds = libc::WSTOPPED | libc::WEXITED | libc::__WALL | libc::WNOWAIT;
        let options = kinds | deadline.map_or(0, |_| libc::WNOHANG);
        loop {
            // SAFETY: zeros are a valid `siginfo_t`, and `waitid` fills in the fields of a child's.
            let (result, code, thread, status) = unsafe {
                let mut info: libc::siginfo_t = mem::zeroed();
                let result = libc::waitid(libc::P_PID, self.0, &raw mut info, options);
                (result, info.si_code, info.si_pid(), info.si_status())
            };
            return Some(match (status >> 8, status & 0xff) {
                _ if result != 0
                    && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted =>
                {
                    continue;
                }
                _ if result == 0 && thread == 0 => {
                    deadline.filter(|&deadline| Instant::now() < deadline)?;
                    std::thread::sleep(Duration::from_micros(20));
                    continue;
                }
                _ if result != 0 || code != libc::CLD_TRAPPED => Stop::Ended,
                (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
                (libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
                (libc::PTRACE_EVENT_CLONE, _) => Stop::Cloned,
                (_, signal) if signal == libc::SIGTRAP | 0x80 => Stop::SystemCall,
                (_, signal) => Stop::Signal(signal),
            });
        }
    }

    /// Waits until the thread stands still or has ended, and lets signals through meanwhile.
    pub fn wait_for_halt(&self, deadline: Option<Instant>) -> Option<Stop> {
        loop {
            match self.wait(deadline)? {
                Stop::Signal(signal) => {
                    // Any stop uses up the request for one.
                    self.interrupt();
                    self.resume(signal);
                }
                Stop::Interrupted => {
                    self.spare_from_interruption();
                    return Some(Stop::Interrupted);
                }
                stop => return Some(stop),
            }
        }
    }

    /// A few calls, such as `epoll_wait`, fail when their thread is stopped. This has them start again.
    fn spare_from_interruption(&self) {
        if let Ok(mut registers) = self.registers()
            && registers.error() == Some(libc::EINTR.into())
            && registers.system_call() != Some(libc::SYS_close)
        {
            registers.0.rax = (-RESTART_UNLESS_HANDLED).cast_unsigned();
            drop(self.set_registers(&registers));
        }
    }

    pub fn registers(&self) -> io::Result<Registers> {
        // SAFETY: zeros are valid registers, and the request writes just these.
        unsafe {
            let mut registers: user_regs_struct = mem::zeroed();
            request(
                libc::PTRACE_GETREGS,
                self.0,
                0,
                (&raw mut registers).expose_provenance(),
            )?;
            Ok(Registers(registers))
        }
    }

    pub fn set_registers(&self, registers: &Registers) -> io::Result<()> {
        let address = (&raw const registers.0).expose_provenance();
        // SAFETY: the request reads just these.
        unsafe { request(libc::PTRACE_SETREGS, self.0, 0, address) }.map(drop)
    }

    /// Fills as many words as there are, and as the processor has.
    pub(super) fn read_vector_registers(&self, words: &mut [u64]) -> io::Result<()> {
        let mut read = |set| {
            let mut place = libc::iovec {
                iov_base: words.as_mut_ptr().cast(),
                iov_len: size_of_val(words),
            };
            // SAFETY: the request writes no more than it is told.
            unsafe {
                request(
                    libc::PTRACE_GETREGSET,
                    self.0,
                    set,
                    (&raw mut place).expose_provenance(),
                )
            }
        };
        read(VECTOR_SETS[0])
            .or_else(|_| read(VECTOR_SETS[1]))
            .map(drop)
    }

    /// The address of the thread's `struct rseq`, if it has one and the kernel tells.
    pub(super) fn sequence_area(&self) -> Option<u64> {
        let mut answer = [0u64; 3];
        let place = (&raw mut answer).expose_provenance();
        // SAFETY: the request writes no more than it is told.
        unsafe {
            request(
                PTRACE_GET_RSEQ_CONFIGURATION,
                self.0,
                size_of_val(&answer),
                place,
            )
        }
        .ok()?;
        Some(answer[0]).filter(|&area| area != 0)
    }

    pub(super) fn set_options(&self, options: i32) {
        self.command(
            libc::PTRACE_SETOPTIONS,
            options | libc::PTRACE_O_TRACESYSGOOD,
        );
    }

    /// After [`Stop::Cloned`].
    pub(super) fn new_child(&self) -> io::Result<Self> {
        let mut id = 0u64;
        // SAFETY: the request writes one word.
        unsafe {
            request(
                libc::PTRACE_GETEVENTMSG,
                self.0,
                0,
                (&raw mut id).expose_provenance(),
            )
        }?;
        Ok(Self(id as u32))
    }

    /// Asks it to stop, too.
    pub(super) fn is_traced(&self) -> bool {
        // SAFETY: the request takes no address.
        unsafe { request(libc::PTRACE_INTERRUPT, self.0, 0, 0) }.is_ok()
    }

    /// Reaps a thread if it has ended while any thread of ours was tracing it.
    pub(super) fn reap_if_ended(thread: u32) {
        let options = libc::WEXITED | libc::__WALL | libc::WNOHANG;
        // SAFETY: zeros are a valid `siginfo_t`, and `waitid` fills in the fields of a child's.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            let is_found =
                libc::waitid(libc::P_PID, thread, &raw mut info, options | libc::WNOWAIT) == 0;
            if is_found && info.si_pid() != 0 && info.si_code != libc::CLD_TRAPPED {
                libc::waitid(libc::P_PID, thread, &raw mut info, options);
            }
        }
    }

    pub(super) fn kill(&self) {
        // SAFETY: a thread keeps its id until its tracer has reaped it.
        unsafe { libc::kill(self.0.cast_signed(), libc::SIGKILL) };
    }

    /// Waits for the thread's end, which its parent hears of only then.
    pub(super) fn reap(&self) {
        let options = libc::WEXITED | libc::__WALL;
        // SAFETY: zeros are a valid `siginfo_t`, and `waitid` fills in the fields of a child's.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            // A tracer hears of stops whether it asks or not.
            while libc::waitid(libc::P_PID, self.0, &raw mut info, options) == 0
                && info.si_code == libc::CLD_TRAPPED
            {}
        }
    }
}

/// Only attaching needs these.
#[cfg(feature = "__launcher")]
impl Tracee {
    /// In `ppoll` and its like, this is the mask that the thread will have afterwards.
    pub fn blocked_signals(&self) -> io::Result<u64> {
        let mut mask = 0u64;
        // SAFETY: the request writes as many bytes as it is told.
        unsafe {
            request(
                libc::PTRACE_GETSIGMASK,
                self.0,
                8,
                (&raw mut mask).expose_provenance(),
            )
        }?;
        Ok(mask)
    }

    pub fn block_signals(&self, mask: u64) -> io::Result<()> {
        let address = (&raw const mask).expose_provenance();
        // SAFETY: the request reads as many bytes as it is told.
        unsafe { request(libc::PTRACE_SETSIGMASK, self.0, 8, address) }.map(drop)
    }

    /// The thread's seccomp filter with this index. Only an administrator may ask.
    pub fn filter(&self, index: usize) -> io::Result<Vec<libc::sock_filter>> {
        // SAFETY: zeros are a valid instruction, and no filter has more than this many.
        unsafe {
            let mut filter = vec![mem::zeroed::<libc::sock_filter>(); libc::BPF_MAXINSNS as usize];
            let place = filter.as_mut_ptr().expose_provenance();
            filter.truncate(request(PTRACE_SECCOMP_GET_FILTER, self.0, index, place)?);
            Ok(filter)
        }
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        self.command(libc::PTRACE_DETACH, 0);
    }
}

/// # Safety
/// Where the request takes an address of ours, that is valid for it.
unsafe fn request(request: c_uint, thread: u32, address: usize, data: usize) -> io::Result<usize> {
    // SAFETY: the caller vouches for the addresses.
    let result = unsafe { libc::ptrace(request, thread, address, data) };
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}
