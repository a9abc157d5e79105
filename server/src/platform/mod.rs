//! The server's one seam to the operating system. Beside it, only preloading has code for only some systems.

mod cryptography;
mod owner;
#[cfg(target_os = "linux")]
mod peers;
mod positioned;
mod priority;
pub mod private;

#[cfg(unix)]
mod sender;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub use cryptography::{client_tls, cryptography};
pub use owner::{Stranger, can_check_owner, check_owner};
pub use positioned::{read_at, write_at};
pub use priority::lower_thread_priority;
#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;
