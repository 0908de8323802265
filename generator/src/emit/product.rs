//! The loops around a tile's products: over tiles, and unrolled over the steps of a reduction.

use super::machine::{Level, Machine};
use super::prefetch::Prefetcher;
use crate::backend::{Format, Load, Memory, Pointer, SumRows, Sums, Vector, VectorOp};
use crate::int::Int;
use crate::plan::cuts::{Pieces, even_pieces, open_pieces};

/// The vectors in the innermost body of a [`fold`].
const FOLDED_AT_ONCE: i64 = 16;

/// Narrow groups that share a vector.
#[derive(Clone, Copy)]
pub struct GroupLanes {
    pub groups: i64,
    /// The words of inputs, and the outputs, of each.
    pub inputs: i64,
    pub outputs: i64,
}

impl GroupLanes {
    /// Input `input` of each group, in all the lanes of its group.
    pub fn load(self, m: &Machine, at: Memory, format: Format, input: i64) -> Load {
        let GroupLanes { groups, inputs, outputs } = self;
        if inputs * outputs == 1 {
            return Load::elements(at, groups, format);
        }
        if groups == 1 {
            return Load::Broadcast(at.plus(input * 4));
        }
        let element = |lane: i64| ((lane / outputs).min(groups - 1) * inputs + input) as u32;
        Load::Spread(at, groups * inputs, (0..m.lanes()).map(element).collect())
    }
}

/// Stores whole vectors of sums in rows from an address, added to what is there if `earlier` is positive.
pub fn accumulate(m: &mut Machine, sums: Sums, address: &Int, row_bytes: i64, earlier: &Int) {
    let (pointer, width, lanes) = (m.pointer(address), sums.grid.vectors, m.lanes());
    let add = sums.grid.dot.addition();
    m.for_rows(sums, |m, SumRows { rows, vectors }| {
        let offset =
            |index: i64| (rows.start + index / width) * row_bytes + index % width * lanes * 4;
        let places = || (0..).zip(&vectors).map(|(index, sum)| (pointer.at(offset(index)), sum));
        m.when_positive(earlier, |m| places().for_each(|(at, sum)| m.update(add, sum, at)));
        places().for_each(|(at, sum)| m.store(at, sum, lanes));
    });
}

/// Combines the first `lanes` elements at every point of a loop nest from an address. `op` adds,
/// joins bits, or takes the least or the greatest of values that are not negative.
pub fn fold(
    m: &mut Machine,
    op: VectorOp,
    address: &Int,
    levels: impl IntoIterator<Item = Level<1>>,
    lanes: i64,
) -> Vector {
    let result = m.load(if op == VectorOp::Min { f32::INFINITY } else { 0.0 });
    let (from, nothing) = (m.pointer(address), Prefetcher::new(m, &[], 1));
    unrolled(m, levels, FOLDED_AT_ONCE, [&from], &nothing, &mut |m, [offset]| {
        if lanes == m.lanes() {
            return m.update(op, &result, from.at(offset));
        }
        let part = m.load_lanes(from.at(offset), lanes);
        m.update(op, &result, &part);
    });
    result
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
            return open_tiles(m, &total, &open_pieces(most), 0.into(), 0.into(), &mut body);
        };
        let (mut done, mut tiles) = (0, 0);
        for Pieces { size: rows, count } in
            (total > 0).then(|| even_pieces(total, most)).into_iter().flatten()
        {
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
    done: Int,
    tiles: Int,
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
        open_tiles(m, total, smaller, done, &tiles + count, body);
    });
}

/// Runs `step` at every point of a loop nest, with up to `unroll` of them in the innermost body.
/// `step` gets the bytes to add to each pointer. Returns how far the pointers have moved.
pub fn unrolled<const N: usize>(
    m: &mut Machine,
    levels: impl IntoIterator<Item = Level<N>>,
    unroll: i64,
    pointers: [&Pointer; N],
    ahead: &Prefetcher,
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
