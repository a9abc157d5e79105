//! The server's one seam to the operating system. Beside it, only preloading has code for only some systems.

mod cryptography;
#[cfg(not(unix))]
mod portable;

#[cfg(unix)]
mod unix;

#[cfg(not(unix))]
pub use portable::*;

pub use cryptography::cryptography;
#[cfg(unix)]
pub use unix::*;
