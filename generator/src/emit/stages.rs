//! Joins the stages of a plan's method, and the one that packs, into a program.

use kernelgen_runtime::internal::Schedule;

use super::bindings::Bindings;
use super::machine::Machine;
use super::parameters::Parameters;
use super::schedule::{Packing, Stages};
use super::tables::ChannelTable;
use super::winograd::PackedWeights;
use super::{call, direct, gradient, panels, planes, strip, winograd};
use crate::plan::chain::{ChainPlan, LinkPlan};
use crate::plan::{Method, Plan};
use crate::program::Program;

/// Emits the body of a plan.
pub fn program(plan: &Plan) -> Program {
    let mut m = start(plan);
    let schedule = schedule(&mut m, plan, None);
    m.finish(schedule)
}

/// Emits the body of a chain, for any ISA but `portable`. It holds the stages of every link.
pub fn chain_program(chain: &ChainPlan) -> Program {
    let mut m = start(chain.links[0].plan());
    let schedule = chain_schedule(&mut m, chain);
    m.finish(schedule)
}

pub(super) fn chain_schedule(m: &mut Machine, chain: &ChainPlan) -> Schedule {
    let links = chain.links.iter().map(|link| {
        m.remark(format!("link `{}`", link.name));
        schedule(m, link.plan(), link.strips.is_some().then_some(link))
    });
    chain.schedule(links.collect())
}

fn start(plan: &Plan) -> Machine {
    let mut m = Machine::new(&plan.target);
    if plan.problem.is_open() {
        m.load_sizes(false);
    }
    m
}

/// Emits the stages of a plan: for a whole call, or else for one strip of a link.
pub(super) fn schedule(m: &mut Machine, plan: &Plan, in_strips: Option<&LinkPlan>) -> Schedule {
    let problem = &plan.problem;
    let tables = call::tables(problem, plan.filter(), plan.dot(), &plan.target.isa);
    let bindings = call::bindings(problem, plan.filter(), &tables);
    let stages = match in_strips {
        Some(link) => strip::stages(m, link, &bindings),
        None => compute(m, plan, &bindings),
    };
    let packing = call::parameters(problem).map(|given| {
        let mut words = tables.words;
        let stage = m.stage("pack", 1, 0.0, |m, _| words += pack(m, plan, &given, &bindings));
        Packing { stage, words }
    });
    let open = (problem.is_open() && in_strips.is_none()).then(|| problem.sizes());
    stages.schedule(m, packing, open)
}

fn compute(m: &mut Machine, plan: &Plan, bindings: &Bindings) -> Stages {
    let stages = match &plan.method {
        Method::Direct(direct) => direct::stages(m, direct, bindings),
        Method::Planes(plan) => planes::stages(m, plan, bindings),
        Method::Gradient(gradient) => {
            let bias_gradient = bindings.bias_gradient.clone().filter(|_| plan.bias_pass.is_none());
            let bindings = Bindings { bias_gradient, ..bindings.clone() };
            gradient::stages(m, gradient, &bindings, &|_, _| 1.into())
        }
        Method::Winograd(winograd, fallback) => {
            let fallback = fallback.as_ref();
            let stages = winograd::filter_stages(m, winograd, fallback, bindings);
            match &plan.wide {
                Some((threads, wide)) => {
                    stages.or_from(*threads, winograd::filter_stages(m, wide, fallback, bindings))
                }
                None => stages,
            }
        }
        Method::WinogradGradient(winograd, fallback) => {
            winograd::gradient_stages(m, winograd, fallback, bindings)
        }
    };
    match (&plan.bias_pass, &bindings.bias_gradient) {
        (Some(pass), Some(result)) => stages.then(gradient::bias_stages(m, pass, bindings, result)),
        _ => stages,
    }
}

/// Fills the tables and the packed weights, and returns the words of the latter.
fn pack(m: &mut Machine, plan: &Plan, given: &Parameters, bindings: &Bindings) -> i64 {
    let Bindings { tables, weights: packed, .. } = bindings;
    given.fill(m, tables);
    bindings.epilogue.fill_lookup(m);
    let Some(plain) = given.weights.as_ref().map(|plain| plain.fetched(m)) else { return 0 };
    let offsets = tables.get(ChannelTable::WeightOffset);
    match &plan.method {
        Method::Direct(direct) if direct.splits() => direct::pack_split(m, direct, &plain, packed),
        Method::Direct(direct) => {
            panels::pack(m, &direct.filter, &direct.panels, &plain, packed, offsets.as_ref());
            if let (Some(zeros), Some(table)) =
                (tables.get(ChannelTable::InputZero), tables.get(ChannelTable::Compensation))
            {
                direct::pack_compensation(m, direct, packed, &zeros, &table);
            }
            direct.panels.elements()
        }
        Method::Planes(plan) => planes::pack(m, plan, &plain, packed),
        Method::Winograd(winograd, fallback) => {
            let packed = PackedWeights::new(winograd, fallback.as_ref(), packed);
            packed.fill(m, &plain, offsets.as_ref());
            packed.words
        }
        Method::Gradient(_) | Method::WinogradGradient(..) => {
            unreachable!("a gradient has no parameters")
        }
    }
}
