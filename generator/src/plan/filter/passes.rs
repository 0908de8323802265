//! Restates a pass of a problem as a filter.

use kernelgen_runtime::internal::portable::Pooling;

use super::strides::{AXES, ROW, Strides, dense_strides};
use crate::backend::Format;
use crate::int::Size;
use crate::plan::walk::{Open, Walk};
use crate::problem::{Op, Pass, Problem};

#[derive(Clone, Debug)]
pub struct Filter {
    pub walks: [Walk; AXES],
    pub groups: i64,
    /// Channels of a group in `input`.
    pub inputs: i64,
    /// The taps along the row that count among `inputs` and not in `walks`; see [`Filter::joined`].
    pub joined_taps: i64,
    /// Channels of a group in `output`.
    pub outputs: i64,
    pub input: FilterSide,
    pub output: FilterSide,
    pub weights: Weights,
    /// Present if it has no weights, and folds its inputs instead.
    pub pool: Option<Pooling>,
    /// The terms of an average output of the shortest call along each axis, up to 1.
    pub shortest_fill: [f64; AXES],
    /// Whether it belongs to a `deconv` whose padding crops. Its taps then have no product at all with the padding.
    pub crops: bool,
    /// Present if it is applied a strip at a time.
    pub striping: Option<Striping>,
    /// Whether its direct products may be as inexact as Winograd's.
    pub may_approximate: bool,
}

/// How a link of a chain meets its strips.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Striping {
    /// The axis that they are cut across, as it is before any are folded into the row.
    pub axis: usize,
    /// Whether the link before it runs in the same strips, so that the input is in cache.
    pub follows: bool,
    /// Whether the next one does.
    pub is_followed: bool,
}

/// How one of a filter's two tensors is stored.
#[derive(Clone, Copy, Debug)]
pub struct FilterSide {
    /// Whether it has the shape of `src`, or else that of `dst`.
    pub is_src: bool,
    pub format: Format,
    /// Only an input's counts; the epilogue applies an output's.
    pub has_zero_point: bool,
    /// Whether it stays in cache between the links of a chain.
    pub is_cached: bool,
    pub channels: i64,
    pub strides: Strides,
}

/// Steps in the plain weights, whose taps are innermost.
#[derive(Clone, Copy, Debug)]
pub struct Weights {
    pub format: Format,
    pub has_zero_point: bool,
    pub group: i64,
    pub input: i64,
    pub output: i64,
    /// The bytes of a model's weights, if these are among them.
    pub model_bytes: i64,
    /// Those that follow these, and that later layers would wait for.
    pub later_bytes: i64,
}

impl Filter {
    pub fn new(problem: &Problem) -> Filter {
        let deconv = problem.op == Op::Deconv;
        let from_src = match problem.pass {
            Pass::Forward => true,
            Pass::BackwardData => false,
            Pass::BackwardWeights => !deconv,
        };
        let transposed = from_src == deconv;
        let mut walks = [Walk::pointwise(1); AXES];
        let length_axis = AXES - problem.axes.len();
        let history = problem.stream().is_some_and(|stream| stream.kept > 0);
        walks[0] = Walk::pointwise(problem.batch);
        walks[0].open = problem.dynamic_batch.then_some(Open { batch: true, ..Open::fixed(1) });
        let open_axes = || (0..problem.axes.len()).filter(|&axis| problem.is_open_axis(axis));
        for axis in open_axes() {
            let history = history || problem.embedding.open_padding[axis];
            let axes = std::array::from_fn(|other| other == axis);
            walks[length_axis + axis].open = Some(Open { axes, history, ..Open::fixed(1) });
        }
        for (walk, axis) in walks[length_axis..].iter_mut().zip(&problem.axes) {
            let (inputs, outputs) =
                if from_src { (axis.input, axis.output) } else { (axis.output, axis.input) };
            let (taps, stride, dilation, pad) =
                (axis.kernel, axis.stride, axis.dilation, axis.pad_begin);
            *walk = Walk { inputs, outputs, taps, stride, dilation, pad, transposed, ..*walk }
                .simplified();
        }
        let side = |is_src: bool, mut extents: [i64; AXES], size: fn(usize) -> Size| {
            let (dtype, channels, layout) = match is_src {
                true => (problem.types.src, problem.in_channels, problem.src_layout),
                false => (problem.types.dst, problem.out_channels, problem.dst_layout),
            };
            let mut open = [None; AXES];
            for (axis, index) in open_axes().map(|axis| (axis, length_axis + axis)) {
                // An extent of one would hide the layout.
                extents[index] = extents[index].max(2);
                open[index] = Some((size(axis), extents[index]));
            }
            let pitch = problem.embedding.pitches[usize::from(!is_src)].unwrap_or(channels);
            FilterSide {
                is_src,
                format: dtype.into(),
                has_zero_point: is_src && problem.zero_points.src.is_some(),
                is_cached: false,
                channels,
                strides: Strides { open, ..Strides::new(layout, pitch, extents) },
            }
        };
        let input = side(from_src, walks.map(|walk| walk.inputs), Size::Room);
        let output = side(!from_src, walks.map(|walk| walk.outputs), Size::Output);
        let (groups, taps) = (problem.groups, problem.taps());
        let (inputs, outputs) = (input.channels / groups, output.channels / groups);
        let (input_step, output_step) =
            if transposed { (outputs * taps, taps) } else { (taps, inputs * taps) };

        let weights = Weights {
            format: problem.types.weights.into(),
            has_zero_point: problem.zero_points.weights.is_some(),
            group: if problem.kind.pool().is_some() { 0 } else { inputs * outputs * taps },
            input: input_step,
            output: output_step,
            model_bytes: problem.embedding.model_bytes,
            later_bytes: problem.embedding.later_bytes,
        };
        let mut shortest_fill = [1.0; AXES];
        for (axis, index) in open_axes().map(|axis| (axis, length_axis + axis)) {
            shortest_fill[index] = fill_of_shortest(problem, axis, walks[index]);
        }
        let filter = Filter {
            walks,
            groups,
            inputs,
            joined_taps: 1,
            outputs,
            input,
            output,
            weights,
            pool: problem.pooling(),
            shortest_fill,
            crops: deconv && walks.iter().any(Walk::is_padded),
            striping: None,
            may_approximate: false,
        };
        // A gradient's rows are of a known length.
        filter.with_long_rows(problem.pass != Pass::BackwardWeights)
    }

