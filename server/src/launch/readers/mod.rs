//! Reads the ledgers of the programs that we start, so that they need no threads of their own for it, and their heaps
//! are known however they end.

#[cfg(preloads)]
mod dump;
#[cfg(preloads)]
mod listener;
#[cfg(preloads)]
mod oom;
#[cfg(preloads)]
mod plans;
#[cfg(preloads)]
mod process;
#[cfg(preloads)]
mod reading;
#[cfg(preloads)]
mod shared;

#[cfg(preloads)]
pub use listener::Readers;

/// Here each program reads its own ledger.
#[cfg(not(preloads))]
pub struct Readers;

#[cfg(not(preloads))]
impl Readers {
    pub fn start(
        _: std::sync::Arc<crate::registry::Registry>,
        _: &mut super::Destination,
    ) -> anyhow::Result<Self> {
        Ok(Self)
    }

    pub fn note_exit(&self, _process_id: u32, _: std::process::ExitStatus) {}

    pub async fn stop(self) {}
}
