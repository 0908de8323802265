//! The vector operations of a backend. Those of more than a few instructions have files of their own.

use super::arithmetic::{Fused, Move};
use super::body::X86;
use super::encode::Last;
use crate::backend::composite::Quads;
use crate::backend::format::{Dot, Format};
use crate::backend::interface::{Label, Vectors};
use crate::backend::operations::{Argument, Compare, Comparison, Shift, VectorFn, VectorOp};
use crate::backend::registers::{Memory, Vector};

impl Vectors for X86 {
    fn vector(&mut self) -> Vector {
        Vector(self.vectors.take())
    }

    fn free_vectors(&self) -> i64 {
        self.vectors.free()
    }

    fn set(&mut self, to: &Vector, value: Argument) {
        match value {
            Argument::Bits(0) => self.binary(VectorOp::Xor, to, to, to.into()),
            Argument::Vector(from) if from.number() == to.number() => {}
            Argument::Broadcast(element) => self.code.broadcast(to.number(), element),
            value => {
                let source = self.movable(value);
                self.code.unary(Move::Copy, to.number(), source);
            }
        }
    }

    fn binary(&mut self, op: VectorOp, to: &Vector, a: &Vector, b: Argument) {
        use VectorOp::{Add, AddInt, And, Mul, Or, Xor};
        let (b, _held) = self.computable(b);
        let (to, a) = (to.number(), a.number());
        let clobbers = self.code.overwrites_first() && to != a && b == Last::Register(to);
        if clobbers && matches!(op, Add | Mul | And | Or | Xor | AddInt) {
            self.code.binary(op, to, to, Last::Register(a));
        } else if clobbers {
            let result = self.vector();
            self.code.binary(op, result.number(), a, b);
            self.code.unary(Move::Copy, to, Last::Register(result.number()));
        } else {
            self.code.binary(op, to, a, b);
        }
    }

    fn unary(&mut self, function: VectorFn, to: &Vector, x: &Vector) {
        self.code.unary(function, to.number(), Last::Register(x.number()));
    }

    fn shift(&mut self, shift: Shift, to: &Vector, x: &Vector, bits: u8) {
        self.code.shift(shift, to.number(), x.number(), bits);
    }

    fn mul_add(&mut self, sum: &Vector, a: &Vector, b: Argument) {
        self.accumulate(Fused::Add, VectorOp::Add, sum, a, b);
    }

    fn mul_sub(&mut self, sum: &Vector, a: &Vector, b: Argument) {
        self.accumulate(Fused::Subtract, VectorOp::Sub, sum, a, b);
    }

    fn horner(&mut self, p: &Vector, x: &Vector, c: Argument) {
        if self.facts.fuses(Dot::Float) {
            let (c, _held) = self.computable(c);
            self.code.fused(Fused::Horner, p.number(), x.number(), c);
        } else {
            self.update(VectorOp::Mul, p, x);
            self.update(VectorOp::Add, p, c);
        }
    }

    fn select(&mut self, to: &Vector, Comparison { a, compare, b }: Comparison, value: Argument) {
        let (b, _held) = self.computable(b);
        let (value, _also_held) = self.computable(value);
        let spare: Vec<_> = (0..self.code.select_temporaries()).map(|_| self.vector()).collect();
        let spare: Vec<_> = spare.iter().map(|vector| vector.number()).collect();
        self.code.select(to.number(), a.number(), compare, b, value, &spare);
    }

    /// The conversion gives the lowest i32 for a NaN, and for all that is out of range. A narrow
    /// store keeps its lowest byte, which is 0.
    fn round_to_integer(&mut self, x: &Vector, format: Format) {
        if format != Format::I32 {
            return self.code.unary(Move::ToInt, x.number(), Last::Register(x.number()));
        }
        self.select(x, Compare::Unordered.of(x, x), 0.0.into());
        let integer = self.vector();
        self.code.unary(Move::ToInt, integer.number(), Last::Register(x.number()));
        let too_high = Compare::NotLess.of(x, -(i32::MIN as f32));
        self.select(&integer, too_high, Argument::Bits(i32::MAX as u32));
        self.set(x, (&integer).into());
    }

    fn load_elements(&mut self, from: Memory, lanes: i64, format: Format) -> Vector {
        match format.bytes() {
            4 => self.load_words(from, lanes),
            _ => self.load_narrow(from, lanes, format),
        }
    }

    fn store_elements(&mut self, to: Memory, value: &Vector, lanes: i64, format: Format) {
        if format == Format::LoneI16 {
            self.update(VectorOp::And, value, Argument::Bits(0xffff));
        }
        match format.bytes() {
            4 => self.store_words(to, value, lanes),
            _ => self.store_narrow(to, value, lanes, format),
        }
    }

    fn gather(&mut self, elements: &[Memory], format: Format) -> Vector {
        match format.bytes() {
            4 => self.gather_words(elements),
            _ => self.gather_narrow(elements, format),
        }
    }

    fn load_transposed(&mut self, rows: &[Memory], format: Format) -> [Vector; 4] {
        let quads = [0, 1, 2, 3].map(|first| self.load_every_fourth(rows, first, format));
        self.transpose_quads(quads)
    }

    fn rearrange(&mut self, vector: &Vector, pattern: &[u32]) {
        let indices = self.constant(self.code.permutation(pattern));
        let indices = self.load(indices);
        self.code.permute(vector.number(), indices.number());
    }

    fn look_up(&mut self, x: &Vector, table: Memory) {
        self.look_up_bytes(x, table);
    }

    fn fold_lanes(&mut self, op: VectorOp, vectors: Vec<Vector>) -> Vector {
        let folded = self.fold_within_quads(op, vectors);
        self.fold_quads(op, &folded);
        folded
    }

    fn call(&mut self, routine: Label, vectors: &[&Vector]) {
        self.call_on_spills(routine, vectors);
    }

    fn start_routine(&mut self, routine: Label) -> Vector {
        self.start_loop_over_spills(routine)
    }

    fn end_routine(&mut self, routine: Label, x: Vector) {
        self.end_loop_over_spills(routine, x);
    }
}

impl X86 {
    /// `x = x op b`.
    pub fn update<'a>(&mut self, op: VectorOp, x: &Vector, b: impl Into<Argument<'a>>) {
        self.binary(op, x, x, b.into());
    }

    fn accumulate(&mut self, fused: Fused, op: VectorOp, sum: &Vector, a: &Vector, b: Argument) {
        if self.facts.fuses(Dot::Float) {
            let (b, _held) = self.computable(b);
            self.code.fused(fused, sum.number(), a.number(), b);
        } else {
            let product = self.load(b);
            self.update(VectorOp::Mul, &product, a);
            self.update(op, sum, &product);
        }
    }
}
