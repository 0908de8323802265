//! AMD Zen 3.

use super::table::{Bandwidth, CoreTable, Provenance, Width};

#[rustfmt::skip]
pub const TABLE: CoreTable = CoreTable {
    provenance: Provenance::Measured,
    cycles_per_nanosecond: 3.2,
    l1_bytes: 32 << 10,
    l2_bytes: 512 << 10,
    l3_bytes: 12288 << 10,
    widths: &[
        Width {
            lanes: 8,
            multiply_ports: 2.0,
            load_ports: 2.0,
            latency: 4.0,
            bandwidth: Bandwidth { l2: 32.0, l3: 18.0, memory: 5.5 },
            winograd_share: 0.96,
        },
    ],
};
