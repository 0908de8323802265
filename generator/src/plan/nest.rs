//! Plans a nest: the tile of its innermost two loops, and the blocks that tasks share.

use std::borrow::Cow;

use kernelgen_runtime::internal::Sizes;
use kernelgen_runtime::internal::model::Word;
use kernelgen_runtime::internal::portable::{Binary, DType, Function, Nest, Operation, Unary};

use super::cuts::{cheapest, whole_pieces};
use super::grid::{TileSize, grid_cycles, sizes};
use super::target::{StepCounts, Target};
use crate::backend::frame::STASHED_VECTORS;
use crate::int::ceil_div;
use crate::problem::Blocking;

/// The values that a task takes, or a product's multiply-adds, and the nanoseconds for a task.
const TASK_VOLUME: i64 = 8 << 10;
const PRODUCT_TASK_VOLUME: i64 = 128 << 10;
const TASK_NANOSECONDS: f64 = 2500.0;
/// The vectors of a tile, unless its expression is long or it is a product.
const TILE_VECTORS: i64 = 4;
/// The same if it calls a routine, whose long chains overlap only within one call.
const ROUTINE_VECTORS: i64 = 8;
/// The places for a tile in the stash that no operation has.
pub const RESERVED_SLOTS: i64 = 3;
/// The rows of a product's tile, each of which may need a pointer.
const MOST_PRODUCT_ROWS: i64 = 8;
/// The most terms of a sum that are added one after another.
pub const CHAIN_TERMS: i64 = 512;

/// A nest with the sizes to plan for.
#[derive(Clone, Debug, PartialEq)]
pub struct NestProblem {
    pub nest: Nest,
    /// The planned value of each word that a call gives.
    pub given: Vec<i64>,
}

pub struct NestPlan<'a> {
    pub problem: Cow<'a, NestProblem>,
    /// Their type, if it takes the maxima of bytes. Its problem then has words of four.
    pub bytes: Option<DType>,
    /// The operands of a matrix product: one that is the same in all lanes, and one in all rows.
    pub factors: Option<[usize; 2]>,
    /// The turns of the last two loops over outputs in a tile, and in a block.
    pub tile: [i64; 2],
    pub block: [i64; 2],
    /// The vectors that the stash has for each operation.
    pub slot: i64,
    pub task_volume: i64,
}

impl NestProblem {
    pub fn planned(&self, word: Word) -> i64 {
        word.get(&self.given)
    }

    /// The turns of all loops together.
    pub fn volume(&self) -> i64 {
        self.nest
            .extents
            .iter()
            .fold(1, |all, &extent| self.planned(extent).max(1).saturating_mul(all))
    }

    /// Whether that depends on the call.
    pub fn is_open(&self) -> bool {
        self.nest.extents.iter().any(|extent| matches!(extent, Word::Given(_)))
    }

    /// Those of the planned call.
    pub fn sizes(&self) -> Sizes {
        Sizes { batch: 1, output_length: self.volume(), ..Sizes::default() }
    }

    /// Whether its expression calls a routine, which leaves no register alive.
    pub fn has_function(&self) -> bool {
        let is_short = |function| matches!(function, Function::Unary(Unary::Square));
        self.nest.operations.iter().any(|it| matches!(*it, Operation::Apply(f, _) if !is_short(f)))
    }

    fn step(&self, operand: usize, index: usize) -> Word {
        self.nest.steps_of(operand)[index]
    }

    fn factors(&self) -> Option<[usize; 2]> {
        use Operation::{Combine, Load};
        let (nest, zero) = (&self.nest, Word::Known(0));
        let [Load(a), Load(b), Combine(Binary::Mul, 0, 1)] = *nest.operations else { return None };
        let is_plain = nest.operands.iter().all(|it| it.dtype == DType::F32 && it.lookup.is_none());
        let sums = nest.fold == Binary::Add && !nest.folded().is_empty() && nest.windows.is_empty();
        let suits = |&[a, b]: &[usize; 2]| {
            let steps = [(a, 1), (b, 1), (b, 2)].map(|(it, back)| self.step(it, nest.kept - back));
            steps == [zero, Word::Known(1), zero]
        };
        [[a, b], [b, a]].into_iter().find(suits).filter(|_| is_plain && sums && !nest.along_fold)
    }

    /// The same on whole words, if it takes the maxima of bytes that lie side by side in the lanes.
    fn on_words(&self) -> Option<NestProblem> {
        let (mut nest, lane) = (self.nest.clone(), self.nest.kept - 1);
        let [input, output] = &*self.nest.operands else { return None };
        let is_fit = *nest.operations == [Operation::Load(0), Operation::FromInteger(0)]
            && nest.fold == Binary::Max
            && !nest.along_fold
            && input == output
            && input.dtype.is_quantised()
            && self.is_even(lane)
            && (0..2).all(|operand| self.step(operand, lane) == Word::Known(1));
        let quarter = |word: &mut Word| match word {
            &mut Word::Known(bytes) => {
                (is_fit && bytes % 4 == 0).then(|| *word = Word::Known(bytes / 4))
            }
            Word::Given(_) => None,
        };
        quarter(&mut nest.extents.to_mut()[lane])?;
        let (loops, steps) = (self.nest.extents.len(), nest.steps.to_mut().iter_mut().enumerate());
        steps.filter(|(index, _)| index % loops != lane).try_for_each(|it| quarter(it.1))?;
        nest.operations.to_mut().pop();
        nest.operands.to_mut().iter_mut().for_each(|operand| operand.dtype = DType::I32);
        Some(NestProblem { nest, given: self.given.clone() })
    }

