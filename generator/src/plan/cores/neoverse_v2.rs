//! Arm Neoverse V2, as in Graviton 4 and Grace.

use super::table::{Bandwidth, CoreTable, Provenance, Width};

pub const TABLE: CoreTable = CoreTable {
    provenance: Provenance::Published,
    cycles_per_nanosecond: 2.8,
    l1_bytes: 64 << 10,
    l2_bytes: 1 << 20,
    l3_bytes: 12 << 20,
    widths: &[Width {
        lanes: 4,
        multiply_ports: 4.0,
        load_ports: 3.0,
        latency: 4.0,
        bandwidth: Bandwidth { l2: 32.0, l3: 14.0, memory: 8.0 },
        winograd_share: 1.0,
    }],
};
