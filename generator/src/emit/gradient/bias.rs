//! The bias gradient: the sum of `diff_dst` over its pixels.

use crate::emit::bindings::Bindings;
use crate::emit::machine::{EmittedStage, Level, Machine};
use crate::emit::place::{Place, View};
use crate::emit::ranges::{extents, starts};
use crate::emit::schedule::{Stages, aligned, sequence};
use crate::emit::sweep::{Partials, add_up, batches, for_boxes};
use crate::emit::transfer::{Dim, Transfer, clear, move_pixels};
use crate::int::{Int, ceil_div};
use crate::plan::filter::AXES;
use crate::plan::gradient::BiasPass;
use crate::plan::sweep::Sweep;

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
    partials: &Partials,
    result: &Place,
    channels: i64,
) -> EmittedStage {
    m.stage("add the bias gradient's partitions", 1, 0.0, |m, _| {
        let total = partials.total(m, &0.into(), channels);
        Transfer::copy(total, result.fetched(m)).run(m, [Dim::new(channels, 1, 1)]);
    })
}

/// Stages of its own, which may use any scratch.
pub fn stages(m: &mut Machine, plan: &BiasPass, bindings: &Bindings, result: &Place) -> Stages {
    let (sweep, channels, block) = (&plan.pixels.sweep, plan.tensor.channels, plan.block_channels);
    let partials = partials(sweep, bindings.shared.clone(), channels);
    let (grid, local) = ([sweep.partitions, ceil_div(channels, block)], &bindings.local);
    let band = (!plan.tensor.is_plain()).then(|| plan.pixels.band(block));
    let nanoseconds = m.nanoseconds(plan.cycles) / sweep.planned_rounds as f64;
    let add = m.stage("bias gradient", grid[0] * grid[1], nanoseconds, |m, index| {
        let ([partition, index], tensor) =
            (m.unravel(&index, grid), bindings.side(plan.is_output).fetched(m));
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
                    move_pixels(
                        m,
                        from.starting_at(&first),
                        view.starting_at(&0.into()),
                        &pixels,
                        count,
                        None,
                    );
                }
                add_pixels(m, &view, &pixels, &sums, count);
            });
        });
    });
    let stages = vec![add, total_stage(m, &partials, result, channels)];
    let local = band.map_or(0, |band| band.words());
    Stages { sequences: vec![sequence(sweep.rounds(), stages)], shared: partials.elements(), local }
}
