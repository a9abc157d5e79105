//! Works out a frame's rule from its x86-64 code, by following that to a return. musl has no unwind tables, and every
//! stack of its programs passes through it.
//!
//! Nothing marks where a function ends, so the way may run on, past a call that never returns, into the next function.
//! That one gives back only the stack that it took. So a return counts if it leaves less of the stack in use than any
//! call on the way did.

mod decode;

use super::rules::Rule;
use decode::{Effect, decode};

const MAX_STEPS: usize = 8192;
const MAX_BRANCHES: usize = 512;

#[derive(Clone, Copy, Default)]
struct Way {
    address: u64,
    /// `sp` is this far above the frame's `sp` or `bp` at the start; `None` after a change that is not followed.
    height: Option<i64>,
    is_from_bp: bool,
    /// The greatest height at a call.
    at_calls: Option<i64>,
    /// The height at which the caller's `bp` was kept.
    saved_bp: Option<i64>,
    has_grown: bool,
    has_set_bp: bool,
}

enum Outcome {
    Sure(Rule),
    /// A function that calls another with no frame of its own, or else the next one.
    Likely(Rule),
}

impl Way {
    fn leave(&self) -> Option<Outcome> {
        let height = self.height.filter(|&height| height >= 0)?;
        let saved_bp = self.saved_bp.map_or(0, |at| height + 8 - at);
        let rule = Rule::regular(self.is_from_bp, height + 8, 8, saved_bp)?;
        match self.at_calls {
            Some(at_calls) if height <= at_calls && !self.is_from_bp => {
                (height == 0 && !self.has_grown).then_some(Outcome::Likely(rule))
            }
            _ => Some(Outcome::Sure(rule)),
        }
    }

    fn add(&mut self, bytes: i64) {
        self.height = self.height.map(|height| height + bytes);
        self.has_grown |= bytes < 0;
    }

    fn pop_bp(&mut self) {
        // Below the start it is one that the way has pushed itself.
        self.saved_bp = self.height.filter(|&height| height >= 0).or(self.saved_bp);
        self.add(8);
    }

    fn restore_from_bp(&mut self, offset: i64) {
        self.height = (!self.has_set_bp && self.saved_bp.is_none()).then_some(offset);
        self.is_from_bp = true;
    }
}

