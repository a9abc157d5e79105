//! Reduces a function's unwind codes to a rule, by undoing its prologue with offsets in place of values.
//!
//! A return address may be the start of an epilogue, but never lies inside one, so those need no reading.

use crate::platform::windows::image::{Directory, Image};

const FUNCTION_BYTES: usize = 12;
const IS_CHAINED: u8 = 4 << 3;
const MAX_CHAIN: usize = 32;
const RSP: u8 = 4;
const RBP: u8 = 5;

const PUSH: u8 = 0;
const ALLOCATE_LARGE: u8 = 1;
const ALLOCATE_SMALL: u8 = 2;
const SET_FRAME_REGISTER: u8 = 3;
const SAVE: u8 = 4;
const SAVE_FAR: u8 = 5;
const EPILOGUE: u8 = 6;
const SAVE_VECTOR: u8 = 8;
const SAVE_VECTOR_FAR: u8 = 9;
const MACHINE_FRAME: u8 = 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Base {
    Sp,
    Bp,
    /// The function has no entry. It has no frame if it was interrupted, and else one that nothing describes.
    Leaf,
    /// The frame hangs on another register, or its codes cannot be read.
    Other,
}

/// How to step to the caller. It is one word, to stay in a register.
#[derive(Clone, Copy, Default)]
pub(super) struct Rule(u64);

impl Rule {
    const BASE: u64 = 3;
    const MACHINE_FRAME: u64 = 4;

    fn new(base: Base, offset: i32, saved_bp: i16, is_machine_frame: bool) -> Self {
        let flags = base as u64 | (u64::from(is_machine_frame) * Self::MACHINE_FRAME);
        Self((offset as u64) << 32 | u64::from(saved_bp as u16) << 16 | flags)
    }

    #[inline(always)]
    pub fn is_from(self, base: Base) -> bool {
        self.0 & Self::BASE == base as u64
    }

    /// From `rsp` or `rbp`, and no machine frame.
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.0 as u8 <= Base::Bp as u8
    }

    /// The system pushed the frame, when it interrupted or called back the code before it.
    pub fn is_machine_frame(self) -> bool {
        self.0 & Self::MACHINE_FRAME != 0
    }

    /// How far above the base the return address lies.
    #[inline(always)]
    pub fn offset(self) -> i64 {
        self.0 as i64 >> 32
    }

    /// How far above the return address the caller's `rbp` is kept; 0 if it is still in the register.
    #[inline(always)]
    pub fn saved_bp(self) -> i64 {
        8 * i64::from((self.0 >> 16) as i16)
    }
}

/// A place on the stack, by the registers at the return address.
type Place = (Base, i64);

struct Undone {
    sp: Place,
    saved_bp: Option<Place>,
    is_machine_frame: bool,
}

pub(super) fn rule_at(image: Image, pc: u64) -> Rule {
    reduce(image, (pc - image.range().start) as usize).unwrap_or(Rule::new(
        Base::Other,
        0,
        0,
        false,
    ))
}

fn reduce(image: Image, pc: usize) -> Option<Rule> {
    let mut undone = Undone {
        sp: (Base::Sp, 0),
        saved_bp: None,
        is_machine_frame: false,
    };
    let (mut next, mut links) = (function_at(image, pc), 0..MAX_CHAIN);
    if next.is_none() {
        undone.sp.0 = Base::Leaf;
    }
    while let Some(function) = next {
        links.next()?;
        let info = image.follow(function + 8)?;
        next = match info & 1 {
            // The entry stands for another.
            1 => Some(info - 1),
            _ => undone.undo(image, info, pc.wrapping_sub(image.follow(function)?))?,
        };
    }
    let (base, offset) = undone.sp;
    let saved_bp = match undone.saved_bp {
        None => 0,
        Some((its_base, at)) if its_base == base && at != offset && (at - offset) % 8 == 0 => {
            (at - offset) / 8
        }
        Some(_) => return None,
    };
    Some(Rule::new(
        base,
        offset.try_into().ok()?,
        saved_bp.try_into().ok()?,
        undone.is_machine_frame,
    ))
}

