//! Reads `.eh_frame` in place, without locking or allocating. Its rows take kilobytes, so they lie on a spare stack.

use super::{memory::StackMemory, rules::Rule};
use crate::platform::linux::{
    cpu::{self, DWARF_BP, DWARF_RETURN, DWARF_SP, HAS_LINK_REGISTER, Registers},
    loader::Object,
    shelter::on_spare_stack,
};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EhFrameOffset, Encoding, EndianSlice,
    EvaluationResult, EvaluationStorage, Expression, LittleEndian, Piece, Register, RegisterRule,
    UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow, Value,
};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Room on the stack for what gimli would keep on the heap.
struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); cpu::DWARF_COLUMNS];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

impl<'a> EvaluationStorage<Bytes<'a>> for OnStack {
    type Stack = [Value; 8];
    type ExpressionStack = [(Bytes<'a>, Bytes<'a>); 1];
    type Result = [Piece<Bytes<'a>>; 1];
}

fn section_of(bytes: &[u8]) -> EhFrame<Bytes<'_>> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_vendor(cpu::DWARF_VENDOR);
    section
}

/// A copy of an entry that functions share, without the letters for Arm's second key and for its tagged stacks. gimli
/// refuses those, and they change no step. `None` if it has neither.
fn without_arms_letters<'a>(entry: &[u8], spare: &'a mut [u8; 64]) -> Option<&'a [u8]> {
    const LETTERS_AT: usize = 9;
    let entry = entry.get(..4 + u32::from_le_bytes(*entry.first_chunk()?) as usize)?;
    let letters = LETTERS_AT
        ..LETTERS_AT
            + entry
                .get(LETTERS_AT..)?
                .iter()
                .position(|&letter| letter == 0)?;
    let is_kept = |&(at, byte): &(usize, &u8)| !(letters.contains(&at) && b"BG".contains(byte));
    let kept = entry.iter().enumerate().filter(is_kept);
    // The zeros that fill it up are instructions that do nothing.
    let length = spare
        .iter_mut()
        .zip(kept)
        .map(|(place, (_, byte))| *place = *byte)
        .count();
    spare.get(..entry.len()).filter(|_| length < entry.len())
}

/// What the tables say about one address, for the registers that we follow.
struct Row<'a> {
    section: EhFrame<Bytes<'a>>,
    encoding: Encoding,
    cfa: CfaRule<usize>,
    return_address: RegisterRule<usize>,
    bp: Option<RegisterRule<usize>>,
    is_signal_frame: bool,
}

impl<'a> Row<'a> {
    fn at(object: &'a Object, address: u64) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(object.eh_frame_hdr());
        let header = EhFrameHdr::new(object.bytes_from(object.eh_frame_hdr())?, LittleEndian)
            .parse(&bases, 8)
            .ok()?;
        let start = header.eh_frame_ptr().direct().ok()?;
        let bases = bases.set_eh_frame(start);
        let table = header.table()?;
        let entry = table
            .pointer_to_offset(table.lookup(address, &bases).ok()?)
            .ok()?;
        Self::in_entry(object.bytes_from(start)?, &bases, entry, address)
    }

    fn in_entry(
        bytes: &'a [u8],
        bases: &BaseAddresses,
        entry: EhFrameOffset,
        address: u64,
    ) -> Option<Self> {
        let (section, mut spare) = (section_of(bytes), [0; 64]);
        let partial = section.partial_fde_from_offset(bases, entry).ok()?;
        let common = bytes.get(partial.cie_offset().0..)?;
        let common = match without_arms_letters(common, &mut spare) {
            Some(copy) => section_of(copy).cie_from_offset(bases, EhFrameOffset(0)),
            None => section.cie_from_offset(bases, partial.cie_offset()),
        };
        let entry = section
            .fde_from_offset(bases, entry, |_, _, _| common.clone())
            .ok()?;
        entry.contains(address).then_some(())?;
        let mut context = UnwindContext::<usize, OnStack>::new_in();
        let row = entry
            .unwind_info_for_address(&section, bases, &mut context, address)
            .ok()?;
        Some(Self {
            section,
            encoding: entry.cie().encoding(),
            cfa: row.cfa().clone(),
            return_address: row
                .register(entry.cie().return_address_register())
                .unwrap_or(match HAS_LINK_REGISTER {
                    true => RegisterRule::SameValue,
                    false => RegisterRule::Undefined,
                }),
            bp: row.register(DWARF_BP),
            is_signal_frame: entry.is_signal_trampoline(),
        })
    }

    fn rule(&self) -> Option<Rule> {
        match (&self.return_address, &self.cfa) {
            (RegisterRule::Undefined, _) => Some(Rule::OUTERMOST),
            (
                RegisterRule::Offset(saved_return),
                &CfaRule::RegisterAndOffset { register, offset },
            ) if matches!(register, DWARF_SP | DWARF_BP) && !self.is_signal_frame => {
                let saved_bp = match self.bp {
                    None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => 0,
                    Some(RegisterRule::Offset(offset)) => offset.checked_neg()?,
                    Some(_) => return None,
                };
                Rule::regular(
                    register == DWARF_BP,
                    offset,
                    saved_return.checked_neg()?,
                    saved_bp,
                )
            }
            _ => None,
        }
    }

