//! The performance cores of Intel Alder Lake.

use super::table::{Bandwidth, CoreTable, Provenance, Width};

pub const TABLE: CoreTable = CoreTable {
    provenance: Provenance::Published,
    cycles_per_nanosecond: 4.0,
    l1_bytes: 48 << 10,
    l2_bytes: 1280 << 10,
    l3_bytes: 12 << 20,
    widths: &[Width {
        lanes: 8,
        multiply_ports: 2.0,
        load_ports: 3.0,
        latency: 4.0,
        bandwidth: Bandwidth { l2: 40.0, l3: 18.0, memory: 7.0 },
        winograd_share: 0.9,
    }],
};
