//! Where the elements of a tensor lie in a buffer.
//!
//! Each axis is a list of factors, so that most reshapes of a transposed or broadcast tensor need no copy.

use crate::graph::{Dim, Op, Type};

/// In place of the innermost axis: whichever is the last.
pub const ROW_MAJOR: usize = usize::MAX;

/// Some positions that are evenly spaced, in elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Factor {
    pub extent: Dim,
    pub step: Dim,
}

#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub buffer: usize,
    pub dtype: Type,
    /// The first element, and what each turn of a loop adds to it.
    pub offset: Dim,
    pub per_turn: Dim,
    /// The factors of each axis, outermost first. None has one position, or continues the next.
    pub axes: Vec<Vec<Factor>>,
}

/// The same positions in the fewest factors.
pub fn merged(factors: impl IntoIterator<Item = Factor>) -> Vec<Factor> {
    let mut all: Vec<Factor> = Vec::new();
    for mut factor in factors.into_iter().filter(|factor| !factor.extent.is(1)) {
        if let Some(outer) = all.pop_if(|outer| outer.step == &factor.step * &factor.extent) {
            factor.extent = outer.extent * factor.extent;
        }
        all.push(factor);
    }
    all
}

/// The same positions as axes of these extents, if they divide that way.
pub fn regrouped(
    factors: impl IntoIterator<Item = Factor>,
    extents: &[Dim],
) -> Option<Vec<Vec<Factor>>> {
    let (mut rest, mut axes) = (merged(factors), vec![Vec::new(); extents.len()]);
    for (axis, extent) in axes.iter_mut().zip(extents).rev() {
        let mut needed = extent.clone();
        while !needed.is(1) {
            let Factor { extent, step } = rest.pop()?;
            let (taken, left) = match needed.exact_div(&extent) {
                Some(left) => (extent, left),
                None => {
                    rest.push(Factor { extent: extent.exact_div(&needed)?, step: &step * &needed });
                    (needed, 1.into())
                }
            };
            axis.insert(0, Factor { extent: taken, step });
            needed = left;
        }
    }
    rest.is_empty().then_some(axes)
}

impl View {
    /// A whole buffer, with `inner` innermost and the other axes in their order.
    pub fn dense(buffer: usize, dtype: Type, shape: &[Dim], inner: usize) -> View {
        let (mut axes, mut step) = (vec![Vec::new(); shape.len()], Dim::from(1));
        let others = (0..shape.len()).rev().filter(|&axis| axis != inner);
        for axis in [inner].into_iter().chain(others).filter(|&axis| axis < shape.len()) {
            axes[axis] = merged([Factor { extent: shape[axis].clone(), step: step.clone() }]);
            step = step * &shape[axis];
        }
        View { buffer, dtype, offset: 0.into(), per_turn: 0.into(), axes }
    }

    /// That along an axis, unless it has several factors. It is 0 if there is one position.
    pub fn step(&self, axis: usize) -> Option<Dim> {
        match &self.axes[axis][..] {
            [] => Some(0.into()),
            [factor] => Some(factor.step.clone()),
            _ => None,
        }
    }

    /// Whether every axis has a [`View::step`].
    pub fn is_unfactored(&self) -> bool {
        self.axes.iter().all(|factors| factors.len() < 2)
    }

    /// Whether the elements along an axis follow one another.
    pub fn is_contiguous_along(&self, axis: usize) -> bool {
        self.axes.get(axis).is_none_or(|factors| factors.iter().all(|factor| factor.step.is(1)))
    }

    /// Whether all elements do, in row-major order.
    pub fn is_plain(&self) -> bool {
        merged(self.axes.iter().flatten().cloned()).iter().all(|factor| factor.step.is(1))
    }

    /// The elements from one pixel to the next, if its channels are innermost and its pixels evenly spaced.
    pub fn pitch(&self, channel_axis: usize, channels: i64) -> Option<i64> {
        let others = self.axes.iter().enumerate().filter(|it| it.0 != channel_axis);
        let pitch = match &merged(others.flat_map(|it| it.1).cloned())[..] {
            [] => channels,
            [pixels] => pixels.step.known().filter(|&pitch| pitch >= channels)?,
            _ => return None,
        };
        self.is_contiguous_along(channel_axis).then_some(pitch)
    }

    /// With another axis at this index, along which nothing changes.
    pub fn with_axis(mut self, axis: usize, extent: &Dim) -> View {
        self.axes.insert(axis, merged([Factor { extent: extent.clone(), step: 0.into() }]));
        self
    }

    /// With each axis of a known single position repeated to an extent.
    pub fn broadcast(mut self, shape: &[Dim]) -> View {
        for (factors, extent) in self.axes.iter_mut().zip(shape).filter(|it| it.0.is_empty()) {
            *factors = merged([Factor { extent: extent.clone(), step: 0.into() }]);
        }
        self
    }

    /// The lower or the upper halves of its `I64`.
    pub fn half(mut self, half: usize) -> View {
        self.axes.iter_mut().flatten().for_each(|factor| factor.step = &factor.step * 2);
        View {
            dtype: Type::I32,
            offset: &self.offset * 2 + half as i64,
            per_turn: &self.per_turn * 2,
            ..self
        }
    }

    /// What a view node of this `shape` makes of it, if that needs no copy.
    pub fn through(&self, op: &Op, shape: &[Dim]) -> Option<View> {
        let mut view = self.clone();
        let own =
            |axis: usize| self.axes[axis].iter().map(|factor| &factor.extent).product::<Dim>();
        match op {
            Op::Reshape => view.axes = regrouped(self.axes.iter().flatten().cloned(), shape)?,
            Op::Transpose(axes) => {
                view.axes = axes.iter().map(|&axis| self.axes[axis].clone()).collect()
            }
            &Op::Slice { axis, ref start, step } => {
                let unit = self.step(axis)?;
                view.offset = view.offset + start * &unit;
                view.axes[axis] =
                    merged([Factor { extent: shape[axis].clone(), step: unit * step }]);
            }
            _ => {
                for (axis, extent) in shape.iter().enumerate().filter(|it| own(it.0) != *it.1) {
                    // An extent that is 1 in a call does not move.
                    let moves = if *op == Op::Expand { (own(axis) - 1).least(1) } else { 1.into() };
                    view.axes[axis] =
                        merged([Factor { extent: extent.clone(), step: self.step(axis)? * moves }]);
                }
            }
        }
        Some(view)
    }
}
