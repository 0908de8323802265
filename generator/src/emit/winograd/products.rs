//! The matrix product at one interpolation point, for one block of output channels.

use crate::emit::gradient::tile::Contraction;
use crate::emit::machine::{Binary, Level, Machine};
use crate::emit::panels::for_panels;
use crate::emit::product::{Load, Product, multiply, prefetch_share, unrolled, zeros};
use crate::emit::transfer::Place;
use crate::int::{Int, ceil_div};
use crate::plan::tile::even_pieces;
use crate::plan::winograd::Winograd;

/// The three matrices at one point.
pub struct Point<'a> {
    pub plan: &'a Winograd,
    pub block: &'a Int,
    pub tiles: i64,
    /// With the elements from one tile to the next.
    pub inputs: (Place, i64),
    /// From the block's first channel, with the elements from one tile to the next.
    pub outputs: (Place, i64),
    /// The block's weights, or the sums of their gradients.
    pub weights: Place,
}

impl Point<'_> {
    /// `outputs = inputs × weights`, or for a gradient `weights += inputsᵀ × outputs`.
    pub fn multiply(&self, m: &mut Machine) {
        let (plan, panels) = (self.plan, &self.plan.panels);
        let [inputs, outputs, weights] =
            [&self.inputs.0, &self.outputs.0, &self.weights].map(|place| m.bind(place.address()));
        for_panels(m, panels, self.block, |m, panel, channels| {
            let outputs = &outputs + &panel * (panels.outputs() * 4);
            let weights = &weights + panel * (panels.steps().panel * 4);
            if !plan.gradient {
                return self.panel(m, [&inputs, &weights, &outputs], ceil_div(channels, m.lanes()));
            }
            let contraction = Contraction {
                panels,
                tile: &plan.gradient_tile(),
                group_outputs: plan.filter.outputs,
                input: inputs.clone(),
                gradient: outputs,
                sums: weights,
                rows: plan.depth(),
                row_step: 4,
                outputs: ceil_div(channels, m.lanes()) * m.lanes(),
                pixels: vec![Level::new(self.tiles, [self.inputs.1 * 4, self.outputs.1 * 4])],
            };
            contraction.run(m);
        });
    }

    fn panel(&self, m: &mut Machine, [inputs, weights, outputs]: [&Int; 3], vectors: i64) {
        let (plan, weight_step) = (self.plan, self.plan.panels.steps().input * 4);
        // Each tile asks for its share of the weights that come next.
        let ahead_step = ceil_div(weight_step, ceil_div(self.tiles, plan.rows));
        m.for_pieces(&plan.depth().into(), &[plan.chunk_depth], |m, first, depth| {
            let weights = m.bind(weights + &first * weight_step);
            let (mut row, mut tiles) = (0, 0);
            for (rows, count) in even_pieces(self.tiles, plan.rows) {
                m.for_range(0, count, |m, index| {
                    let row = &index * rows + row;
                    let ahead =
                        &weights + depth * weight_step + (index + tiles) * (depth * ahead_step);
                    let starts =
                        [inputs + (&row * self.inputs.1 + &first) * 4, weights.clone(), ahead];
                    let steps = Level::new(depth, [4, weight_step, ahead_step]);
                    self.tile(
                        m,
                        (rows, vectors),
                        (starts, steps),
                        &(outputs + row * (self.outputs.1 * 4)),
                        &first,
                    );
                });
                (row, tiles) = (row + count * rows, tiles + count);
            }
        });
    }

    /// Adds to `outputs` if `earlier` is positive, and overwrites them otherwise.
    fn tile(
        &self,
        m: &mut Machine,
        (rows, vectors): (i64, i64),
        (starts, depth): ([Int; 3], Level<3>),
        outputs: &Int,
        earlier: &Int,
    ) {
        m.remark(format!("tile of {rows} rows by {vectors} vectors"));
        let (lanes, sums, ahead_step) = (m.lanes(), zeros(m, rows * vectors), depth.steps[2]);
        let pointers = starts.map(|start| m.pointer(&start));
        unrolled(m, [depth], self.plan.unroll, pointers.each_ref(), &mut |m,
                                                                          [
            input,
            weights,
            ahead,
        ]| {
            prefetch_share(m, &pointers[2], ahead, ahead_step);
            let product = |sum: i64| Product {
                sum: sum as usize,
                streamed: Load::Broadcast(
                    pointers[0].at(input + sum / vectors * self.inputs.1 * 4),
                ),
                held: Load::Lanes(pointers[1].at(weights + sum % vectors * lanes * 4), lanes),
            };
            multiply(m, &sums, &(0..rows * vectors).map(product).collect::<Vec<_>>());
        });
        let outputs = m.pointer(outputs);
        let places = || {
            (0..).zip(&sums).map(|(index, sum)| {
                (outputs.at((index / vectors * self.outputs.1 + index % vectors * lanes) * 4), sum)
            })
        };
        m.when_positive(earlier, |m| places().for_each(|(at, sum)| m.update(Binary::Add, sum, at)));
        places().for_each(|(at, sum)| m.store(at, sum, lanes));
    }
}
