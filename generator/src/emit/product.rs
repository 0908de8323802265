//! The multiply-adds of every tile, and the unrolled loops around them.
//!
//! One step of a reduction holds a few vectors in registers and streams others past them. A dense
//! tile holds a row of weights and streams one input for each row; a depthwise tile holds several
//! taps and streams each input once; a weight gradient holds gradients and streams inputs.

use super::machine::{Binary, Level, Machine, Memory, Operand, Pointer, Vector};
use super::prefetch::Prefetcher;
use crate::int::Int;
use crate::plan::arithmetic::{Dot, Element};
use crate::plan::tile::{even_pieces, open_pieces};

/// The vectors in the innermost body of a [`fold`].
const FOLDED_AT_ONCE: i64 = 16;

/// How a factor gets into a vector.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Load {
    /// This many elements.
    Lanes(Memory, i64),
    /// This many narrow elements.
    Widened(Memory, i64, Element),
    Broadcast(Memory),
    /// The same without the word's upper half, which may be a NaN that a zero weight would pass on.
    LowerHalf(Memory),
    /// Two words, over and over.
    Pair(Memory),
    /// This many elements, with the index of the one for each lane.
    Spread(Memory, i64, Vec<u32>),
}

/// `sums[sum] += streamed × held`.
pub struct Product {
    pub sum: usize,
    pub streamed: Load,
    pub held: Load,
}

impl Load {
    /// Input `input` of each of `groups` groups of `inputs` channels, in all `outputs` lanes of its group.
    pub fn for_groups(
        m: &Machine,
        (at, format): (Memory, Element),
        groups: i64,
        (inputs, outputs): (i64, i64),
        input: i64,
    ) -> Load {
        if inputs * outputs == 1 {
            return Load::elements(at, groups, format);
        }
        if groups == 1 {
            return Load::Broadcast(at.plus(input * 4));
        }
        let element = |lane: i64| ((lane / outputs).min(groups - 1) * inputs + input) as u32;
        Load::Spread(at, groups * inputs, (0..m.lanes()).map(element).collect())
    }

    pub fn elements(at: Memory, count: i64, format: Element) -> Load {
        if format.bytes() == 4 { Load::Lanes(at, count) } else { Load::Widened(at, count, format) }
    }

    fn emit(&self, m: &mut Machine) -> Vector {
        match self {
            Load::Lanes(at, lanes) => m.load_lanes(*at, *lanes),
            Load::Widened(at, lanes, format) => m.load_elements(*at, *lanes, *format),
            Load::Broadcast(at) => m.load(Operand::Broadcast(*at)),
            Load::LowerHalf(at) => {
                let vector = m.load(Operand::Broadcast(*at));
                m.update(Binary::And, &vector, Operand::Bits(0xffff));
                vector
            }
            Load::Pair(at) => m.load_pair(*at),
            Load::Spread(at, count, pattern) => m.load_spread(*at, *count, pattern),
        }
    }

    fn operand(&self, m: &Machine) -> Option<Operand<'static>> {
        match *self {
            Load::Lanes(at, lanes) if lanes == m.lanes() => Some(Operand::Memory(at)),
            Load::Broadcast(at) => Some(Operand::Broadcast(at)),
            _ => None,
        }
    }
}

pub fn zeros(m: &mut Machine, count: i64) -> Vec<Vector> {
    (0..count).map(|_| m.load(0.0)).collect()
}

/// Stores whole vectors of sums at their offsets from an address, added to what is there if `earlier` is positive.
pub fn accumulate(
    m: &mut Machine,
    sums: &[Vector],
    (address, offset): (&Int, impl Fn(i64) -> i64),
    earlier: &Int,
) {
    let pointer = m.pointer(address);
    let places = || (0..).zip(sums).map(|(index, sum)| (pointer.at(offset(index)), sum));
    m.when_positive(earlier, |m| places().for_each(|(at, sum)| m.update(Binary::Add, sum, at)));
    places().for_each(|(at, sum)| m.store(at, sum, m.lanes()));
}

/// Combines the first `lanes` elements at every point of a loop nest from an address. `op` adds,
/// joins bits, or takes the least or the greatest of values that are not negative.
pub fn fold(
    m: &mut Machine,
    op: Binary,
    address: &Int,
    levels: impl IntoIterator<Item = Level<1>>,
    lanes: i64,
) -> Vector {
    let result = m.load(if op == Binary::Min { f32::INFINITY } else { 0.0 });
    let (from, nothing) = (m.pointer(address), Prefetcher::new(m, &[], 1));
    unrolled(m, levels, FOLDED_AT_ONCE, ([&from], &nothing), &mut |m, [offset]| {
        let load = Load::Lanes(from.at(offset), lanes);
        match load.operand(m) {
            Some(operand) => m.update(op, &result, operand),
            None => {
                let part = load.emit(m);
                m.update(op, &result, &part);
            }
        }
    });
    result
}

