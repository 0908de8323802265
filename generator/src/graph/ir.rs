//! The nodes of a graph, and what it asks of the sizes of a call.

use std::collections::HashSet;
use std::ops::Index;

use anyhow::{Result, ensure};
use kernelgen_runtime::internal::portable::{Binary, DType, Function};

use super::array::Data;
use super::dim::Dim;

/// What a graph may hold. Each is checked before memory is taken for it.
pub mod limits {
    pub const NODES: usize = 2_000_000;
    pub const RANK: usize = 12;
    pub const SYMBOLS: usize = 256;
    /// Of a tensor.
    pub const ELEMENTS: i64 = 1 << 38;
    /// Of the functions in an extent.
    pub const DEPTH: usize = 200;
    /// The bytes that folding may create, beside [`FOLDED_PER_STORED`] for each of the file.
    pub const FOLDED_BYTES: usize = 512 << 20;
    pub const FOLDED_PER_STORED: usize = 16;
    /// The operations of one node that is folded.
    pub const FOLDED_WORK: f64 = 4e9;
    /// The greatest whole number up to which `f32` holds all.
    pub const EXACT: i64 = 1 << 24;
}

/// The result of a node, which is its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub usize);

/// The type of a tensor. Only casts and moves take the 16-bit ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    F32,
    F16,
    Bf16,
    Bool,
    U8,
    I8,
    I32,
    I64,
}

/// Tap `k` of output `o` meets input `o × stride + k × dilation − pad`, or the other way round in
/// a transposed convolution.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub taps: i64,
    pub stride: i64,
    pub dilation: i64,
    pub pad: Dim,
}

/// The inputs of an element-wise node have its rank, and each extent is its own or a known 1.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// This one of the graph's inputs.
    Input(usize),
    Constant(Data),
    /// The `I32` numbers from this one on, along one axis.
    Count(Dim),
    /// A part of a concatenation that is an output, which the call finds there and leaves as it is.
    Kept,

    Apply(Function),
    Combine(Binary),
    Less,
    Equal,
    /// The second input where the first is not zero, and else the third.
    Select,
    /// To the nearest value of the node's type. One integer type gives another its lowest bits.
    /// Neither is `I64`, unless the input is constant.
    Cast,
    /// The nearest whole number to the first input over the second, plus the third, saturated to
    /// the node's type. That is `U8` or `I8`.
    Quantise,
    /// The first input less the third, times the second.
    Dequantise,
    /// The lower or the upper half of an `I64`, as an `I32`.
    Half(usize),
    /// The `I64` of two such halves.
    Whole,

    Reshape,
    /// The same, where each extent equals the input's in every call that is served.
    Relabel,
    /// With the input's axis for each of its own.
    Transpose(Vec<usize>),
    Slice {
        axis: usize,
        start: Dim,
        step: i64,
    },
    /// Each extent of the input is 1 or its own, and which may depend on the call.
    Expand,
    Concat(usize),
    /// Replaces an axis by those of the second input, whose `I64` indices are in range.
    Gather(usize),

    /// Folds these axes to an extent of 1, by `Add`, `Min` or `Max`.
    Reduce(Binary, Vec<usize>),
    /// Folds the taps that meet the input, with a window for some axes.
    Pool(Binary, Vec<Option<Window>>),
    /// Of `[batch, channels, spatial…]`, with weights as a spec has them.
    Convolution {
        transposed: bool,
        groups: i64,
        windows: Vec<Window>,
    },
    /// Of the last two axes. The others broadcast.
    MatMul,

    /// A row for the start of a loop, which is its input, and one for each turn.
    State,
    /// The row of its input for the present turn. The first opens a loop of so many.
    Turn(Dim),
    /// Makes the second input the row after that of a state, and gives it.
    Assign,
    /// Closes the loop, and gives its first input, a state. The others are the loop's assignments.
    Finish,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub op: Op,
    /// Earlier values.
    pub inputs: Vec<Value>,
    pub shape: Vec<Dim>,
    pub dtype: Type,
    /// No integer of it is larger.
    pub magnitude: f64,
    /// The index among [`Graph::origins`] of what it was made for.
    pub origin: usize,
}

/// A size that each call chooses.
#[derive(Clone, Debug, PartialEq)]
pub struct Symbol {
    pub name: String,
    /// Whether it is the first extent of an input.
    pub is_batch: bool,
}

/// A number that no call may make negative.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub value: Dim,
    pub text: String,
}

/// A value with the name that the file gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: String,
    pub value: Value,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub symbols: Vec<Symbol>,
    pub conditions: Vec<Condition>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Every value that the file names, in order.
    pub named: Vec<Port>,
    /// Single numbers that are not zero in a call that has an index out of range.
    pub checks: Vec<Value>,
    /// The 16-bit type that is asked for the layers, if any.
    pub precision: Option<Type>,
    /// What messages call each node of the file. New nodes belong to the last.
    pub origins: Vec<String>,
    /// The bytes that the file stores, and those that folding has created.
    pub stored_bytes: usize,
    pub(super) folded_bytes: usize,
    required: HashSet<Dim>,
}

impl Type {
    pub fn bytes(self) -> i64 {
        if self == Type::I64 { 8 } else { self.stored().bytes() }
    }

    /// That of its elements in a kernel, where an `I64` is two.
    pub fn stored(self) -> DType {
        match self {
            Type::F32 => DType::F32,
            Type::F16 => DType::F16,
            Type::Bf16 => DType::Bf16,
            Type::Bool | Type::U8 => DType::U8,
            Type::I8 => DType::I8,
            Type::I32 | Type::I64 => DType::I32,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Type::F32 | Type::F16 | Type::Bf16)
    }

