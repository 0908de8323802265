//! The extents and offsets of a block, as formulas of its place in the signal.
//!
//! The formulas have the model's symbols and two more. A symbol is at least 1, so each of these
//! is given plus one: the positions with the block, in the place of time; those before it; and
//! whether it is the last. The graph of a block sees each result as a symbol of its own, likewise.

use std::collections::HashMap;

use anyhow::Result;

use super::clock::Clock;
use crate::graph::{Condition, Dim};

/// A number that is never negative.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct BlockSize {
    pub formula: Dim,
    /// With the longest block in the place of time.
    pub most: Dim,
    pub planned: i64,
}

pub struct BlockSizes {
    time: usize,
    /// The number of the model's symbols.
    symbols: usize,
    planned_block: i64,
    /// The later symbols of a block's graph.
    pub given: Vec<BlockSize>,
    indices: HashMap<BlockSize, usize>,
    pub conditions: Vec<Condition>,
}

impl BlockSize {
    /// One that takes no memory.
    pub fn offset(formula: Dim) -> Self {
        Self { formula: formula.greatest(0), most: 0.into(), planned: 0 }
    }

    /// `width` where `flag` is 1, and else 0.
    pub fn if_set(flag: &Dim, width: i64) -> Self {
        Self { formula: flag * width, most: width.into(), planned: width.max(1) }
    }

    /// Through a function that never falls.
    pub fn map(&self, function: impl Fn(&Dim) -> Dim) -> Self {
        let planned = function(&self.planned.into()).at(&[]);
        Self { formula: function(&self.formula), most: function(&self.most), planned }
    }
}

impl BlockSizes {
    pub fn new(time: usize, symbols: usize, planned_block: i64) -> Self {
        let (given, indices, conditions) = Default::default();
        Self { time, symbols, planned_block, given, indices, conditions }
    }

    pub fn before(&self) -> Dim {
        Dim::symbol(self.symbols) - 1
    }

    pub fn after(&self) -> Dim {
        Dim::symbol(self.time) - 1
    }

    pub fn is_last(&self) -> Dim {
        Dim::symbol(self.symbols + 1) - 1
    }

    /// A size of the model, if the signal ends with this block.
    pub fn at_end(&self, dim: &Dim) -> Dim {
        dim.with_symbol(self.time, &self.after())
    }

    /// 1 if a clock runs after so many inputs, and else 0.
    pub fn has_started(clock: &Clock, inputs: &Dim) -> Dim {
        (inputs - clock.start + 1).greatest(0).least(1)
    }

    fn done(clock: &Clock, inputs: &Dim) -> Dim {
        match clock.ready.at(clock.start - 1) == 0 && clock.ready.at(0) <= 0 {
            true => clock.ready.after(inputs).greatest(0),
            false => clock.ready.after(inputs) * Self::has_started(clock, inputs),
        }
    }

    /// The first position that this block computes.
    pub fn first(&self, clock: &Clock) -> Dim {
        Self::done(clock, &self.before())
    }

    /// The number of them.
    pub fn count(&self, clock: &Clock) -> Result<BlockSize> {
        let done = Self::done(clock, &self.after());
        let rest = self.is_last() * (self.at_end(&clock.total) - &done);
        Ok(BlockSize {
            formula: done + rest - self.first(clock),
            most: clock.most(&Dim::symbol(self.time))?,
            planned: clock.usual(self.planned_block),
        })
    }

    /// As the graph of a block has it.
    pub fn dim(&mut self, size: BlockSize) -> Dim {
        if size.formula.known().is_some() {
            return size.formula;
        }
        let index = *self.indices.entry(size).or_insert_with_key(|size| {
            self.given.push(size.clone());
            self.given.len() - 1
        });
        Dim::symbol(self.symbols + index) - 1
    }

    /// Refuses the calls in which a formula is negative.
    pub fn require(&mut self, value: Dim, text: impl FnOnce() -> String) {
        if value.bounds()[0] < 0.0 && self.conditions.iter().all(|it| it.value != value) {
            self.conditions.push(Condition { value, text: text() });
        }
    }

    /// Refuses to finish a signal for which a size of the model is negative.
    pub fn require_at_end(&mut self, value: &Dim, text: impl FnOnce() -> String) {
        self.require(self.is_last() * self.at_end(value).least(0), text);
    }
}
