//! Lane-wise instructions. Each is one row of a table, with its SSE, AVX2 and AVX-512 form.

use iced_x86::Code as Opcode;
use iced_x86::Code::*;

use super::code::{Encoding, Instructions};
use super::encode::Encoded::{Byte, Mask, Xmm, Ymm, Zmm};
use super::encode::{Last, Masking};
use crate::backend::composite::Zip;
use crate::backend::operations::{Compare, Shift, VectorFn, VectorOp};

/// An operation with its SSE, AVX2 and AVX-512 opcode.
pub trait Forms: Copy {
    fn forms(self) -> [Opcode; 3];
}

#[derive(Clone, Copy)]
pub enum Move {
    Copy,
    /// To the nearest, half to even. What does not fit becomes `i32::MIN`.
    ToInt,
}

#[derive(Clone, Copy)]
pub enum Fused {
    /// `to + a × b`.
    Add,
    /// `to − a × b`.
    Subtract,
    /// `to × a + b`.
    Horner,
}

macro_rules! table {
    ($kind:ident; $($name:ident: $sse:ident $vex:ident $evex:ident;)*) => {
        impl Forms for $kind {
            fn forms(self) -> [Opcode; 3] {
                match self { $(Self::$name => [$sse, $vex, $evex],)* }
            }
        }
    };
}

table! {
    VectorOp;
    Add: Addps_xmm_xmmm128 VEX_Vaddps_ymm_ymm_ymmm256 EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er;
    Sub: Subps_xmm_xmmm128 VEX_Vsubps_ymm_ymm_ymmm256 EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er;
    Mul: Mulps_xmm_xmmm128 VEX_Vmulps_ymm_ymm_ymmm256 EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er;
    Div: Divps_xmm_xmmm128 VEX_Vdivps_ymm_ymm_ymmm256 EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er;
    Min: Minps_xmm_xmmm128 VEX_Vminps_ymm_ymm_ymmm256 EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae;
    Max: Maxps_xmm_xmmm128 VEX_Vmaxps_ymm_ymm_ymmm256 EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae;
    And: Andps_xmm_xmmm128 VEX_Vandps_ymm_ymm_ymmm256 EVEX_Vandps_zmm_k1z_zmm_zmmm512b32;
    Or: Orps_xmm_xmmm128 VEX_Vorps_ymm_ymm_ymmm256 EVEX_Vorps_zmm_k1z_zmm_zmmm512b32;
    Xor: Xorps_xmm_xmmm128 VEX_Vxorps_ymm_ymm_ymmm256 EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32;
    AddInt: Paddd_xmm_xmmm128 VEX_Vpaddd_ymm_ymm_ymmm256 EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32;
    SubInt: Psubd_xmm_xmmm128 VEX_Vpsubd_ymm_ymm_ymmm256 EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32;
    MinInt: Pminsd_xmm_xmmm128 VEX_Vpminsd_ymm_ymm_ymmm256 EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32;
    MaxInt: Pmaxsd_xmm_xmmm128 VEX_Vpmaxsd_ymm_ymm_ymmm256 EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32;
    MulInt: Pmulld_xmm_xmmm128 VEX_Vpmulld_ymm_ymm_ymmm256 EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32;
    AddHalves: Paddw_xmm_xmmm128 VEX_Vpaddw_ymm_ymm_ymmm256 EVEX_Vpaddw_zmm_k1z_zmm_zmmm512;
    SubHalves: Psubw_xmm_xmmm128 VEX_Vpsubw_ymm_ymm_ymmm256 EVEX_Vpsubw_zmm_k1z_zmm_zmmm512;
    MulHalves: Pmullw_xmm_xmmm128 VEX_Vpmullw_ymm_ymm_ymmm256 EVEX_Vpmullw_zmm_k1z_zmm_zmmm512;
    MaxBytes: Pmaxub_xmm_xmmm128 VEX_Vpmaxub_ymm_ymm_ymmm256 EVEX_Vpmaxub_zmm_k1z_zmm_zmmm512;
    MaxSignedBytes: Pmaxsb_xmm_xmmm128 VEX_Vpmaxsb_ymm_ymm_ymmm256 EVEX_Vpmaxsb_zmm_k1z_zmm_zmmm512;
}

