//! Finds an instruction's line in a code object's table.

/// A place in a table, from which a search for a later instruction can go on. A module's table can be long.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    /// The entry's first byte, and its first instruction.
    at: usize,
    instruction: u64,
    /// The lines between the code's first and that of the entry before.
    lines: i64,
}

#[derive(Clone, Copy)]
pub(super) enum Format {
    /// Python 3.10: a length in bytes and a step in lines.
    Pairs,
    /// From Python 3.11: a byte with the top bit set, and then what its kind needs.
    Locations,
}

struct Entry {
    bytes: usize,
    instructions: u64,
    lines: i64,
}

impl Cursor {
    /// How many lines the instruction lies after the code's first. One that has no line gets that of the one before.
    pub fn seek(&mut self, table: &[u8], format: Format, instruction: u64) -> i64 {
        if instruction < self.instruction {
            *self = Self::default();
        }
        while let Some(entry) = table.get(self.at..).and_then(|rest| format.entry(rest)) {
            let lines = self.lines.wrapping_add(entry.lines);
            if instruction < self.instruction + entry.instructions {
                return lines;
            }
            *self = Self {
                at: self.at + entry.bytes,
                instruction: self.instruction + entry.instructions,
                lines,
            };
        }
        self.lines
    }
}

impl Format {
    fn entry(self, table: &[u8]) -> Option<Entry> {
        let (&first, rest) = table.split_first()?;
        Some(match self {
            Self::Pairs => Entry {
                bytes: 2,
                instructions: (first / 2).into(),
                lines: match *rest.first()? as i8 {
                    i8::MIN => 0,
                    lines => lines.into(),
                },
            },
            Self::Locations => Entry {
                bytes: 1 + rest.iter().take_while(|&&byte| byte < 0x80).count(),
                instructions: u64::from(first & 7) + 1,
                lines: match first >> 3 & 15 {
                    kind @ 10..=12 => (kind - 10).into(),
                    13 | 14 => signed_number(rest),
                    _ => 0,
                },
            },
        })
    }
}

/// Six bits a byte, lowest first, with a seventh that announces another. The very lowest is the sign.
fn signed_number(bytes: &[u8]) -> i64 {
    let mut number = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        number |= i64::from(byte & 63) << (6 * index);
        if byte & 64 == 0 {
            break;
        }
    }
    if number & 1 == 0 {
        number >> 1
    } else {
        -(number >> 1)
    }
}
