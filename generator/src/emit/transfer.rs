//! Moves a box of elements from one layout to another.
//!
//! It packs weights, fills bands and takes sums from scratch to the output. Vectors run along the
//! dimension that is contiguous in the destination, and are read whole, transposed or gathered as
//! the source allows.

use std::ops::Range;

use super::epilogue::{Epilogue, Site, Sum, by_channel};
use super::machine::Machine;
use super::place::{Place, View};
use crate::backend::{Format, Pointer, Vector, VectorOp};
use crate::int::{Int, ceil_div, gcd};
use crate::plan::filter::AXES;

/// One dimension of the box, with its steps in elements.
#[derive(Clone, Debug)]
pub struct Dim {
    pub count: Int,
    pub from: Int,
    pub to: Int,
    /// The channels from one index to the next, which a [`Treatment`] needs to know.
    pub channels: i64,
}

/// What is moved, and how.
#[derive(Clone)]
pub struct Transfer<'a> {
    /// If it is absent, every element is `filler`.
    pub from: Option<Place>,
    pub filler: f32,
    pub to: Place,
    /// With the channel of the first element.
    pub treatment: Option<(Treatment<'a>, Int)>,
}

/// What is done to elements on their way, by channel.
#[derive(Clone, Copy)]
pub enum Treatment<'a> {
    /// They are sums, and go to the output through this.
    Finish(&'a Epilogue<'a>),
    /// They are integers, and lose the value in this table.
    Subtract(&'a Place),
}

impl Dim {
    pub fn new(count: impl Into<Int>, from: impl Into<Int>, to: impl Into<Int>) -> Dim {
        Dim { count: count.into(), from: from.into(), to: to.into(), channels: 0 }
    }
}

/// A view, from one of its channels on.
#[derive(Clone, Copy)]
pub struct FromChannel<'a> {
    pub view: &'a View,
    pub first: &'a Int,
}

impl View {
    pub fn starting_at<'a>(&'a self, channel: &'a Int) -> FromChannel<'a> {
        FromChannel { view: self, first: channel }
    }
}

/// Moves `channels` channels of a box of pixels.
pub fn move_pixels(
    m: &mut Machine,
    FromChannel { view: from, first: from_channel }: FromChannel,
    FromChannel { view: to, first: to_channel }: FromChannel,
    pixels: &[Int; AXES],
    channels: i64,
    treatment: Option<Treatment>,
) {
    // A run of channels must not cross the end of a block.
    let run_in = |view: &View, first: &Int| {
        view.strides.block.map(|block| gcd(block.channels, first.divisor()))
    };
    let run = run_in(from, from_channel).or(run_in(to, to_channel)).unwrap_or(channels);
    m.for_pieces(&channels.into(), &[run], |m, first, count| {
        let transfer = Transfer {
            filler: 0.0,
            from: Some(from.channel(&(from_channel + &first))),
            to: to.channel(&(to_channel + &first)),
            treatment: treatment.map(|treatment| match treatment {
                Treatment::Finish(_) => (treatment, to_channel + &first),
                Treatment::Subtract(_) => (treatment, from_channel + &first),
            }),
        };
        let axes = (0..AXES).map(|axis| {
            Dim::new(&pixels[axis], from.strides.axis_step(axis), to.strides.axis_step(axis))
        });
        let across = Dim {
            channels: 1,
            ..Dim::new(count, from.strides.channel_step(), to.strides.channel_step())
        };
        transfer.run(m, axes.chain([across]));
    });
}

pub fn clear(m: &mut Machine, place: &Place, elements: impl Into<Int>) {
    Transfer::zeros(place.clone()).run(m, [Dim::new(elements, 0, 1)]);
}

/// Zeroes the lanes past the last channel of a blocked tensor, in a box of its pixels.
pub fn clear_spare_lanes(m: &mut Machine, view: &View, pixels: &[Int; AXES], channels: i64) {
    if let Some(block) = view.strides.block.filter(|block| channels % block.channels != 0) {
        let axes = (0..AXES).map(|axis| Dim::new(&pixels[axis], 0, view.strides.axis_step(axis)));
        let spare = Dim::new(block.channels - channels % block.channels, 0, 1);
        Transfer::zeros(view.channel(&channels.into())).run(m, axes.chain([spare]));
    }
}

