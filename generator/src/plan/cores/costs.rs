//! All that the cost model reads. Times are in cycles, and sizes in bytes.

use super::table::Bandwidth;
use crate::problem::CoreName;

#[derive(Clone, Copy, Debug)]
pub struct Core {
    /// `None` if it stands for all cores.
    pub name: Option<CoreName>,
    pub cycles_per_nanosecond: f64,
    pub l1_bytes: i64,
    pub l2_bytes: i64,
    /// The share of the last-level cache that one kernel can count on.
    pub l3_bytes: i64,
    pub bandwidth: Bandwidth,
    /// The share that remains of the shorter of products and weight traffic, which overlap.
    pub overlap: f64,
    pub step: StepCosts,
    pub misses: MissCosts,
    pub tile: TileCosts,
    pub copies: CopyCosts,
    pub winograd: WinogradCosts,
}

/// One step of a reduction. A step that only just meets the limits of the ports loses a little to each.
#[derive(Clone, Copy, Debug)]
pub struct StepCosts {
    /// The multiply-adds, and the loads, that issue each cycle.
    pub multiply_ports: f64,
    pub load_ports: f64,
    /// From one product to the next into the same sum.
    pub latency: f64,
    /// What that takes in practice beyond the latency.
    pub latency_slack: f64,
    /// The share of a multiply-add's port that a shuffle takes.
    pub shuffle: f64,
    /// To bring a line of weights from the second-level cache.
    pub weight_line: f64,
    /// What each such line costs even when it is hidden.
    pub hidden_weight_line: f64,
    /// Likewise each cycle of loads.
    pub hidden_load: f64,
    /// Loads compete with arithmetic from this share of its time,
    pub competition_from: f64,
    /// over this further share,
    pub competition_span: f64,
    /// and this much of their time is then lost.
    pub competition: f64,
    /// A factor on a step whose products into one sum follow one another closely.
    pub repeated_sums: f64,
    /// Multiply-adds in a loop body that is long enough to hide the loop's own instructions.
    pub unrolled_products: i64,
}

/// What an input load loses to the first-level cache. *Crowding* is a tile's lines over the room in their sets.
#[derive(Clone, Copy, Debug)]
pub struct MissCosts {
    /// A whole vector, without crowding.
    pub vector: f64,
    /// The crowding from which that rises.
    pub vector_crowding: f64,
    /// A broadcast, for each unit of crowding above 1.
    pub crowded_broadcast: f64,
    pub most_crowding: f64,
    /// A factor on a tile of one vector whose lines the next rows use again,
    pub reused_lines: f64,
    /// and the power of the tile's width by which it falls.
    pub reused_lines_power: f64,
    /// The wait of a strided filter that takes part of each line of a large tensor.
    pub partial_line: f64,
    /// A broadcast that starts a new line, as in a Winograd gradient.
    pub new_line: f64,
}

/// A tile, beside its reduction. Each sum takes a cycle to store.
#[derive(Clone, Copy, Debug)]
pub struct TileCosts {
    pub fixed: f64,
    /// The stores that can wait while the next tile starts,
    pub queued_stores: i64,
    /// or this many after a reduction of at most `short_terms`.
    pub queued_after_short: i64,
    pub short_terms: f64,
    /// Each further store.
    pub stalled_store: f64,
    /// A tile with fewer products runs alongside the start of the next.
    pub overlapping_products: f64,
}

/// Each for one vector.
#[derive(Clone, Copy, Debug)]
pub struct CopyCosts {
    /// To a band, or from scratch to the output.
    pub filter: f64,
    /// What that takes more if it transposes.
    pub transpose: f64,
    /// To the band of a weight gradient.
    pub gradient: f64,
    /// To add it to a bias gradient.
    pub bias: f64,
    /// The most channels of a gradient that many tiles read as fast in place as from a copy.
    pub most_uncopied: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct WinogradCosts {
    /// A factor on the whole estimate. Stores and caches hide a share of the traffic.
    pub share: f64,
    /// A further one for a weight gradient, whose direct estimate leaves out more.
    pub gradient_share: f64,
    /// Each vector at a point, for the band and the spectra,
    pub value: f64,
    /// and for their traffic.
    pub traffic: f64,
    /// A factor on both, for a transform along one axis of tensors that stay in cache.
    pub cached: f64,
    /// A factor on the input transform of a strided filter,
    pub strided: f64,
    /// which grows with the points past this many, when the band outgrows its cache.
    pub strided_points: f64,
    /// Each tile, in the input and in the output transform.
    pub input_tile: f64,
    pub output_tile: f64,
    /// A factor on both transforms of integers, which are not screened and seldom multiplied.
    pub exact: f64,
    /// Each vector of a gradient that is transformed back, beside one cycle for each copy of it.
    pub inverse: i64,
    /// Each vector that a gradient's audit reads.
    pub audit: f64,
    /// The tiles in a batch of a staged gradient, if that leaves the first-level cache to the inputs.
    pub staged_gradient_tiles: Option<i64>,
}

impl Core {
    pub fn nanoseconds(&self, cycles: f64) -> f64 {
        cycles / self.cycles_per_nanosecond
    }
}