table! {
    Zip;
    Low: Unpcklps_xmm_xmmm128 VEX_Vunpcklps_ymm_ymm_ymmm256
        EVEX_Vunpcklps_zmm_k1z_zmm_zmmm512b32;
    High: Unpckhps_xmm_xmmm128 VEX_Vunpckhps_ymm_ymm_ymmm256
        EVEX_Vunpckhps_zmm_k1z_zmm_zmmm512b32;
    LowPairs: Unpcklpd_xmm_xmmm128 VEX_Vunpcklpd_ymm_ymm_ymmm256
        EVEX_Vunpcklpd_zmm_k1z_zmm_zmmm512b64;
    HighPairs: Unpckhpd_xmm_xmmm128 VEX_Vunpckhpd_ymm_ymm_ymmm256
        EVEX_Vunpckhpd_zmm_k1z_zmm_zmmm512b64;
}

table! {
    VectorFn;
    Sqrt: Sqrtps_xmm_xmmm128 VEX_Vsqrtps_ymm_ymmm256 EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er;
    Round: Roundps_xmm_xmmm128_imm8 VEX_Vroundps_ymm_ymmm256_imm8
        EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae;
    FromInt: Cvtdq2ps_xmm_xmmm128 VEX_Vcvtdq2ps_ymm_ymmm256 EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er;
}

table! {
    Move;
    Copy: Movups_xmm_xmmm128 VEX_Vmovups_ymm_ymmm256 EVEX_Vmovups_zmm_k1z_zmmm512;
    ToInt: Cvtps2dq_xmm_xmmm128 VEX_Vcvtps2dq_ymm_ymmm256 EVEX_Vcvtps2dq_zmm_k1z_zmmm512b32_er;
}

table! {
    Shift;
    Left: Pslld_xmm_imm8 VEX_Vpslld_ymm_ymm_imm8 EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8;
    Right: Psrld_xmm_imm8 VEX_Vpsrld_ymm_ymm_imm8 EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8;
    RightSigned: Psrad_xmm_imm8 VEX_Vpsrad_ymm_ymm_imm8 EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8;
}

// SSE has no fused multiply-add.
table! {
    Fused;
    Add: INVALID VEX_Vfmadd231ps_ymm_ymm_ymmm256 EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er;
    Subtract: INVALID VEX_Vfnmadd231ps_ymm_ymm_ymmm256 EVEX_Vfnmadd231ps_zmm_k1z_zmm_zmmm512b32_er;
    Horner: INVALID VEX_Vfmadd213ps_ymm_ymm_ymmm256 EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er;
}

/// Rounds to nearest even whatever the mode, and raises no exception for an inexact result.
const TO_NEAREST: u8 = 8;
/// The mask register of comparisons.
pub const OUTCOME: u8 = 2;

impl Last {
    fn renumbered(self, by: u8) -> Last {
        match self {
            Last::Register(number) => Last::Register(number + by),
            other => other,
        }
    }
}

impl Instructions {
    /// Whether the destination is set to the first operand before the second is read.
    pub fn overwrites_first(&self) -> bool {
        self.encoding == Encoding::Sse
    }

    /// From now on, emits each instruction of this module `times` over, on registers `apart`.
    pub fn repeat_instructions(&mut self, times: u8, apart: u8) {
        self.copies = (0..times).map(|copy| copy * apart).collect();
    }

    fn each_copy(&mut self, mut emit: impl FnMut(&mut Instructions, u8)) {
        for copy in 0..self.copies.len() {
            let by = self.copies[copy];
            emit(self, by);
        }
    }

    fn prepare(&mut self, to: u8, first: u8) {
        if self.overwrites_first() && to != first {
            self.encode_unary(Move::Copy, to, Last::Register(first));
        }
    }

