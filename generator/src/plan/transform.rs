//! Winograd's minimal filtering F(m, r) along one axis, derived from its interpolation points.
//!
//! With `n = m + r − 1` points, `outputs = Aᵀ[(G taps) ⊙ (Bᵀ inputs)]`. For a finite point `p`, a
//! row of `A` holds the powers of `p`; one of `Bᵀ` the coefficients of `Π (x − q)` over the other
//! finite points; and one of `G` the powers of `p` over that product's value at `p`. The last
//! point is infinity, which picks the highest coefficient.

/// The most points of a transform. Beyond it, f32 cannot keep the contract's bound.
pub const MAX_POINTS: i64 = 8;

pub type Matrix = Vec<Vec<f64>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transform {
    pub outputs: i64,
    pub taps: i64,
}

impl Transform {
    /// Leaves an axis as it is.
    pub const NONE: Transform = Transform { outputs: 1, taps: 1 };

    pub fn points(&self) -> i64 {
        self.outputs + self.taps - 1
    }

    /// Pairs of opposite points halve the work of a transform; sizes near 1, whose squares and
    /// products are exact, keep its error small.
    fn finite_points(&self) -> Vec<f64> {
        let count = self.points() - 1;
        let sizes: &[f64] = match count / 2 {
            0 => &[],
            1 => &[1.0],
            2 => &[0.625, 1.5],
            _ => &[0.5, 1.0, 2.0],
        };
        let zero = (count % 2 == 1).then_some(0.0);
        zero.into_iter().chain(sizes.iter().flat_map(|&size| [size, -size])).collect()
    }

    /// Each point's powers below `count`.
    fn powers(&self, count: i64) -> Matrix {
        let finite = self.finite_points().into_iter().map(|point| {
            std::iter::successors(Some(1.0), |power| Some(power * point))
                .take(count as usize)
                .collect()
        });
        finite.chain([(0..count).map(|power| f64::from(power == count - 1)).collect()]).collect()
    }

    /// `Bᵀ`, from inputs to points.
    pub fn input_matrix(&self) -> Matrix {
        let points = self.finite_points();
        let polynomial = |skipped: usize| {
            let mut coefficients = vec![0.0; points.len() + 1];
            coefficients[0] = 1.0;
            for (_, root) in points.iter().enumerate().filter(|(index, _)| *index != skipped) {
                let mut lower = 0.0;
                for coefficient in &mut coefficients {
                    (*coefficient, lower) = (lower - root * *coefficient, *coefficient);
                }
            }
            coefficients
        };
        (0..=points.len()).map(polynomial).collect()
    }

    /// `G`, from taps to points.
    pub fn filter_matrix(&self) -> Matrix {
        let (points, mut rows) = (self.finite_points(), self.powers(self.taps));
        for (row, point) in rows.iter_mut().zip(&points) {
            let scale: f64 =
                points.iter().filter(|other| *other != point).map(|other| point - other).product();
            row.iter_mut().for_each(|entry| *entry /= scale);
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
        for (outputs, taps) in
            (1..=MAX_POINTS).flat_map(|m| (1..=MAX_POINTS + 1 - m).map(move |r| (m, r)))
        {
            let transform = Transform { outputs, taps };
            let (input, filter) = (transform.input_matrix(), transform.filter_matrix());
            for (output, weights) in transform.output_matrix().iter().enumerate() {
                for (tap, position) in
                    (0..taps as usize).flat_map(|tap| (0..input.len()).map(move |at| (tap, at)))
                {
                    let terms = (0..input.len())
                        .map(|point| weights[point] * filter[point][tap] * input[point][position]);
                    let error = terms.sum::<f64>() - f64::from(position == output + tap);
                    assert!(error.abs() < 1e-12, "{transform:?}");
                }
            }
        }
    }
}
