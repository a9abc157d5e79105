//! Reads CPython's stacks from its memory, in this process or another, without its lock and without running its code.

#[cfg(feature = "__c-library")]
pub(crate) mod discovery;
mod frames;
mod layout;
mod line_table;
#[cfg(feature = "__c-library")]
mod local;
mod names;
mod remote;

#[cfg(feature = "__c-library")]
pub use local::note_code_freed;
#[cfg(feature = "__c-library")]
pub(crate) use local::{Python, Running};
#[cfg(feature = "__c-library")]
pub(crate) use names::Names;
pub(crate) use remote::RemotePython;

/// So many counts of freed code objects are kept. Each object has one of them by its address.
const GENERATIONS: usize = 1024;

/// Spreads the bits of a code object's address, and gives the index of its count.
#[inline(always)]
fn spread(code: u64) -> (u64, usize) {
    let spread = code.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (
        spread,
        (spread >> (u64::BITS - GENERATIONS.ilog2())) as usize,
    )
}

/// The process that the interpreter is in. A read gives `None` where it is known to fail.
trait Host {
    fn word(&mut self, address: u64) -> Option<u64>;
    fn bytes(&mut self, address: u64, length: usize) -> Option<&[u8]>;
    /// Changes whenever a code object that has this index is freed.
    fn generation(&mut self, index: usize) -> Option<u32>;
    /// The id of a function; 0 for want of memory.
    fn function(&mut self, name: &str, file: &str) -> u32;

    /// A field of at most four bytes, which lies within one word.
    #[inline(always)]
    fn small(&mut self, address: u64) -> Option<u32> {
        Some((self.word(address & !7)? >> (address % 8 * 8)) as u32)
    }
}
