//! Small constant matrices applied to vectors: Winograd's transforms.
//!
//! Rows that differ only in the signs of their odd entries share their even and odd parts, and so
//! do such columns. That is the symmetry which opposite interpolation points give.

use super::machine::Machine;
use crate::backend::{Argument, Dot, Memory, Shift, Vector, VectorOp};
use crate::plan::transform::{Matrix, transposed};

type Terms = Vec<(f32, usize)>;

/// What a lane holds. Integers wrap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Numbers {
    Float,
    /// Two of 16 bits.
    Halves,
    /// One of 32 bits.
    Word,
}

/// A matrix along each of two axes, with as many constants in registers as there is room for.
pub struct LinearMap {
    numbers: Numbers,
    passes: [AxisMap; 2],
    constants: Vec<(f32, Vector)>,
}

struct AxisMap {
    inputs: usize,
    /// Inputs that are first replaced by their sum and their difference.
    butterflies: Vec<(usize, usize)>,
    rows: Vec<MatrixRows>,
}

enum MatrixRows {
    Single(usize, Terms),
    /// Two rows, `even ± scale × odd`.
    Pair {
        first: usize,
        even: Terms,
        scale: f32,
        odd: Terms,
    },
}

impl Numbers {
    /// Those in the factors of a product.
    pub fn factors_of(dot: Dot) -> Numbers {
        if dot.is_integer() { Numbers::Halves } else { Numbers::Float }
    }

    /// Those in its sums.
    pub fn sums_of(dot: Dot) -> Numbers {
        if dot.is_integer() { Numbers::Word } else { Numbers::Float }
    }

    /// Addition, subtraction and multiplication.
    fn ops(self) -> [VectorOp; 3] {
        match self {
            Numbers::Float => [VectorOp::Add, VectorOp::Sub, VectorOp::Mul],
            Numbers::Halves => [VectorOp::AddHalves, VectorOp::SubHalves, VectorOp::MulHalves],
            Numbers::Word => [VectorOp::AddInt, VectorOp::SubInt, VectorOp::MulInt],
        }
    }

    fn bits(self, value: f32) -> Argument<'static> {
        assert!(self == Numbers::Float || value.fract() == 0.0, "an exact transform is whole");
        Argument::Bits(match self {
            Numbers::Float => value.to_bits(),
            Numbers::Halves => u32::from((value as i16).cast_unsigned()) * 0x1_0001,
            Numbers::Word => (value as i32).cast_unsigned(),
        })
    }

    /// The shift that multiplies by a factor, where that is faster.
    fn shift(self, factor: f32) -> Option<u8> {
        let is_faster = self == Numbers::Word || self == Numbers::Halves && factor == 2.0;
        (is_faster && (factor as u32).is_power_of_two()).then(|| (factor as u32).ilog2() as u8)
    }
}

fn mirrors(a: &[f64], b: &[f64]) -> bool {
    let mirrored = a
        .iter()
        .zip(b)
        .enumerate()
        .all(|(index, (a, b))| *b == if index % 2 == 0 { *a } else { -a });
    mirrored && a != b && a.iter().step_by(2).any(|entry| *entry != 0.0)
}

fn terms(entries: impl Iterator<Item = (usize, f64)>) -> Terms {
    entries.filter(|entry| entry.1 != 0.0).map(|(input, factor)| (factor as f32, input)).collect()
}

impl AxisMap {
    fn new(matrix: &Matrix) -> AxisMap {
        let (mut matrix, columns) = (matrix.clone(), transposed(matrix));
        let butterflies: Vec<_> = (1..columns.len())
            .filter(|&b| mirrors(&columns[b - 1], &columns[b]))
            .map(|b| (b - 1, b))
            .collect();
        for &(sum, difference) in &butterflies {
            for (index, row) in matrix.iter_mut().enumerate() {
                (row[sum], row[difference]) =
                    if index % 2 == 0 { (row[sum], 0.0) } else { (0.0, row[sum]) };
            }
        }
        let (mut rows, mut first) = (Vec::new(), 0);
        while let Some(row) = matrix.get(first) {
            let entries = || row.iter().copied().enumerate();
            if matrix.get(first + 1).is_some_and(|next| mirrors(row, next)) {
                let scale = entries()
                    .skip(1)
                    .step_by(2)
                    .rfind(|entry| entry.1 != 0.0)
                    .map_or(1.0, |entry| entry.1);
                let odd = terms(
                    entries().skip(1).step_by(2).map(|(input, factor)| (input, factor / scale)),
                );
                rows.push(MatrixRows::Pair {
                    first,
                    even: terms(entries().step_by(2)),
                    scale: scale as f32,
                    odd,
                });
                first += 2;
            } else {
                rows.push(MatrixRows::Single(first, terms(entries())));
                first += 1;
            }
        }
        AxisMap { inputs: columns.len(), butterflies, rows }
    }

