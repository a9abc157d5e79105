//! Tells long work that nobody waits for it any more.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Clones are one and the same interest.
#[derive(Clone, Default)]
pub struct Interest {
    withdrawn: Arc<AtomicBool>,
}

impl Interest {
    pub fn withdraw(&self) {
        self.withdrawn.store(true, Relaxed);
    }

    /// Fails once the interest is withdrawn.
    pub fn check(&self) -> io::Result<()> {
        match self.withdrawn.load(Relaxed) {
            true => Err(io::Error::other("whoever asked has left")),
            false => Ok(()),
        }
    }
}