/// Emits one step. Each distinct factor is loaded once, the streamed ones in the order given.
pub fn multiply(m: &mut Machine, dot: Dot, sums: &[Vector], products: &[Product]) {
    let mut held: Vec<(&Load, Vector)> = Vec::new();
    let mut streamed: Vec<(&Load, Vec<(usize, usize)>)> = Vec::new();
    for product in products {
        let factor = held.iter().position(|known| *known.0 == product.held).unwrap_or_else(|| {
            held.push((&product.held, product.held.emit(m)));
            held.len() - 1
        });
        match streamed.iter_mut().rfind(|known| *known.0 == product.streamed) {
            Some(known) => known.1.push((product.sum, factor)),
            None => streamed.push((&product.streamed, vec![(product.sum, factor)])),
        }
    }
    for (load, uses) in streamed {
        let (&(last_sum, last_factor), earlier) = uses.split_last().expect("a use");
        if let (true, [], Some(operand)) =
            (m.fuses_dot(dot) && dot != Dot::ByteQuad, earlier, load.operand(m))
        {
            m.dot(dot, &sums[last_sum], &held[last_factor].1, operand);
            continue;
        }
        let vector = load.emit(m);
        for &(sum, factor) in earlier {
            m.dot(dot, &sums[sum], &vector, &held[factor].1);
        }
        match dot {
            Dot::Float => m.mul_add_last(&sums[last_sum], vector, &held[last_factor].1),
            _ => m.dot(dot, &sums[last_sum], &vector, &held[last_factor].1),
        }
    }
}

/// Covers `0..total` with tiles of nearly equal size, and gives `body` the first row, the rows and the index of each.
pub fn for_tiles(
    m: &mut Machine,
    total: &Int,
    most: i64,
    mut body: impl FnMut(&mut Machine, Int, i64, Int),
) {
    m.scope(|m| {
        let total = m.bind(total);
        let Some(total) = total.known() else {
            return open_tiles(m, &total, &open_pieces(most), Default::default(), &mut body);
        };
        let (mut done, mut tiles) = (0, 0);
        for (rows, count) in (total > 0).then(|| even_pieces(total, most)).into_iter().flatten() {
            m.for_range(0, count, |m, index| body(m, &index * rows + done, rows, index + tiles));
            (done, tiles) = (done + count * rows, tiles + count);
        }
    });
}

/// Covers what is left of an unknown total, after `done` rows in `tiles` tiles, with these falling sizes.
fn open_tiles(
    m: &mut Machine,
    total: &Int,
    sizes: &[i64],
    (done, tiles): (Int, Int),
    body: &mut dyn FnMut(&mut Machine, Int, i64, Int),
) {
    let Some((&rows, smaller)) = sizes.split_first() else { return };
    let left = m.bind(total - &done);
    m.when_positive(&left, |m| {
        let count = m.bind(match smaller.first() {
            // Just enough tiles have these rows for as many with one fewer to cover the rest.
            Some(&next) if next == rows - 1 => (&left - left.ceil_div(rows) * next).max(0),
            _ => left.floor_div(rows),
        });
        m.for_range(0, &count, |m, index| body(m, &done + &index * rows, rows, &tiles + index));
        let done = m.bind(&done + &count * rows);
        open_tiles(m, total, smaller, (done, &tiles + count), body);
    });
}

/// Runs `step` at every point of a loop nest, with up to `unroll` of them in the innermost body.
/// `step` gets the bytes to add to each pointer. Returns how far the pointers have moved.
pub fn unrolled<const N: usize>(
    m: &mut Machine,
    levels: impl IntoIterator<Item = Level<N>>,
    unroll: i64,
    (pointers, ahead): ([&Pointer; N], &Prefetcher),
    step: &mut dyn FnMut(&mut Machine, [i64; N]),
) -> [Int; N] {
    let mut levels = Level::simplify(levels);
    let mut offsets = vec![[0; N]];
    let mut split = None;
    while let Some(count) = levels.last().and_then(|level| level.count.known()) {
        let steps = levels.pop().expect("a level").steps;
        let room = unroll / offsets.len().max(1) as i64;
        if count > room {
            let factor = (room / 2 + 1..=room).rfind(|factor| count % factor == 0).unwrap_or(room);
            split = Some((count, factor, steps));
            break;
        }
        offsets = repeated(&offsets, count, steps);
    }
    let mut straight = |m: &mut Machine, offsets: &[[i64; N]]| {
        ahead.during(m, offsets.len(), |m, index| step(m, offsets[index]));
        [(); N].map(|()| Int::from(0))
    };
    m.nest(&levels, pointers, &mut |m| {
        let Some((count, factor, steps)) = split else { return straight(m, &offsets) };
        let turns = Level::new(count / factor, steps.map(|step| step.wrapping_mul(factor)));
        if count / factor == 1 {
            return straight(m, &repeated(&offsets, count, steps));
        }
        let moved =
            m.nest(&[turns], pointers, &mut |m| straight(m, &repeated(&offsets, factor, steps)));
        straight(m, &repeated(&offsets, count % factor, steps));
        moved
    })
}

fn repeated<const N: usize>(offsets: &[[i64; N]], count: i64, steps: [i64; N]) -> Vec<[i64; N]> {
    let moved = |turn: i64, offset: &[i64; N]| {
        std::array::from_fn(|i| offset[i].wrapping_add(steps[i].wrapping_mul(turn)))
    };
    (0..count).flat_map(|turn| offsets.iter().map(move |offset| moved(turn, offset))).collect()
}
