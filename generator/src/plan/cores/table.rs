//! The figures of one core. Times are in cycles, and sizes in bytes.

#[derive(Clone, Copy, Debug)]
pub struct CoreTable {
    pub provenance: Provenance,
    pub cycles_per_nanosecond: f64,
    pub l1_bytes: i64,
    pub l2_bytes: i64,
    /// The share of the last-level cache that one kernel can count on.
    pub l3_bytes: i64,
    /// The narrowest first. Shorter vectors than those run alike.
    pub widths: &'static [Width],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// By the program `measure_core` of `kernelgen-bench`.
    Measured,
    /// Ports, latencies and caches are the maker's figures. The others are estimates.
    Published,
}

/// How vectors of one width run.
#[derive(Clone, Copy, Debug)]
pub struct Width {
    pub lanes: i64,
    /// The multiply-adds, and the loads, that issue each cycle.
    pub multiply_ports: f64,
    pub load_ports: f64,
    /// From one product to the next into the same sum.
    pub latency: f64,
    /// Of a loop that does nothing but read.
    pub bandwidth: Bandwidth,
    /// What Winograd's algorithm takes, as a share of its estimate.
    pub winograd_share: f64,
}

/// Bytes a cycle from each level.
#[derive(Clone, Copy, Debug)]
pub struct Bandwidth {
    pub l2: f64,
    pub l3: f64,
    pub memory: f64,
}

impl CoreTable {
    /// `None` if the core has no such vectors.
    pub fn width(&self, lanes: i64) -> Option<Width> {
        self.widths.iter().copied().find(|width| width.lanes >= lanes)
    }
}
