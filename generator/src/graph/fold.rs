//! Adds a node to a graph, or its value if that is constant.

use anyhow::{Context, Result, bail, ensure};
use kernelgen_runtime::internal::portable::{Binary, Function, Unary};

use super::array::{Array, Data, Fraction};
use super::dim::Dim;
use super::evaluate;
use super::ir::{Graph, Node, Op, Type, Value, limits};

/// A constant that is much larger than those it comes from is folded only if it is this small.
const ALWAYS_FOLDED: usize = 1 << 16;
/// The most elements of a constant that depends on the sizes of a call.
const MOST_SIZES: usize = 256;
/// The most nodes between a constant that must be known and those that are.
const MOST_FORCED_DEPTH: usize = 100;

impl Graph {
    /// A node whose inputs and shape suit its op.
    pub fn add(&mut self, op: Op, inputs: &[Value], shape: Vec<Dim>, dtype: Type) -> Result<Value> {
        ensure!(
            self.nodes.len() < limits::NODES,
            "it exceeds the limit of {} operations",
            limits::NODES
        );
        ensure!(shape.len() <= limits::RANK, "it exceeds the limit of {} axes", limits::RANK);
        ensure!(
            shape.iter().all(|it| it.depth() <= limits::DEPTH),
            "its shape exceeds the limit of {} nested formulas",
            limits::DEPTH
        );
        ensure!(
            shape.iter().all(|it| it.bounds()[1] >= 0.0),
            "its shape is {}",
            self.describe_shape(&shape)
        );
        let least: f64 = shape.iter().map(|extent| extent.bounds()[0].max(1.0)).product();
        ensure!(
            least <= limits::ELEMENTS as f64,
            "its shape {} exceeds the limit of 2^38 elements",
            self.describe_shape(&shape)
        );

        let origin = self.origins.len().saturating_sub(1);
        let mut node = Node { op, inputs: inputs.to_vec(), shape, dtype, magnitude: 0.0, origin };
        let given: Option<usize> = inputs.iter().map(|&it| Some(self[it].data()?.count())).sum();
        let is_small = |given: usize| least <= ALWAYS_FOLDED.max(2 * given) as f64;
        match given
            .filter(|&given| is_small(given))
            .map(|_| self.folded(&node))
            .transpose()?
            .flatten()
        {
            Some(data) => (node.op, node.inputs) = (Op::Constant(data), Vec::new()),
            None => {
                let inputs = inputs.iter().map(|&input| self.in_a_call(input));
                node.inputs = inputs.collect::<Result<_>>()?;
            }
        }
        node.magnitude = self.magnitude(&node);
        self.nodes.push(node);
        Ok(Value(self.nodes.len() - 1))
    }

    pub fn constant(&mut self, data: Data, shape: &[usize], dtype: Type) -> Result<Value> {
        self.add(
            Op::Constant(data),
            &[],
            shape.iter().map(|&it| Dim::from(it as i64)).collect(),
            dtype,
        )
    }

    pub fn scalar(&mut self, value: f64) -> Result<Value> {
        self.constant(Data::F64([value].into()), &[], Type::F32)
    }

    /// A size as a tensor without axes.
    pub fn size(&mut self, size: &Dim, dtype: Type) -> Result<Value> {
        self.constant(Data::of_fractions(vec![Fraction(size.clone(), 1)]), &[], dtype)
    }

