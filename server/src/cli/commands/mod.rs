//! One file for each command, and the running server that several of them share.

pub(super) mod attach;
pub(super) mod check;
pub(super) mod diff;
pub(super) mod export;
pub(super) mod fleet;
pub(super) mod record;
pub(super) mod report;
pub(super) mod serve;
mod server;
