//! Makes the call of a layer, from the views of its tensors.

use anyhow::{Context, Result};

use super::calls::{Calls, Request, StepSummary};
use super::layers::Layer;
use super::parameters::Numerics;
use super::view::View;
use crate::graph::{Dim, Graph, Op, Window};
use crate::import::check;
use crate::plan::kernel::Kernel;
use crate::problem::{self, Axis, Description, Kind, Layout, Pool, PoolFold};

const MAX_POOL: Kind = Kind::Pool(Pool { fold: PoolFold::Max, ceil_mode: false });

/// A layer as a convolution. A product with a matrix has one axis, its rows.
#[derive(Clone)]
pub struct Convolution {
    kind: Kind,
    op: problem::Op,
    groups: i64,
    batch: Dim,
    /// Of the input and of the output.
    pub channels: [i64; 2],
    /// Each with the extent of the input and of the output.
    axes: Vec<(Window, [Dim; 2])>,
    /// Whether the weights are a matrix with a row for each input.
    is_product: bool,
    channel_axis: usize,
}

impl Convolution {
    pub fn new(graph: &Graph, layer: &Layer) -> Convolution {
        let (node, channel_axis) = (&graph[layer.nodes[0]], layer.channel_axis);
        let shapes = [&graph[node.inputs[0]].shape, &node.shape];
        let channels =
            shapes.map(|shape| shape[channel_axis].known().expect("the weights fix the channels"));
        let Op::Convolution { transposed, groups, windows } = &node.op else {
            let rows: Dim = node.shape[..channel_axis].iter().product();
            let axes = vec![(Window::pointwise(), [rows.clone(), rows])];
            return Convolution {
                kind: Kind::Convolution,
                op: problem::Op::Conv,
                groups: 1,
                batch: 1.into(),
                channels,
                axes,
                is_product: true,
                channel_axis,
            };
        };
        let axes = (2..)
            .zip(windows)
            .map(|(axis, window)| (window.clone(), shapes.map(|it| it[axis].clone())))
            .collect();
        let op = if *transposed { problem::Op::Deconv } else { problem::Op::Conv };
        Convolution {
            kind: Kind::Convolution,
            op,
            groups: *groups,
            batch: node.shape[0].clone(),
            channels,
            axes,
            is_product: false,
            channel_axis,
        }
    }

    /// For a value with its channels second.
    pub fn pool(
        fold: PoolFold,
        [input, output]: [&[Dim]; 2],
        windows: Vec<Window>,
    ) -> Option<Convolution> {
        let extents = (2..input.len()).map(|axis| [input[axis].clone(), output[axis].clone()]);
        let channels = input[1].known()?;
        Some(Convolution {
            kind: Kind::Pool(Pool { fold, ceil_mode: false }),
            op: problem::Op::Conv,
            groups: channels,
            batch: input[0].clone(),
            channels: [channels; 2],
            axes: windows.into_iter().zip(extents).collect(),
            is_product: false,
            channel_axis: 1,
        })
    }

    /// That of its output, with the channels second.
    pub fn output_shape(&self) -> Vec<Dim> {
        let extents = self.axes.iter().map(|(_, [_, output])| output.clone());
        [self.batch.clone(), self.channels[1].into()].into_iter().chain(extents).collect()
    }

    /// A kernel that gives this one's input as it is, so that post-ops can make it.
    pub fn identity_before(&self) -> Convolution {
        let single = Window::pointwise();
        let axes = self.axes.iter().map(|(_, [it, _])| (single.clone(), [it.clone(), it.clone()]));
        let (channels, axes) = (self.channels[0], axes.collect());
        let (kind, op) = (MAX_POOL, problem::Op::Conv);
        Convolution { kind, op, groups: channels, channels: [channels; 2], axes, ..self.clone() }
    }

    /// Whether a call brings no size but the batch and the length, as that of a chain does.
    pub fn can_be_linked(&self) -> bool {
        self.axes.iter().all(|(window, _)| window.pad.known().is_some())
            && self.has_fixed_inner_axes()
    }

    /// Whether it can read and write `nchw`, where offsets depend on one size at most.
    pub fn takes_planes(&self) -> bool {
        !self.is_product && self.has_fixed_inner_axes()
    }

    fn has_fixed_inner_axes(&self) -> bool {
        self.axes[1..].iter().all(|(_, [input, _])| input.known().is_some())
    }

