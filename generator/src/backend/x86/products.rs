//! Tiles in vector registers. A step holds a few vectors, and streams the others past them.

use super::body::X86;
use crate::backend::format::Dot;
use crate::backend::interface::{Products, Vectors};
use crate::backend::operations::{Argument, VectorOp};
use crate::backend::product::{BlockProduct, LaneProduct, Load, SumGrid, SumRows, Sums};
use crate::backend::registers::{Memory, Vector};
use crate::int::ceil_div;

/// A product of a streamed factor.
struct Use<'a> {
    sum: &'a Vector,
    /// The index of the held factor.
    held: usize,
}

impl Products for X86 {
    fn start_sums(&mut self, grid: SumGrid, first: Option<&[Memory]>) -> Sums {
        let (mut registers, width) = (Vec::<Vector>::new(), grid.vectors as usize);
        for index in 0..grid.rows as usize * width {
            registers.push(match first {
                None => self.load(0.0),
                Some(first) if index < width => self.load(first[index]),
                Some(_) => self.load(&registers[index % width]),
            });
        }
        Sums { grid, registers, taken: 0 }
    }

    fn multiply_block(&mut self, sums: &Sums, block: &BlockProduct) {
        let lanes = self.lanes();
        for step in 0..block.depth {
            let inputs = block.inputs.plus(block.input_stride.wrapping_mul(step));
            let weights = block.weights.plus(block.weight_stride.wrapping_mul(step));
            let is_half = block.ends_in_half && step + 1 == block.depth;
            let products = block.rows.clone().flat_map(|row| {
                let input = inputs.plus(block.row_stride.wrapping_mul(row));
                (0..ceil_div(block.outputs, lanes)).map(move |vector| {
                    let first = vector * lanes;
                    let held =
                        Load::Lanes(weights.plus(first * 4), lanes.min(block.outputs - first));
                    LaneProduct { row, vector, streamed: Load::broadcast(input, is_half), held }
                })
            });
            self.multiply_lanes(sums, &products.collect::<Vec<_>>());
        }
    }

    fn multiply_lanes(&mut self, sums: &Sums, products: &[LaneProduct]) {
        let mut held: Vec<(&Load, Vector)> = Vec::new();
        let mut streamed: Vec<(&Load, Vec<Use>)> = Vec::new();
        for product in products {
            let index =
                held.iter().position(|known| *known.0 == product.held).unwrap_or_else(|| {
                    held.push((&product.held, self.load_factor(&product.held)));
                    held.len() - 1
                });
            let sum = &sums.registers[(product.row * sums.grid.vectors + product.vector) as usize];
            match streamed.iter_mut().rfind(|known| *known.0 == product.streamed) {
                Some(known) => known.1.push(Use { sum, held: index }),
                None => streamed.push((&product.streamed, vec![Use { sum, held: index }])),
            }
        }
        let held: Vec<_> = held.into_iter().map(|(_, vector)| vector).collect();
        for (load, uses) in streamed {
            self.stream(sums.grid.dot, load, &uses, &held);
        }
    }

    fn multiply_idly(&mut self, sums: &Sums) {
        let zero = self.load(0.0);
        sums.registers.iter().for_each(|sum| self.dot(sums.grid.dot, sum, &zero, (&zero).into()));
    }

    fn take_rows(&mut self, sums: &mut Sums) -> Option<SumRows> {
        let SumGrid { rows, vectors, .. } = sums.grid;
        let count = (self.facts.sums_at_once / vectors).max(1).min(rows - sums.taken);
        sums.taken += count;
        (count > 0).then(|| SumRows {
            rows: sums.taken - count..sums.taken,
            vectors: sums.registers.drain(..(count * vectors) as usize).collect(),
        })
    }
}

impl X86 {
    /// All products of one streamed factor. A single one takes it straight from memory if it can.
    fn stream(&mut self, dot: Dot, load: &Load, uses: &[Use], held: &[Vector]) {
        let (last, earlier) = uses.split_last().expect("a use");
        let in_memory = match *load {
            Load::Lanes(at, lanes) if lanes == self.lanes() => Some(Argument::Memory(at)),
            Load::Broadcast(at) => Some(Argument::Broadcast(at)),
            _ => None,
        };
        let commutes = self.facts.fuses(dot) && dot != Dot::ByteQuad;
        if let (true, [], Some(argument)) = (commutes, earlier, in_memory) {
            return self.dot(dot, last.sum, &held[last.held], argument);
        }
        let vector = self.load_factor(load);
        earlier.iter().for_each(|it| self.dot(dot, it.sum, &vector, (&held[it.held]).into()));
        if dot == Dot::Float && !self.facts.fuses(dot) {
            // The factor is not needed again, so it can hold the product.
            self.update(VectorOp::Mul, &vector, &held[last.held]);
            self.update(VectorOp::Add, last.sum, &vector);
        } else {
            self.dot(dot, last.sum, &vector, (&held[last.held]).into());
        }
    }

    /// `sum += a · b` in each lane. Of a [`Dot::ByteQuad`], `a` is the unsigned side.
    fn dot(&mut self, dot: Dot, sum: &Vector, a: &Vector, b: Argument) {
        if dot == Dot::Float {
            return self.mul_add(sum, a, b);
        }
        let (b, _held) = self.computable(b);
        if self.facts.fuses(dot) {
            return self.code.dot(dot, sum.number(), a.number(), b);
        }
        let products = self.vector();
        self.code.multiply_pairs(products.number(), a.number(), b);
        self.update(VectorOp::AddInt, sum, &products);
    }

    fn load_factor(&mut self, load: &Load) -> Vector {
        match load {
            Load::Lanes(at, lanes) => self.load_words(*at, *lanes),
            Load::Widened(at, lanes, format) => self.load_narrow(*at, *lanes, *format),
            Load::Broadcast(at) => self.load(Argument::Broadcast(*at)),
            Load::LowerHalf(at) => {
                let vector = self.load(Argument::Broadcast(*at));
                self.update(VectorOp::And, &vector, Argument::Bits(0xffff));
                vector
            }
            Load::Pair(at) => {
                let vector = self.vector();
                self.code.broadcast_pair(vector.number(), *at);
                vector
            }
            Load::Spread(at, count, pattern) => self.load_spread(*at, *count, pattern),
        }
    }
}
