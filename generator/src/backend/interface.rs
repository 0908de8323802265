//! The trait that an architecture implements, in three parts.

use super::format::Format;
use super::operations::{Argument, Comparison, Shift, VectorFn, VectorOp};
use super::product::{BlockProduct, LaneProduct, SumGrid, SumRows, Sums};
use super::registers::{Memory, Pointer, Term, Vector};
use crate::program::MachineCode;

/// A body that is being written. It starts with its frame made, and with the words
/// of its task in the first variables.
pub trait Backend: Scalars + Vectors + Products {
    /// The bytes so far.
    fn offset(&self) -> usize;
    /// Returns to the caller. Only routines may follow.
    fn leave(&mut self);
    fn finish(self: Box<Self>) -> MachineCode;
}

/// A place in the code.
#[derive(Clone, Copy)]
pub struct Label(pub(super) usize);

/// A register that holds a 64-bit integer.
#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    /// Where scalar operations take and leave their value. Any other instruction may change it.
    Result,
    /// Where those with two operands take the second. A sum of several terms may change it.
    Second,
    Pointer(&'a Pointer),
}

#[derive(Clone, Copy)]
pub enum Condition {
    NotPositive,
    NotZero,
}

/// The level that a prefetch fills.
#[derive(Clone, Copy)]
pub enum Cache {
    First,
    Second,
}

/// Integers, addresses and jumps. Arithmetic wraps.
pub trait Scalars {
    /// A free register, with arbitrary contents.
    fn pointer(&mut self) -> Pointer;
    /// The memory at an offset in the frame, past the variables.
    fn frame(&self, offset: i64) -> Memory;
    /// The memory of a variable.
    fn variable(&self, variable: usize) -> Memory;

    /// `to = offset + Σ terms`.
    fn set_linear(&mut self, to: Scalar, terms: &[Term], offset: i64);
    /// `to += offset + Σ terms`.
    fn add_linear(&mut self, to: Scalar, terms: &[Term], offset: i64);
    /// Whether this offset can be added to a variable in [`Scalar::Second`].
    fn is_near(&self, offset: i64) -> bool;
    /// Stores the result in a variable.
    fn keep(&mut self, variable: usize);
    /// Replaces the result by the lesser of it and the second operand.
    fn minimum(&mut self);
    /// Likewise the greater.
    fn maximum(&mut self);
    /// Likewise their product.
    fn multiply(&mut self);
    /// Likewise their quotient, rounded down. The second is positive.
    fn floor_div(&mut self);
    /// The same by a known divisor.
    fn floor_div_by(&mut self, divisor: i64);
    /// Replaces the result by `result × factor` modulo `modulus`, which both are below.
    fn product_modulo(&mut self, factor: i64, modulus: i64);
    /// Replaces the result by the word at that address.
    fn load_word(&mut self);
    /// Stores the result at an address.
    fn store_word(&mut self, address: &Pointer);
    /// Asks for a cache line. The address need not be valid.
    fn prefetch(&mut self, line: Memory, cache: Cache);

    fn label(&mut self) -> Label;
    fn place(&mut self, label: Label);
    fn jump(&mut self, to: Label);
    fn jump_if(&mut self, value: Scalar, condition: Condition, to: Label);
    /// Increments a variable, and jumps while it is below another.
    fn count_up(&mut self, index: usize, end: usize, to: Label);
    /// Decrements a counter, and jumps unless it is then zero.
    fn count_down(&mut self, counter: &Pointer, to: Label);
}

/// Vectors of 32-bit lanes. An operation may take one free register as a temporary, unless it says more.
pub trait Vectors {
    /// A free register, with arbitrary contents.
    fn vector(&mut self) -> Vector;
    fn free_vectors(&self) -> i64;

    fn set(&mut self, to: &Vector, value: Argument);
    /// `to = a op b`.
    fn binary(&mut self, op: VectorOp, to: &Vector, a: &Vector, b: Argument);
    fn unary(&mut self, function: VectorFn, to: &Vector, x: &Vector);
    fn shift(&mut self, shift: Shift, to: &Vector, x: &Vector, bits: u8);
    /// `sum += a × b`. This and the next two round once if the instruction set fuses them.
    fn mul_add(&mut self, sum: &Vector, a: &Vector, b: Argument);
    /// `sum -= a × b`.
    fn mul_sub(&mut self, sum: &Vector, a: &Vector, b: Argument);
    /// `p = p × x + c`, where `c` is not `p`.
    fn horner(&mut self, p: &Vector, x: &Vector, c: Argument);
    /// Sets `to` to `value` in some lanes. It takes two temporaries.
    fn select(&mut self, to: &Vector, lanes: Comparison, value: Argument);
    /// Rounds to the nearest integer, half to even, for a store in this format, which gives 0 for a
    /// NaN. An i32 saturates; for a narrower format the value must be in range.
    fn round_to_integer(&mut self, x: &Vector, format: Format);

    /// Reads only the first `lanes` elements, and zeroes the other lanes.
    fn load_elements(&mut self, from: Memory, lanes: i64, format: Format) -> Vector;
    /// Writes only the first `lanes` elements. Floats are rounded to nearest even, and integers must
    /// be in range. It takes two temporaries. `value` is lost, unless whole lanes are all stored.
    fn store_elements(&mut self, to: Memory, value: &Vector, lanes: i64, format: Format);
    /// A new vector of elements that lie apart, zero past them.
    fn gather(&mut self, elements: &[Memory], format: Format) -> Vector;
    /// Four new vectors: lane `i` of vector `j` is element `j` at `rows[i]`, and zero past the rows.
    fn load_transposed(&mut self, rows: &[Memory], format: Format) -> [Vector; 4];
    /// Lane `i` becomes lane `pattern[i]`.
    fn rearrange(&mut self, vector: &Vector, pattern: &[u32]);
    /// Rounds floats below 2^22 to whole numbers, and replaces each by an entry of a table of 256
    /// bytes, for a narrow store. The lowest six bits of the number choose a word, and the next two a
    /// byte of that. A NaN gives 0. It takes two temporaries.
    fn look_up(&mut self, _x: &Vector, _table: Memory) {
        unreachable!("the instruction set has no such tables");
    }
    /// A vector whose lane `i` combines all lanes of `vectors[i]`, for up to four.
    fn fold_lanes(&mut self, op: VectorOp, vectors: Vec<Vector>) -> Vector;

    /// Applies the routine at a label to each of `vectors`, which must be all the live ones.
    fn call(&mut self, routine: Label, vectors: &[&Vector]);
    /// Starts a routine, and returns its argument. What follows must be lane-wise operations on at
    /// most eight vectors, temporaries included, and on constants.
    fn start_routine(&mut self, routine: Label) -> Vector;
    /// Ends it, with its result in its argument.
    fn end_routine(&mut self, routine: Label, x: Vector);
}

/// The multiply-adds of a tile.
pub trait Products {
    /// Sums of zero, or else sums whose every row starts as the vectors at `first`.
    fn start_sums(&mut self, grid: SumGrid, first: Option<&[Memory]>) -> Sums;
    fn multiply_block(&mut self, sums: &Sums, block: &BlockProduct);
    /// One step. Each distinct factor is loaded once, the streamed ones in the order given.
    fn multiply_lanes(&mut self, sums: &Sums, products: &[LaneProduct]);
    /// Adds a product to each sum without a load, as fast as the core can.
    fn multiply_idly(&mut self, sums: &Sums);
    /// Hands on the next few rows, if any are left. The earlier ones must have been dropped.
    fn take_rows(&mut self, sums: &mut Sums) -> Option<SumRows>;
}
