//! Tiles in vector registers. A step holds a few vectors, and streams the others past them.

use super::body::X86;
use crate::backend::composite::{self, Step, Use};
use crate::backend::format::Dot;
use crate::backend::interface::{Products, Vectors};
use crate::backend::operations::{Argument, VectorOp};
use crate::backend::product::{BlockProduct, LaneProduct, Load, SumGrid, SumRows, Sums};
use crate::backend::registers::{Memory, Vector};
use crate::int::ceil_div;

impl Products for X86 {
    fn start_sums(&mut self, grid: SumGrid, first: Option<&[Memory]>) -> Sums {
        match grid.matrix_depth {
            Some(_) => self.start_matrix_sums(grid, first),
            None => composite::start_sums(self, grid, first),
        }
    }

    fn multiply_block(&mut self, sums: &Sums, block: &BlockProduct) {
        if sums.grid.matrix_depth.is_some() {
            return self.multiply_matrices(sums.grid, block);
        }
        let lanes = self.lanes();
        for step in 0..block.depth {
            let is_half = block.ends_in_half && step + 1 == block.depth;
            let products = block.rows.clone().flat_map(|row| {
                (0..ceil_div(block.outputs, lanes)).map(move |vector| {
                    let streamed = Load::broadcast(block.input(row, step), is_half);
                    LaneProduct { row, vector, streamed, held: block.weights(step, vector, lanes) }
                })
            });
            self.multiply_lanes(sums, &products.collect::<Vec<_>>());
        }
    }

    fn multiply_lanes(&mut self, sums: &Sums, products: &[LaneProduct]) {
        let Step { held, streamed } = Step::new(sums, products);
        let held: Vec<_> = held.into_iter().map(|load| self.load_factor(load)).collect();
        for (load, uses) in streamed {
            self.stream(sums.grid.dot, load, &uses, &held);
        }
    }

    fn multiply_idly(&mut self, sums: &Sums) {
        if sums.grid.matrix_depth.is_some() {
            return self.multiply_matrices_idly(sums.grid);
        }
        let zero = self.load(0.0);
        sums.registers.iter().for_each(|sum| self.dot(sums.grid.dot, sum, &zero, (&zero).into()));
    }

    fn take_rows(&mut self, sums: &mut Sums) -> Option<SumRows> {
        match sums.grid.matrix_depth {
            Some(_) => self.take_matrix_rows(sums),
            None => sums.take_rows(self.facts.sums_at_once),
        }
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
            Load::Differences(at, lanes, format, offsets) => {
                let vector = self.load_narrow(*at, *lanes, *format);
                self.update(VectorOp::SubInt, &vector, *offsets);
                vector
            }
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
