//! Tiles in vector registers.
//!
//! A block product loads neighbouring inputs as one vector and multiplies by each lane of it, so it
//! holds the inputs and streams the weights past them. Integers of 16 bits are multiplied from the
//! lower half of a register, and the second ones of pairs from the upper half.

use std::ops::Range;

use super::body::{LANES, Neon, register};
use super::code::{Constant, LOADED, SCRATCH, emit};
use super::elements::widening;
use super::table::Op;
use super::vectors::lane_bytes;
use crate::backend::composite::{self, Step};
use crate::backend::format::Dot;
use crate::backend::interface::{Products, Vectors};
use crate::backend::product::{BlockProduct, LaneProduct, Load, SumGrid, SumRows, Sums};
use crate::backend::registers::{Memory, Vector};
use crate::int::ceil_div;

/// The bytes of the first i16 of each word, and then those of the second.
const UNPAIRED: Constant = [0x0504_0100, 0x0d0c_0908, 0x0706_0302, 0x0f0e_0b0a];

/// Inputs of a block that follow one another in memory: those of several steps or of several rows.
struct Run {
    rows: Range<i64>,
    steps: Range<i64>,
}

/// The instructions that add a product to a sum: of two vectors, and by a lane of the second.
fn multiplications(dot: Dot) -> &'static [[Op; 2]] {
    match dot {
        Dot::Float => &[[Op::Fmla, Op::FmlaLane]],
        Dot::Integer => &[[Op::Smlal, Op::SmlalLane]],
        Dot::IntegerPair => &[[Op::Smlal, Op::SmlalLane], [Op::Smlal2, Op::Smlal2Lane]],
        Dot::SignedQuad => &[[Op::Sdot, Op::SdotLane]],
        Dot::UnsignedQuad => &[[Op::Udot, Op::UdotLane]],
        Dot::SplitFloat | Dot::Bf16Pair | Dot::ByteQuad => unreachable!("no NEON plan has {dot:?}"),
    }
}

fn multiplies_halves(dot: Dot) -> bool {
    matches!(dot, Dot::Integer | Dot::IntegerPair)
}

/// A range in pieces that one load reads, or else one by one.
fn pieces(Range { mut start, end }: Range<i64>, is_contiguous: bool) -> Vec<Range<i64>> {
    let mut pieces = Vec::new();
    while start < end {
        let size = if is_contiguous { 1 << (end - start).min(LANES).ilog2() } else { 1 };
        pieces.push(start..start + size);
        start += size;
    }
    pieces
}

impl Products for Neon {
    fn start_sums(&mut self, grid: SumGrid, first: Option<&[Memory]>) -> Sums {
        composite::start_sums(self, grid, first)
    }

    fn multiply_block(&mut self, sums: &Sums, block: &BlockProduct) {
        let mut free = Vec::from_iter((0..self.free_vectors()).map(|_| self.vector()));
        free.retain(|vector| register(vector) < 16 || !multiplies_halves(sums.grid.dot));
        for steps in pieces(0..block.depth, block.input_stride == 4) {
            let along_rows = block.row_stride == 4 && steps.end - steps.start == 1;
            let rows = pieces(block.rows.clone(), along_rows).into_iter();
            let runs = Vec::from_iter(rows.map(|rows| Run { rows, steps: steps.clone() }));
            for runs in runs.chunks(free.len()) {
                self.multiply_runs(sums, block, runs, &free);
            }
        }
    }

    fn multiply_lanes(&mut self, sums: &Sums, products: &[LaneProduct]) {
        let (Step { held, streamed }, dot) = (Step::new(sums, products), sums.grid.dot);
        let held = Vec::from_iter(held.into_iter().map(|load| {
            let vector = self.vector();
            self.load_factor(dot, register(&vector), load);
            vector
        }));
        for (load, uses) in streamed {
            let by_lane = matches!(load, Load::Broadcast(_));
            match *load {
                Load::Broadcast(at) => self.code.load(SCRATCH, at, 4),
                _ => self.load_factor(dot, SCRATCH, load),
            }
            for (half, &[of_vectors, of_lane]) in (0..).zip(multiplications(dot)) {
                for it in &uses {
                    let (sum, held) = (register(it.sum), register(&held[it.held]));
                    match by_lane {
                        true => emit!(self.code, of_lane, sum, held, SCRATCH, half),
                        false => emit!(self.code, of_vectors, sum, held, SCRATCH),
                    }
                }
            }
        }
    }

