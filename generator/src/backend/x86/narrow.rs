//! The instructions for narrow elements, which SSE bodies never use.

use iced_x86::Code as Opcode;
use iced_x86::Code::*;

use super::code::{Encoding, Instructions};
use super::encode::Encoded::{self, Byte, Xmm, Ymm};
use super::encode::{Last, Masking};
use super::moves::LANES;
use crate::backend::format::{Dot, Format};
use crate::backend::operations::VectorOp;
use crate::backend::registers::Memory;

/// From a lane to an element at the start of the register. 16-bit integers are already in range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Narrowing {
    Bf16,
    F16,
    U16,
    I16,
    /// The lowest byte, whatever the others hold.
    Byte,
}

/// `bytes` cut into falling powers of two up to `most`, each with its offset.
fn pieces(bytes: i64, most: i64) -> impl Iterator<Item = (i64, i64)> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let size = (1 << (bytes - offset).checked_ilog2()?).min(most);
        offset += size;
        Some((offset - size, size))
    })
}

impl Instructions {
    fn either(&self, vex: Opcode, evex: Opcode) -> Opcode {
        if self.encoding == Encoding::Evex { evex } else { vex }
    }

    /// The part of a register that holds a vector's worth of elements of this size.
    fn packed(&self, number: u8, bytes: i64) -> Encoded {
        if self.encoding == Encoding::Evex && bytes == 2 { Ymm(number) } else { Xmm(number) }
    }

    /// The constant that moving this many narrow elements needs, if any.
    pub fn element_mask(&self, lanes: i64) -> Option<Vec<u32>> {
        (self.encoding == Encoding::Evex && lanes < 16).then(|| vec![(1 << lanes) - 1; 16])
    }

    /// Loads `count` elements of `bytes` each to the start of a register, and zeroes the rest.
    pub fn load_narrow(
        &mut self,
        to: u8,
        from: Memory,
        count: i64,
        bytes: i64,
        mask: Option<Memory>,
    ) {
        if let Some(mask) = mask {
            self.set_mask(mask);
            let opcode = if bytes == 1 {
                EVEX_Vmovdqu8_xmm_k1z_xmmm128
            } else {
                EVEX_Vmovdqu16_ymm_k1z_ymmm256
            };
            let operands = [self.packed(to, bytes), self.source(from).into()];
            return self.encode_masked(opcode, Masking::Zero(LANES), &operands);
        }
        for (offset, size) in pieces(count * bytes, 8) {
            if offset == 0 && size >= 4 {
                self.load_part(to, from, size / 4, None);
                continue;
            }
            if offset == 0 {
                self.binary(VectorOp::Xor, to, to, Last::Register(to));
            }
            self.insert_bytes(to, (offset / size) as u8, size, from.plus(offset));
        }
    }

    /// Replaces item `index` of the first quad, counted in items of `bytes`: 1, 2 or 4.
    pub fn insert_bytes(&mut self, to: u8, index: u8, bytes: i64, from: Memory) {
        let (vex, evex) = match bytes {
            1 => (VEX_Vpinsrb_xmm_xmm_r32m8_imm8, EVEX_Vpinsrb_xmm_xmm_r32m8_imm8),
            2 => (VEX_Vpinsrw_xmm_xmm_r32m16_imm8, EVEX_Vpinsrw_xmm_xmm_r32m16_imm8),
            _ => (VEX_Vpinsrd_xmm_xmm_rm32_imm8, EVEX_Vpinsrd_xmm_xmm_rm32_imm8),
        };
        // VEX is shorter where it reaches.
        let opcode = if to < 16 { vex } else { evex };
        let from = self.source(from).into();
        self.encode(opcode, &[Xmm(to), Xmm(to), from, Byte(index)]);
    }

    /// Gives each element a lane. A bf16 lands in the lower half of it.
    pub fn widen(&mut self, to: u8, from: Last, format: Format) {
        let opcode = match format {
            Format::U8 => self.either(VEX_Vpmovzxbd_ymm_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128),
            Format::I8 => self.either(VEX_Vpmovsxbd_ymm_xmmm64, EVEX_Vpmovsxbd_zmm_k1z_xmmm128),
            Format::BF16 => self.either(VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256),
            Format::F16 => {
                self.either(VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae)
            }
            _ => unreachable!("no narrow tensor holds {format:?}"),
        };
        let from = if let Last::Register(number) = from {
            self.packed(number, format.bytes())
        } else {
            from.into()
        };
        self.encode(opcode, &[self.whole(to), from]);
    }

