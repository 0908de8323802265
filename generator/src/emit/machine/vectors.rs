//! The backend's vector operations and products, in the forms that emitters find handy.

use super::variables::{Machine, Routine, RoutineBody};
use crate::backend::{
    Argument, BlockProduct, Cache, Comparison, Format, LaneProduct, Memory, ROUTINE_VECTORS, Shift,
    SumGrid, SumRows, Sums, Vector, VectorFn, VectorOp, frame,
};
use crate::int::Int;

/// A stage stops copying routines when the copies have taken this much.
const MOST_COPIED_BYTES: usize = 12 << 10;

/// Methods that are the backend's own, and are documented there.
macro_rules! from_backend {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        pub fn $name(&mut self, $($parameter: $type),*) $(-> $result)? {
            self.backend.$name($($parameter),*)
        }
    )*};
}

impl Machine {
    from_backend! {
        fn vector() -> Vector;
        fn unary(function: VectorFn, to: &Vector, x: &Vector);
        fn shift(shift: Shift, to: &Vector, x: &Vector, bits: u8);
        fn round_to_integer(x: &Vector, format: Format);
        fn load_elements(from: Memory, lanes: i64, format: Format) -> Vector;
        fn store_elements(to: Memory, value: &Vector, lanes: i64, format: Format);
        fn gather(elements: &[Memory], format: Format) -> Vector;
        fn load_transposed(rows: &[Memory], format: Format) -> [Vector; 4];
        fn rearrange(vector: &Vector, pattern: &[u32]);
        fn look_up(x: &Vector, table: Memory);
        fn fold_lanes(op: VectorOp, vectors: Vec<Vector>) -> Vector;
        fn prefetch(line: Memory, cache: Cache);
        fn multiply_block(sums: &Sums, block: &BlockProduct);
        fn multiply_lanes(sums: &Sums, products: &[LaneProduct]);
        fn multiply_idly(sums: &Sums);
    }

    /// As the backend's, and notes where they lie.
    pub fn start_sums(&mut self, grid: SumGrid, first: Option<&[Memory]>) -> Sums {
        self.uses_matrices |= grid.matrix_depth.is_some();
        self.backend.start_sums(grid, first)
    }

    /// Gives `body` all the sums, a few rows at a time.
    pub fn for_rows(&mut self, mut sums: Sums, mut body: impl FnMut(&mut Machine, SumRows)) {
        while let Some(rows) = self.backend.take_rows(&mut sums) {
            body(self, rows);
        }
    }

    /// The steps that a block product into such sums should take.
    pub fn block_depth(&self, grid: SumGrid) -> i64 {
        grid.matrix_depth.unwrap_or(self.facts().block_depth)
    }

    pub fn free_vectors(&self) -> i64 {
        self.backend.free_vectors()
    }

    /// Room in the frame for the vector with this index.
    pub fn stash(&self, index: i64) -> Memory {
        assert!(index < frame::STASHED_VECTORS, "the stash is full");
        self.backend.frame(frame::STASH_AT + index * self.lanes() * 4)
    }

