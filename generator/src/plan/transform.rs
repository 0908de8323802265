//! Winograd's minimal filtering F(m, r) along one axis, derived from its interpolation points.
//!
//! With `n = m + r − 1` points, `outputs = Aᵀ[(G taps) ⊙ (Bᵀ inputs)]`. For a finite point `p`, a
//! row of `A` holds the powers of `p`; one of `Bᵀ` the coefficients of `Π (x − q)` over the other
//! finite points; and one of `G` the powers of `p` over that product's value at `p`. The last
//! point is infinity, which picks the highest coefficient.
//!
//! A point is kept as a fraction `[a, b]`, with its factor `bx − a` and its powers multiplied through
//! by those of `b`. So an exact transform has only whole numbers, once `G` is multiplied by its
//! [`scale`](Transform::scale).

use crate::int::gcd;

/// The most points of a transform. Beyond it, f32 cannot keep the contract's bound.
const MAX_POINTS: i64 = 8;
/// The finite points of exact transforms. At most two of these and infinity are alike modulo 2, and
/// none modulo 4, so a scale holds the factor 2 only once.
const EXACT_POINTS: [Point; 5] = [[0.0, 1.0], [1.0, 1.0], [-1.0, 1.0], [2.0, 1.0], [-1.0, 2.0]];
const INFINITY: Point = [1.0, 0.0];

type Point = [f64; 2];
pub type Matrix = Vec<Vec<f64>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transform {
    pub outputs: i64,
    pub taps: i64,
    /// Whether it is for integers.
    pub is_exact: bool,
}

impl Transform {
    /// Leaves an axis as it is.
    pub const NONE: Transform = Transform { outputs: 1, taps: 1, is_exact: false };

    pub fn most_points(is_exact: bool) -> i64 {
        if is_exact { EXACT_POINTS.len() as i64 + 1 } else { MAX_POINTS }
    }

    pub fn points(&self) -> i64 {
        self.outputs + self.taps - 1
    }

    /// Pairs of opposite points halve the work of a transform; sizes near 1, whose squares and
    /// products are exact, keep its error small.
    fn finite_points(&self) -> Vec<Point> {
        let count = self.points() - 1;
        if self.is_exact {
            return EXACT_POINTS[..count as usize].to_vec();
        }
        let sizes: &[f64] = match count / 2 {
            0 => &[],
            1 => &[1.0],
            2 => &[0.625, 1.5],
            _ => &[0.5, 1.0, 2.0],
        };
        let zero = (count % 2 == 1).then_some(0.0);
        let points = zero.into_iter().chain(sizes.iter().flat_map(|&size| [size, -size]));
        points.map(|point| [point, 1.0]).collect()
    }

    /// Each point's powers below `count`.
    fn powers(&self, count: i64) -> Matrix {
        let powers = |[a, b]: Point| {
            let power = |k: i64| (0..count - 1).map(|it| if it < k { a } else { b }).product();
            (0..count).map(power).collect()
        };
        self.finite_points().into_iter().chain([INFINITY]).map(powers).collect()
    }

    /// `Bᵀ`, from inputs to points.
    pub fn input_matrix(&self) -> Matrix {
        let points = self.finite_points();
        let polynomial = |skipped: usize| {
            let mut coefficients = vec![0.0; points.len() + 1];
            coefficients[0] = 1.0;
            for (_, [a, b]) in points.iter().enumerate().filter(|(index, _)| *index != skipped) {
                let mut lower = 0.0;
                for coefficient in &mut coefficients {
                    (*coefficient, lower) = (b * lower - a * *coefficient, *coefficient);
                }
            }
            coefficients
        };
        (0..=points.len()).map(polynomial).collect()
    }

    /// The value of each row of `Bᵀ` at its own point.
    fn divisors(&self) -> Vec<f64> {
        let rows = self.input_matrix().into_iter().zip(self.powers(self.points()));
        rows.map(|(row, powers)| row.iter().zip(powers).map(|(a, b)| a * b).sum()).collect()
    }

    /// How many times too large the outputs come out.
    pub fn scale(&self) -> i64 {
        let divisors = self.divisors().into_iter().filter(|_| self.is_exact);
        divisors.map(|it| it.abs() as i64).fold(1, |all, it| all * it / gcd(all, it))
    }

    /// `G`, from taps to points.
    pub fn filter_matrix(&self) -> Matrix {
        let (scale, mut rows) = (self.scale() as f64, self.powers(self.taps));
        for (row, divisor) in rows.iter_mut().zip(self.divisors()) {
            row.iter_mut().for_each(|entry| *entry = *entry * scale / divisor);
        }
        rows
    }

    /// `Aᵀ`, from points to outputs.
    pub fn output_matrix(&self) -> Matrix {
        transposed(&self.powers(self.outputs))
    }

    /// How many times larger the rounding errors of the worst result are than those of a direct
    /// sum, for independent terms. The results are outputs, or else the gradients of taps.
    pub fn amplification(&self, of_gradient: bool) -> f64 {
        let (filter, output) = (self.filter_matrix(), self.powers(self.outputs));
        let (result, factor) = if of_gradient { (filter, output) } else { (output, filter) };
        let energy = |row: &Vec<f64>| row.iter().map(|entry| entry * entry).sum::<f64>();
        let products: Vec<f64> =
            factor.iter().zip(&self.input_matrix()).map(|(a, b)| energy(a) * energy(b)).collect();
        let variance = |weights: &Vec<f64>| {
            weights.iter().zip(&products).map(|(w, product)| w * w * product).sum::<f64>()
        };
        (transposed(&result).iter().map(variance).fold(0.0, f64::max) / factor[0].len() as f64)
            .sqrt()
    }
}

pub fn transposed(matrix: &Matrix) -> Matrix {
    (0..matrix[0].len()).map(|column| matrix.iter().map(|row| row[column]).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_transform_computes_a_correlation() {
        let all = [false, true].into_iter().flat_map(|is_exact| {
            let most = Transform::most_points(is_exact);
            let with = move |outputs| {
                (1..=most + 1 - outputs).map(move |taps| Transform { outputs, taps, is_exact })
            };
            (1..=most).flat_map(with)
        });
        for transform in all {
            let (taps, scale) = (transform.taps, transform.scale() as f64);
            let (input, filter) = (transform.input_matrix(), transform.filter_matrix());
            for (output, weights) in transform.output_matrix().iter().enumerate() {
                for (tap, position) in
                    (0..taps as usize).flat_map(|tap| (0..input.len()).map(move |at| (tap, at)))
                {
                    let terms = (0..input.len())
                        .map(|point| weights[point] * filter[point][tap] * input[point][position]);
                    let error = terms.sum::<f64>() / scale - f64::from(position == output + tap);
                    assert!(error.abs() < 1e-12, "{transform:?}");
                }
            }
        }
    }
}
