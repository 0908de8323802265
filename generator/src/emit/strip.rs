//! The one stage of a link that runs a strip at a time: its method, on a box of outputs.

use std::mem::offset_of;

use kernelgen_runtime::internal::Strip;

use super::bindings::Bindings;
use super::machine::{Machine, TaskMemory};
use super::place::{Place, View};
use super::ranges::{Ranges, extents, starts};
use super::schedule::{Stages, aligned, sequence};
use super::transfer::move_pixels;
use super::{direct, winograd};
use crate::int::{Int, ceil_div};
use crate::plan::Method;
use crate::plan::chain::LinkPlan;
use crate::plan::filter::{Filter, Strides};

pub fn stages(m: &mut Machine, link: &LinkPlan, bindings: &Bindings) -> Stages {
    let (plan, mut local) = (link.plan(), 0);
    let stage = m.stage("a strip", 1, m.nanoseconds(plan.cycles()), |m, _| {
        let pixels = [offset_of!(Strip, first), offset_of!(Strip, end)]
            .map(|offset| m.bind((TaskMemory::new().shared + offset as i64).load()));
        let (bindings, copies) = with_operands_like_output(m, link, bindings, &pixels);
        let mut outputs = output_box(m, plan.filter(), &pixels);
        for (range, walk) in outputs.iter_mut().zip(&plan.filter().walks) {
            let step = walk.output_step();
            *range = m.bind(range.start.floor_div(step))..m.bind(range.end.ceil_div(step));
        }
        local = copies
            + match &plan.method {
                Method::Direct(plan) => direct::strip(m, plan, &bindings, &outputs),
                Method::Winograd(plan, fallback) => {
                    winograd::filter_strip(m, plan, fallback.as_ref(), &bindings, &outputs)
                }
                _ => unreachable!("no other method is planned for strips"),
            };
    });
    Stages { sequences: vec![sequence(1, vec![stage])], shared: 0, local }
}

/// The outputs along each axis of a filter, from a strip's first pixel to its end.
fn output_box(m: &mut Machine, filter: &Filter, [first, end]: &[Int; 2]) -> Ranges {
    let counts = filter.walks.map(|walk| walk.output_count());
    let (first, last) = (m.unravel(first, counts.clone()), m.unravel(&(end - 1), counts.clone()));
    std::array::from_fn(|axis| match filter.striping {
        Some(striping) if axis > striping.axis && !filter.has_cut_row() => {
            0.into()..counts[axis].clone()
        }
        _ => first[axis].clone()..&last[axis] + 1,
    })
}

/// An operand is read at the offsets of the output, so one in another layout is first copied into
/// scratch. Also returns the elements of scratch that this takes.
fn with_operands_like_output<'a>(
    m: &mut Machine,
    link: &LinkPlan,
    bindings: &Bindings<'a>,
    pixels: &[Int; 2],
) -> (Bindings<'a>, i64) {
    if link.given.dst_layout == link.problem.dst_layout {
        return (bindings.clone(), 0);
    }
    let (given, channels, mut used) = (Filter::new(&link.given), link.given.out_channels, 0);
    let lines = Strides::channels_last(given.walks.map(|walk| walk.outputs), channels);
    let epilogue = bindings.epilogue.with_element_operands(|operand| {
        let copy = bindings.local.plus(used).holding(operand.format);
        used += aligned(ceil_div(link.most_pixels() * channels * operand.format.bytes(), 4));
        m.remark("copy an operand");
        m.scope(|m| {
            let outputs = output_box(m, &given, pixels);
            let from = View { start: operand.fetched(m), strides: given.output.strides };
            let (from, to) =
                (from.at(&starts(&outputs)), View { start: copy.clone(), strides: lines });
            let (first, extents) = (Int::from(0), extents(&outputs));
            move_pixels(
                m,
                from.starting_at(&first),
                to.starting_at(&first),
                &extents,
                channels,
                None,
            );
        });
        Place::holding(&copy.plus(&pixels[0] * -channels), operand.format)
    });
    (Bindings { epilogue, local: bindings.local.plus(used), ..bindings.clone() }, used)
}
