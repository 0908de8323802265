//! AMD Zen 5, fitted to timings of AVX-512 bodies. The figures that are left out are Zen 3's.

use super::table::{Bandwidth, CopyCosts, Core, WinogradCosts};
use super::znver3;

pub const CORE: Core = Core {
    l2_bytes: 1 << 20,
    bandwidth: Bandwidth { memory: 7.5, ..znver3::CORE.bandwidth },
    copies: CopyCosts { most_uncopied: 256, ..znver3::CORE.copies },
    winograd: WinogradCosts {
        share: 0.78,
        strided_points: 25.0,
        staged_gradient_tiles: Some(36),
        ..znver3::CORE.winograd
    },
    ..znver3::CORE
};