impl Transfer<'_> {
    pub fn copy(from: Place, to: Place) -> Self {
        Transfer { from: Some(from), filler: 0.0, to, treatment: None }
    }

    pub fn zeros(to: Place) -> Self {
        Transfer { from: None, filler: 0.0, to, treatment: None }
    }

    /// Moves the box with these dimensions, outermost first.
    pub fn run(&self, m: &mut Machine, dims: impl IntoIterator<Item = Dim>) {
        let mut dims = self.joined(dims);
        let mut take = |wanted: &dyn Fn(&Dim) -> bool| {
            dims.iter().rposition(wanted).map(|index| dims.remove(index))
        };
        let unit = Dim::new(1, 1, 1);
        let lane = take(&|dim| dim.to.known() == Some(1)).unwrap_or(unit.clone());
        let contiguous = self.from.is_none() || lane.from.known() == Some(1);
        let line = take(&|dim| !contiguous && dim.from.known() == Some(1))
            .or_else(|| take(&|_| true))
            .unwrap_or(unit);
        m.scope(|m| self.outer_loops(m, &dims, &line, &lane));
    }

    /// Drops dimensions of one element, and joins those that continue one another.
    fn joined(&self, dims: impl IntoIterator<Item = Dim>) -> Vec<Dim> {
        let mut joined: Vec<Dim> = Vec::new();
        for mut dim in dims.into_iter().filter(|dim| dim.count.known() != Some(1)) {
            if self.from.is_none() {
                dim.from = dim.to.clone();
            }
            dim.channels *= i64::from(self.treatment.is_some());
            if let (Some(outer), Some(count), 0) = (joined.last(), dim.count.known(), dim.channels)
                && outer.channels == 0
                && (&outer.from, &outer.to) == (&(&dim.from * count), &(&dim.to * count))
            {
                dim.count = &outer.count * count;
                joined.pop();
            }
            joined.push(dim);
        }
        joined
    }

    fn along(&self, dim: &Dim, index: &Int) -> Self {
        let channel = |first: &Int| first + index * dim.channels;
        Transfer {
            from: self.from.as_ref().map(|from| from.plus(index * &dim.from)),
            to: self.to.plus(index * &dim.to),
            treatment: self
                .treatment
                .as_ref()
                .map(|(treatment, first)| (*treatment, channel(first))),
            ..*self
        }
    }

    fn outer_loops(&self, m: &mut Machine, dims: &[Dim], line: &Dim, lane: &Dim) {
        if let Some((dim, inner)) = dims.split_first() {
            return m.for_range(0, &dim.count, |m, index| {
                self.along(dim, &index).outer_loops(m, inner, line, lane)
            });
        }
        let bound = Transfer {
            from: self.from.as_ref().map(|from| from.bound(m)),
            to: self.to.bound(m),
            treatment: self.treatment.clone(),
            ..*self
        };
        let (lanes, contiguous) = (m.lanes(), self.from.is_none() || lane.from.known() == Some(1));
        // A treatment needs registers of its own.
        let most = if self.treatment.is_none() { 8 } else { 4 };
        let vectors = lane.count.known().map_or(4, |count| ceil_div(count, lanes).min(most));
        let (lines, vectors) =
            if contiguous { ((most / vectors.max(1)).min(4), vectors.max(1)) } else { (4, 1) };
        let mut lane_sizes = vec![vectors * lanes, lanes, 4, 1];
        lane_sizes.dedup();
        let mut loops = [(line, &[lines, 1][..]), (lane, &lane_sizes[..])];
        // The inner loop runs along the caller's tensor, since the other side is in cache.
        let lines_inner = !contiguous && !matches!(self.treatment, Some((Treatment::Finish(_), _)));
        if lines_inner {
            loops.reverse();
        }
        let [(outer, outer_sizes), (inner, inner_sizes)] = loops;
        m.for_pieces(&outer.count, outer_sizes, |m, outer_start, outer_size| {
            m.for_pieces(&inner.count, inner_sizes, |m, inner_start, inner_size| {
                let (lines, elements) =
                    if lines_inner { (inner_size, outer_size) } else { (outer_size, inner_size) };
                bound
                    .along(outer, &outer_start)
                    .along(inner, &inner_start)
                    .block(m, line, lines, lane, elements);
            });
        });
    }

    fn block(&self, m: &mut Machine, line: &Dim, lines: i64, lane: &Dim, elements: i64) {
        let from = self.from.as_ref().map(|from| (m.pointer(&from.address()), from.format));
        let mut sums = Vec::new();
        for first in (0..elements).step_by(m.lanes() as usize) {
            let lanes = m.lanes().min(elements - first);
            let vectors = match &from {
                Some((from, format)) => {
                    read(m, from, *format, line, lines, lane, first..first + lanes)
                }
                None => (0..lines).map(|_| m.load(self.filler)).collect(),
            };
            sums.extend((0..).zip(vectors).map(|(index, vector): (i64, _)| Sum {
                vector,
                element: &line.to * index + first,
                channel: index * line.channels + first * lane.channels,
                lanes,
            }));
        }
        if let Some((treatment, channel)) = &self.treatment {
            let site = Site {
                element: self.to.element.clone(),
                channel: channel.clone(),
                across_channels: lane.channels != 0,
            };
            match treatment {
                Treatment::Finish(epilogue) => return epilogue.store(m, &site, &sums),
                Treatment::Subtract(table) => by_channel(m, &site, &sums, VectorOp::SubInt, table),
            }
        }
        let to = m.pointer(&self.to.address());
        for sum in sums {
            m.store_elements(
                to.at(sum.element * self.to.format.bytes()),
                &sum.vector,
                sum.lanes,
                self.to.format,
            );
        }
    }
}

/// A vector for each of `lines`, with the given elements along `lane`.
pub fn read(
    m: &mut Machine,
    from: &Pointer,
    format: Format,
    line: &Dim,
    lines: i64,
    lane: &Dim,
    elements: Range<i64>,
) -> Vec<Vector> {
    let places = |index: i64| -> Vec<_> {
        let offset = |element: i64| &line.from * index + &lane.from * element;
        elements.clone().map(|element| from.at(offset(element) * format.bytes())).collect()
    };
    let lanes = elements.end - elements.start;
    if lane.from.known() == Some(1) || lanes == 1 {
        return (0..lines).map(|index| m.load_elements(places(index)[0], lanes, format)).collect();
    }
    // The last lines of a known count are read together with some that came before.
    let overlaps = lines > 1 && line.count.known().is_some_and(|count| count > 4);
    if line.from.known() == Some(1) && (lines == 4 || overlaps) {
        return m
            .load_transposed(&places(lines - 4), format)
            .into_iter()
            .skip(4 - lines as usize)
            .collect();
    }
    (0..lines).map(|index| m.gather(&places(index), format)).collect()
}
