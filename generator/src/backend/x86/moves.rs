//! Loads, stores and shuffles, which differ in kind between the instruction sets.

use iced_x86::Code::*;

use super::code::{CONSTANTS, Encoding, Instructions, STACK};
use super::encode::Encoded::{Byte, Mask, Xmm, Ymm, Zmm};
use super::encode::{Last, Masking};
use crate::backend::registers::Memory;

/// The mask register of partial loads and stores.
pub const LANES: u8 = 1;

impl Instructions {
    /// Whether arithmetic may read this vector from memory. SSE faults on unaligned ones.
    pub fn computes_from(&self, memory: Memory) -> bool {
        self.encoding != Encoding::Sse || [STACK, CONSTANTS].contains(&memory.base)
    }

    pub fn computes_from_broadcast(&self) -> bool {
        self.encoding == Encoding::Evex
    }

    pub fn broadcast(&mut self, to: u8, element: Memory) {
        let element = self.address(element);
        let forms = [Movss_xmm_xmmm32, VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32];
        self.encode(self.form(forms), &[self.whole(to), element]);
        if self.encoding == Encoding::Sse {
            self.encode(Shufps_xmm_xmmm128_imm8, &[Xmm(to), Xmm(to), Byte(0)]);
        }
    }

    pub fn broadcast_pair(&mut self, to: u8, pair: Memory) {
        let pair = self.address(pair);
        match self.encoding {
            Encoding::Sse => unreachable!("SSE bodies pair no lanes"),
            Encoding::Vex => self.encode(VEX_Vbroadcastsd_ymm_m64, &[Ymm(to), pair]),
            Encoding::Evex => self.encode(EVEX_Vbroadcastsd_zmm_k1z_xmmm64, &[Zmm(to), pair]),
        }
    }

    /// The constant that moving this many lanes needs, if any.
    pub fn lane_mask(&self, lanes: i64) -> Option<Vec<u32>> {
        match (self.encoding, lanes) {
            (Encoding::Vex, 5..8) => {
                Some((0..8).map(|i| if i < lanes { u32::MAX } else { 0 }).collect())
            }
            (Encoding::Evex, 1 | 4 | 8 | 16) => None,
            (Encoding::Evex, _) => Some(vec![(1 << lanes) - 1; 16]),
            _ => None,
        }
    }

    pub(super) fn set_mask(&mut self, mask: Memory) {
        if self.mask.replace(mask) != Some(mask) {
            let mask = self.address(mask);
            self.encode(VEX_Kmovw_kr_km16, &[Mask(LANES), mask]);
        }
    }

    /// Loads fewer lanes than a vector has.
    pub fn load_part(&mut self, to: u8, from: Memory, lanes: i64, mask: Option<Memory>) {
        match (self.encoding, mask) {
            (Encoding::Evex, Some(mask)) => {
                self.set_mask(mask);
                let operands = [Zmm(to), self.source(from).into()];
                self.encode_masked(EVEX_Vmovups_zmm_k1z_zmmm512, Masking::Zero(LANES), &operands);
            }
            (_, Some(mask)) => {
                let mask = self.address(mask);
                self.encode(VEX_Vmovups_ymm_ymmm256, &[Ymm(to), mask]);
                let from = self.address(from);
                self.encode(VEX_Vmaskmovps_ymm_ymm_m256, &[Ymm(to), Ymm(to), from]);
            }
            (_, None) if lanes == 3 => {
                self.load_part(to, from, 2, None);
                self.insert_element(to, 2, from.plus(8));
            }
            (encoding, None) => {
                let (opcode, to) = match (encoding, lanes) {
                    (Encoding::Sse, 1) => (Movss_xmm_xmmm32, Xmm(to)),
                    (Encoding::Sse, _) => (Movsd_xmm_xmmm64, Xmm(to)),
                    (Encoding::Vex, 1) => (VEX_Vmovss_xmm_m32, Xmm(to)),
                    (Encoding::Vex, 2) => (VEX_Vmovsd_xmm_m64, Xmm(to)),
                    (Encoding::Vex, _) => (VEX_Vmovups_xmm_xmmm128, Xmm(to)),
                    (Encoding::Evex, 1) => (EVEX_Vmovss_xmm_k1z_m32, Xmm(to)),
                    (Encoding::Evex, 4) => (EVEX_Vmovups_xmm_k1z_xmmm128, Xmm(to)),
                    (Encoding::Evex, _) => (EVEX_Vmovups_ymm_k1z_ymmm256, Ymm(to)),
                };
                let from = self.address(from);
                self.encode(opcode, &[to, from]);
            }
        }
    }

