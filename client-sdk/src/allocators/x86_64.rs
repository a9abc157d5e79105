//! The instructions that patches and stubs are made of on x86-64.
#![allow(missing_docs)]

/// The jump that takes the place of a function's first bytes is this long.
pub const JUMP_BYTES: usize = 5;
/// How far from a function its stub may lie, which leaves the trampoline as much again to reach the rest of its file.
pub const REACH: usize = 1 << 30;
/// Jumps to the word that follows it, with the address of what follows that as a sixth argument: `lea r9, [rip + 17]`,
/// and `jmp [rip + 3]`.
pub const STUB: [u8; 16] = *b"\x4c\x8d\x0d\x11\0\0\0\xff\x25\x03\0\0\0\xcc\xcc\xcc";
/// The same after `push r9`.
pub const PUSHING_STUB: [u8; 16] = *b"\x41\x51\x4c\x8d\x0d\x0f\0\0\0\xff\x25\x01\0\0\0\xcc";
/// Jumps to the word that follows it.
pub const FAR_JUMP: &[u8] = b"\xff\x25\0\0\0\0";

pub fn jump(from: u64, target: u64) -> Option<[u8; JUMP_BYTES]> {
    let [a, b, c, d] = moved([0; 4], target, from.wrapping_add(JUMP_BYTES as u64))?;
    Some([0xe9, a, b, c, d])
}

/// The four bytes that hold a distance, once they have been moved.
pub fn moved(field: [u8; 4], from: u64, to: u64) -> Option<[u8; 4]> {
    let distance =
        i64::from(i32::from_le_bytes(field)).checked_add(from.wrapping_sub(to).cast_signed())?;
    i32::try_from(distance).ok().map(i32::to_le_bytes)
}
