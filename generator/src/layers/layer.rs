//! A convolution node as a kernel, with its parameters and the values that its fields stand for.

use anyhow::{Context, Result, bail, ensure};

use super::axes::axes;
use super::constants::{Constants, rounded};
use crate::import::{self, quoted};
use crate::onnx::proto::Node;
use crate::problem::{DType, Description, Layout, Op, Types};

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
    /// The scales and the zero points of an integer kernel.
    pub grids: Vec<(&'static str, Content<'a>)>,
}

/// What a field holds.
pub enum Content<'a> {
    /// Numbers for the file of parameters.
    Stored(Vec<f32>),
    /// A value that the caller computes.
    Value(&'a str),
}

/// The kernel for a convolution alone, or the reason why there is none.
pub fn draft(
    node: &Node,
    op: Op,
    model: Constants,
    layout: Layout,
    dtype: Option<DType>,
) -> Result<Description> {
    let shapes = model.shapes;
    let (src, weights) = node.input(0).zip(node.weights()).context("it lacks an input")?;
    let filter = shapes.fixed(weights).with_context(|| {
        format!(
            "the shape of its weights is unknown; give it with `--shape` for {}",
            quoted(weights)
        )
    })?;
    ensure!((3..=5).contains(&filter.len()), "its weights have the shape {filter:?}");
    let dtype = dtype.or(model.float_type(weights)).with_context(|| {
        let own_type = model.overview.element(weights).map_or("unknown", |it| it.name);
        format!("its type is {own_type}; convert it with `--dtype`")
    })?;

    let groups = node.integer("group", 1);
    ensure!((1..=filter[0]).contains(&groups), "`group` is {groups}, for weights of {filter:?}");
    let [in_channels, out_channels] = match op {
        Op::Conv => [filter[1] * groups, filter[0]],
        Op::Deconv => [filter[0], filter[1] * groups],
    };
    let unknown = || format!("the shape of {} is unknown; give it with `--shape`", quoted(src));
    let input = shapes.of(src).with_context(unknown)?;
    ensure!(input.len() == filter.len(), "its input and its weights differ in rank");
    if let Some(channels) = input[1].known().filter(|&it| it != in_channels) {
        bail!("its input has {channels} channels, but its weights take {in_channels}");
    }
    if let Some(bias) = node.bias().and_then(|bias| shapes.fixed(bias)) {
        ensure!(bias == [out_channels], "its bias is {bias:?}, for {out_channels} channels");
    }
    ensure!(!input[3..].iter().any(|extent| model.overview.is_guess(extent)), unknown());
    let (batch, extents) = (&input[0], &input[2..]);
    let axes = axes(node, op, extents, &filter[2..], model)?;

    let draft = Description {
        batch: shapes.planned(batch),
        groups,
        bias: node.bias().is_some(),
        types: Types::uniform(dtype),
        src_layout: layout,
        dst_layout: layout,
        dynamic_batch: batch.known().is_none(),
        dynamic_length: extents.iter().any(|extent| extent.known().is_none()),
        ..Description::new(op, in_channels, out_channels, axes)
    };
    import::check(&draft)?;
    Ok(draft)
}

impl<'a> Layer<'a> {
    /// `draft` is that of the node at `index`.
    pub fn new(index: usize, draft: Description, model: Constants<'a>) -> Result<Self> {
        let node = &model.graph.nodes[index];
        let content = |value| Ok(model.get(value)?.map_or(Content::Value(value), Content::Stored));
        let weights: Result<_> = content(&*node.inputs[1]);
        let layer = Self {
            nodes: vec![index],
            src: &node.inputs[0],
            dst: node.result(),
            weights: weights?,
            bias: node.input(2).map(content).transpose()?,
            operands: Vec::new(),
            grids: Vec::new(),
            draft,
        };
        if let Content::Stored(weights) = &layer.weights {
            let dtype = layer.draft.types.weights;
            let overflows = |&x: &f32| x.is_finite() && !rounded(x, dtype).is_finite();
            let name = quoted(&node.inputs[1]);
            ensure!(!weights.iter().any(overflows), "the weights {name} overflow the `--dtype`");
        }
        Ok(layer)
    }

    /// The numbers that it holds for the file of parameters.
    pub fn stored_count(&self) -> usize {
        let operands = self.operands.iter().map(|operand| &operand.1);
        let count = |content: &Content| match content {
            Content::Stored(numbers) => numbers.len(),
            Content::Value(_) => 0,
        };
        operands.chain([&self.weights]).chain(&self.bias).map(count).sum()
    }

    /// Makes the weights, or their scales, and the bias give `factor × x + term` in each channel, if they can.
    pub fn fold(&mut self, factors: &[f64], terms: &[f64]) -> bool {
        let scales = self.grids.iter().position(|field| field.0 == "weights_scale");
        let scaled = scales.map_or(&self.weights, |index| &self.grids[index].1);
        let (Content::Stored(weights), true) = (scaled, self.draft.post_ops.is_empty()) else {
            return false;
        };
        let bias = match &self.bias {
            Some(Content::Stored(bias)) => bias.clone(),
            Some(Content::Value(_)) => return false,
            None => vec![0.0; terms.len()],
        };
        let shape: Vec<_> = self.draft.weights_shape().into_iter().map(|it| it as usize).collect();
        let taps: usize = if scales.is_some() { 1 } else { shape[2..].iter().product() };
        let rows_in_group = shape[0] / self.draft.groups as usize;
        let channel = |filter: usize| {
            let (row, column) = (filter / shape[1], filter % shape[1]);
            match self.draft.op {
                _ if scales.is_some() => filter,
                Op::Conv => row,
                Op::Deconv => row / rows_in_group * shape[1] + column,
            }
        };
        let scaled = weights.chunks(taps).enumerate().flat_map(|(filter, taps)| {
            let factor = factors[channel(filter)];
            taps.iter().map(move |&weight| (f64::from(weight) * factor) as f32)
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
        if dtype == DType::F16 && underflows(weights.chunks(taps), channel, factors.len()) {
            return false;
        }
        *scales.map_or(&mut self.weights, |index| &mut self.grids[index].1) =
            Content::Stored(weights);
        self.draft.bias |= bias.iter().any(|&term| term != 0.0);
        self.bias = self.draft.bias.then_some(Content::Stored(bias));
        true
    }
}

/// Whether `f16` changes some channel's filters by more than twice its rounding of normal numbers.
fn underflows<'a>(
    filters: impl Iterator<Item = &'a [f32]>,
    channel: impl Fn(usize) -> usize,
    channels: usize,
) -> bool {
    let mut squares = vec![[0.0; 2]; channels];
    for (filter, taps) in filters.enumerate() {
        let [size, error] = &mut squares[channel(filter)];
        for &weight in taps {
            *size += f64::from(weight).powi(2);
            *error += f64::from(weight - rounded(weight, DType::F16)).powi(2);
        }
    }
    squares.iter().any(|[size, error]: &[f64; 2]| error.sqrt() > size.sqrt() / 1024.0)
}
