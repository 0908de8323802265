//! The innermost loop of a nest that multiplies two matrices.

use super::site::Site;
use crate::backend::{Argument, Pointer, Vector};
use crate::emit::machine::{Level, Machine};
use crate::int::Int;

/// The terms in the loop's body.
const UNROLL: i64 = 4;

/// Adds so many terms from a site on to the sums of its pieces. One factor is the same in all
/// lanes, and the other in all rows.
pub fn multiply(m: &mut Machine, site: &Site, factors: [usize; 2], terms: &Int, sums: &[Vector]) {
    let ([by_row, by_lane], lanes) = (factors, m.lanes());
    let steps = factors.map(|operand| site.step(operand, site.nest().extents.len() - 1) * 4);
    let row_step = site.step(by_row, site.row_loop) * 4;
    // Rows whose distance depends on the call have a pointer each.
    let pointers = 0..if row_step.known().is_some() { 1 } else { site.rows };
    let rows = pointers.map(|row| m.pointer(&(site.address(by_row) + &row_step * row)));
    let rows = Vec::from_iter(rows);
    let columns = m.pointer(&site.address(by_lane));
    let sides: [&[Pointer]; 2] = [&rows, std::slice::from_ref(&columns)];
    let known = steps.each_ref().map(|step| step.known().unwrap_or(0));
    let advance = |m: &mut Machine, bytes: [Int; 2]| {
        for (pointers, bytes) in sides.iter().zip(bytes) {
            pointers.iter().for_each(|pointer| m.advance(pointer, &bytes));
        }
    };
    let term = |m: &mut Machine, index: i64| {
        let held = (0..site.elements).step_by(lanes as usize).map(|first| {
            m.load_lanes(columns.at(index * known[1] + first * 4), lanes.min(site.elements - first))
        });
        let held = Vec::from_iter(held);
        for row in 0..site.rows {
            let at = match row_step.known() {
                Some(step) => rows[0].at(row * step),
                None => rows[row as usize].at(0),
            };
            let factor = m.load(Argument::Broadcast(at.plus(index * known[0])));
            let own = sums[row as usize..].iter().step_by(site.rows as usize);
            own.zip(&held).for_each(|(sum, column)| m.mul_add(sum, column, &factor));
        }
        advance(m, [0, 1].map(|side| &steps[side] - known[side]));
    };
    for (turns, unroll) in [(terms.floor_div(UNROLL), UNROLL), (terms.modulo(UNROLL), 1)] {
        m.nest(&[Level::new(turns, [])], [], &mut |m| {
            (0..unroll).for_each(|index| term(m, index));
            advance(m, known.map(|step| (step * unroll).into()));
            []
        });
    }
}
