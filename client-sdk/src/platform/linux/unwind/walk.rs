//! Walks any stack from the leaf to the root. A signal handler may do this.

use super::{eh_frame, memory::StackMemory, rules};
pub(crate) use super::{eh_frame::CopiedEntry, rules::Rule};
use crate::{
    platform::linux::{cpu::Registers, modules::Identifier},
    stack::{Code, MAX_DEPTH},
};
use heapline_proto::v1::StackRoot;

/// No code lies below this address.
const LOWEST_CODE: u64 = 1 << 16;

pub(crate) fn may_be_code(address: u64) -> bool {
    address >= LOWEST_CODE && Code(address).address() == address
}

/// Gives `visit` at most [`MAX_DEPTH`] frames, innermost first, and tells how the stack ended.
pub(crate) fn walk(
    frame: Registers,
    memory: &mut StackMemory,
    libraries: Identifier,
    mut visit: impl FnMut(Code),
) -> StackRoot {
    walk_with_stack_pointers(frame, memory, libraries, |code, _| visit(code))
}

#[inline(always)]
pub(super) fn walk_with_stack_pointers(
    mut frame: Registers,
    memory: &mut StackMemory,
    mut libraries: Identifier,
    mut visit: impl FnMut(Code, u64),
) -> StackRoot {
    memory.begin_walk();
    for _ in 0..MAX_DEPTH {
        if !may_be_code(frame.pc) {
            return StackRoot::UnwindFailed;
        }
        let (rule, module) = rule_and_module(frame.pc, &mut libraries);
        visit(Code::in_unloadable(frame.pc, module), frame.sp);
        if rule.is_outermost() {
            return StackRoot::Whole;
        }
        let caller = if rule.is_regular() {
            step(rule, frame, &mut |address| memory.read(address))
        } else {
            eh_frame::step(frame, memory)
        };
        let Some(caller) = caller else {
            return StackRoot::UnwindFailed;
        };
        frame = caller;
    }
    StackRoot::TooDeep
}

fn rule_and_module(pc: u64, libraries: &mut Identifier) -> (Rule, u16) {
    let look_up = |libraries: &mut Identifier| {
        rules::cached(pc).unwrap_or_else(|| rules::find(pc, libraries))
    };
    let rule = look_up(libraries);
    if !rule.is_unloadable() {
        return (rule, 0);
    }
    let Some(module) = libraries.unloadable_at(pc) else {
        return (Rule::IRREGULAR, 0);
    };
    rules::forget_unloaded();
    (look_up(libraries), module)
}

/// Steps out of a frame by its regular rule. `read` gives a word of the stack.
pub(crate) fn step(
    rule: Rule,
    frame: Registers,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> Option<Registers> {
    let base = if rule.is_from_bp() {
        frame.bp
    } else {
        frame.sp
    };
    let sp = base
        .checked_add(rule.offset())
        .filter(|&sp| sp > frame.sp)?;
    let bp = match rule.saved_bp() {
        0 => frame.bp,
        below => read(sp.wrapping_sub(below))?,
    };
    let return_address = read(sp.wrapping_sub(rule.saved_return()))?;
    Some(Registers::of_caller(return_address, sp, bp))
}
