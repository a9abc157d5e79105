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
    const LINE_BITS: u32 = 24;

    pub fn in_unloadable(address: u64, module: u16) -> Self {
        Self(address | u64::from(module) << Self::MODULE_SHIFT)
    }

    /// A line of a script's function. Lines beyond 16 million are unknown.
    pub fn in_script(function: u32, line: u32) -> Self {
        let line = if line >> Self::LINE_BITS == 0 {
            line
        } else {
            0
        };
        Self::in_unloadable(
            u64::from(function) << Self::LINE_BITS | u64::from(line),
            u16::MAX,
        )
    }

    pub fn is_in_script(self) -> bool {
        self.unloadable_module() == u16::MAX
    }

    /// What [`Self::in_script`] was given.
    pub fn function_and_line(self) -> (u32, u32) {
        (
            (self.address() >> Self::LINE_BITS) as u32,
            self.0 as u32 % (1 << Self::LINE_BITS),
        )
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
        rehash(root, frames, 0);
        Self { root, frames }
    }

    #[inline]
    pub fn hash(&self) -> u64 {
        self.frames
            .last()
            .map_or(root_hash(self.root), |frame| frame.hash)
    }
}

/// Works out the hashes of the frames from depth `first` on.
pub(crate) fn rehash(root: StackRoot, frames: &mut [Frame], first: usize) {
    let mut hash = Stack {
        root,
        frames: &frames[..first],
    }
    .hash();
    for (frame, &weight) in frames.iter_mut().zip(&WEIGHTS).skip(first) {
        hash = extend(hash, frame.code, weight);
        frame.hash = hash;
    }
}

/// A stack's hash is the sum of its frames, each times the arbitrary weight of its depth. Unlike in a chain of
/// multiplications, no frame's has to wait for its caller's.
#[inline(always)]
pub(crate) fn extend(hash: u64, code: Code, weight: u64) -> u64 {
    hash.wrapping_add(folded_product(code.0, weight))
}

pub(crate) static WEIGHTS: [u64; MAX_DEPTH] = {
    let (mut weights, mut depth) = ([0; MAX_DEPTH], 0);
    while depth < MAX_DEPTH {
        weights[depth] = mix(mix(mix(0x4528_21e6_38d0_1377, depth as u64), 1), 2) | 1;
        depth += 1;
    }
    weights
};

#[inline]
fn root_hash(root: StackRoot) -> u64 {
    mix(0x243f_6a88_85a3_08d3, root as u64)
}

/// Every bit of either input reaches every bit of the result.
#[inline(always)]
pub(crate) const fn mix(hash: u64, value: u64) -> u64 {
    folded_product(hash ^ value, 0x9e37_79b9_7f4a_7c15)
}

#[inline(always)]
const fn folded_product(a: u64, b: u64) -> u64 {
    let product = a as u128 * b as u128;
    product as u64 ^ (product >> 64) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn stacks_of_a_few_neighbouring_addresses_in_every_order_differ_in_hash() {
        let codes = [
            Code(0x5555_0000_1000),
            Code(0x5555_0000_1010),
            Code(0x5555_0000_1020),
            Code::in_unloadable(0x5555_0000_1000, 9),
        ];
        let hash = |(depth, choices): (usize, usize)| {
            let mut frames: Vec<_> = (0..depth)
                .map(|at| Frame {
                    code: codes[choices >> (2 * at) & 3],
                    hash: 0,
                })
                .collect();
            // If the hash is as good as chance, 40 of its bits are enough for so few.
            Stack::from_leaf_first(StackRoot::Whole, &mut frames).hash() >> 24
        };
        let stacks =
            (0..=8).flat_map(|depth| (0..1 << (2 * depth)).map(move |choices| (depth, choices)));
        assert_eq!(
            stacks.clone().map(hash).collect::<HashSet<_>>().len(),
            stacks.count()
        );
    }
}
