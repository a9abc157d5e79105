//! Follows a thread's frames from the innermost.

use super::{
    Host,
    layout::{Calls, Layout},
};
use crate::stack::MAX_DEPTH;

/// From this value on, a frame's owner says that it only marks a call of the interpreter's loop.
const OWNED_BY_THE_LOOP: u8 = 3;
/// The low bits of a reference say whether it is counted.
const TAGS: u64 = 3;

pub(super) enum Step {
    /// `instruction` is an index in Python 3.10, and an address afterwards.
    Frame { code: u64, instruction: u64 },
    /// The frames since the last such step were run by the native frame that holds this address.
    Call(u64),
}

/// All that is read of a thread's state: its innermost frame, and the record of its innermost call, where it has them.
#[derive(Clone, Copy)]
pub(super) struct Top {
    frame: u64,
    call: u64,
}

#[inline(always)]
pub(super) fn top(host: &mut impl Host, layout: &Layout, thread: u64) -> Option<Top> {
    let mut read = |offset: Option<u64>| {
        offset.map_or(Some(0), |offset| host.word(thread.wrapping_add(offset)))
    };
    Some(Top {
        frame: read(layout.thread.frame)?,
        call: read(layout.thread.call)?,
    })
}

/// Ends early where a read fails. Without `WITH_CALLS`, some or all of the [`Step::Call`]s are left out.
#[inline(always)]
pub(super) fn follow<const WITH_CALLS: bool, H: Host>(
    host: &mut H,
    layout: &Layout,
    Top {
        mut frame,
        mut call,
    }: Top,
    mut visit: impl FnMut(&mut H, Step) -> Option<()>,
) -> Option<()> {
    if let Calls::Listed { frame: at, .. }
    | Calls::Marked {
        frame: Some(at), ..
    } = layout.calls
        && call != 0
    {
        frame = host.word(call.wrapping_add(at))?;
    }
    // A frame may have a mark beside it, and one frame too many shows that the stack is cut.
    for _ in 0..2 * (MAX_DEPTH + 1) {
        if frame == 0 {
            break;
        }
        let field = |offset: u64| frame.wrapping_add(offset);
        let caller = host.word(field(layout.frame.caller))?;
        let is_mark = match layout.calls {
            Calls::Marked { owner, .. } => host.small(field(owner))? as u8 >= OWNED_BY_THE_LOOP,
            _ => false,
        };
        let step = if is_mark {
            Step::Call(frame)
        } else {
            Step::Frame {
                code: host.word(field(layout.frame.code))? & !TAGS,
                instruction: host.word(field(layout.frame.instruction))?
                    & layout.frame.instruction_mask,
            }
        };
        visit(host, step)?;
        if WITH_CALLS
            && call != 0
            && let Calls::OneEach { outer } | Calls::Listed { outer, .. } = layout.calls
        {
            let outer = host.word(call.wrapping_add(outer))?;
            let is_first_of_call = match layout.calls {
                Calls::Listed { frame, .. } if outer != 0 && caller != 0 => {
                    host.word(outer.wrapping_add(frame))? == caller
                }
                Calls::Listed { .. } => caller == 0,
                _ => true,
            };
            if is_first_of_call {
                visit(host, Step::Call(std::mem::replace(&mut call, outer)))?;
            }
        }
        frame = caller;
    }
    Some(())
}