    fn outputs(&self) -> usize {
        self.rows.iter().map(|rows| if let MatrixRows::Pair { .. } = rows { 2 } else { 1 }).sum()
    }

    fn factors(&self) -> Vec<f32> {
        let of = |terms: &Terms| terms.iter().map(|term| term.0).collect::<Vec<_>>();
        let factors = self.rows.iter().flat_map(|rows| match rows {
            MatrixRows::Single(_, terms) => of(terms),
            MatrixRows::Pair { even, scale, odd, .. } => {
                [of(even), of(odd), vec![*scale; 2]].concat()
            }
        });
        factors.map(f32::abs).filter(|factor| *factor != 1.0).collect()
    }
}

impl LinearMap {
    /// `spare` registers stay free for loads and stores.
    pub fn new(m: &mut Machine, matrices: [Matrix; 2], numbers: Numbers, spare: i64) -> LinearMap {
        let passes = matrices.each_ref().map(AxisMap::new);
        let mut factors: Vec<f32> = passes.iter().flat_map(AxisMap::factors).collect();
        factors.retain(|&factor| numbers.shift(factor).is_none());
        factors.sort_by(f32::total_cmp);
        let mut uses: Vec<_> = factors.chunk_by(|a, b| a == b).collect();
        uses.sort_by_key(|same| std::cmp::Reverse(same.len()));
        let busy = passes[0].inputs.max(passes[1].inputs) as i64
            + 3
            + i64::from(numbers != Numbers::Float || !m.facts().fuses(Dot::Float));
        let room = (m.free_vectors() - busy - spare).max(0) as usize;
        LinearMap {
            constants: uses
                .iter()
                .take(room)
                .map(|same| (same[0], m.load(numbers.bits(same[0]))))
                .collect(),
            numbers,
            passes,
        }
    }

    /// Maps the vectors that `load` gives by their two indices, and hands the results to `store`.
    pub fn apply(
        &self,
        m: &mut Machine,
        mut load: impl FnMut(&mut Machine, i64, i64) -> Vector,
        mut store: impl FnMut(&mut Machine, i64, i64, Vector),
    ) {
        let [outer, inner] = &self.passes;
        if (outer.inputs, outer.outputs()) == (1, 1) {
            return self.along(m, 1, |m, j| load(m, 0, j), |m, j, x| store(m, 0, j, x));
        }
        let columns = inner.inputs as i64;
        let between = |m: &Machine, i: i64, j: i64| -> Memory { m.stash(i * columns + j) };
        for j in 0..columns {
            self.along(
                m,
                0,
                |m, i| load(m, i, j),
                |m, i, x| m.store(between(m, i, j), &x, m.lanes()),
            );
        }
        for i in 0..outer.outputs() as i64 {
            self.along(m, 1, |m, j| m.load(between(m, i, j)), |m, j, x| store(m, i, j, x));
        }
    }

