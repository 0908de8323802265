//! Which dot products can multiply a filter's types.

use super::filter::Filter;
use super::target::Target;
use crate::backend::{Dot, Format};

/// The most stride phases that get a compensation each.
const MAX_COMPENSATED_PHASES: f64 = 64.0;
/// Split floats keep their bound while an average output has so many terms, and this share of all.
/// In a short sum one large product sets the error, and padding makes the results smaller.
const FEWEST_SPLIT_TERMS: f64 = 64.0;
const LEAST_SPLIT_FILL: f64 = 0.6;

impl Filter {
    /// The product that takes a single channel a lane.
    pub fn single_dot(&self) -> Dot {
        if self.input.format.is_integer() { Dot::Integer } else { Dot::Float }
    }

    /// The one that takes the most input channels a lane of a vector.
    pub fn widest_dot(&self, target: &Target) -> Dot {
        let multiplies_integers = self.pool.is_none() && self.input.format.is_integer();
        let otherwise = if multiplies_integers { Dot::IntegerPair } else { Dot::Float };
        self.narrow_dot(target.isa.fused_dots).unwrap_or(otherwise)
    }

    /// The one for matrix registers, if there are any that serve.
    pub fn matrix_dot(&self, target: &Target) -> Option<Dot> {
        let splits = self.may_approximate
            && self.single_dot() == Dot::Float
            && self.pool.is_none()
            && self.inputs % 2 == 0
            && self.fill() >= LEAST_SPLIT_FILL
            && self.fill() * self.volume(|walk| walk.phase_taps()) * self.inputs as f64
                >= FEWEST_SPLIT_TERMS
            && target.isa.matrices_for(Dot::SplitFloat).is_some();
        self.narrow_dot(target.isa.matrices?.dots).or(splits.then_some(Dot::SplitFloat))
    }

    /// One of these that multiplies the weights as they are, and the inputs too if there is such a one.
    fn narrow_dot(&self, dots: &[Dot]) -> Option<Dot> {
        let serves = |dot: &Dot| {
            let takes_inputs = match dot {
                Dot::Bf16Pair => self.input.format == Format::BF16,
                _ => Dot::QUADS.contains(dot) && self.input.format.is_integer(),
            };
            takes_inputs
                && self.pool.is_none()
                && (self.weights.format, self.weights.has_zero_point) == (dot.weight(), false)
                && (!self.is_compensated(*dot)
                    || self.volume(|walk| walk.phases()) <= MAX_COMPENSATED_PHASES)
        };
        dots.iter().copied().filter(serves).min_by_key(|dot| dot.input() != self.input.format)
    }

    /// Whether sums of this product hold a share of the input's zero point, which must be taken out.
    pub fn is_compensated(&self, dot: Dot) -> bool {
        Dot::QUADS.contains(&dot) && (self.input.has_zero_point || self.input.format != dot.input())
    }
}
