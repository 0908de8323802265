//! Decides how a problem is computed on one vector instruction set.

pub(crate) mod band;
mod describe;
pub(crate) mod direct;
pub(crate) mod filter;
pub(crate) mod row;
pub(crate) mod target;
pub(crate) mod tile;
pub(crate) mod walk;

use std::fmt;

use direct::Direct;
use filter::{AXES, Filter, ROW};
use target::Target;

use crate::int::ceil_div;
use crate::problem::{Algorithm, DType, Isa, Pass, PostOp, Problem};

/// Every decision about one body.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) problem: Problem,
    pub(crate) target: Target,
    pub(crate) method: Method,
}

#[derive(Clone, Debug)]
pub(crate) enum Method {
    Direct(Direct),
}

/// Something valid that this release cannot generate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported {
    /// The spec key that asks for it.
    pub key: &'static str,
    /// A sentence that names it.
    pub message: String,
}

/// Refuses what no body, not even the portable one, can compute.
pub fn check(problem: &Problem) -> Result<(), Unsupported> {
    let types = problem.types;
    let narrow_operand = |op: &PostOp| match op {
        PostOp::Unary(_) => false,
        PostOp::Sum { dtype, .. } => *dtype != DType::F32,
        PostOp::Binary(_, operand) => operand.dtype != DType::F32,
    };
    let refusals = [
        (
            "dtype",
            "a `dtype` other than `f32`",
            [types.src, types.weights, types.dst, types.bias] != [DType::F32; 4],
        ),
        (
            "post_ops",
            "a `dtype` other than `f32` in `post_ops`",
            problem.post_ops.iter().any(narrow_operand),
        ),
        ("scales", "`scales`", problem.scales != Default::default()),
        ("zero_points", "`zero_points`", problem.zero_points != Default::default()),
        ("dynamic", "`dynamic`", problem.dynamic_batch || problem.dynamic_length),
        ("streaming", "`streaming`", problem.streaming),
        ("pass", "the `pass` `backward_weights`", problem.pass == Pass::BackwardWeights),
        ("algorithm", "the `algorithm` `winograd`", problem.algorithm == Algorithm::Winograd),
    ];
    match refusals.into_iter().find(|refusal| refusal.2) {
        Some((key, what, _)) => {
            Err(Unsupported { key, message: format!("{what} is not supported yet") })
        }
        None => Ok(()),
    }
}

impl Plan {
    /// Plans a problem that passed [`check`], for any ISA but `portable`.
    pub fn new(problem: &Problem, isa: Isa) -> Plan {
        let (target, filter) = (Target::new(isa), Filter::new(problem));
        let blocking = problem.blocking.get(&isa).copied().unwrap_or_default();
        let method =
            Method::Direct(Direct::new(filter, &target, &blocking, problem.post_ops.len() as i64));
        Plan { problem: problem.clone(), target, method }
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The first of the options that cost least. There must be one.
fn cheapest<T>(options: impl IntoIterator<Item = T>, cost: impl Fn(&T) -> f64) -> T {
    let priced = options.into_iter().map(|option| (cost(&option), option));
    priced.min_by(|a, b| a.0.total_cmp(&b.0)).expect("an option").1
}

/// The block that cuts `total` into the fewest pieces of at most `most`, as even as can be.
fn even_block(total: i64, most: i64) -> i64 {
    ceil_div(total, ceil_div(total, most.clamp(1, total)))
}

/// A box of at most about `volume` positions that takes whole inner axes first. Its row is a
/// multiple of `unit`.
fn fill_box(extents: [i64; AXES], volume: i64, unit: i64) -> [i64; AXES] {
    let mut block = [1; AXES];
    block[ROW] =
        even_block(ceil_div(extents[ROW], unit), ceil_div(volume.min(extents[ROW]), unit)) * unit;
    let mut left = volume / extents[ROW];
    for axis in (0..ROW).rev() {
        block[axis] = even_block(extents[axis], left);
        left /= extents[axis];
    }
    block
}
