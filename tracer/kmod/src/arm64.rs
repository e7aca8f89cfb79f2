//! Decodes arm64 code.

use std::ops::Range;

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{
    InstDecoder, Instruction as Decoded, Opcode, Operand as Arm, SizeCode,
};

use super::{
    instruction::{self, Condition, Effect, Flow, Instruction, Operand, Place, Slots, Target},
    module::{Address, Module, Reference},
};

type Word = [u8; 4];

pub(super) const RESULT: Place = 0;
pub(super) const CALL_CLOBBERS: u64 = ((1 << 19) - 1) | 1 << 30;
/// Register 31 is the stack pointer as a base, and zero elsewhere.
const SP_OR_ZERO: u16 = 31;
const FRAME_POINTER: u16 = 29;
const NOP: Word = 0xd503_201f_u32.to_le_bytes();
const BTI_C: Word = 0xd503_245f_u32.to_le_bytes();
const TRACING_HOOKS: &str = "__patchable_function_entries";
const NOTHING: [Effect; 2] = [Effect::None; 2];

pub(super) fn decode(
    module: &Module,
    range: &Range<Address>,
    slots: &mut Slots,
    out: &mut Vec<Instruction<Reference>>,
) {
    let (decoder, first) = (InstDecoder::default(), out.len());
    let words = module.bytes(range).as_chunks::<4>().0;
    let allows_probes = has_tracing_hook(module, words);
    for (index, word) in words.iter().enumerate() {
        let address = range.start.plus(4 * index as i64);
        let reference = module.references(&(address..address.plus(4))).first();
        let reference = reference.map(|(_, reference)| reference);
        let is_padding = *word == NOP;
        out.push(match decoder.decode(&mut U8Reader::new(word)) {
            Ok(decoded) => Instruction {
                address,
                effects: effects(&decoded, slots, reference.is_some()),
                flow: flow(module, &decoded, address, reference, &words[..index]),
                is_padding,
                moves_stack: true,
                takes_probe: allows_probes && !is_padding && can_be_stepped(&decoded),
            },
            Err(_) => Instruction {
                address,
                is_padding,
                moves_stack: true,
                ..Instruction::synthetic(Flow::Next)
            },
        });
    }
    forget_borrowed_flags(&mut out[first..], words);
}

/// The kernel refuses kprobe events in a function that lacks the NOPs which ftrace patches.
fn has_tracing_hook(module: &Module, words: &[Word]) -> bool {
    let code = words.strip_prefix(&[BTI_C]).unwrap_or(words);
    code.starts_with(&[NOP, NOP]) || module.section_bytes(TRACING_HOOKS).is_none()
}

/// `cbz` and its kin are lifted as comparisons, but leave the real flags for a later instruction.
fn forget_borrowed_flags(instructions: &mut [Instruction<Reference>], words: &[Word]) {
    let mut are_borrowed = false;
    for (instruction, word) in instructions.iter_mut().zip(words) {
        let tests_a_register = u32::from_le_bytes(*word) & 0x7c00_0000 == 0x3400_0000;
        match (&mut instruction.effects[0], &mut instruction.flow) {
            (Effect::Compare { .. }, _) => are_borrowed = tests_a_register,
            (Effect::CompareIf { condition, .. }, _) if are_borrowed => {
                (*condition, are_borrowed) = (Condition::Unknown, false);
            }
            (Effect::Select { condition, .. }, _) | (_, Flow::Branch(condition, _))
                if are_borrowed =>
            {
                *condition = Condition::Unknown;
            }
            (_, Flow::Next | Flow::Branch(..)) => {}
            _ => are_borrowed = false,
        }
    }
}

/// The kernel refuses kprobes on traps, system instructions and exclusive accesses.
fn can_be_stepped(decoded: &Decoded) -> bool {
    use Opcode::*;
    let is_system = matches!(
        decoded.opcode,
        BRK | UDF | HVC | SMC | MSR | MRS | HINT | PRFM
    );
    // It takes every load-acquire and store-release for one end of an exclusive sequence.
    let is_exclusive = matches!(
        decoded.opcode,
        LDXR | LDXRB
            | LDXRH
            | LDXP
            | LDAXR
            | LDAXRB
            | LDAXRH
            | LDAXP
            | LDAR
            | LDARB
            | LDARH
            | STXR
            | STXRB
            | STXRH
            | STXP
            | STLXR
            | STLXRB
            | STLXRH
            | STLXP
            | STLR
            | STLRB
            | STLRH
            | CAS(_)
            | CASB(_)
            | CASH(_)
            | CASP(_)
    );
    !is_system && !is_exclusive
}