    /// The masked store of AVX2 is very slow on AMD cores, so a part is stored in pieces.
    pub fn store(&mut self, to: Memory, x: u8, lanes: i64, mask: Option<Memory>) {
        let mut masking = Masking::All;
        if let (Encoding::Evex, Some(mask)) = (self.encoding, mask) {
            self.set_mask(mask);
            masking = Masking::Merge(LANES);
        }
        let (opcode, value) = match (self.encoding, lanes) {
            (Encoding::Evex, 1) => (EVEX_Vmovss_m32_k1_xmm, Xmm(x)),
            (Encoding::Evex, 4) => (EVEX_Vmovups_xmmm128_k1z_xmm, Xmm(x)),
            (Encoding::Evex, 8) => (EVEX_Vmovups_ymmm256_k1z_ymm, Ymm(x)),
            (Encoding::Evex, _) => (EVEX_Vmovups_zmmm512_k1z_zmm, Zmm(x)),
            (Encoding::Sse, 1) => (Movss_xmmm32_xmm, Xmm(x)),
            (Encoding::Sse, 2 | 3) => (Movlps_m64_xmm, Xmm(x)),
            (Encoding::Sse, _) => (Movups_xmmm128_xmm, Xmm(x)),
            (Encoding::Vex, 1) => (VEX_Vmovss_m32_xmm, Xmm(x)),
            (Encoding::Vex, 2 | 3) => (VEX_Vmovlps_m64_xmm, Xmm(x)),
            (Encoding::Vex, 4..8) => (VEX_Vmovups_xmmm128_xmm, Xmm(x)),
            (Encoding::Vex, _) => (VEX_Vmovups_ymmm256_ymm, Ymm(x)),
        };
        let start = self.address(to);
        self.encode_masked(opcode, masking, &[start, value]);
        match (self.encoding, lanes) {
            (Encoding::Sse | Encoding::Vex, 3) => {
                let operands = [self.address(to.plus(8)), Xmm(x), Byte(2)];
                match self.encoding {
                    Encoding::Sse => self.encode(Extractps_rm32_xmm_imm8, &operands),
                    _ => self.encode(VEX_Vextractps_rm32_xmm_imm8, &operands),
                }
            }
            (Encoding::Vex, 5..8) => {
                self.upper_half(x, x, 8);
                self.store(to.plus(16), x, lanes - 4, None);
            }
            _ => {}
        }
    }

    /// Loads up to four elements into the first lanes, and zeroes the others.
    pub fn gather_quad(&mut self, to: u8, elements: &[Memory]) {
        self.load_part(to, elements[0], 1, None);
        for (lane, &element) in (0..).zip(elements).skip(1) {
            self.insert_element(to, lane, element);
        }
    }

    fn insert_element(&mut self, to: u8, lane: u8, element: Memory) {
        let (to, element, control) = (Xmm(to), self.address(element), Byte(lane << 4));
        let operands = [to, to, element, control];
        match self.encoding {
            Encoding::Sse => self.encode(Insertps_xmm_xmmm32_imm8, &operands[1..]),
            Encoding::Vex => self.encode(VEX_Vinsertps_xmm_xmm_xmmm32_imm8, &operands),
            Encoding::Evex => self.encode(EVEX_Vinsertps_xmm_xmm_xmmm32_imm8, &operands),
        }
    }

    /// Replaces a quad, other than the first, by the first of `from`.
    pub fn insert_quad(&mut self, to: u8, quad: usize, from: Last) {
        let opcode = match self.encoding {
            Encoding::Evex => EVEX_Vinsertf32x4_zmm_k1z_zmm_xmmm128_imm8,
            _ => VEX_Vinsertf128_ymm_ymm_xmmm128_imm8,
        };
        let from = if let Last::Register(number) = from { Xmm(number) } else { from.into() };
        self.encode(opcode, &[self.whole(to), self.whole(to), from, Byte(quad as u8)]);
    }

    /// Moves the upper half of the first `lanes` lanes to the start.
    pub fn upper_half(&mut self, to: u8, x: u8, lanes: i64) {
        match (self.encoding, lanes) {
            (Encoding::Evex, 16) => {
                self.encode(EVEX_Vextractf32x8_ymmm256_k1z_zmm_imm8, &[Ymm(to), Zmm(x), Byte(1)]);
            }
            (Encoding::Evex, _) => {
                self.encode(EVEX_Vextractf32x4_xmmm128_k1z_zmm_imm8, &[Xmm(to), Zmm(x), Byte(1)]);
            }
            _ => self.encode(VEX_Vextractf128_xmmm128_ymm_imm8, &[Xmm(to), Ymm(x), Byte(1)]),
        }
    }

    /// Loads a vector with each quad rearranged by the same four indices.
    pub fn shuffle_quads(&mut self, to: u8, from: Memory, pattern: &[u32]) {
        let control = pattern.iter().rev().fold(0, |control, &lane| control << 2 | lane as u8);
        let (to, from, control) = (self.whole(to), self.address(from), Byte(control));
        match self.encoding {
            Encoding::Sse => {
                self.encode(Movups_xmm_xmmm128, &[to, from]);
                self.encode(Shufps_xmm_xmmm128_imm8, &[to, to, control]);
            }
            Encoding::Vex => self.encode(VEX_Vpermilps_ymm_ymmm256_imm8, &[to, from, control]),
            Encoding::Evex => {
                self.encode(EVEX_Vpermilps_zmm_k1z_zmmm512b32_imm8, &[to, from, control]);
            }
        }
    }

    /// The indices with which [`Instructions::permute`] gives this pattern. SSE picks bytes.
    pub fn permutation(&self, pattern: &[u32]) -> Vec<u32> {
        match self.encoding {
            Encoding::Sse => pattern.iter().map(|lane| lane * 0x0404_0404 + 0x0302_0100).collect(),
            _ => pattern.to_vec(),
        }
    }

    pub fn permute(&mut self, x: u8, indices: u8) {
        let (x, indices) = (self.whole(x), self.whole(indices));
        match self.encoding {
            Encoding::Sse => self.encode(Pshufb_xmm_xmmm128, &[x, indices]),
            Encoding::Vex => self.encode(VEX_Vpermps_ymm_ymm_ymmm256, &[x, indices, x]),
            Encoding::Evex => self.encode(EVEX_Vpermps_zmm_k1z_zmm_zmmm512b32, &[x, indices, x]),
        }
    }
}
