//! Makes the nests of the nodes that fold their input: reductions, pools, and products of two
//! computed matrices.

use anyhow::Result;
use kernelgen_runtime::internal::portable::Operation;

use super::expression::{Expression, Leaf};
use super::job::{Confinement, Job};
use super::store::Store;
use super::view::{Factor, View, merged};
use crate::graph::{Binary, Node, Op, Value, Window};

impl Store<'_> {
    pub fn reduction(&mut self, value: Value, fold: Binary, axes: &[usize]) -> Result<View> {
        let (node, inner) = (&self.graph[value], self.placement.inner[value.0]);
        let (shape, input) = (&self.graph[node.inputs[0]].shape, self.expression(node.inputs[0])?);
        let output = self.place(value, inner, |view| view.is_contiguous_along(inner));
        let job = Job::map(input, shape, output);
        let job = Job { kind: "reduction", fold, folded: axes.to_vec(), ..job };
        let rest = self.after_partial_sums(value, &job);
        self.fold(node, rest.unwrap_or(job))
    }

    /// Each window becomes one more axis of the input, which is folded.
    pub fn pool(&mut self, value: Value, fold: Binary, windows: &[Option<Window>]) -> Result<View> {
        let (node, inner) = (&self.graph[value], self.placement.inner[value.0]);
        if let Some(view) =
            (fold == Binary::Max).then(|| self.linked_pool(value, windows)).flatten()
        {
            return Ok(view);
        }
        let suits = |view: &View| view.is_contiguous_along(inner) && view.is_unfactored();
        // Windows that do not overlap compute each input once, as a store would. Narrow values
        // are cheaper to read again than to widen first.
        let mut input = self.expression(node.inputs[0])?;
        let is_read_once = windows.iter().flatten().all(Window::is_apart);
        let is_decoded = matches!(self.graph[node.inputs[0]].op, Op::Dequantise | Op::Cast)
            && self.present(self.graph[node.inputs[0]].inputs[0]).is_some();
        let is_even = |leaf: &Leaf| {
            leaf.view.is_unfactored()
                && leaf.view.step(inner).is_some_and(|step| step.is(0) || step.is(1))
        };
        if !(is_read_once || is_decoded)
            || input.has_lookup()
            || input.is_integer
            || !input.leaves.iter().all(is_even)
        {
            input = self.stored_as(node.inputs[0], inner, suits)?.into();
        }
        let (mut shape, mut confinements) = (node.shape.clone(), Vec::new());
        for (axis, window) in
            windows.iter().enumerate().filter_map(|(axis, it)| Some((axis, it.clone()?)))
        {
            for Leaf { view, .. } in &mut input.leaves {
                let step = view.step(axis).expect("it has one factor");
                view.offset = &view.offset - &window.pad * &step;
                view.axes[axis] =
                    merged([Factor { extent: shape[axis].clone(), step: &step * window.stride }]);
                let taps = Factor { extent: window.taps.into(), step: step * window.dilation };
                view.axes.push(merged([taps]));
            }
            shape.push(window.taps.into());
            confinements.push(Confinement {
                axes: [axis, shape.len() - 1],
                window,
                extent: self.graph[node.inputs[0]].shape[axis].clone(),
            });
        }
        let job = Job::map(input, &shape, self.place(value, inner, suits));
        self.fold(
            node,
            Job {
                kind: "pool",
                fold,
                folded: (node.shape.len()..shape.len()).collect(),
                windows: confinements,
                ..job
            },
        )
    }

    /// Of two computed matrices, with the terms as one more axis.
    pub fn product(&mut self, value: Value) -> Result<View> {
        let (node, columns) = (&self.graph[value], self.graph.rank(value) - 1);
        let shape = [&node.shape[..], &self.graph[node.inputs[0]].shape[columns..]].concat();
        // Vectors run along the columns, or along the terms if a copy for that would not pay.
        let is_thin =
            node.shape[columns - 1..].iter().any(|extent| extent.known().is_some_and(|it| it < 4));
        let suits = |view: &View| {
            view.is_contiguous_along(columns) || is_thin && view.is_contiguous_along(columns - 1)
        };
        let (left, mut right) =
            (self.stored(node.inputs[0])?, self.stored_as(node.inputs[1], columns, suits)?);
        right.axes.swap(columns - 1, columns);
        let factors = [left.with_axis(columns, &1.into()), right.with_axis(columns - 1, &1.into())];
        let terms = Expression::joined(&factors.map(|it| it.broadcast(&shape).into()), |at| {
            Operation::Combine(Binary::Mul, at[0], at[1])
        });
        let job = Job::map(
            terms,
            &shape,
            self.place(value, columns, |view| view.is_contiguous_along(columns)),
        );
        self.fold(node, Job { kind: "product", folded: vec![columns + 1], ..job })
    }

    /// Makes the call of a job whose output lacks its folded axes or has one position there, and returns that.
    fn fold(&mut self, node: &Node, mut job: Job) -> Result<View> {
        let view = job.output.clone();
        job.output.axes.resize(job.shape.len(), Vec::new());
        job.output = job.output.broadcast(&job.shape);
        job.value.origins.insert(node.origin);
        self.calls.nest(job).map(|()| view)
    }
}
