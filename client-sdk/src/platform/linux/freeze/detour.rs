//! Has a stopped thread of another process fork it, and later reap the copy.
//!
//! The thread is sent through a few instructions of the SDK's, which take it back to where it was even if we are
//! killed. The copy ends at once unless we hold it, raises no `SIGCHLD`, and is not seen by an ordinary `wait`.
#![allow(unsafe_code)]

use super::{
    Trouble,
    halt::Halt,
    is_confined,
    tracee::{Registers, Stop, Tracee},
};
use crate::platform::linux::Process;
use std::{fs::File, io, os::unix::fs::FileExt, thread, time::Duration};

/// How the detour begins, up to the distance to the registers that it restores.
const OPENING: [u8; 10] = [0x0f, 0x05, 0x48, 0x89, 0xc1, 0xe3, 0x37, 0x48, 0x8b, 0x05];
const REAPING_ATTEMPTS: u32 = 100;

/// The address of the detour in this process. It changes no flags and needs no stack.
#[unsafe(naked)]
pub(crate) extern "C" fn address() -> u64 {
    // SAFETY: the function proper only returns an address. The rest is reached with registers that `Detour` has set.
    std::arch::naked_asm!(
        "lea rax, [rip + 2f]",
        "ret",
        "2:",
        "syscall",
        "mov rcx, rax",
        "jrcxz 3f",
        "mov rax, [rip + 4f]",
        "mov rcx, [rip + 4f + 8]",
        "mov r11, [rip + 4f + 16]",
        "mov rdi, [rip + 4f + 24]",
        "mov rsi, [rip + 4f + 32]",
        "mov rdx, [rip + 4f + 40]",
        "mov r10, [rip + 4f + 48]",
        "jmp [rip + 4f + 56]",
        "3:",
        "mov eax, {exit}",
        "xor edi, edi",
        "syscall",
        ".pushsection .bss",
        ".balign 8",
        "4: .zero 64",
        ".popsection",
        exit = const libc::SYS_exit,
    )
}

pub(super) struct Detour {
    process: u32,
    memory: File,
    code: u64,
    luggage: u64,
}

/// A copy of the process, which has not run a single instruction.
pub(super) struct Copy {
    tracee: Tracee,
    /// In the program's namespace.
    known_id: u64,
    detour: Detour,
}

impl Detour {
    /// The address is the program's word, and is believed only if the detour is there.
    pub fn find(process: u32, code: u64) -> Result<Self, Trouble> {
        let folder = Process::Other(process)
            .living_folder()
            .ok_or(Trouble::Gone)?
            .0;
        let memory = File::options().read(true).write(true).open(folder + "/mem");
        let (memory, mut bytes) = (memory.map_err(Trouble::CannotTrace)?, [0; 14]);
        let distance = (memory.read_exact_at(&mut bytes, code).ok())
            .and_then(|()| bytes.strip_prefix(&OPENING)?.try_into().ok())
            .map(i32::from_le_bytes)
            .ok_or(Trouble::Gone)?;
        Ok(Self {
            process,
            memory,
            code,
            luggage: (code + bytes.len() as u64).wrapping_add_signed(distance.into()),
        })
    }

    pub fn fork(self, halt: &Halt) -> Result<Copy, Trouble> {
        let mut free = halt
            .stopped()
            .filter(|thread| !is_confined(thread.id()))
            .peekable();
        free.peek().ok_or(Trouble::Confined)?;
        let thread = free
            .find(|thread| self.may_divert(thread))
            .ok_or(Trouble::Busy)?;
        thread.set_options(libc::PTRACE_O_TRACECLONE);
        // With its own table of descriptors, the copy would keep open what the program closes.
        let (result, child) = self.call(thread, libc::SYS_clone, [libc::CLONE_FILES as u64, 0, 0]);
        let Some(tracee) = child else {
            let error = io::Error::from_raw_os_error(-result? as i32);
            return Err(Trouble::CannotFork(error));
        };
        let copy = Copy {
            tracee,
            known_id: result.unwrap_or(0).cast_unsigned(),
            detour: self,
        };
        // Its first stop may be for a signal to the whole group, which must not be let through.
        copy.tracee.wait(None);
        copy.tracee.set_options(libc::PTRACE_O_EXITKILL);
        Ok(copy)
    }

