//! Finds the end of an epilogue that a table can replace: an activation between two quantisations.

use crate::problem::{Per, PostOp, Problem, Unary};

/// Post-ops that round to one of at most 256 whole numbers, and lead from that alone to a byte.
#[derive(Clone, Copy)]
pub struct Lookup {
    /// The index of the first, which rounds. The next one clamps.
    pub first: usize,
    /// What it clamps to.
    pub bounds: [f32; 2],
}

impl Lookup {
    /// That of a problem, if it has one that saves work.
    pub fn new(problem: &Problem) -> Option<Lookup> {
        let is_uniform =
            ![problem.scales.dst, problem.zero_points.dst].contains(&Some(Per::Channel));
        let ops = problem.post_ops.iter().rev().map_while(|op| match *op {
            // A negative power tells the two zeros apart.
            PostOp::Unary(Unary::Pow { .. }) => None,
            PostOp::Unary(op) => Some(op),
            _ => None,
        });
        let mut ops = Vec::from_iter(ops);
        ops.reverse();
        let (index, bounds) = ops.windows(2).enumerate().find_map(|(index, pair)| {
            let &[Unary::Round, Unary::Clamp { min, max }] = pair else { return None };
            let is_small = |end: f32| end.fract() == 0.0 && end.abs() <= 256.0;
            (is_small(min) && is_small(max) && (0.0..256.0).contains(&(max - min)))
                .then_some((index, [min, max]))
        })?;
        let saves = ops[index..].iter().any(|op| is_long(*op));
        (saves && is_uniform && problem.types.dst.is_quantised())
            .then(|| Lookup { first: problem.post_ops.len() - ops.len() + index, bounds })
    }
}

/// Whether it takes more instructions than a lookup.
fn is_long(op: Unary) -> bool {
    use Unary::*;
    matches!(
        op,
        Exp | Log
            | Tanh
            | Sigmoid
            | Silu
            | Elu { .. }
            | Softplus
            | Mish
            | Gelu
            | GeluTanh
            | HardSwish
    )
}
