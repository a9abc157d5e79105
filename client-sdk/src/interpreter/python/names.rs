//! Turns a thread's frames into functions and lines, and remembers them by code object and instruction.
//!
//! A code object may be freed, and another made at its address. So what is remembered also goes by its generation.

use super::{
    Host,
    frames::{self, Step, Top},
    layout::Layout,
    line_table::{Cursor, Format},
    spread,
};
use crate::{
    interpreter::{Placed, Recent},
    stack::{Code, MAX_DEPTH, mix},
};

const MAX_NAME_BYTES: usize = 256;
const MAX_PATH_BYTES: usize = 1024;
const MAX_TABLE_BYTES: usize = 4 << 20;
/// Stands for a frame that is not shown.
const NONE: Code = Code(0);

/// Where every object has its count of references and its type, and where one of bytes or text has its length.
const REFERENCES: u64 = 0;
const TYPE: u64 = 8;
const LENGTH: u64 = 16;
/// The content of bytes, and the flags of text.
const CONTENT: u64 = 32;

/// One reader's memory of what it has named.
pub(crate) struct Names {
    lines: Recent<Code>,
    /// The code object that was read last: its identity, its function, and a place in its table of lines.
    last: (u64, u32, Cursor),
    name: String,
    file: String,
}

/// The interpreter whose frames are named.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub layout: &'a Layout,
    pub code_type: u64,
}

impl Names {
    /// The caller must be running our code.
    pub fn new() -> Self {
        Self {
            lines: Recent::new(),
            last: Default::default(),
            name: String::with_capacity(MAX_NAME_BYTES),
            file: String::with_capacity(MAX_PATH_BYTES),
        }
    }

    /// A hash of the functions and lines of the thread's frames.
    #[cfg(feature = "__c-library")]
    #[inline(always)]
    pub(super) fn hash(&mut self, host: &mut impl Host, subject: Subject<'_>, top: Top) -> u64 {
        let mut hash = 0x4528_21e6_38d0_1377;
        frames::follow::<false, _>(host, subject.layout, top, |host, step| {
            if let Step::Frame { code, instruction } = step {
                hash = mix(hash, self.of(host, subject, code, instruction)?.0);
            }
            Some(())
        });
        hash
    }

    /// Lists the thread's frames, innermost first: one more than [`MAX_DEPTH`] at most. `None` if some could not be read.
    pub(super) fn list(
        &mut self,
        host: &mut impl Host,
        subject: Subject<'_>,
        top: Top,
        list: &mut Vec<Placed<Code>>,
    ) -> Option<()> {
        let mut placed = 0;
        list.clear();
        frames::follow::<true, _>(host, subject.layout, top, |host, step| {
            match step {
                Step::Frame { code, instruction } => {
                    let frame = self.of(host, subject, code, instruction)?;
                    if frame != NONE && list.len() <= MAX_DEPTH {
                        list.push(Placed { frame, at: 0 });
                    }
                }
                Step::Call(at) => {
                    list[placed..].iter_mut().for_each(|frame| frame.at = at);
                    placed = list.len();
                }
            }
            Some(())
        })
    }

    #[inline(always)]
    fn of(
        &mut self,
        host: &mut impl Host,
        subject: Subject<'_>,
        code: u64,
        instruction: u64,
    ) -> Option<Code> {
        let identity = identity_of(host, code)?;
        let key = mix(identity, instruction);
        self.lines
            .get(key)
            .or_else(|| self.learn(host, subject, (code, identity), instruction))
    }

    #[inline(never)]
    fn learn(
        &mut self,
        host: &mut impl Host,
        subject: Subject<'_>,
        code: (u64, u64),
        instruction: u64,
    ) -> Option<Code> {
        let frame = self.read(host, subject, code, instruction)?;
        self.lines.put(mix(code.1, instruction), frame);
        Some(frame)
    }

