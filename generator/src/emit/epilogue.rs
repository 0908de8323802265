//! What happens to finished sums in every kernel: bias, post-ops and the store.

use super::machine::{
    Binary as Op, Compare, Machine, Memory, Operand, Unary as VectorUnary, Vector,
};
use super::math;
use crate::int::Int;
use crate::problem::{Binary, Pass, Per, PostOp, Problem, Unary};

/// The addresses that a stage's stores need.
pub struct Epilogue<'a> {
    /// The bias lies at the start of the packed parameters, with a vector of filler after it.
    bias: bool,
    /// Each post-op with the address of the tensor that it reads, if any.
    post_ops: Vec<(&'a PostOp, Int)>,
    output: Int,
}

/// Finished sums in a register, with offsets from a [`Site`].
pub struct Sum {
    pub vector: Vector,
    pub element: i64,
    pub channel: i64,
    pub lanes: i64,
}

/// A place in the output.
pub struct Site {
    pub element: Int,
    pub channel: Int,
    /// Whether the lanes of a vector are neighbouring channels, or else all of one channel.
    pub across_channels: bool,
}

impl<'a> Epilogue<'a> {
    pub fn new(m: &mut Machine, problem: &'a Problem) -> Epilogue<'a> {
        let fields = problem.args();
        let output = m.tensor(fields.len() - 1);
        let post_ops = problem.post_ops.iter().map(|op| match op {
            PostOp::Binary(_, operand) => {
                let field = fields.iter().position(|field| field.name == operand.name);
                (op, m.tensor(field.expect("a field for each operand")))
            }
            _ => (op, output.clone()),
        });
        Epilogue {
            bias: problem.bias && problem.pass == Pass::Forward,
            post_ops: post_ops.collect(),
            output,
        }
    }

    /// Finishes and stores `sums`, which must be all the live vectors.
    pub fn store(&self, m: &mut Machine, site: &Site, sums: &[Sum]) {
        if self.bias {
            let bias = m.pointer(&(m.packed() + &site.channel * 4));
            for sum in sums {
                let at = bias.at(sum.channel * 4);
                let operand =
                    if site.across_channels { Operand::Memory(at) } else { Operand::Broadcast(at) };
                m.update(Op::Add, &sum.vector, operand);
            }
        }
        for (op, tensor) in &self.post_ops {
            match op {
                PostOp::Unary(op) => {
                    unary(m, *op, &sums.iter().map(|sum| &sum.vector).collect::<Vec<_>>())
                }
                PostOp::Sum { scale, .. } => {
                    with_operand(m, site, sums, tensor, Per::Element, |m, x, old| {
                        if *scale == 1.0 {
                            m.update(Op::Add, x, &old);
                        } else {
                            let old = old.into_vector(m);
                            m.mul_add(x, &old, *scale);
                        }
                    })
                }
                PostOp::Binary(op, operand) => {
                    with_operand(m, site, sums, tensor, operand.per, |m, x, y| {
                        binary(m, *op, x, y)
                    });
                }
            }
        }
        let output = m.pointer(&(&self.output + &site.element * 4));
        for sum in sums {
            m.store(output.at(sum.element * 4), &sum.vector, sum.lanes);
        }
    }
}

/// A second argument: where it lies, or the register that part of a vector had to be loaded into.
enum Second {
    Operand(Operand<'static>),
    Loaded(Vector),
}

impl<'a> From<&'a Second> for Operand<'a> {
    fn from(second: &'a Second) -> Self {
        match second {
            Second::Operand(operand) => *operand,
            Second::Loaded(vector) => vector.into(),
        }
    }
}

impl Second {
    fn lanes(m: &mut Machine, at: Memory, lanes: i64) -> Second {
        if lanes == m.lanes() {
            Second::Operand(at.into())
        } else {
            Second::Loaded(m.load_lanes(at, lanes))
        }
    }

