//! The server's one seam to the operating system. No other module has code for only some systems.

#[cfg(not(unix))]
mod portable;
mod preload;
#[cfg(unix)]
mod unix;

#[cfg(not(unix))]
pub use portable::*;
pub use preload::Library;
#[cfg(unix)]
pub use unix::*;
