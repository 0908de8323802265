//! Copies a graph so that values stay narrow between its layers.
//!
//! A *coding* holds real numbers in bytes or in 16 bits. What only moves decoded numbers moves their
//! codes instead, an encoding goes before what only moves its input, and the two cancel where they meet.

use std::collections::HashMap;

use anyhow::{Context, Result};

use crate::graph::{Binary, Data, Dim, Graph, Grid, Node, Op, Type, Value};

/// The most moves that an encoding goes before.
const MOST_HOISTED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    Bytes(Grid),
    /// `F16` or `Bf16`.
    Half(Type),
}

impl Coding {
    pub fn dtype(self) -> Type {
        match self {
            Coding::Bytes(grid) => grid.dtype,
            Coding::Half(dtype) => dtype,
        }
    }

    /// That which a node gives its first input.
    pub fn encoded_by(graph: &Graph, node: &Node) -> Option<Coding> {
        match (&node.op, node.dtype) {
            (Op::Quantise, _) => graph.grid(node).map(Coding::Bytes),
            (Op::Cast, Type::F16 | Type::Bf16) if graph[node.inputs[0]].dtype == Type::F32 => {
                Some(Coding::Half(node.dtype))
            }
            _ => None,
        }
    }

    /// That of its first input, if a node gives the real numbers of that.
    pub fn decoded_by(graph: &Graph, node: &Node) -> Option<Coding> {
        match (&node.op, graph[*node.inputs.first()?].dtype) {
            (Op::Dequantise, _) => graph.grid(node).map(Coding::Bytes),
            (Op::Cast, from @ (Type::F16 | Type::Bf16)) if node.dtype == Type::F32 => {
                Some(Coding::Half(from))
            }
            _ => None,
        }
    }
}

/// The copy so far.
pub struct Recoder {
    pub graph: Graph,
    /// That of the node that is being copied.
    origin: usize,
    /// Whether each node stands for one with several readers.
    is_shared: Vec<bool>,
    /// What each value has been encoded to or decoded from.
    recoded: HashMap<Value, Vec<(Coding, Value)>>,
}

/// `rule` is given each value that is read, and its node with the inputs of the copy. It returns the
/// value in the copy, which [`Recoder::add`] makes if the rule has nothing else to do.
pub fn recode(
    graph: &Graph,
    readers: &[Vec<Value>],
    mut rule: impl FnMut(&mut Recoder, Value, Node) -> Result<Value>,
) -> Result<Graph> {
    let (mut empty, mut copies) = (graph.clone(), Vec::<Value>::new());
    let nodes = std::mem::take(&mut empty.nodes);
    let mut copy =
        Recoder { graph: empty, origin: 0, is_shared: Vec::new(), recoded: HashMap::new() };
    for (index, mut node) in nodes.into_iter().enumerate() {
        node.inputs.iter_mut().for_each(|input| *input = copies[input.0]);
        copy.origin = node.origin;
        let value = match readers[index].is_empty() {
            true => copy.push(node),
            false => rule(&mut copy, Value(index), node)
                .with_context(|| format!("in {}", graph.origins[copy.origin]))?,
        };
        copy.is_shared[value.0] |= readers[index].len() > 1;
        copies.push(value);
    }
    copy.graph.renumber(&copies);
    Ok(copy.graph)
}

impl Recoder {
    /// Adds a node as it is.
    pub fn push(&mut self, node: Node) -> Value {
        self.graph.nodes.push(node);
        self.is_shared.push(false);
        Value(self.graph.nodes.len() - 1)
    }

    /// The same for a new one.
    pub fn node(&mut self, op: Op, inputs: &[Value], shape: &[Dim], dtype: Type) -> Value {
        let (inputs, shape) = (inputs.to_vec(), shape.to_vec());
        self.push(Node { op, inputs, shape, dtype, magnitude: f64::INFINITY, origin: self.origin })
    }

    /// A number, as a tensor of this rank.
    pub fn number(&mut self, number: f64, rank: usize, dtype: Type) -> Value {
        self.node(Op::Constant(Data::F64([number].into())), &[], &vec![1.into(); rank], dtype)
    }

    /// The value of a node, which is computed on codes if it only moves decoded numbers.
    pub fn add(&mut self, mut node: Node) -> Value {
        if let Some(coding) = Coding::encoded_by(&self.graph, &node) {
            return self.encode(node.inputs[0], coding);
        }
        if let Some(coding) = Coding::decoded_by(&self.graph, &node) {
            return self.decode(node.inputs[0], coding);
        }
        let moved = match node.op {
            Op::Concat(_) => node.inputs.len(),
            // Decoding keeps the order of numbers.
            Op::Gather(_) | Op::Pool(Binary::Max, _) => 1,
            ref op => usize::from(op.is_view()),
        };
        let Some(coding) = self.common_coding(&node.inputs[..moved]) else {
            return self.push(node);
        };
        node.inputs[..moved].iter_mut().for_each(|input| *input = self.encode(*input, coding));
        let codes = self.push(Node { dtype: coding.dtype(), ..node });
        self.decode(codes, coding)
    }

    /// That from which all these values are decoded, but for any zeros.
    fn common_coding(&self, values: &[Value]) -> Option<Coding> {
        let others = values.iter().filter(|&&value| !self.graph.is_zero(value));
        let mut codings = others.map(|&it| Coding::decoded_by(&self.graph, &self.graph[it]));
        codings.next()?.filter(|&first| codings.all(|other| other == Some(first)))
    }

    pub fn encode(&mut self, real: Value, coding: Coding) -> Value {
        self.encode_before(real, coding, MOST_HOISTED)
    }

    fn encode_before(&mut self, real: Value, coding: Coding, moves: usize) -> Value {
        let mut node = self.graph[real].clone();
        if Coding::decoded_by(&self.graph, &node) == Some(coding) {
            return node.inputs[0];
        }
        let keeps_all =
            matches!(node.op, Op::Reshape | Op::Relabel | Op::Transpose(_) | Op::Concat(_));
        self.once(real, coding, |copy| {
            if !keeps_all || moves == 0 || copy.is_shared[real.0] {
                return copy.convert(Op::Quantise, real, coding, coding.dtype());
            }
            for input in &mut node.inputs {
                *input = copy.encode_before(*input, coding, moves - 1);
            }
            copy.push(Node { dtype: coding.dtype(), ..node })
        })
    }

    pub fn decode(&mut self, codes: Value, coding: Coding) -> Value {
        self.once(codes, coding, |copy| copy.convert(Op::Dequantise, codes, coding, Type::F32))
    }

    fn once(&mut self, x: Value, coding: Coding, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if let Some(known) = self.recoded.get(&x).into_iter().flatten().find(|it| it.0 == coding) {
            return known.1;
        }
        let value = make(self);
        self.recoded.entry(x).or_default().push((coding, value));
        value
    }

    /// `of_bytes` is the op for a grid.
    fn convert(&mut self, of_bytes: Op, x: Value, coding: Coding, to: Type) -> Value {
        let shape = self.graph[x].shape.clone();
        let Coding::Bytes(grid) = coding else { return self.node(Op::Cast, &[x], &shape, to) };
        let [scale, zero] =
            [grid.scale.into(), grid.zero.into()].map(|it| self.number(it, shape.len(), Type::F32));
        self.node(of_bytes, &[x, scale, zero], &shape, to)
    }
}
