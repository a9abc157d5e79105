//! What differs between processors: single instructions, and the shapes of frames. Each file offers the same names.
#![allow(unsafe_code)]

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod this;

pub(crate) use this::*;

/// All that unwinding needs to know about a frame.
#[derive(Clone, Copy, Default)]
pub(crate) struct Registers {
    /// A return address, or in general one past an address inside the frame's current instruction.
    pub(super) pc: u64,
    pub(super) sp: u64,
    /// The frame pointer's register, whatever the function uses it for.
    pub(super) bp: u64,
    pub(super) link: LinkRegister,
}

impl Registers {
    /// Of a frame that is waiting for a call to return to `address`, as the stack has that.
    #[inline]
    pub(super) fn of_caller(address: u64, sp: u64, bp: u64) -> Self {
        Self {
            pc: without_signature(address),
            sp,
            bp,
            link: LinkRegister::default(),
        }
    }

    /// Of a frame that was stopped before the instruction at `address`.
    pub(super) fn interrupted(address: u64, sp: u64, bp: u64, link: LinkRegister) -> Self {
        Self {
            pc: address.wrapping_add(1),
            sp,
            bp,
            link,
        }
    }

    /// Steps out of interrupted code that has no table, as a stub between libraries has not. It is taken to have no frame.
    pub(super) fn before_leaf(self) -> Option<Self> {
        Some(Self::of_caller(self.link.get()?, self.sp, self.bp))
    }

    /// Steps out of the kernel's frame around a signal handler, if this is one.
    pub(super) fn before_signal(self, read: &mut dyn FnMut(u64) -> Option<u64>) -> Option<Self> {
        self.ends_handler(read)
            .then(|| Self::in_context(self.sp.wrapping_add(CONTEXT_OFFSET), read))?
    }

    /// Whether the code here is what every signal handler returns to. It need not have a table, nor be in a file.
    pub(super) fn ends_handler(self, read: &mut dyn FnMut(u64) -> Option<u64>) -> bool {
        (self.pc..).zip(SIGNAL_RETURN).all(|(address, byte)| {
            read(address & !7).is_some_and(|word| word.to_le_bytes()[address as usize % 8] == *byte)
        })
    }
}

/// `CLOCK_MONOTONIC`, which perf events go by too.
pub(in crate::platform) fn monotonic_ns() -> u64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is a valid place for the answer.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Whether the kernel would keep time by this counter. It strikes one off its list when it catches cores disagreeing.
fn kernel_trusts(counter: &str) -> bool {
    std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/available_clocksource")
        .map_or(true, |names| {
            names.split_whitespace().any(|name| name == counter)
        })
}

extern "C" fn enter(work: &mut &mut dyn FnMut()) {
    work();
}
