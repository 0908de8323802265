//! Operations that every backend makes out of its simpler ones in the same way.

use super::facts::Registers;
use super::format::Format;
use super::frame::{SPILLS_AT, STASH_AT};
use super::interface::Vectors;
use super::operations::{Argument, Compare, Shift, VectorOp};
use super::product::{LaneProduct, Load, SumGrid, Sums};
use super::registers::{Memory, Vector};
use crate::int::round_up;

/// The registers of each copy of a routine's instructions.
pub const ROUTINE_VECTORS: u8 = 8;
const QUIET_NAN: u32 = 0x7fc0_0000;

/// A new vector with this value.
pub fn load<'a>(backend: &mut impl Vectors, value: impl Into<Argument<'a>>) -> Vector {
    let vector = backend.vector();
    backend.set(&vector, value.into());
    vector
}

/// Leaves a `bf16` in the lower half of each lane. Adding just under half a step, and one more for
/// an odd result, rounds half to even.
pub fn round_to_bf16(backend: &mut impl Vectors, x: &Vector) {
    backend.select(x, Compare::Unordered.of(x, x), Argument::Bits(QUIET_NAN));
    let odd = backend.vector();
    backend.shift(Shift::Right, &odd, x, 16);
    backend.binary(VectorOp::And, &odd, &odd, Argument::Bits(1));
    backend.binary(VectorOp::AddInt, x, x, Argument::Bits(0x7fff));
    backend.binary(VectorOp::AddInt, x, x, (&odd).into());
    backend.shift(Shift::Right, x, x, 16);
}

/// Stores all live vectors just before the `stash`, with repeats up to a multiple of `ways`, and
/// loads them again after `call`, which gets the place of the first.
pub fn spilled<B: Vectors>(
    backend: &mut B,
    registers: Registers,
    ways: i64,
    stash: Memory,
    vectors: &[&Vector],
    call: impl FnOnce(&mut B, Memory),
) {
    assert_eq!(backend.free_vectors() + vectors.len() as i64, registers.count);
    let (bytes, count) = (registers.lanes * 4, round_up(vectors.len() as i64, ways));
    assert!(count * bytes <= STASH_AT - SPILLS_AT);
    let first = stash.plus(-count * bytes);
    for (index, vector) in (0..count).zip(vectors.iter().cycle()) {
        backend.store_elements(first.plus(index * bytes), vector, registers.lanes, Format::F32);
    }
    call(backend, first);
    for (index, vector) in (0..).zip(vectors) {
        backend.set(vector, first.plus(index * bytes).into());
    }
}

/// Starts sums that lie in vector registers.
pub fn start_sums(backend: &mut impl Vectors, grid: SumGrid, first: Option<&[Memory]>) -> Sums {
    let (mut registers, width) = (Vec::<Vector>::new(), grid.vectors as usize);
    for index in 0..grid.rows as usize * width {
        registers.push(match first {
            None => load(backend, 0.0),
            Some(first) if index < width => load(backend, first[index]),
            Some(_) => load(backend, &registers[index % width]),
        });
    }
    Sums { grid, registers, taken: 0 }
}

/// The distinct factors of one step's products, in the order in which they come.
pub struct Step<'a> {
    pub held: Vec<&'a Load>,
    pub streamed: Vec<(&'a Load, Vec<Use<'a>>)>,
}

/// A product of a streamed factor.
pub struct Use<'a> {
    pub sum: &'a Vector,
    /// The index of the held factor.
    pub held: usize,
}

impl<'a> Step<'a> {
    pub fn new(sums: &'a Sums, products: &'a [LaneProduct]) -> Step<'a> {
        let (mut held, mut streamed) = (Vec::new(), Vec::<(&Load, Vec<Use>)>::new());
        for product in products {
            let index =
                held.iter().position(|known| *known == &product.held).unwrap_or_else(|| {
                    held.push(&product.held);
                    held.len() - 1
                });
            let it = Use { sum: sums.at(product.row, product.vector), held: index };
            match streamed.iter_mut().rfind(|known| *known.0 == product.streamed) {
                Some(known) => known.1.push(it),
                None => streamed.push((&product.streamed, vec![it])),
            }
        }
        Step { held, streamed }
    }
}

/// Interleaves two vectors within each quad.
#[derive(Clone, Copy)]
pub enum Zip {
    /// `a0 b0 a1 b1`.
    Low,
    /// `a2 b2 a3 b3`.
    High,
    /// `a0 a1 b0 b1`.
    LowPairs,
    /// `a2 a3 b2 b3`.
    HighPairs,
}

const LANES: [Zip; 2] = [Zip::Low, Zip::High];
const PAIRS: [Zip; 2] = [Zip::LowPairs, Zip::HighPairs];

/// Moves values within quads, which are four neighbouring lanes that start at a multiple of four.
pub trait Quads: Vectors + Sized {
    /// `to` is not `b`.
    fn zip(&mut self, zip: Zip, to: &Vector, a: &Vector, b: &Vector);

    /// Transposes the four by four lanes of each quad.
    fn transpose_quads(&mut self, [a, b, c, d]: [Vector; 4]) -> [Vector; 4] {
        let [ab_low, ab_high] = interleave(self, LANES, a, b);
        let [cd_low, cd_high] = interleave(self, LANES, c, d);
        let [first, second] = interleave(self, PAIRS, ab_low, cd_low);
        let [third, fourth] = interleave(self, PAIRS, ab_high, cd_high);
        [first, second, third, fourth]
    }

    /// A vector whose lane `i` of each quad combines that quad of `vectors[i]`.
    fn fold_within_quads(&mut self, op: VectorOp, mut vectors: Vec<Vector>) -> Vector {
        for zips in [LANES, PAIRS] {
            let mut rest = std::mem::take(&mut vectors).into_iter();
            while let Some(a) = rest.next() {
                let b = rest.next().unwrap_or_else(|| load(self, &a));
                let [low, high] = interleave(self, zips, a, b);
                self.binary(op, &low, &low, (&high).into());
                vectors.push(low);
            }
        }
        vectors.remove(0)
    }
}

fn interleave(
    backend: &mut impl Quads,
    [low, high]: [Zip; 2],
    a: Vector,
    b: Vector,
) -> [Vector; 2] {
    let result = backend.vector();
    backend.zip(low, &result, &a, &b);
    backend.zip(high, &a, &a, &b);
    [result, a]
}