    /// The layout of its input or its output in a view, with the pitch, if it can use that.
    pub fn layout(&self, view: &View, is_output: bool) -> Option<(Layout, Option<i64>)> {
        let channels = self.channels[usize::from(is_output)];
        let pixels = view
            .pitch(self.channel_axis, channels)
            .map(|it| (Layout::Nhwc, Some(it).filter(|&it| it != channels)));
        pixels.or((self.takes_planes() && view.is_plain()).then_some((Layout::Nchw, None)))
    }

    fn axis(&self, index: usize, planned: &[i64]) -> Axis {
        let (Window { taps, stride, dilation, pad }, extents) = &self.axes[index];
        let [input, output] = extents.each_ref().map(|extent| extent.at(planned));
        let mut axis = Axis {
            input,
            output,
            kernel: *taps,
            stride: *stride,
            dilation: *dilation,
            pad_begin: pad.at(planned),
            pad_end: 0,
            output_padding: 0,
        };
        axis.pad_end = axis.implied_padding(self.op).saturating_sub(axis.pad_begin);
        // A pool cannot crop, and leaves out what fills no window anyway.
        axis.pad_end = axis.pad_end.max(if self.kind == MAX_POOL { 0 } else { i64::MIN });
        axis
    }
}

impl Calls {
    /// `args` are the input, the operands and the output, which the convolution can use.
    pub fn convolve(
        &mut self,
        graph: &Graph,
        layer: &Layer,
        numerics: Numerics,
        args: Vec<View>,
    ) -> Result<()> {
        let own = Convolution::new(graph, layer);
        let summary = StepSummary {
            kind: if own.is_product { "product" } else { "convolution" },
            origins: layer.nodes.iter().map(|&node| graph[node].origin).collect(),
            shape: graph[layer.nodes[0]].shape.iter().map(|it| it.at(&self.planned)).collect(),
            flops: 0.0,
        };
        let request = self.filter(&own, numerics, args, summary)?;
        self.call(request);
        Ok(())
    }

    /// The call of any kernel with windows.
    pub fn filter(
        &self,
        own: &Convolution,
        numerics: Numerics,
        args: Vec<View>,
        mut summary: StepSummary,
    ) -> Result<Request> {
        let planned = &self.planned;
        let axes = Vec::from_iter((0..own.axes.len()).map(|index| own.axis(index, planned)));
        let is_open = |axis: usize| own.axes.get(axis).is_some_and(|it| it.1[0].known().is_none());
        let sides = [(&args[0], false), (&args[args.len() - 1], true)]
            .map(|(view, is_output)| own.layout(view, is_output).expect("it can use them"));
        let mut description = Description {
            batch: own.batch.at(planned),
            kind: own.kind,
            groups: own.groups,
            src_layout: sides[0].0,
            dst_layout: sides[1].0,
            dynamic_batch: own.batch.known().is_none(),
            dynamic_length: is_open(0),
            ..Description::new(own.op, own.channels[0], own.channels[1], axes.clone())
        };
        description.embedding.model_bytes = self.model_bytes;
        description.embedding.pitches = sides.map(|side| side.1);
        description.embedding.open_inner = [1, 2].map(is_open);
        description.embedding.open_padding =
            [0, 1, 2].map(|axis| own.axes.get(axis).is_some_and(|it| it.0.pad.known().is_none()));
        let hint = if description.is_open() {
            "it cannot be planned; choose other sizes with `plan_for`"
        } else {
            "it cannot be planned"
        };
        let problem = check(&numerics.describe(description)).context(hint)?;

        let mut sizes = Vec::new();
        for axis in (0..3).filter(|_| problem.is_open()) {
            let given =
                own.axes.get(axis).filter(|_| axis == 0 || problem.embedding.has_open_inner());
            let [input, output, history] =
                given.map_or([1, 1, 0].map(Dim::from), |(window, [input, output])| {
                    [input.clone(), output.clone(), Dim::from(axes[axis].pad_begin) - &window.pad]
                });
            sizes.extend(if axis == 0 {
                vec![own.batch.clone(), input.clone(), output, input, history]
            } else {
                vec![input, output, history]
            });
        }
        if own.kind == Kind::Convolution {
            summary.flops = problem.flops();
        }
        Ok(Request {
            kernel: Kernel::Convolution(problem),
            params: numerics.params,
            args,
            sizes,
            summary,
        })
    }
}
