//! Loads and stores parts of vectors. Elements narrower than a lane are widened and narrowed on the way.

use kernelgen_runtime::Isa;

use super::body::X86;
use super::encode::Last;
use super::narrow::Narrowing;
use crate::backend::composite;
use crate::backend::format::Format;
use crate::backend::interface::Vectors;
use crate::backend::operations::Shift;
use crate::backend::registers::{Memory, Vector};

impl X86 {
    pub fn load_words(&mut self, from: Memory, lanes: i64) -> Vector {
        if lanes == self.lanes() {
            return self.load(from);
        }
        let vector = self.vector();
        let mask = self.word_mask(lanes);
        self.code.load_part(vector.number(), from, lanes, mask);
        vector
    }

    pub fn store_words(&mut self, to: Memory, value: &Vector, lanes: i64) {
        let mask = self.word_mask(lanes);
        self.code.store(to, value.number(), lanes, mask);
    }

    pub fn gather_words(&mut self, elements: &[Memory]) -> Vector {
        let vector = self.vector();
        for (quad, elements) in elements.chunks(4).enumerate() {
            if quad == 0 {
                self.code.gather_quad(vector.number(), elements);
            } else {
                let part = self.vector();
                self.code.gather_quad(part.number(), elements);
                self.code.insert_quad(vector.number(), quad, Last::Register(part.number()));
            }
        }
        vector
    }

    pub fn load_narrow(&mut self, from: Memory, lanes: i64, format: Format) -> Vector {
        let vector = self.vector();
        let source = if lanes == self.lanes() {
            self.code.source(from)
        } else {
            let mask = self.element_mask(lanes);
            self.code.load_narrow(vector.number(), from, lanes, format.bytes(), mask);
            Last::Register(vector.number())
        };
        self.widen(&vector, source, format);
        vector
    }

    /// A byte is the lowest of its lane.
    pub fn store_narrow(&mut self, to: Memory, value: &Vector, lanes: i64, format: Format) {
        let narrowing = match format {
            Format::BF16 if self.facts.id >= Isa::Avx512Bf16 => Narrowing::Bf16,
            Format::BF16 => {
                composite::round_to_bf16(self, value);
                Narrowing::U16
            }
            Format::F16 => Narrowing::F16,
            Format::I16 => Narrowing::I16,
            Format::U8 | Format::I8 => Narrowing::Byte,
            Format::F32 | Format::I32 | Format::LoneI16 => unreachable!("{format:?} is a word"),
        };
        let (spare, mask) = (self.vector(), self.element_mask(lanes));
        let pattern = self.code.narrowing_pattern(narrowing).map(|pattern| self.constant(pattern));
        self.code.narrow(value.number(), narrowing, pattern, spare.number());
        self.code.store_narrow(to, value.number(), lanes, format.bytes(), mask);
    }

    pub fn gather_narrow(&mut self, elements: &[Memory], format: Format) -> Vector {
        let vector = self.load(0.0);
        for (quad, elements) in elements.chunks(16 / format.bytes() as usize).enumerate() {
            let part = (quad > 0).then(|| self.load(0.0));
            let into = part.as_ref().unwrap_or(&vector).number();
            (0..).zip(elements).for_each(|(index, element)| {
                self.code.insert_bytes(into, index, format.bytes(), *element)
            });
            if quad > 0 {
                self.code.insert_quad(vector.number(), quad, Last::Register(into));
            }
        }
        self.widen(&vector, Last::Register(vector.number()), format);
        vector
    }

    fn widen(&mut self, to: &Vector, from: Last, format: Format) {
        self.code.widen(to.number(), from, format);
        if format == Format::BF16 {
            self.shift(Shift::Left, to, to, 16);
        }
    }

    fn word_mask(&mut self, lanes: i64) -> Option<Memory> {
        self.code.lane_mask(lanes).map(|mask| self.constant(mask))
    }

    fn element_mask(&mut self, lanes: i64) -> Option<Memory> {
        self.code.element_mask(lanes).map(|mask| self.constant(mask))
    }
}
