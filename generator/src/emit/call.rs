//! The memory of a kernel that is called on its own: the fields of its `Params` and `Args`, and
//! what the runtime lends it. Nothing else in `emit` knows a field's name or position.

use super::bindings::Bindings;
use super::epilogue::Epilogue;
use super::machine::TaskMemory;
use super::parameters::{Given, Parameters, Quantised};
use super::place::{Place, View};
use super::tables::Tables;
use crate::backend::{Dot, Facts};
use crate::plan::filter::{Filter, FilterSide};
use crate::problem::{Field, Pass, Problem};

/// The tables at the start of the packed parameters.
pub fn tables(problem: &Problem, filter: &Filter, dot: Dot, isa: &Facts) -> Tables {
    Tables::new(problem, filter, dot, isa, &Place::new(TaskMemory::new().packed))
}

/// For the stages of a call. The packed weights follow the tables.
pub fn bindings<'a>(problem: &'a Problem, filter: &Filter, tables: &'a Tables) -> Bindings<'a> {
    let (memory, args) = (TaskMemory::new(), problem.args());
    let field = |name: &str| find(&args, name).expect("a field of the pass").place;
    let view = |side: &FilterSide| {
        let name = match (side.is_src, problem.pass) {
            (true, Pass::BackwardData) => "diff_src",
            (true, _) => "src",
            (false, Pass::Forward) => "dst",
            (false, _) => "diff_dst",
        };
        View { start: field(name), strides: side.strides }
    };
    let output = view(&filter.output);
    let operands = problem.operands().iter().map(|operand| field(&operand.name)).collect();
    Bindings {
        input: view(&filter.input),
        epilogue: Epilogue::new(problem, tables, output.start.clone(), operands),
        output,
        weights: match problem.pass {
            Pass::BackwardWeights => field("diff_weights"),
            _ => Place::new(memory.packed).plus(tables.words),
        },
        bias_gradient: find(&args, "diff_bias").map(|bias| bias.place),
        tables,
        shared: Place::new(memory.shared),
        local: Place::new(memory.local),
    }
}

/// For the stage that packs. A kernel without parameters has none.
pub fn parameters(problem: &Problem) -> Option<Parameters> {
    let params = problem.params();
    let quantised = |tensor: &str| Quantised {
        scale: find(&params, &format!("{tensor}_scale")),
        zero_point: find(&params, &format!("{tensor}_zero_point")),
    };
    (!params.is_empty()).then(|| Parameters {
        weights: find(&params, "weights").map(|given| given.place),
        bias: find(&params, "bias"),
        of_input: quantised("src"),
        of_weights: quantised("weights"),
        of_output: quantised("dst"),
        of_operands: problem.operands().iter().map(|operand| quantised(&operand.name)).collect(),
    })
}

fn find(fields: &[Field], name: &str) -> Option<Given> {
    let (index, field) = (0..).zip(fields).find(|(_, field)| field.name == name)?;
    let address = (TaskMemory::new().fields + index * 8_i64).load();
    let place = Place::new(address).holding(field.dtype.into());
    Some(Given { place, is_scalar: field.elements() == 1 })
}
