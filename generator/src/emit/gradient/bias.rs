//! The bias gradient: the sum of `diff_dst` over its pixels.

use crate::emit::machine::{Level, Machine};
use crate::emit::schedule::Stage;
use crate::emit::sweep::{Partials, add_up, batches, for_boxes};
use crate::emit::transfer::{Dim, Place, Transfer, View, clear, move_pixels};
use crate::emit::{Body, aligned, extents, sequence, starts};
use crate::int::{Int, ceil_div};
use crate::plan::filter::AXES;
use crate::plan::gradient::BiasPass;
use crate::plan::sweep::Sweep;
use crate::plan::target::Target;
use crate::problem::Problem;

/// The index of `diff_bias` in `Args`.
const FIELD: usize = 3;

pub fn partials(sweep: &Sweep, first: Place, channels: i64) -> Partials {
    Partials { sweep: sweep.clone(), first, step: aligned(channels) }
}

/// Adds a box of channels-last pixels, from a view's first, to `sums`.
pub fn add_pixels(m: &mut Machine, view: &View, pixels: &[Int; AXES], sums: &Place, channels: i64) {
    m.remark("add up the bias gradient");
    let levels: Vec<_> = (0..AXES)
        .map(|axis| {
            Level::new(&pixels[axis], [view.strides.axes[axis] * view.start.format.bytes()])
        })
        .collect();
    add_up(m, &view.start, &levels, sums, channels);
}

pub fn total_stage(
    m: &mut Machine,
    problem: &Problem,
    partials: &Partials,
    channels: i64,
) -> Stage {
    m.stage("add the bias gradient's partitions", 1, 0.0, |m, _| {
        let total = partials.total(m, &0.into(), channels);
        Transfer::copy(total, Place::new(m.tensor(FIELD)).holding(problem.types.bias.into()))
            .run(m, [Dim::new(channels, 1, 1)]);
    })
}

/// Stages of its own, which may use any scratch.
pub fn pass(m: &mut Machine, problem: &Problem, plan: &BiasPass) -> Body {
    let (sweep, channels, block) = (&plan.pixels.sweep, plan.tensor.channels, plan.block_channels);
    let partials = partials(sweep, Place::new(m.shared()), channels);
    let (grid, local) = ([sweep.partitions, ceil_div(channels, block)], Place::new(m.local()));
    let band = (!plan.tensor.is_plain()).then(|| plan.pixels.band(block));
    let nanoseconds = Target::nanoseconds(plan.cycles) / sweep.planned_rounds as f64;
    let add = m.stage("bias gradient", grid[0] * grid[1], nanoseconds, |m, index| {
        let ([partition, index], tensor) = (m.unravel(&index, grid), View::of(m, &plan.tensor));
        m.with_block_size(&index, block, channels, |m, count| {
            let first = &index * block;
            let sums = partials.of(&partition).plus(&first);
            clear(m, &sums, count);
            let batches = batches(m, sweep, &partition);
            for_boxes(m, &plan.pixels, &batches, |m, ranges, _| {
                let (pixels, from) = (extents(&ranges), tensor.at(&starts(&ranges)));
                let mut view = View { start: from.channel(&first), strides: from.strides };
                if let Some(band) = band {
                    view = View { start: local.clone(), strides: band.strides() };
                    move_pixels(m, (&from, &first), (&view, &0.into()), (&pixels, count), None);
                }
                add_pixels(m, &view, &pixels, &sums, count);
            });
        });
    });
    let stages = vec![add, total_stage(m, problem, &partials, channels)];
    let local = band.map_or(0, |band| band.words());
    Body { sequences: vec![sequence(sweep.rounds(), stages)], shared: partials.elements(), local }
}
