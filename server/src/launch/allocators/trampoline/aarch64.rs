//! Moves a function's first instruction elsewhere, to make room for a jump.

use super::Function;
use heapline::__launcher::allocators::{code, messages::Patch};

/// `code` starts with the function. An error is the reason, as a clause.
pub(super) fn patch(name: &str, function: Function, code: &[u8]) -> Result<Patch, &'static str> {
    const UNMOVABLE: &str = "it begins with an instruction that cannot be moved";
    let Function { address, size, .. } = function;
    let own = code.get(..size as usize).unwrap_or_default().as_chunks().0;
    let first_bytes = *own.first().ok_or("its code cannot be read")?;
    let first = u32::from_le_bytes(first_bytes);
    let mut instructions = (address..)
        .step_by(4)
        .zip(own.iter().copied().map(u32::from_le_bytes));
    if instructions.any(|(at, instruction)| {
        branch(instruction, at).is_some_and(|(target, _)| target == address)
    }) {
        return Err("it jumps back to its first instruction");
    }
    // What comes before the jumps, whether that has a distance, and where the jumps lead.
    let (moved, is_relative, targets) = match branch(first, address) {
        Some((target, None)) => (None, false, vec![target]),
        // When it is taken, it skips the jump that goes on.
        Some((target, Some(field))) => (
            Some(first & !field | 2 << 5),
            false,
            vec![address + 4, target],
        ),
        // `adrp`.
        None if first & 0x9f00_0000 == 0x9000_0000 => (Some(first), true, vec![address + 4]),
        // `adr`, `bl`, and loads of a constant.
        None if first & 0x9f00_0000 == 0x1000_0000
            || first >> 26 == 0x25
            || first & 0x3b00_0000 == 0x1800_0000 =>
        {
            return Err(UNMOVABLE);
        }
        None => (Some(first), false, vec![address + 4]),
    };
    let mut patch = Patch {
        name: name.into(),
        address,
        first_bytes: first_bytes.into(),
        trampoline: moved.into_iter().flat_map(u32::to_le_bytes).collect(),
        distances: is_relative.then_some(0).into_iter().collect(),
    };
    for target in targets {
        let at = patch.trampoline.len() as u32;
        patch.distances.push(at);
        patch
            .trampoline
            .extend(code::jump(address + u64::from(at), target).ok_or(UNMOVABLE)?);
    }
    Ok(patch)
}

/// Where a branch leads, and which bits say so if it has a condition.
fn branch(instruction: u32, address: u64) -> Option<(u64, Option<u32>)> {
    let (shift, bits) = match instruction >> 24 {
        0x14..=0x17 => (0, 26),
        // `cbz`, `cbnz` and `b.cond`.
        0x34 | 0x35 | 0xb4 | 0xb5 | 0x54 => (5, 19),
        // `tbz` and `tbnz`.
        0x36 | 0x37 | 0xb6 | 0xb7 => (5, 14),
        _ => return None,
    };
    let distance = i64::from(instruction >> shift) << (64 - bits) >> (64 - bits);
    Some((
        address.wrapping_add_signed(4 * distance),
        (shift != 0).then_some(((1 << bits) - 1) << shift),
    ))
}