    /// `None` unless this is a live code object.
    fn read(
        &mut self,
        host: &mut impl Host,
        Subject { layout, code_type }: Subject<'_>,
        (code, identity): (u64, u64),
        instruction: u64,
    ) -> Option<Code> {
        let field = |offset: u64| code.wrapping_add(offset);
        if code == 0 || host.word(field(TYPE))? != code_type || host.word(field(REFERENCES))? == 0 {
            return None;
        }
        let (format, instruction) = match layout.code.body {
            None => (Format::Pairs, i64::from(instruction as i32).max(0)),
            Some((body, first_traced)) => {
                let index = instruction.wrapping_sub(field(body)) as i64 / 2;
                // What a frame allocates while it is being set up is its caller's, as it is to Python.
                if index < host.small(field(first_traced))?.into() {
                    return Some(NONE);
                }
                (Format::Locations, index)
            }
        };
        if self.last.0 != identity {
            for (text, offset) in [
                (&mut self.name, layout.code.name),
                (&mut self.file, layout.code.file),
            ] {
                let object = host.word(field(offset))?;
                read_text(host, layout, object, text)?;
            }
            let function @ 1.. = host.function(&self.name, &self.file) else {
                return None;
            };
            self.last = (identity, function, Cursor::default());
        }
        let first_line = host.small(field(layout.code.first_line))? as i32;
        let table @ 1.. = host.word(field(layout.code.lines))? else {
            return None;
        };
        let length = host.word(table.wrapping_add(LENGTH))? as usize;
        let table = host.bytes(table.wrapping_add(CONTENT), length.min(MAX_TABLE_BYTES))?;
        let lines = self.last.2.seek(table, format, instruction as u64);
        let line = u32::try_from(lines.wrapping_add(first_line.into())).unwrap_or(0);
        Some(Code::in_script(self.last.1, line))
    }
}

/// Tells a code object from all others, and from those that had its address before.
#[inline(always)]
fn identity_of(host: &mut impl Host, code: u64) -> Option<u64> {
    let (spread, index) = spread(code);
    Some(spread.wrapping_add(u64::from(host.generation(index)?) << 32))
}

/// A hash of the code objects and instructions of the thread's frames, which needs no names.
#[cfg(feature = "__c-library")]
#[inline(always)]
pub(super) fn fingerprint(host: &mut impl Host, layout: &Layout, top: Top) -> u64 {
    let mut hash = 0x4528_21e6_38d0_1377;
    frames::follow::<false, _>(host, layout, top, |host, step| {
        if let Step::Frame { code, instruction } = step {
            hash = mix(hash, identity_of(host, code)? ^ instruction);
        }
        Some(())
    });
    hash
}

/// Fills `text` as far as it has room, so that nothing is allocated.
fn read_text(host: &mut impl Host, layout: &Layout, object: u64, text: &mut String) -> Option<()> {
    const IS_COMPACT: u32 = 1 << 5;
    const IS_ASCII: u32 = 1 << 6;
    text.clear();
    let flags = host.small(
        Some(object)
            .filter(|&object| object != 0)?
            .wrapping_add(CONTENT),
    )?;
    let width = (flags >> 2 & 7) as usize;
    if flags & IS_COMPACT == 0 || !matches!(width, 1 | 2 | 4) {
        // An instance of a subclass of `str`.
        text.push_str("<unknown>");
        return Some(());
    }
    let length = (host.word(object.wrapping_add(LENGTH))? as usize).min(text.capacity());
    let start = match flags & IS_ASCII {
        0 => layout.text.other,
        _ => layout.text.ascii,
    };
    for unit in host
        .bytes(object.wrapping_add(start), length * width)?
        .chunks_exact(width)
    {
        let number = (unit.iter().rev()).fold(0, |number, &byte| number << 8 | u32::from(byte));
        let letter = char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER);
        if text.len() + letter.len_utf8() > text.capacity() {
            break;
        }
        text.push(letter);
    }
    Some(())
}
