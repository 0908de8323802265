//! Branches and loops. Those whose outcome is known leave no trace in the code.

use std::ops::Range;

use super::variables::Machine;
use crate::backend::{Condition, Pointer, Scalar};
use crate::int::Int;

/// One loop of a nest that moves `N` pointers.
#[derive(Clone, Debug)]
pub struct Level<const N: usize> {
    /// Not negative.
    pub count: Int,
    /// The bytes from one turn to the next, for each pointer.
    pub steps: [i64; N],
}

impl<const N: usize> Level<N> {
    pub fn new(count: impl Into<Int>, steps: [i64; N]) -> Self {
        Level { count: count.into(), steps }
    }

    /// Drops loops of one turn, and joins each loop that carries on where the next inner one ends.
    pub fn simplify(levels: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut simple: Vec<Self> = Vec::new();
        for mut level in levels.into_iter().filter(|level| level.count.known() != Some(1)) {
            if let (Some(outer), Some(count)) = (simple.last(), level.count.known())
                && outer.steps == level.steps.map(|step| step.wrapping_mul(count))
            {
                level.count = &outer.count * count;
                simple.pop();
            }
            simple.push(level);
        }
        simple
    }
}

impl Machine {
    /// Emits `body(true)` for a positive value and `body(false)` for any other.
    pub fn branch(&mut self, value: &Int, mut body: impl FnMut(&mut Machine, bool)) {
        if let Some(value) = value.known() {
            return self.scope(|m| body(m, value > 0));
        }
        let end = self.backend.label();
        self.when_positive(value, |m| {
            body(m, true);
            m.backend.jump(end);
        });
        self.scope(|m| body(m, false));
        self.backend.place(end);
    }

    pub fn when_positive(&mut self, value: &Int, body: impl FnOnce(&mut Machine)) {
        self.unless(value, Condition::NotPositive, body);
    }

    pub fn when_equal(&mut self, value: &Int, to: i64, body: impl FnOnce(&mut Machine)) {
        self.unless(&(value - to), Condition::NotZero, body);
    }

    fn unless(&mut self, value: &Int, skip: Condition, body: impl FnOnce(&mut Machine)) {
        match (value.known(), skip) {
            (Some(1..), Condition::NotPositive) | (Some(0), Condition::NotZero) => self.scope(body),
            (Some(_), _) => {}
            (None, _) => {
                let end = self.backend.label();
                self.evaluate(Scalar::Result, value);
                self.backend.jump_if(Scalar::Result, skip, end);
                self.scope(body);
                self.backend.place(end);
            }
        }
    }

    /// Loops over `start..end`, which may be empty.
    pub fn for_range(
        &mut self,
        start: impl Into<Int>,
        end: impl Into<Int>,
        body: impl FnOnce(&mut Machine, Int),
    ) {
        self.scope(|m| {
            let (start, end) = (start.into(), end.into());
            let turns = (&end - &start).known();
            match turns {
                Some(..=0) => return,
                Some(1) => return body(m, start),
                _ => {}
            }
            let (index, end) = (m.variable(&start), m.variable(&end));
            let turns = turns.map_or(Int::variable(end) - Int::variable(index), Int::from);
            m.when_positive(&turns, |m| {
                let top = m.backend.label();
                m.backend.place(top);
                m.scope(|m| body(m, Int::variable(index)));
                m.backend.count_up(index, end, top);
            });
        });
    }

    /// Covers `start..end` with stretches. `body` gets the start of one and returns its end, which must be later.
    pub fn for_stretches(
        &mut self,
        Range { start, end }: &Range<Int>,
        body: impl FnOnce(&mut Machine, Int) -> Int,
    ) {
        self.when_positive(&(end - start), |m| {
            let (index, end, top) = (m.variable(start), m.variable(end), m.backend.label());
            m.backend.place(top);
            m.scope(|m| {
                let next = body(m, Int::variable(index));
                m.evaluate(Scalar::Result, &(next - 1));
            });
            m.backend.keep(index);
            m.backend.count_up(index, end, top);
        });
    }

    /// The first index of a range for which `test` gives a positive number, or else its end.
    pub fn first_where(
        &mut self,
        Range { start, end }: &Range<Int>,
        test: impl FnOnce(&mut Machine, Int) -> Int,
    ) -> Int {
        let index = self.variable(start);
        self.when_positive(&(end - start), |m| {
            let (end, top, found) = (m.variable(end), m.backend.label(), m.backend.label());
            m.backend.place(top);
            m.scope(|m| {
                let holds = test(m, Int::variable(index));
                m.when_positive(&holds, |m| m.backend.jump(found));
            });
            m.backend.count_up(index, end, top);
            m.backend.place(found);
        });
        Int::variable(index)
    }

