//! Takes weights to the interpolation points when they are packed, and their gradients back.

use super::audit::Audit;
use super::gains::Gains;
use super::sheet::Sheet;
use crate::backend::{Argument, Cache, Memory, Shift, Vector, VectorOp};
use crate::emit::bindings::Bindings;
use crate::emit::linear::{LinearMap, Numbers};
use crate::emit::machine::{EmittedStage, Machine};
use crate::emit::panels;
use crate::emit::place::Place;
use crate::emit::schedule::aligned;
use crate::emit::sweep::Partials;
use crate::emit::transfer::{Dim, Transfer};
use crate::int::{Int, ceil_div};
use crate::plan::direct::Direct;
use crate::plan::filter::{AXES, Filter, ROW, dense_strides};
use crate::plan::transform::{Matrix, transposed};
use crate::plan::winograd::Winograd;

/// The input channels whose gradients are transformed back before they are unpacked together.
const UNPACKED_INPUTS: i64 = 16;

fn matrices(plan: &Winograd) -> [Matrix; 2] {
    plan.transforms().map(|transform| transform.filter_matrix())
}

/// Where a panel of the first point lies in a sheet's weights.
fn panel_offset(m: &mut Machine, plan: &Winograd, panel: &Int) -> Int {
    let [block, index] = m.unravel(panel, [plan.panels.blocks(), plan.panels.per_block]);
    m.bind(block * (plan.points() * plan.weight_point_step()) + index * plan.panels.steps().panel)
}

/// Loops over the pieces of the filter, and gives `body` the first tap of each and its first row of depth.
fn for_filter_pieces(
    m: &mut Machine,
    plan: &Winograd,
    body: impl FnOnce(&mut Machine, [Int; AXES], Int),
) {
    let pieces = plan.axes.map(|axis| axis.pieces);
    m.for_range(0, plan.pieces(), |m, piece| {
        let at = m.unravel(&piece, pieces);
        body(
            m,
            std::array::from_fn(|axis| plan.axes[axis].first_tap(&at[axis])),
            piece * plan.input_words(),
        );
    });
}

/// The packed weights of a pass that applies the filter.
pub struct PackedWeights<'a> {
    plan: &'a Winograd,
    pub transformed: Place,
    /// If there is a fallback.
    pub guard: Option<GuardWeights<'a>>,
    /// The size of it all.
    pub words: i64,
}

/// What the screen and the fallback read.
pub struct GuardWeights<'a> {
    pub fallback: &'a Direct,
    /// Its panels.
    pub plain: Place,
    pub gains: Gains,
}

impl<'a> PackedWeights<'a> {
    pub fn new(plan: &'a Winograd, fallback: Option<&'a Direct>, start: &Place) -> Self {
        let mut words = 0;
        let mut take = |size: i64| {
            words += aligned(size);
            start.plus(words - aligned(size))
        };
        let transformed = take(plan.sheets() * plan.sheet_weights());
        let guard = fallback.map(|fallback| GuardWeights {
            fallback,
            plain: take(fallback.panels.elements()),
            gains: Gains::new(plan, &take(Gains::elements(plan))),
        });
        PackedWeights { plan, transformed, guard, words }
    }

    /// Integer weights lose their output channel's entry in `offsets`.
    pub fn fill(&self, m: &mut Machine, weights: &Place, offsets: Option<&Place>) {
        let gains = self.guard.as_ref().map(|guard| &guard.gains);
        gains.inspect(|gains| gains.reset(m));
        transform(m, self.plan, [weights, &self.transformed], offsets, gains);
        if let Some(GuardWeights { fallback, plain, gains }) = &self.guard {
            gains.finish(m, self.plan);
            panels::pack(m, &fallback.filter, &fallback.panels, weights, plain, None);
        }
    }
}

/// One tap of the input channels of a word, for `outputs` output channels.
fn gather_word(
    m: &mut Machine,
    plan: &Winograd,
    first: Memory,
    outputs: i64,
    offsets: Option<&Vector>,
) -> Vector {
    let weights = plan.filter.weights;
    let mut channel = |input: i64| {
        let element = |output: i64| output * weights.output + input * weights.input;
        let elements = (0..outputs).map(|it| first.plus(element(it) * weights.format.bytes()));
        let value = m.gather(&Vec::from_iter(elements), weights.format);
        offsets.inspect(|&offsets| m.update(VectorOp::SubInt, &value, offsets));
        value
    };
    let word = channel(0);
    if plan.is_exact() {
        let upper = channel(1);
        m.shift(Shift::Left, &upper, &upper, 16);
        m.update(VectorOp::And, &word, Argument::Bits(0xffff));
        m.update(VectorOp::Or, &word, &upper);
    }
    word
}

