//! Moves values between lanes. A quad is four neighbouring lanes that start at a multiple of four.

use super::body::X86;
use super::encode::Last;
use crate::backend::composite::{Quads, Zip};
use crate::backend::format::Format;
use crate::backend::interface::Vectors;
use crate::backend::operations::VectorOp;
use crate::backend::registers::{Memory, Vector};

impl Quads for X86 {
    fn zip(&mut self, zip: Zip, to: &Vector, a: &Vector, b: &Vector) {
        self.code.binary(zip, to.number(), a.number(), Last::Register(b.number()));
    }
}

impl X86 {
    /// A new vector whose lane `i` is word `pattern[i]` of the `count` at `from`.
    pub fn load_spread(&mut self, from: Memory, count: i64, pattern: &[u32]) -> Vector {
        let within_quads = pattern
            .iter()
            .zip(0..)
            .all(|(&lane, i)| lane == pattern[i as usize % 4] + i / 4 * 4 && lane / 4 == i / 4);
        if within_quads && count == self.lanes() {
            let vector = self.vector();
            self.code.shuffle_quads(vector.number(), from, &pattern[..4]);
            return vector;
        }
        let vector = self.load_words(from, count);
        self.rearrange(&vector, pattern);
        vector
    }

    /// A new vector with a quad of elements from each of rows `first`, `first + 4` and so on.
    pub fn load_every_fourth(&mut self, rows: &[Memory], first: usize, format: Format) -> Vector {
        let vector = match rows.get(first) {
            Some(&row) => self.load_elements(row, 4, format),
            None => self.load(0.0),
        };
        for (quad, row) in rows.iter().skip(first).step_by(4).enumerate().skip(1) {
            let widened = (format.bytes() < 4).then(|| self.load_elements(*row, 4, format));
            let row = widened
                .as_ref()
                .map_or_else(|| self.code.source(*row), |row| Last::Register(row.number()));
            self.code.insert_quad(vector.number(), quad, row);
        }
        vector
    }

    /// Combines all quads in the first.
    pub fn fold_quads(&mut self, op: VectorOp, vector: &Vector) {
        let mut lanes = self.lanes();
        while lanes > 4 {
            let upper = self.vector();
            self.code.upper_half(upper.number(), vector.number(), lanes);
            self.update(op, vector, &upper);
            lanes /= 2;
        }
    }
}