    fn multiply_idly(&mut self, sums: &Sums) {
        // A register that is zeroed in each turn would take a share of the pipes.
        for &[op, _] in multiplications(sums.grid.dot) {
            for sum in &sums.registers {
                emit!(self.code, op, register(sum), LOADED, LOADED);
            }
        }
    }

    fn take_rows(&mut self, sums: &mut Sums) -> Option<SumRows> {
        sums.take_rows(self.facts.sums_at_once)
    }
}

impl Neon {
    /// Loads runs of the same steps into `free` registers, and adds all their products.
    fn multiply_runs(&mut self, sums: &Sums, block: &BlockProduct, runs: &[Run], free: &[Vector]) {
        let dot = sums.grid.dot;
        let vectors = 0..ceil_div(block.outputs, LANES);
        let steps = runs[0].steps.clone();
        let weights = Vec::from_iter(steps.flat_map(|at| vectors.clone().map(move |it| (at, it))));
        // With two registers, each load comes before the products of the last, which a core that
        // runs in order needs. Pairs leave the second to their shuffle.
        let turns: &[u8] = if dot == Dot::IntegerPair { &[SCRATCH] } else { &[SCRATCH, LOADED] };
        let mut loaded = 0;
        for (index, &(step, vector)) in weights.iter().enumerate() {
            while loaded < weights.len().min(index + turns.len()) {
                let ((step, vector), to) = (weights[loaded], turns[loaded % turns.len()]);
                match block.weights(step, vector, LANES) {
                    Load::Lanes(at, LANES) if !multiplies_halves(dot) => {
                        self.code.load_neighbour(to, at)
                    }
                    load => self.load_factor(dot, to, &load),
                }
                loaded += 1;
            }
            let weights = turns[index % turns.len()];
            for (half, &[_, op]) in (0..).zip(multiplications(dot)) {
                for (Run { rows, steps }, inputs) in runs.iter().zip(free) {
                    // Loads in a row would leave the pipes of a narrow core without work.
                    if (index, half) == (0, 0) {
                        let words = (rows.end - rows.start) * (steps.end - steps.start);
                        self.code.load(
                            register(inputs),
                            block.input(rows.start, steps.start),
                            words * 4,
                        );
                    }
                    for row in rows.clone() {
                        let word = row - rows.start + step - steps.start;
                        let lane = if multiplies_halves(dot) { 2 * word + half } else { word };
                        let sum = register(sums.at(row, vector));
                        emit!(self.code, op, sum, weights, register(inputs), lane);
                    }
                }
            }
        }
    }

    /// Loads a factor as the instructions of a product take it. Only a shuffle or a
    /// difference changes [`LOADED`].
    fn load_factor(&mut self, dot: Dot, to: u8, load: &Load) {
        match *load {
            Load::Lanes(at, lanes) | Load::Spread(at, lanes, _) => {
                self.code.load(to, at, lanes * 4)
            }
            Load::Widened(at, lanes, format) => {
                self.code.load(to, at, lanes * format.bytes());
                let steps = widening(format);
                return self
                    .code
                    .convert(to, &steps[..steps.len() - usize::from(dot.is_integer())]);
            }
            Load::Differences(at, lanes, format, offsets) => {
                self.load_factor(dot, to, &Load::Widened(at, lanes, format));
                self.load_factor(dot, LOADED, &Load::Lanes(offsets, LANES));
                return emit!(self.code, Op::SubHalves, to, to, LOADED);
            }
            Load::Broadcast(at) => self.code.repeat(Op::Ld1rS, to, at),
            Load::Pair(at) => self.code.repeat(Op::Ld1rD, to, at),
            Load::LowerHalf(_) => unreachable!("only pairs of bf16 have an unused half"),
        }
        match (load, multiplies_halves(dot)) {
            (Load::Spread(.., lanes), false) => self.shuffle(to, lane_bytes(lanes)),
            (Load::Spread(.., lanes), true) => {
                let bytes = lane_bytes(lanes).map(u32::to_le_bytes);
                let moved = |index: u8| bytes.as_flattened()[usize::from(index)];
                self.shuffle(
                    to,
                    UNPAIRED.map(|it| u32::from_le_bytes(it.to_le_bytes().map(moved))),
                );
            }
            (_, true) if dot == Dot::Integer => self.code.convert(to, &[Op::XtnH]),
            (_, true) => self.shuffle(to, UNPAIRED),
            (_, false) => {}
        }
    }
}
