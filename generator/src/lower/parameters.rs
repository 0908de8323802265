//! Stores the parameters of a layer in the type in which it computes.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use half::{bf16, f16};

use super::layers::Layer;
use super::store::Store;
use super::view::{ROW_MAJOR, View};
use crate::graph::{ByteWeights, Data, Filters, Op, Type, Value};
use crate::int::gcd;
use crate::problem::{Description, Per, PostOp, Quantisation, Types};

/// What a kernel with windows does with its numbers.
pub struct Numerics {
    /// The fields of its `Params`.
    pub params: Vec<View>,
    types: Types,
    bias: bool,
    scales: Quantisation,
    zero_points: Quantisation,
    post_ops: Vec<PostOp>,
}

impl Numerics {
    /// Those of a kernel without parameters.
    pub fn plain(dtype: Type, post_ops: Vec<PostOp>) -> Numerics {
        let (params, bias, scales, zero_points) = Default::default();
        let types = Types::uniform(dtype.stored());
        Numerics { params, types, bias, scales, zero_points, post_ops }
    }

    /// A description with these, and with the shapes and layouts of another.
    pub fn describe(&self, shapes: Description) -> Description {
        let Numerics { types, bias, scales, zero_points, .. } = *self;
        Description { types, bias, scales, zero_points, post_ops: self.post_ops.clone(), ..shapes }
    }
}

