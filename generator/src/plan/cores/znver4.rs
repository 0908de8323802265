//! AMD Zen 4, which takes a vector of 512 bits in two halves.

use super::table::{Bandwidth, CoreTable, Provenance, Width};

#[rustfmt::skip]
pub const TABLE: CoreTable = CoreTable {
    provenance: Provenance::Measured,
    cycles_per_nanosecond: 3.5,
    l1_bytes: 32 << 10,
    l2_bytes: 1024 << 10,
    l3_bytes: 12288 << 10,
    widths: &[
        Width {
            lanes: 8,
            multiply_ports: 2.0,
            load_ports: 2.0,
            latency: 4.0,
            bandwidth: Bandwidth { l2: 32.0, l3: 27.0, memory: 8.0 },
            winograd_share: 0.97,
        },
        Width {
            lanes: 16,
            multiply_ports: 1.0,
            load_ports: 1.0,
            latency: 4.0,
            bandwidth: Bandwidth { l2: 30.0, l3: 26.0, memory: 7.5 },
            winograd_share: 1.11,
        },
    ],
};