    /// As in `f32` or `bool`.
    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Window {
    /// Each output meets the input at its own position.
    pub fn pointwise() -> Window {
        Window { taps: 1, stride: 1, dilation: 1, pad: 0.into() }
    }

    /// Whether each output's taps end before those of the next begin.
    pub fn is_apart(&self) -> bool {
        self.taps * self.dilation <= self.stride
    }
}

impl Op {
    pub fn is_element_wise(&self) -> bool {
        matches!(
            self,
            Op::Apply(_)
                | Op::Combine(_)
                | Op::Less
                | Op::Equal
                | Op::Select
                | Op::Cast
                | Op::Quantise
                | Op::Dequantise
        )
    }

    /// Whether it only looks at its input in another way.
    pub fn is_view(&self) -> bool {
        matches!(self, Op::Reshape | Op::Relabel | Op::Transpose(_) | Op::Slice { .. } | Op::Expand)
    }
}

impl Node {
    /// Its shape, if no call changes it.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|extent| extent.known()?.try_into().ok()).collect()
    }

    pub fn elements(&self) -> Dim {
        self.shape.iter().product()
    }

    pub fn data(&self) -> Option<&Data> {
        if let Op::Constant(data) = &self.op { Some(data) } else { None }
    }

    /// Its elements, if they are constant and depend on no call.
    pub fn numbers(&self) -> Option<&Data> {
        self.data().filter(|data| !matches!(data, Data::Sizes(_)))
    }

    /// Its one element, if that is such a number.
    pub fn scalar(&self) -> Option<f64> {
        self.numbers().filter(|data| data.count() == 1).map(|data| data.get(0))
    }
}

impl Index<Value> for Graph {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }
}

impl Graph {
    /// The symbol with this name, which is made if it is new.
    pub fn symbol(&mut self, name: &str, is_batch: bool) -> Dim {
        let index =
            self.symbols.iter().position(|symbol| symbol.name == name).unwrap_or_else(|| {
                self.symbols.push(Symbol { name: name.to_owned(), is_batch });
                self.symbols.len() - 1
            });
        Dim::symbol(index)
    }

    pub fn describe(&self, dim: &Dim) -> String {
        dim.describe(&|index| format!("`{}`", self.symbols[index].name.escape_debug()))
    }

    pub fn describe_shape(&self, shape: &[Dim]) -> String {
        format!("[{}]", Vec::from_iter(shape.iter().map(|it| self.describe(it))).join(", "))
    }

    /// Serves only calls in which `value` is not negative. `need` says so, after "needs".
    pub fn require(&mut self, value: Dim, need: impl FnOnce(&Graph) -> String) -> Result<()> {
        let [low, high] = value.bounds();
        ensure!(high >= 0.0, "it needs {}", need(self));
        if low < 0.0 && self.required.insert(value.clone()) {
            let text = format!(
                "{} needs {}",
                self.origins.last().map_or("the model", |it| it),
                need(self)
            );
            self.conditions.push(Condition { value, text });
        }
        Ok(())
    }

    /// `what` is the subject of "to be at least".
    pub fn require_at_least(&mut self, dim: &Dim, least: i64, what: &str) -> Result<()> {
        self.require(dim - least, |graph| {
            format!("{what}, {}, to be at least {least}", graph.describe(dim))
        })
    }

    pub fn require_at_most(&mut self, dim: &Dim, most: i64, what: &str) -> Result<()> {
        self.require(Dim::from(most) - dim, |graph| {
            format!("{what}, {}, to be within the limit of {most}", graph.describe(dim))
        })
    }

    /// `what` is a plural.
    pub fn require_equal(&mut self, a: &Dim, b: &Dim, what: &str) -> Result<()> {
        self.require((a - b).least(b - a), |graph| {
            format!("{what} to be equal: {} and {}", graph.describe(a), graph.describe(b))
        })
    }

    /// The most bytes that may be made of its constants.
    pub fn folding_limit(&self) -> usize {
        limits::FOLDED_BYTES + limits::FOLDED_PER_STORED * self.stored_bytes
    }

    /// Makes its ports and checks follow their nodes, which have moved to `places`.
    pub fn renumber(&mut self, places: &[Value]) {
        let ports = self.inputs.iter_mut().chain(&mut self.outputs).chain(&mut self.named);
        let roots = ports.map(|port| &mut port.value).chain(&mut self.checks);
        roots.for_each(|value| *value = places[value.0]);
    }

    /// Whether a value is constant, and nothing but zeros.
    pub fn is_zero(&self, value: Value) -> bool {
        let node =
            if self[value].op == Op::Expand { &self[self[value].inputs[0]] } else { &self[value] };
        node.numbers().is_some_and(|data| (0..data.count()).all(|index| data.get(index) == 0.0))
    }

    /// For each node, those that read it and that an output depends on, with an entry for each read.
    /// The graph's own reads have the index after the last node.
    pub fn readers(&self) -> Vec<Vec<Value>> {
        let (mut readers, end) = (vec![Vec::new(); self.nodes.len()], Value(self.nodes.len()));
        let results = self.outputs.iter().map(|port| port.value).chain(self.checks.iter().copied());
        results.for_each(|value| readers[value.0].push(end));
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if !readers[index].is_empty() {
                node.inputs.iter().for_each(|input| readers[input.0].push(Value(index)));
            }
        }
        readers
    }
}