    /// The value of a node whose inputs are constant, unless each call must compute it.
    fn folded(&mut self, node: &Node) -> Result<Option<Data>> {
        let is_fixed = |dim: &Dim| dim.known().is_some();
        let is_known = match &node.op {
            Op::Input(_) | Op::Constant(_) | Op::State | Op::Turn(_) | Op::Assign | Op::Finish => {
                false
            }
            Op::Count(start) | Op::Slice { start, .. } => is_fixed(start),
            Op::Pool(_, windows) => windows.iter().flatten().all(|it| is_fixed(&it.pad)),
            Op::Convolution { windows, .. } => windows.iter().all(|it| is_fixed(&it.pad)),
            _ => true,
        };
        let Some(shape) = node.fixed_shape().filter(|_| is_known) else { return Ok(None) };
        let array = |&input: &Value| {
            Some(Array { shape: self[input].fixed_shape()?, data: self[input].data()?.clone() })
        };
        let Some(inputs) = node.inputs.iter().map(array).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let (inputs, count) = (Vec::from_iter(&inputs), shape.iter().product::<usize>());

        let has_sizes = |input: &&Array| matches!(input.data, Data::Sizes(_));
        let moves =
            node.op.is_view() || matches!(node.op, Op::Concat(_) | Op::Gather(_) | Op::Select);
        let are_integers = node.inputs.iter().all(|&input| !self[input].dtype.is_float());
        let is_chosen_by_sizes = matches!(node.op, Op::Gather(_)) && has_sizes(&inputs[1])
            || node.op == Op::Select && has_sizes(&inputs[0]);
        if inputs.iter().any(has_sizes) && (count > MOST_SIZES || is_chosen_by_sizes) {
            return Ok(None);
        }
        let terms = match &node.op {
            Op::Pool(_, windows) => {
                windows.iter().flatten().map(|it| it.taps as f64).sum::<f64>()
                    * (1.0 + inputs[0].data.count() as f64)
            }
            Op::Convolution { .. } => {
                inputs[1].data.count() as f64
                    * (1 + inputs[0].data.count() / inputs[0].shape[1].max(1)) as f64
            }
            Op::MatMul => inputs[0].shape[shape.len() - 1] as f64,
            _ => 1.0,
        };
        if count as f64 * terms > limits::FOLDED_WORK && node.op != Op::Reshape {
            return Ok(None);
        }
        if !matches!(node.op, Op::Reshape | Op::Relabel) {
            self.charge(count.saturating_mul(8))?;
        }
        if !moves
            && (inputs.iter().any(has_sizes) || are_integers && matches!(node.op, Op::Combine(_)))
        {
            return Ok(exactly(node, &inputs, &shape));
        }
        Ok(evaluate::node(node, &inputs, &[]).ok().map(|array| array.data))
    }

    /// Counts bytes that are about to be created from constants.
    pub fn charge(&mut self, bytes: usize) -> Result<()> {
        self.folded_bytes = self.folded_bytes.saturating_add(bytes);
        let limit = self.folding_limit();
        ensure!(
            self.folded_bytes <= limit,
            "folding its constants exceeds the limit of {} MiB",
            limit >> 20
        );
        Ok(())
    }

    /// The elements of a value, or `None` if they depend on the graph's inputs. It folds what
    /// [`Graph::add`] found too large.
    pub fn force(&mut self, value: Value) -> Result<Option<Data>> {
        self.force_within(value, MOST_FORCED_DEPTH)
    }

    fn force_within(&mut self, value: Value, depth: usize) -> Result<Option<Data>> {
        let node = self[value].clone();
        if node.data().is_some() || depth == 0 || node.fixed_shape().is_none() {
            return Ok(node.data().cloned());
        }
        for &input in &node.inputs {
            if self.force_within(input, depth - 1)?.is_none() {
                return Ok(None);
            }
        }
        let Some(data) = self.folded(&node)? else { return Ok(None) };
        self.nodes[value.0] = Node { op: Op::Constant(data.clone()), inputs: Vec::new(), ..node };
        Ok(Some(data))
    }

    /// The same value as one that kernels can read. Sizes become nodes that compute them.
    pub fn in_a_call(&mut self, value: Value) -> Result<Value> {
        let Node { op: Op::Constant(Data::Sizes(sizes)), shape, dtype, .. } = self[value].clone()
        else {
            return Ok(value);
        };
        let mut parts = Vec::new();
        for Fraction(size, denominator) in sizes.iter() {
            self.require_at_most(&size.greatest(size * -1), i32::MAX.into(), "a size")?;
            let count = self.add(Op::Count(size.clone()), &[], vec![1.into()], Type::I32)?;
            let part = self.cast(count, dtype)?;
            let divisor = self.scalar(*denominator as f64)?;
            parts.push(if *denominator == 1 {
                part
            } else {
                self.combine(Binary::Div, part, divisor)?
            });
        }
        let all = self.concat(&parts, 0)?;
        self.reshape(all, shape)
    }

