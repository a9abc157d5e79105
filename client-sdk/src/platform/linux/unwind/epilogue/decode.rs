//! The length of an x86-64 instruction, and what it does to the stack and to the flow. AVX is not known.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    None,
    /// Adds to `rsp`.
    Add(i64),
    PopBp,
    /// Copies `rsp` to `rbp`.
    SetBp,
    /// Sets `rsp` to `rbp` plus this.
    FromBp(i64),
    Leave,
    /// Changes `rsp` in another way.
    Lose,
    Call,
    CallIndirectly,
    /// These two have the distance from the next instruction.
    Branch(i64),
    Jump(i64),
    JumpIndirectly,
    Return,
    Halt,
}

const SP: u8 = 4;
const BP: u8 = 5;

/// The operands that follow an opcode.
#[derive(Default)]
struct Operands {
    /// A register, or more of the opcode.
    field: u8,
    /// The other operand, if it is a register, or else the register and the offset that alone give its address.
    register: Option<u8>,
    based: Option<(u8, i64)>,
}

struct Bytes<'a>(&'a [u8]);

impl Bytes<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn signed(&mut self, length: usize) -> Option<i64> {
        let bytes = self.0.split_off(..length)?;
        let sign = bytes
            .last()
            .map_or(0, |&top| i64::from(top.cast_signed() >> 7));
        Some(
            bytes
                .iter()
                .rfold(sign, |number, &byte| number << 8 | i64::from(byte)),
        )
    }

    fn operands(&mut self, rex: u8) -> Option<Operands> {
        let first = self.byte()?;
        let (mode, mut base, mut is_plain) = (first >> 6, first & 7, true);
        if mode != 3 && base == SP {
            let second = self.byte()?;
            (base, is_plain) = (second & 7, second >> 3 & 7 == SP && rex & 2 == 0);
        }
        let has_no_base = mode == 0 && base == BP;
        let offset = self.signed(if has_no_base {
            4
        } else {
            [0, 1, 4, 0][usize::from(mode)]
        })?;
        let base = base | (rex & 1) << 3;
        Some(Operands {
            field: first >> 3 & 7 | (rex & 4) << 1,
            register: (mode == 3).then_some(base),
            based: (mode != 3 && is_plain && !has_no_base).then_some((base, offset)),
        })
    }
}

pub(super) fn decode(code: &[u8; 16]) -> Option<(u64, Effect)> {
    let (mut bytes, mut full, mut rex) = (Bytes(code), 4, 0);
    let mut opcode = bytes.byte()?;
    while let 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3 = opcode {
        full = if opcode == 0x66 { 2 } else { full };
        opcode = bytes.byte()?;
    }
    if let 0x40..=0x4f = opcode {
        (rex, opcode) = (opcode, bytes.byte()?);
        full = if rex & 8 == 0 { full } else { 4 };
    }
    let effect = match opcode {
        0x0f => escaped(&mut bytes, rex)?,
        _ => plain(opcode, &mut bytes, rex, full)?,
    };
    Some(((code.len() - bytes.0.len()) as u64, effect))
}

/// `full` is the length of a constant that is not a byte.
fn plain(opcode: u8, bytes: &mut Bytes<'_>, rex: u8, full: usize) -> Option<Effect> {
    let (has_operands, constant) = match opcode {
        ..0x40 if opcode & 7 < 6 => (
            opcode & 7 < 4,
            [0, 0, 0, 0, 1, full][usize::from(opcode & 7)],
        ),
        0x50..=0x5f | 0x90..=0x99 | 0x9b..=0x9f | 0xa4..=0xa7 | 0xaa..=0xaf => (false, 0),
        0xc3 | 0xc9 | 0xcc | 0xf4 | 0xf5 | 0xf8..=0xfd => (false, 0),
        0x63 | 0x84..=0x8f | 0xd0..=0xd3 | 0xd8..=0xdf | 0xf6 | 0xf7 | 0xfe | 0xff => (true, 0),
        0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 | 0xc6 => (true, 1),
        0x69 | 0x81 | 0xc7 => (true, full),
        0x6a | 0x70..=0x7f | 0xa8 | 0xb0..=0xb7 | 0xe0..=0xe3 | 0xeb => (false, 1),
        0xb8..=0xbf if rex & 8 != 0 => (false, 8),
        0x68 | 0xa9 | 0xb8..=0xbf | 0xe8 | 0xe9 => (false, full),
        _ => return None,
    };
    let Operands {
        field,
        register,
        based,
    } = if has_operands {
        bytes.operands(rex)?
    } else {
        Operands::default()
    };
    let constant = bytes.signed(match (opcode, field & 7) {
        (0xf6, 0) => 1,
        (0xf7, 0) => full,
        _ => constant,
    })?;
    Some(match (opcode, field, register) {
        (0x5d, ..) if rex & 1 == 0 => Effect::PopBp,
        (0x50..=0x57 | 0x68 | 0x6a | 0x9c, ..) | (0xff, 6, _) => Effect::Add(-8),
        (0x58..=0x5f | 0x8f | 0x9d, ..) => Effect::Add(8),
        (0x81 | 0x83, 0, Some(SP)) => Effect::Add(constant),
        (0x81 | 0x83, 5, Some(SP)) => Effect::Add(-constant),
        (0x89, SP, Some(BP)) | (0x8b, BP, Some(SP)) => Effect::SetBp,
        (0x89, BP, Some(SP)) | (0x8b, SP, Some(BP)) => Effect::FromBp(0),
        (0x8d, SP, _) => match based {
            Some((SP, offset)) => Effect::Add(offset),
            Some((BP, offset)) => Effect::FromBp(offset),
            _ => Effect::Lose,
        },
        (0x81 | 0x83, 4, Some(SP))
        | (0x01 | 0x29 | 0x89, _, Some(SP))
        | (0x03 | 0x2b | 0x8b, SP, _) => Effect::Lose,
        (0xc9, ..) => Effect::Leave,
        (0xe8, ..) => Effect::Call,
        (0xff, 2, _) => Effect::CallIndirectly,
        (0x70..=0x7f | 0xe0..=0xe3, ..) => Effect::Branch(constant),
        (0xe9 | 0xeb, ..) => Effect::Jump(constant),
        (0xff, 4, _) => Effect::JumpIndirectly,
        (0xc3, ..) => Effect::Return,
        (0xcc | 0xf4, ..) => Effect::Halt,
        _ => Effect::None,
    })
}

fn escaped(bytes: &mut Bytes<'_>, rex: u8) -> Option<Effect> {
    let constant = match bytes.byte()? {
        0x0b => return Some(Effect::Halt),
        0x05 | 0x31 | 0x77 | 0xa2 | 0xc8..=0xcf => return Some(Effect::None),
        0x80..=0x8f => return Some(Effect::Branch(bytes.signed(4)?)),
        0x38 => bytes.byte().map(|_| 0)?,
        0x3a => bytes.byte().map(|_| 1)?,
        0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6 => 1,
        _ => 0,
    };
    bytes.operands(rex)?;
    bytes.signed(constant).map(|_| Effect::None)
}
