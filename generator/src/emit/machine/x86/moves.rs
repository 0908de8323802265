//! Loads, stores and shuffles, which differ in kind between the instruction sets.

use dynasmrt::DynasmApi;
use iced_x86::Code::*;

use super::evex::Argument::{self, Byte, Mask, Xmm, Ymm, Zmm};
use super::evex::Masking;
use super::{CONSTANTS, Code, Encoding, FRAME, Source};
use crate::emit::machine::Memory;

/// The mask register of partial loads and stores.
pub const LANES: u8 = 1;

impl Code {
    /// Whether arithmetic may read this vector from memory. SSE faults on unaligned ones.
    pub fn computes_from(&self, memory: Memory) -> bool {
        self.encoding != Encoding::Sse || [FRAME, CONSTANTS].contains(&memory.base)
    }

    pub fn computes_from_broadcast(&self) -> bool {
        self.encoding == Encoding::Evex
    }

    pub fn broadcast(&mut self, to: u8, element: Memory) {
        let place = self.resolve(element);
        match self.encoding {
            Encoding::Sse => {
                at!(self, place, (movss Rx(to),) ());
                asm!(self; shufps Rx(to), Rx(to), 0);
            }
            // The same load as `vbroadcastss`, which dynasm 5.1 always encodes for four lanes.
            Encoding::Vex => at!(self, place, (vpbroadcastd Ry(to), DWORD) ()),
            Encoding::Evex => {
                self.evex(EVEX_Vbroadcastss_zmm_k1z_xmmm32, &[Zmm(to), Argument::Memory(place)]);
            }
        }
    }

    pub fn broadcast_pair(&mut self, to: u8, pair: Memory) {
        let pair = Argument::Memory(self.resolve(pair));
        match self.encoding {
            Encoding::Sse => unreachable!("SSE bodies pair no lanes"),
            Encoding::Vex => self.evex(VEX_Vbroadcastsd_ymm_m64, &[Ymm(to), pair]),
            Encoding::Evex => self.evex(EVEX_Vbroadcastsd_zmm_k1z_xmmm64, &[Zmm(to), pair]),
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
            let place = self.resolve(mask);
            self.evex(VEX_Kmovw_kr_km16, &[Mask(LANES), Argument::Memory(place)]);
        }
    }

    /// Loads fewer lanes than a vector has.
    pub fn load_part(&mut self, to: u8, from: Memory, lanes: i64, mask: Option<Memory>) {
        match (self.encoding, mask) {
            (Encoding::Evex, Some(mask)) => {
                self.set_mask(mask);
                let arguments = [Zmm(to), self.source(from).into()];
                self.evex_masked(EVEX_Vmovups_zmm_k1z_zmmm512, Masking::Zero(LANES), &arguments);
            }
            (_, Some(mask)) => {
                let mask = self.resolve(mask);
                at!(self, mask, (vmovups Ry(to),) ());
                let place = self.resolve(from);
                at!(self, place, (vmaskmovps Ry(to), Ry(to),) ());
            }
            (_, None) if lanes == 3 => {
                self.load_part(to, from, 2, None);
                self.insert_element(to, 2, from.plus(8));
            }
            (encoding, None) => {
                let place = self.resolve(from);
                let memory = Argument::Memory(place);
                match (encoding, lanes) {
                    (Encoding::Sse, 1) => at!(self, place, (movss Rx(to),) ()),
                    (Encoding::Sse, _) => at!(self, place, (movsd Rx(to), QWORD) ()),
                    (Encoding::Vex, 1) => at!(self, place, (vmovss Rx(to),) ()),
                    (Encoding::Vex, 2) => at!(self, place, (vmovsd Rx(to),) ()),
                    (Encoding::Vex, _) => at!(self, place, (vmovups Rx(to),) ()),
                    (Encoding::Evex, 1) => self.evex(EVEX_Vmovss_xmm_k1z_m32, &[Xmm(to), memory]),
                    (Encoding::Evex, 4) => {
                        self.evex(EVEX_Vmovups_xmm_k1z_xmmm128, &[Xmm(to), memory])
                    }
                    (Encoding::Evex, _) => {
                        self.evex(EVEX_Vmovups_ymm_k1z_ymmm256, &[Ymm(to), memory])
                    }
                }
            }
        }
    }

