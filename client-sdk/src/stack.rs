//! Call stacks as the unwinders hand them over, named by a rolling hash.

use heapline_proto::v1::StackRoot;

/// Deeper stacks keep their innermost frames and are marked as cut.
pub(crate) const MAX_DEPTH: usize = 512;

/// A return address. In a library that can be unloaded, the top bits hold the module's id, so another
/// library at the same address gives other stacks.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub(crate) struct Code(pub u64);

#[cfg_attr(not(tuned), allow(dead_code))]
impl Code {
    const MODULE_SHIFT: u32 = 48;

    pub fn in_unloadable(address: u64, module: u16) -> Self {
        Self(address | u64::from(module) << Self::MODULE_SHIFT)
    }

    pub fn address(self) -> u64 {
        self.0 & ((1 << Self::MODULE_SHIFT) - 1)
    }

    /// 0 unless the code is in a library that can be unloaded.
    pub fn unloadable_module(self) -> u16 {
        (self.0 >> Self::MODULE_SHIFT) as u16
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Frame {
    pub code: Code,
    /// Names the stack from the root up to and including this frame.
    pub hash: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Stack<'a> {
    pub root: StackRoot,
    /// Outermost first.
    pub frames: &'a [Frame],
}

impl<'a> Stack<'a> {
    /// Makes a stack of frames that were collected innermost first and have no hashes yet.
    pub fn from_leaf_first(root: StackRoot, frames: &'a mut [Frame]) -> Self {
        frames.reverse();
        let mut hash = root_hash(root);
        for frame in frames.iter_mut() {
            hash = mix(hash, frame.code.0);
            frame.hash = hash;
        }
        Self { root, frames }
    }

    #[inline]
    pub fn hash(&self) -> u64 {
        self.frames.last().map_or(root_hash(self.root), |frame| frame.hash)
    }
}

#[inline]
pub(crate) fn root_hash(root: StackRoot) -> u64 {
    mix(0x243f_6a88_85a3_08d3, root as u64)
}

/// Folds a full multiplication, so that every bit of either input reaches every bit of the result.
#[inline(always)]
pub(crate) fn mix(hash: u64, value: u64) -> u64 {
    let product = u128::from(hash ^ value) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}