/// The offset of the function's entry in `.pdata`, which is sorted.
fn function_at(image: Image, pc: usize) -> Option<usize> {
    let table = image.directory(Directory::Functions)?;
    let (mut low, mut high) = (0, table.len() / FUNCTION_BYTES);
    while low < high {
        let middle = low.midpoint(high);
        let entry = table.start + middle * FUNCTION_BYTES;
        if pc < image.follow(entry)? {
            high = middle;
        } else if pc >= image.follow(entry + 4)? {
            low = middle + 1;
        } else {
            return Some(entry);
        }
    }
    None
}

impl Undone {
    /// Applies the codes at `info`, for an address `progress` bytes into their function. Gives the entry that they are
    /// chained to, if any.
    fn undo(&mut self, image: Image, info: usize, progress: usize) -> Option<Option<usize>> {
        let [flags, prologue, count, frame] = image.bytes(info)?;
        matches!(flags & 7, 1 | 2).then_some(())?;
        let codes = || operations(image, info + 4, count.into());
        let has_run = |end: u8| progress >= prologue.into() || progress >= end.into();
        let lacks_frame_register = frame & 15 == 0
            || codes().any(|code| {
                code.is_some_and(|it| it.kind == SET_FRAME_REGISTER && !has_run(it.end))
            });
        // What saved registers are counted from.
        let frame = match frame & 15 {
            _ if lacks_frame_register => self.sp,
            RBP if self.saved_bp.is_none() => (Base::Bp, -16 * i64::from(frame >> 4)),
            _ => return None,
        };
        for code in codes() {
            let Operation {
                end,
                kind,
                register,
                operand,
            } = code?;
            match kind {
                _ if !has_run(end) => {}
                PUSH | SAVE | SAVE_FAR if register == RSP => return None,
                PUSH => {
                    self.saved_bp = (register == RBP).then_some(self.sp).or(self.saved_bp);
                    self.sp.1 += 8;
                }
                ALLOCATE_LARGE | ALLOCATE_SMALL => self.sp.1 += operand,
                SET_FRAME_REGISTER => self.sp = frame,
                SAVE | SAVE_FAR if register == RBP => {
                    self.saved_bp = Some((frame.0, frame.1 + operand))
                }
                MACHINE_FRAME => (self.sp.1, self.is_machine_frame) = (self.sp.1 + operand, true),
                _ => {}
            }
        }
        let after = info + 4 + 2 * usize::from(count).next_multiple_of(2);
        Some((flags & IS_CHAINED != 0).then_some(after))
    }
}

#[derive(Clone, Copy)]
struct Operation {
    /// Where in the prologue its instruction ends.
    end: u8,
    kind: u8,
    register: u8,
    /// In bytes.
    operand: i64,
}

/// Reads `count` slots, of which an operation takes up to three. The last is `None` if it cannot be read.
fn operations(image: Image, first: usize, count: usize) -> impl Iterator<Item = Option<Operation>> {
    let read = move |at: usize| {
        let [end, both] = image.bytes(at)?;
        let (kind, register) = (both & 15, both >> 4);
        let words = || {
            image
                .bytes(at + 2)
                .map(|it| 8 * i64::from(u16::from_le_bytes(it)))
        };
        let (slots, operand) = match kind {
            PUSH | SET_FRAME_REGISTER | EPILOGUE => (1, 0),
            ALLOCATE_SMALL => (1, 8 * i64::from(register + 1)),
            // The processor may have pushed an error code too.
            MACHINE_FRAME => (1, 8 * i64::from(register)),
            ALLOCATE_LARGE if register == 0 => (2, words()?),
            SAVE | SAVE_VECTOR => (2, words()?),
            ALLOCATE_LARGE | SAVE_FAR | SAVE_VECTOR_FAR => (3, image.u32(at + 2)?.into()),
            _ => return None,
        };
        Some((
            slots,
            Operation {
                end,
                kind,
                register,
                operand,
            },
        ))
    };
    let mut slot = 0;
    std::iter::from_fn(move || {
        let found = (slot < count).then(|| read(first + 2 * slot))?;
        slot += found.map_or(count, |(slots, _)| slots);
        Some(found.map(|(_, operation)| operation))
    })
}
