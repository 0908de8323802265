//! Sums of powers over a tensor's pixels, which tell how a weight gradient's terms are spread.
//!
//! A border pixel leaks in proportion to the values of the other tensor beside it, and the promise
//! follows that tensor's mean square. By the Cauchy–Schwarz inequality, the energy of those products
//! is about at most √(Σ border⁴) × √(Σ other⁴), wherever the large values lie.

use crate::backend::{Argument, Vector, VectorFn, VectorOp};
use crate::emit::machine::{EmittedStage, Level, Machine};
use crate::emit::place::{Place, View};
use crate::emit::ranges::{Ranges, starts};
use crate::int::{Int, ceil_div};
use crate::plan::filter::AXES;

/// The channels that share a verdict. It is a multiple of every layout's block.
pub const BLOCK: i64 = 16;
/// Squares are multiplied by this before they are squared again. It centres the range of f32 on
/// the sizes that gradients have.
const SQUARE_SCALE: f32 = 1048576.0;

/// The vectors of channels in a task.
const TASK_VECTORS: i64 = 4;
/// The parts into which the longest axis is cut, so that threads can share a few channels.
const PARTS: i64 = 8;
/// Those of each task: its greatest sum of fourth powers, its sum of all squares, and the first extent as a word.
const RESULT_ELEMENTS: i64 = 4;

/// The spread of one tensor.
pub struct Spread {
    pub view: View,
    pub channels: i64,
    /// The channels of a task.
    pub block: i64,
    /// The pixels along each axis. Only the first may be unknown.
    pub extents: [Int; AXES],
    pub results: Place,
}

impl Spread {
    pub fn new(
        view: View,
        channels: i64,
        lanes: i64,
        extents: [Int; AXES],
        results: Place,
    ) -> Spread {
        Spread { view, channels, block: TASK_VECTORS * lanes, extents, results }
    }

    fn blocks(&self) -> i64 {
        ceil_div(self.channels, self.block)
    }

    /// Those of its results.
    pub fn elements(&self) -> i64 {
        RESULT_ELEMENTS * PARTS * self.blocks()
    }

    pub fn stage(&self, m: &mut Machine, nanoseconds: f64) -> EmittedStage {
        let longest =
            (0..AXES).rev().max_by_key(|&axis| self.extents[axis].known().map(|it| it.min(PARTS)));
        let axis = longest.expect("an axis");
        m.stage("measure the spread", PARTS * self.blocks(), nanoseconds, |m, index| {
            let [part, block] = m.unravel(&index, [PARTS, self.blocks()]);
            let mut pixels = self.extents.clone().map(|extent| 0.into()..extent);
            let size = ceil_div(self.extents[axis].expect_known(), PARTS);
            pixels[axis] = m.block(&part, PARTS, size, &self.extents[axis]);
            let mut view = self.view.fetched(m);
            view.start = view.channel(&(&block * self.block)).bound(m);
            let results = self.results.plus(&index * RESULT_ELEMENTS);
            m.store_word(&results.plus(2).address(), &self.extents[0].min(i64::from(i32::MAX)));
            m.with_block_size(&block, self.block, self.channels, |m, channels| {
                let [fourth, second] = [(); 2].map(|()| m.zeros(ceil_div(channels, m.lanes())));
                for_values(m, &view, &pixels, channels, |m, vector, x| {
                    m.mul_add(&second[vector], &x, &x);
                    add_fourth_power(m, &fourth[vector], x);
                });
                let at = m.pointer(&results.address());
                for (offset, op, vectors) in
                    [(0, VectorOp::Max, fourth), (4, VectorOp::Add, second)]
                {
                    let all = vectors.into_iter().reduce(|all, next| {
                        m.update(op, &all, &next);
                        all
                    });
                    let all = m.fold_lanes(op, Vec::from_iter(all));
                    m.store(at.at(offset), &all, 1);
                }
            });
        })
    }

    /// The tensor's mean square over at least the greatest √(Σ x⁴) of a channel, in units that suit
    /// [`add_fourth_power`] for the other tensor. It is 0 if the sums overflowed.
    pub fn evenness(&self, m: &mut Machine) -> Vector {
        let [fourth, second] = [(); 2].map(|()| m.load(0.0));
        let at = m.pointer(&self.results.address());
        let pixels = m.load(Argument::Broadcast(at.at(8)));
        let blocks = [Level::new(self.blocks(), [RESULT_ELEMENTS * 4])];
        m.nest(&[Level::new(PARTS, [self.blocks() * RESULT_ELEMENTS * 4])], [&at], &mut |m| {
            let most = m.load(0.0);
            let moved = m.nest(&blocks, [&at], &mut |m| {
                m.update(VectorOp::Max, &most, Argument::Broadcast(at.at(0)));
                m.update(VectorOp::Add, &second, Argument::Broadcast(at.at(4)));
                [0.into()]
            });
            m.update(VectorOp::Add, &fourth, &most);
            moved
        });
        m.unary(VectorFn::FromInt, &pixels, &pixels);
        let image: i64 = self.extents[1..].iter().map(Int::expect_known).product();
        m.update(VectorOp::Mul, &pixels, image as f32);
        // Each fourth power may have lost this much to underflow.
        m.mul_add(&fourth, &pixels, f32::MIN_POSITIVE);
        m.unary(VectorFn::Sqrt, &fourth, &fourth);
        m.update(VectorOp::Div, &second, &pixels);
        m.update(VectorOp::Div, &second, &fourth);
        m.update(VectorOp::Mul, &second, SQUARE_SCALE * SQUARE_SCALE / self.channels as f32);
        m.update(VectorOp::Max, &second, 0.0);
        second
    }
}

/// In scaled units.
pub fn add_fourth_power(m: &mut Machine, sum: &Vector, x: Vector) {
    m.update(VectorOp::Mul, &x, &x);
    m.update(VectorOp::Mul, &x, SQUARE_SCALE);
    m.mul_add(sum, &x, &x);
}

/// Gives `visit` each vector of the first `channels` in a box of pixels, with its index in the pixel.
pub fn for_values(
    m: &mut Machine,
    view: &View,
    pixels: &Ranges,
    channels: i64,
    mut visit: impl FnMut(&mut Machine, usize, Vector),
) {
    m.scope(|m| {
        let (format, lanes, strides) = (view.start.format, m.lanes(), &view.strides);
        let levels: Vec<_> = (0..AXES)
            .map(|axis| {
                let count = m.bind(&pixels[axis].end - &pixels[axis].start);
                Level::new(count, [strides.axes[axis].wrapping_mul(format.bytes())])
            })
            .collect();
        let pixel = m.pointer(&view.at(&starts(pixels)).start.address());
        m.nest(&levels, [&pixel], &mut |m| {
            for (vector, first) in (0..channels).step_by(lanes as usize).enumerate() {
                let offsets = (first..channels.min(first + lanes))
                    .map(|channel| strides.known_channel_offset(channel));
                let elements: Vec<_> =
                    offsets.map(|offset| pixel.at(offset * format.bytes())).collect();
                let x = match strides.holds_vectors(lanes, BLOCK, None) {
                    true => m.load_elements(elements[0], elements.len() as i64, format),
                    false => m.gather(&elements, format),
                };
                visit(m, vector, x);
            }
            [0.into()]
        });
    });
}
