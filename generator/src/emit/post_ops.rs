//! Each post-op on vectors. The short ones are emitted in place, and the long ones are routines.

use super::machine::Machine;
use super::math::{MAGNITUDE, activation, exponential, logarithm};
use crate::backend::{Argument, Compare, Format, Memory, Vector, VectorFn, VectorOp};
use crate::problem::{Binary, Unary};

pub const UNBOUNDED: (f32, f32) = (f32::NEG_INFINITY, f32::INFINITY);

/// A second argument: where it lies, or the register that part of a vector had to be loaded into.
pub enum Second {
    InPlace(Argument<'static>),
    Loaded(Vector),
}

impl<'a> From<&'a Second> for Argument<'a> {
    fn from(second: &'a Second) -> Self {
        match second {
            Second::InPlace(argument) => *argument,
            Second::Loaded(vector) => vector.into(),
        }
    }
}

impl Second {
    /// This many elements, or else one for all lanes.
    pub fn new(m: &mut Machine, at: Memory, lanes: Option<i64>, format: Format) -> Second {
        match (lanes, format.bytes()) {
            (None, 4) => Second::InPlace(Argument::Broadcast(at)),
            (None, _) => {
                let vector = m.load_elements(at, 1, format);
                m.rearrange(&vector, &vec![0; m.lanes() as usize]);
                Second::Loaded(vector)
            }
            (Some(lanes), 4) if lanes == m.lanes() => Second::InPlace(at.into()),
            (Some(lanes), _) => Second::Loaded(m.load_elements(at, lanes, format)),
        }
    }

    pub fn into_vector(self, m: &mut Machine) -> Vector {
        match self {
            Second::InPlace(argument) => m.load(argument),
            Second::Loaded(vector) => vector,
        }
    }
}

pub fn binary(m: &mut Machine, op: Binary, x: &Vector, y: Second) {
    match op {
        Binary::Add => m.update(VectorOp::Add, x, &y),
        Binary::Sub => m.update(VectorOp::Sub, x, &y),
        Binary::Mul => m.update(VectorOp::Mul, x, &y),
        Binary::Div => m.update(VectorOp::Div, x, &y),
        Binary::Min | Binary::Max => {
            // The operation passes on a NaN only from its second argument.
            let y = y.into_vector(m);
            m.select(&y, Compare::Unordered.of(x, x), x);
            m.update(if op == Binary::Min { VectorOp::Min } else { VectorOp::Max }, x, &y);
        }
        Binary::Prelu => {
            let scaled = y.into_vector(m);
            m.update(VectorOp::Mul, &scaled, x);
            m.select(x, Compare::Less.of(x, 0.0), &scaled);
        }
    }
}

pub fn unary(m: &mut Machine, op: Unary, xs: &[&Vector]) {
    let mut each = |apply: &dyn Fn(&mut Machine, &Vector)| xs.iter().for_each(|x| apply(m, x));
    match op {
        Unary::Relu | Unary::Relu6 | Unary::Clamp { .. } => {
            let (min, max) = bounds(op).expect("a clamp");
            clamp(m, xs, min, max);
        }
        Unary::Linear { alpha, beta } => linear(m, xs, alpha, beta),
        Unary::HardSigmoid { alpha, beta } => {
            linear(m, xs, alpha, beta);
            clamp(m, xs, 0.0, 1.0);
        }
        Unary::HardSwish => {
            clamp(m, xs, -3.0, f32::INFINITY);
            for x in xs {
                let gate = m.combine(VectorOp::Add, x, 3.0);
                m.update(VectorOp::Min, &gate, 6.0);
                m.update(VectorOp::Mul, &gate, 1.0 / 6.0);
                m.update(VectorOp::Mul, x, &gate);
            }
        }
        Unary::Softsign => {
            // An infinity would be divided by another.
            clamp(m, xs, f32::MIN, f32::MAX);
            for x in xs {
                let divisor = m.combine(VectorOp::And, x, MAGNITUDE);
                m.update(VectorOp::Add, &divisor, 1.0);
                m.update(VectorOp::Div, x, &divisor);
            }
        }
        Unary::LeakyRelu { alpha } => each(&|m, x| {
            let scaled = m.combine(VectorOp::Mul, x, alpha);
            if alpha > 0.0 && alpha <= 1.0 {
                m.update(VectorOp::Max, x, &scaled);
            } else {
                m.select(x, Compare::Less.of(x, 0.0), &scaled);
            }
        }),
        Unary::Abs => each(&|m, x| m.update(VectorOp::And, x, MAGNITUDE)),
        Unary::Square => each(&|m, x| m.update(VectorOp::Mul, x, x)),
        Unary::Sqrt => each(&|m, x| m.unary(VectorFn::Sqrt, x, x)),
        Unary::Round => each(&|m, x| m.unary(VectorFn::Round, x, x)),
        Unary::Exp => routine(m, op, xs, exponential::exp),
        Unary::Log => routine(m, op, xs, logarithm::log),
        Unary::Pow { exponent } => routine(m, op, xs, move |m, x| logarithm::pow(m, x, exponent)),
        Unary::Tanh => routine(m, op, xs, activation::tanh),
        Unary::Sigmoid => routine(m, op, xs, activation::sigmoid),
        Unary::Silu => routine(m, op, xs, activation::silu),
        Unary::Elu { alpha } => routine(m, op, xs, move |m, x| activation::elu(m, x, alpha)),
        Unary::Softplus => routine(m, op, xs, activation::softplus),
        Unary::Mish => routine(m, op, xs, activation::mish),
        Unary::Gelu => routine(m, op, xs, activation::gelu),
        Unary::GeluTanh => routine(m, op, xs, activation::gelu_tanh),
    }
}

/// Applies a long op with [`Machine::call`]. `function` replaces its vector by the result:
/// in straight-line lane-wise code on vectors and constants, with at most eight vectors live, its
/// own and the machine's temporaries included.
fn routine(
    m: &mut Machine,
    op: Unary,
    xs: &[&Vector],
    function: impl Fn(&mut Machine, &Vector) + 'static,
) {
    m.call(format!("{op:?}"), xs, Box::new(function));
}

/// Those of a post-op that only clamps.
pub fn bounds(op: Unary) -> Option<(f32, f32)> {
    match op {
        Unary::Relu => Some((0.0, f32::INFINITY)),
        Unary::Relu6 => Some((0.0, 6.0)),
        Unary::Clamp { min, max } => Some((min, max)),
        _ => None,
    }
}

/// The bound is the first operand, so that a NaN passes.
pub fn clamp(m: &mut Machine, xs: &[&Vector], min: f32, max: f32) {
    for (op, bound, idle) in [(VectorOp::Max, min, UNBOUNDED.0), (VectorOp::Min, max, UNBOUNDED.1)]
    {
        if bound != idle {
            let bound = m.load(bound);
            xs.iter().for_each(|&x| m.binary(op, x, &bound, x));
        }
    }
}

fn linear(m: &mut Machine, xs: &[&Vector], alpha: f32, beta: f32) {
    let alpha = m.load(alpha);
    xs.iter().for_each(|x| m.horner(x, &alpha, beta));
}
