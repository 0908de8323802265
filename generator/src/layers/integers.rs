//! A convolution of quantised values as an integer kernel.

use anyhow::{Result, bail};

use super::constants::Constants;
use super::layer::{self, Content, Layer};
use super::options::ModelOptions;
use crate::graph::{ByteInput, Filters, Graph, Grid, Op, Value};
use crate::import;
use crate::onnx::proto::Node;
use crate::problem::{self, DType, Per, Types};

/// Whether the node is one of the operators that take bytes.
pub fn takes_bytes(node: &Node) -> bool {
    matches!(node.op(), "QLinearConv" | "ConvInteger")
}

/// The nodes of the overview's graph that stand for a convolution, from its result back to its sums.
fn restated(node: &Node, model: Constants) -> Option<Vec<Value>> {
    let (graph, mut values) = (model.overview.graph(), vec![model.overview.walked(node.result())?]);
    while !matches!(graph[values[values.len() - 1]].op, Op::Convolution { .. }) {
        values.push(*graph[values[values.len() - 1]].inputs.first()?);
    }
    Some(values)
}

/// Whether the input or the weights of a convolution are quantised.
pub fn is_quantised(node: &Node, model: Constants) -> bool {
    let graph = model.overview.graph();
    let sums = restated(node, model).and_then(|values| values.last().copied());
    takes_bytes(node) || sums.is_some_and(|it| graph.has_quantised_factor(&graph[it]))
}

/// The kernel for the node at `index` alone. An error is a clause that says why there is none.
pub fn layer<'a>(
    index: usize,
    op: problem::Op,
    model: Constants<'a>,
    options: &ModelOptions,
) -> Result<Layer<'a>> {
    let (node, graph) = (&model.graph.nodes[index], model.overview.graph());
    let mut draft = layer::draft(node, op, model, options.layout, Some(DType::F32))?;
    let Some(values) = restated(node, model) else { bail!("its inputs are unknown or do not fit") };
    let (result, sums) = (&graph[values[0]], &graph[values[values.len() - 1]]);
    let input = ByteInput::new(graph, sums).map_err(anyhow::Error::msg)?;
    let filters = Filters::new(graph, sums).expect("an integer kernel serves it");
    let weights = filters.bytes().map_err(anyhow::Error::msg)?;
    // The node that names the bytes. Any scale is its input 1, and their zero point its input 2.
    let source = match model.graph.producer(&node.inputs[0]) {
        _ if takes_bytes(node) => node,
        Some(source) if source.op() == "DequantizeLinear" => source,
        _ => bail!("other nodes lie between it and its quantised input"),
    };
    let content = |value: Value, index: usize| match graph[value].scalar() {
        Some(number) => Content::Stored(vec![number as f32]),
        None => Content::Value(source.input(index).unwrap_or_default()),
    };

    let mut grids = Vec::new();
    if node.op() != "ConvInteger" {
        (draft.scales.src, draft.scales.weights) = (Some(Per::Scalar), Some(Per::Channel));
        grids.push(("src_scale", content(input.scale, 1)));
        grids.push(("weights_scale", Content::Stored(weights.scales.clone())));
    }
    if graph[input.zero].scalar() != Some(0.0) {
        draft.zero_points.src = Some(Per::Scalar);
        grids.push(("src_zero_point", content(input.zero, 2)));
    }
    if weights.has_zero_points() {
        draft.zero_points.weights = Some(Per::Channel);
        let zeros = weights.zeros.iter().map(|&zero| zero as f32).collect();
        grids.push(("weights_zero_point", Content::Stored(zeros)));
    }
    let bias = match node.bias() {
        Some(_) if takes_bytes(node) => Some(Content::Stored(real_bias(graph, &values)?)),
        Some(name) => Some(model.get(name)?.map_or(Content::Value(name), Content::Stored)),
        None => None,
    };
    let src = graph[input.bytes].dtype.stored();
    let dst = if node.op() == "ConvInteger" { DType::I32 } else { DType::F32 };
    draft.types = Types { dst, ..Types::uniform(src) };
    let mut layer = Layer {
        draft,
        nodes: vec![index],
        src: &source.inputs[0],
        dst: node.result(),
        weights: Content::Stored(weights.bytes.into_iter().map(f32::from).collect()),
        bias,
        operands: Vec::new(),
        grids,
    };
    if node.op() == "QLinearConv" {
        let Some(grid) = graph.grid(result) else {
            bail!("the scale or the zero point of its result is not a usable constant")
        };
        write_bytes(&mut layer, grid);
    }
    import::check(&layer.draft)?;
    Ok(layer)
}

/// What is added to the sums, which are the last of these values.
fn real_bias(graph: &Graph, values: &[Value]) -> Result<Vec<f32>> {
    match graph[graph[values[values.len() - 2]].inputs[1]].numbers() {
        Some(data) => Ok(data.reals().iter().map(|&term| term as f32).collect()),
        None => bail!("its bias or its unit is not constant"),
    }
}

/// Makes an integer kernel round its results to a grid.
pub fn write_bytes(Layer { draft, grids, .. }: &mut Layer, grid: Grid) {
    (draft.types.dst, draft.scales.dst) = (grid.dtype.stored(), Some(Per::Scalar));
    grids.push(("dst_scale", Content::Stored(vec![grid.scale])));
    if grid.zero != 0 {
        draft.zero_points.dst = Some(Per::Scalar);
        grids.push(("dst_zero_point", Content::Stored(vec![grid.zero as f32])));
    }
}

/// The grid of a `QuantizeLinear`, if a kernel can write it.
pub fn grid(node: &Node, model: Constants) -> Option<Grid> {
    let graph = model.overview.graph();
    let result = model.overview.walked(node.result()).filter(|_| node.op() == "QuantizeLinear")?;
    graph.grid(&graph[result])
}
