//! Folds the values of one tile of outputs, and stores them.

use std::ops::Range;

use kernelgen_runtime::internal::portable::{Binary, DType};

use super::expression::evaluate;
use super::product::multiply;
use super::site::Site;
use super::store::store;
use crate::backend::{Argument, Compare, Vector, VectorOp};
use crate::emit::epilogue::round_to_integers;
use crate::emit::machine::Machine;
use crate::emit::post_ops::{Second, binary};
use crate::int::Int;
use crate::plan::nest::CHAIN_TERMS;
use crate::plan::walk::inside;

/// The places in the stash for a vector of ones, for sums that routines would overwrite, and for
/// the totals of long sums. Those of a product run on into the places that its operations do not need.
const ONES: i64 = 0;
const SUMS: i64 = 1;
const TOTALS: i64 = 2;

/// The running results of a tile, one for each piece.
struct Fold<'a> {
    site: &'a Site<'a>,
    pieces: usize,
    /// Empty if they lie in the stash.
    registers: Vec<Vector>,
    /// Whether sums are so long that they are added in chains, and those to totals.
    has_totals: bool,
}

/// Computes and stores the outputs at a site.
pub fn tile(m: &mut Machine, outputs: &Site) {
    let nest = outputs.nest();
    let vectors = if nest.folded().is_empty() {
        evaluate(m, outputs)
    } else if nest.along_fold {
        let (row_loop, lane_loop) = (outputs.lane_loop, nest.lane_loop());
        let rows =
            Site { row_loop, lane_loop, rows: outputs.elements, elements: 1, ..outputs.clone() };
        let ones = m.load(1.0);
        m.store(outputs.stash(m, ONES, 0), &ones, m.lanes());
        drop(ones);
        let vectors = Fold::run(m, &rows);
        vec![across_lanes(m, nest.fold, vectors)]
    } else {
        Fold::run(m, outputs)
    };
    let format = outputs.format(nest.operands.len() - 1);
    if !nest.folded().is_empty() && format.is_integer() && outputs.plan.bytes.is_none() {
        round_to_integers(m, &Vec::from_iter(&vectors), format, f32::NEG_INFINITY, f32::INFINITY);
    }
    store(m, outputs, vectors);
}

/// A vector whose lane `i` is the fold of all lanes of `vectors[i]`.
fn across_lanes(m: &mut Machine, fold: Binary, vectors: Vec<Vector>) -> Vector {
    if fold == Binary::Add {
        return m.fold_lanes(VectorOp::Add, vectors);
    }
    // The plain minimum and maximum can lose a NaN, and a sum cannot.
    let nans = m.zeros(vectors.len() as i64);
    nans.iter().zip(&vectors).for_each(|(nan, x)| m.select(nan, Compare::Unordered.of(x, x), x));
    let nans = m.fold_lanes(VectorOp::Add, nans);
    let result =
        m.fold_lanes(if fold == Binary::Max { VectorOp::Max } else { VectorOp::Min }, vectors);
    m.select(&result, Compare::Unordered.of(&nans, &nans), &nans);
    result
}

