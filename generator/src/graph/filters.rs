//! The factors of a convolution or of a product with a matrix: its weights in the order of a spec,
//! and its input if an integer kernel can take both.

use super::array::Data;
use super::ir::{Graph, Node, Op, Value};
use super::quantised::{ByteWeights, Grid};
use crate::problem::limits::INTEGER_TERMS;

/// Where a node's constant weights are, and which output channel each serves.
#[derive(Clone, Copy)]
pub struct Filters<'a> {
    pub data: &'a Data,
    order: Order,
    /// The input and the output channels of a group.
    inputs: usize,
    outputs: usize,
    pub taps: usize,
    /// The output channels of all groups.
    pub channels: usize,
}

#[derive(Clone, Copy)]
enum Order {
    Convolution,
    Transposed,
    /// A row for each input.
    Matrix,
}

impl<'a> Filters<'a> {
    /// `None` unless the node is such a layer, and its weights are constant.
    pub fn new(graph: &'a Graph, node: &Node) -> Option<Self> {
        let weights = &graph[*node.inputs.get(1)?];
        let (data, shape) =
            (weights.numbers().filter(|it| it.count() > 0)?, weights.fixed_shape()?);
        let (order, inputs, outputs, groups) = match (&node.op, &shape[..]) {
            (&Op::Convolution { transposed, groups, .. }, &[first, second, ..]) => {
                let groups = groups as usize;
                match transposed {
                    true => (Order::Transposed, first / groups, second, groups),
                    false => (Order::Convolution, second, first / groups, groups),
                }
            }
            (Op::MatMul, &[.., rows, columns]) if rows * columns == data.count() => {
                (Order::Matrix, rows, columns, 1)
            }
            _ => return None,
        };
        let channels = outputs * groups;
        Some(Self {
            data,
            order,
            inputs,
            outputs,
            taps: data.count() / inputs / channels,
            channels,
        })
    }

    /// The index of each weight in the data, with its output channel.
    pub fn all(self) -> impl Iterator<Item = (usize, usize)> + Clone {
        let Self { order, inputs, outputs, taps, .. } = self;
        (0..inputs * self.channels).flat_map(move |filter| {
            let (first, channel) = match order {
                Order::Convolution => (filter * taps, filter / inputs),
                Order::Transposed => {
                    (filter * taps, filter / outputs / inputs * outputs + filter % outputs)
                }
                Order::Matrix => (filter % inputs * outputs + filter / inputs, filter / inputs),
            };
            (first..first + taps).map(move |index| (index, channel))
        })
    }

    /// The weights of one output channel.
    pub fn terms(self) -> usize {
        self.inputs * self.taps
    }

    /// With a set for each output channel. An error says why they have no such form.
    pub fn bytes(self) -> Result<ByteWeights, &'static str> {
        ByteWeights::new(self.data, self.channels, self.all())
    }
}

/// The value that some views look at, and those views, the last one first.
fn viewed(graph: &Graph, mut value: Value) -> (&Node, Vec<Node>) {
    let mut views = Vec::new();
    while graph[value].op.is_view() {
        views.push(graph[value].clone());
        value = graph[value].inputs[0];
    }
    (&graph[value], views)
}

/// Whether a node is a `Dequantise` whose results were rounded to the 16-bit type of its scale.
fn is_rounded_dequantise(graph: &Graph, node: &Node) -> bool {
    let uncast = |node: &Node| (node.op == Op::Cast).then(|| viewed(graph, node.inputs[0]).0);
    uncast(node).and_then(uncast).is_some_and(|it| it.op == Op::Dequantise)
}

impl Graph {
    pub fn has_quantised_factor(&self, product: &Node) -> bool {
        let mut factors = product.inputs.iter().map(|&factor| viewed(self, factor).0);
        factors.any(|it| {
            matches!(it.op, Op::Dequantise | Op::Constant(Data::Scaled(_)))
                || is_rounded_dequantise(self, it)
        })
    }
}

/// The input of a product that an integer kernel can compute.
pub struct ByteInput {
    pub bytes: Value,
    /// Single numbers.
    pub scale: Value,
    pub zero: Value,
    /// Those between the bytes and the product, the last one first.
    pub views: Vec<Node>,
}

impl ByteInput {
    /// An error is a clause that says why no integer kernel serves.
    pub fn new(graph: &Graph, product: &Node) -> Result<ByteInput, &'static str> {
        let (source, views) = viewed(graph, product.inputs[0]);
        if is_rounded_dequantise(graph, source) {
            return Err("its input is rounded to 16 bits after it is dequantised");
        }
        let (Op::Dequantise, &[bytes, scale, zero]) = (&source.op, &source.inputs[..]) else {
            return Err("its input is not quantised");
        };
        if !graph[bytes].dtype.is_byte() {
            return Err("its input has more than 8 bits");
        }
        if ![scale, zero].iter().all(|&it| graph[it].elements().is(1)) {
            return Err("its input has several scales or zero points");
        }
        if graph[zero].scalar().is_some_and(|it| Grid::new(graph[bytes].dtype, 1.0, it).is_none()) {
            return Err("the zero point of its input is no value of that input's type");
        }
        let filters = Filters::new(graph, product);
        let filters = filters.ok_or("its weights are not one constant filter or matrix")?;
        filters.bytes()?;
        if filters.terms() > INTEGER_TERMS as usize {
            return Err("its sums have more terms than the limit for integers");
        }
        Ok(ByteInput { bytes, scale, zero, views })
    }
}