/// `read` gives the eight bytes at an address.
pub(super) fn rule_at(pc: u64, read: &mut dyn FnMut(u64) -> Option<u64>) -> Option<Rule> {
    let mut instruction_at = |address: u64| {
        let bytes = u128::from(read(address)?)
            | u128::from(read(address.wrapping_add(8)).unwrap_or(0)) << 64;
        decode(&bytes.to_le_bytes())
    };
    let call = [5, 2, 3, 4, 6, 7].into_iter().find_map(|length| {
        match instruction_at(pc.wrapping_sub(length))? {
            (found, effect @ (Effect::Call | Effect::CallIndirectly)) if found == length => {
                Some(effect)
            }
            _ => None,
        }
    });
    let follows_call = call.is_some();
    let (mut ways, mut pending) = ([Way::default(); MAX_BRANCHES], 1);
    ways[0] = Way {
        // An interrupted frame's is one more than its instruction's.
        address: pc.wrapping_sub((!follows_call).into()),
        height: Some(0),
        at_calls: follows_call.then_some(0),
        ..Way::default()
    };
    let (mut targets, mut known) = ([0; MAX_BRANCHES], 0);
    let (mut likely, mut is_thorough, mut steps) = (None, true, 0..MAX_STEPS);
    while pending > 0 {
        pending -= 1;
        let mut way = ways[pending];
        loop {
            let Some((length, effect)) = steps.next().and_then(|_| instruction_at(way.address))
            else {
                is_thorough = false;
                break;
            };
            way.address = way.address.wrapping_add(length);
            match effect {
                Effect::None => {}
                Effect::Add(bytes) => way.add(bytes),
                Effect::PopBp => way.pop_bp(),
                Effect::SetBp => way.has_set_bp = true,
                Effect::FromBp(offset) => way.restore_from_bp(offset),
                Effect::Leave => {
                    way.restore_from_bp(0);
                    way.pop_bp();
                }
                Effect::Lose => way.height = None,
                Effect::Call | Effect::CallIndirectly => {
                    way.at_calls = way.at_calls.max(way.height)
                }
                Effect::Branch(distance) | Effect::Jump(distance) => {
                    let address = way.address.wrapping_add_signed(distance);
                    if !targets[..known].contains(&address) {
                        *targets.get_mut(known)? = address;
                        ways[pending] = Way { address, ..way };
                        (known, pending) = (known + 1, pending + 1);
                    }
                    if matches!(effect, Effect::Jump(_)) {
                        break;
                    }
                }
                Effect::Return | Effect::JumpIndirectly => {
                    // A jump through a table stays in the frame, and so is no lower than the calls are.
                    let may_leave =
                        effect == Effect::Return || way.at_calls.is_some() && !way.is_from_bp;
                    match way.leave().filter(|_| may_leave) {
                        Some(Outcome::Sure(rule)) => return Some(rule),
                        Some(Outcome::Likely(rule)) if effect == Effect::Return => {
                            likely = Some(rule)
                        }
                        _ => {}
                    }
                    break;
                }
                Effect::Halt => break,
            }
        }
    }
    // A thread's first function calls the program's through a pointer, and next one that ends the thread. `exit` never
    // returns either, and has callers.
    let mut address = pc;
    let next_turn = (0..8)
        .map_while(|_| instruction_at(address).inspect(|(length, _)| address += length))
        .map(|(_, effect)| effect)
        .find(|&effect| effect != Effect::None);
    let is_first = matches!(
        (call, next_turn),
        (Some(Effect::CallIndirectly), Some(Effect::Call))
            | (Some(Effect::Call), Some(Effect::CallIndirectly))
    );
    likely.or((is_thorough && is_first).then_some(Rule::OUTERMOST))
}

#[cfg(all(test, target_env = "gnu"))]
#[allow(unsafe_code)]
mod tests {
    use super::*;
    use crate::platform::linux::{loader::Object, modules, unwind::eh_frame};
    use std::process::Command;

    /// glibc's mathematics has tables, and no instructions that musl lacks but in its functions for newer processors.
    #[test]
    fn the_code_gives_the_rules_that_the_compiler_has_written_down() {
        modules::init();
        // SAFETY: loading the library has no effect but on our memory.
        let function = unsafe {
            libc::dlsym(
                libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_NOW),
                c"cbrt".as_ptr(),
            )
        };
        let object = Object::at(function.addr() as u64).unwrap();
        let mut objdump = Command::new("objdump");
        objdump.args([
            "-d",
            "-j.text",
            "--no-show-raw-insn",
            object.path().to_str().unwrap(),
        ]);
        let listing = String::from_utf8(objdump.output().unwrap().stdout).unwrap();
        let instructions = Vec::from_iter(listing.lines().filter_map(|line| {
            let (address, text) = line.split_once(":\t")?;
            Some((u64::from_str_radix(address.trim(), 16).ok()?, text))
        }));
        let (mut right, mut wrong, mut calls) = (0, 0, 0);
        for pair in instructions
            .windows(2)
            .filter(|pair| pair[0].1.starts_with("call"))
        {
            let pc = object.bias() + pair[1].0;
            let word = &mut |at| Some(u64::from_le_bytes(*object.bytes_from(at)?.first_chunk()?));
            let shape = |rule: Rule| (rule.is_from_bp(), rule.offset(), rule.saved_bp());
            let listed = eh_frame::rule_at(pc);
            calls += 1;
            match rule_at(pc, word).filter(|rule| rule.is_regular()) {
                Some(rule) if shape(rule) == shape(listed) => right += 1,
                // With a frame pointer there are two ways to say it.
                Some(rule) if listed.is_from_bp() && !rule.is_from_bp() => right += 1,
                Some(_) => wrong += 1,
                None => {}
            }
        }
        assert!(
            calls > 1000 && right * 10 > calls * 7 && wrong * 50 < calls,
            "{right} and {wrong} of {calls}"
        );
    }
}
