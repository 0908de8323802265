//! A convolution node as a kernel, with its parameters and the values that its fields stand for.

use anyhow::{Context, Result, anyhow, bail, ensure};
use onnx_rs::ast::Node;

use super::constants::{Constants, float_type, rounded};
use super::graph::Parts;
use super::shapes::{self, InferredExtent};
use super::window::WindowAttributes;
use crate::import::{self, quoted};
use crate::problem::{Axis, DType, Description, Layout, Op, Types};

pub struct Layer<'a> {
    pub draft: Description,
    /// The convolution and then those that are folded or fused, as positions in the graph.
    pub nodes: Vec<usize>,
    pub src: &'a str,
    pub dst: &'a str,
    pub weights: Content<'a>,
    pub bias: Option<Content<'a>>,
    /// The fields that the post-ops name.
    pub operands: Vec<(String, Content<'a>)>,
}

/// What a field holds.
pub enum Content<'a> {
    /// Numbers for the file of parameters.
    Stored(Vec<f32>),
    /// A value that the caller computes.
    Value(&'a str),
}

/// The kernel for a convolution alone, or the reason why there is none. `warn` is told of one that
/// other programs read differently.
pub fn draft(
    node: &Node,
    op: Op,
    model: Constants,
    layout: Layout,
    dtype: Option<DType>,
    warn: impl FnOnce(&str),
) -> Result<Description> {
    let shapes = model.shapes;
    let (src, weights) = node.input(0).zip(node.input(1)).context("it lacks an input")?;
    let filter = shapes.fixed(weights).with_context(|| {
        format!(
            "the shape of its weights is unknown; give it with `--shape` for {}",
            quoted(weights)
        )
    })?;
    ensure!((3..=5).contains(&filter.len()), "its weights have the shape {filter:?}");
    let own_type = shapes.dtype(weights);
    let dtype = dtype.or(float_type(own_type));
    let dtype =
        dtype.with_context(|| format!("its type is {own_type:?}; convert it with `--dtype`"))?;

    let groups = node.integer("group", 1);
    ensure!((1..=filter[0]).contains(&groups), "`group` is {groups}, for weights of {filter:?}");
    let [in_channels, out_channels] = match op {
        Op::Conv => [filter[1] * groups, filter[0]],
        Op::Deconv => [filter[0], filter[1] * groups],
    };
    let unknown = || format!("the shape of {} is unknown; give it with `--shape`", quoted(src));
    let input = shapes.partial(src).with_context(unknown)?;
    ensure!(input.len() == filter.len(), "its input and its weights differ in rank");
    if let Some(channels) = input[1].and_then(InferredExtent::fixed).filter(|&it| it != in_channels)
    {
        bail!("its input has {channels} channels, but its weights take {in_channels}");
    }
    if let Some(bias) = node.input(2).and_then(|bias| shapes.fixed(bias)) {
        ensure!(bias == [out_channels], "its bias is {bias:?}, for {out_channels} channels");
    }
    let batch = input[0].with_context(unknown)?;
    let extents: Vec<_> =
        input[2..].iter().copied().collect::<Option<_>>().with_context(unknown)?;
    let window = WindowAttributes::new(node, op, &filter[2..])?;
    let axes = axes(&window, op, &extents).map_err(|reason| {
        anyhow!("{reason}; fix it with `--dim` or `--shape`: {}", shapes::inputs(model.graph))
    })?;

    let draft = Description {
        batch: batch.planned,
        groups,
        bias: node.input(2).is_some(),
        types: Types::uniform(dtype),
        src_layout: layout,
        dst_layout: layout,
        dynamic_batch: batch.is_dynamic(),
        dynamic_length: extents.iter().any(|extent| extent.is_dynamic()),
        ..Description::new(op, in_channels, out_channels, axes)
    };
    import::check(&draft)?;
    if window.is_disputed() {
        warn(
            "has `auto_pad` and a filter shorter than its stride. The kernel has input × stride \
             outputs, as ONNX defines; for onnxruntime's fewer, make its negative `padding` 0",
        );
    }
    Ok(draft)
}

