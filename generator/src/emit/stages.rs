//! Joins the stages of a plan's method, and the one that packs, into a program.

use super::bindings::Bindings;
use super::machine::Machine;
use super::parameters::Parameters;
use super::schedule::{Packing, Stages};
use super::tables::ChannelTable;
use super::winograd::PackedWeights;
use super::{call, direct, gradient, panels, planes, winograd};
use crate::plan::{Method, Plan};
use crate::program::Program;

/// Emits the body of a plan.
pub fn program(plan: &Plan) -> Program {
    let (problem, mut m) = (&plan.problem, Machine::new(&plan.target));
    let open = problem.is_open().then(|| problem.sizes());
    if open.is_some() {
        m.load_sizes();
    }
    let tables = call::tables(problem, plan.filter(), plan.dot(), m.lanes());
    let bindings = call::bindings(problem, plan.filter(), &tables);
    let stages = compute(&mut m, plan, &bindings);
    let packing = call::parameters(problem).map(|given| {
        let mut words = tables.words;
        let stage = m.stage("pack", 1, 0.0, |m, _| words += pack(m, plan, &given, &bindings));
        Packing { stage, words }
    });
    stages.finish(m, packing, open)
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
    let plain = given.weights.fetched(m);
    match &plan.method {
        Method::Direct(direct) => {
            let offsets = tables.get(ChannelTable::WeightOffset);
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
            let packed = PackedWeights::new(winograd, fallback, packed);
            packed.fill(m, &plain);
            packed.words
        }
        Method::Gradient(_) | Method::WinogradGradient(..) => {
            unreachable!("a gradient has no parameters")
        }
    }
}