    /// Maps one line of vectors along the first axis or the second.
    pub fn along(
        &self,
        m: &mut Machine,
        axis: usize,
        mut load: impl FnMut(&mut Machine, i64) -> Vector,
        mut store: impl FnMut(&mut Machine, i64, Vector),
    ) {
        let pass = &self.passes[axis];
        let mut inputs: Vec<Vector> = (0..pass.inputs as i64).map(|index| load(m, index)).collect();
        let [add, subtract, _] = self.numbers.ops();
        for &(a, b) in &pass.butterflies {
            let difference = m.combine(subtract, &inputs[a], &inputs[b]);
            m.update(add, &inputs[a], &inputs[b]);
            inputs[b] = difference;
        }
        for rows in &pass.rows {
            match rows {
                MatrixRows::Single(row, terms) => {
                    let result = self.sum(m, terms, &inputs);
                    store(m, *row as i64, result);
                }
                MatrixRows::Pair { first, even, scale, odd } => {
                    let (even, odd) = (self.sum(m, even, &inputs), self.sum(m, odd, &inputs));
                    let plus = m.load(&even);
                    self.add(m, &plus, *scale, &odd);
                    self.add(m, &even, -scale, &odd);
                    store(m, *first as i64, plus);
                    store(m, *first as i64 + 1, even);
                }
            }
        }
    }

    fn sum(&self, m: &mut Machine, terms: &Terms, inputs: &[Vector]) -> Vector {
        if self.numbers != Numbers::Float {
            return self.sum_by_sizes(m, terms, inputs);
        }
        let start = terms.iter().position(|term| term.0 == 1.0).unwrap_or(0);
        let sum = match terms[start] {
            (1.0, input) => m.load(&inputs[input]),
            (factor, input) => m.combine(VectorOp::Mul, &inputs[input], self.constant(factor)),
        };
        for (_, &(factor, input)) in terms.iter().enumerate().filter(|term| term.0 != start) {
            self.add(m, &sum, factor, &inputs[input]);
        }
        sum
    }

    /// Integers have no multiply-add, so the terms whose factors have one size share a product.
    fn sum_by_sizes(&self, m: &mut Machine, terms: &Terms, inputs: &[Vector]) -> Vector {
        let ([add, subtract, _], mut terms) = (self.numbers.ops(), terms.clone());
        terms.sort_by(|a, b| a.0.abs().total_cmp(&b.0.abs()).then(b.0.total_cmp(&a.0)));
        let mut groups = Vec::from_iter(terms.chunk_by(|a, b| a.0.abs() == b.0.abs()));
        groups.sort_by_key(|group| group[0].0 < 0.0);
        let mut sum: Option<Vector> = None;
        for group in groups {
            let ((factor, first), part) = (group[0], m.vector());
            let mut so_far = &inputs[first];
            for &(other, input) in &group[1..] {
                m.binary(
                    if other == factor { add } else { subtract },
                    &part,
                    so_far,
                    &inputs[input],
                );
                so_far = &part;
            }
            match &sum {
                None => self.multiply(m, &part, so_far, factor),
                Some(sum) => {
                    if factor.abs() != 1.0 {
                        self.multiply(m, &part, so_far, factor.abs());
                        so_far = &part;
                    }
                    self.add(m, sum, factor.signum(), so_far);
                }
            }
            sum = sum.or(Some(part));
        }
        sum.expect("a row has a term")
    }

    fn multiply(&self, m: &mut Machine, to: &Vector, x: &Vector, factor: f32) {
        let [add, _, multiply] = self.numbers.ops();
        match self.numbers.shift(factor) {
            _ if factor == 1.0 => m.set(to, x),
            Some(1) => m.binary(add, to, x, x),
            Some(bits) => m.shift(Shift::Left, to, x, bits),
            None => m.binary(multiply, to, x, self.constant(factor)),
        }
    }

    fn add(&self, m: &mut Machine, sum: &Vector, factor: f32, x: &Vector) {
        let [add, subtract, _] = self.numbers.ops();
        match factor {
            1.0 => m.update(add, sum, x),
            -1.0 => m.update(subtract, sum, x),
            _ if self.numbers != Numbers::Float => {
                let product = m.vector();
                self.multiply(m, &product, x, factor);
                m.update(add, sum, &product);
            }
            0.0.. => m.mul_add(sum, x, self.constant(factor)),
            _ => m.mul_sub(sum, x, self.constant(-factor)),
        }
    }

    fn constant(&self, value: f32) -> Argument<'_> {
        let held = self.constants.iter().find(|constant| constant.0 == value);
        held.map_or(self.numbers.bits(value), |constant| (&constant.1).into())
    }
}
