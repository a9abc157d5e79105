//! The tuned path for Windows on x86-64. What it does not name itself is `portable`'s.

pub(crate) mod c_caller;
pub(crate) mod doorbell;
pub(super) mod exit;
mod image;
pub(crate) mod imports;
mod loader;
pub(crate) mod modules;
pub mod owner;
pub(crate) mod pages;
pub(crate) mod resident;
mod thread_block;
#[cfg(target_env = "gnu")]
pub(crate) mod thread_locals;
pub(crate) mod threads;
mod unwind;

pub(crate) use super::portable::*;
pub(crate) use super::x86_64::{
    CAN_SWAP_ALONE, Registers as Origin, cycles, ordered_cycles, prefetch, swap_alone,
};
pub(crate) use unwind::Unwinder;

pub(crate) mod listener {
    use super::owner::{Holder, holder_of_socket};
    use std::{net::SocketAddr, time::Duration};

    /// Windows tries a refused connection again for two seconds, for which the program's exit would wait.
    pub(crate) const LOOPBACK_LIMIT: Duration = Duration::from_millis(100);

    /// The server's user, unless it is ours or the system.
    pub(crate) fn stranger(
        server: SocketAddr,
        client: SocketAddr,
        _sudoer: Option<u32>,
    ) -> Option<String> {
        match holder_of_socket(server, Some(client))? {
            Holder::Trusted => None,
            Holder::Other(process) => Some(format!("that of process {process}")),
        }
    }
}

pub(crate) mod shelter {
    /// There are no signals. What the program must not notice of our code is its effect on `GetLastError`.
    pub use super::c_caller::SavedErrno as HeldSignals;
    pub(crate) use crate::platform::portable::shelter::{
        on_spare_stack, spare_stacks, without_write_signals,
    };
}

/// Windows aligns such counters between cores when it starts.
pub(crate) fn cycles_are_reliable() -> bool {
    super::x86_64::cycles_are_invariant()
}
