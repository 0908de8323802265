//! The tensors of a kernel: the fields of its `Params` and `Args`, in the order that bodies index.

use super::axis::{Axis, Op};
use super::description::{Description, Layout, Pass};
use super::kind::Kind;
use super::post_op::{Operand, PostOp};
use super::types::{DType, Per};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub dtype: DType,
    /// As stored, outermost first.
    pub shape: Vec<i64>,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Input,
    Output,
    /// An output that a `sum` reads first.
    Updated,
}

impl Field {
    /// The number of elements.
    pub fn elements(&self) -> i64 {
        self.shape.iter().product()
    }

    /// Whether results are divided by its values.
    pub fn is_divisor(&self) -> bool {
        self.name.rsplit('.').next() == Some("dst_scale")
    }

    fn input(name: &str, dtype: DType, shape: Vec<i64>) -> Self {
        Self { name: name.to_owned(), dtype, shape, role: Role::Input }
    }

    fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }
}

/// These need a positive `groups`, and the `output` of each axis.
impl Description {
    /// The fields of `Params`.
    pub fn params(&self) -> Vec<Field> {
        if self.pass == Pass::BackwardWeights {
            return Vec::new();
        }
        let weights = self.kind.pool().is_none().then(|| self.weights_field("weights"));
        let mut fields = Vec::from_iter(weights);
        if self.pass == Pass::BackwardData {
            return fields;
        }
        fields.extend(self.bias_field("bias"));
        let kinds = [("scale", DType::F32), ("zero_point", DType::I32)];
        for ((kind, dtype), of) in kinds.into_iter().zip([self.scales, self.zero_points]) {
            for (tensor, per, channels) in [
                ("src", of.src, self.in_channels),
                ("weights", of.weights, self.out_channels),
                ("dst", of.dst, self.out_channels),
            ] {
                let length = per.map(|per| if per == Per::Channel { channels } else { 1 });
                fields.extend(
                    length.map(|n| Field::input(&format!("{tensor}_{kind}"), dtype, vec![n])),
                );
            }
        }
        for operand in self.operand_fields().iter().filter(|field| field.dtype.is_quantised()) {
            let name = &operand.name;
            fields.extend(
                kinds.map(|(kind, dtype)| Field::input(&format!("{name}_{kind}"), dtype, vec![1])),
            );
        }
        fields
    }

    /// The tensors among the fields of `Args`, outputs last.
    pub fn args(&self) -> Vec<Field> {
        let src = |name| Field::input(name, self.types.src, self.src_shape());
        let dst = |name| Field::input(name, self.types.dst, self.dst_shape());
        match self.pass {
            Pass::Forward => {
                let sums = self.post_ops.iter().any(|op| matches!(op, PostOp::Sum { .. }));
                let dst = dst("dst").with_role(if sums { Role::Updated } else { Role::Output });
                [vec![src("src")], self.operand_fields(), vec![dst]].concat()
            }
            Pass::BackwardData => vec![dst("diff_dst"), src("diff_src").with_role(Role::Output)],
            Pass::BackwardWeights => {
                let outputs =
                    [Some(self.weights_field("diff_weights")), self.bias_field("diff_bias")];
                let outputs =
                    outputs.into_iter().flatten().map(|field| field.with_role(Role::Output));
                [src("src"), dst("diff_dst")].into_iter().chain(outputs).collect()
            }
        }
    }

    /// One for each name, which several post-ops may share.
    pub fn operands(&self) -> Vec<&Operand> {
        let mut operands = Vec::new();
        for op in &self.post_ops {
            if let PostOp::Binary(_, operand) = op
                && !operands.contains(&operand)
            {
                operands.push(operand);
            }
        }
        operands
    }

    fn operand_fields(&self) -> Vec<Field> {
        let field = |operand: &Operand| {
            let shape = match operand.per {
                Per::Scalar => vec![1],
                Per::Channel => vec![self.out_channels],
                Per::Element => self.dst_shape(),
            };
            Field::input(&operand.name, operand.dtype, shape)
        };
        self.operands().into_iter().map(field).collect()
    }

    pub fn weights_shape(&self) -> Vec<i64> {
        let channels = match self.op {
            Op::Conv => [self.out_channels, self.in_channels / self.groups],
            Op::Deconv => [self.in_channels, self.out_channels / self.groups],
        };
        let taps = self.axes.iter().map(|axis| axis.kernel);
        channels.into_iter().chain(taps.filter(|_| self.kind != Kind::MatrixProduct)).collect()
    }

    fn weights_field(&self, name: &str) -> Field {
        Field::input(name, self.types.weights, self.weights_shape())
    }

    fn bias_field(&self, name: &str) -> Option<Field> {
        self.bias.then(|| Field::input(name, self.types.bias, vec![self.out_channels]))
    }

    pub(super) fn src_shape(&self) -> Vec<i64> {
        self.stored_shape(self.src_layout, self.in_channels, |axis| axis.input)
    }

    pub(super) fn dst_shape(&self) -> Vec<i64> {
        self.stored_shape(self.dst_layout, self.out_channels, |axis| axis.output)
    }

    fn stored_shape(&self, layout: Layout, channels: i64, extent: fn(&Axis) -> i64) -> Vec<i64> {
        let (outer, inner) = match layout.block() {
            Some(block) => (Some((channels - 1) / block + 1), Some(block)),
            None if layout == Layout::Nchw => (Some(channels), None),
            None => (None, Some(channels)),
        };
        [self.batch]
            .into_iter()
            .chain(outer)
            .chain(self.axes.iter().map(extent))
            .chain(inner)
            .collect()
    }
}
