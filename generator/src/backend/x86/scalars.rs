//! Integer arithmetic and jumps.

use iced_x86::Code::*;

use super::body::X86;
use super::code::{self, RAX, RCX, RDX, slot};
use super::encode::Address;
use super::encode::Encoded::{self, Byte, R64, Target};
use crate::backend::interface::{Cache, Condition, Label, Scalar, Scalars};
use crate::backend::registers::{Memory, Pointer, Term};

const RESULT: Encoded = R64(RAX);
const SECOND: Encoded = R64(RCX);

fn number(scalar: Scalar) -> u8 {
    match scalar {
        Scalar::Result => RAX,
        Scalar::Second => RCX,
        Scalar::Pointer(pointer) => pointer.number(),
    }
}

fn word_at(base: u8) -> Encoded {
    Encoded::Memory(Address { base, offset: 0 })
}

impl Scalars for X86 {
    fn pointer(&mut self) -> Pointer {
        Pointer(self.pointers.take())
    }

    fn frame(&self, offset: i64) -> Memory {
        code::frame(offset)
    }

    fn variable(&self, variable: usize) -> Memory {
        code::variable(variable)
    }

    fn set_linear(&mut self, to: Scalar, terms: &[Term], offset: i64) {
        match terms.split_first() {
            None => self.code.set_constant(number(to), offset),
            Some((&first, rest)) => {
                self.code.set_product(number(to), first);
                self.add_linear(to, rest, offset);
            }
        }
    }

    fn add_linear(&mut self, to: Scalar, terms: &[Term], offset: i64) {
        let sum = R64(number(to));
        for &term in terms {
            match term.factor {
                1 => self.code.encode(Add_r64_rm64, &[sum, slot(term.variable)]),
                -1 => self.code.encode(Sub_r64_rm64, &[sum, slot(term.variable)]),
                _ => {
                    self.code.set_product(RCX, term);
                    self.code.encode(Add_r64_rm64, &[sum, SECOND]);
                }
            }
        }
        self.code.add_constant(number(to), offset);
    }

    fn is_near(&self, offset: i64) -> bool {
        i32::try_from(offset).is_ok()
    }

    fn keep(&mut self, variable: usize) {
        self.code.encode(Mov_rm64_r64, &[slot(variable), RESULT]);
    }

    fn minimum(&mut self) {
        self.code.encode(Cmp_r64_rm64, &[RESULT, SECOND]);
        self.code.encode(Cmovg_r64_rm64, &[RESULT, SECOND]);
    }

    fn maximum(&mut self) {
        self.code.encode(Cmp_r64_rm64, &[RESULT, SECOND]);
        self.code.encode(Cmovl_r64_rm64, &[RESULT, SECOND]);
    }

    fn multiply(&mut self) {
        self.code.encode(Imul_r64_rm64, &[RESULT, SECOND]);
    }

    /// A negative remainder shows that the quotient was rounded up.
    fn floor_div(&mut self) {
        self.code.encode(Cqo, &[]);
        self.code.encode(Idiv_rm64, &[SECOND]);
        self.code.encode(Sar_rm64_imm8, &[R64(RDX), Byte(63)]);
        self.code.encode(Add_r64_rm64, &[RESULT, R64(RDX)]);
    }

    /// For 2^(l − 1) < d < 2^l and 0 ≤ n < 2^63, ⌊n / d⌋ = ⌊n × ⌈2^(63 + l) / d⌉ / 2^(63 + l)⌋. A
    /// negative n has all its bits flipped before, and its quotient after.
    fn floor_div_by(&mut self, divisor: i64) {
        let (code, bits) = (&mut self.code, divisor.ilog2() as u8);
        if divisor.count_ones() == 1 {
            return code.encode(Sar_rm64_imm8, &[RESULT, Byte(bits)]);
        }
        let reciprocal = (1_u128 << (64 + bits)).div_ceil(divisor as u128) as u64;
        code.encode(Mov_r64_rm64, &[SECOND, RESULT]);
        code.encode(Sar_rm64_imm8, &[SECOND, Byte(63)]);
        code.encode(Xor_r64_rm64, &[RESULT, SECOND]);
        code.set_constant(RDX, reciprocal.cast_signed());
        code.encode(Mul_rm64, &[R64(RDX)]);
        code.encode(Shr_rm64_imm8, &[R64(RDX), Byte(bits)]);
        code.encode(Xor_r64_rm64, &[R64(RDX), SECOND]);
        code.encode(Mov_r64_rm64, &[RESULT, R64(RDX)]);
    }

    fn product_modulo(&mut self, factor: i64, modulus: i64) {
        self.code.set_constant(RCX, factor);
        self.code.encode(Imul_rm64, &[SECOND]);
        self.code.set_constant(RCX, modulus);
        self.code.encode(Idiv_rm64, &[SECOND]);
        self.code.encode(Mov_r64_rm64, &[RESULT, R64(RDX)]);
    }

    fn load_word(&mut self) {
        self.code.encode(Mov_r64_rm64, &[RESULT, word_at(RAX)]);
    }

    fn store_word(&mut self, address: &Pointer) {
        self.code.encode(Mov_rm64_r64, &[word_at(address.number()), RESULT]);
    }

    fn prefetch(&mut self, line: Memory, cache: Cache) {
        let line = self.code.address(line);
        match cache {
            Cache::First => self.code.encode(Prefetcht0_m8, &[line]),
            Cache::Second => self.code.encode(Prefetcht1_m8, &[line]),
        }
    }

    fn label(&mut self) -> Label {
        self.code.label()
    }

    fn place(&mut self, label: Label) {
        self.code.place(label);
    }

    fn jump(&mut self, to: Label) {
        self.code.encode(Jmp_rel32_64, &[Target(to)]);
    }

    fn jump_if(&mut self, value: Scalar, condition: Condition, to: Label) {
        self.code.encode(Test_rm64_r64, &[R64(number(value)); 2]);
        let opcode = match condition {
            Condition::NotPositive => Jle_rel32_64,
            Condition::NotZero => Jne_rel32_64,
        };
        self.code.encode(opcode, &[Target(to)]);
    }

    fn count_up(&mut self, index: usize, end: usize, to: Label) {
        self.set_linear(Scalar::Result, &[Term { factor: 1, variable: index }], 1);
        self.keep(index);
        self.code.encode(Cmp_r64_rm64, &[RESULT, slot(end)]);
        self.code.encode(Jl_rel32_64, &[Target(to)]);
    }

    fn count_down(&mut self, counter: &Pointer, to: Label) {
        self.code.encode(Dec_rm64, &[R64(counter.number())]);
        self.code.encode(Jne_rel32_64, &[Target(to)]);
    }
}