/// Takes the weights to the points, and notes their energies in any `gains`.
fn transform(
    m: &mut Machine,
    plan: &Winograd,
    [plain, packed]: [&Place; 2],
    offsets: Option<&Place>,
    gains: Option<&Gains>,
) {
    let Winograd { filter, panels, .. } = plan;
    let (lanes, weights, points) = (m.lanes(), filter.weights, plan.axes[ROW].transform.points());
    let tap_steps: [i64; AXES] =
        std::array::from_fn(|axis| filter.walks[axis].filter_step() * filter.tap_strides()[axis]);
    let map = LinearMap::new(
        m,
        matrices(plan),
        Numbers::factors_of(plan.dot()),
        2 + i64::from(plan.is_exact()),
    );
    let vector = |m: &mut Machine,
                  sheet: &Sheet,
                  taps: &[Int; AXES],
                  places: [Place; 2],
                  channel: Int,
                  outputs: i64| {
        let [from, to] = places.map(|place| m.pointer(&place.address()));
        let energy = gains.map(|_| m.load(0.0));
        let offsets = offsets.map(|table| {
            let entry = m.pointer(&table.plus(channel).address());
            m.load(entry.at(0))
        });
        let gather = |m: &mut Machine, i: i64, j: i64| {
            let within = [0, 0, i * plan.axes[ROW - 1].spacing, j * plan.axes[ROW].spacing];
            let tap = within[ROW - 1] * tap_steps[ROW - 1] + within[ROW] * tap_steps[ROW];
            let first = from.at(tap * weights.format.bytes());
            let gather = |m: &mut Machine| gather_word(m, plan, first, outputs, offsets.as_ref());
            let left = (0..AXES).map(|axis| &sheet.phases[axis].taps - &taps[axis] - within[axis]);
            let present = left
                .filter(|left| left.known().is_none_or(|left| left <= 0))
                .reduce(|a, b| a.min(b));
            let Some(present) = present else { return gather(m) };
            let value = m.load(0.0);
            m.when_positive(&present, |m| {
                let gathered = gather(m);
                m.set(&value, &gathered);
            });
            value
        };
        let load = |m: &mut Machine, i: i64, j: i64| {
            let x = gather(m, i, j);
            energy.iter().for_each(|energy| m.mul_add(energy, &x, &x));
            x
        };
        map.apply(m, load, |m, i, j, x| {
            m.store(to.at((i * points + j) * plan.weight_point_step() * 4), &x, lanes)
        });
        energy
    };
    m.for_range(0, plan.sheets(), |m, index| {
        let sheet = Sheet::new(m, plan, &index);
        for_filter_pieces(m, plan, |m, taps, depth| {
            let first_tap = |axis: usize| {
                &sheet.phases[axis].first_tap * filter.tap_strides()[axis]
                    + &taps[axis] * tap_steps[axis]
            };
            let plain = plain
                .plus(&sheet.group * weights.group + (0..AXES).map(first_tap).sum::<Int>())
                .bound(m);
            m.for_pieces(&filter.outputs.into(), &[panels.outputs()], |m, first, outputs| {
                let offset = panel_offset(m, plan, &first.floor_div(panels.outputs()));
                let packed = packed
                    .plus(&index * plan.sheet_weights() + offset + &depth * panels.steps().input)
                    .bound(m);
                m.for_range(0, plan.input_words(), |m, input| {
                    m.for_pieces(&outputs.into(), &[lanes], |m, output, count| {
                        let from = plain.plus(
                            &input * (weights.input * plan.dot().channels())
                                + (&first + &output) * weights.output,
                        );
                        let to = packed.plus(&input * panels.steps().input + &output);
                        let channel = &sheet.group * filter.outputs + &first + &output;
                        let energies = vector(m, &sheet, &taps, [from, to], channel, count);
                        if let Some((gains, energies)) = gains.zip(energies) {
                            gains.note(m, &index, &input, energies);
                        }
                    });
                });
            });
        });
    });
}

/// The tasks of [`unpack`], by group, panel and block of input channels.
pub fn unpack_grid(plan: &Winograd) -> [i64; 3] {
    [plan.filter.groups, plan.panels.count(), ceil_div(plan.filter.inputs, UNPACKED_INPUTS)]
}

