//! Options that several commands share.

pub(super) mod files;
pub(super) mod fleet;
pub(super) mod haxe;
pub(super) mod listen;
pub(super) mod program;
pub(super) mod scope;
pub(super) mod suppressions;
pub(super) mod tree;