impl Fold<'_> {
    /// A new vector for each piece of the site, with the fold of all its values.
    fn run(m: &mut Machine, site: &Site) -> Vec<Vector> {
        let (nest, pieces) = (site.nest(), site.pieces(m).len());
        let terms = nest.folded().map(|index| site.int(nest.extents[index])).product::<Int>();
        let has_totals =
            nest.fold == Binary::Add && terms.known().is_none_or(|it| it > CHAIN_TERMS);
        let registers =
            if site.plan.problem.has_function() { Vec::new() } else { m.zeros(pieces as i64) };
        let fold = Fold { site, pieces, registers, has_totals };
        fold.reset(m);
        if has_totals {
            fold.fill(m, TOTALS, 0.0);
        }
        fold.loops(m, site, nest.kept);
        if !has_totals && !fold.registers.is_empty() {
            return fold.registers;
        }
        drop(fold);
        (0..pieces)
            .map(|it| m.load(site.stash(m, if has_totals { TOTALS } else { SUMS }, it)))
            .collect()
    }

    fn fill(&self, m: &mut Machine, slot: i64, value: f32) {
        let value = m.load(value);
        (0..self.pieces)
            .for_each(|piece| m.store(self.site.stash(m, slot, piece), &value, m.lanes()));
    }

    fn reset(&self, m: &mut Machine) {
        let identity = match self.site.plan.bytes {
            Some(DType::I8) => f32::from_bits(0x8080_8080),
            Some(_) => 0.0,
            None => self.site.nest().fold.identity(),
        };
        match self.registers.is_empty() {
            true => self.fill(m, SUMS, identity),
            false => self.registers.iter().for_each(|sum| m.set(sum, identity)),
        }
    }

    fn add_to_totals(&self, m: &mut Machine) {
        for piece in 0..self.pieces {
            let (at, stashed) =
                (self.site.stash(m, TOTALS, piece), self.site.stash(m, SUMS, piece));
            let total = m.load(at);
            m.update(
                VectorOp::Add,
                &total,
                self.registers.get(piece).map_or(stashed.into(), Argument::from),
            );
            m.store(at, &total, m.lanes());
        }
        self.reset(m);
    }

    /// The turns of a folded loop at a site.
    fn turns(site: &Site, index: usize) -> Range<Int> {
        let (nest, extent) = (site.nest(), site.int(site.nest().extents[index]));
        let window = nest.windows.iter().find(|window| window.folded_loop == index);
        window.map_or(0.into()..extent.clone(), |window| {
            let first = &site.at[window.output_loop] * window.stride - site.int(window.pad);
            inside(&first, window.dilation, &extent, site.int(window.extent))
        })
    }

    /// Takes in the values of the loops from `index` on.
    fn loops(&self, m: &mut Machine, site: &Site, index: usize) {
        let (nest, turns) = (site.nest(), Fold::turns(site, index));
        if index + 1 < nest.extents.len() {
            return m.for_range(turns.start, turns.end, |m, turn| {
                let site = site.moved(index, &turn).bound(m);
                self.loops(m, &site, index + 1)
            });
        }
        let chain = CHAIN_TERMS * if nest.along_fold { m.lanes() } else { 1 };
        let chains =
            if self.has_totals { (&turns.end - &turns.start).ceil_div(chain) } else { 1.into() };
        m.for_range(0, &chains, |m, number| {
            let first = m.bind(&turns.start + number * chain);
            let end =
                if chains.known() == Some(1) { turns.end } else { turns.end.min(&first + chain) };
            if nest.along_fold {
                m.for_pieces(&(end - &first), &[m.lanes(), 4, 1], |m, turn, elements| {
                    self.take(m, &Site { elements, ..site.moved(index, &(&first + turn)) })
                });
            } else if let Some(factors) = site.plan.factors {
                let terms = m.bind((end - &first).max(0));
                multiply(m, &site.moved(index, &first), factors, &terms, &self.registers);
            } else {
                m.for_range(first, end, |m, turn| self.take(m, &site.moved(index, &turn)));
            }
            if self.has_totals {
                self.add_to_totals(m);
            }
        });
    }

    /// Takes in the values at a site.
    fn take(&self, m: &mut Machine, site: &Site) {
        let nest = site.nest();
        for (piece, x) in evaluate(m, site).into_iter().enumerate() {
            if nest.along_fold && site.elements < m.lanes() {
                let present = m.load_lanes(site.stash(m, ONES, 0), site.elements);
                m.select(&x, Compare::Equal.of(&present, 0.0), nest.fold.identity());
            }
            if let Some(sum) = self.registers.get(piece) {
                match site.plan.bytes {
                    Some(DType::I8) => m.update(VectorOp::MaxSignedBytes, sum, &x),
                    Some(_) => m.update(VectorOp::MaxBytes, sum, &x),
                    None => binary(m, nest.fold, sum, Second::Loaded(x)),
                }
                continue;
            }
            let at = site.stash(m, SUMS, piece);
            binary(m, nest.fold, &x, Second::InPlace(at.into()));
            m.store(at, &x, m.lanes());
        }
    }
}
