//! Intel Ice Lake-SP.

use super::table::{Bandwidth, CoreTable, Provenance, Width};

pub const TABLE: CoreTable = CoreTable {
    provenance: Provenance::Published,
    cycles_per_nanosecond: 2.8,
    l1_bytes: 48 << 10,
    l2_bytes: 1280 << 10,
    l3_bytes: 12 << 20,
    widths: &[
        Width {
            lanes: 8,
            multiply_ports: 2.0,
            load_ports: 2.0,
            latency: 4.0,
            bandwidth: Bandwidth { l2: 32.0, l3: 9.0, memory: 4.5 },
            winograd_share: 1.0,
        },
        Width {
            lanes: 16,
            multiply_ports: 2.0,
            load_ports: 2.0,
            latency: 4.0,
            bandwidth: Bandwidth { l2: 48.0, l3: 9.0, memory: 4.5 },
            winograd_share: 1.0,
        },
    ],
};