    fn into_vector(self, m: &mut Machine) -> Vector {
        match self {
            Second::Operand(operand) => m.load(operand),
            Second::Loaded(vector) => vector,
        }
    }
}

fn with_operand(
    m: &mut Machine,
    site: &Site,
    sums: &[Sum],
    tensor: &Int,
    per: Per,
    mut apply: impl FnMut(&mut Machine, &Vector, Second),
) {
    let pointer = m.pointer(&match per {
        Per::Scalar => tensor.clone(),
        Per::Channel => tensor + &site.channel * 4,
        Per::Element => tensor + &site.element * 4,
    });
    for sum in sums {
        let second = match per {
            Per::Scalar => Second::Operand(Operand::Broadcast(pointer.at(0))),
            Per::Channel if site.across_channels => {
                Second::lanes(m, pointer.at(sum.channel * 4), sum.lanes)
            }
            Per::Channel => Second::Operand(Operand::Broadcast(pointer.at(sum.channel * 4))),
            Per::Element => Second::lanes(m, pointer.at(sum.element * 4), sum.lanes),
        };
        apply(m, &sum.vector, second);
    }
}

fn binary(m: &mut Machine, op: Binary, x: &Vector, y: Second) {
    match op {
        Binary::Add => m.update(Op::Add, x, &y),
        Binary::Sub => m.update(Op::Sub, x, &y),
        Binary::Mul => m.update(Op::Mul, x, &y),
        Binary::Div => m.update(Op::Div, x, &y),
        Binary::Min | Binary::Max => {
            // The instruction passes on a NaN only from its second operand.
            let y = y.into_vector(m);
            m.select(&y, (x, Compare::Unordered, x), x);
            m.update(if op == Binary::Min { Op::Min } else { Op::Max }, x, &y);
        }
        Binary::Prelu => {
            let scaled = y.into_vector(m);
            m.update(Op::Mul, &scaled, x);
            m.select(x, (x, Compare::Less, 0.0), &scaled);
        }
    }
}

fn unary(m: &mut Machine, op: Unary, xs: &[&Vector]) {
    let mut each = |apply: &dyn Fn(&mut Machine, &Vector)| xs.iter().for_each(|x| apply(m, x));
    match op {
        Unary::Relu => clamp(m, xs, 0.0, f32::INFINITY),
        Unary::Relu6 => clamp(m, xs, 0.0, 6.0),
        Unary::Clamp { min, max } => clamp(m, xs, min, max),
        Unary::Linear { alpha, beta } => linear(m, xs, alpha, beta),
        Unary::HardSigmoid { alpha, beta } => {
            linear(m, xs, alpha, beta);
            clamp(m, xs, 0.0, 1.0);
        }
        Unary::HardSwish => {
            clamp(m, xs, -3.0, f32::INFINITY);
            for x in xs {
                let gate = m.combine(Op::Add, x, 3.0);
                m.update(Op::Min, &gate, 6.0);
                m.update(Op::Mul, &gate, 1.0 / 6.0);
                m.update(Op::Mul, x, &gate);
            }
        }
        Unary::LeakyRelu { alpha } => each(&|m, x| {
            let scaled = m.combine(Op::Mul, x, alpha);
            if alpha > 0.0 && alpha <= 1.0 {
                m.update(Op::Max, x, &scaled);
            } else {
                m.select(x, (x, Compare::Less, 0.0), &scaled);
            }
        }),
        Unary::Abs => each(&|m, x| m.update(Op::And, x, Operand::Bits(u32::MAX >> 1))),
        Unary::Square => each(&|m, x| m.update(Op::Mul, x, x)),
        Unary::Sqrt => each(&|m, x| m.unary(VectorUnary::Sqrt, x, x)),
        Unary::Round => each(&|m, x| m.unary(VectorUnary::Round, x, x)),
        Unary::Exp
        | Unary::Log
        | Unary::Pow { .. }
        | Unary::Tanh
        | Unary::Sigmoid
        | Unary::Silu
        | Unary::Elu { .. }
        | Unary::Softplus
        | Unary::Mish
        | Unary::Gelu
        | Unary::GeluTanh => {
            m.call(format!("{op:?}"), xs, Box::new(move |m, x| math::apply(m, op, x)))
        }
    }
}

/// The bound is the first operand, so that a NaN passes.
fn clamp(m: &mut Machine, xs: &[&Vector], min: f32, max: f32) {
    for (op, bound, idle) in [(Op::Max, min, f32::NEG_INFINITY), (Op::Min, max, f32::INFINITY)] {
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
