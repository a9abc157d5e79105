//! Puts a script's frames in the place of the native frames that were running them.
//!
//! Each call of the interpreter's loop keeps a record on the native stack, and the native frame that holds the record
//! is that call's. So no symbol is needed, and it does not matter how the compiler has split or inlined the loop.

use crate::stack::MAX_DEPTH;
use heapline_proto::v1::StackRoot;

/// A native frame with its stack pointer, or a script's frame with the address of its record; 0 if that is unknown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Placed<T> {
    pub frame: T,
    pub at: u64,
}

/// All lists are innermost first. `merged` gets at most [`MAX_DEPTH`] frames, and does not grow if it has room for those.
pub(crate) fn interleave<T: Copy>(
    (root, native): (StackRoot, &[Placed<T>]),
    script: &[Placed<T>],
    merged: &mut Vec<T>,
) -> StackRoot {
    let ends = native.iter().skip(1).map(|caller| caller.at).chain([0]);
    let spans = native.iter().zip(ends);
    let run_by = |script: &[Placed<T>], native: &Placed<T>, end: u64| {
        let is_inside = |frame: &&Placed<T>| (native.at..end).contains(&frame.at);
        script.iter().take_while(is_inside).count()
    };
    let placed = (spans.clone()).fold(0, |placed, (native, end)| {
        placed + run_by(&script[placed..], native, end)
    });

    merged.clear();
    if placed == 0 && script.len() > MAX_DEPTH {
        // The recursion is so deep that its record was not reached.
        merged.extend(script[..MAX_DEPTH].iter().map(|placed| placed.frame));
        return StackRoot::TooDeep;
    }
    let mut is_cut = false;
    let mut push = |placed: &Placed<T>| match merged.len() {
        MAX_DEPTH => is_cut = true,
        _ => merged.push(placed.frame),
    };
    let mut rest = script;
    for (native, end) in spans {
        let mut count = run_by(rest, native, end);
        if count == 0 {
            push(native);
        } else if (root == StackRoot::Whole || script.len() > MAX_DEPTH)
            && script.len() - rest.len() + count == placed
        {
            // Frames without a place belong inside those that began the thread.
            count = rest.len();
        }
        rest[..count].iter().for_each(&mut push);
        rest = &rest[count..];
    }
    rest.iter().for_each(push);
    if is_cut { StackRoot::TooDeep } else { root }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Capitals are the script's frames.
    fn merged(root: StackRoot, native: &[(char, u64)], script: &[(char, u64)]) -> String {
        let placed = |frames: &[(char, u64)]| {
            Vec::from_iter(frames.iter().map(|&(frame, at)| Placed { frame, at }))
        };
        let mut merged = Vec::new();
        interleave((root, &placed(native)), &placed(script), &mut merged);
        String::from_iter(merged)
    }

    const NATIVE: [(char, u64); 5] = [('m', 10), ('e', 20), ('s', 30), ('e', 40), ('r', 50)];

    #[test]
    fn each_call_of_the_loop_gives_way_to_the_frames_that_it_runs() {
        let script = [('C', 24), ('B', 24), ('A', 44)];
        assert_eq!(merged(StackRoot::Whole, &NATIVE, &script), "mCBsAr");
        assert_eq!(merged(StackRoot::Whole, &NATIVE, &[]), "meser");
    }

    #[test]
    fn frames_without_a_place_keep_their_order() {
        let script = [('C', 24), ('B', 94), ('A', 0)];
        assert_eq!(merged(StackRoot::Whole, &NATIVE, &script), "mCBAser");
        assert_eq!(merged(StackRoot::TooDeep, &NATIVE, &script), "mCserBA");
    }

    #[test]
    fn a_deep_stack_keeps_its_innermost_frames_and_says_so() {
        let native = [0, 1].map(|frame| Placed {
            frame,
            at: 8 + 8 * frame,
        });
        let script = Vec::from_iter((100..1000).map(|frame| Placed { frame, at: 8 }));
        let mut merged = Vec::new();
        let root = interleave((StackRoot::Whole, &native), &script, &mut merged);
        assert_eq!(
            (root, merged),
            (StackRoot::TooDeep, Vec::from_iter(100..612))
        );
    }
}