    /// Folds outer axes into the row while the filter spans neither, so that tiles run across the ends of rows.
    fn with_long_rows(mut self, may_be_open: bool) -> Filter {
        for axis in (0..ROW).rev() {
            let (outer, row) = (self.walks[axis], self.walks[ROW]);
            let continues = |tensor: &FilterSide| {
                tensor.strides.axes[axis] == tensor.strides.axes[ROW] * row.inputs
            };
            if row.is_pointwise()
                && outer.is_pointwise()
                && continues(&self.input)
                && continues(&self.output)
                && (may_be_open || outer.open.is_none())
            {
                self.walks[ROW] = outer.joined(&row);
                self.walks[axis] = Walk::pointwise(1);
            } else if outer.open.is_some() {
                break;
            }
        }
        self
    }

    /// Whether strips may start and end within the row: their axis is the row, or has a single
    /// output, as one has that was folded into the row or passed over in folding.
    pub fn has_cut_row(&self) -> bool {
        self.striping.is_some_and(|Striping { axis, .. }| {
            axis == ROW || self.walks[axis].outputs == 1 && self.walks[axis].open.is_none()
        })
    }

    /// Those of the output, or else of the input, at the planned sizes.
    pub fn tensor_bytes(&self, is_output: bool) -> f64 {
        let side = if is_output { &self.output } else { &self.input };
        let pixels = self.volume(|walk| if is_output { walk.outputs } else { walk.inputs });
        pixels * (side.channels * side.format.bytes()) as f64
    }

    pub fn taps(&self) -> i64 {
        self.walks.iter().map(|walk| walk.taps).product()
    }

    /// The taps between neighbours along each axis of the filter.
    pub fn tap_strides(&self) -> [i64; AXES] {
        dense_strides(self.walks.map(|walk| walk.taps), 1)
    }

    /// Estimates the share of all products whose tap does not fall on padding.
    pub fn valid_share(&self) -> f64 {
        self.walks.iter().map(Walk::valid_products).product::<f64>()
            / self.volume(|walk| walk.taps)
            / self.volume(|walk| walk.outputs)
            * self.volume(|walk| walk.phases())
    }

    /// Estimates the terms of an average output, as a share of the most that one can have.
    pub fn fill(&self) -> f64 {
        let fill = |(walk, shortest): (&Walk, f64)| {
            let planned = walk.valid_products() / walk.phase_taps() as f64 / walk.outputs as f64;
            let is_open = walk.open.is_some_and(|open| open.axes.contains(&true));
            if is_open { planned.min(shortest) } else { planned }
        };
        self.walks.iter().zip(self.shortest_fill).map(fill).product()
    }

    /// The product of some figure of each walk.
    pub fn volume(&self, figure: impl Fn(&Walk) -> i64) -> f64 {
        self.walks.iter().map(|walk| figure(walk) as f64).product()
    }
}

/// Outputs that meet no input make the results smaller. A short call has the most of them.
fn fill_of_shortest(problem: &Problem, axis: usize, walk: Walk) -> f64 {
    let geometry = problem.geometry_along(axis);
    let Ok(sizes) = geometry.sizes(1, geometry.shortest() as usize) else { return 1.0 };
    let walk =
        Walk { inputs: sizes.input_length, outputs: sizes.output_length, open: None, ..walk };
    (walk.valid_products() / walk.outputs as f64).min(1.0)
}

impl FilterSide {
    /// Whether it is laid out as a band is.
    pub fn is_plain(&self) -> bool {
        self.format == Format::F32 && self.strides.is_channels_last()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Spec;

    #[test]
    fn the_valid_share_of_a_transposed_filter_counts_by_outputs() {
        // Three inputs meet three taps each. The five outputs have 15 taps, and seven at stride 2 have 10.5.
        for (stride, share) in [(1, 9.0 / 15.0), (2, 9.0 / 10.5)] {
            let text = format!(
                "[[kernel]]\nname = 'k'\nop = 'deconv'\nin_channels = 1\nout_channels = 1\n\
                 input_size = [3]\nkernel_size = 3\nstride = {stride}"
            );
            let spec = Spec::parse(&text, "k.toml".as_ref()).unwrap();
            assert!((Filter::new(&spec.kernels[0].problem).valid_share() - share).abs() < 1e-12);
        }
    }
}
