//! Builds the nodes that move or fold their input, and works out their shapes.

use anyhow::{Result, ensure};
use kernelgen_runtime::internal::portable::{Binary, Unary};

use super::dim::Dim;
use super::ir::{Graph, Op, Type, Value, Window, limits};

impl Graph {
    pub fn rank(&self, value: Value) -> usize {
        self[value].shape.len()
    }

    pub fn reshape(&mut self, x: Value, shape: Vec<Dim>) -> Result<Value> {
        if self[x].shape == shape {
            return Ok(x);
        }
        self.require_equal(
            &self[x].elements(),
            &shape.iter().product(),
            "the numbers of elements",
        )?;
        self.add(Op::Reshape, &[x], shape, self[x].dtype)
    }

    /// The value with these extents, which must equal its own.
    pub fn relabel(&mut self, x: Value, shape: Vec<Dim>) -> Result<Value> {
        let own = self[x].shape.clone();
        ensure!(
            own.len() == shape.len(),
            "it joins the shapes {} and {}",
            self.describe_shape(&own),
            self.describe_shape(&shape)
        );
        own.iter().zip(&shape).try_for_each(|(a, b)| self.require_equal(a, b, "two extents"))?;
        if own == shape { Ok(x) } else { self.add(Op::Relabel, &[x], shape, self[x].dtype) }
    }