    /// `to = a op b`, where in SSE `to` already holds `a`.
    fn combine(&mut self, forms: [Opcode; 3], to: u8, a: u8, b: Last) {
        let (opcode, to, a, b) = (self.form(forms), self.whole(to), self.whole(a), self.last(b));
        match self.encoding {
            Encoding::Sse => self.encode(opcode, &[to, b]),
            _ => self.encode(opcode, &[to, a, b]),
        }
    }

    fn encode_unary(&mut self, op: impl Forms, to: u8, x: Last) {
        let (opcode, to, x) = (self.form(op.forms()), self.whole(to), self.last(x));
        match op.forms() == VectorFn::Round.forms() {
            true => self.encode(opcode, &[to, x, Byte(TO_NEAREST)]),
            false => self.encode(opcode, &[to, x]),
        }
    }

    pub fn binary(&mut self, op: impl Forms, to: u8, a: u8, b: Last) {
        self.each_copy(|code, by| {
            code.prepare(to + by, a + by);
            code.combine(op.forms(), to + by, a + by, b.renumbered(by));
        });
    }

    pub fn unary(&mut self, op: impl Forms, to: u8, x: Last) {
        self.each_copy(|code, by| code.encode_unary(op, to + by, x.renumbered(by)));
    }

    pub fn shift(&mut self, shift: Shift, to: u8, x: u8, bits: u8) {
        self.each_copy(|code, by| {
            code.prepare(to + by, x + by);
            let (opcode, to, x) =
                (code.form(shift.forms()), code.whole(to + by), code.whole(x + by));
            match code.encoding {
                Encoding::Sse => code.encode(opcode, &[to, Byte(bits)]),
                _ => code.encode(opcode, &[to, x, Byte(bits)]),
            }
        });
    }

    pub fn fused(&mut self, op: Fused, to: u8, a: u8, b: Last) {
        self.each_copy(|code, by| code.combine(op.forms(), to + by, a + by, b.renumbered(by)));
    }

    pub fn select_temporaries(&self) -> usize {
        match self.encoding {
            Encoding::Sse => 2,
            Encoding::Vex => 1,
            Encoding::Evex => 0,
        }
    }

    pub fn select(&mut self, to: u8, a: u8, compare: Compare, b: Last, value: Last, spare: &[u8]) {
        let predicate = Byte(match compare {
            Compare::Equal => 0,
            Compare::Less => 1,
            Compare::Unordered => 3,
            Compare::NotLess => 5,
        });
        self.each_copy(|code, by| {
            let (to, a, b, value) = (to + by, a + by, b.renumbered(by), value.renumbered(by));
            match code.encoding {
                // The SSE blend takes its mask in xmm0 alone, so flip the bits that differ.
                Encoding::Sse => {
                    let (mask, change) = (spare[0] + by, spare[1] + by);
                    code.prepare(mask, a);
                    code.encode(Cmpps_xmm_xmmm128_imm8, &[Xmm(mask), code.last(b), predicate]);
                    code.prepare(change, to);
                    code.combine(VectorOp::Xor.forms(), change, change, value);
                    code.combine(VectorOp::And.forms(), change, change, Last::Register(mask));
                    code.combine(VectorOp::Xor.forms(), to, to, Last::Register(change));
                }
                Encoding::Vex => {
                    let mask = Ymm(spare[0] + by);
                    let comparison = [mask, Ymm(a), code.last(b), predicate];
                    code.encode(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, &comparison);
                    let blend = [Ymm(to), Ymm(to), code.last(value), mask];
                    code.encode(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, &blend);
                }
                Encoding::Evex => {
                    let comparison = [Mask(OUTCOME), Zmm(a), b.into(), predicate];
                    code.encode(EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae, &comparison);
                    let blend = EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32;
                    code.encode_masked(
                        blend,
                        Masking::Merge(OUTCOME),
                        &[Zmm(to), Zmm(to), value.into()],
                    );
                }
            }
        });
    }
}
