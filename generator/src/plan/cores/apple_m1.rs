//! The performance cores of Apple M1. Four of them share the second level of cache.

use super::table::{Bandwidth, CoreTable, Provenance, Width};

pub const TABLE: CoreTable = CoreTable {
    provenance: Provenance::Published,
    cycles_per_nanosecond: 3.2,
    l1_bytes: 128 << 10,
    l2_bytes: 3 << 20,
    l3_bytes: 12 << 20,
    widths: &[Width {
        lanes: 4,
        multiply_ports: 4.0,
        load_ports: 3.0,
        latency: 4.0,
        bandwidth: Bandwidth { l2: 26.0, l3: 26.0, memory: 17.0 },
        winograd_share: 1.0,
    }],
};
