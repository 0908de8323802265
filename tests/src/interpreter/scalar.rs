//! Instructions on general registers.

use iced_x86::{ConditionCode, Instruction, Mnemonic, OpKind, Register};

use super::Effect;
use super::machine::{self, Address, Flags, Machine};
use crate::native::Native;

const RAX: usize = 0;
const RDX: usize = 2;
const DEFAULT_MODE: i64 = Native::DEFAULT_MODE as i64;

#[derive(Clone, Copy)]
enum Place {
    Register(usize),
    Memory(Address),
    Immediate(u64),
}

#[derive(Clone, Copy)]
struct Scalar {
    place: Place,
    bits: u32,
}

impl Scalar {
    fn of(instruction: &Instruction, operand: u32) -> Option<Self> {
        (operand < instruction.op_count()).then_some(())?;
        let (place, bytes) = match instruction.op_kind(operand) {
            OpKind::Register => {
                let register = instruction.op_register(operand);
                let high_byte = (Register::AH..=Register::BH).contains(&register);
                (register.is_gpr() && !high_byte).then_some(())?;
                (Place::Register(register.full_register().number()), register.size())
            }
            OpKind::Memory => {
                (Place::Memory(Address::of(instruction)?), instruction.memory_size().size())
            }
            _ => (Place::Immediate(instruction.try_immediate(operand).ok()?), 8),
        };
        (1..=8).contains(&bytes).then_some(Self { place, bits: 8 * bytes as u32 })
    }

    /// The value, extended by its sign.
    #[inline(always)]
    fn get(&self, machine: &Machine) -> i64 {
        self.wrap(match self.place {
            Place::Register(number) => machine.general[number] as i64,
            Place::Immediate(value) => value as i64,
            Place::Memory(address) => {
                let mut bytes = [0; 8];
                machine.load(address.resolve(machine), &mut bytes[..self.bits as usize / 8]);
                i64::from_le_bytes(bytes)
            }
        })
    }

    /// A 32-bit register clears its upper half, and a narrower one keeps the rest.
    #[inline(always)]
    fn set(&self, machine: &mut Machine, value: i64) {
        match self.place {
            Place::Register(number) => {
                let kept = if self.bits < 32 { !self.unsigned(-1) } else { 0 };
                machine.general[number] = machine.general[number] & kept | self.unsigned(value);
            }
            Place::Memory(address) => machine
                .store(address.resolve(machine), &value.to_le_bytes()[..self.bits as usize / 8]),
            Place::Immediate(_) => unreachable!("no instruction writes an immediate"),
        }
    }

    #[inline(always)]
    fn wrap(&self, value: i64) -> i64 {
        value << (64 - self.bits) >> (64 - self.bits)
    }

    #[inline(always)]
    fn unsigned(&self, value: i64) -> u64 {
        value as u64 & u64::MAX >> (64 - self.bits)
    }

    #[inline(always)]
    fn add(&self, left: i64, right: i64) -> (i64, Flags) {
        let sum = self.wrap(left.wrapping_add(right));
        (sum, flags(sum, (sum as u64) < left as u64, (left ^ sum) & (right ^ sum) < 0))
    }

    #[inline(always)]
    fn subtract(&self, left: i64, right: i64) -> (i64, Flags) {
        let rest = self.wrap(left.wrapping_sub(right));
        (rest, flags(rest, (left as u64) < right as u64, (left ^ right) & (left ^ rest) < 0))
    }

    fn multiply(&self, left: i64, right: i64) -> (i64, Flags) {
        let product = self.wrap(left.wrapping_mul(right));
        let overflow = Some(i128::from(product) != i128::from(left) * i128::from(right));
        (product, Flags { carry: overflow, overflow, ..Flags::default() })
    }
}

#[inline(always)]
fn flags(result: i64, carry: bool, overflow: bool) -> Flags {
    let (zero, sign) = (Some(result == 0), Some(result < 0));
    Flags { carry: Some(carry), zero, sign, overflow: Some(overflow) }
}

fn logical(result: i64) -> (i64, Flags) {
    (result, flags(result, false, false))
}