fn axes(window: &WindowAttributes, op: Op, extents: &[InferredExtent]) -> Result<Vec<Axis>> {
    let fixed = |index: usize| window.axis(index, extents[index].planned);
    let Some(length) = extents.iter().position(|extent| extent.is_dynamic()) else {
        return Ok((0..extents.len()).map(fixed).collect());
    };
    // A signal is often stored as an image of one row. Without that axis its length comes first.
    let is_idle =
        |axis: Axis| [axis.input, axis.kernel, axis.output, axis.pad_begin] == [1, 1, 1, 0];
    ensure!(
        (0..length).map(fixed).all(is_idle)
            && !extents[length + 1..].iter().any(|it| it.is_dynamic()),
        "a spatial extent after the first is symbolic, and cannot be `dynamic`"
    );
    let mut axis = window.dynamic_axis(length, extents[length].planned.max(1))?;
    // A spec plans for a length that has an output.
    if axis.output < 1 {
        let padding = axis.pad_begin + axis.pad_end;
        axis.input = if op == Op::Conv { axis.reach() - padding } else { padding + 1 };
    }
    Ok([axis].into_iter().chain((length + 1..extents.len()).map(fixed)).collect())
}

impl<'a> Layer<'a> {
    /// `draft` is that of the node at `index`.
    pub fn new(index: usize, draft: Description, model: Constants<'a>) -> Result<Self> {
        let node = &model.graph.nodes[index];
        let content = |value| Ok(model.get(value)?.map_or(Content::Value(value), Content::Stored));
        let weights: Result<_> = content(node.input[1]);
        let layer = Self {
            nodes: vec![index],
            src: node.input[0],
            dst: node.result(),
            weights: weights?,
            bias: node.input(2).map(content).transpose()?,
            operands: Vec::new(),
            draft,
        };
        if let Content::Stored(weights) = &layer.weights {
            let dtype = layer.draft.types.weights;
            let overflows = |&x: &f32| x.is_finite() && !rounded(x, dtype).is_finite();
            let name = quoted(node.input[1]);
            ensure!(!weights.iter().any(overflows), "the weights {name} overflow the `--dtype`");
        }
        Ok(layer)
    }

    /// Makes the weights and bias give `factor × x + term` in each channel, if they can.
    pub fn fold(&mut self, factors: &[f64], terms: &[f64]) -> bool {
        let (Content::Stored(weights), true) = (&self.weights, self.draft.post_ops.is_empty())
        else {
            return false;
        };
        let bias = match &self.bias {
            Some(Content::Stored(bias)) => bias.clone(),
            Some(Content::Value(_)) => return false,
            None => vec![0.0; terms.len()],
        };
        let shape: Vec<_> = self.draft.weights_shape().into_iter().map(|it| it as usize).collect();
        let taps: usize = shape[2..].iter().product();
        let rows_in_group = shape[0] / self.draft.groups as usize;
        let scaled = weights.chunks(taps).enumerate().flat_map(|(filter, taps)| {
            let (row, column) = (filter / shape[1], filter % shape[1]);
            let channel = match self.draft.op {
                Op::Conv => row,
                Op::Deconv => row / rows_in_group * shape[1] + column,
            };
            taps.iter().map(move |&weight| (f64::from(weight) * factors[channel]) as f32)
        });
        let weights: Vec<_> = scaled.collect();
        let bias = bias.iter().zip(factors).zip(terms);
        let bias: Vec<_> =
            bias.map(|((&x, factor), term)| (f64::from(x) * factor + term) as f32).collect();

        let dtype = self.draft.types.weights;
        let stored = weights.iter().map(|&weight| rounded(weight, dtype));
        if !stored.chain(bias.iter().copied()).all(f32::is_finite) {
            return false;
        }
        self.weights = Content::Stored(weights);
        self.draft.bias |= bias.iter().any(|&term| term != 0.0);
        self.bias = self.draft.bias.then_some(Content::Stored(bias));
        true
    }
}
