//! Decides how a problem is computed on one vector instruction set.

pub(crate) mod ahead;
pub(crate) mod arithmetic;
pub(crate) mod band;
mod choices;
mod describe;
pub(crate) mod direct;
pub(crate) mod filter;
pub(crate) mod gradient;
mod joined;
pub(crate) mod lanes;
pub(crate) mod leak;
pub(crate) mod panels;
pub(crate) mod row;
pub(crate) mod sweep;
pub(crate) mod target;
pub(crate) mod tile;
mod tiling;
pub(crate) mod transform;
pub(crate) mod walk;
pub(crate) mod winograd;

use std::fmt;

use arithmetic::Dot;
use direct::Direct;
use filter::{AXES, Filter, ROW};
use gradient::{BiasPass, Gradient};
use target::Target;
use winograd::Winograd;

use crate::int::ceil_div;
use crate::problem::{Algorithm, Blocking, Isa, Op, Pass, Problem, Tuning};

/// `auto` takes the less accurate algorithm only if its estimate is below this share of the other's.
const WINOGRAD_MARGIN: f64 = 0.9;
/// The input channels of a weight gradient that are computed again when one of them is spoilt.
const FALLBACK_INPUTS: i64 = 32;

/// Every decision about one body.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) problem: Problem,
    pub(crate) target: Target,
    /// What the tuning asks for on this instruction set.
    pub(crate) algorithm: Algorithm,
    pub(crate) method: Method,
    /// What replaces the method from this many threads on.
    pub(crate) wide: Option<(usize, Winograd)>,
    /// The bias gradient, unless the method adds it up on the way.
    pub(crate) bias_pass: Option<BiasPass>,
    /// The estimated cycles of the direct method, and of Winograd's if it was considered.
    pub(crate) estimates: (f64, Option<f64>),
}

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "a body has one plan")]
pub(crate) enum Method {
    Direct(Direct),
    Gradient(Gradient),
    /// With the direct plan for the cells that it cannot be trusted with.
    Winograd(Winograd, Direct),
    /// Likewise, for such channels.
    WinogradGradient(Winograd, Gradient),
}

/// Something valid that this release cannot generate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported {
    /// The spec key that asks for it.
    pub key: &'static str,
    /// A sentence that names it.
    pub message: String,
}

/// Refuses a tuning that no body can follow.
pub fn check(problem: &Problem, tuning: &Tuning) -> Result<(), Unsupported> {
    if tuning.algorithm == Algorithm::Winograd
        && let Some(need) = tiling::unmet_need(&Filter::new(problem))
    {
        let message = format!("the `algorithm` `winograd` needs {need}; use `auto` or `direct`");
        return Err(Unsupported { key: "algorithm", message });
    }
    Ok(())
}

impl Plan {
    /// Plans a problem that passed [`check`], for any ISA but `portable`.
    pub fn new(problem: &Problem, tuning: &Tuning, isa: Isa) -> Plan {
        let (target, filter) = (Target::new(isa).with_caches(tuning.caches), Filter::new(problem));
        let blocking = tuning.blocking.get(&isa).copied().unwrap_or_default();
        let gradient = problem.pass == Pass::BackwardWeights;
        let (direct_cycles, direct) = if gradient {
            let plan = Gradient::new(problem, filter.clone(), &target, &blocking);
            (plan.cycles, Method::Gradient(plan))
        } else {
            let filter = filter.joined(problem, &target).unwrap_or_else(|| filter.clone());
            let plan = Direct::new(filter, &target, &blocking, epilogue_bytes(problem));
            (plan.cycles, Method::Direct(plan))
        };
        let direct_cycles = direct_cycles * filter.valid_share();
        let algorithm = blocking.algorithm.unwrap_or(tuning.algorithm);
        let asked = algorithm == Algorithm::Winograd
            || blocking.winograd_tile.is_some()
            || blocking.schedule.is_some();
        let winograd = match algorithm {
            Algorithm::Direct => None,
            _ => Winograd::best(&filter, &target, &blocking, gradient)
                .filter(|plan| asked || plan.is_frugal(&target)),
        };
        let estimates = (direct_cycles, winograd.as_ref().map(|plan| plan.cycles.total()));

        let method = match winograd {
            Some(plan) if asked || plan.cycles.total() < WINOGRAD_MARGIN * direct_cycles => {
                Method::guarded(plan, problem, &target)
            }
            _ => direct,
        };
        // A twin doubles the code, which a long epilogue cannot afford.
        let wide = match &method {
            Method::Winograd(plan, _)
                if blocking.schedule.is_none() && problem.post_ops.len() <= 4 =>
            {
                plan.widened(&target)
            }
            _ => None,
        };
        let on_the_way = matches!(method, Method::Gradient(_)) && problem.op == Op::Conv;
        let bias_pass = (gradient && problem.bias && !on_the_way)
            .then(|| BiasPass::new(problem, &filter, &target));
        Plan { problem: problem.clone(), target, algorithm, method, wide, bias_pass, estimates }
    }

    pub(crate) fn filter(&self) -> &Filter {
        match &self.method {
            Method::Direct(plan) => &plan.filter,
            Method::Gradient(plan) => &plan.filter,
            Method::Winograd(plan, _) | Method::WinogradGradient(plan, _) => &plan.filter,
        }
    }

    pub(crate) fn dot(&self) -> Dot {
        match &self.method {
            Method::Direct(plan) => plan.panels.channels.dot,
            _ => Dot::Float,
        }
    }
}

impl Method {
    /// Winograd's algorithm with its fallback.
    fn guarded(plan: Winograd, problem: &Problem, target: &Target) -> Method {
        if plan.gradient {
            let blocking = Blocking { row_block: Some(FALLBACK_INPUTS), ..Blocking::default() };
            let fallback = Gradient::new(problem, plan.filter.clone(), target, &blocking);
            return Method::WinogradGradient(plan, fallback);
        }
        let rows = plan.axes[ROW - 1].cell_outputs();
        let fallback = Direct::for_stray_boxes(&plan.filter, target, rows);
        Method::Winograd(plan, fallback)
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// An upper estimate of the code that finishes and stores one vector of sums.
fn epilogue_bytes(problem: &Problem) -> i64 {
    let narrow = problem.args().iter().any(|field| field.dtype.bytes() < 4);
    (problem.post_ops.len() as i64 + 1) * if narrow { 140 } else { 60 }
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
