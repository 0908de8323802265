//! Vectors of 32-bit lanes, the same on every instruction set.
//!
//! A quad is four neighbouring lanes that start at a multiple of four.

use super::registers::Pool;
use super::x86::{self, Fused, Source};
use super::{Binary, Machine, Memory, Pointer, Routine, SPILLS_AT, STASH_AT, Shift, Unary, Vector};
use crate::int::{Int, round_up};
use crate::plan::arithmetic::Element;

/// The vectors that a [`Routine`] may hold at once, its argument and temporaries included.
const ROUTINE_VECTORS: u8 = 8;

/// The last argument of an operation.
#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Vector(&'a Vector),
    /// A whole vector, at any alignment.
    Memory(Memory),
    /// One element, in every lane.
    Broadcast(Memory),
    /// These bits in every lane.
    Bits(u32),
}

/// All but the last two are false if either side is NaN.
#[derive(Clone, Copy, Debug)]
pub enum Compare {
    Equal,
    Less,
    NotLess,
    /// Either side is NaN.
    Unordered,
}

impl<'a> From<&'a Vector> for Operand<'a> {
    fn from(vector: &'a Vector) -> Self {
        Operand::Vector(vector)
    }
}

impl From<Memory> for Operand<'_> {
    fn from(memory: Memory) -> Self {
        Operand::Memory(memory)
    }
}

impl From<f32> for Operand<'_> {
    fn from(value: f32) -> Self {
        Operand::Bits(value.to_bits())
    }
}

impl Machine {
    /// A free register, with arbitrary contents.
    pub fn vector(&mut self) -> Vector {
        Vector(self.vectors.take())
    }

    pub fn free_vectors(&self) -> i64 {
        self.vectors.free()
    }