    /// With an axis of one position at `axis`.
    pub fn unsqueeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self[x].shape.clone();
        shape.insert(axis, 1.into());
        self.reshape(x, shape)
    }

    /// Without these axes, which must have one position.
    pub fn squeeze(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let shape = self[x].shape.iter().cloned().enumerate();
        let ones = shape
            .clone()
            .map(|(axis, it)| if axes.contains(&axis) { 1.into() } else { it })
            .collect();
        let kept = shape.filter(|(axis, _)| !axes.contains(axis)).map(|it| it.1).collect();
        let x = self.relabel(x, ones)?;
        self.reshape(x, kept)
    }

    pub fn transpose(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let is_order =
            axes.len() == self.rank(x) && (0..axes.len()).all(|axis| axes.contains(&axis));
        ensure!(is_order, "{axes:?} is no order of {} axes", self.rank(x));
        let shape = axes.iter().map(|&axis| self[x].shape[axis].clone()).collect();
        if axes.is_sorted() {
            Ok(x)
        } else {
            self.add(Op::Transpose(axes.to_vec()), &[x], shape, self[x].dtype)
        }
    }

    /// `count` positions of an axis, which lie within it.
    pub fn slice(
        &mut self,
        x: Value,
        axis: usize,
        start: Dim,
        step: i64,
        count: Dim,
    ) -> Result<Value> {
        let mut shape = self[x].shape.clone();
        if start.is(0) && step == 1 && count == shape[axis] {
            return Ok(x);
        }
        let (start, step) =
            (if count.is(0) { 0.into() } else { start }, if count.is(1) { 1 } else { step });
        shape[axis] = count;
        self.add(Op::Slice { axis, start, step }, &[x], shape, self[x].dtype)
    }

    /// Broadcast together with a shape.
    pub fn expand(&mut self, x: Value, shape: &[Dim]) -> Result<Value> {
        let shape = self.common_shape(&[self[x].shape.clone(), shape.to_vec()])?;
        let x = self.aligned(x, &shape)?;
        if self[x].shape == shape {
            Ok(x)
        } else {
            self.add(Op::Expand, &[x], shape, self[x].dtype)
        }
    }

    /// Repeats each position of an axis so many times in a row, or else the whole axis.
    pub fn repeat(&mut self, x: Value, axis: usize, times: &Dim, each: bool) -> Result<Value> {
        let (mut shape, added) = (self[x].shape.clone(), axis + usize::from(each));
        if times.is(1) {
            return Ok(x);
        }
        let x = self.unsqueeze(x, added)?;
        let mut wider = self[x].shape.clone();
        (wider[added], shape[axis]) = (times.clone(), &shape[axis] * times);
        let x = self.expand(x, &wider)?;
        self.reshape(x, shape)
    }

    /// Of at least one part.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let (rank, dtype) = (self.rank(parts[0]), self[parts[0]].dtype);
        ensure!(
            parts.iter().all(|&it| self.rank(it) == rank && self[it].dtype == dtype),
            "its inputs differ in rank or type"
        );
        let present =
            Vec::from_iter(parts.iter().copied().filter(|&it| !self[it].shape[axis].is(0)));
        if present.len() < 2 {
            return Ok(*present.first().unwrap_or(&parts[0]));
        }
        // A known extent says more than one that only a condition makes equal to it.
        let plainest = |axis: usize| {
            present
                .iter()
                .map(|&it| &self[it].shape[axis])
                .min_by_key(|it| (it.known().is_none(), it.depth()))
        };
        let mut shape = Vec::from_iter((0..rank).filter_map(plainest).cloned());
        let mut inputs = Vec::new();
        for &part in &present {
            shape[axis] = self[part].shape[axis].clone();
            inputs.push(self.relabel(part, shape.clone())?);
        }
        shape[axis] = inputs.iter().map(|&part| &self[part].shape[axis]).sum();
        self.add(Op::Concat(axis), &inputs, shape, dtype)
    }

    /// With indices that are whole numbers within the axis, in any type.
    pub fn lookup(&mut self, x: Value, axis: usize, indices: Value) -> Result<Value> {
        let (own, most) =
            (self[x].shape.clone(), self[x].shape[axis].bounds()[1].min(limits::EXACT as f64));
        let shape = [&own[..axis], &self[indices].shape, &own[axis + 1..]].concat();
        let indices =
            if self[indices].dtype.is_float() { self.bounded(indices, most) } else { indices };
        let indices = self.cast(indices, Type::I64)?;
        self.add(Op::Gather(axis), &[x, indices], shape, self[x].dtype)
    }

    /// With any indices. A negative one counts from the end, and one out of range fails the call.
    pub fn gather(&mut self, x: Value, axis: usize, indices: Value) -> Result<Value> {
        let extent = self[x].shape[axis].clone();
        ensure!(!self[indices].dtype.is_float(), "its indices are no integers");
        if self[indices].data().is_some() && self[indices].elements().is(1) {
            let index = self.sizes_of(indices, "its index")?.remove(0);
            let need = |graph: &Graph| {
                format!(
                    "the index {} to lie within an extent of {}",
                    graph.describe(&index),
                    graph.describe(&extent)
                )
            };
            self.require((&extent - 1 - &index).least(&extent + &index), need)?;
            let start = &index + &extent * (&index * -1).least(1).greatest(0);
            let (own, row) = (self[x].shape.clone(), self.slice(x, axis, start, 1, 1.into())?);
            return self
                .reshape(row, [&own[..axis], &self[indices].shape, &own[axis + 1..]].concat());
        }
        self.require_at_least(&extent, 1, "the extent")?;
        self.require_at_most(&extent, limits::EXACT, "the extent")?;
        let (real, size) = (self.cast(indices, Type::F32)?, self.size(&extent, Type::F32)?);
        let (is_negative, raised) =
            (self.compare_with(Op::Less, real, 0.0)?, self.combine(Binary::Add, real, size)?);
        let (index, last) =
            (self.select(is_negative, raised, real)?, self.with(Binary::Sub, size, 1.0)?);
        let inside = self.unary(Unary::Relu, index)?;
        let inside = self.combine(Binary::Min, inside, last)?;
        let moved = self.combine(Binary::Sub, index, inside)?;
        let moved = self.unary(Unary::Abs, moved)?;
        let worst = self.reduce(Binary::Max, moved, &Vec::from_iter(0..self.rank(moved)))?;
        match self[worst].scalar() {
            Some(worst) => ensure!(
                worst <= 0.0,
                "an index lies outside the extent of {}",
                self.describe(&extent)
            ),
            None => self.checks.push(worst),
        }
        self.lookup(x, axis, inside)
    }

    /// The axes stay, with one position.
    pub fn reduce(&mut self, fold: Binary, x: Value, axes: &[usize]) -> Result<Value> {
        let axes = Vec::from_iter(
            (0..self.rank(x)).filter(|it| axes.contains(it) && !self[x].shape[*it].is(1)),
        );
        if axes.is_empty() {
            return Ok(x);
        }
        if self[x].numbers().is_none() {
            self.require_float(x)?;
        }
        let mut shape = self[x].shape.clone();
        axes.iter().for_each(|&axis| shape[axis] = 1.into());
        self.add(Op::Reduce(fold, axes), &[x], shape, self[x].dtype)
    }

    pub fn mean(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        self.require_float(x)?;
        let count =
            self.size(&axes.iter().map(|&axis| &self[x].shape[axis]).product(), Type::F32)?;
        let sum = self.reduce(Binary::Add, x, axes)?;
        self.combine(Binary::Div, sum, count)
    }

    /// With a window and the outputs along it, for some axes.
    pub fn pool(
        &mut self,
        fold: Binary,
        x: Value,
        axes: Vec<Option<(Window, Dim)>>,
    ) -> Result<Value> {
        if fold != Binary::Max || !self[x].dtype.is_byte() {
            self.require_float(x)?;
        }
        let extent = |(axis, own): (&Option<(Window, Dim)>, &Dim)| {
            axis.as_ref().map_or(own, |it| &it.1).clone()
        };
        let shape = axes.iter().zip(&self[x].shape).map(extent).collect();
        self.add(
            Op::Pool(fold, axes.into_iter().map(|axis| Some(axis?.0)).collect()),
            &[x],
            shape,
            self[x].dtype,
        )
    }

    /// Of two tensors with at least two axes.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        [a, b].into_iter().try_for_each(|it| self.require_float(it))?;
        let [(left, rows), (right, columns)] = [a, b].map(|it| {
            let (outer, matrix) = self[it].shape.split_at(self.rank(it) - 2);
            (outer.to_vec(), [matrix[0].clone(), matrix[1].clone()])
        });
        let outer = self.common_shape(&[left.clone(), right.clone()])?;
        let depth = if columns[0].known().is_some() { &columns[0] } else { &rows[1] };
        let mut inputs = Vec::new();
        for (x, own, matrix) in [(a, left, [&rows[0], depth]), (b, right, [depth, &columns[1]])] {
            let matrix = matrix.map(Dim::clone);
            let x = self.relabel(x, [&own[..], &matrix].concat())?;
            inputs.push(self.aligned(x, &[&outer[..], &matrix].concat())?);
        }
        self.add(
            Op::MatMul,
            &inputs,
            [outer, vec![rows[0].clone(), columns[1].clone()]].concat(),
            Type::F32,
        )
    }

    /// The state of a loop of so many turns, whose first row is `start`.
    pub fn state(&mut self, start: Value, turns: &Dim) -> Result<Value> {
        self.add(Op::State, &[start], [&[turns + 1], &self[start].shape[..]].concat(), Type::F32)
    }

    /// The row of a sequence or a state for the present turn. What the loop reads is made before its first.
    pub fn turn(&mut self, rows: Value, turns: &Dim) -> Result<Value> {
        self.add(Op::Turn(turns.clone()), &[rows], self[rows].shape[1..].to_vec(), Type::F32)
    }
}

/// The order of axes that undoes a transposition by this one.
pub fn inverse_order(axes: &[usize]) -> Vec<usize> {
    (0..axes.len()).filter_map(|it| axes.iter().position(|&axis| axis == it)).collect()
}
