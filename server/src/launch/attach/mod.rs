//! Gets the profiler into a process that is running, and out again.
//!
//! One of its threads loads the library and begins a run. Then all are stopped for a moment, and the first instructions
//! of each allocator's functions are replaced, which catches every call however it was bound. Each step leaves the
//! process able to go on by itself, should we be killed.

#[cfg(attaches)]
mod attachment;
#[cfg(attaches)]
mod denial;
#[cfg(attaches)]
mod errand;
#[cfg(attaches)]
mod filters;
#[cfg(attaches)]
mod library;
#[cfg(attaches)]
mod patching;
#[cfg(attaches)]
mod program;
#[cfg(attaches)]
mod safe_point;
#[cfg(attaches)]
mod status;

#[cfg(attaches)]
pub use attachment::Attachment;

#[cfg(not(attaches))]
pub enum Attachment {}

#[cfg(not(attaches))]
impl Attachment {
    pub fn begin(_process: u32, _: &super::Readers) -> anyhow::Result<Self> {
        anyhow::bail!("attaching needs Linux on x86-64 with glibc")
    }

    pub fn is_over(&self) -> bool {
        match *self {}
    }

    pub fn end(&mut self) -> anyhow::Result<()> {
        match *self {}
    }
}
