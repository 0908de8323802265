//! The instructions that a body for each instruction set may hold, by an independent decoder's
//! table of CPU features.

use iced_x86::CpuidFeature::{self, *};
use iced_x86::{Instruction, Mnemonic};
use kernelgen::problem::Isa;

/// Whether every CPU with `isa` has the instruction.
pub fn allows(isa: Isa, instruction: &Instruction) -> bool {
    // Where branches are not tracked, its bytes are a `nop`.
    instruction.mnemonic() == Mnemonic::Endbr64
        || instruction.cpuid_features().iter().all(|feature| has(isa, feature))
}

fn has(isa: Isa, feature: &CpuidFeature) -> bool {
    let (own, base): (&[_], _) = match isa {
        Isa::Sse41 => (&[SSE3, SSSE3, SSE4_1], Isa::Portable),
        Isa::Avx2 => (&[AVX, AVX2, FMA, F16C], Isa::Sse41),
        Isa::Avx2Vnni => (&[AVX_VNNI], Isa::Avx2),
        Isa::Avx512 => (&[AVX512F, AVX512BW, AVX512DQ, AVX512VL], Isa::Avx2),
        Isa::Avx512Vnni => (&[AVX512_VNNI], Isa::Avx512),
        Isa::Avx512Bf16 => (&[AVX512_BF16], Isa::Avx512Vnni),
        Isa::Amx => (&[AMX_TILE, AMX_INT8, AMX_BF16], Isa::Avx512Bf16),
        _ => {
            let integer = [INTEL8086, INTEL186, INTEL286, INTEL386, INTEL486, X64, CMOV];
            return integer.contains(feature) || [MULTIBYTENOP, SSE, SSE2].contains(feature);
        }
    };
    own.contains(feature) || has(base, feature)
}
