//! A plan's choices in the terms of a spec's `blocking`, from which a search can start.

use super::method::{Method, Plan};
use crate::problem::{Algorithm, Blocking, TileSource};

impl Plan {
    /// With those keys set that matter to the chosen method.
    pub fn blocking(&self) -> Blocking {
        let source =
            |in_place: bool| Some(if in_place { TileSource::InPlace } else { TileSource::Band });
        let (algorithm, (rows, unroll), panels) = match &self.method {
            Method::Planes(plan) => {
                return Blocking {
                    algorithm: Some(Algorithm::Direct),
                    tile_rows: Some(plan.rows),
                    tile_vectors: Some(plan.vectors),
                    source: source(true),
                    ..Blocking::default()
                };
            }
            Method::Direct(plan) => {
                (Algorithm::Direct, (plan.tile.rows, plan.tile.unroll), &plan.panels)
            }
            Method::Gradient(plan) => {
                (Algorithm::Direct, (plan.tile.rows, plan.tile.unroll), &plan.panels)
            }
            Method::Winograd(plan, _) | Method::WinogradGradient(plan, _) => {
                (Algorithm::Winograd, (plan.rows, plan.unroll), &plan.panels)
            }
        };
        let common = Blocking {
            algorithm: Some(algorithm),
            tile_rows: Some(rows),
            tile_vectors: Some(panels.vectors),
            unroll: Some(unroll),
            channel_block: Some(panels.block_outputs()),
            ..Blocking::default()
        };
        match &self.method {
            Method::Direct(plan) => Blocking {
                // Under `direct`, floats are not split.
                algorithm: common.algorithm.filter(|_| !plan.splits()),
                reduction_block: Some(panels.chunk_inputs),
                row_block: Some(plan.block.iter().product()),
                order: Some(plan.order),
                source: source(plan.band.is_none()),
                ..common
            },
            Method::Planes(_) => common,
            Method::Gradient(plan) => Blocking {
                reduction_block: Some(plan.pixels.volume()),
                row_block: Some(panels.chunk_inputs),
                source: source(plan.output_band.is_none()),
                ..common
            },
            Method::Winograd(plan, _) | Method::WinogradGradient(plan, _) => {
                let tiles = plan.batch_tiles();
                Blocking {
                    reduction_block: Some(if plan.gradient { tiles } else { plan.chunk_depth }),
                    row_block: (!plan.gradient).then_some(tiles),
                    winograd_tile: plan
                        .axes
                        .iter()
                        .map(|axis| axis.transform.outputs.min(*Blocking::WINOGRAD_TILES.end()))
                        .max(),
                    schedule: Some(plan.schedule),
                    ..common
                }
            }
        }
    }

    /// What the cost model expects one core to take.
    pub fn estimated_nanoseconds(&self) -> f64 {
        self.target.core.nanoseconds(self.cycles())
    }
}
