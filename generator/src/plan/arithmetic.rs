//! Which dot products can multiply a filter's types.

use super::filter::Filter;
use super::target::Target;
use crate::backend::{Dot, Format};

/// The most stride phases that get a compensation each.
const MAX_COMPENSATED_PHASES: f64 = 64.0;

impl Filter {
    /// The product that takes a single channel a lane.
    pub fn single_dot(&self) -> Dot {
        if self.input.format.is_integer() { Dot::Integer } else { Dot::Float }
    }

    /// The one that takes the most input channels a lane.
    pub fn widest_dot(&self, target: &Target) -> Dot {
        let serves = |&quad: &Dot| {
            target.isa.fuses(quad)
                && (self.weights.format, self.weights.has_zero_point) == (quad.weight(), false)
                && (!self.is_compensated(quad)
                    || self.volume(|walk| walk.phases()) <= MAX_COMPENSATED_PHASES)
        };
        match (self.input.format, self.weights.format) {
            _ if self.pool.is_some() => Dot::Float,
            (Format::BF16, Format::BF16) if target.isa.fuses(Dot::Bf16Pair) => Dot::Bf16Pair,
            (Format::U8 | Format::I8, _) => {
                Dot::QUADS.into_iter().find(serves).unwrap_or(Dot::IntegerPair)
            }
            _ => Dot::Float,
        }
    }

    /// Whether sums of this product hold a share of the input's zero point, which must be taken out.
    pub fn is_compensated(&self, dot: Dot) -> bool {
        Dot::QUADS.contains(&dot) && (self.input.has_zero_point || self.input.format != dot.input())
    }
}
