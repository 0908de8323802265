//! Arm Cortex-A72, as in the Raspberry Pi 4. It takes a vector in two halves, and four cores share the
//! last level of cache, which is the second.

use super::table::{Bandwidth, CoreTable, Provenance, Width};

pub const TABLE: CoreTable = CoreTable {
    provenance: Provenance::Published,
    cycles_per_nanosecond: 1.8,
    l1_bytes: 32 << 10,
    l2_bytes: 512 << 10,
    l3_bytes: 1 << 20,
    widths: &[Width {
        lanes: 4,
        multiply_ports: 1.0,
        load_ports: 1.0,
        latency: 7.0,
        bandwidth: Bandwidth { l2: 8.0, l3: 8.0, memory: 2.5 },
        winograd_share: 1.0,
    }],
};