    fn evaluate(
        &self,
        expression: UnwindExpression<usize>,
        cfa: Option<u64>,
        frame: &mut Frame<'_>,
    ) -> Option<u64> {
        let Expression(bytes) = expression.get(&self.section).ok()?;
        let mut evaluation = gimli::Evaluation::<_, OnStack>::new_in(bytes, self.encoding);
        evaluation.set_max_iterations(64);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => {
                    return evaluation.value_result()?.to_u64(u64::MAX).ok();
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(frame.register(register)?))
                }
                EvaluationResult::RequiresMemory {
                    address, size: 8, ..
                } => evaluation.resume_with_memory(Value::Generic((frame.read)(address)?)),
                _ => return None,
            };
        }
    }

    fn restore(&self, rule: &RegisterRule<usize>, cfa: u64, frame: &mut Frame<'_>) -> Option<u64> {
        let address = match *rule {
            RegisterRule::Offset(offset) => cfa.wrapping_add_signed(offset),
            RegisterRule::Expression(expression) => self.evaluate(expression, Some(cfa), frame)?,
            RegisterRule::ValOffset(offset) => return Some(cfa.wrapping_add_signed(offset)),
            RegisterRule::ValExpression(expression) => {
                return self.evaluate(expression, Some(cfa), frame);
            }
            RegisterRule::Register(register) => return frame.register(register),
            _ => return None,
        };
        (frame.read)(address)
    }
}

struct Frame<'a> {
    registers: Registers,
    read: &'a mut dyn FnMut(u64) -> Option<u64>,
}

impl Frame<'_> {
    fn register(&self, register: Register) -> Option<u64> {
        match register {
            DWARF_SP => Some(self.registers.sp),
            DWARF_BP => Some(self.registers.bp),
            DWARF_RETURN if HAS_LINK_REGISTER => self.registers.link.get(),
            // Only the stubs that call into libraries ask, and they are only ever interrupted, never returned to.
            DWARF_RETURN => Some(self.registers.pc - 1),
            _ => None,
        }
    }
}

pub(super) fn rule_at(pc: u64) -> Rule {
    let address = pc.wrapping_sub(1);
    on_spare_stack(|| {
        let object = Object::at(address)?;
        let word = &mut |at| {
            let bytes = object.bytes_from(at)?.iter().take(8);
            Some(bytes.rfold(0, |word, &byte| word << 8 | u64::from(byte)))
        };
        if Registers::of_caller(pc, 0, 0).ends_handler(word) {
            return None;
        }
        match Row::at(&object, address) {
            Some(row) => row.rule(),
            None => super::rule_from_code(pc, word).or(Some(Rule::without_table())),
        }
    })
    .unwrap_or(Rule::IRREGULAR)
}

/// Steps out of a frame that no [`Rule`] describes: a signal's, one with a DWARF expression, or one that has yet to save
/// its link register.
pub(super) fn step(registers: Registers, memory: &mut StackMemory) -> Option<Registers> {
    on_spare_stack(|| {
        let (address, read) = (registers.pc.checked_sub(1)?, &mut |address| {
            memory.read(address)
        });
        let object = Object::at(address);
        match object.as_ref().and_then(|object| Row::at(object, address)) {
            // Arm's tables of a signal's frame leave the link register out.
            Some(row) if !(row.is_signal_frame && HAS_LINK_REGISTER) => {
                step_by_row(&row, registers, read)
            }
            _ => (registers.before_signal(read))
                .or_else(|| object.as_ref().and(registers.before_leaf())),
        }
    })
}

/// One function's entry, copied from an object that need not be loaded here, behind the entry that it shares with others.
pub(crate) struct CopiedEntry {
    bytes: Vec<u8>,
    own_at: usize,
    /// Where the function's entry lies in its process.
    address: u64,
}

impl CopiedEntry {
    pub fn new(mut common: Vec<u8>, own: &[u8], address: u64) -> Option<Self> {
        let own_at = common.len();
        common.extend(own);
        // The second field is the distance back to the common entry.
        *common.get_mut(own_at + 4..)?.first_chunk_mut()? = (own_at as u32 + 4).to_le_bytes();
        Some(Self {
            bytes: common,
            own_at,
            address,
        })
    }

    fn row(&self, pc: u64) -> Option<Row<'_>> {
        let bases =
            BaseAddresses::default().set_eh_frame(self.address.wrapping_sub(self.own_at as u64));
        Row::in_entry(
            &self.bytes,
            &bases,
            EhFrameOffset(self.own_at),
            pc.checked_sub(1)?,
        )
    }

    /// `None` if the address is not in the function.
    pub fn rule_at(&self, pc: u64) -> Option<Rule> {
        Some(self.row(pc)?.rule().unwrap_or(Rule::IRREGULAR))
    }

    pub fn step(
        &self,
        registers: Registers,
        read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Option<Registers> {
        step_by_row(&self.row(registers.pc)?, registers, read)
    }
}

fn step_by_row(
    row: &Row<'_>,
    registers: Registers,
    read: &mut dyn FnMut(u64) -> Option<u64>,
) -> Option<Registers> {
    let frame = &mut Frame { registers, read };
    let cfa = match row.cfa {
        CfaRule::RegisterAndOffset { register, offset } => {
            frame.register(register)?.wrapping_add_signed(offset)
        }
        CfaRule::Expression(expression) => row.evaluate(expression, None, frame)?,
    };
    let pc = match row.return_address {
        RegisterRule::SameValue => registers.link.get(),
        ref rule => row.restore(rule, cfa, frame),
    }?;
    let bp = row
        .bp
        .as_ref()
        .and_then(|rule| row.restore(rule, cfa, frame))
        .unwrap_or(registers.bp);
    // A signal returns to the interrupted instruction itself, not to the one after a call.
    Some(Registers::of_caller(
        pc.wrapping_add(row.is_signal_frame.into()),
        cfa,
        bp,
    ))
}
