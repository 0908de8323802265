//! Turns a plan into machine code.

mod band;
mod direct;
mod epilogue;
mod gradient;
mod linear;
mod machine;
mod math;
mod panels;
mod post_ops;
mod prefetch;
mod product;
mod schedule;
mod sweep;
mod tables;
mod transfer;
mod winograd;

use std::ops::Range;

use machine::{Level, Machine};
use schedule::{Body, Stage, aligned, sequence};
use tables::{Table, Tables};
use transfer::Place;
use winograd::Packed;

use crate::int::Int;
use crate::plan::arithmetic::Dot;
use crate::plan::filter::{AXES, Filter};
use crate::plan::target::Target;
use crate::plan::walk::{Phase, Walk};
use crate::plan::{Method, Plan};
use crate::problem::{Isa, Pass, Problem};
use crate::program::Program;

/// Emits the body of a plan.
pub fn program(plan: &Plan) -> Program {
    let (problem, mut m) = (&plan.problem, Machine::new(plan.target.isa));
    let open = problem.is_open().then(|| problem.sizes());
    if open.is_some() {
        m.load_sizes();
    }
    let (filter, dot) = (plan.filter(), plan.dot());
    let tables = Tables::new(&m, problem, filter, dot);
    let weights = Place::new(m.packed()).plus(tables.words);
    let weight_words = match &plan.method {
        Method::Direct(direct) => direct.panels.elements(),
        Method::Winograd(winograd, fallback) => Packed::new(winograd, fallback, &weights).words,
        Method::Gradient(_) | Method::WinogradGradient(..) => 0,
    };
    let mut body = match &plan.method {
        Method::Direct(direct) => direct::body(&mut m, &tables, direct, &weights.address()),
        Method::Gradient(gradient) => {
            let sums_bias = problem.bias && plan.bias_pass.is_none();
            gradient::body(&mut m, &tables, gradient, sums_bias, 0, &|_, _| 1.into())
        }
        Method::Winograd(winograd, fallback) => {
            let packed = Packed::new(winograd, fallback, &weights);
            let body = winograd::body(&mut m, &tables, winograd, fallback, &packed);
            match &plan.wide {
                Some((threads, wide)) => {
                    body.or_from(*threads, winograd::body(&mut m, &tables, wide, fallback, &packed))
                }
                None => body,
            }
        }
        Method::WinogradGradient(winograd, fallback) => {
            winograd::gradient::body(&mut m, &tables, winograd, fallback)
        }
    };
    if let Some(bias_pass) = &plan.bias_pass {
        body = body.then(gradient::bias::pass(&mut m, problem, bias_pass));
    }
    if problem.pass == Pass::BackwardWeights {
        return body.finish(m, (None, 0), open);
    }
    let pack = m.stage("pack", 1, 0.0, |m, _| {
        tables.pack(m);
        let plain = Place::new(m.tensor(0)).holding(filter.weights.element);
        match &plan.method {
            Method::Direct(direct) => {
                panels::pack(
                    m,
                    filter,
                    &direct.panels,
                    (&plain, &weights),
                    tables.get(&Table::WeightOffset).as_ref(),
                );
                if let (Some(zeros), Some(table)) =
                    (tables.get(&Table::InputZero), tables.get(&Table::Compensation))
                {
                    direct::compensation::pack(m, direct, &weights, &zeros, &table);
                }
            }
            Method::Winograd(winograd, fallback) => {
                Packed::new(winograd, fallback, &weights).fill(m, &plain)
            }
            Method::Gradient(_) | Method::WinogradGradient(..) => {
                unreachable!("a gradient has no parameters")
            }
        }
    });
    body.finish(m, (Some(pack), tables.words + weight_words), open)
}

/// A body that ignores its argument and issues nothing but independent multiply-adds, the widest
/// that the ISA has for the problem's types, with the operations that one call performs.
pub fn peak(problem: &Problem, isa: Isa) -> (Program, f64) {
    const TURNS: i64 = 20_000;
    const SUMS: i64 = 12;
    let (mut m, dot) = (Machine::new(isa), Dot::widest(&Filter::new(problem), &Target::new(isa)));
    let (sums, zero) = (product::zeros(&mut m, SUMS), m.load(0.0));
    m.nest(&[Level::new(TURNS, [])], [], &mut |m| {
        sums.iter().for_each(|sum| m.dot(dot, sum, &zero, &zero));
        []
    });
    let operations = (2 * TURNS * SUMS * m.lanes() * dot.channels()) as f64;
    let stage = Stage { id: 0, tasks: 1.into(), nanoseconds: 0.0 };
    let body = Body { sequences: vec![sequence(1, vec![stage])], shared: 0, local: 0 };
    (body.finish(m, (None, 0), None), operations)
}

fn starts(ranges: &[Range<Int>; AXES]) -> [Int; AXES] {
    ranges.each_ref().map(|range| range.start.clone())
}

fn extents(ranges: &[Range<Int>; AXES]) -> [Int; AXES] {
    ranges.each_ref().map(|range| &range.end - &range.start)
}

/// A phase, with its figures evaluated once.
fn bind_phase(m: &mut Machine, walk: &Walk, index: &Int) -> Phase {
    let Phase { first_output, outputs, origin, taps, first_tap } = walk.phase(index);
    let [first_output, outputs, origin, taps, first_tap] =
        [first_output, outputs, origin, taps, first_tap].map(|int| m.bind(int));
    Phase { first_output, outputs, origin, taps, first_tap }
}
