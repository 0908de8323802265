//! The vector operations of a backend. None takes a temporary but the backend's own two.

use super::body::{LANES, Neon, register};
use super::code::{Constant, LOADED, SCRATCH, emit};
use super::elements::{narrowing, widening};
use super::table::Op;
use crate::backend::composite::{self, Quads, Zip};
use crate::backend::format::Format;
use crate::backend::interface::{Label, Vectors};
use crate::backend::operations::{Argument, Compare, Comparison, Shift, VectorFn, VectorOp};
use crate::backend::registers::{Memory, Vector};

impl Vectors for Neon {
    fn vector(&mut self) -> Vector {
        Vector(self.vectors.take())
    }

    fn free_vectors(&self) -> i64 {
        self.vectors.free()
    }

    fn set(&mut self, to: &Vector, value: Argument) {
        self.each_copy([to], |neon, copy, [to]| {
            let value = neon.hold(value, copy, to);
            neon.code.copy(to, value);
        });
    }

    fn binary(&mut self, op: VectorOp, to: &Vector, a: &Vector, b: Argument) {
        let instruction = match op {
            VectorOp::Add => Op::Fadd,
            VectorOp::Sub => Op::Fsub,
            VectorOp::Mul => Op::Fmul,
            VectorOp::Div => Op::Fdiv,
            VectorOp::Min => Op::Fmin,
            VectorOp::Max => Op::Fmax,
            VectorOp::And => Op::And,
            VectorOp::Or => Op::Orr,
            VectorOp::Xor => Op::Eor,
            VectorOp::AddInt => Op::AddInt,
            VectorOp::SubInt => Op::SubInt,
            VectorOp::MinInt => Op::Smin,
            VectorOp::MaxInt => Op::Smax,
            VectorOp::MulInt => Op::MulInt,
            VectorOp::AddHalves => Op::AddHalves,
            VectorOp::SubHalves => Op::SubHalves,
            VectorOp::MulHalves => Op::MulHalves,
            VectorOp::MaxBytes => Op::UmaxB,
            VectorOp::MaxSignedBytes => Op::SmaxB,
        };
        self.each_copy([to, a], |neon, copy, [to, a]| {
            let b = neon.hold(b, copy, LOADED);
            // `fmin` and `fmax` pass on a NaN from either side, which is right only from the second.
            match op {
                VectorOp::Min if !neon.is_number(a) => neon.pick(to, [b, a], a, b),
                VectorOp::Max if !neon.is_number(a) => neon.pick(to, [a, b], a, b),
                _ => emit!(neon.code, instruction, to, a, b),
            }
        });
    }

    fn unary(&mut self, function: VectorFn, to: &Vector, x: &Vector) {
        let op = match function {
            VectorFn::Sqrt => Op::Fsqrt,
            VectorFn::Round => Op::Frintn,
            VectorFn::FromInt => Op::Scvtf,
        };
        self.each_copy([to, x], |neon, _, [to, x]| emit!(neon.code, op, to, x));
    }

    fn shift(&mut self, shift: Shift, to: &Vector, x: &Vector, bits: u8) {
        let op = match shift {
            Shift::Left => Op::Shl,
            Shift::Right => Op::Ushr,
            Shift::RightSigned => Op::Sshr,
        };
        self.each_copy([to, x], |neon, _, [to, x]| emit!(neon.code, op, to, x, bits));
    }

    fn mul_add(&mut self, sum: &Vector, a: &Vector, b: Argument) {
        self.accumulate(Op::Fmla, sum, a, b);
    }

    fn mul_sub(&mut self, sum: &Vector, a: &Vector, b: Argument) {
        self.accumulate(Op::Fmls, sum, a, b);
    }

    /// A multiply-add can only replace its addend.
    fn horner(&mut self, p: &Vector, x: &Vector, c: Argument) {
        self.each_copy([p, x], |neon, copy, [p, x]| {
            let c = neon.hold(c, copy, SCRATCH);
            neon.code.copy(SCRATCH, c);
            emit!(neon.code, Op::Fmla, SCRATCH, p, x);
            neon.code.copy(p, SCRATCH);
        });
    }

