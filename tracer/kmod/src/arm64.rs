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

pub(super) const RESULT: Place = 0;
pub(super) const CALL_CLOBBERS: u64 = ((1 << 19) - 1) | 1 << 30;
/// Register 31 is the stack pointer as a base, and zero elsewhere.
const SP_OR_ZERO: u16 = 31;
const FRAME_POINTER: u16 = 29;
const NOP: [u8; 4] = [0x1f, 0x20, 0x03, 0xd5];
const NOTHING: [Effect; 2] = [Effect::None; 2];

pub(super) fn decode(
    module: &Module,
    range: &Range<Address>,
    slots: &mut Slots,
    out: &mut Vec<Instruction<Reference>>,
) {
    let decoder = InstDecoder::default();
    for (index, word) in module.bytes(range).chunks_exact(4).enumerate() {
        let address = range.start.plus(4 * index as i64);
        let reference = module.references(&(address..address.plus(4))).first();
        let reference = reference.map(|(_, reference)| reference);
        let is_padding = word == NOP;
        out.push(match decoder.decode(&mut U8Reader::new(word)) {
            Ok(decoded) => Instruction {
                address,
                effects: effects(&decoded, slots, reference.is_some()),
                flow: flow(module, &decoded, address, reference),
                is_padding,
                takes_probe: !is_padding && can_be_stepped(&decoded),
            },
            Err(_) => Instruction {
                address,
                is_padding,
                ..Instruction::synthetic(Flow::Next)
            },
        });
    }
}

/// The kernel refuses kprobes on traps, system instructions and exclusive accesses.
fn can_be_stepped(decoded: &Decoded) -> bool {
    use Opcode::*;
    !matches!(
        decoded.opcode,
        BRK | MSR | MRS | HINT | LDXR | LDAXR | STXR | STLXR | PRFM
    )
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
        (STR | STUR, ..) => copy(memory(second, slots), value(first)),
        (LDP | LDPSW | LDXP | LDAXP, ..) => return [forget(first), forget(second)],
        (ANDS | BICS | ADCS | SBCS, ..) => return [forget_flags, forget(first)],
        (CCMP | CCMN | MSR, ..) => forget_flags,
        (
            STP | STRB | STRH | STURB | STURH | STLR | STLRB | STLRH | TBZ | TBNZ | BR | BLR | RET,
            ..,
        ) => {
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
        B => Flow::Jump(direct()),
        BL => Flow::Call(instruction::target(module, direct())),
        BLR => Flow::Call(indirect()),
        // Compilers keep x16 and x17 for tail calls, since BTI lets only those land on a function.
        BR if matches!(decoded.operands[0], Arm::Register(_, 16 | 17)) => {
            Flow::TailCall(indirect())
        }
        BR => Flow::Switch,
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
