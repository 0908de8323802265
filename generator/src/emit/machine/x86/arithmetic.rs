//! Lane-wise instructions. Each is one row of a table, with its SSE, AVX2 and AVX-512 form.

use dynasmrt::DynasmApi;
use iced_x86::Code::*;

use super::evex::Argument::{Byte, Mask, Zmm};
use super::evex::Masking;
use super::{Code, Encoding, Source};
use crate::emit::machine::Compare;

/// Assembles an instruction around a [`Source`] whose registers are of the kind `$kind`.
macro_rules! from {
    ($code:expr, $kind:ident $source:expr, ($($before:tt)*) ($($after:tt)*)) => {
        match $source {
            Source::Register(number) => asm!($code; $($before)* $kind(number) $($after)*),
            Source::Memory(place) => at!($code, place, ($($before)*) ($($after)*)),
            Source::Broadcast(_) => unreachable!("only AVX-512 broadcasts an operand"),
        }
    };
}

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident: $sse:ident $vex:ident $evex:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Binary { $($(#[$doc])* $name,)* }

        impl Code {
            fn encode_binary(&mut self, op: Binary, to: u8, a: u8, b: Source) {
                match (op, self.encoding) {$(
                    (Binary::$name, Encoding::Sse) => from!(self, Rx b, ($sse Rx(to),) ()),
                    (Binary::$name, Encoding::Vex) => from!(self, Ry b, ($vex Ry(to), Ry(a),) ()),
                    (Binary::$name, Encoding::Evex) => self.evex($evex, &[Zmm(to), Zmm(a), b.into()]),
                )*}
            }
        }
    };
}

binary! {
    Add: addps vaddps EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er;
    Sub: subps vsubps EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er;
    Mul: mulps vmulps EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er;
    Div: divps vdivps EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er;
    /// Gives `b` if either is NaN.
    Min: minps vminps EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae;
    /// Gives `b` if either is NaN.
    Max: maxps vmaxps EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae;
    And: andps vandps EVEX_Vandps_zmm_k1z_zmm_zmmm512b32;
    Or: orps vorps EVEX_Vorps_zmm_k1z_zmm_zmmm512b32;
    Xor: xorps vxorps EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32;
    AddInt: paddd vpaddd EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32;
    SubInt: psubd vpsubd EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32;
    MinInt: pminsd vpminsd EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32;
    MaxInt: pmaxsd vpmaxsd EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32;
    /// In each quad, `a0 b0 a1 b1`.
    ZipLow: unpcklps vunpcklps EVEX_Vunpcklps_zmm_k1z_zmm_zmmm512b32;
    /// In each quad, `a2 b2 a3 b3`.
    ZipHigh: unpckhps vunpckhps EVEX_Vunpckhps_zmm_k1z_zmm_zmmm512b32;
    /// In each quad, `a0 a1 b0 b1`.
    ZipLowPairs: unpcklpd vunpcklpd EVEX_Vunpcklpd_zmm_k1z_zmm_zmmm512b64;
    /// In each quad, `a2 a3 b2 b3`.
    ZipHighPairs: unpckhpd vunpckhpd EVEX_Vunpckhpd_zmm_k1z_zmm_zmmm512b64;
}

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident: $sse:ident $vex:ident $evex:ident $(, $byte:literal)?;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Unary { $($(#[$doc])* $name,)* }

        impl Code {
            fn encode_unary(&mut self, op: Unary, to: u8, x: Source) {
                match (op, self.encoding) {$(
                    (Unary::$name, Encoding::Sse) => from!(self, Rx x, ($sse Rx(to),) ($(, $byte)?)),
                    (Unary::$name, Encoding::Vex) => from!(self, Ry x, ($vex Ry(to),) ($(, $byte)?)),
                    (Unary::$name, Encoding::Evex) => self.evex($evex, &[Zmm(to), x.into() $(, Byte($byte))?]),
                )*}
            }
        }
    };
}

unary! {
    Copy: movups vmovups EVEX_Vmovups_zmm_k1z_zmmm512;
    Sqrt: sqrtps vsqrtps EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er;
    /// To the nearest whole number, half to even.
    Round: roundps vroundps EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae, 8;
    /// To the nearest, half to even. What does not fit becomes `i32::MIN`.
    ToInt: cvtps2dq vcvtps2dq EVEX_Vcvtps2dq_zmm_k1z_zmmm512b32_er;
    FromInt: cvtdq2ps vcvtdq2ps EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er;
}

macro_rules! shift {
    ($($name:ident: $sse:ident $vex:ident $evex:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Shift { $($name,)* }

        impl Code {
            fn encode_shift(&mut self, shift: Shift, to: u8, x: u8, bits: u8) {
                match (shift, self.encoding) {$(
                    (Shift::$name, Encoding::Sse) => asm!(self; $sse Rx(to), bits as i8),
                    (Shift::$name, Encoding::Vex) => asm!(self; $vex Ry(to), Ry(x), bits as i8),
                    (Shift::$name, Encoding::Evex) => self.evex($evex, &[Zmm(to), Zmm(x), Byte(bits)]),
                )*}
            }
        }
    };
}

shift! {
    Left: pslld vpslld EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8;
    Right: psrld vpsrld EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8;
    RightSigned: psrad vpsrad EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8;
}

macro_rules! fused {
    ($($(#[$doc:meta])* $name:ident: $vex:ident $evex:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Fused { $($(#[$doc])* $name,)* }

        impl Code {
            fn encode_fused(&mut self, op: Fused, to: u8, a: u8, b: Source) {
                match (op, self.encoding) {
                    (_, Encoding::Sse) => unreachable!("SSE has no fused multiply-add"),
                    $(
                    (Fused::$name, Encoding::Vex) => from!(self, Ry b, ($vex Ry(to), Ry(a),) ()),
                    (Fused::$name, Encoding::Evex) => self.evex($evex, &[Zmm(to), Zmm(a), b.into()]),
                    )*
                }
            }
        }
    };
}

fused! {
    /// `to + a × b`.
    Add: vfmadd231ps EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er;
    /// `to − a × b`.
    Subtract: vfnmadd231ps EVEX_Vfnmadd231ps_zmm_k1z_zmm_zmmm512b32_er;
    /// `to × a + b`.
    Horner: vfmadd213ps EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er;
}

/// The mask register of comparisons.
const OUTCOME: u8 = 2;

impl Binary {
    pub fn commutes(self) -> bool {
        use Binary::*;
        matches!(self, Add | Mul | And | Or | Xor | AddInt)
    }
}

impl Source {
    fn renumbered(self, by: u8) -> Source {
        match self {
            Source::Register(number) => Source::Register(number + by),
            other => other,
        }
    }
}

impl Code {
    /// Whether the destination is set to the first operand before the second is read.
    pub fn overwrites_first(&self) -> bool {
        self.encoding == Encoding::Sse
    }

    /// From now on, emits each instruction of this module `times` over, on registers `apart`.
    pub fn repeat_instructions(&mut self, times: u8, apart: u8) {
        self.copies = (0..times).map(|copy| copy * apart).collect();
    }

    fn each_copy(&mut self, mut emit: impl FnMut(&mut Code, u8)) {
        for copy in 0..self.copies.len() {
            let by = self.copies[copy];
            emit(self, by);
        }
    }

    fn prepare(&mut self, to: u8, first: u8) {
        if self.overwrites_first() && to != first {
            self.encode_unary(Unary::Copy, to, Source::Register(first));
        }
    }

    pub fn binary(&mut self, op: Binary, to: u8, a: u8, b: Source) {
        self.each_copy(|code, by| {
            code.prepare(to + by, a + by);
            code.encode_binary(op, to + by, a + by, b.renumbered(by));
        });
    }

    pub fn unary(&mut self, op: Unary, to: u8, x: Source) {
        self.each_copy(|code, by| code.encode_unary(op, to + by, x.renumbered(by)));
    }

    pub fn shift(&mut self, shift: Shift, to: u8, x: u8, bits: u8) {
        self.each_copy(|code, by| {
            code.prepare(to + by, x + by);
            code.encode_shift(shift, to + by, x + by, bits);
        });
    }

    pub fn fused(&mut self, op: Fused, to: u8, a: u8, b: Source) {
        self.each_copy(|code, by| code.encode_fused(op, to + by, a + by, b.renumbered(by)));
    }

    pub fn select_temporaries(&self) -> usize {
        match self.encoding {
            Encoding::Sse => 2,
            Encoding::Vex => 1,
            Encoding::Evex => 0,
        }
    }

    pub fn select(
        &mut self,
        to: u8,
        (a, compare, b): (u8, Compare, Source),
        value: Source,
        spare: &[u8],
    ) {
        let predicate: i8 = match compare {
            Compare::Equal => 0,
            Compare::Less => 1,
            Compare::Unordered => 3,
            Compare::NotLess => 5,
        };
        self.each_copy(|code, by| {
            let (to, a, b, value) = (to + by, a + by, b.renumbered(by), value.renumbered(by));
            match code.encoding {
                // The SSE blend takes its mask in xmm0 alone, so flip the bits that differ.
                Encoding::Sse => {
                    let (mask, change) = (spare[0] + by, spare[1] + by);
                    code.prepare(mask, a);
                    from!(code, Rx b, (cmpps Rx(mask),) (, predicate));
                    code.prepare(change, to);
                    code.encode_binary(Binary::Xor, change, change, value);
                    code.encode_binary(Binary::And, change, change, Source::Register(mask));
                    code.encode_binary(Binary::Xor, to, to, Source::Register(change));
                }
                Encoding::Vex => {
                    let mask = spare[0] + by;
                    // dynasm 5.1 exchanges the operands of the general `vcmpps`.
                    match compare {
                        Compare::Equal => from!(code, Ry b, (vcmpeqps Ry(mask), Ry(a),) ()),
                        Compare::Less => from!(code, Ry b, (vcmpltps Ry(mask), Ry(a),) ()),
                        Compare::NotLess => from!(code, Ry b, (vcmpnltps Ry(mask), Ry(a),) ()),
                        Compare::Unordered => from!(code, Ry b, (vcmpunordps Ry(mask), Ry(a),) ()),
                    }
                    from!(code, Ry value, (vblendvps Ry(to), Ry(to),) (, Ry(mask)));
                }
                Encoding::Evex => {
                    let comparison = [Mask(OUTCOME), Zmm(a), b.into(), Byte(predicate as u8)];
                    code.evex(EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae, &comparison);
                    let blend = EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32;
                    code.evex_masked(
                        blend,
                        Masking::Merge(OUTCOME),
                        &[Zmm(to), Zmm(to), value.into()],
                    );
                }
            }
        });
    }
}
