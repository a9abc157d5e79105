//! Reads `.eh_frame` in place, without locking or allocating. Its rows take kilobytes, so they lie on a spare stack.

use super::{memory::StackMemory, rules::Rule};
use crate::platform::linux::{cpu::Registers, loader::Object, shelter::on_spare_stack};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EhFrameOffset, Encoding, EndianSlice,
    EvaluationResult, EvaluationStorage, Expression, FrameDescriptionEntry, LittleEndian, Piece,
    Register, RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection,
    UnwindTableRow, Value, X86_64,
};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Room on the stack for what gimli would keep on the heap.
struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); 20];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

impl<'a> EvaluationStorage<Bytes<'a>> for OnStack {
    type Stack = [Value; 8];
    type ExpressionStack = [(Bytes<'a>, Bytes<'a>); 1];
    type Result = [Piece<Bytes<'a>>; 1];
}

/// What the tables say about one address, for the registers that we follow.
struct Row<'a> {
    section: EhFrame<Bytes<'a>>,
    encoding: Encoding,
    cfa: CfaRule<usize>,
    return_address: Option<RegisterRule<usize>>,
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
        let section = EhFrame::new(object.bytes_from(start)?, LittleEndian);
        let entry = header
            .table()?
            .fde_for_address(&section, &bases, address, EhFrame::cie_from_offset)
            .ok()?;
        Self::in_entry(section, &bases, &entry, address)
    }

    fn in_entry(
        section: EhFrame<Bytes<'a>>,
        bases: &BaseAddresses,
        entry: &FrameDescriptionEntry<Bytes<'a>>,
        address: u64,
    ) -> Option<Self> {
        let mut context = UnwindContext::<usize, OnStack>::new_in();
        let row = entry
            .unwind_info_for_address(&section, bases, &mut context, address)
            .ok()?;
        Some(Self {
            section,
            encoding: entry.cie().encoding(),
            cfa: row.cfa().clone(),
            return_address: row.register(X86_64::RA),
            bp: row.register(X86_64::RBP),
            is_signal_frame: entry.is_signal_trampoline(),
        })
    }

    fn rule(&self) -> Option<Rule> {
        match (&self.return_address, &self.cfa) {
            (None | Some(RegisterRule::Undefined), _) => Some(Rule::OUTERMOST),
            (Some(RegisterRule::Offset(-8)), &CfaRule::RegisterAndOffset { register, offset })
                if matches!(register, X86_64::RSP | X86_64::RBP) && !self.is_signal_frame =>
            {
                let saved_bp = match self.bp {
                    None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => 0,
                    Some(RegisterRule::Offset(offset)) => offset.checked_neg()?,
                    Some(_) => return None,
                };
                Rule::regular(register == X86_64::RBP, offset, saved_bp)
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
            X86_64::RSP => Some(self.registers.sp),
            X86_64::RBP => Some(self.registers.bp),
            // Only the stubs that call into libraries ask, and they are only ever interrupted, never returned to.
            X86_64::RA => Some(self.registers.pc - 1),
            _ => None,
        }
    }
}

pub(super) fn rule_at(pc: u64) -> Rule {
    let address = pc.wrapping_sub(1);
    on_spare_stack(|| match Row::at(&Object::at(address)?, address) {
        Some(row) => row.rule(),
        None => Some(Rule::without_table()),
    })
    .unwrap_or(Rule::IRREGULAR)
}

/// Steps out of a frame that no [`Rule`] describes: a signal's, or one with a DWARF expression.
pub(super) fn step(registers: Registers, memory: &mut StackMemory) -> Option<Registers> {
    on_spare_stack(|| {
        let address = registers.pc.checked_sub(1)?;
        let object = Object::at(address)?;
        step_by_row(&Row::at(&object, address)?, registers, &mut |address| {
            memory.read(address)
        })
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
        let section = EhFrame::new(&self.bytes, LittleEndian);
        let entry = section
            .fde_from_offset(&bases, EhFrameOffset(self.own_at), EhFrame::cie_from_offset)
            .ok()?;
        Row::in_entry(section, &bases, &entry, pc.checked_sub(1)?)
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
    let pc = row.restore(row.return_address.as_ref()?, cfa, frame)?;
    let bp = row
        .bp
        .as_ref()
        .and_then(|rule| row.restore(rule, cfa, frame))
        .unwrap_or(registers.bp);
    // A signal returns to the interrupted instruction itself, not to the one after a call.
    Some(Registers {
        pc: pc.wrapping_add(row.is_signal_frame.into()),
        sp: cfa,
        bp,
    })
}
