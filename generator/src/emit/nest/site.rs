//! Where a nest's operands are at some turns of its loops, and how their vectors are read.

use kernelgen_runtime::internal::model::Word;
use kernelgen_runtime::internal::portable::Nest;

use crate::backend::{Format, Memory, Vector};
use crate::emit::machine::Machine;
use crate::emit::post_ops::Second;
use crate::emit::transfer::{Dim, read};
use crate::int::Int;
use crate::plan::nest::NestPlan;

/// A box of turns: some `rows` along one loop, by some `elements` along the one in the lanes.
#[derive(Clone)]
pub struct Site<'a> {
    pub plan: &'a NestPlan<'a>,
    /// The words that the call gives.
    pub given: &'a [Int],
    /// Each operand's address at the first turn, without its lookup.
    pub starts: Vec<Int>,
    /// The first turn of each loop.
    pub at: Vec<Int>,
    pub row_loop: usize,
    pub lane_loop: usize,
    pub rows: i64,
    pub elements: i64,
}

/// The turns in one vector.
#[derive(Clone, Copy)]
pub struct Piece {
    pub row: i64,
    pub first: i64,
    pub lanes: i64,
}

impl<'a> Site<'a> {
    pub fn nest(&self) -> &'a Nest {
        &self.plan.problem.nest
    }

    pub fn int(&self, word: Word) -> Int {
        match word {
            Word::Known(value) => value.into(),
            Word::Given(index) => self.given[index].clone(),
        }
    }

    pub fn format(&self, operand: usize) -> Format {
        self.nest().operands[operand].dtype.into()
    }

    /// In elements.
    pub fn step(&self, operand: usize, index: usize) -> Int {
        self.int(self.nest().steps_of(operand)[index])
    }

    /// The same, some turns further along a loop.
    pub fn moved(&self, index: usize, turns: &Int) -> Site<'a> {
        let mut site = self.clone();
        site.at[index] = &site.at[index] + turns;
        for (operand, start) in site.starts.iter_mut().enumerate() {
            *start = &*start + turns * (self.step(operand, index) * self.format(operand).bytes());
        }
        site
    }

    /// The same, with each address evaluated once.
    pub fn bound(mut self, m: &mut Machine) -> Site<'a> {
        self.starts.iter_mut().for_each(|start| *start = m.bind(&*start));
        self
    }

    /// Its vectors, with the rows innermost.
    pub fn pieces(&self, m: &Machine) -> Vec<Piece> {
        let column = |first: i64| {
            let lanes = m.lanes().min(self.elements - first);
            (0..self.rows).map(move |row| Piece { row, first, lanes })
        };
        (0..self.elements).step_by(m.lanes() as usize).flat_map(column).collect()
    }

    pub fn address(&self, operand: usize) -> Int {
        let lookup = self.nest().operands[operand].lookup.map(|(table, step)| {
            self.starts[table].load() * (self.int(step) * self.format(operand).bytes())
        });
        &self.starts[operand] + lookup.unwrap_or_default()
    }

    /// Whether each vector of an operand is neighbouring elements, or one for all lanes.
    pub fn is_in_place(&self, operand: usize) -> bool {
        self.elements == 1 || matches!(self.step(operand, self.lane_loop).known(), Some(0 | 1))
    }

    /// Gives `visit` the index of each piece, with its place in an operand that is in place. The
    /// lanes are absent if they all have one element.
    pub fn visit(
        &self,
        m: &mut Machine,
        operand: usize,
        mut visit: impl FnMut(&mut Machine, usize, Memory, Option<i64>),
    ) {
        let (pointer, bytes) = (m.pointer(&self.address(operand)), self.format(operand).bytes());
        let is_spread = self.step(operand, self.lane_loop).known() == Some(0);
        for (index, Piece { row, first, lanes }) in self.pieces(m).into_iter().enumerate() {
            let offset =
                self.step(operand, self.row_loop) * row + if is_spread { 0 } else { first };
            visit(m, index, pointer.at(offset * bytes), (!is_spread).then_some(lanes));
        }
    }

    /// A new vector for each piece of an operand.
    pub fn load(&self, m: &mut Machine, operand: usize) -> Vec<Vector> {
        let (format, mut vectors) = (self.format(operand), Vec::new());
        if self.is_in_place(operand) {
            self.visit(m, operand, |m, _, at, lanes| {
                vectors.push(Second::new(m, at, lanes, format).into_vector(m));
            });
            return vectors;
        }
        let [line, lane] = [(self.rows, self.row_loop), (self.elements, self.lane_loop)]
            .map(|(count, index)| Dim::new(count, self.step(operand, index), 0));
        // An offset can have a multiple of only one variable.
        let rows = if line.from.known().is_some() { self.rows } else { 1 };
        for Piece { row, first, lanes } in
            self.pieces(m).into_iter().filter(|it| it.row % rows == 0)
        {
            let pointer = m.pointer(&(self.address(operand) + &line.from * (row * format.bytes())));
            vectors.extend(read(m, &pointer, format, &line, rows, &lane, first..first + lanes));
        }
        vectors
    }

    /// Room in the stash for a piece, in one of the places for a tile.
    pub fn stash(&self, m: &Machine, slot: i64, piece: usize) -> Memory {
        m.stash(slot * self.plan.slot + piece as i64)
    }
}