    /// Positive if `test` gives a positive number for some index of a range, and else zero.
    pub fn any(&mut self, range: &Range<Int>, test: impl FnOnce(&mut Machine, Int) -> Int) -> Int {
        if (&range.end - &range.start).known() == Some(1) {
            return test(self, range.start.clone());
        }
        &range.end - self.first_where(range, test)
    }

    /// Covers `0..total` with pieces whose size is known, given to `body` after their start. A
    /// known total leaves one odd piece; an unknown one is finished with the smaller `sizes`.
    pub fn for_pieces(
        &mut self,
        total: &Int,
        sizes: &[i64],
        mut body: impl FnMut(&mut Machine, Int, i64),
    ) {
        self.scope(|m| {
            let (total, mut done) = (m.bind(total), Int::from(0));
            for &size in sizes {
                let pieces = m.bind((&total - &done).floor_div(size));
                m.for_range(0, &pieces, |m, piece| body(m, &done + piece * size, size));
                done = done + pieces * size;
                match (&total - &done).known() {
                    Some(0) => return,
                    Some(rest) => return body(m, done, rest),
                    None => {}
                }
            }
            assert_eq!(sizes.last(), Some(&1), "the pieces must cover any total");
        });
    }

    /// Block `index`, of `blocks` that cover at least `0..total`. It may be empty.
    pub fn block(
        &mut self,
        index: &Int,
        blocks: impl Into<Int>,
        size: i64,
        total: &Int,
    ) -> Range<Int> {
        let start = index * size;
        match (blocks.into() * size - total).known() {
            Some(0) => start.clone()..start + size,
            _ => self.bind(start.min(total))..self.bind((start + size).min(total)),
        }
    }

    /// Gives `body` the size of block `index` of `total` as a known number.
    pub fn with_block_size(
        &mut self,
        index: &Int,
        block: i64,
        total: i64,
        mut body: impl FnMut(&mut Machine, i64),
    ) {
        if total <= block || total % block == 0 {
            return self.scope(|m| body(m, block.min(total)));
        }
        let whole = Int::from(total / block) - index;
        self.branch(&whole, |m, whole| body(m, if whole { block } else { total % block }));
    }

    /// The coordinates of `index` in a grid, the last of which varies fastest.
    pub fn unravel<const N: usize>(
        &mut self,
        index: &Int,
        extents: [impl Into<Int>; N],
    ) -> [Int; N] {
        let extents = extents.map(Into::into);
        let is_long = |axis: &usize| extents[*axis].known().is_none_or(|extent| extent > 1);
        let mut coordinates = [(); N].map(|()| Int::from(0));
        let mut rest = index.clone();
        for axis in (0..N).rev().filter(is_long) {
            if !(0..axis).any(|axis| is_long(&axis)) {
                coordinates[axis] = self.bind(rest);
                break;
            }
            let extent = self.bind(&extents[axis]);
            let outer = self.bind(rest.floor_div(&extent));
            coordinates[axis] = self.bind(rest - &outer * extent);
            rest = outer;
        }
        coordinates
    }

    /// Runs `body` in a nest of loops, outermost first, that counts in registers. Returns the
    /// bytes by which each pointer has moved when it ends.
    pub fn nest<const N: usize>(
        &mut self,
        levels: &[Level<N>],
        pointers: [&Pointer; N],
        body: &mut dyn FnMut(&mut Machine) -> [Int; N],
    ) -> [Int; N] {
        let Some((level, inner)) = levels.split_first() else { return body(self) };
        match level.count.known() {
            Some(0) => return [(); N].map(|()| Int::from(0)),
            Some(1) => return self.nest(inner, pointers, body),
            _ => {}
        }
        let counter = self.pointer(&level.count);
        let (top, end) = (self.backend.label(), self.backend.label());
        if level.count.known().is_none() {
            self.backend.jump_if(Scalar::Pointer(&counter), Condition::NotPositive, end);
        }
        self.backend.place(top);
        let moved = self.nest(inner, pointers, body);
        for ((pointer, step), moved) in pointers.into_iter().zip(level.steps).zip(moved) {
            self.advance(pointer, &(Int::from(step) - moved));
        }
        self.backend.count_down(&counter, top);
        self.backend.place(end);
        level.steps.map(|step| &level.count * step)
    }
}
