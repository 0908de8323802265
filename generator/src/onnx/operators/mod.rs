//! A row for each operator, which says how the graph's own nodes compute it in every opset.

mod arithmetic;
mod constants;
mod contributed;
mod integers;
mod movement;
mod norms;
mod padding;
mod products;
mod recurrent;
mod resize;
mod window;

use anyhow::{Result, bail, ensure};

use super::call::Call;
use super::proto::Node;
use crate::graph::{Binary, Function, Op, Unary, Value};

pub use window::{Placed, place};

pub const UNKNOWN: &str = "the operator is not served";

enum Rule {
    /// A function of each element.
    Unary(fn(&Call) -> Unary),
    /// With one output, or with several.
    One(fn(&mut Call) -> Result<Value>),
    Many(fn(&mut Call) -> Result<Vec<Value>>),
    /// One that the walk itself follows.
    Branch,
}

use Rule::{Many, One};

type Row = (&'static str, Rule);

/// By kind, as the manual lists them.
#[rustfmt::skip]
const TABLE: &[(&str, &[Row])] = &[
    ("Products", &[
        ("Conv", One(|c| products::convolution(c, false))),
        ("ConvTranspose", One(|c| products::convolution(c, true))),
        ("Gemm", One(products::gemm)),
        ("MatMul", One(products::matmul)),
        ("LSTM", Many(recurrent::lstm)),
        ("GRU", Many(recurrent::gru)),
    ]),
    ("Pools", &[
        ("MaxPool", One(window::max_pool)),
        ("AveragePool", One(window::average_pool)),
        ("GlobalMaxPool", One(norms::global_pool)),
        ("GlobalAveragePool", One(norms::global_pool)),
    ]),
    ("Norms", &[
        ("BatchNormalization", One(norms::batch)),
        ("InstanceNormalization", One(norms::instance)),
        ("LayerNormalization", Many(norms::layer)),
        ("GroupNormalization", One(norms::group)),
        ("RMSNormalization", One(norms::root_mean_square)),
        ("LRN", One(norms::local_response)),
        ("Softmax", One(norms::softmax)),
        ("LogSoftmax", One(norms::softmax)),
    ]),
    ("Reductions", &[
        ("ReduceMean", One(norms::reduce)),
        ("ReduceSum", One(norms::reduce)),
        ("ReduceMax", One(norms::reduce)),
        ("ReduceMin", One(norms::reduce)),
        ("ReduceL2", One(norms::reduce)),
        ("ReduceSumSquare", One(norms::reduce)),
        ("ReduceProd", One(norms::reduce)),
        ("ArgMax", One(|c| norms::position_of(c, Binary::Max))),
        ("ArgMin", One(|c| norms::position_of(c, Binary::Min))),
    ]),
    ("Broadcasting", &[
        ("Add", One(|c| arithmetic::fold(c, Binary::Add))),
        ("Sub", One(|c| arithmetic::fold(c, Binary::Sub))),
        ("Mul", One(|c| arithmetic::fold(c, Binary::Mul))),
        ("Div", One(|c| arithmetic::fold(c, Binary::Div))),
        ("Min", One(|c| arithmetic::fold(c, Binary::Min))),
        ("Max", One(|c| arithmetic::fold(c, Binary::Max))),
        ("Sum", One(|c| arithmetic::fold(c, Binary::Add))),
        ("PRelu", One(|c| arithmetic::fold(c, Binary::Prelu))),
        ("Mean", One(arithmetic::mean)),
        ("Pow", One(arithmetic::power)),
        ("Equal", One(|c| arithmetic::compare(c, &[Op::Equal], false))),
        ("Less", One(|c| arithmetic::compare(c, &[Op::Less], false))),
        ("Greater", One(|c| arithmetic::compare(c, &[Op::Less], true))),
        ("LessOrEqual", One(|c| arithmetic::compare(c, &[Op::Less, Op::Equal], false))),
        ("GreaterOrEqual", One(|c| arithmetic::compare(c, &[Op::Less, Op::Equal], true))),
        ("And", One(|c| arithmetic::fold(c, Binary::Min))),
        ("Or", One(|c| arithmetic::fold(c, Binary::Max))),
        ("Not", One(|c| c.input(0).and_then(|x| c.not(x)))),
        ("Where", One(arithmetic::choose)),
    ]),
    ("Unary", &[
        ("Relu", Rule::Unary(|_| Unary::Relu)),
        ("LeakyRelu", Rule::Unary(|c| Unary::LeakyRelu { alpha: c.real("alpha", 0.01) })),
        ("Elu", Rule::Unary(|c| Unary::Elu { alpha: c.real("alpha", 1.0) })),
        ("HardSigmoid", Rule::Unary(|c| Unary::HardSigmoid { alpha: c.real("alpha", 0.2), beta: c.real("beta", 0.5) })),
        ("HardSwish", Rule::Unary(|_| Unary::HardSwish)),
        ("Mish", Rule::Unary(|_| Unary::Mish)),
        ("Sigmoid", Rule::Unary(|_| Unary::Sigmoid)),
        ("Softplus", Rule::Unary(|_| Unary::Softplus)),
        ("Softsign", Rule::Unary(|_| Unary::Softsign)),
        ("Tanh", Rule::Unary(|_| Unary::Tanh)),
        ("Exp", Rule::Unary(|_| Unary::Exp)),
        ("Log", Rule::Unary(|_| Unary::Log)),
        ("Sqrt", Rule::Unary(|_| Unary::Sqrt)),
        ("Round", Rule::Unary(|_| Unary::Round)),
        ("Erf", One(|c| arithmetic::function(c, Function::Erf))),
        ("Sin", One(|c| arithmetic::function(c, Function::Sin))),
        ("Cos", One(|c| arithmetic::function(c, Function::Cos))),
        ("Gelu", One(arithmetic::gelu)),
        ("Clip", One(arithmetic::clip)),
        ("Selu", One(arithmetic::selu)),
        ("Swish", One(arithmetic::swish)),
        ("Abs", One(arithmetic::magnitude)),
        ("Neg", One(arithmetic::negate)),
        ("Sign", One(arithmetic::sign)),
        ("Reciprocal", One(arithmetic::reciprocal)),
        ("Floor", One(arithmetic::whole)),
        ("Ceil", One(arithmetic::whole)),
        ("Cast", One(constants::cast)),
        ("CastLike", One(constants::cast)),
    ]),
    ("Movement", &[
        ("Concat", One(movement::concat)),
        ("Split", Many(movement::split)),
        ("Slice", One(movement::slice)),
        ("Pad", One(padding::pad)),
        ("Transpose", One(movement::transpose)),
        ("Reshape", One(movement::reshape)),
        ("Flatten", One(movement::flatten)),
        ("Squeeze", One(movement::squeeze)),
        ("Unsqueeze", One(movement::unsqueeze)),
        ("Expand", One(movement::expand)),
        ("Tile", One(movement::tile)),
        ("Gather", One(movement::gather)),
        ("ScatterND", One(movement::scatter)),
        ("DepthToSpace", One(movement::depth_to_space)),
        ("SpaceToDepth", One(movement::space_to_depth)),
        ("Resize", One(resize::resize)),
        ("Upsample", One(resize::resize)),
        ("Identity", One(|c| c.input(0))),
        ("Dropout", Many(movement::dropout)),
    ]),
    ("At generation", &[
        ("Constant", One(constants::stored)),
        ("ConstantOfShape", One(constants::filled)),
        ("Shape", One(constants::shape)),
        ("Size", One(constants::size)),
        ("Range", One(constants::range)),
        ("Mod", One(constants::remainder)),
        ("If", Rule::Branch),
    ]),
    ("Integers", &[
        ("QuantizeLinear", One(integers::quantise)),
        ("DequantizeLinear", One(integers::dequantise)),
        ("DynamicQuantizeLinear", Many(integers::quantise_dynamically)),
        ("QLinearConv", One(integers::scaled_convolution)),
        ("QLinearMatMul", One(integers::scaled_product)),
        ("ConvInteger", One(integers::whole_convolution)),
        ("MatMulInteger", One(integers::whole_product)),
    ]),
    ("Integers of `com.microsoft`", CONTRIBUTED),
];

/// Those of the domain [`CONTRIBUTOR`].
#[rustfmt::skip]
const CONTRIBUTED: &[Row] = &[
    ("QLinearAdd", One(|c| contributed::of(c, 2, "Add", first_output))),
    ("QLinearMul", One(|c| contributed::of(c, 2, "Mul", first_output))),
    ("QLinearSigmoid", One(|c| contributed::of(c, 1, "Sigmoid", first_output))),
    ("QLinearLeakyRelu", One(|c| contributed::of(c, 1, "LeakyRelu", first_output))),
    ("QLinearAveragePool", One(|c| contributed::of(c, 1, "AveragePool", first_output))),
    ("QLinearGlobalAveragePool", One(|c| contributed::of(c, 1, "GlobalAveragePool", first_output))),
    ("QLinearSoftmax", One(contributed::softmax)),
    ("QLinearConcat", One(contributed::concat)),
    ("QGemm", One(contributed::gemm)),
];
const CONTRIBUTOR: &str = "com.microsoft";

fn first_output(call: &mut Call) -> Result<Value> {
    Ok(apply(call)?[0])
}

/// The operator of a node, or an empty name if its domain has no such row.
pub fn name(node: &Node) -> &str {
    let is_contributed = CONTRIBUTED.iter().any(|row| row.0 == node.op);
    let is_own = if is_contributed { node.domain == CONTRIBUTOR } else { node.is_standard() };
    if is_own { &node.op } else { "" }
}

/// Each kind of operator, with the names of those that are served, at least for some inputs.
pub fn served() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    TABLE.iter().map(|(kind, rows)| (*kind, rows.iter().map(|row| row.0).collect()))
}

pub fn is_served(node: &Node) -> bool {
    rule(name(node)).is_some()
}

fn rule(operator: &str) -> Option<&'static Rule> {
    TABLE.iter().flat_map(|kind| kind.1).find(|row| row.0 == operator).map(|row| &row.1)
}

/// The value of each output that the operator has.
pub fn apply(call: &mut Call) -> Result<Vec<Value>> {
    match rule(call.op) {
        Some(Rule::Unary(op)) => {
            let op = op(call);
            ensure!(op.values().iter().all(|it| it.is_finite()), "a parameter is not finite");
            Ok(vec![arithmetic::function(call, Function::Unary(op))?])
        }
        Some(One(rule)) => Ok(vec![rule(call)?]),
        Some(Many(rule)) => rule(call),
        Some(Rule::Branch) | None => bail!(UNKNOWN),
    }
}
