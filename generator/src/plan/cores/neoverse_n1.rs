//! Arm Neoverse N1, as in Graviton 2 and Ampere Altra. The Cortex-A76 has the same pipes.

use super::table::{Bandwidth, CoreTable, Provenance, Width};

pub const TABLE: CoreTable = CoreTable {
    provenance: Provenance::Published,
    cycles_per_nanosecond: 2.5,
    l1_bytes: 64 << 10,
    l2_bytes: 1 << 20,
    l3_bytes: 8 << 20,
    widths: &[Width {
        lanes: 4,
        multiply_ports: 2.0,
        load_ports: 2.0,
        latency: 4.0,
        bandwidth: Bandwidth { l2: 20.0, l3: 10.0, memory: 6.0 },
        winograd_share: 1.0,
    }],
};