    /// Whether all turns of a loop over outputs take the same turns of the folded ones, and the
    /// same lookups, so that a tile can span it.
    fn is_even(&self, index: usize) -> bool {
        let tables = self.nest.operands.iter().filter_map(|operand| operand.lookup);
        self.nest.windows.iter().all(|window| window.output_loop != index)
            && tables.map(|(table, _)| self.step(table, index)).all(|step| step == Word::Known(0))
    }
}

impl<'a> NestPlan<'a> {
    pub fn new(problem: &'a NestProblem, target: &Target) -> NestPlan<'a> {
        let on_words = problem.on_words();
        let bytes = on_words.as_ref().map(|_| problem.nest.operands[0].dtype);
        let problem = on_words.map_or(Cow::Borrowed(problem), Cow::Owned);
        let (nest, lanes, factors) = (&problem.nest, target.lanes(), problem.factors());
        let (row, lane) = (nest.kept - 2, nest.kept - 1);
        let extent = |index: usize| match nest.extents[index] {
            Word::Known(extent) => extent.max(1),
            Word::Given(_) => i64::MAX / 2,
        };
        let room = STASHED_VECTORS / (RESERVED_SLOTS + nest.operations.len() as i64);
        let is_transposed = |operand: usize| {
            !matches!(problem.step(operand, lane), Word::Known(0 | 1))
                && problem.step(operand, row) == Word::Known(1)
        };
        let transposes = !nest.along_fold && (0..nest.operands.len()).any(is_transposed);
        let vectors = ceil_div(extent(lane), lanes);
        // A selection holds two values in registers.
        let selects = nest.operations.iter().any(|it| matches!(it, Operation::Select(..)));
        let is_in_place = |operand| matches!(problem.step(operand, lane), Word::Known(0 | 1));
        let is_long = problem.has_function()
            && nest.folded().is_empty()
            && (0..nest.operands.len()).all(is_in_place)
            && !selects;
        let slot = 1 << room.min(if is_long { ROUTINE_VECTORS } else { TILE_VECTORS }).ilog2();
        let tile = match factors {
            Some(_) => {
                let planned = [row, lane].map(|it| problem.planned(nest.extents[it]).max(1));
                let size = product_tile(target, planned[0], ceil_div(planned[1], lanes));
                [size.rows, size.vectors * lanes]
            }
            None if nest.along_fold => [1, if problem.is_even(lane) { slot } else { 1 }],
            None => {
                let vectors = if transposes { 1 } else { vectors.min(slot) };
                [if problem.is_even(row) { slot / vectors } else { 1 }, vectors * lanes]
            }
        };

        let task_volume = if factors.is_some() { PRODUCT_TASK_VOLUME } else { TASK_VOLUME };
        let terms = nest.folded().map(|index| problem.planned(nest.extents[index]).max(1));
        let outputs = (task_volume / terms.fold(1, i64::saturating_mul)).max(1);
        // Each lane of a transposing tile has a cache line of its own, which the next rows read too.
        let width = if transposes { 8 * lanes } else { outputs };
        let width = match nest.extents[lane] {
            Word::Known(all) if all <= 2 * width => all.max(1),
            _ => (width / tile[1]).max(1) * tile[1],
        };
        let height = outputs / width.min(problem.planned(nest.extents[lane]).max(1));
        let block = [(height / tile[0]).max(1) * tile[0], width];
        NestPlan { problem, bytes, factors, tile, block, slot, task_volume }
    }

    /// The estimate for a call.
    pub fn nanoseconds(&self) -> f64 {
        self.problem.volume() as f64 / self.task_volume as f64 * TASK_NANOSECONDS
    }
}

/// The fastest for a product of so many rows and vectors.
fn product_tile(target: &Target, rows: i64, vectors: i64) -> TileSize {
    let step = |rows: i64, vectors: i64| {
        let (sums, shuffles) = (rows * vectors, rows * target.isa.broadcast_shuffles);
        let (products, weights, inputs) = (sums, vectors, rows);
        target.step_cycles(StepCounts {
            sums,
            products,
            weights,
            inputs,
            miss_cycles: 0.0,
            shuffles,
        })
    };
    let work = TileSize { rows: rows.min(MOST_PRODUCT_ROWS), vectors };
    // A store of part of a vector takes two temporaries.
    let fits = |size: &TileSize| size.rows * size.vectors + 3 <= target.isa.registers.count;
    let options = sizes(target.isa.registers, &Blocking::default(), work).into_iter().filter(fits);
    cheapest(options, |size| {
        grid_cycles(whole_pieces(rows, size.rows), whole_pieces(vectors, size.vectors), step)
    })
}
