//! The instruction sets, their names and their order of preference.

/// An instruction set for which a kernel can hold a body. A later one is preferred to an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Plain Rust, for any target.
    Portable,
    /// The vector instructions of every AArch64 CPU.
    Neon,
    /// [`Isa::Neon`] with the dot products of bytes, `FEAT_DotProd`.
    NeonDotprod,
    /// SSE4.1.
    Sse41,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// [`Isa::Avx2`] with AVX-VNNI.
    Avx2Vnni,
    /// [`Isa::Avx2`] with AVX-512 F, BW, DQ and VL.
    Avx512,
    /// [`Isa::Avx512`] with AVX512-VNNI.
    Avx512Vnni,
    /// [`Isa::Avx512Vnni`] with AVX512-BF16.
    Avx512Bf16,
    /// [`Isa::Avx512Bf16`] with AMX's matrix products of bytes and of `bf16`.
    Amx,
}

impl Isa {
    /// Every instruction set, the most preferred first.
    pub const ALL: &[Isa] = &[
        Isa::Amx,
        Isa::Avx512Bf16,
        Isa::Avx512Vnni,
        Isa::Avx512,
        Isa::Avx2Vnni,
        Isa::Avx2,
        Isa::Sse41,
        Isa::NeonDotprod,
        Isa::Neon,
        Isa::Portable,
    ];

    /// The name in specs and in `KERNELGEN_MAX_ISA`.
    pub const fn name(self) -> &'static str {
        match self {
            Isa::Portable => "portable",
            Isa::Neon => "neon",
            Isa::NeonDotprod => "neon_dotprod",
            Isa::Sse41 => "sse41",
            Isa::Avx2 => "avx2",
            Isa::Avx2Vnni => "avx2_vnni",
            Isa::Avx512 => "avx512",
            Isa::Avx512Vnni => "avx512_vnni",
            Isa::Avx512Bf16 => "avx512_bf16",
            Isa::Amx => "amx",
        }
    }
}

impl core::fmt::Display for Isa {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.pad(self.name())
    }
}
