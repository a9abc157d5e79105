//! The kernel's perf events, as far as they need no privileges.
//!
//! An event follows one thread on one processor, is inherited by the threads that it starts, and writes to that
//! processor's [`Ring`]. So locked memory follows the processors, not the threads, and a thread is seen from its birth.

mod event;
mod lookout;
mod record;
mod ring;
mod sample;
mod warm_up;

/// The clock that stamps the records.
pub(crate) use crate::monotonic::now_ns;
pub(crate) use event::{Event, Settings, check_access, descriptor_limit, processors};
pub(crate) use lookout::Lookout;
pub(crate) use record::{Content, Record};
pub(crate) use ring::Ring;
pub(crate) use sample::{Code, Sample};
pub(crate) use warm_up::is_warm;