fn value(operand: Arm) -> Operand {
    match operand {
        Arm::Register(_, SP_OR_ZERO) | Arm::RegShift(_, _, _, SP_OR_ZERO) => Operand::Constant(0),
        Arm::RegisterOrSP(_, SP_OR_ZERO) => Operand::Unknown,
        Arm::Register(_, n) | Arm::RegisterOrSP(_, n) | Arm::RegShift(_, 0, _, n) => {
            Operand::Place(n as Place)
        }
        Arm::Immediate(n) => Operand::Constant(n.into()),
        Arm::Imm64(n) => Operand::Constant(n as i64),
        Arm::ImmShift(n, shift) => Operand::Constant(i64::from(n) << shift),
        _ => Operand::Unknown,
    }
}

fn width(operand: Arm) -> u8 {
    match operand {
        Arm::Register(SizeCode::W, _) | Arm::RegisterOrSP(SizeCode::W, _) => 4,
        _ => 8,
    }
}

fn memory(operand: Arm, slots: &mut Slots) -> Operand {
    match operand {
        Arm::RegPreIndex(base @ (SP_OR_ZERO | FRAME_POINTER), offset, false) => slots
            .place(base as u8, offset.into())
            .map_or(Operand::Unknown, Operand::Place),
        Arm::RegPreIndex(base, offset, false) => Operand::Field {
            base: base as Place,
            offset: offset.into(),
        },
        _ => Operand::Unknown,
    }
}

/// What storing `from` does, `after` bytes beyond the address `to`.
fn store(to: Arm, after: i32, from: Operand, slots: &mut Slots) -> Effect {
    let Arm::RegPreIndex(base @ (SP_OR_ZERO | FRAME_POINTER), offset, false) = to else {
        return Effect::None;
    };
    let (base, offset) = (base as u8, i64::from(offset + after));
    // Only slots that could hold a result are worth one of the few places.
    if from == Operand::Constant(0) && !slots.has(base, offset) {
        return Effect::None;
    }
    let slot = slots.place(base, offset);
    slot.map_or(Effect::None, |to| Effect::Copy { to, from })
}

/// Two numbers whose comparison satisfies the same conditions as these NZCV flags.
fn comparison_giving(flags: u32) -> [i16; 2] {
    let [negative, zero, carry, overflow] = [8, 4, 2, 1].map(|bit| flags & bit != 0);
    match (zero, carry, negative != overflow) {
        (true, ..) => [0, 0],
        (_, true, true) => [-1, 0],
        (_, true, false) => [1, 0],
        (_, false, true) => [0, 1],
        (_, false, false) => [0, -1],
    }
}

fn map_constant(operand: Operand, change: fn(i64) -> i64) -> Operand {
    match operand {
        Operand::Constant(n) => Operand::Constant(change(n)),
        _ => Operand::Unknown,
    }
}