    /// A new vector with this value.
    pub fn load<'a>(&mut self, value: impl Into<Operand<'a>>) -> Vector {
        let vector = self.vector();
        self.set(&vector, value);
        vector
    }

    pub fn set<'a>(&mut self, to: &Vector, value: impl Into<Operand<'a>>) {
        match value.into() {
            Operand::Bits(0) => self.binary(Binary::Xor, to, to, to),
            Operand::Vector(from) if from.0.number == to.0.number => {}
            Operand::Broadcast(element) => self.code.broadcast(to.0.number, element),
            value => {
                let source = self.raw_source(value);
                self.code.unary(Unary::Copy, to.0.number, source);
            }
        }
    }

    /// Reads only the first `lanes` elements, and zeroes the other lanes.
    pub fn load_lanes(&mut self, from: Memory, lanes: i64) -> Vector {
        if lanes == self.lanes() {
            return self.load(from);
        }
        let vector = self.vector();
        let mask = self.lane_mask(lanes);
        self.code.load_part(vector.0.number, from, lanes, mask);
        vector
    }

    /// A new vector that repeats two elements. Not for SSE.
    pub fn load_pair(&mut self, from: Memory) -> Vector {
        let vector = self.vector();
        self.code.broadcast_pair(vector.0.number, from);
        vector
    }

    /// Writes only the first `lanes` elements. Unless that is all of them, `value` is lost.
    pub fn store(&mut self, to: Memory, value: &Vector, lanes: i64) {
        let mask = self.lane_mask(lanes);
        self.code.store(to, value.0.number, lanes, mask);
    }

    /// `to = a op b`. It takes a temporary if `to` is `b` alone, or `b` is not a vector or constant.
    pub fn binary<'a>(&mut self, op: Binary, to: &Vector, a: &Vector, b: impl Into<Operand<'a>>) {
        let (b, _held) = self.source(b.into());
        let (to, a) = (to.0.number, a.0.number);
        let clobbers = self.code.overwrites_first() && to != a && b == Source::Register(to);
        if clobbers && op.commutes() {
            self.code.binary(op, to, to, Source::Register(a));
        } else if clobbers {
            let result = self.vector();
            self.code.binary(op, result.0.number, a, b);
            self.code.unary(Unary::Copy, to, Source::Register(result.0.number));
        } else {
            self.code.binary(op, to, a, b);
        }
    }

    /// `x = x op b`.
    pub fn update<'a>(&mut self, op: Binary, x: &Vector, b: impl Into<Operand<'a>>) {
        self.binary(op, x, x, b);
    }

    /// A new vector, `a op b`.
    pub fn combine<'a>(&mut self, op: Binary, a: &Vector, b: impl Into<Operand<'a>>) -> Vector {
        let result = self.vector();
        self.binary(op, &result, a, b);
        result
    }

    pub fn unary(&mut self, op: Unary, to: &Vector, x: &Vector) {
        self.code.unary(op, to.0.number, Source::Register(x.0.number));
    }

    pub fn shift(&mut self, shift: Shift, to: &Vector, x: &Vector, bits: u8) {
        self.code.shift(shift, to.0.number, x.0.number, bits);
    }

    /// Whether `mul_add`, `mul_sub` and `horner` round once. Otherwise they round twice, and the
    /// first two take a temporary.
    pub fn fuses(&self) -> bool {
        self.registers.temporaries == 0
    }

    /// `sum += a × b`.
    pub fn mul_add<'a>(&mut self, sum: &Vector, a: &Vector, b: impl Into<Operand<'a>>) {
        self.accumulate(Fused::Add, Binary::Add, sum, a, b.into());
    }

    /// `sum += a × b`, where `a` is not needed again.
    pub fn mul_add_last(&mut self, sum: &Vector, a: Vector, b: &Vector) {
        if self.fuses() {
            return self.mul_add(sum, &a, b);
        }
        self.update(Binary::Mul, &a, b);
        self.update(Binary::Add, sum, &a);
    }

    /// `sum -= a × b`.
    pub fn mul_sub<'a>(&mut self, sum: &Vector, a: &Vector, b: impl Into<Operand<'a>>) {
        self.accumulate(Fused::Subtract, Binary::Sub, sum, a, b.into());
    }

    /// `p = p × x + c`, where `c` is not `p`.
    pub fn horner<'a>(&mut self, p: &Vector, x: &Vector, c: impl Into<Operand<'a>>) {
        if self.fuses() {
            let (c, _held) = self.source(c.into());
            self.code.fused(Fused::Horner, p.0.number, x.0.number, c);
        } else {
            self.update(Binary::Mul, p, x);
            self.update(Binary::Add, p, c);
        }
    }

    fn accumulate(&mut self, fused: Fused, op: Binary, sum: &Vector, a: &Vector, b: Operand) {
        if self.fuses() {
            let (b, _held) = self.source(b);
            self.code.fused(fused, sum.0.number, a.0.number, b);
        } else {
            let product = self.load(b);
            self.update(Binary::Mul, &product, a);
            self.update(op, sum, &product);
        }
    }

    /// Sets `to` to `value` in the lanes where `a compare b` holds. It takes two temporaries.
    pub fn select<'a, 'b>(
        &mut self,
        to: &Vector,
        (a, compare, b): (&Vector, Compare, impl Into<Operand<'a>>),
        value: impl Into<Operand<'b>>,
    ) {
        let (b, _held) = self.source(b.into());
        let (value, _also_held) = self.source(value.into());
        let spare: Vec<_> = (0..self.code.select_temporaries()).map(|_| self.vector()).collect();
        let spare: Vec<_> = spare.iter().map(|vector| vector.0.number).collect();
        self.code.select(to.0.number, (a.0.number, compare, b), value, &spare);
    }

    /// A new vector whose lane `i` is element `pattern[i]` of the `count` at `from`.
    pub fn load_spread(&mut self, from: Memory, count: i64, pattern: &[u32]) -> Vector {
        let within_quads = pattern
            .iter()
            .zip(0..)
            .all(|(&lane, i)| lane == pattern[i as usize % 4] + i / 4 * 4 && lane / 4 == i / 4);
        if within_quads && count == self.lanes() {
            let vector = self.vector();
            self.code.shuffle_quads(vector.0.number, from, &pattern[..4]);
            return vector;
        }
        let vector = self.load_lanes(from, count);
        self.rearrange(&vector, pattern);
        vector
    }

    /// Lane `i` becomes lane `pattern[i]`. It takes a temporary.
    pub fn rearrange(&mut self, vector: &Vector, pattern: &[u32]) {
        let indices = self.constant(self.code.permutation(pattern));
        let indices = self.load(indices);
        self.code.permute(vector.0.number, indices.0.number);
    }

    /// A new vector of elements that lie apart, zero past them. It takes a temporary.
    pub fn gather(&mut self, elements: &[Memory]) -> Vector {
        let vector = self.vector();
        for (quad, elements) in elements.chunks(4).enumerate() {
            if quad == 0 {
                self.code.gather_quad(vector.0.number, elements);
            } else {
                let part = self.vector();
                self.code.gather_quad(part.0.number, elements);
                self.code.insert_quad(vector.0.number, quad, Source::Register(part.0.number));
            }
        }
        vector
    }

    /// Four new vectors: lane `i` of vector `j` is element `j` at `rows[i]`, and zero past the rows.
    pub fn load_transposed(&mut self, rows: &[Memory], element: Element) -> [Vector; 4] {
        let [a, b, c, d] = [0, 1, 2, 3].map(|first| {
            let vector = if first < rows.len() {
                self.load_elements(rows[first], 4, element)
            } else {
                self.load(0.0)
            };
            for (quad, row) in rows.iter().skip(first).step_by(4).enumerate().skip(1) {
                let widened = (element.bytes() < 4).then(|| self.load_elements(*row, 4, element));
                let row = widened
                    .as_ref()
                    .map_or_else(|| self.code.source(*row), |row| Source::Register(row.0.number));
                self.code.insert_quad(vector.0.number, quad, row);
            }
            vector
        });
        let (ab_low, ab_high) = self.interleave([Binary::ZipLow, Binary::ZipHigh], a, b);
        let (cd_low, cd_high) = self.interleave([Binary::ZipLow, Binary::ZipHigh], c, d);
        let pairs = [Binary::ZipLowPairs, Binary::ZipHighPairs];
        let (first, second) = self.interleave(pairs, ab_low, cd_low);
        let (third, fourth) = self.interleave(pairs, ab_high, cd_high);
        [first, second, third, fourth]
    }

    fn interleave(&mut self, [low, high]: [Binary; 2], a: Vector, b: Vector) -> (Vector, Vector) {
        let low = self.combine(low, &a, &b);
        self.update(high, &a, &b);
        (low, a)
    }

    /// Lane `i` of the lower half becomes the sum of lanes `2i` and `2i + 1`. It takes two temporaries.
    pub fn sum_pairs(&mut self, add: Binary, vector: &Vector) {
        let (odd, lanes) = (self.load(vector), self.lanes() as u32);
        for (part, first) in [(vector, 0), (&odd, 1)] {
            let pattern: Vec<_> = (0..lanes).map(|lane| (2 * lane + first) % lanes).collect();
            self.rearrange(part, &pattern);
        }
        self.update(add, vector, &odd);
    }

    /// A vector whose lane `i` is the sum of all lanes of `vectors[i]`, for up to four.
    pub fn sum_lanes(&mut self, add: Binary, mut vectors: Vec<Vector>) -> Vector {
        for ops in [[Binary::ZipLow, Binary::ZipHigh], [Binary::ZipLowPairs, Binary::ZipHighPairs]]
        {
            let mut rest = std::mem::take(&mut vectors).into_iter();
            while let Some(a) = rest.next() {
                let b = rest.next().unwrap_or_else(|| self.load(&a));
                let (low, high) = self.interleave(ops, a, b);
                self.update(add, &low, &high);
                vectors.push(low);
            }
        }
        let sums = vectors.remove(0);
        let mut lanes = self.lanes();
        while lanes > 4 {
            let upper = self.vector();
            self.code.upper_half(upper.0.number, sums.0.number, lanes);
            self.update(add, &sums, &upper);
            lanes /= 2;
        }
        sums
    }

    /// Positive if a bit of the vector is set, and else zero.
    pub fn any_bit(&mut self, vector: Vector) -> Int {
        let (bits, slot) = (self.sum_lanes(Binary::Or, vec![vector]), self.variable(&0.into()));
        self.store(x86::variable(slot), &bits, 1);
        Int::slot(slot)
    }

    /// Applies a long routine to `vectors`, which must be all the live ones. Its code is emitted
    /// once under `name`, as a loop that works on several vectors side by side.
    pub fn call(&mut self, name: String, vectors: &[&Vector], routine: Routine) {
        assert_eq!(self.free_vectors() + vectors.len() as i64, self.registers.count);
        let known = self.routines.iter().find(|known| known.0 == name).map(|known| known.1);
        let label = known.unwrap_or_else(|| {
            let label = self.code.label();
            self.routines.push((name, label, Some(routine)));
            label
        });
        let bytes = self.lanes() * 4;
        let count = round_up(vectors.len() as i64, self.ways().into());
        let first = x86::frame(STASH_AT - count * bytes);
        assert!(count * bytes <= STASH_AT - SPILLS_AT);
        for (index, vector) in (0..count).zip(vectors.iter().cycle()) {
            self.store(first.plus(index * bytes), vector, self.lanes());
        }
        self.code.call(label, first);
        for (index, vector) in (0..).zip(vectors) {
            self.set(vector, first.plus(index * bytes));
        }
    }

    pub(super) fn emit_routine(&mut self, index: usize) {
        let (name, label, routine) = &mut self.routines[index];
        let (name, label, routine) = (name.clone(), *label, routine.take().expect("emitted once"));
        let cursor = Pointer(Pool::new([x86::CURSOR]).take());
        let (ways, bytes) = (self.ways(), self.lanes() * 4);
        self.remark(name);
        self.code.place(label);
        self.vectors = Pool::new(0..ROUTINE_VECTORS);
        let x = self.vector();
        let copies =
            (0..ways).map(|way| (way * ROUTINE_VECTORS, cursor.at(i64::from(way) * bytes)));
        for (register, place) in copies.clone() {
            let place = self.code.source(place);
            self.code.unary(Unary::Copy, register, place);
        }
        self.code.repeat_instructions(ways, ROUTINE_VECTORS);
        routine(self, &x);
        self.code.repeat_instructions(1, 0);
        for (register, place) in copies {
            self.code.store(place, register, self.lanes(), None);
        }
        self.code.end_routine(label, i64::from(ways) * bytes, x86::frame(STASH_AT));
    }

    fn ways(&self) -> u8 {
        self.registers.count as u8 / ROUTINE_VECTORS
    }

    fn lane_mask(&mut self, lanes: i64) -> Option<Memory> {
        self.code.lane_mask(lanes).map(|mask| self.constant(mask))
    }

    pub(super) fn constant(&mut self, lanes: Vec<u32>) -> Memory {
        let index = self.constants.iter().position(|known| *known == lanes).unwrap_or_else(|| {
            self.constants.push(lanes);
            self.constants.len() - 1
        });
        x86::constants(index as i64 * self.lanes() * 4)
    }

    fn raw_source(&mut self, operand: Operand) -> Source {
        match operand {
            Operand::Vector(vector) => Source::Register(vector.0.number),
            Operand::Memory(memory) => self.code.source(memory),
            Operand::Broadcast(memory) => self.code.source(memory).broadcast(),
            Operand::Bits(bits) => {
                let constant = self.constant(vec![bits; self.lanes() as usize]);
                self.code.source(constant)
            }
        }
    }

    /// The operand as arithmetic can take it, with the register that it had to be loaded into.
    pub(super) fn source(&mut self, operand: Operand) -> (Source, Option<Vector>) {
        let direct = match operand {
            Operand::Memory(memory) => self.code.computes_from(memory),
            Operand::Broadcast(_) => self.code.computes_from_broadcast(),
            Operand::Vector(_) | Operand::Bits(_) => true,
        };
        if direct {
            return (self.raw_source(operand), None);
        }
        let vector = self.load(operand);
        (Source::Register(vector.0.number), Some(vector))
    }
}