    /// The constant that a narrowing needs, if any: the lowest byte of each lane in a quad.
    pub fn narrowing_pattern(&self, narrowing: Narrowing) -> Option<Vec<u32>> {
        (narrowing == Narrowing::Byte && self.encoding != Encoding::Evex)
            .then(|| vec![u32::from_le_bytes([0, 4, 8, 12]); 8])
    }

    pub fn narrow(&mut self, x: u8, narrowing: Narrowing, pattern: Option<Memory>, spare: u8) {
        use Narrowing::{Bf16, F16, I16, U16};
        let (whole, words) = (self.whole(x), self.packed(x, 2));
        match (narrowing, self.encoding) {
            (F16, _) => {
                let opcode = self.either(
                    VEX_Vcvtps2ph_xmmm128_ymm_imm8,
                    EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae,
                );
                self.encode(opcode, &[words, whole, Byte(0)]);
            }
            (Bf16, _) => self.encode(EVEX_Vcvtneps2bf16_ymm_k1z_zmmm512b32, &[words, whole]),
            (U16 | I16, Encoding::Evex) => {
                self.encode(EVEX_Vpmovdw_ymmm256_k1z_zmm, &[words, whole])
            }
            (Narrowing::Byte, Encoding::Evex) => {
                self.encode(EVEX_Vpmovdb_xmmm128_k1z_zmm, &[Xmm(x), whole])
            }
            (Narrowing::Byte, _) => {
                let pattern = self.source(pattern.expect("the narrowing's pattern")).into();
                self.encode(VEX_Vpshufb_ymm_ymm_ymmm256, &[whole, whole, pattern]);
                self.upper_half(spare, x, 8);
                self.encode(VEX_Vunpcklps_xmm_xmm_xmmm128, &[Xmm(x), Xmm(x), Xmm(spare)]);
            }
            (U16 | I16, _) => {
                self.upper_half(spare, x, 8);
                let to_words = if narrowing == U16 {
                    VEX_Vpackusdw_xmm_xmm_xmmm128
                } else {
                    VEX_Vpackssdw_xmm_xmm_xmmm128
                };
                self.encode(to_words, &[Xmm(x), Xmm(x), Xmm(spare)]);
            }
        }
    }

    /// Stores `count` elements of `bytes` each from the start of a register.
    pub fn store_narrow(
        &mut self,
        to: Memory,
        x: u8,
        count: i64,
        bytes: i64,
        mask: Option<Memory>,
    ) {
        if let Some(mask) = mask {
            self.set_mask(mask);
            let opcode = if bytes == 1 {
                EVEX_Vmovdqu8_xmmm128_k1z_xmm
            } else {
                EVEX_Vmovdqu16_ymmm256_k1z_ymm
            };
            let operands = [self.source(to).into(), self.packed(x, bytes)];
            return self.encode_masked(opcode, Masking::Merge(LANES), &operands);
        }
        for (offset, size) in pieces(count * bytes, 32) {
            let opcode = match size {
                1 => VEX_Vpextrb_r32m8_xmm_imm8,
                2 => VEX_Vpextrw_r32m16_xmm_imm8,
                4 if offset > 0 => VEX_Vpextrd_rm32_xmm_imm8,
                _ => {
                    self.store(to, x, size / 4, None);
                    continue;
                }
            };
            let to = self.source(to.plus(offset)).into();
            self.encode(opcode, &[to, Xmm(x), Byte((offset / size) as u8)]);
        }
    }

    pub fn dot(&mut self, dot: Dot, sum: u8, a: u8, b: Last) {
        let opcode = match dot {
            Dot::Bf16Pair => EVEX_Vdpbf16ps_zmm_k1z_zmm_zmmm512b32,
            Dot::ByteQuad => {
                self.either(VEX_Vpdpbusd_ymm_ymm_ymmm256, EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32)
            }
            _ => self.either(VEX_Vpdpwssd_ymm_ymm_ymmm256, EVEX_Vpdpwssd_zmm_k1z_zmm_zmmm512b32),
        };
        self.encode(opcode, &[self.whole(sum), self.whole(a), self.last(b)]);
    }

    /// Each lane becomes the sum of the two products of its i16, which is exact. `b` is no broadcast.
    pub fn multiply_pairs(&mut self, to: u8, a: u8, b: Last) {
        let opcode = self.either(VEX_Vpmaddwd_ymm_ymm_ymmm256, EVEX_Vpmaddwd_zmm_k1z_zmm_zmmm512);
        self.encode(opcode, &[self.whole(to), self.whole(a), self.last(b)]);
    }
}