fn effects(decoded: &Decoded, slots: &mut Slots, relocated: bool) -> [Effect; 2] {
    use Opcode::*;
    let [first, second, third, fourth] = decoded.operands;
    let zero = Operand::Constant(0);
    let copy = |to, from| match to {
        Operand::Place(to) => Effect::Copy { to, from },
        _ => Effect::None,
    };
    let compare = |left: Arm, right, bytes| Effect::Compare {
        left: value(left),
        right,
        bytes,
    };
    let select = |otherwise| match (value(first), fourth) {
        (Operand::Place(to), Arm::ConditionCode(code)) => Effect::Select {
            to,
            condition: condition(code),
            then: value(second),
            otherwise,
        },
        _ => Effect::None,
    };
    let compare_if = |right, flags| Effect::CompareIf {
        condition: match fourth {
            Arm::ConditionCode(code) => condition(code),
            _ => Condition::Unknown,
        },
        left: value(first),
        right,
        bytes: width(first),
        otherwise: comparison_giving(flags),
    };
    let forget = |operand| copy(value(operand), Operand::Unknown);
    let forget_flags = Effect::Clobber {
        places: 0,
        flags: true,
    };
    let only = match (decoded.opcode, second, third) {
        (MOVZ, ..) => copy(value(first), value(second)),
        (MOVN, ..) => copy(value(first), map_constant(value(second), |n| !n)),
        (ORR, ..) if value(second) == zero => copy(value(first), value(third)),
        (SBFM, _, Arm::Immediate(0)) if fourth == Arm::Immediate(31) => {
            copy(value(first), value(second))
        }
        (SUBS, ..) => return [compare(second, value(third), width(second)), forget(first)],
        (ADDS, ..) => {
            let negated = map_constant(value(third), i64::wrapping_neg);
            return [compare(second, negated, width(second)), forget(first)];
        }
        (CBZ | CBNZ, ..) => compare(first, zero, width(first)),
        (TBZ | TBNZ, Arm::Imm16(31 | 63), _) => compare(first, zero, width(first)),
        (CSEL, ..) => select(value(third)),
        (CSINC, ..) => select(map_constant(value(third), |n| n + 1)),
        (CSINV, ..) => select(map_constant(value(third), |n| !n)),
        (LDR | LDUR | LDRSW | LDURSW, ..) if !relocated => {
            copy(value(first), memory(second, slots))
        }
        (STR | STUR, ..) => store(second, 0, value(first), slots),
        (STP, ..) => {
            // Most pairs are saved registers, which would use up the slots.
            let overwrite = |slots: &mut Slots, after, from| match third {
                Arm::RegPreIndex(base, offset, false)
                    if slots.has(base as u8, i64::from(offset + after)) =>
                {
                    store(third, after, from, slots)
                }
                _ => Effect::None,
            };
            let next = width(first).into();
            return [
                overwrite(slots, 0, value(first)),
                overwrite(slots, next, value(second)),
            ];
        }
        (LDP | LDPSW | LDXP | LDAXP, ..) => return [forget(first), forget(second)],
        (ANDS | BICS | ADCS | SBCS, ..) => return [forget_flags, forget(first)],
        (CCMP, _, Arm::Immediate(flags)) => compare_if(value(second), flags),
        (CCMN, _, Arm::Immediate(flags)) => {
            compare_if(map_constant(value(second), i64::wrapping_neg), flags)
        }
        // Atomics give the old value in their second register.
        (SWP(_) | LDADD(_) | LDCLR(_) | LDSET(_) | LDEOR(_), ..) => forget(second),
        (STRB | STRH | STURB | STURH | STLR | STLRB | STLRH | TBZ | TBNZ | BR | BLR | RET, ..) => {
            return NOTHING;
        }
        _ => forget(first),
    };
    [only, Effect::None]
}

fn flow(
    module: &Module,
    decoded: &Decoded,
    at: Address,
    reference: Option<&Reference>,
    before: &[Word],
) -> Flow<Reference> {
    use Opcode::*;
    let direct = || {
        let offset = decoded.operands.iter().find_map(|operand| match operand {
            Arm::PCOffset(offset) => Some(*offset),
            _ => None,
        });
        reference
            .cloned()
            .unwrap_or(Reference::Local(at.plus(offset.unwrap_or(0))))
    };
    let indirect = || Target::Indirect(value(decoded.operands[0]));
    let tests_sign = matches!(decoded.operands[1], Arm::Imm16(31 | 63));
    match decoded.opcode {
        // An alternative or a static key, which the kernel may turn into a NOP. Atomics start so.
        B if module.is_patched(at) => Flow::Branch(Condition::Unknown, direct()),
        B => Flow::Jump(direct()),
        BL => Flow::Call(instruction::target(module, direct())),
        BLR => Flow::Call(indirect()),
        BR if adds_to(value(decoded.operands[0]), before) => Flow::Switch,
        BR => Flow::TailCall(indirect()),
        RET | RETAA | RETAB => Flow::Return,
        Bcc(code) => Flow::Branch(condition(code), direct()),
        CBZ => Flow::Branch(Condition::Equal, direct()),
        CBNZ => Flow::Branch(Condition::NotEqual, direct()),
        TBZ if tests_sign => Flow::Branch(Condition::GreaterOrEqual, direct()),
        TBNZ if tests_sign => Flow::Branch(Condition::Less, direct()),
        TBZ | TBNZ => Flow::Branch(Condition::Unknown, direct()),
        _ => Flow::Next,
    }
}

/// Whether one of the last few instructions adds two registers into `target`, as a jump table does.
fn adds_to(target: Operand, before: &[Word]) -> bool {
    let recent = before.iter().rev().take(8);
    let mut words = recent.map(|word| u32::from_le_bytes(*word));
    words.any(|word| word >> 24 == 0x8b && target == Operand::Place((word & 31) as Place))
}

fn condition(code: u8) -> Condition {
    match code {
        0 => Condition::Equal,
        1 => Condition::NotEqual,
        2 => Condition::AboveOrEqual,
        3 => Condition::Below,
        4 | 11 => Condition::Less,
        5 | 10 => Condition::GreaterOrEqual,
        8 => Condition::Above,
        9 => Condition::BelowOrEqual,
        12 => Condition::Greater,
        13 => Condition::LessOrEqual,
        _ => Condition::Unknown,
    }
}