/// The bits of each gradient less itself, joined, for a box of output and input channels. Only finite ones give zeros.
fn differences(
    m: &mut Machine,
    filter: &Filter,
    plain: &Place,
    outputs: i64,
    inputs: i64,
) -> Vector {
    let (bits, lanes, format) = (m.load(0.0), m.lanes(), plain.format);
    m.for_range(0, outputs, |m, output| {
        m.for_pieces(&(inputs * filter.taps()).into(), &[8 * lanes], |m, first, count| {
            let from = m.pointer(&plain.plus(&output * filter.weights.output + first).address());
            for at in (0..count).step_by(lanes as usize) {
                let x =
                    m.load_elements(from.at(at * format.bytes()), lanes.min(count - at), format);
                m.update(VectorOp::Sub, &x, &x);
                m.update(VectorOp::Or, &bits, &x);
            }
        });
    });
    bits
}

/// The stage that adds a gradient's partitions and writes `diff_weights`, with the scratch that a thread needs for it.
pub fn unpack(
    m: &mut Machine,
    plan: &Winograd,
    bindings: &Bindings,
    partials: &Partials,
    audit: &Audit,
) -> (EmittedStage, i64) {
    let Winograd { filter, panels, .. } = plan;
    let (lanes, weights, steps) = (m.lanes(), filter.weights, panels.steps());
    let (points, point_step) = (plan.axes[ROW].transform.points(), plan.weight_point_step());
    let padded_taps = plan.axes.map(|axis| axis.pieces * axis.transform.taps);
    let tap_steps = dense_strides(padded_taps, panels.outputs());
    let input_step = tap_steps[0];
    let [outer, inner] = [ROW - 1, ROW].map(|axis| tap_steps[axis] * plan.axes[axis].spacing * 4);
    let transform = |m: &mut Machine, sums: &Place, inputs: i64, to: &Place| {
        let map = LinearMap::new(m, matrices(plan).each_ref().map(transposed), Numbers::Float, 0);
        m.for_range(0, inputs, |m, input| {
            m.for_range(0, panels.vectors, |m, vector| {
                let from = m.pointer(&sums.plus(&input * steps.input + &vector * lanes).address());
                let to = m.pointer(&to.plus(&input * input_step + vector * lanes).address());
                let load = |m: &mut Machine, i: i64, j: i64| {
                    let at = from.at((i * points + j) * point_step * 4);
                    m.prefetch(at.plus(4 * steps.input * 4), Cache::Second);
                    m.load(at)
                };
                map.apply(m, load, |m, i, j, x| m.store(to.at(i * outer + j * inner), &x, lanes));
            });
        });
    };
    let grid = unpack_grid(plan);
    let task = |m: &mut Machine, index: Int| {
        let [group, panel, block] = m.unravel(&index, grid);
        let (first, taps_place) = (&block * UNPACKED_INPUTS, &bindings.local);
        let offset = panel_offset(m, plan, &panel) + &group * plan.sheet_weights();
        let plain = bindings.weights.fetched(m).plus(
            &group * weights.group
                + &panel * (panels.outputs() * weights.output)
                + &first * weights.input,
        );
        m.with_block_size(&block, UNPACKED_INPUTS, filter.inputs, |m, inputs| {
            for_filter_pieces(m, plan, |m, taps, depth| {
                let offset = m.bind(&offset + (depth + &first) * steps.input);
                m.for_range(0, plan.points(), |m, point| {
                    partials.total(m, &(&offset + point * point_step), inputs * steps.input);
                });
                let tap: Int = taps.iter().zip(tap_steps).map(|(tap, step)| tap * step).sum();
                transform(m, &partials.first.plus(offset), inputs, &taps_place.plus(tap));
            });
            m.with_block_size(&panel, panels.outputs(), filter.outputs, |m, outputs| {
                let channels = [
                    Dim::new(outputs, 1, weights.output),
                    Dim::new(inputs, input_step, weights.input),
                ];
                let taps = (0..AXES).map(|axis| {
                    Dim::new(filter.walks[axis].taps, tap_steps[axis], filter.tap_strides()[axis])
                });
                Transfer::copy(taps_place.clone(), plain.clone())
                    .run(m, channels.into_iter().chain(taps));
                let differences = differences(m, filter, &plain, outputs, inputs);
                audit.note_results(m, &index, differences);
            });
        });
    };
    let (tasks, nanoseconds) = (grid.iter().product::<i64>(), m.nanoseconds(plan.cycles.weights));
    let stage = m.stage("transform the weight gradient back", tasks, nanoseconds, task);
    (stage, UNPACKED_INPUTS * input_step)
}