impl Store<'_> {
    /// `known` holds the constant weights that no factor has changed, which layers may share.
    pub fn numerics(
        &mut self,
        layer: &Layer,
        known: &mut HashMap<Value, View>,
    ) -> Result<Numerics> {
        let (graph, node) = (self.graph, &self.graph[layer.nodes[0]]);
        let (weights, filters) = (node.inputs[1], Filters::new(graph, node));
        let mut own = Numerics::plain(layer.dtype, layer.post_ops.clone());
        own.types.dst = graph[layer.nodes[layer.nodes.len() - 1]].dtype.stored();
        own.bias = layer.terms.iter().any(|&term| term != 0.0);
        if let (Some(filters), &[_, _, zero]) = (filters, &node.inputs[..]) {
            self.quantised(layer, filters, zero, &mut own)?;
            return Ok(own);
        }
        let is_shared = layer.factors.iter().all(|&it| it == 1.0) && node.op != Op::MatMul;
        let view = match (
            known.get(&weights).filter(|it| is_shared && it.dtype == layer.dtype),
            filters,
        ) {
            (Some(view), _) => view.clone(),
            (_, Some(filters)) => self.real_weights(layer, filters)?,
            (_, None) => self.stored_as(weights, ROW_MAJOR, View::is_plain)?,
        };
        if is_shared && filters.is_some() {
            known.insert(weights, view.clone());
        }
        own.params.push(view);
        if own.bias {
            own.params.push(self.reals(layer.terms.iter().copied(), filters.is_none())?);
        }
        Ok(own)
    }

    fn reals(&mut self, reals: impl IntoIterator<Item = f64>, is_read: bool) -> Result<View> {
        let bytes = reals.into_iter().flat_map(|x| (x as f32).to_le_bytes());
        self.calls.constant(&Vec::from_iter(bytes), Type::F32, &[], is_read)
    }

    fn integers(&mut self, integers: &[i32], is_read: bool) -> Result<View> {
        let bytes = integers.iter().flat_map(|n| n.to_le_bytes());
        self.calls.constant(&Vec::from_iter(bytes), Type::I32, &[], is_read)
    }

    fn bytes(&mut self, weights: &ByteWeights, is_read: bool) -> Result<View> {
        let bytes = Vec::from_iter(weights.bytes.iter().map(|byte| byte.cast_unsigned()));
        self.calls.constant(&bytes, Type::I8, &[], is_read)
    }

    /// Each times the factor of its output channel.
    fn real_weights(&mut self, layer: &Layer, filters: Filters) -> Result<View> {
        if let Some(view) = self.widened(layer, filters)? {
            return Ok(view);
        }
        let mut bytes = Vec::with_capacity(filters.data.count() * layer.dtype.bytes() as usize);
        for (index, channel) in filters.all() {
            let weight = filters.data.get(index) * layer.factors[channel];
            match layer.dtype {
                Type::F16 => {
                    let narrow = f16::from_f64(weight);
                    ensure!(
                        narrow.is_finite() || !weight.is_finite(),
                        "its weight {weight:e} is too large for `f16`; choose another `dtype`"
                    );
                    bytes.extend(narrow.to_le_bytes());
                }
                Type::Bf16 => bytes.extend(bf16::from_f64(weight).to_le_bytes()),
                _ => bytes.extend((weight as f32).to_le_bytes()),
            }
        }
        self.calls.constant(&bytes, layer.dtype, &[], false)
    }

    /// The `f32` weights that a model makes of stored bytes, if the file has them quantised and that
    /// takes less room.
    fn widened(&mut self, layer: &Layer, filters: Filters) -> Result<Option<View>> {
        let (Data::Scaled(values), Type::F32) = (filters.data, layer.dtype) else {
            return Ok(None);
        };
        let unit = |(index, channel): (usize, usize)| {
            f64::from(values[index].scale) * layer.factors[channel]
        };
        // Each run of weights has one scale and one channel.
        let sets = filters.all().map(|(index, channel)| (values[index].scale, channel));
        let changes = (1..).zip(sets.clone().zip(sets.skip(1))).filter(|(_, (a, b))| a != b);
        let run =
            changes.fold(values.len() as i64, |run, (position, _)| gcd(run, position)) as usize;
        let all = filters.all().enumerate().map(|(position, (index, _))| (index, position / run));
        let Ok(weights) = ByteWeights::new(filters.data, values.len() / run, all) else {
            return Ok(None);
        };
        let grids = filters.all().step_by(run).map(unit).zip(&weights.zeros);
        let mut grids = Vec::from_iter(grids.map(|(unit, &zero)| [unit, zero.into()]));
        // A transposed filter has its output channels within each input channel.
        if grids.iter().zip(grids.iter().skip(filters.channels)).all(|(a, b)| a == b) {
            grids.truncate(filters.channels);
        }
        if size_of::<[f32; 2]>() * grids.len() >= 3 * values.len() {
            return Ok(None);
        }
        let stored = [self.bytes(&weights, false)?, self.reals(grids.concat(), false)?];
        Ok(Some(self.calls.widen(stored, values.len(), grids.len(), run)))
    }

    /// The parameters of an integer kernel, whose input has this zero point.
    fn quantised(
        &mut self,
        layer: &Layer,
        filters: Filters,
        zero: Value,
        own: &mut Numerics,
    ) -> Result<()> {
        let weights = filters.bytes().map_err(anyhow::Error::msg)?;
        // A call that computes the zero point packs them all.
        let known_zero = self.graph[zero].scalar();
        let is_read = known_zero.is_none();
        own.params.push(self.bytes(&weights, is_read)?);
        if own.bias {
            own.params.push(self.reals(layer.terms.iter().copied(), is_read)?);
        }
        let scales = weights.scales.iter().zip(&layer.factors).map(|(&a, b)| f64::from(a) * b);
        if scales.clone().any(|scale| scale != 1.0) {
            own.scales.weights = Some(Per::Channel);
            own.params.push(self.reals(scales, is_read)?);
        }
        if layer.dst_scale != 1.0 {
            own.scales.dst = Some(Per::Scalar);
            own.params.push(self.reals([layer.dst_scale.into()], is_read)?);
        }
        if known_zero != Some(0.0) {
            own.zero_points.src = Some(Per::Scalar);
            own.params.push(match known_zero {
                Some(zero) => self.integers(&[zero as i32], is_read)?,
                None => self.stored(zero)?,
            });
        }
        if weights.has_zero_points() {
            own.zero_points.weights = Some(Per::Channel);
            own.params.push(self.integers(&weights.zeros, is_read)?);
        }
        if layer.dst_zero != 0 {
            own.zero_points.dst = Some(Per::Scalar);
            own.params.push(self.integers(&[layer.dst_zero], is_read)?);
        }
        for grid in &layer.operand_grids {
            own.params.push(self.reals([grid.scale.into()], is_read)?);
            own.params.push(self.integers(&[grid.zero], is_read)?);
        }
        Ok(())
    }
}
