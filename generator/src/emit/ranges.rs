//! Boxes of pixels, and stride phases, as a running body knows them.

use std::ops::Range;

use super::machine::Machine;
use crate::int::Int;
use crate::plan::filter::AXES;
use crate::plan::walk::{Phase, Walk};

/// A range along each axis.
pub type Ranges = [Range<Int>; AXES];

pub fn starts(ranges: &Ranges) -> [Int; AXES] {
    ranges.each_ref().map(|range| range.start.clone())
}

pub fn extents(ranges: &Ranges) -> [Int; AXES] {
    ranges.each_ref().map(|range| &range.end - &range.start)
}

/// A phase, with its figures evaluated once.
pub fn bind_phase(m: &mut Machine, walk: &Walk, index: &Int) -> Phase {
    let Phase { first_output, outputs, origin, taps, first_tap } = walk.phase(index);
    let [first_output, outputs, origin, taps, first_tap] =
        [first_output, outputs, origin, taps, first_tap].map(|int| m.bind(int));
    Phase { first_output, outputs, origin, taps, first_tap }
}