    fn magnitude(&self, node: &Node) -> f64 {
        let of = |index: usize| self[node.inputs[index]].magnitude;
        let of_type = match node.dtype {
            Type::Bool => 1.0,
            Type::U8 | Type::I8 => 255.0,
            _ => f64::INFINITY,
        };
        of_type.min(match &node.op {
            Op::Constant(Data::Sizes(_)) | Op::Input(_) | Op::Count(_) => f64::INFINITY,
            Op::Constant(data) if data.count() <= ALWAYS_FOLDED => {
                data.reals().iter().fold(0.0, |most, x| x.abs().max(most))
            }
            Op::Combine(Binary::Add | Binary::Sub) => of(0) + of(1),
            Op::Combine(Binary::Mul) => of(0) * of(1),
            Op::Combine(Binary::Min | Binary::Max) | Op::Concat(_) => {
                node.inputs.iter().fold(0.0, |most, &it| self[it].magnitude.max(most))
            }
            Op::Select => of(1).max(of(2)),
            Op::Cast | Op::Gather(_) | Op::Apply(Function::Unary(Unary::Abs | Unary::Round)) => {
                of(0)
            }
            op if op.is_view() => of(0),
            _ => f64::INFINITY,
        })
    }

    /// The whole numbers or sizes that a value holds. `what` is the subject of the error otherwise.
    pub fn sizes_of(&mut self, value: Value, what: &str) -> Result<Vec<Dim>> {
        let count = self[value].elements().known().unwrap_or(0);
        ensure!(count <= 1 << 20, "{what} exceeds the limit of 2^20 numbers");
        let Some(data) = self.force(value)? else { bail!("{what} depends on the model's data") };
        let size = |index| data.fraction(index).filter(|it| it.1 == 1).map(|it| it.0);
        (0..data.count())
            .map(size)
            .collect::<Option<_>>()
            .with_context(|| format!("{what} has a fraction"))
    }
}

/// Arithmetic on sizes and on integers, unless it leaves the fractions.
fn exactly(node: &Node, inputs: &[&Array], shape: &[usize]) -> Option<Data> {
    let column = |index: usize| {
        inputs[index].broadcast(shape).map(move |it| inputs[index].data.fraction(it))
    };
    if inputs.len() == 1 {
        let is_kept = |x: &Fraction| {
            node.op == Op::Cast && (node.dtype.is_float() || x.1 == 1 && node.dtype.bytes() >= 4)
        };
        return column(0).map(|x| x.filter(is_kept)).collect::<Option<_>>().map(Data::of_fractions);
    }
    let result = |(a, b): (Option<Fraction>, Option<Fraction>)| {
        let (Fraction(a, p), Fraction(b, q)) = (a?, b?);
        let (left, right, common) = (&a * q, &b * p, p.checked_mul(q).filter(|&it| it < 1 << 31)?);
        // 1 where the size is positive, and else 0.
        let truth = |size: Dim| Fraction(size.least(1).greatest(0), 1);
        Some(match node.op {
            Op::Combine(Binary::Add) => Fraction(left + right, common),
            Op::Combine(Binary::Sub) => Fraction(left - right, common),
            Op::Combine(Binary::Mul) => Fraction(a * b, common),
            Op::Combine(Binary::Min) => Fraction(left.least(right), common),
            Op::Combine(Binary::Max) => Fraction(left.greatest(right), common),
            Op::Combine(Binary::Div) if node.dtype.is_float() => {
                Fraction(left, right.known().filter(|it| (1..1 << 31).contains(it))?)
            }
            // It rounds toward zero.
            Op::Combine(Binary::Div) if right.bounds()[1] >= 1.0 && right.bounds()[0] >= 0.0 => {
                Fraction(
                    left.greatest(0).floor_div(&right) - (&left * -1).greatest(0).floor_div(&right),
                    1,
                )
            }
            Op::Combine(Binary::Div) => {
                Fraction(left.known()?.checked_div(right.known()?)?.into(), 1)
            }
            Op::Less => truth(right - left),
            Op::Equal => truth(Dim::from(1) - (&left - &right).greatest(right - left)),
            _ => return None,
        })
    };
    (inputs.len() == 2).then(|| {
        column(0).zip(column(1)).map(result).collect::<Option<_>>().map(Data::of_fractions)
    })?
}
