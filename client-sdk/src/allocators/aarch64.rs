//! The instructions that patches and stubs are made of on Arm.
#![allow(missing_docs)]

/// The jump that takes the place of a function's first bytes is this long.
pub const JUMP_BYTES: usize = 4;
/// How far from a function its stub may lie, which leaves the trampoline a quarter as much to reach the rest of its file.
pub const REACH: usize = 100 << 20;
/// Jumps to the word that follows it, with the address of what follows that as a sixth argument: `adr x5, . + 24`,
/// `ldr x16, . + 12`, and `br x16`.
pub const STUB: [u8; 16] = *b"\xc5\0\0\x10\x70\0\0\x58\0\x02\x1f\xd6\0\0\0\0";
/// The same with that address in `x17`, which no caller relies on.
pub const PUSHING_STUB: [u8; 16] = *b"\xd1\0\0\x10\x70\0\0\x58\0\x02\x1f\xd6\0\0\0\0";
/// Jumps to the word that follows it: `ldr x16, . + 8`, and `br x16`.
pub const FAR_JUMP: &[u8] = b"\x50\0\0\x58\0\x02\x1f\xd6";

const BRANCH: u32 = 0x1400_0000;

pub fn jump(from: u64, target: u64) -> Option<[u8; JUMP_BYTES]> {
    moved(BRANCH.to_le_bytes(), target, from)
}

/// A `b` or an `adrp`, once it has been moved.
pub fn moved(instruction: [u8; 4], from: u64, to: u64) -> Option<[u8; 4]> {
    let old = u32::from_le_bytes(instruction);
    let shifted = |field: u32, bits: u32, unit: u32| {
        let distance = (i64::from(field) << (64 - bits) >> (64 - bits))
            + (from >> unit).cast_signed()
            - (to >> unit).cast_signed();
        (-1 << (bits - 1)..1 << (bits - 1))
            .contains(&distance)
            .then_some(distance as u32 % (1 << bits))
    };
    let new = if old >> 26 == BRANCH >> 26 {
        BRANCH | shifted(old, 26, 2)?
    } else {
        let pages = shifted(old >> 5 << 2 | old >> 29 & 3, 21, 12)?;
        old & 0x9f00_001f | pages >> 2 << 5 | (pages & 3) << 29
    };
    Some(new.to_le_bytes())
}
