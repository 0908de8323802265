//! Stores the results of one tile, however its output lies.

use super::site::{Piece, Site};
use crate::backend::{Argument, Format, Shift, Vector, VectorOp};
use crate::emit::machine::Machine;
use crate::int::Int;

/// With a vector for each piece. The stash must be free.
pub fn store(m: &mut Machine, site: &Site, vectors: Vec<Vector>) {
    let output = site.nest().operands.len() - 1;
    let format = site.format(output);
    if site.is_in_place(output) {
        return site.visit(m, output, |m, piece, at, lanes| {
            m.store_elements(at, &vectors[piece], lanes.unwrap_or(1), format)
        });
    }
    let [row_step, step] =
        [site.row_loop, site.lane_loop].map(|it| site.step(output, it) * format.bytes());
    if (format.bytes(), row_step.known(), step.known()) == (1, Some(1), Some(site.rows))
        && site.rows <= 4
    {
        return interleave(m, site, &site.address(output), &vectors);
    }
    // No instruction scatters, so the lanes go through the stash one by one.
    for (Piece { row, first, lanes }, vector) in site.pieces(m).into_iter().zip(vectors) {
        let (to, from) = (m.pointer(&(site.address(output) + &row_step * row)), m.stash(0));
        m.store(from, &vector, m.lanes());
        for lane in 0..lanes {
            m.set(&vector, Argument::Broadcast(from.plus(4 * lane)));
            m.store_elements(to.at(&step * (first + lane)), &vector, 1, format);
        }
    }
}

/// Stores pixels of up to four bytes, where each row has one byte of every pixel.
fn interleave(m: &mut Machine, site: &Site, address: &Int, vectors: &[Vector]) {
    let (to, from, size) = (m.pointer(address), m.stash(0), site.rows);
    let columns = site.pieces(m).into_iter().filter(|piece| piece.row == 0);
    for (Piece { first, lanes, .. }, rows) in columns.zip(vectors.chunks(size as usize)) {
        let words = &rows[0];
        for (row, bytes) in (0..).zip(rows) {
            m.update(VectorOp::And, bytes, Argument::Bits(0xff));
            if row > 0 {
                m.shift(Shift::Left, bytes, bytes, 8 * row);
                m.update(VectorOp::Or, words, bytes);
            }
        }
        m.store(from, words, m.lanes());
        for lane in 0..lanes {
            // The next pixel overwrites what a word has too much.
            let is_inner = (lanes - lane) * size >= 4;
            let (count, format) = if is_inner { (1, Format::I32) } else { (size, Format::U8) };
            let pixel = m.load_elements(from.plus(4 * lane), count, format);
            m.store_elements(to.at((first + lane) * size), &pixel, count, format);
        }
    }
}
