//! Moves a function's first instructions elsewhere, to make room for a jump.

use super::Function;
use heapline::__launcher::allocators::messages::{JUMP_BYTES, Patch};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};

const JUMP: &[u8] = &[0xe9];
const JUMP_THROUGH: &[u8] = &[0xff, 0x25];
const LOAD_ADDRESS_INTO_R11: &[u8] = &[0x4c, 0x8d, 0x1d];
const PUSH_R11: &[u8] = &[0x41, 0x53];

/// `code` starts with the function. An error is the reason, as a clause.
pub(super) fn patch(name: &str, function: Function, code: &[u8]) -> Result<Patch, &'static str> {
    let Function { address, size, .. } = function;
    let (Some(first_bytes), Some(own @ [_, ..])) =
        (code.get(..JUMP_BYTES), code.get(..size as usize))
    else {
        return Err("its code cannot be read");
    };
    let decoder = |code, ip| Decoder::with_ip(64, code, ip, DecoderOptions::NONE);
    let (end, replaced) = (address + size, address + 1..address + JUMP_BYTES as u64);
    let mut instructions = decoder(own, address).into_iter();
    if instructions.any(|it| branch_target(&it).is_some_and(|target| replaced.contains(&target))) {
        return Err("it jumps back into its first five bytes");
    }
    let mut after =
        (decoder(&code[own.len()..], end).into_iter()).take_while(|it| it.ip() < replaced.end);
    if end < replaced.end
        && after.any(|it| ![Mnemonic::Nop, Mnemonic::Int3].contains(&it.mnemonic()))
    {
        return Err("it is shorter than a jump");
    }
    let mut writer = Writer(Patch {
        name: name.into(),
        address,
        first_bytes: first_bytes.into(),
        ..Patch::default()
    });
    let mut decoder = decoder(own, address);
    while decoder.ip() < replaced.end {
        let instruction = decoder.decode();
        let bytes = &own[decoder.position() - instruction.len()..decoder.position()];
        let displacement_at = decoder
            .get_constant_offsets(&instruction)
            .displacement_offset();
        if !writer.copy(&instruction, bytes, displacement_at)? {
            return Ok(writer.0);
        }
    }
    writer.refer(JUMP, decoder.ip(), &[]);
    Ok(writer.0)
}

fn branch_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch_target())
}

struct Writer(Patch);

impl Writer {
    /// Writes an instruction that has the distance to `target` between these bytes.
    fn refer(&mut self, before: &[u8], target: u64, after: &[u8]) {
        let Patch {
            trampoline,
            distances,
            address,
            ..
        } = &mut self.0;
        trampoline.extend(before);
        distances.push(trampoline.len() as u32);
        let next = *address + (trampoline.len() + 4 + after.len()) as u64;
        trampoline.extend((target.wrapping_sub(next) as u32).to_le_bytes());
        trampoline.extend(after);
    }

    /// Returns whether the instruction goes on to the next one here.
    fn copy(
        &mut self,
        instruction: &Instruction,
        bytes: &[u8],
        displacement_at: usize,
    ) -> Result<bool, &'static str> {
        const UNMOVABLE: &str = "it begins with an instruction that cannot be moved";
        let memory =
            (instruction.is_ip_rel_memory_operand()).then(|| instruction.ip_rel_memory_address());
        match (instruction.mnemonic(), branch_target(instruction)) {
            (Mnemonic::INVALID, _) => return Err(UNMOVABLE),
            // The callee must return into the function, where exceptions and unwinders find their way.
            (Mnemonic::Call, target) => {
                let direct = target.map(|target| (JUMP, target));
                let (jump, target) = direct
                    .or(memory.map(|slot| (JUMP_THROUGH, slot)))
                    .ok_or(UNMOVABLE)?;
                self.refer(LOAD_ADDRESS_INTO_R11, instruction.next_ip(), &[]);
                self.0.trampoline.extend(PUSH_R11);
                self.refer(jump, target, &[]);
            }
            (Mnemonic::Jmp, Some(target)) => self.refer(JUMP, target, &[]),
            (_, Some(target)) => match bytes {
                [.., 0x0f, condition @ 0x80..=0x8f, _, _, _, _]
                | [.., condition @ 0x70..=0x7f, _] => {
                    self.refer(&[0x0f, 0x80 | condition & 0xf], target, &[]);
                }
                _ => return Err(UNMOVABLE),
            },
            _ => match memory {
                Some(target) => self.refer(
                    &bytes[..displacement_at],
                    target,
                    &bytes[displacement_at + 4..],
                ),
                None => self.0.trampoline.extend(bytes),
            },
        }
        let endings = [Mnemonic::Call, Mnemonic::Jmp, Mnemonic::Ret, Mnemonic::Ud2];
        Ok(!endings.contains(&instruction.mnemonic()))
    }
}
