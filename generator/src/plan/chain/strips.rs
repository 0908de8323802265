//! What each link of a part reads and holds, for strips of some size.

use std::ops::Range;

use kernelgen_runtime::internal::Strips;

use super::links::LinkPlan;
use crate::int::{ceil_div, gcd};
use crate::plan::method::Method;
use crate::plan::walk::Walk;

/// The most phases whose first inputs are looked at one by one.
const INSPECTED_PHASES: i64 = 64;
/// No line buffer is asked to hold more units, so that sums of them cannot overflow.
const MOST_UNITS: i64 = 1 << 50;

impl LinkPlan {
    /// How it moves along the axis of its strips, with room for one unit.
    pub(super) fn pace(&self, axis: usize, before: Option<&LinkPlan>) -> Strips {
        let walk = self.filter().walks[axis];
        // The outputs of a phase that are computed together, and the taps that they may read.
        let (cell, taps) = match self.method() {
            Some(Method::Direct(plan)) => (1, plan.read_taps(axis)),
            Some(Method::Winograd(plan, fallback)) => {
                let tiling = plan.axes[axis];
                let taps = tiling.pieces * tiling.transform.taps;
                (
                    tiling.cell_outputs(),
                    taps.max(fallback.as_ref().map_or(0, |it| it.read_taps(axis))),
                )
            }
            _ => (1, walk.phase_taps()),
        };
        // No two threads may write the same unit of a value that is stored whole.
        let stored = before.filter(|it| !it.writes_lines()).map_or(1, |it| it.own_strips().unit);
        let cell = cell * (stored / gcd(stored, cell * walk.input_step()));
        let (origins, along_batch) = (origins(&walk), axis == 0);
        let span = (cell - 1) * walk.input_step() + (taps - 1) * walk.tap_step();
        let axes = &self.problem.axes[usize::from(!along_batch)..];
        Strips {
            along_batch,
            unit: (cell * walk.output_step()).min(self.fixed_extent().unwrap_or(i64::MAX)),
            step: cell * walk.input_step(),
            reads: origins.start..origins.end + span,
            pixels: axes.iter().map(|axis| axis.output).product(),
            room: 1,
        }
    }

    fn own_strips(&self) -> &Strips {
        self.strips.as_ref().expect("a link that runs in strips")
    }

    fn is_along_batch(&self) -> bool {
        self.striping.is_some_and(|striping| striping.axis == 0)
    }

    /// The positions of its output, at the planned sizes.
    pub(super) fn extent(&self) -> i64 {
        if self.is_along_batch() { self.problem.batch } else { self.problem.axes[0].output }
    }

    /// The same, if no call can have more.
    fn fixed_extent(&self) -> Option<i64> {
        let problem = &self.problem;
        let is_open =
            if self.is_along_batch() { problem.dynamic_batch } else { problem.dynamic_length };
        (!is_open).then(|| self.extent())
    }

    /// The units of its output, at the planned sizes.
    pub(super) fn units(&self) -> i64 {
        ceil_div(self.extent(), self.own_strips().unit)
    }

    /// The most pixels that it has room for, and so computes at a time.
    pub fn most_pixels(&self) -> i64 {
        let Strips { unit, pixels, room, .. } = *self.own_strips();
        let positions = room.saturating_mul(unit).min(self.fixed_extent().unwrap_or(i64::MAX));
        positions.saturating_mul(pixels)
    }

    pub(super) fn pixel_bytes(&self) -> i64 {
        self.problem.out_channels * self.problem.types.dst.bytes()
    }

    /// Those of its line buffer, or 0.
    pub(super) fn line_bytes(&self) -> i64 {
        if self.writes_lines() { self.most_pixels().saturating_mul(self.pixel_bytes()) } else { 0 }
    }
}

/// The inputs on which the first tap of the first output can fall, over all phases.
fn origins(walk: &Walk) -> Range<i64> {
    if walk.phases() > INSPECTED_PHASES {
        let first = (walk.pad - walk.taps * walk.dilation).div_euclid(walk.stride);
        return first..ceil_div(walk.pad, walk.stride) + 1;
    }
    let origins = (0..walk.phases()).map(|phase| walk.phase(&phase.into()).origin.expect_known());
    origins.clone().min().unwrap_or(0)..origins.max().unwrap_or(0) + 1
}

/// Gives the last link of a part strips of this many units, and each other the room that these need.
pub fn size(part: &mut [LinkPlan], units: i64) {
    let mut reader: Option<Strips> = None;
    for link in part.iter_mut().rev() {
        let unit = link.own_strips().unit;
        let room = reader.map_or(units, |Strips { step, reads, room, .. }| {
            // How far into a unit the first position that is read can lie.
            let period = gcd(step, unit);
            let lead = unit - period + reads.start.rem_euclid(period);
            let span = (room - 1).saturating_mul(step).saturating_add(reads.end - reads.start);
            (span.saturating_add(lead) - 1) / unit + 1
        });
        let most = link.fixed_extent().map_or(MOST_UNITS, |extent| ceil_div(extent, unit));
        link.strips.as_mut().expect("a link that runs in strips").room = room.min(most);
        reader = link.strips.clone();
    }
}

/// The strips of a part in a call at the planned sizes.
pub fn count(part: &[LinkPlan]) -> i64 {
    let last = &part[part.len() - 1];
    let images = if last.is_along_batch() { 1 } else { last.problem.batch };
    images * ceil_div(last.units(), last.own_strips().room)
}

/// For each link of a part, the share of its work that a thread repeats when it starts in the
/// middle of an image.
pub fn repeated(part: &[LinkPlan]) -> Vec<f64> {
    let mut shares = vec![0.0; part.len()];
    // The units by which a link is ahead of its share of the strips so far.
    let mut lead = 0.0;
    for index in (0..part.len() - 1).rev() {
        let (link, reader) = (&part[index], &part[index + 1]);
        let ahead = lead * reader.own_strips().step as f64 + overlap(link, reader) as f64;
        lead = ahead / link.own_strips().unit as f64;
        let images = if link.is_along_batch() { 1 } else { link.problem.batch };
        shares[index] = (lead / link.units() as f64).min(1.0) / images as f64;
    }
    shares
}

/// The bytes that a thread moves to the front of its line buffers between two strips.
pub fn moved_bytes(part: &[LinkPlan]) -> f64 {
    let moved = |pair: &[LinkPlan]| {
        let pixels = overlap(&pair[0], &pair[1]) as f64 * pair[0].own_strips().pixels as f64;
        (pixels * pair[0].pixel_bytes() as f64).min(pair[0].line_bytes() as f64)
    };
    part.windows(2).map(moved).sum()
}

/// About the positions that a link computes for one unit of its reader, and the next reads too.
fn overlap(link: &LinkPlan, reader: &LinkPlan) -> i64 {
    let (unit, Strips { step, reads, .. }) = (link.own_strips().unit, reader.own_strips());
    (reads.end - reads.start - step + unit - gcd(*step, unit)).max(0)
}
