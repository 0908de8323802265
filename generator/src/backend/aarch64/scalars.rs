//! Integer arithmetic and jumps.

use super::addresses;
use super::body::Neon;
use super::code::{RESULT, SECOND, SPARE, ZERO, emit};
use super::table::Op;
use crate::backend::interface::{Cache, Condition, Label, Scalar, Scalars};
use crate::backend::registers::{Memory, Pointer, Term};

fn number(scalar: Scalar) -> u8 {
    match scalar {
        Scalar::Result => RESULT,
        Scalar::Second => SECOND,
        Scalar::Pointer(pointer) => pointer.number(),
    }
}

impl Scalars for Neon {
    fn pointer(&mut self) -> Pointer {
        Pointer(self.pointers.take())
    }

    fn frame(&self, offset: i64) -> Memory {
        addresses::frame(offset)
    }

    fn variable(&self, variable: usize) -> Memory {
        addresses::variable(variable)
    }

    fn set_linear(&mut self, to: Scalar, terms: &[Term], offset: i64) {
        let Some((&first, rest)) = terms.split_first() else {
            return self.code.set_constant(number(to), offset);
        };
        self.code.add_term(number(to), ZERO, first, number(to));
        self.add_linear(to, rest, offset);
    }

    fn add_linear(&mut self, to: Scalar, terms: &[Term], offset: i64) {
        let sum = number(to);
        assert!(sum != SECOND || terms.is_empty(), "the second operand is a single term");
        terms.iter().for_each(|&term| self.code.add_term(sum, sum, term, SECOND));
        self.code.add_constant(sum, sum, offset);
    }

    fn is_near(&self, _: i64) -> bool {
        true
    }

    fn keep(&mut self, variable: usize) {
        self.code.store_variable(variable, RESULT);
    }

    fn minimum(&mut self) {
        emit!(self.code, Op::Cmp, RESULT, SECOND);
        emit!(self.code, Op::CselLt, RESULT, RESULT, SECOND);
    }

    fn maximum(&mut self) {
        emit!(self.code, Op::Cmp, RESULT, SECOND);
        emit!(self.code, Op::CselLt, RESULT, SECOND, RESULT);
    }

    fn multiply(&mut self) {
        emit!(self.code, Op::Mul, RESULT, RESULT, SECOND);
    }

    /// A negative remainder shows that the quotient was rounded up.
    fn floor_div(&mut self) {
        emit!(self.code, Op::Sdiv, SPARE, RESULT, SECOND);
        emit!(self.code, Op::Msub, RESULT, SPARE, SECOND, RESULT);
        emit!(self.code, Op::AddSign, RESULT, SPARE, RESULT);
    }

    fn floor_div_by(&mut self, divisor: i64) {
        if divisor.count_ones() == 1 {
            return emit!(self.code, Op::Asr, RESULT, RESULT, divisor.ilog2());
        }
        self.code.set_constant(SECOND, divisor);
        self.floor_div();
    }

    /// Nothing divides 128 bits. But ⌊n × ⌊factor × 2^64 / modulus⌋ / 2^64⌋ is the quotient or one
    /// less, so the remainder that it leaves is below twice the modulus, and 64 bits hold it.
    fn product_modulo(&mut self, factor: i64, modulus: i64) {
        let (code, ratio) = (&mut self.code, (i128::from(factor) << 64) / i128::from(modulus));
        code.set_constant(SECOND, ratio as i64);
        emit!(code, Op::Umulh, SECOND, RESULT, SECOND);
        code.set_constant(SPARE, factor);
        emit!(code, Op::Mul, RESULT, RESULT, SPARE);
        code.set_constant(SPARE, modulus);
        emit!(code, Op::Msub, RESULT, SECOND, SPARE, RESULT);
        emit!(code, Op::Subs, SECOND, RESULT, SPARE);
        emit!(code, Op::CselHs, RESULT, SECOND, RESULT);
    }

    fn load_word(&mut self) {
        emit!(self.code, Op::LdrX, RESULT, RESULT, 0);
    }

    fn store_word(&mut self, address: &Pointer) {
        emit!(self.code, Op::StrX, RESULT, address.number(), 0);
    }

    fn prefetch(&mut self, line: Memory, cache: Cache) {
        let forms = match cache {
            Cache::First => [Op::PrfmFirst, Op::PrfumFirst],
            Cache::Second => [Op::PrfmSecond, Op::PrfumSecond],
        };
        self.code.access(forms, None, line);
    }

    fn label(&mut self) -> Label {
        self.code.label()
    }

    fn place(&mut self, label: Label) {
        self.code.place(label);
    }

    fn jump(&mut self, to: Label) {
        self.code.branch(Op::B, to);
    }

    fn jump_if(&mut self, value: Scalar, condition: Condition, to: Label) {
        emit!(self.code, Op::CmpImm, number(value), 0);
        let op = match condition {
            Condition::NotPositive => Op::BLe,
            Condition::NotZero => Op::BNe,
        };
        self.code.branch(op, to);
    }

    fn count_up(&mut self, index: usize, end: usize, to: Label) {
        self.set_linear(Scalar::Result, &[Term { factor: 1, variable: index }], 1);
        self.keep(index);
        self.code.load_variable(SECOND, end);
        emit!(self.code, Op::Cmp, RESULT, SECOND);
        self.code.branch(Op::BLt, to);
    }

    fn count_down(&mut self, counter: &Pointer, to: Label) {
        emit!(self.code, Op::SubsImm, counter.number(), counter.number(), 1);
        self.code.branch(Op::BNe, to);
    }
}
