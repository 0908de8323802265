//! Where the values of a graph stand while it is lowered, and how one comes to be in memory.

use std::collections::HashMap;

use anyhow::Result;
use half::{bf16, f16};

use super::calls::Calls;
use super::expression::Expression;
use super::job::Job;
use super::placement::{Home, Placement, is_wide};
use super::view::View;
use super::widening::Wide;
use crate::graph::{Data, Dim, Graph, Op, Type, Value, inverse_order, limits};

pub struct Store<'a> {
    pub graph: &'a Graph,
    pub placement: Placement,
    pub calls: Calls,
    /// Those of the nodes so far. A constant has one from its first use on.
    pub values: Vec<Option<Expression>>,
    /// The memory of each output, and of each concatenation that has been given some.
    pub outputs: Vec<View>,
    wholes: HashMap<Value, View>,
    /// The output of the latest layer, if a link could read it, and its shape with the channels second.
    pub latest: Option<(View, Vec<Dim>)>,
}

/// Each rounded to a floating-point type.
pub fn float_bytes(reals: impl IntoIterator<Item = f64>, dtype: Type) -> Vec<u8> {
    let mut bytes = Vec::new();
    reals.into_iter().for_each(|real| match dtype {
        Type::F16 => bytes.extend(f16::from_f64(real).to_le_bytes()),
        Type::Bf16 => bytes.extend(bf16::from_f64(real).to_le_bytes()),
        _ => bytes.extend((real as f32).to_le_bytes()),
    });
    bytes
}

fn bytes(data: &Data, dtype: Type) -> Vec<u8> {
    let all = 0..data.count();
    if dtype.is_float() {
        return float_bytes(all.map(|index| data.get(index)), dtype);
    }
    let size = dtype.bytes() as usize;
    all.flat_map(|index| data.integer(index).to_le_bytes().into_iter().take(size)).collect()
}

impl<'a> Store<'a> {
    pub fn new(graph: &'a Graph, placement: Placement, mut calls: Calls) -> Self {
        let ports = (graph.inputs.len()..).zip(&graph.outputs);
        let outputs = ports
            .map(|(index, port)| {
                calls.arg(index, graph[port.value].dtype, &graph[port.value].shape)
            })
            .collect();
        Self {
            graph,
            placement,
            calls,
            values: vec![None; graph.nodes.len()],
            outputs,
            wholes: HashMap::new(),
            latest: None,
        }
    }

    pub fn expression(&mut self, value: Value) -> Result<Expression> {
        let node = &self.graph[value];
        let is_exact = node.dtype.is_float()
            || node.dtype != Type::I64 && node.magnitude <= limits::EXACT as f64;
        match (&self.values[value.0], node.scalar().filter(|_| is_exact)) {
            (_, Some(number)) => Ok(Expression::constant(number as f32)),
            (Some(known), _) => Ok(known.clone()),
            (None, _) => self.constant(value).map(Expression::from),
        }
    }

    fn constant(&mut self, value: Value) -> Result<View> {
        let node = &self.graph[value];
        let data = node.numbers().expect("every other value is lowered before it is read");
        let (dtype, shape) = (node.dtype, &node.shape[..]);
        let extents = node.fixed_shape().unwrap_or_default();
        let periods = (0..extents.len()).map(|axis| extents[axis..].iter().product()).collect();
        let elements = (0..data.count()).map(|index| (index, 0));
        let wide = Wide { data, elements, factors: &[1.0], periods, dtype, shape, is_read: true };
        let view = match self.calls.widen(wide)? {
            Some(view) => view,
            None => self.calls.constant(&bytes(data, dtype), dtype, shape, true)?,
        };
        self.values[value.0] = Some(view.clone().into());
        Ok(view)
    }

    /// Where a value is wanted in the end, if a view can say that.
    pub fn home(&mut self, value: Value) -> Option<View> {
        let (graph, shape) = (self.graph, &self.graph[value].shape);
        match self.placement.homes[value.0].clone()? {
            Home::Output(index) => Some(self.outputs[index].clone()),
            Home::Part { whole, axis, start } => {
                self.whole(whole).through(&Op::Slice { axis, start, step: 1 }, shape)
            }
            Home::Through(view) => {
                let back = match &graph[view].op {
                    Op::Transpose(axes) => Op::Transpose(inverse_order(axes)),
                    other => other.clone(),
                };
                self.home(view)?.through(&back, shape)
            }
        }
    }

    /// The memory of a concatenation.
    pub fn whole(&mut self, value: Value) -> View {
        if let Some(known) = self.wholes.get(&value) {
            return known.clone();
        }
        let Op::Concat(axis) = self.graph[value].op else {
            unreachable!("only a concatenation has parts")
        };
        let view =
            self.place(value, self.placement.inner[value.0], |view| view.step(axis).is_some());
        self.wholes.insert(value, view.clone());
        view
    }

    /// Memory for a value: its home if that `suits`, or else a new tensor with `inner` innermost.
    pub fn place(&mut self, value: Value, inner: usize, suits: impl Fn(&View) -> bool) -> View {
        let node = &self.graph[value];
        self.home(value)
            .filter(suits)
            .unwrap_or_else(|| self.calls.allocate(node.dtype, &node.shape, inner))
    }

    /// The memory that holds a value now. That of a narrower value which was cast to it does not.
    pub fn present(&self, value: Value) -> Option<&View> {
        self.values[value.0].as_ref()?.as_view().filter(|it| it.dtype == self.graph[value].dtype)
    }

    /// The value in memory that `suits`, as a new tensor with `inner` innermost does.
    pub fn stored_as(
        &mut self,
        value: Value,
        inner: usize,
        suits: impl Fn(&View) -> bool,
    ) -> Result<View> {
        if self.values[value.0].is_none() {
            self.constant(value)?;
        }
        if let Some(view) = self.present(value).filter(|view| suits(view)) {
            return Ok(view.clone());
        }
        let view = self.place(value, inner, suits);
        self.write(value, &view)?;
        self.values[value.0] = Some(view.clone().into());
        Ok(view)
    }

    pub fn stored(&mut self, value: Value) -> Result<View> {
        self.stored_as(value, self.placement.inner[value.0], |_| true)
    }

    /// In memory with one factor to each axis.
    pub fn unfactored(&mut self, value: Value) -> Result<View> {
        self.stored_as(value, self.placement.inner[value.0], View::is_unfactored)
    }

    /// Makes a view hold a value, unless it does.
    pub fn write(&mut self, value: Value, view: &View) -> Result<()> {
        let (node, inner, mut expression) =
            (&self.graph[value], self.placement.inner[value.0], self.expression(value)?);
        if expression.as_view() == Some(view) {
            return Ok(());
        }
        expression.origins.insert(node.origin);
        // Vectors cannot run along a lookup, so it is done in its own layout first.
        if expression.has_lookup()
            && !view.is_contiguous_along(inner)
            && node.shape.get(inner).is_some_and(is_wide)
        {
            let between = self.calls.allocate(node.dtype, &node.shape, inner);
            let origins = [node.origin].into();
            self.calls.nest(Job::map(expression, &node.shape, between.clone()))?;
            expression = Expression { origins, ..between.into() };
        }
        self.calls.nest(Job::map(expression, &node.shape, view.clone()))
    }
}
