//! CPU samples and time off the CPU, of this process or another. One thread drives it.
//!
//! The kernel copies registers and the top of the stack into buffers, which a harvest unwinds, so the program gets
//! no signal.

#[cfg(tuned)]
mod buffered;
#[cfg(tuned)]
mod code_map;
#[cfg(tuned)]
mod control;
#[cfg(tuned)]
mod coverage;
#[cfg(tuned)]
mod module_numbers;
#[cfg(tuned)]
mod schedule;
#[cfg(tuned)]
mod scripts;
#[cfg(tuned)]
mod signalled;
#[cfg(all(test, tuned))]
mod tests;
#[cfg(not(tuned))]
mod unsupported;

#[cfg(tuned)]
pub(crate) use control::Sampler;
#[cfg(all(tuned, any(test, feature = "__launcher")))]
pub(crate) use control::perf_is_allowed;
#[cfg(not(tuned))]
pub(crate) use unsupported::Sampler;

use heapline_proto::v1::{Module, StackRoot};

#[derive(Clone, Copy)]
#[cfg_attr(not(tuned), allow(dead_code))]
pub(crate) enum Target {
    /// With `may_signal`, a timer's signal takes the samples where perf events are refused.
    ThisProcess {
        may_signal: bool,
    },
    Process(u32),
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) struct Place {
    /// 0, or the number of an earlier [`Observation::Module`], from 1; or [`Self::SCRIPT`].
    pub module: u32,
    /// As the process counts it. For a leaf, one past the start of its instruction.
    pub return_address: u64,
}

impl Place {
    /// The address is the code of a script's line, with the number of an earlier [`Observation::Function`].
    pub const SCRIPT: u32 = u32::MAX;
}

/// Times are those of `CLOCK_MONOTONIC`.
#[cfg_attr(not(tuned), allow(dead_code))]
pub(crate) enum Observation<'a> {
    Module(Module),
    /// A Python function. Its number is given to another after the sampler has been stopped.
    Function {
        number: u32,
        name: String,
        file: String,
    },
    Stack {
        thread: u32,
        time_ns: u64,
        processor: Option<u32>,
        periods: u32,
        root: StackRoot,
        /// Outermost first.
        frames: &'a [Place],
    },
    /// A long stretch comes in adjoining pieces while it lasts.
    OffCpu {
        thread: u32,
        start_ns: u64,
        length_ns: u64,
        preempted: bool,
        goes_on: bool,
    },
    /// A page fault that had to read from disk has just ended.
    Fault {
        thread: u32,
        time_ns: u64,
        root: StackRoot,
        /// Outermost first.
        frames: &'a [Place],
    },
    /// Every stretch off the CPU that began and ended in this time has been told of.
    Followed(std::ops::Range<u64>),
    /// At most so many samples found no room.
    Dropped(u64),
}

type Visit<'a> = &'a mut dyn FnMut(Observation<'_>);

/// What the user should know of the samples and the context switches; empty if all is well.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Notes {
    pub samples: String,
    pub context_switches: String,
}

impl Notes {
    fn of_both(note: String) -> Self {
        Self {
            samples: note.clone(),
            context_switches: note,
        }
    }
}