    /// A new vector with this value.
    pub fn load<'a>(&mut self, value: impl Into<Argument<'a>>) -> Vector {
        let vector = self.vector();
        self.set(&vector, value);
        vector
    }

    pub fn zeros(&mut self, count: i64) -> Vec<Vector> {
        (0..count).map(|_| self.load(0.0)).collect()
    }

    pub fn set<'a>(&mut self, to: &Vector, value: impl Into<Argument<'a>>) {
        self.backend.set(to, value.into());
    }

    /// Reads only the first `lanes` words, and zeroes the other lanes.
    pub fn load_lanes(&mut self, from: Memory, lanes: i64) -> Vector {
        self.load_elements(from, lanes, Format::F32)
    }

    /// Writes only the first `lanes` words. Unless that is all of them, `value` is lost.
    pub fn store(&mut self, to: Memory, value: &Vector, lanes: i64) {
        self.store_elements(to, value, lanes, Format::F32);
    }

    /// `to = a op b`.
    pub fn binary<'a>(
        &mut self,
        op: VectorOp,
        to: &Vector,
        a: &Vector,
        b: impl Into<Argument<'a>>,
    ) {
        self.backend.binary(op, to, a, b.into());
    }

    /// `x = x op b`.
    pub fn update<'a>(&mut self, op: VectorOp, x: &Vector, b: impl Into<Argument<'a>>) {
        self.binary(op, x, x, b);
    }

    /// A new vector, `a op b`.
    pub fn combine<'a>(&mut self, op: VectorOp, a: &Vector, b: impl Into<Argument<'a>>) -> Vector {
        let result = self.vector();
        self.binary(op, &result, a, b);
        result
    }

    /// `sum += a × b`.
    pub fn mul_add<'a>(&mut self, sum: &Vector, a: &Vector, b: impl Into<Argument<'a>>) {
        self.backend.mul_add(sum, a, b.into());
    }

    /// `sum -= a × b`.
    pub fn mul_sub<'a>(&mut self, sum: &Vector, a: &Vector, b: impl Into<Argument<'a>>) {
        self.backend.mul_sub(sum, a, b.into());
    }

    /// `p = p × x + c`, where `c` is not `p`.
    pub fn horner<'a>(&mut self, p: &Vector, x: &Vector, c: impl Into<Argument<'a>>) {
        self.backend.horner(p, x, c.into());
    }

    /// Sets `to` to `value` in some lanes. It takes two temporaries.
    pub fn select<'a>(&mut self, to: &Vector, lanes: Comparison, value: impl Into<Argument<'a>>) {
        self.backend.select(to, lanes, value.into());
    }

    /// Lane `i` of the lower half becomes the sum of lanes `2i` and `2i + 1`. It takes two temporaries.
    pub fn sum_pairs(&mut self, add: VectorOp, vector: &Vector) {
        let (odd, lanes) = (self.load(vector), self.lanes() as u32);
        for (part, first) in [(vector, 0), (&odd, 1)] {
            let pattern: Vec<_> = (0..lanes).map(|lane| (2 * lane + first) % lanes).collect();
            self.rearrange(part, &pattern);
        }
        self.update(add, vector, &odd);
    }

    /// A new vector with the lowest 32 bits of a number in every lane.
    pub fn broadcast_integer(&mut self, value: &Int) -> Vector {
        self.scope(|m| {
            let word = m.variable(value);
            m.load(Argument::Broadcast(m.backend.variable(word)))
        })
    }

    /// Positive if a bit of the vector is set, and else zero.
    pub fn any_bit(&mut self, vector: Vector) -> Int {
        let (bits, word) = (self.fold_lanes(VectorOp::Or, vec![vector]), self.variable(&0.into()));
        self.store(self.backend.variable(word), &bits, 1);
        Int::variable(word)
    }

    /// Applies a long routine to `vectors`, which must be all the live ones. It must be
    /// lane-wise, with at most eight vectors live. Its code is emitted once under `name`, but a call
    /// takes the vectors through memory, so it is copied here for cores that overlap such copies,
    /// while registers and bytes are left.
    pub fn call(&mut self, name: String, vectors: &[&Vector], body: RoutineBody) {
        let has_room = self.free_vectors() + 1 >= ROUTINE_VECTORS.into();
        if has_room && self.facts().overlaps_chains && self.copied_bytes < MOST_COPIED_BYTES {
            let start = self.backend.offset();
            vectors.iter().for_each(|x| body(self, x));
            self.copied_bytes += self.backend.offset() - start;
            return;
        }
        let known = self.routines.iter().find(|known| known.name == name).map(|known| known.label);
        let label = known.unwrap_or_else(|| {
            let label = self.backend.label();
            self.routines.push(Routine { name, label, body });
            label
        });
        self.backend.call(label, vectors);
    }
}
