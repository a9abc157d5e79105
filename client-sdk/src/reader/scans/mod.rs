//! Scans the heap when the server or the ending program asks for it.
//!
//! A thread of its own freezes the program and cuts. The reader reads on to that cut, hands over the live blocks, and
//! goes on with its snapshots while they are scanned.

#[cfg(traces)]
mod job;
#[cfg(traces)]
mod scanner;
#[cfg(traces)]
mod words;

#[cfg(traces)]
pub(super) use scanner::Scanner;

#[cfg(not(traces))]
pub(super) struct Scanner;

#[cfg(not(traces))]
impl Scanner {
    pub const IS_POSSIBLE: bool = false;

    pub fn new(_: crate::platform::Process, _: std::sync::Arc<super::Story>) -> Self {
        Self
    }

    pub fn ask(&mut self) {}

    pub fn is_busy(&self) -> bool {
        false
    }

    pub fn advance(
        &mut self,
        _: &crate::ledger::Ledger,
        _: &super::resident::Books,
        _time_ns: u64,
    ) {
    }

    pub fn pass(
        &mut self,
        _: &crate::ledger::Ledger,
        _: &super::resident::Books,
        _epoch: u64,
        _time_ns: u64,
    ) {
    }

    pub fn finish(&mut self, _: &crate::ledger::Ledger, _time_ns: u64) {}

    pub fn patience(&self) -> std::time::Duration {
        std::time::Duration::MAX
    }
}
