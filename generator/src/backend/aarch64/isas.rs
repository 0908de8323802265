//! The facts of each instruction set.

use kernelgen_runtime::Isa;

use crate::backend::facts::{Facts, Purpose, Registers};
use crate::backend::format::Dot::{Float, Integer, SignedQuad, UnsignedQuad};

/// Two of the 32 registers are the backend's own, since no arithmetic takes an operand from memory.
const NEON: Facts = Facts {
    id: Isa::Neon,
    purpose: Purpose::Common,
    registers: Registers { lanes: 4, count: 30, temporaries: 0 },
    has_narrow_types: true,
    fused_dots: &[Float, Integer],
    pair_multiplies: 2,
    broadcast_shuffles: 0,
    overlaps_chains: false,
    broadcasts_pairs: true,
    multiplies_by_lane: true,
    block_depth: 4,
    looks_up_bytes: false,
    matrices: None,
    sums_at_once: 30,
};

pub const ISAS: [Facts; 2] = [
    NEON,
    Facts {
        id: Isa::NeonDotprod,
        purpose: Purpose::Integers,
        fused_dots: &[Float, Integer, SignedQuad, UnsignedQuad],
        ..NEON
    },
];
