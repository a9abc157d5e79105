//! The working set, of which only the total is known.
#![allow(unsafe_code)]

pub(crate) use crate::platform::portable::resident::*;

use super::Process;
use windows_sys::Win32::System::{
    ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS},
    Threading::GetCurrentProcess,
};

pub(crate) fn resident_and_shared_bytes(process: Process) -> Option<(u64, u64)> {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    let length = size_of_val(&counters) as u32;
    // SAFETY: the length is that of the counters.
    let is_known = matches!(process, Process::This)
        && unsafe { K32GetProcessMemoryInfo(GetCurrentProcess(), &raw mut counters, length) } != 0;
    is_known.then_some((counters.WorkingSetSize as u64, 0))
}
