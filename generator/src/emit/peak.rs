//! A body that measures how fast a core can multiply.

use super::machine::{EmittedStage, Level, Machine};
use super::schedule::{Stages, sequence};
use crate::backend::{Matrices, SumGrid};
use crate::plan::filter::Filter;
use crate::plan::target::Target;
use crate::problem::{Isa, Problem};
use crate::program::Program;

const TURNS: i64 = 20_000;

/// A body that ignores its tensors and issues nothing but independent multiply-adds, the widest
/// that the ISA has for the problem's types, with the operations that one call performs.
pub fn peak(problem: &Problem, isa: Isa) -> (Program, f64) {
    let target = Target::new(isa, None);
    let (mut m, filter) = (Machine::new(&target), Filter::new(problem));
    let grid = match filter.matrix_dot(&target).zip(target.isa.matrices) {
        Some((dot, Matrices { rows, vectors, depth, .. })) => {
            SumGrid { dot, rows, vectors, matrix_depth: Some(depth) }
        }
        None => {
            // Four pipes with a latency of four need 16 sums.
            let rows = target.isa.registers.count * 3 / 4;
            SumGrid { dot: filter.widest_dot(&target), rows, vectors: 1, matrix_depth: None }
        }
    };
    let sums = m.start_sums(grid, None);
    m.nest(&[Level::new(TURNS, [])], [], &mut |m| {
        m.multiply_idly(&sums);
        []
    });
    let words = grid.rows * grid.vectors * m.lanes() * grid.matrix_depth.unwrap_or(1);
    let operations = (2 * TURNS * words * grid.dot.channels()) as f64;
    let stage = EmittedStage { id: 0, tasks: 1.into(), nanoseconds: 0.0 };
    let stages = Stages { sequences: vec![sequence(1, vec![stage])], shared: 0, local: 0 };
    let schedule = stages.schedule(&mut m, None, None);
    (m.finish(schedule), operations)
}
