//! The figures that no core's table has. They were fitted to timings of bodies: on Zen 3 for vectors
//! of up to 8 lanes, and on Zen 5 for wider ones.

use super::costs::{CopyCosts, Core, MissCosts, StepCosts, TileCosts, WinogradCosts};
use super::table::{CoreTable, Width};

/// Those that depend on the width of the vectors; see the fields of the same names.
struct WidthFit {
    lanes: i64,
    most_uncopied: i64,
    strided_points: f64,
    staged_gradient_tiles: Option<i64>,
}

const FITS: [WidthFit; 2] = [
    WidthFit {
        lanes: 8,
        most_uncopied: 96,
        strided_points: f64::INFINITY,
        staged_gradient_tiles: None,
    },
    WidthFit {
        lanes: 16,
        most_uncopied: 256,
        strided_points: 25.0,
        staged_gradient_tiles: Some(36),
    },
];

/// Joins them with a core's own.
pub fn core(table: &CoreTable, width: &Width) -> Core {
    let fit = FITS.iter().find(|fit| fit.lanes >= width.lanes).expect("a fit for every width");
    Core {
        name: None,
        cycles_per_nanosecond: table.cycles_per_nanosecond,
        l1_bytes: table.l1_bytes,
        l2_bytes: table.l2_bytes,
        l3_bytes: table.l3_bytes,
        bandwidth: width.bandwidth,
        overlap: 0.25,
        step: StepCosts {
            multiply_ports: width.multiply_ports,
            load_ports: width.load_ports,
            latency: width.latency,
            latency_slack: 0.4,
            shuffle: 0.5,
            weight_line: 2.4,
            hidden_weight_line: 0.06,
            hidden_load: 0.04,
            competition_from: 0.8,
            competition_span: 0.3,
            competition: 0.5,
            repeated_sums: 1.08,
            unrolled_products: 100,
        },
        misses: MissCosts {
            vector: 0.4,
            vector_crowding: 0.7,
            crowded_broadcast: 0.5,
            most_crowding: 5.0,
            reused_lines: 1.5,
            reused_lines_power: 0.75,
            partial_line: 0.25,
            new_line: 0.05,
        },
        tile: TileCosts {
            fixed: 8.0,
            queued_stores: 20,
            queued_after_short: 12,
            short_terms: 48.0,
            stalled_store: 3.0,
            overlapping_products: 80.0,
        },
        copies: CopyCosts {
            filter: 2.0,
            transpose: 5.0,
            gradient: 4.0,
            bias: 2.0,
            most_uncopied: fit.most_uncopied,
        },
        winograd: WinogradCosts {
            share: width.winograd_share,
            gradient_share: 0.8,
            value: 4.0,
            traffic: 3.0,
            cached: 0.4,
            strided: 2.0,
            strided_points: fit.strided_points,
            input_tile: 60.0,
            output_tile: 40.0,
            exact: 0.55,
            inverse: 4,
            audit: 4.0,
            staged_gradient_tiles: fit.staged_gradient_tiles,
        },
    }
}
