//! A row of outputs cut into tiles, with the taps of each border tile fixed.

use std::ops::Range;

use super::walk::{Walk, inside};
use crate::int::{Int, ceil_div};

/// The taps of border tiles that the planner looks at before it gives up on a row.
const MAX_INSPECTED_TAPS: i64 = 20_000;

/// What the code knows of the row.
#[derive(Clone, Debug)]
pub enum Rows {
    /// The tiles of each phase.
    Fixed(Vec<Row>),
    /// The taps of each phase. Outputs for which some miss the input take those that do not in a loop.
    Open,
    /// Neither sizes nor taps, so it needs a band.
    General,
}

/// The tiles of one phase.
#[derive(Clone, Debug)]
pub struct Row {
    outputs: i64,
    pub tiles: i64,
    pub segments: Vec<Segment>,
}

/// Neighbouring tiles that run the same code.
#[derive(Clone, Debug)]
pub struct Segment {
    pub tiles: Range<i64>,
    pub rows: i64,
    pub runs: Vec<Run>,
}

/// Neighbouring batches of taps that run the same code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub first_tap: i64,
    pub batches: Int,
    /// For each tap of a batch, the rows that it is valid for.
    pub valid_rows: Vec<Range<i64>>,
}

impl Row {
    /// Cuts a phase into tiles of nearly equal size. With `padded` inputs every tap is valid.
    /// Gives `None` if the borders are too wide to specialise.
    pub fn new(walk: &Walk, phase: i64, rows: i64, held_taps: i64, padded: bool) -> Option<Row> {
        let phase = walk.phase(&phase.into());
        let (outputs, taps, origin) =
            (phase.outputs.expect_known(), phase.taps.expect_known(), phase.origin.expect_known());
        let mut row = Row { outputs, tiles: ceil_div(outputs, rows), segments: Vec::new() };
        let known = |range: Range<Int>| range.start.expect_known()..range.end.expect_known();
        let interior = if padded || taps == 0 { 0..outputs } else { walk.interior(&phase) };
        let (mut tile, mut inspected) = (0, 0);
        while tile < row.tiles {
            let start = row.start(&tile.into()).expect_known();
            let rows = row.start(&(tile + 1).into()).expect_known() - start;
            let (count, runs) = if interior.start <= start && start + rows <= interior.end {
                let same_size =
                    if tile < outputs % row.tiles { outputs % row.tiles } else { row.tiles };
                (
                    ((interior.end - start) / rows).min(same_size - tile),
                    Run::all(rows, taps, held_taps),
                )
            } else {
                inspected += taps;
                if inspected > MAX_INSPECTED_TAPS {
                    return None;
                }
                let valid_rows = (0..taps).map(|tap| {
                    let first = origin + start * walk.input_step() + tap * walk.tap_step();
                    known(inside(&first.into(), walk.input_step(), &rows.into(), walk.inputs))
                });
                (1, Run::of(&valid_rows.collect::<Vec<_>>(), held_taps))
            };
            match row.segments.last_mut() {
                Some(last) if last.rows == rows && last.runs == runs => last.tiles.end += count,
                _ => row.segments.push(Segment { tiles: tile..tile + count, rows, runs }),
            }
            tile += count;
        }
        Some(row)
    }

    /// The first output of a tile, up to one past the last.
    pub fn start(&self, tile: &Int) -> Int {
        let longer = self.outputs % self.tiles;
        tile * (self.outputs / self.tiles) + if longer == 0 { 0.into() } else { tile.min(longer) }
    }
}

impl Run {
    pub fn all(rows: i64, taps: i64, held_taps: i64) -> Vec<Run> {
        let run = |first_tap, batches: i64, taps| Run {
            first_tap,
            batches: batches.into(),
            valid_rows: (0..taps).map(|_| 0..rows).collect(),
        };
        let (batches, rest) = (taps / held_taps, taps % held_taps);
        let runs = [
            (batches > 0).then(|| run(0, batches, held_taps)),
            (rest > 0).then(|| run(taps - rest, 1, rest)),
        ];
        runs.into_iter().flatten().collect()
    }

    fn of(valid_rows: &[Range<i64>], held_taps: i64) -> Vec<Run> {
        let mut runs: Vec<Run> = Vec::new();
        for (batch, valid_rows) in (0..).zip(valid_rows.chunks(held_taps as usize)) {
            match runs.last_mut() {
                Some(last) if last.valid_rows == valid_rows => last.batches = &last.batches + 1,
                _ => runs.push(Run {
                    first_tap: batch * held_taps,
                    batches: 1.into(),
                    valid_rows: valid_rows.to_vec(),
                }),
            }
        }
        runs.retain(|run| run.valid_rows.iter().any(|rows| !rows.is_empty()));
        runs
    }
}
