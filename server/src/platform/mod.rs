//! The server's one seam to the operating system. Beside it, only preloading has code for only some systems.

mod cryptography;
#[cfg(not(unix))]
mod portable;
mod positioned;
mod priority;

#[cfg(unix)]
mod unix;

#[cfg(not(unix))]
pub use portable::*;

pub use cryptography::cryptography;
pub use positioned::{read_at, write_at};
pub use priority::lower_thread_priority;
#[cfg(unix)]
pub use unix::*;
