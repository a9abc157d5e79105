//! Unwinds a sample from what the kernel copied at that moment, and from nothing else: by the time we look, the
//! thread's stack may have other callers in the very same places.

use super::ring::Words;
use crate::{
    platform::linux::{
        cpu::{self, Registers},
        inspect::Image,
        unwind::walk::{self, Rule},
    },
    stack::MAX_DEPTH,
};
use heapline_proto::v1::StackRoot;

/// The code of the sampled process.
pub(crate) trait Code {
    /// Is told each frame's return address and stack pointer, innermost first; the latter is 0 beyond the copy. It
    /// answers with the image that holds the call.
    fn enter(&mut self, return_address: u64, stack_pointer: u64) -> Option<&mut Image>;

    /// Whether code that has no table keeps a frame pointer.
    fn keeps_frame_pointers(&self) -> bool;

    /// The frame's rule; `None` if there is no way out of it.
    fn rule_at(&mut self, return_address: u64, stack_pointer: u64) -> Option<Rule> {
        let listed = self
            .enter(return_address, stack_pointer)
            .and_then(|image| image.rule_at(return_address));
        listed.or_else(|| self.keeps_frame_pointers().then_some(Rule::FRAME_POINTER))
    }

    /// The image of the frame that was entered last.
    fn image(&mut self) -> Option<&mut Image>;
}

pub(crate) struct Sample<'a> {
    leaf: Registers,
    /// From the leaf's stack pointer up.
    stack: Words<'a>,
    /// The copy ends for want of room, not at a page that the kernel could not read.
    is_cut: bool,
    /// The word after each link of the chain that starts at `rbp`. They are return addresses only as long as the
    /// functions keep frame pointers.
    chain: Words<'a>,
}

impl<'a> Sample<'a> {
    pub(super) fn new(body: Words<'a>) -> Option<Self> {
        const ABI_64: u64 = 2;
        // The chain begins with a marker and the leaf.
        let links = usize::from(body.get(0)? as u16);
        let chain = body.part(1 + links.min(2), links.saturating_sub(2))?;
        let start = links + 3 + cpu::SAMPLED_REGISTERS.count_ones() as usize;
        let (abi, room) = (body.get(links + 1), body.get(start - 1)? as usize / 8);
        let copied = body.get(start + room)? as usize / 8;
        (abi? == ABI_64).then_some(Self {
            leaf: Registers::sampled(|index| body.get(links + 2 + index))?,
            stack: body.part(start, copied)?,
            is_cut: copied == room,
            chain,
        })
    }

    /// A word of the stack, if the copy has it.
    pub fn read(&self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.leaf.sp)?;
        (self.stack.get(offset as usize / 8)).filter(|_| offset.is_multiple_of(8))
    }

    /// Gives `code` at most [`MAX_DEPTH`] frames, and tells how the stack ended.
    pub fn unwind(&self, code: &mut impl Code) -> StackRoot {
        let mut frame = self.leaf;
        for depth in 1..=MAX_DEPTH {
            if !walk::may_be_code(frame.pc) {
                return StackRoot::UnwindFailed;
            }
            let Some(rule) = code.rule_at(frame.pc, frame.sp) else {
                let Some(caller) = frame.before_leaf().filter(|_| code.image().is_some()) else {
                    return StackRoot::UnwindFailed;
                };
                frame = caller;
                continue;
            };
            if rule.is_outermost() {
                return StackRoot::Whole;
            }
            let mut is_beyond = false;
            let mut read = |address| {
                let word = self.read(address);
                is_beyond |= word.is_none() && address >= self.leaf.sp;
                word
            };
            let caller = if rule.is_regular() {
                walk::step(rule.after_pops(), frame, &mut read)
            } else {
                code.image().and_then(|image| image.step(frame, &mut read))
            };
            match caller {
                Some(caller) => frame = caller,
                None if is_beyond => return self.follow_chain(frame.bp, rule, depth, code),
                None => return StackRoot::UnwindFailed,
            }
        }
        StackRoot::TooDeep
    }

    /// Goes on beyond the copy, for as long as the tables say that each function keeps a frame pointer.
    fn follow_chain(
        &self,
        bp: u64,
        mut rule: Rule,
        depth: usize,
        code: &mut impl Code,
    ) -> StackRoot {
        let links = std::iter::successors(Some(self.leaf.bp), |&link| self.read(link));
        let first = links.take(self.chain.len).position(|link| link == bp);
        let callers = (first.unwrap_or(self.chain.len)..).map_while(|at| self.chain.get(at));
        for pc in callers.take(MAX_DEPTH - depth).map(cpu::without_signature) {
            if !rule.keeps_frame_pointer() || !walk::may_be_code(pc) {
                break;
            }
            rule = code.rule_at(pc, 0).unwrap_or(Rule::IRREGULAR);
            if rule.is_outermost() {
                return StackRoot::Whole;
            }
        }
        if self.is_cut {
            StackRoot::TooDeep
        } else {
            StackRoot::UnwindFailed
        }
    }
}
