//! Intel Skylake-SP and Cascade Lake.

use super::table::{Bandwidth, CoreTable, Provenance, Width};

pub const TABLE: CoreTable = CoreTable {
    provenance: Provenance::Published,
    cycles_per_nanosecond: 2.5,
    l1_bytes: 32 << 10,
    l2_bytes: 1024 << 10,
    l3_bytes: 12 << 20,
    widths: &[
        Width {
            lanes: 8,
            multiply_ports: 2.0,
            load_ports: 2.0,
            latency: 4.0,
            bandwidth: Bandwidth { l2: 32.0, l3: 8.0, memory: 4.5 },
            winograd_share: 1.05,
        },
        Width {
            lanes: 16,
            multiply_ports: 2.0,
            load_ports: 2.0,
            latency: 4.0,
            bandwidth: Bandwidth { l2: 48.0, l3: 8.0, memory: 4.5 },
            winograd_share: 1.0,
        },
    ],
};
