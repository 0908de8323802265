//! Seeded values for every field that a kernel reads.

use std::f64::consts::TAU;

use fastrand::Rng;

use super::geometry::Image;
use crate::problem::{Binary, Chain, DType, Field, ImageSide, Pass, Per, PostOp, Problem, Role};
use crate::tensor::{OutOfMemory, POISON, Placement, Tensor, Tensors};

/// The kind of input values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// Integers of at most 3 and scales that are powers of two, whose direct sums are exact in
    /// `f32` in any order.
    SmallIntegers,
    /// Normally distributed, with weights scaled so that a sum has about unit variance. The 8-bit
    /// types are uniform over their range.
    Normal,
}

/// The fields of `Params`, the inputs among `Args`, and a `dst` that `sum` reads. Spare lanes are poisoned.
pub fn inputs(problem: &Problem, values: Values, seed: u64) -> Result<Tensors, OutOfMemory> {
    let fields = [problem.params(), problem.args()].concat();
    let read = fields.iter().filter(|field| field.role != Role::Output);
    let tensors = read.map(|field| Tensor::zeros(field.clone(), Placement::Start));
    let mut tensors = tensors.collect::<Result<Vec<_>, _>>()?;
    let mut random = Rng::with_seed(seed);
    for tensor in &mut tensors {
        let dtype = read_as(problem, tensor.field());
        let distribution = Distribution::of(problem, &fields, tensor.field(), values);
        for index in 0..tensor.elements() {
            tensor.set_as(dtype, index, distribution.draw(&mut random));
        }
        poison_spare_lanes(problem, tensor);
    }
    Ok(Tensors(tensors))
}

/// The same for a chain. Each field has the values that suit the first link to take it.
pub fn chain_inputs(chain: &Chain, values: Values, seed: u64) -> Result<Tensors, OutOfMemory> {
    let (args, mut all) = (chain.owned_args(), Tensors::default());
    for (index, link) in chain.links().iter().enumerate() {
        let own = inputs(&link.problem, values, seed.wrapping_add(index as u64))?;
        let own_params = link.problem.params().len();
        for (position, tensor) in own.0.into_iter().enumerate() {
            let name = link.param_name(&tensor.field().name);
            if position < own_params && all.find(&name).is_none() {
                all.0.push(tensor.renamed(name));
            } else if args.contains(&(index, tensor.field().clone())) {
                all.0.push(tensor);
            }
        }
    }
    Ok(all)
}

#[derive(Clone, Copy)]
enum Distribution {
    Integers {
        least: i32,
        greatest: i32,
    },
    PowersOfTwo,
    /// Within half of a positive mean.
    Uniform {
        mean: f64,
    },
    Normal {
        deviation: f64,
    },
}

impl Distribution {
    fn of(problem: &Problem, fields: &[Field], field: &Field, values: Values) -> Self {
        let name = field.name.as_str();
        // The tensor of a scale or a zero point, which only `Params` hold.
        let owner = |suffix| {
            let owner = name.strip_suffix(suffix).filter(|_| problem.params().contains(field))?;
            fields.iter().find(|field| field.name == owner)
        };
        let divides = problem
            .post_ops
            .iter()
            .any(|op| matches!(op, PostOp::Binary(Binary::Div, operand) if operand.name == name));
        let dtype = owner("_zero_point").map_or(read_as(problem, field), |owner| owner.dtype);
        let channels = match problem.pass {
            Pass::BackwardData => problem.out_channels,
            _ => problem.in_channels,
        };
        let terms = (problem.taps() * (channels / problem.groups)) as f64;
        let is_scale = owner("_scale").is_some();
        match (values, dtype) {
            (Values::SmallIntegers, _) if is_scale || divides => Self::PowersOfTwo,
            (Values::SmallIntegers, DType::U8) => Self::Integers { least: 0, greatest: 3 },
            (Values::SmallIntegers, _) => Self::Integers { least: -3, greatest: 3 },
            // An 8-bit value is about 100 from its zero point.
            _ if name == "weights_scale" => Self::Uniform { mean: 0.01 / terms.sqrt() },
            _ if is_scale => Self::Uniform { mean: 0.02 },
            (_, DType::U8) => Self::Integers { least: 0, greatest: 255 },
            (_, DType::I8 | DType::I32) => Self::Integers { least: -128, greatest: 127 },
            _ if divides => Self::Uniform { mean: 1.0 },
            _ if name == "weights" => Self::Normal { deviation: terms.sqrt().recip() },
            _ => Self::Normal { deviation: 1.0 },
        }
    }

    fn draw(self, random: &mut Rng) -> f64 {
        match self {
            Self::Integers { least, greatest } => random.i32(least..=greatest).into(),
            Self::PowersOfTwo => 2f64.powi(random.i32(-1..=1)),
            Self::Uniform { mean } => mean * (0.5 + random.f64()),
            // The Box–Muller transform.
            Self::Normal { deviation } => {
                deviation * (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos()
            }
        }
    }
}

/// The type that a kernel takes a field's bits for.
fn read_as(problem: &Problem, field: &Field) -> DType {
    let summed = problem.post_ops.iter().find_map(|op| match op {
        PostOp::Sum { dtype, .. } if field.role == Role::Updated => Some(*dtype),
        _ => None,
    });
    summed.unwrap_or(field.dtype)
}

fn poison_spare_lanes(problem: &Problem, tensor: &mut Tensor) {
    let name = tensor.field().name.as_str();
    let is_like_dst = |op: &PostOp| matches!(op, PostOp::Binary(_, operand) if operand.name == name && operand.per == Per::Element);
    let image = match name {
        "src" => Image::new(problem, ImageSide::Src),
        "dst" | "diff_dst" => Image::new(problem, ImageSide::Dst),
        _ if problem.post_ops.iter().any(is_like_dst) => Image::new(problem, ImageSide::Dst),
        _ => return,
    };
    let size = tensor.field().dtype.bytes() as usize;
    for index in (0..image.pixels()).flat_map(|pixel| image.indices(pixel).skip(image.channels)) {
        tensor.bytes_mut()[index * size..][..size].fill(POISON);
    }
}
