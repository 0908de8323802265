//! Chooses between the direct method and Winograd's, and holds every decision about a body.

use std::fmt;

use super::direct::Direct;
use super::filter::{Filter, ROW, Striping};
use super::gradient::{BiasPass, Gradient};
use super::planes::Planes;
use super::target::Target;
use super::tiling;
use super::winograd::Winograd;
use crate::backend::Dot;
use crate::problem::{Algorithm, Blocking, Isa, Op, Pass, Problem, Tuning};

/// `auto` takes the less accurate algorithm only if its estimate is below this share of the other's.
const WINOGRAD_MARGIN: f64 = 0.95;
/// Within a model, a direct layer falls further behind its estimate than Winograd's does. On Zen 5
/// the two tie where the estimates differ by this factor.
const DIRECT_IN_MODEL: f64 = 1.2;
/// The input channels of a weight gradient that are computed again when one of them is spoilt.
const FALLBACK_INPUTS: i64 = 32;

/// Every decision about one body.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) problem: Problem,
    pub target: Target,
    /// What the tuning asks for on this instruction set.
    pub(super) algorithm: Algorithm,
    pub(crate) method: Method,
    /// What replaces the method from this many threads on.
    pub(crate) wide: Option<(usize, Winograd)>,
    /// The bias gradient, unless the method adds it up on the way.
    pub(crate) bias_pass: Option<BiasPass>,
    pub(super) estimates: Estimates,
}

/// In cycles.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimates {
    pub direct: f64,
    /// If it was considered.
    pub winograd: Option<f64>,
}

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "a body has one plan")]
pub(crate) enum Method {
    Direct(Direct),
    Planes(Planes),
    Gradient(Gradient),
    /// With the direct plan for the cells that it cannot be trusted with, unless it is exact.
    Winograd(Winograd, Option<Direct>),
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
        Plan::for_target(problem, tuning, Target::new(isa, tuning.core).with_caches(tuning.caches))
    }

    /// The same for a target that the tuning does not name.
    pub fn for_target(problem: &Problem, tuning: &Tuning, target: Target) -> Plan {
        Plan::of_filter(Filter::new(problem), problem, tuning, target)
    }

    /// For a `forward` problem that is applied a strip at a time.
    pub(crate) fn in_strips(
        problem: &Problem,
        tuning: &Tuning,
        target: Target,
        striping: Striping,
    ) -> Plan {
        let mut filter = Filter { striping: Some(striping), ..Filter::new(problem) };
        filter.input.is_cached = striping.follows;
        filter.output.is_cached = striping.is_followed && !problem.embedding.is_stored;
        Plan::of_filter(filter, problem, tuning, target)
    }

    fn of_filter(filter: Filter, problem: &Problem, tuning: &Tuning, target: Target) -> Plan {
        let blocking = tuning.blocking.get(&target.isa.id).copied().unwrap_or_default();
        let algorithm = blocking.algorithm.unwrap_or(tuning.algorithm);
        let gradient = problem.pass == Pass::BackwardWeights;
        let (direct_cycles, direct) = if gradient {
            let plan = Gradient::new(problem, filter.clone(), &target, &blocking);
            (plan.cycles, Method::Gradient(plan))
        } else {
            // An output of a strip must have the same bits in any box, down to the sign of a zero.
            let may_approximate = algorithm == Algorithm::Auto && filter.striping.is_none();
            Method::direct(
                &Filter { may_approximate, ..filter.clone() },
                problem,
                &target,
                &blocking,
            )
        };
        let weight_bytes = direct.dot().weight().bytes() as f64
            * filter.groups as f64
            * filter.weights.group as f64;
        let traffic = target.stream_cycles(weight_bytes)
            + target.cold_cycles(weight_bytes, filter.weights.model_bytes);
        let arithmetic = direct_cycles * filter.valid_share() * target.slowness(direct.dot());
        let direct_cycles = target.overlapped(arithmetic, traffic);
        let asked = algorithm == Algorithm::Winograd
            || blocking.winograd_tile.is_some()
            || blocking.schedule.is_some();
        let winograd = match algorithm {
            Algorithm::Direct => None,
            _ => Winograd::best(&filter, &target, &blocking, gradient)
                .filter(|plan| asked || plan.is_frugal(&target)),
        };
        let is_compared = winograd.is_some() && filter.weights.model_bytes > 0;
        let direct_cycles = direct_cycles * if is_compared { DIRECT_IN_MODEL } else { 1.0 };
        let estimates = Estimates {
            direct: direct_cycles,
            winograd: winograd.as_ref().map(|plan| plan.cycles.total()),
        };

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
            Method::Planes(plan) => &plan.filter,
            Method::Gradient(plan) => &plan.filter,
            Method::Winograd(plan, _) | Method::WinogradGradient(plan, _) => &plan.filter,
        }
    }

    /// The estimate for the chosen method.
    pub(crate) fn cycles(&self) -> f64 {
        match &self.method {
            Method::Winograd(plan, _) | Method::WinogradGradient(plan, _) => plan.cycles.total(),
            _ => self.estimates.direct,
        }
    }

    pub(crate) fn dot(&self) -> Dot {
        self.method.dot()
    }
}

impl Method {
    fn dot(&self) -> Dot {
        match self {
            Method::Direct(plan) => plan.panels.channels.dot,
            Method::Winograd(plan, _) => plan.dot(),
            _ => Dot::Float,
        }
    }

    /// The faster way to apply a filter directly, after its cycles.
    fn direct(
        filter: &Filter,
        problem: &Problem,
        target: &Target,
        blocking: &Blocking,
    ) -> (f64, Method) {
        let joined = filter.joined(problem, target).unwrap_or_else(|| filter.clone());
        let direct = Direct::new(joined, target, blocking, epilogue_bytes(problem));
        let planes = Planes::new(filter, target, blocking, epilogue_bytes(problem));
        match planes.filter(|_| filter.striping.is_none() && filter.pool.is_none()) {
            Some(plan) if blocking.source.is_some() || plan.beats(&direct, target) => {
                (plan.cycles, Method::Planes(plan))
            }
            _ => (direct.cycles, Method::Direct(direct)),
        }
    }

    /// Winograd's algorithm with its fallback.
    fn guarded(plan: Winograd, problem: &Problem, target: &Target) -> Method {
        if plan.gradient {
            let blocking = Blocking { row_block: Some(FALLBACK_INPUTS), ..Blocking::default() };
            let fallback = Gradient::new(problem, plan.filter.clone(), target, &blocking);
            return Method::WinogradGradient(plan, fallback);
        }
        let rows = plan.axes[ROW - 1].cell_outputs();
        let fallback =
            (!plan.is_exact()).then(|| Direct::for_stray_boxes(&plan.filter, target, rows));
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
    // A mean counts the inputs of each window.
    let pool = if problem.kind.pool().is_some() { 8 } else { 0 };
    (problem.post_ops.len() as i64 + 1 + pool) * if narrow { 140 } else { 60 }
}
