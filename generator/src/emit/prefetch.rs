//! Asks for memory that is needed next, a little in each step of the arithmetic.
//!
//! Every loop around a tile divides a [`Share`] among its turns, so that the requests are spread
//! evenly over the work and memory is fetched while the multipliers are busy.

use super::machine::Machine;
use crate::backend::{Cache, Pointer};
use crate::int::{Int, ceil_div};
use crate::plan::ahead::Region;
use crate::plan::target::LINE_BYTES;

/// The most lines that are asked for together before a reduction, and not during it.
const BURST: i64 = 12;
/// The most lines that one step asks for. A share that needs more is left to the hardware.
const STEP_LINES: i64 = 8;
const STEP_ROWS: i64 = 4;
/// The pointer registers that a reduction can spare.
const STREAMS: usize = 3;

#[derive(Clone)]
pub struct Share {
    pub address: Int,
    pub region: Region,
}

/// The shares that a reduction is working through.
pub struct Prefetcher(Vec<(Pointer, Region)>);

impl Share {
    pub fn new(address: Int, bytes: i64) -> Share {
        Share { address, region: Region::flat(bytes) }
    }
}

/// Part `index` of `parts` of each share.
pub fn divide(shares: &[Share], index: &Int, parts: i64) -> Vec<Share> {
    let part = |share: &Share| {
        let mut region = share.region;
        let step = if region.rows >= parts {
            region.rows = ceil_div(region.rows, parts);
            region.rows.wrapping_mul(region.row_step)
        } else {
            region.bytes = ceil_div(region.bytes, parts);
            region.bytes
        };
        Share { address: &share.address + index * step, region }
    };
    shares.iter().map(part).collect()
}

/// Evaluates the addresses once.
pub fn bind(m: &mut Machine, shares: &[Share]) -> Vec<Share> {
    shares.iter().map(|share| Share { address: m.bind(&share.address), ..*share }).collect()
}

/// Asks at once for those shares that are small.
fn burst(m: &mut Machine, shares: &[Share]) {
    for Share { address, region } in shares.iter().filter(|share| is_small(&share.region)) {
        let pointer = m.pointer(address);
        (0..region.bytes)
            .step_by(LINE_BYTES as usize)
            .for_each(|line| ask(m, &pointer, region, line));
    }
}

/// Many rows cannot be spread over a loop, so they may take a longer burst.
fn is_small(region: &Region) -> bool {
    lines(region) <= if region.rows > STEP_ROWS { 3 * BURST } else { BURST }
}

fn lines(region: &Region) -> i64 {
    region.rows.saturating_mul(ceil_div(region.bytes, LINE_BYTES))
}

impl Prefetcher {
    /// For a reduction of about this many steps.
    pub fn new(m: &mut Machine, shares: &[Share], steps: i64) -> Prefetcher {
        burst(m, shares);
        let large = shares.iter().filter(|share| !is_small(&share.region));
        let steps = large.map(|Share { address, region }| {
            (address, Region { bytes: ceil_div(region.bytes, steps.max(1)), ..*region })
        });
        let streams = steps
            .filter(|(_, step)| step.rows <= STEP_ROWS && lines(step) <= STEP_LINES)
            .take(STREAMS);
        Prefetcher(streams.map(|(address, step)| (m.pointer(address), step)).collect())
    }

    /// Emits `steps` steps of the reduction, with their requests among them.
    pub fn during(&self, m: &mut Machine, steps: usize, mut step: impl FnMut(&mut Machine, usize)) {
        for index in 0..steps {
            for (pointer, region) in &self.0 {
                let [first, end] =
                    [index, index + 1].map(|done| ceil_div(done as i64 * region.bytes, LINE_BYTES));
                (first..end).for_each(|line| ask(m, pointer, region, line * LINE_BYTES));
            }
            step(m, index);
        }
        for (pointer, region) in &self.0 {
            m.advance(pointer, &(steps as i64 * region.bytes).into());
        }
    }
}

fn ask(m: &mut Machine, pointer: &Pointer, region: &Region, offset: i64) {
    (0..region.rows).for_each(|row| {
        m.prefetch(pointer.at(row.wrapping_mul(region.row_step)).plus(offset), Cache::Second)
    });
}
