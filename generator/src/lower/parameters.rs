//! Stores the parameters of a layer in the type in which it computes.

use std::collections::HashMap;

use anyhow::{Result, bail};
use half::f16;

use super::layers::Layer;
use super::store::{Store, float_bytes};
use super::view::{ROW_MAJOR, View};
use super::widening::Wide;
use crate::graph::{Filters, Op, Type, Value};
use crate::problem::{Description, Per, PostOp, Quantisation, Types};

/// What a kernel with windows does with its numbers.
pub struct Numerics {
    /// The fields of its `Params`.
    pub params: Vec<View>,
    pub types: Types,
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
        self.calls.constant(&float_bytes(reals, Type::F32), Type::F32, &[], is_read)
    }

    fn integers(&mut self, integers: &[i32], is_read: bool) -> Result<View> {
        let bytes = integers.iter().flat_map(|n| n.to_le_bytes());
        self.calls.constant(&Vec::from_iter(bytes), Type::I32, &[], is_read)
    }

    /// Each times the factor of its output channel.
    fn real_weights(&mut self, layer: &Layer, filters: Filters) -> Result<View> {
        let (data, factors, dtype) = (filters.data, &layer.factors[..], layer.dtype);
        let weights = filters.all().map(|(index, channel)| data.get(index) * factors[channel]);
        let overflows = |it: &f64| it.is_finite() && !f16::from_f64(*it).is_finite();
        if let Some(weight) =
            (dtype == Type::F16).then(|| weights.clone().find(overflows)).flatten()
        {
            bail!("its weight {weight:e} is too large for `f16`; choose another `dtype`");
        }
        let (elements, periods) = (filters.all(), vec![filters.taps * filters.channels]);
        let wide = Wide { data, elements, factors, periods, dtype, shape: &[], is_read: false };
        match self.calls.widen(wide)? {
            Some(view) => Ok(view),
            None => self.calls.constant(&float_bytes(weights, dtype), dtype, &[], false),
        }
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
        let bytes = Vec::from_iter(weights.bytes.iter().map(|byte| byte.cast_unsigned()));
        own.params.push(self.calls.constant(&bytes, Type::I8, &[], is_read)?);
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
