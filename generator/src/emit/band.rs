//! Fills a band from a tensor, with padding where the tensor ends.

use super::machine::{Level, Machine};
use super::place::{Place, View};
use super::tables::{ChannelTable, Tables};
use super::transfer::{Dim, Transfer, Treatment, move_pixels};
use crate::backend::Pointer;
use crate::int::Int;
use crate::plan::band::Band;
use crate::plan::filter::{AXES, ROW, Strides};
use crate::plan::walk::{Walk, inside};

/// The part of a tensor that goes into a band.
pub struct Fill<'a> {
    pub band: &'a Band,
    pub walks: &'a [Walk; AXES],
    pub tensor: &'a View,
    /// Where the first tap of the first output falls along each axis.
    pub origin: [Int; AXES],
    /// The outputs along each axis, up to those that the band has room for.
    pub outputs: [Int; AXES],
    pub first_channel: Int,
    pub channels: i64,
    pub tables: &'a Tables,
}

/// Inputs indexed by output and tap, from where the first tap of the first output falls.
#[derive(Clone)]
pub struct Window {
    pub start: Place,
    /// From one output to the next.
    pub strides: Strides,
    /// In bytes.
    pub output_steps: [i64; AXES],
    /// In bytes.
    pub tap_steps: [i64; AXES],
}

impl Window {
    pub fn in_place(view: &View, walks: &[Walk; AXES]) -> Window {
        Window::new(view, walks.map(|walk| walk.input_step()), walks.map(|walk| walk.tap_step()))
    }

    pub fn in_band(band: &Band, place: &Place) -> Window {
        let view = View { start: place.holding(band.format), strides: band.strides() };
        Window::new(
            &view,
            band.spans.map(|span| span.per_output),
            band.spans.map(|span| span.per_tap),
        )
    }

    /// The bytes from the first output to one along an axis.
    pub fn output_offset(&self, axis: usize, output: &Int) -> Int {
        match self.strides.is_stretched(axis) {
            true => output * (self.strides.axis_step(axis) * self.start.format.bytes()),
            false => output * self.output_steps[axis],
        }
    }

    fn new(view: &View, per_output: [i64; AXES], per_tap: [i64; AXES]) -> Window {
        let bytes = |steps| {
            view.every(steps).strides.axes.map(|step| step.wrapping_mul(view.start.format.bytes()))
        };
        Window {
            start: view.start.clone(),
            strides: view.every(per_output).strides,
            output_steps: bytes(per_output),
            tap_steps: bytes(per_tap),
        }
    }
}

impl Fill<'_> {
    pub fn run(&self, m: &mut Machine, to: &Place) {
        m.remark("fill the band");
        m.scope(|m| {
            self.axis(m, 0, &self.tensor.start, &to.holding(self.band.format), &Int::from(1))
        });
    }

    /// Gives `body` each pixel that [`Fill::run`] writes, and no other.
    pub fn for_pixels(
        &self,
        m: &mut Machine,
        to: &Place,
        body: &mut dyn FnMut(&mut Machine, &Pointer),
    ) {
        let (bytes, strides) = (self.band.format.bytes(), self.band.strides());
        m.scope(|m| {
            let mut levels = Vec::new();
            for (axis, span) in self.band.spans.iter().enumerate() {
                let step = strides.axes[axis] * bytes;
                levels.push(Level::new(span.copies, [span.length * step]));
                levels.push(Level::new(m.bind(self.length(axis)), [step]));
            }
            let pixel = m.pointer(&to.address());
            m.nest(&Level::simplify(levels), [&pixel], &mut |m| {
                body(m, &pixel);
                [0.into()]
            });
        });
    }

    /// The positions of each run along an axis.
    fn length(&self, axis: usize) -> Int {
        self.band.spans[axis].length_for(&self.outputs[axis])
    }

    /// `present` is positive if the position on the outer axes lies inside the tensor.
    fn axis(&self, m: &mut Machine, axis: usize, from: &Place, to: &Place, present: &Int) {
        let (span, walk) = (self.band.spans[axis], &self.walks[axis]);
        let (from_step, to_step) =
            (self.tensor.strides.axis_step(axis), self.band.strides().axes[axis]);
        let length = m.bind(self.length(axis));
        m.for_range(0, span.copies, |m, copy| {
            let first = m.bind(&self.origin[axis] + &copy * walk.tap_step());
            let to = to.plus(copy * (span.length * to_step));
            if axis == ROW {
                return self.row(m, from, &first, &length, &to, present);
            }
            m.for_range(0, &length, |m, index| {
                let position = &first + &index * span.step;
                let room = walk.input_count() - &position;
                let present = if walk.is_pointwise() && axis == 0 {
                    present.clone()
                } else {
                    m.bind(present.min(&position + 1).min(room))
                };
                self.axis(
                    m,
                    axis + 1,
                    &from.plus(position * from_step),
                    &to.plus(index * to_step),
                    &present,
                );
            });
        });
    }

    fn row(
        &self,
        m: &mut Machine,
        from: &Place,
        first: &Int,
        length: &Int,
        to: &Place,
        present: &Int,
    ) {
        let (span, strides) = (self.band.spans[ROW], self.band.strides());
        let valid = inside(first, span.step, length, self.walks[ROW].input_count());
        let start = m.bind(valid.start);
        let count = m.bind((valid.end - &start).min(present.max(0).min(1) * span.length));
        let (from, to) = (from.bound(m), to.bound(m));
        let end = &start + &count;
        for (first, pixels) in [(0.into(), start.clone()), (end.clone(), length - &end)] {
            let dims = [Dim::new(&pixels, 0, self.band.pitch), Dim::new(self.channels, 1, 1)];
            let zeros = self
                .tables
                .get(ChannelTable::InputZero)
                .map(|zeros| zeros.plus(&self.first_channel));
            m.when_positive(&pixels, |m| {
                Transfer {
                    from: zeros,
                    filler: self.tables.padding,
                    ..Transfer::zeros(to.plus(first * self.band.pitch))
                }
                .run(m, dims)
            });
        }
        let offsets = self.tables.get(ChannelTable::InputOffset);
        let on_row = |value: Int, elsewhere: i64| {
            std::array::from_fn(|axis| if axis == ROW { value.clone() } else { elsewhere.into() })
        };
        let from = View { start: from, strides: self.tensor.strides }
            .at(&on_row(first + &start * span.step, 0));
        let to = View { start: to, strides }.at(&on_row(start, 0));
        let from = from.every([span.step; AXES]);
        move_pixels(
            m,
            from.starting_at(&self.first_channel),
            to.starting_at(&0.into()),
            &on_row(count, 1),
            self.channels,
            offsets.as_ref().map(Treatment::Subtract),
        );
    }
}