pub fn effect(instruction: &Instruction) -> Option<Effect> {
    use Mnemonic::*;
    let [first, second, third] = [0, 1, 2].map(|operand| Scalar::of(instruction, operand));
    let step = |change: i64| {
        let target = first?;
        Some(Box::new(move |machine: &mut Machine| {
            let (result, flags) = target.add(target.get(machine), change);
            machine.flags = Flags { carry: machine.flags.carry, ..flags };
            target.set(machine, result);
        }) as Effect)
    };
    Some(match instruction.mnemonic() {
        Nop | Endbr64 | Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchnta | Prefetchw | Sfence => {
            Box::new(|_| {})
        }
        Stmxcsr => {
            let target = first?;
            Box::new(move |machine| target.set(machine, DEFAULT_MODE))
        }
        Ldmxcsr => {
            let source = first?;
            Box::new(move |machine| {
                assert_eq!(source.get(machine), DEFAULT_MODE, "only the default mode is modelled");
            })
        }
        Mov | Movsx | Movsxd => assign(first?, second?, |_, value| value),
        Movzx => assign(first?, second?, |source, value| source.unsigned(value) as i64),
        Not => assign(first?, first?, |_, value| !value),
        Lea => {
            let (target, address) = (first?, Address::of(instruction)?);
            Box::new(move |machine| target.set(machine, address.resolve(machine) as i64))
        }
        Add => binary(first, first?, second?, Scalar::add),
        Sub => binary(first, first?, second?, Scalar::subtract),
        Cmp => binary(None, first?, second?, Scalar::subtract),
        Neg => binary(first, first?, first?, |size, value, _| size.subtract(0, value)),
        And => binary(first, first?, second?, |_, left, right| logical(left & right)),
        Test => binary(None, first?, second?, |_, left, right| logical(left & right)),
        Or => binary(first, first?, second?, |_, left, right| logical(left | right)),
        Xor => binary(first, first?, second?, |_, left, right| logical(left ^ right)),
        Imul if second.is_none() => multiply_wide(first.filter(|factor| factor.bits == 64)?),
        Mul => multiply_unsigned(first.filter(|factor| factor.bits == 64)?),
        Imul => binary(first, second?, third.or(first)?, Scalar::multiply),
        Inc => step(1)?,
        Dec => step(-1)?,
        Shl => shift(first?, second?, |_, value, count| value << count),
        Shr => shift(first?, second?, |size, value, count| (size.unsigned(value) >> count) as i64),
        Sar => shift(first?, second?, |_, value, count| value >> count),
        Cqo => {
            Box::new(|machine| machine.general[RDX] = (machine.general[RAX] as i64 >> 63) as u64)
        }
        Idiv => divide(first.filter(|divisor| divisor.bits == 64)?),
        Push => {
            let source = first.filter(|source| source.bits == 64)?;
            Box::new(move |machine| machine.push(source.get(machine) as u64))
        }
        Pop => {
            let target = first.filter(|target| target.bits == 64)?;
            Box::new(move |machine| {
                let value = machine.pop();
                target.set(machine, value as i64);
            })
        }
        // Among instructions with two scalar operands, only `cmov` has a condition.
        _ if instruction.condition_code() != ConditionCode::None && third.is_none() => {
            let (target, source, holds) = (first?, second?, machine::condition(instruction)?);
            Box::new(move |machine| {
                let (old, new) = (target.get(machine), source.get(machine));
                target.set(machine, if holds(&machine.flags) { new } else { old });
            })
        }
        _ => return None,
    })
}

fn assign(target: Scalar, source: Scalar, convert: fn(&Scalar, i64) -> i64) -> Effect {
    Box::new(move |machine| target.set(machine, convert(&source, source.get(machine))))
}

fn binary(
    target: Option<Scalar>,
    left: Scalar,
    right: Scalar,
    operation: impl Fn(&Scalar, i64, i64) -> (i64, Flags) + Send + Sync + 'static,
) -> Effect {
    Box::new(move |machine| {
        let (result, flags) = operation(&left, left.get(machine), left.wrap(right.get(machine)));
        machine.flags = flags;
        if let Some(target) = &target {
            target.set(machine, result);
        }
    })
}

/// Carry and overflow count as undefined, which is stricter than the architecture.
fn shift(target: Scalar, count: Scalar, operation: fn(&Scalar, i64, i64) -> i64) -> Effect {
    Box::new(move |machine| {
        let count = count.get(machine) & if target.bits == 64 { 63 } else { 31 };
        let result = target.wrap(operation(&target, target.get(machine), count));
        if count != 0 {
            machine.flags = Flags { carry: None, overflow: None, ..logical(result).1 };
        }
        target.set(machine, result);
    })
}

fn multiply_wide(factor: Scalar) -> Effect {
    Box::new(move |machine| {
        let (left, right) = (machine.general[RAX] as i64, factor.get(machine));
        let (low, flags) = factor.multiply(left, right);
        machine.general[RAX] = low as u64;
        machine.general[RDX] = ((i128::from(left) * i128::from(right)) >> 64) as u64;
        machine.flags = flags;
    })
}

fn multiply_unsigned(factor: Scalar) -> Effect {
    Box::new(move |machine| {
        let product = u128::from(machine.general[RAX]) * u128::from(factor.get(machine) as u64);
        (machine.general[RAX], machine.general[RDX]) = (product as u64, (product >> 64) as u64);
        let overflow = Some(product >> 64 != 0);
        machine.flags = Flags { carry: overflow, overflow, ..Flags::default() };
    })
}

fn divide(divisor: Scalar) -> Effect {
    Box::new(move |machine| {
        let dividend = i128::from(machine.general[RDX]) << 64 | i128::from(machine.general[RAX]);
        let divisor = i128::from(divisor.get(machine));
        let quotient = i64::try_from(dividend / divisor).expect("a quotient fits in 64 bits");
        machine.general[RAX] = quotient as u64;
        machine.general[RDX] = (dividend % divisor) as u64;
        machine.flags = Flags::default();
    })
}