    /// The kernel must see where a thread in a restartable sequence goes on, to restart it.
    fn may_divert(&self, thread: &Tracee) -> bool {
        let mut sequence = [0; 8];
        thread
            .registers()
            .is_ok_and(|it| it.system_call().is_some())
            || thread.sequence_area().is_none_or(|area| {
                self.memory.read_exact_at(&mut sequence, area + 8).is_ok() && sequence == [0; 8]
            })
    }

    /// Leaves the thread stopped as it was. Returns the call's result, and the child that it has made.
    fn call(
        &self,
        thread: &Tracee,
        number: i64,
        [rdi, rsi, rdx]: [u64; 3],
    ) -> (Result<i64, Trouble>, Option<Tracee>) {
        let Ok(before) = thread.registers() else {
            return (Err(Trouble::Busy), None);
        };
        let Registers(it) = before.restarted();
        let luggage = [
            it.rax, it.rcx, it.r11, it.rdi, it.rsi, it.rdx, it.r10, it.rip,
        ];
        let pack = |words: [u64; 8]| {
            (self.memory).write_all_at(words.map(u64::to_le_bytes).as_flattened(), self.luggage)
        };
        let diverted = Registers(libc::user_regs_struct {
            rip: self.code,
            rax: number.cast_unsigned(),
            orig_rax: u64::MAX,
            rdi,
            rsi,
            rdx,
            r10: 0,
            ..it
        });
        if pack(luggage)
            .and_then(|()| thread.set_registers(&diverted))
            .is_err()
        {
            return (Err(Trouble::Busy), None);
        }
        let (mut child, mut has_entered) = (None, false);
        let (result, signal) = loop {
            thread.resume_until_system_call(0);
            match thread.wait(None) {
                Some(Stop::SystemCall) if !std::mem::replace(&mut has_entered, true) => {}
                Some(Stop::SystemCall) => match thread.registers() {
                    Ok(after) if !after.is_waiting() => break (Ok(after.0.rax.cast_signed()), 0),
                    _ => break (Err(Trouble::Busy), 0),
                },
                Some(Stop::Cloned) => child = thread.new_child().ok(),
                Some(Stop::Interrupted) => {}
                Some(Stop::Signal(signal)) => break (Err(Trouble::Busy), signal),
                Some(Stop::Suspended) => break (Err(Trouble::Suspended), 0),
                Some(Stop::Ended) | None => return (Err(Trouble::Gone), child),
            }
        };
        drop(thread.set_registers(&before).and_then(|()| pack([0; 8])));
        // It is on the way out of such a stop that the kernel restarts what the thread was waiting in.
        thread.interrupt();
        thread.resume(signal);
        thread.wait_for_halt(None);
        (result, child)
    }

    fn reap(&self, child: u64) -> Result<i64, Trouble> {
        // After an `exec` the detour is gone, and the kernel tells the new program of the child as of any other.
        let detour = Self::find(self.process, self.code)?;
        let mut halt = Halt::prepare(self.process, Vec::new(), &[])?;
        halt.stop_one(|thread| !is_confined(thread))?;
        let thread = halt.stopped().find(|thread| detour.may_divert(thread));
        let arguments = [child, 0, libc::__WALL.cast_unsigned().into()];
        detour
            .call(thread.ok_or(Trouble::Busy)?, libc::SYS_wait4, arguments)
            .0
    }
}

impl Copy {
    pub fn id(&self) -> u32 {
        self.tracee.id()
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        self.tracee.kill();
        self.tracee.reap();
        for _ in 0..REAPING_ATTEMPTS {
            if self.known_id == 0 || !matches!(self.detour.reap(self.known_id), Err(Trouble::Busy))
            {
                break;
            }
            thread::sleep(Duration::from_millis(2));
        }
    }
}
