//! What a nest computes, and the loops that all its tensors share.

use super::expression::{Expression, Leaf};
use super::view::{Factor, View, regrouped};
use crate::graph::{Binary, Dim, Type, Window};

/// What a nest computes.
#[derive(Clone)]
pub struct Job {
    pub kind: &'static str,
    pub value: Expression,
    /// That of the value and of the output, which does not move along the folded axes.
    pub shape: Vec<Dim>,
    pub output: View,
    pub fold: Binary,
    pub folded: Vec<usize>,
    pub windows: Vec<Confinement>,
    /// What a `Position` starts from.
    pub first_position: Dim,
}

/// A window between two axes of a job, on an input of this extent.
#[derive(Clone)]
pub struct Confinement {
    pub axes: [usize; 2],
    pub window: Window,
    pub extent: Dim,
}

#[derive(Clone)]
pub struct Loop {
    pub extent: Dim,
    /// For each leaf, then for each table, and for the output.
    pub steps: Vec<Dim>,
    pub is_folded: bool,
    /// Its axis, if a window needs it as it is.
    pub pinned: Option<usize>,
}

impl Job {
    /// One that stores a value.
    pub fn map(value: Expression, shape: &[Dim], output: View) -> Job {
        let kind = if value.operations.len() > 1 { "map" } else { "copy" };
        let (folded, windows, first_position) = Default::default();
        Job {
            kind,
            value,
            shape: shape.to_vec(),
            output,
            fold: Binary::Add,
            folded,
            windows,
            first_position,
        }
    }

    /// The extents of its output, at the planned sizes.
    pub fn planned_outputs(&self, planned: &[i64]) -> Vec<i64> {
        let kept = (0..self.shape.len()).filter(|axis| !self.folded.contains(axis));
        kept.map(|axis| self.shape[axis].at(planned)).collect()
    }

    /// The same on words, if it moves `I64`.
    pub fn in_words(mut self) -> Job {
        if self.output.dtype != Type::I64 {
            return self;
        }
        let both = |view: &mut View| {
            *view = view.clone().half(0);
            view.axes.push(vec![Factor { extent: 2.into(), step: 1.into() }]);
        };
        both(&mut self.output);
        for Leaf { view, lookup } in &mut self.value.leaves {
            both(view);
            *lookup = lookup
                .take()
                .map(|(table, step)| (table.with_axis(self.shape.len(), &2.into()), step * 2));
        }
        self.shape.push(2.into());
        self
    }

    /// The leaves, then their tables, and the output.
    pub fn views(&self) -> Vec<View> {
        let tables = self
            .value
            .leaves
            .iter()
            .filter_map(|leaf| Some(leaf.lookup.as_ref()?.0.clone().half(0)));
        self.value
            .leaves
            .iter()
            .map(|leaf| leaf.view.clone())
            .chain(tables)
            .chain([self.output.clone()])
            .collect()
    }

    /// `None` if two tensors factor an axis in ways that no loops serve both.
    pub fn loops(&self) -> Option<Vec<Loop>> {
        let (views, mut loops) = (self.views(), Vec::new());
        for (axis, extent) in self.shape.iter().enumerate() {
            let pinned = self.windows.iter().any(|it| it.axes.contains(&axis)).then_some(axis);
            let factors =
                |view: &View, extents: &[Dim]| regrouped(view.axes[axis].iter().cloned(), extents);
            let mut extents = vec![extent.clone()];
            for view in views.iter().filter(|_| pinned.is_none()) {
                extents =
                    factors(view, &extents)?.into_iter().flatten().map(|it| it.extent).collect();
            }
            let all: Vec<_> =
                views.iter().map(|view| factors(view, &extents)).collect::<Option<_>>()?;
            for (index, extent) in extents.into_iter().enumerate() {
                let step = |own: &Vec<Vec<Factor>>| {
                    (own[index].len() < 2).then(|| own[index].iter().map(|it| &it.step).sum())
                };
                let steps = all.iter().map(step).collect::<Option<_>>()?;
                loops.push(Loop { extent, steps, is_folded: self.folded.contains(&axis), pinned });
            }
        }
        Some(loops)
    }
}
