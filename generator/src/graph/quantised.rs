//! Bytes that stand for real numbers: the nodes between the two, and weights as an integer kernel
//! takes them.

use anyhow::{Result, ensure};

use super::array::{Data, Scaled};
use super::ir::{Graph, Node, Op, Type, Value};

/// Byte `n` stands for `(n − zero) × scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    /// `U8` or `I8`.
    pub dtype: Type,
    /// Positive and normal, as is its reciprocal.
    pub scale: f32,
    pub zero: i32,
}

/// Weights as signed bytes, with a scale and a zero point for each of some sets of them.
pub struct ByteWeights {
    pub bytes: Vec<i8>,
    pub scales: Vec<f32>,
    /// 0 wherever that serves.
    pub zeros: Vec<i32>,
}

impl Type {
    /// The least and the greatest value of `U8` or `I8`.
    pub fn byte_range(self) -> Option<[f32; 2]> {
        match self {
            Type::U8 => Some([0.0, 255.0]),
            Type::I8 => Some([-128.0, 127.0]),
            _ => None,
        }
    }

    pub fn is_byte(self) -> bool {
        self.byte_range().is_some()
    }
}

impl Grid {
    /// `None` unless these are a grid's numbers.
    pub fn new(dtype: Type, scale: f64, zero: f64) -> Option<Grid> {
        let ([low, high], scale) = (dtype.byte_range()?, scale as f32);
        let is_usable = scale > 0.0 && scale.is_normal() && scale.recip().is_normal();
        (is_usable && (low..=high).contains(&(zero as f32)) && zero.fract() == 0.0)
            .then_some(Grid { dtype, scale, zero: zero as i32 })
    }

    /// The least and the greatest multiple of its scale that it holds.
    pub fn steps(self) -> [f32; 2] {
        self.dtype.byte_range().expect("it is of bytes").map(|end| end - self.zero as f32)
    }
}

impl Graph {
    /// With a scale and a zero point in `F32`, which broadcast to `x`.
    pub fn quantise(&mut self, x: Value, [scale, zero]: [Value; 2], to: Type) -> Result<Value> {
        ensure!(to.is_byte(), "it gives {}, but only 8-bit integers are served", to.word());
        self.rescaled(Op::Quantise, [x, scale, zero], to)
    }

    /// Likewise.
    pub fn dequantise(&mut self, x: Value, [scale, zero]: [Value; 2]) -> Result<Value> {
        self.rescaled(Op::Dequantise, [x, scale, zero], Type::F32)
    }

    fn rescaled(&mut self, op: Op, inputs: [Value; 3], dtype: Type) -> Result<Value> {
        let shape = self[inputs[0]].shape.clone();
        let mut aligned = vec![inputs[0]];
        for part in [inputs[1], inputs[2]] {
            let own = self[part].shape.clone();
            ensure!(
                own.len() <= shape.len(),
                "a scale or a zero point has more axes than its tensor"
            );
            for (own, all) in own.iter().rev().zip(shape.iter().rev()).filter(|it| !it.0.is(1)) {
                self.require_equal(own, all, "the extents of a tensor and of its scale")?;
            }
            aligned.push(self.aligned(part, &shape)?);
        }
        self.add(op, &aligned, shape, dtype)
    }

    /// That of a `Quantise` or a `Dequantise`, if one constant grid serves all its bytes.
    pub fn grid(&self, node: &Node) -> Option<Grid> {
        let dtype = match node.op {
            Op::Quantise => node.dtype,
            Op::Dequantise => self[node.inputs[0]].dtype,
            _ => return None,
        };
        Grid::new(dtype, self[node.inputs[1]].scalar()?, self[node.inputs[2]].scalar()?)
    }
}

impl ByteWeights {
    /// `all` has the index of each weight in `data`, with its set. An error is a clause that says
    /// why they have no such form.
    pub fn new(
        data: &Data,
        sets: usize,
        all: impl Iterator<Item = (usize, usize)> + Clone,
    ) -> Result<ByteWeights, &'static str> {
        let Data::Scaled(values) = data else { return Err("its weights are not quantised") };
        let (mut scales, mut ranges) = (vec![None; sets], vec![[0_i32; 2]; sets]);
        for (index, set) in all.clone() {
            let (Scaled { steps, scale }, [low, high]) = (values[index], &mut ranges[set]);
            if *scales[set].get_or_insert(scale) != scale {
                return Err("the scale of its weights varies within an output channel");
            }
            (*low, *high) = ((*low).min(steps.into()), (*high).max(steps.into()));
        }
        if ranges.iter().any(|[low, high]| high - low > 255) {
            return Err("its weights need more than 8 bits");
        }
        let zeros =
            Vec::from_iter(ranges.iter().map(|[low, high]| 0.clamp(-128 - low, 127 - high)));
        Ok(ByteWeights {
            bytes: all.map(|(at, set)| (i32::from(values[at].steps) + zeros[set]) as i8).collect(),
            scales: scales.into_iter().map(|it| it.unwrap_or(1.0)).collect(),
            zeros,
        })
    }

    pub fn has_zero_points(&self) -> bool {
        self.zeros.iter().any(|&zero| zero != 0)
    }
}
