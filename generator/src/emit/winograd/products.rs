//! The matrix product at one interpolation point, for one block of output channels.

use crate::backend::{BlockProduct, Format, SumGrid, Sums};
use crate::emit::gradient::{Contraction, RowSteps};
use crate::emit::machine::{Level, Machine};
use crate::emit::panels::for_panels;
use crate::emit::place::Place;
use crate::emit::prefetch::{Prefetcher, Share, bind, divide};
use crate::emit::product::{accumulate, for_tiles, unrolled};
use crate::emit::transfer::{Dim, Transfer};
use crate::int::{Int, ceil_div};
use crate::plan::winograd::Winograd;

/// The three matrices at one point.
pub struct Point<'a> {
    pub plan: &'a Winograd,
    pub block: &'a Int,
    /// Which of the block's parts to multiply, if not all.
    pub part: Option<&'a Int>,
    pub tiles: Int,
    pub inputs: Place,
    /// From the block's first channel.
    pub outputs: Place,
    /// The elements from one tile to the next, in each of those.
    pub input_pitch: i64,
    pub output_pitch: i64,
    /// The block's weights, or the sums of their gradients.
    pub weights: Place,
    /// Positive if those sums hold earlier terms.
    pub earlier: Int,
    pub ahead: Vec<Share>,
    /// Gives a positive number unless the weights of a segment are zero.
    pub busy: &'a dyn Fn(&mut Machine, &Int) -> Int,
}