    /// The masked store of AVX2 is very slow on AMD cores, so a part is stored in pieces.
    pub fn store(&mut self, to: Memory, x: u8, lanes: i64, mask: Option<Memory>) {
        if let (Encoding::Evex, Some(mask)) = (self.encoding, mask) {
            self.set_mask(mask);
        }
        let place = self.resolve(to);
        let memory = Argument::Memory(place);
        match (self.encoding, lanes) {
            (Encoding::Evex, 1) => self.evex(EVEX_Vmovss_m32_k1_xmm, &[memory, Xmm(x)]),
            (Encoding::Evex, 4) => self.evex(EVEX_Vmovups_xmmm128_k1z_xmm, &[memory, Xmm(x)]),
            (Encoding::Evex, 8) => self.evex(EVEX_Vmovups_ymmm256_k1z_ymm, &[memory, Ymm(x)]),
            (Encoding::Evex, _) => {
                let masking = if mask.is_some() { Masking::Merge(LANES) } else { Masking::All };
                self.evex_masked(EVEX_Vmovups_zmmm512_k1z_zmm, masking, &[memory, Zmm(x)]);
            }
            (Encoding::Sse, 1) => at!(self, place, (movss) (, Rx(x))),
            (Encoding::Sse, 2 | 3) => at!(self, place, (movlps) (, Rx(x))),
            (Encoding::Sse, _) => at!(self, place, (movups) (, Rx(x))),
            (Encoding::Vex, 1) => at!(self, place, (vmovss) (, Rx(x))),
            (Encoding::Vex, 2 | 3) => at!(self, place, (vmovlps) (, Rx(x))),
            (Encoding::Vex, 4..8) => at!(self, place, (vmovups) (, Rx(x))),
            (Encoding::Vex, _) => at!(self, place, (vmovups) (, Ry(x))),
        }
        match (self.encoding, lanes) {
            (Encoding::Sse | Encoding::Vex, 3) => {
                let third = self.resolve(to.plus(8));
                match self.encoding {
                    Encoding::Sse => at!(self, third, (extractps DWORD) (, Rx(x), 2)),
                    _ => at!(self, third, (vextractps DWORD) (, Rx(x), 2)),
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
        let (place, control) = (self.resolve(element), lane << 4);
        match self.encoding {
            Encoding::Sse => at!(self, place, (insertps Rx(to),) (, control as i8)),
            Encoding::Vex => at!(self, place, (vinsertps Rx(to), Rx(to),) (, control as i8)),
            Encoding::Evex => {
                let arguments = [Xmm(to), Xmm(to), Argument::Memory(place), Byte(control)];
                self.evex(EVEX_Vinsertps_xmm_xmm_xmmm32_imm8, &arguments);
            }
        }
    }

    /// Replaces a quad, other than the first, by the first of `from`.
    pub fn insert_quad(&mut self, to: u8, quad: usize, from: Source) {
        match (self.encoding, from) {
            (Encoding::Evex, _) => {
                let from =
                    if let Source::Register(number) = from { Xmm(number) } else { from.into() };
                let arguments = [Zmm(to), Zmm(to), from, Byte(quad as u8)];
                self.evex(EVEX_Vinsertf32x4_zmm_k1z_zmm_xmmm128_imm8, &arguments);
            }
            (_, Source::Register(number)) => asm!(self; vinsertf128 Ry(to), Ry(to), Rx(number), 1),
            (_, Source::Memory(place) | Source::Broadcast(place)) => {
                at!(self, place, (vinsertf128 Ry(to), Ry(to),) (, 1));
            }
        }
    }

    /// Moves the upper half of the first `lanes` lanes to the start.
    pub fn upper_half(&mut self, to: u8, x: u8, lanes: i64) {
        match (self.encoding, lanes) {
            (Encoding::Evex, 16) => {
                self.evex(EVEX_Vextractf32x8_ymmm256_k1z_zmm_imm8, &[Ymm(to), Zmm(x), Byte(1)]);
            }
            (Encoding::Evex, _) => {
                self.evex(EVEX_Vextractf32x4_xmmm128_k1z_zmm_imm8, &[Xmm(to), Zmm(x), Byte(1)]);
            }
            _ => asm!(self; vextractf128 Rx(to), Ry(x), 1),
        }
    }

    /// Loads a vector with each quad rearranged by the same four indices.
    pub fn shuffle_quads(&mut self, to: u8, from: Memory, pattern: &[u32]) {
        let control = pattern.iter().rev().fold(0, |control, &lane| control << 2 | lane as u8);
        let place = self.resolve(from);
        match self.encoding {
            Encoding::Sse => {
                at!(self, place, (movups Rx(to),) ());
                asm!(self; shufps Rx(to), Rx(to), control as i8);
            }
            Encoding::Vex => at!(self, place, (vpermilps Ry(to),) (, control as i8)),
            Encoding::Evex => {
                let arguments = [Zmm(to), Argument::Memory(place), Byte(control)];
                self.evex(EVEX_Vpermilps_zmm_k1z_zmmm512b32_imm8, &arguments);
            }
        }
    }

    /// The indices with which [`Code::permute`] gives this pattern. SSE picks bytes.
    pub fn permutation(&self, pattern: &[u32]) -> Vec<u32> {
        match self.encoding {
            Encoding::Sse => pattern.iter().map(|lane| lane * 0x0404_0404 + 0x0302_0100).collect(),
            _ => pattern.to_vec(),
        }
    }

    pub fn permute(&mut self, x: u8, indices: u8) {
        match self.encoding {
            Encoding::Sse => asm!(self; pshufb Rx(x), Rx(indices)),
            Encoding::Vex => asm!(self; vpermps Ry(x), Ry(indices), Ry(x)),
            Encoding::Evex => {
                self.evex(EVEX_Vpermps_zmm_k1z_zmm_zmmm512b32, &[Zmm(x), Zmm(indices), Zmm(x)]);
            }
        }
    }
}
