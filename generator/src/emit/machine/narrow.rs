//! Elements narrower than a lane: widened when loaded, narrowed when stored, and multiplied in pairs or fours.

use super::x86::{Narrowing, Source};
use super::{Binary, Compare, Machine, Memory, Operand, Shift, Vector};
use crate::plan::arithmetic::{Dot, Element};
use crate::plan::target::Target;

const QUIET_NAN: u32 = 0x7fc0_0000;

impl Machine {
    /// Like [`Machine::load_lanes`], for any element.
    pub fn load_elements(&mut self, from: Memory, lanes: i64, element: Element) -> Vector {
        if element.bytes() == 4 {
            return self.load_lanes(from, lanes);
        }
        let vector = self.vector();
        let source = if lanes == self.lanes() {
            self.code.source(from)
        } else {
            let mask = self.element_mask(lanes);
            self.code.load_narrow(vector.0.number, from, (lanes, element.bytes()), mask);
            Source::Register(vector.0.number)
        };
        self.widen(&vector, source, element);
        vector
    }

    /// Like [`Machine::gather`], for any element.
    pub fn gather_elements(&mut self, places: &[Memory], element: Element) -> Vector {
        if element.bytes() == 4 {
            return self.gather(places);
        }
        let vector = self.load(0.0);
        for (quad, places) in places.chunks(16 / element.bytes() as usize).enumerate() {
            let part = (quad > 0).then(|| self.load(0.0));
            let into = part.as_ref().unwrap_or(&vector).0.number;
            (0..).zip(places).for_each(|(index, place)| {
                self.code.insert_bytes(into, index, element.bytes(), *place)
            });
            if quad > 0 {
                self.code.insert_quad(vector.0.number, quad, Source::Register(into));
            }
        }
        self.widen(&vector, Source::Register(vector.0.number), element);
        vector
    }

    fn widen(&mut self, to: &Vector, from: Source, element: Element) {
        self.code.widen(to.0.number, from, element);
        if element == Element::Bf16 {
            self.shift(Shift::Left, to, to, 16);
        }
    }

    /// Like [`Machine::store`], for any element. Floats are rounded to nearest even, a byte is the
    /// lowest of its lane, and other integers must be in range. It takes two temporaries, and loses
    /// `value` unless the element is a whole lane.
    pub fn store_elements(&mut self, to: Memory, value: &Vector, lanes: i64, element: Element) {
        let narrowing = match element {
            Element::F32 | Element::I32 => return self.store(to, value, lanes),
            Element::LoneI16 => {
                self.update(Binary::And, value, Operand::Bits(0xffff));
                return self.store(to, value, lanes);
            }
            Element::Bf16 if Target::new(self.isa).has_bf16() => Narrowing::Bf16,
            Element::Bf16 => {
                self.round_to_bf16(value);
                Narrowing::U16
            }
            Element::F16 => Narrowing::F16,
            Element::I16 => Narrowing::I16,
            Element::U8 | Element::I8 => Narrowing::Byte,
        };
        let (spare, mask) = (self.vector(), self.element_mask(lanes));
        let pattern = self.code.narrowing_pattern(narrowing).map(|pattern| self.constant(pattern));
        self.code.narrow(value.0.number, narrowing, pattern, spare.0.number);
        self.code.store_narrow(to, value.0.number, (lanes, element.bytes()), mask);
    }

    /// Adding just under half a step, and one more for an odd result, rounds half to even.
    fn round_to_bf16(&mut self, x: &Vector) {
        self.select(x, (x, Compare::Unordered, x), Operand::Bits(QUIET_NAN));
        let odd = self.vector();
        self.shift(Shift::Right, &odd, x, 16);
        self.update(Binary::And, &odd, Operand::Bits(1));
        self.update(Binary::AddInt, x, Operand::Bits(0x7fff));
        self.update(Binary::AddInt, x, &odd);
        self.shift(Shift::Right, x, x, 16);
    }

    fn element_mask(&mut self, lanes: i64) -> Option<Memory> {
        self.code.element_mask(lanes).map(|mask| self.constant(mask))
    }

    /// Whether this dot product is a single instruction. Otherwise it takes a temporary.
    pub fn fuses_dot(&self, dot: Dot) -> bool {
        match dot {
            Dot::Float | Dot::Bf16Pair => self.fuses(),
            _ => Target::new(self.isa).has_vnni(),
        }
    }

    /// `sum += a · b` in each lane. Of a [`Dot::ByteQuad`], `a` is the unsigned side.
    pub fn dot<'a>(&mut self, dot: Dot, sum: &Vector, a: &Vector, b: impl Into<Operand<'a>>) {
        if dot == Dot::Float {
            return self.mul_add(sum, a, b);
        }
        let (b, _held) = self.source(b.into());
        if self.fuses_dot(dot) {
            return self.code.dot(dot, sum.0.number, a.0.number, b);
        }
        let products = self.vector();
        self.code.multiply_pairs(products.0.number, a.0.number, b);
        self.update(Binary::AddInt, sum, &products);
    }
}

impl Dot {
    /// How two of its sums are added.
    pub(in crate::emit) fn addition(self) -> Binary {
        if self.is_integer() { Binary::AddInt } else { Binary::Add }
    }
}
