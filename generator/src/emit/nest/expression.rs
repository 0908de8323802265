//! Computes a nest's expression at one site.
//!
//! One value at a time is in registers, with a vector for each piece. Any other that an operation
//! takes is read from its tensor, or from the stash. So no vector is alive across a routine.

use kernelgen_runtime::internal::portable::{Function, Operation};

use super::site::Site;
use crate::backend::{Argument, Compare, Format, Vector, VectorFn, VectorOp};
use crate::emit::machine::Machine;
use crate::emit::math::{activation, periodic};
use crate::emit::post_ops::{Second, binary, bounds, unary};
use crate::int::Int;
use crate::plan::nest::RESERVED_SLOTS;

struct Expression<'a> {
    site: &'a Site<'a>,
    operations: &'a [Operation],
    is_stashed: Vec<bool>,
}

/// A new vector for each piece of the site. No other vector may be alive if the nest has a function.
pub fn evaluate(m: &mut Machine, site: &Site) -> Vec<Vector> {
    let operations = &*site.nest().operations;
    let is_stashed = vec![false; operations.len()];
    Expression { site, operations, is_stashed }.value(m, operations.len() - 1)
}

impl Expression<'_> {
    /// Whether [`Expression::combine`] can take a value as it is.
    fn is_ready(&self, index: usize) -> bool {
        match self.operations[index] {
            Operation::Load(operand) if self.site.is_in_place(operand) => true,
            Operation::Constant(_) => true,
            _ => self.is_stashed[index],
        }
    }

    fn stash(&mut self, m: &mut Machine, index: usize, vectors: &[Vector]) {
        for (piece, vector) in vectors.iter().enumerate() {
            m.store(self.site.stash(m, RESERVED_SLOTS + index as i64, piece), vector, m.lanes());
        }
        self.is_stashed[index] = true;
    }

    fn make_ready(&mut self, m: &mut Machine, index: usize) {
        if !self.is_ready(index) {
            let vectors = self.compute(m, index);
            self.stash(m, index, &vectors);
        }
    }

    fn value(&mut self, m: &mut Machine, index: usize) -> Vec<Vector> {
        if self.is_ready(index) {
            let mut vectors = Vec::new();
            self.combine(m, index, |m, _, value| vectors.push(value.into_vector(m)));
            return vectors;
        }
        let vectors = self.compute(m, index);
        let uses = self.operations.iter().flat_map(|it| it.arguments()).filter(|&it| it == index);
        if uses.count() > 1 {
            self.stash(m, index, &vectors);
        }
        vectors
    }

    /// Gives `apply` the index of each piece, with that piece of a value that is ready.
    fn combine(
        &self,
        m: &mut Machine,
        index: usize,
        mut apply: impl FnMut(&mut Machine, usize, Second),
    ) {
        let (site, pieces) = (self.site, 0..self.site.pieces(m).len());
        match self.operations[index] {
            Operation::Constant(x) => pieces.for_each(|it| apply(m, it, Second::InPlace(x.into()))),
            Operation::Load(operand) if !self.is_stashed[index] => {
                site.visit(m, operand, |m, piece, at, lanes| {
                    let value = Second::new(m, at, lanes, site.format(operand));
                    apply(m, piece, value)
                })
            }
            _ => pieces.for_each(|piece| {
                let at = site.stash(m, RESERVED_SLOTS + index as i64, piece);
                apply(m, piece, Second::InPlace(at.into()))
            }),
        }
    }

    fn compute(&mut self, m: &mut Machine, index: usize) -> Vec<Vector> {
        let operation = self.operations[index];
        let xs = match operation {
            Operation::Load(operand) => return self.site.load(m, operand),
            Operation::Position(first) => return self.positions(m, index, &self.site.int(first)),
            Operation::Select(condition, a, b) => {
                [condition, b].into_iter().for_each(|other| self.make_ready(m, other));
                self.value(m, a)
            }
            _ => {
                operation.arguments().skip(1).for_each(|other| self.make_ready(m, other));
                self.value(m, operation.arguments().next().expect("a constant is ready"))
            }
        };
        match operation {
            Operation::Apply(function, _) => apply(m, function, &Vec::from_iter(&xs)),
            Operation::Combine(op, _, b) => {
                self.combine(m, b, |m, it, y| binary(m, op, &xs[it], y))
            }
            Operation::Less(_, b) | Operation::Equal(_, b) => self.combine(m, b, |m, piece, y| {
                let is_less = matches!(operation, Operation::Less(..));
                let (compare, truth) =
                    (if is_less { Compare::Less } else { Compare::Equal }, m.load(0.0));
                m.select(&truth, compare.of(&xs[piece], &y), 1.0);
                m.set(&xs[piece], &truth);
            }),
            Operation::Select(condition, _, b) => {
                let conditions = self.value(m, condition);
                self.combine(m, b, |m, it, y| {
                    m.select(&xs[it], Compare::Equal.of(&conditions[it], 0.0), &y)
                });
            }
            Operation::FromInteger(_) => xs.iter().for_each(|x| m.unary(VectorFn::FromInt, x, x)),
            Operation::ToInteger(argument) => {
                let format = self.integer_format(index, argument);
                xs.iter().for_each(|x| m.round_to_integer(x, format));
            }
            Operation::Load(_) | Operation::Constant(_) | Operation::Position(_) => {}
        }
        xs
    }

    /// That of the output, if a conversion gives it values that are known to fit. It is cheaper for bytes.
    fn integer_format(&self, conversion: usize, argument: usize) -> Format {
        let is_small = match self.operations[argument] {
            Operation::Apply(Function::Unary(op), _) => {
                bounds(op).is_some_and(|(low, high)| low >= -128.0 && high <= 255.0)
            }
            _ => false,
        };
        let is_result = conversion + 1 == self.operations.len();
        let output = self.site.format(self.site.nest().operands.len() - 1);
        if is_small && is_result && output.is_integer() { output } else { Format::I32 }
    }

    fn positions(&self, m: &mut Machine, index: usize, first: &Int) -> Vec<Vector> {
        let (site, lanes) = (self.site, self.site.stash(m, RESERVED_SLOTS + index as i64, 0));
        for lane in 0..m.lanes() {
            let number = m.load(Argument::Bits(lane as u32));
            m.store(lanes.plus(4 * lane), &number, 1);
        }
        let position = |m: &mut Machine, offset: i64| {
            let vector = m.broadcast_integer(&(first + &site.at[site.lane_loop] + offset));
            m.update(VectorOp::AddInt, &vector, lanes);
            vector
        };
        site.pieces(m).into_iter().map(|piece| position(m, piece.first)).collect()
    }
}

fn apply(m: &mut Machine, function: Function, xs: &[&Vector]) {
    let routine: fn(&mut Machine, &Vector) = match function {
        Function::Unary(op) => return unary(m, op, xs),
        Function::Erf => activation::erf,
        Function::Sin => periodic::sin,
        Function::Cos => periodic::cos,
    };
    m.call(format!("{function:?}"), xs, Box::new(routine));
}
