//! The facts of each instruction set.

use kernelgen_runtime::Isa;

use crate::backend::facts::{Facts, Matrices, Purpose, Registers};
use crate::backend::format::Dot::{
    self, Bf16Pair, ByteQuad, Float, Integer, IntegerPair, SignedQuad, SplitFloat, UnsignedQuad,
};

const VNNI: &[Dot] = &[Float, Integer, IntegerPair, ByteQuad];

const AVX2: Facts = Facts {
    id: Isa::Avx2,
    purpose: Purpose::Common,
    registers: Registers { lanes: 8, count: 16, temporaries: 0 },
    has_narrow_types: true,
    fused_dots: &[Float],
    pair_multiplies: 1,
    broadcast_shuffles: 0,
    overlaps_chains: true,
    broadcasts_pairs: true,
    multiplies_by_lane: false,
    block_depth: 1,
    sums_at_once: 16,
    looks_up_bytes: false,
    matrices: None,
};

const AVX512: Facts = Facts {
    id: Isa::Avx512,
    purpose: Purpose::Wide,
    registers: Registers { lanes: 16, count: 32, temporaries: 0 },
    sums_at_once: 32,
    looks_up_bytes: true,
    ..AVX2
};

pub const ISAS: [Facts; 7] = [
    Facts {
        id: Isa::Sse41,
        purpose: Purpose::OldCpus,
        registers: Registers { lanes: 4, count: 16, temporaries: 1 },
        has_narrow_types: false,
        fused_dots: &[],
        broadcast_shuffles: 1,
        overlaps_chains: false,
        broadcasts_pairs: false,
        ..AVX2
    },
    AVX2,
    Facts { id: Isa::Avx2Vnni, purpose: Purpose::Integers, fused_dots: VNNI, ..AVX2 },
    AVX512,
    Facts { id: Isa::Avx512Vnni, purpose: Purpose::Integers, fused_dots: VNNI, ..AVX512 },
    Facts {
        id: Isa::Avx512Bf16,
        purpose: Purpose::Bf16,
        fused_dots: &[Float, Integer, IntegerPair, ByteQuad, Bf16Pair],
        ..AVX512
    },
    // On the cores that have AMX, `vdpbf16ps` is slower than the two multiply-adds that it replaces.
    Facts {
        id: Isa::Amx,
        purpose: Purpose::Untried,
        fused_dots: VNNI,
        matrices: Some(Matrices {
            dots: &[SplitFloat, Bf16Pair, ByteQuad, SignedQuad, UnsignedQuad],
            rows: 32,
            vectors: 2,
            depth: 16,
        }),
        ..AVX512
    },
];