impl Point<'_> {
    /// `outputs = inputs × weights`, or for a gradient `weights += inputsᵀ × outputs`.
    pub fn multiply(&self, m: &mut Machine) {
        let (plan, panels) = (self.plan, &self.plan.panels);
        let [inputs, outputs, weights] =
            [&self.inputs, &self.outputs, &self.weights].map(|place| m.bind(place.address()));
        let segments = plan.depth() / plan.segment;
        let multiply = |m: &mut Machine, panel: Int, channels: i64| {
            let outputs = &outputs + &panel * (panels.outputs() * 4);
            let ahead = divide(&self.ahead, &panel, panels.per_block);

            let (weights, vectors) =
                (&weights + panel * (panels.steps().panel * 4), ceil_div(channels, m.lanes()));
            m.for_range(0, segments, |m, segment| {
                let first = &segment * plan.segment;
                let starts = [
                    &inputs + &first * 4,
                    &weights + &first * (panels.steps().input * 4),
                    outputs.clone(),
                ];
                let (ahead, busy) = (divide(&ahead, &segment, segments), (self.busy)(m, &segment));
                m.branch(&busy, |m, busy| match (busy, plan.gradient) {
                    (true, true) => self.contract(m, starts.clone(), vectors, &ahead),
                    (true, false) => self.panel(m, &starts, &first, vectors, &ahead),
                    // Only the gradients of taps that the filter lacks depend on these sums.
                    (false, true) => {}
                    (false, false) => m.when_equal(&segment, 0, |m| {
                        let dims = [
                            Dim::new(&self.tiles, 0, self.output_pitch),
                            Dim::new(vectors * m.lanes(), 0, 1),
                        ];
                        Transfer::zeros(Place::new(outputs.clone())).run(m, dims);
                    }),
                });
            });
        };
        for_panels(m, panels, self.block, |m, panel, channels| {
            let part = self.part.filter(|_| plan.block_parts() > 1);
            let distance =
                part.map(|part| (&panel * plan.block_parts()).floor_div(panels.per_block) - part);
            m.when_equal(&distance.unwrap_or_default(), 0, |m| multiply(m, panel, channels));
        });
    }

    fn contract(
        &self,
        m: &mut Machine,
        [input, sums, gradient]: [Int; 3],
        vectors: i64,
        ahead: &[Share],
    ) {
        let plan = self.plan;
        let contraction = Contraction {
            panels: &plan.panels,
            tile: &plan.gradient_tile(),
            group_outputs: plan.filter.outputs,
            input,
            gradient,
            formats: [Format::F32; 2],
            sums,
            rows: plan.segment,
            row_steps: RowSteps { bytes: 4, wrap: None },
            edges: Vec::new(),
            half_words: 0.into(),
            usual_pixels: self.usual_tiles(),
            earlier: self.earlier.clone(),
            ahead: bind(m, ahead),
            prefetches_sums: true,
            outputs: vectors * m.lanes(),
            pixels: vec![Level::new(&self.tiles, [self.input_pitch * 4, self.output_pitch * 4])],
        };
        contraction.run(m);
    }

    fn usual_tiles(&self) -> i64 {
        self.tiles.known().unwrap_or(self.plan.batch_tiles())
    }

    /// One segment, which has `earlier` steps before it.
    fn panel(
        &self,
        m: &mut Machine,
        [inputs, weights, outputs]: &[Int; 3],
        earlier: &Int,
        vectors: i64,
        ahead: &[Share],
    ) {
        let (plan, weight_step) = (self.plan, self.plan.panels.steps().input * 4);
        m.for_pieces(&plan.segment.into(), &[plan.chunk_depth], |m, first, depth| {
            let weights = m.bind(weights + &first * weight_step);
            let mut ahead = divide(
                ahead,
                &first.floor_div(plan.chunk_depth),
                ceil_div(plan.segment, plan.chunk_depth),
            );
            ahead.insert(0, Share::new(&weights + depth * weight_step, depth * weight_step));
            let ahead = bind(m, &ahead);
            for_tiles(m, &self.tiles, plan.rows, |m, row, rows, index| {
                // A short tile comes of a short call, which has few others to share with.
                let is_short = self.tiles.known().is_none() && rows < plan.rows - 1;
                let parts = if is_short { 1 } else { ceil_div(self.usual_tiles(), plan.rows) };
                let blocks = ceil_div(depth, m.facts().block_depth);
                let ahead = Prefetcher::new(m, &divide(&ahead, &index, parts), blocks);
                let starts = [inputs + (&row * self.input_pitch + &first) * 4, weights.clone()];
                let grid = SumGrid { dot: plan.dot(), rows, vectors, matrix_depth: None };
                let (sums, row_bytes) =
                    (self.tile(m, grid, starts, depth, &ahead), self.output_pitch * 4);
                accumulate(m, sums, &(outputs + row * row_bytes), row_bytes, &(earlier + &first));
            });
        });
    }

    fn tile(
        &self,
        m: &mut Machine,
        grid: SumGrid,
        starts: [Int; 2],
        depth: i64,
        ahead: &Prefetcher,
    ) -> Sums {
        m.remark(format!("tile of {} rows by {} vectors", grid.rows, grid.vectors));
        let (sums, at_once) = (m.start_sums(grid, None), m.facts().block_depth);
        let pointers = starts.map(|start| m.pointer(&start));
        let strides @ [input_stride, weight_stride] = [4, self.plan.panels.steps().input * 4];
        let multiply = |m: &mut Machine, offsets: [i64; 2], depth: i64| {
            let block = BlockProduct {
                rows: 0..grid.rows,
                outputs: grid.vectors * m.lanes(),
                depth,
                inputs: pointers[0].at(offsets[0]),
                row_stride: self.input_pitch * 4,
                input_stride,
                weights: pointers[1].at(offsets[1]),
                weight_stride,
                ends_in_half: false,
            };
            m.multiply_block(&sums, &block);
        };
        let rest = depth % at_once;
        if rest > 0 {
            multiply(m, [0; 2], rest);
        }
        let blocks = Level::new(depth / at_once, strides.map(|stride| stride * at_once));
        let unroll = ceil_div(self.plan.unroll, at_once);
        unrolled(m, [blocks], unroll, pointers.each_ref(), ahead, &mut |m, offsets| {
            multiply(m, [0, 1].map(|i| offsets[i] + rest * strides[i]), at_once)
        });
        sums
    }
}