    fn select(&mut self, to: &Vector, Comparison { a, compare, b }: Comparison, value: Argument) {
        self.each_copy([to, a], |neon, copy, [to, a]| {
            let b = neon.hold(b, copy, LOADED);
            match compare {
                Compare::Equal => emit!(neon.code, Op::Fcmeq, SCRATCH, a, b),
                Compare::Less | Compare::NotLess => emit!(neon.code, Op::Fcmgt, SCRATCH, b, a),
                Compare::Unordered if a == b => emit!(neon.code, Op::Fcmeq, SCRATCH, a, a),
                Compare::Unordered => {
                    emit!(neon.code, Op::Fmax, SCRATCH, a, b);
                    emit!(neon.code, Op::Fcmeq, SCRATCH, SCRATCH, SCRATCH);
                }
            }
            let insert = match compare {
                Compare::Equal | Compare::Less => Op::Bit,
                Compare::NotLess | Compare::Unordered => Op::Bif,
            };
            let value = neon.hold(value, copy, LOADED);
            emit!(neon.code, insert, to, value, SCRATCH);
        });
    }

    fn round_to_integer(&mut self, x: &Vector, _: Format) {
        self.each_copy([x], |neon, _, [x]| emit!(neon.code, Op::Fcvtns, x, x));
    }

    fn load_elements(&mut self, from: Memory, lanes: i64, format: Format) -> Vector {
        let vector = self.vector();
        self.code.load(register(&vector), from, lanes * format.bytes());
        self.code.convert(register(&vector), widening(format));
        vector
    }

    fn store_elements(&mut self, to: Memory, value: &Vector, lanes: i64, format: Format) {
        if format == Format::BF16 {
            composite::round_to_bf16(self, value);
        }
        self.code.convert(register(value), narrowing(format));
        self.code.store(to, register(value), lanes * format.bytes());
    }

    fn gather(&mut self, elements: &[Memory], format: Format) -> Vector {
        let vector = self.vector();
        self.code.gather(register(&vector), elements, format.bytes());
        self.code.convert(register(&vector), widening(format));
        vector
    }

    fn load_transposed(&mut self, rows: &[Memory], format: Format) -> [Vector; 4] {
        let rows = [0, 1, 2, 3].map(|index| match rows.get(index) {
            Some(&row) => self.load_elements(row, LANES, format),
            None => composite::load(self, 0.0),
        });
        self.transpose_quads(rows)
    }

    fn rearrange(&mut self, vector: &Vector, pattern: &[u32]) {
        self.shuffle(register(vector), lane_bytes(pattern));
    }

    fn fold_lanes(&mut self, op: VectorOp, vectors: Vec<Vector>) -> Vector {
        self.fold_within_quads(op, vectors)
    }

    fn call(&mut self, routine: Label, vectors: &[&Vector]) {
        self.call_routine(routine, vectors);
    }

    fn start_routine(&mut self, routine: Label) -> Vector {
        self.enter_routine(routine)
    }

    fn end_routine(&mut self, routine: Label, x: Vector) {
        self.leave_routine(routine, &x);
    }
}

impl Quads for Neon {
    fn zip(&mut self, zip: Zip, to: &Vector, a: &Vector, b: &Vector) {
        let op = match zip {
            Zip::Low => Op::Zip1S,
            Zip::High => Op::Zip2S,
            Zip::LowPairs => Op::Zip1D,
            Zip::HighPairs => Op::Zip2D,
        };
        emit!(self.code, op, register(to), register(a), register(b));
    }
}

/// The indices of the bytes of these lanes.
pub fn lane_bytes(lanes: &[u32]) -> Constant {
    std::array::from_fn(|lane| 0x0302_0100 + lanes[lane] * 0x0404_0404)
}

impl Neon {
    /// Each byte of a register becomes the one that `indices` names.
    pub fn shuffle(&mut self, x: u8, indices: Constant) {
        self.set_constant(LOADED, indices);
        emit!(self.code, Op::Tbl, x, x, LOADED);
    }

    /// Whether a register is known to hold no NaN.
    fn is_number(&self, x: u8) -> bool {
        let known = self.code.known[usize::from(x)];
        known.is_some_and(|lanes| lanes.into_iter().all(|bits| !f32::from_bits(bits).is_nan()))
    }

    /// `to` becomes `a` in the lanes where `greater > less`, and `b` in the others.
    fn pick(&mut self, to: u8, [greater, less]: [u8; 2], a: u8, b: u8) {
        let mask = if to == a || to == b { SCRATCH } else { to };
        emit!(self.code, Op::Fcmgt, mask, greater, less);
        match to {
            _ if to == a => emit!(self.code, Op::Bif, to, b, mask),
            _ if to == b => emit!(self.code, Op::Bit, to, a, mask),
            _ => emit!(self.code, Op::Bsl, to, a, b),
        }
    }

    fn accumulate(&mut self, op: Op, sum: &Vector, a: &Vector, b: Argument) {
        self.each_copy([sum, a], |neon, copy, [sum, a]| {
            let b = neon.hold(b, copy, LOADED);
            emit!(neon.code, op, sum, a, b);
        });
    }
}
