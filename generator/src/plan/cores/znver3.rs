//! AMD Zen 3.

use super::table::{Bandwidth, CoreTable, Provenance, Width};

pub const TABLE: CoreTable = CoreTable {
    provenance: Provenance::Published,
    cycles_per_nanosecond: 3.0,
    l1_bytes: 32 << 10,
    l2_bytes: 512 << 10,
    l3_bytes: 12 << 20,
    widths: &[Width {
        lanes: 8,
        multiply_ports: 2.0,
        load_ports: 2.0,
        latency: 4.0,
        bandwidth: Bandwidth { l2: 32.0, l3: 24.0, memory: 8.0 },
        winograd_share: 1.0,
    }],
};
