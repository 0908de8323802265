//! Moves values between lanes. A quad is four neighbouring lanes that start at a multiple of four.

use iced_x86::Code::*;

use super::arithmetic::OUTCOME;
use super::body::X86;
use super::encode::Encoded::{Mask, Zmm};
use super::encode::{Last, Masking};
use crate::backend::composite::{Quads, Zip};
use crate::backend::format::Format;
use crate::backend::interface::Vectors;
use crate::backend::operations::{Argument, Shift, VectorOp};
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

    /// See [`Vectors::look_up`].
    pub fn look_up_bytes(&mut self, x: &Vector, table: Memory) {
        // This sum has the whole number in its lowest bits, and bit 29 set only if it is a NaN.
        self.update(VectorOp::Add, x, (3 << 22) as f32);
        let [lower, upper] = [0, 128].map(|half| {
            let (words, more) =
                (self.load(table.plus(half)), self.code.source(table.plus(half + 64)));
            let operands = [Zmm(words.number()), Zmm(x.number()), more.into()];
            self.code.encode(EVEX_Vpermt2d_zmm_k1z_zmm_zmmm512b32, &operands);
            words
        });
        let [index, lower, upper] = [x, &lower, &upper].map(|vector| Zmm(vector.number()));
        let (bit, _held) = self.computable(Argument::Bits(32));
        self.code.encode(EVEX_Vptestmd_kr_k1_zmm_zmmm512b32, &[Mask(OUTCOME), index, bit.into()]);
        let blend = EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32;
        self.code.encode_masked(blend, Masking::Merge(OUTCOME), &[lower, lower, upper]);
        // A shift by more than 31 bits leaves zero.
        self.shift(Shift::Right, x, x, 3);
        self.update(VectorOp::And, x, Argument::Bits(1 << 26 | 24));
        self.code.encode(EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32, &[index, lower, index]);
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
