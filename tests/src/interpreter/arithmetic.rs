//! Vector instructions in which each lane depends on the same lane of the sources.

use iced_x86::Mnemonic;

use super::Effect;
use super::float::{self, SIGN};
use super::operands::{ALL, Operands, Place};

pub fn effect(mnemonic: Mnemonic, operands: Operands) -> Option<Effect> {
    use Mnemonic::*;
    let immediate = operands.immediate;
    let signed = |lane: u32| lane as i32;
    Some(match mnemonic {
        Vfmadd132ps => fused::<132>(operands, [0, 0]),
        Vfmadd213ps => fused::<213>(operands, [0, 0]),
        Vfmadd231ps => fused::<231>(operands, [0, 0]),
        Vfmsub132ps => fused::<132>(operands, [0, SIGN]),
        Vfmsub213ps => fused::<213>(operands, [0, SIGN]),
        Vfmsub231ps => fused::<231>(operands, [0, SIGN]),
        Vfnmadd132ps => fused::<132>(operands, [SIGN, 0]),
        Vfnmadd213ps => fused::<213>(operands, [SIGN, 0]),
        Vfnmadd231ps => fused::<231>(operands, [SIGN, 0]),
        Vfnmsub132ps => fused::<132>(operands, [SIGN, SIGN]),
        Vfnmsub213ps => fused::<213>(operands, [SIGN, SIGN]),
        Vfnmsub231ps => fused::<231>(operands, [SIGN, SIGN]),
        Vaddps => binary(operands, |a, b| float::binary(a, b, |a, b| a + b)),
        Vsubps => binary(operands, |a, b| float::binary(a, b, |a, b| a - b)),
        Vmulps => binary(operands, |a, b| float::binary(a, b, |a, b| a * b)),
        Vdivps => binary(operands, |a, b| float::binary(a, b, |a, b| a / b)),
        Vminps => binary(operands, float::min),
        Vmaxps => binary(operands, float::max),
        Vsqrtps => unary(operands, |lane| float::unary(lane, f32::sqrt)),
        Vroundps => unary(operands, move |lane| float::round(lane, immediate.unwrap_or(0) & 15)),
        Vrndscaleps => unary(operands, move |lane| float::round(lane, immediate.unwrap_or(0))),
        Vcvtps2dq => unary(operands, |lane| float::to_integer(lane, f32::round_ties_even)),
        Vcvttps2dq => unary(operands, |lane| float::to_integer(lane, f32::trunc)),
        Vcvtdq2ps => unary(operands, move |lane| (signed(lane) as f32).to_bits()),

        Vandps | Vpand | Vpandd => binary(operands, |a, b| a & b),
        Vandnps | Vpandn | Vpandnd => binary(operands, |a, b| !a & b),
        Vorps | Vpor | Vpord => binary(operands, |a, b| a | b),
        Vxorps | Vpxor | Vpxord => binary(operands, |a, b| a ^ b),
        Vpaddd => binary(operands, u32::wrapping_add),
        Vpsubd => binary(operands, u32::wrapping_sub),
        Vpmulld => binary(operands, u32::wrapping_mul),
        Vpaddw => halves(operands, u16::wrapping_add),
        Vpsubw => halves(operands, u16::wrapping_sub),
        Vpmullw => halves(operands, u16::wrapping_mul),
        Vpminsd => binary(operands, move |a, b| signed(a).min(signed(b)) as u32),
        Vpmaxsd => binary(operands, move |a, b| signed(a).max(signed(b)) as u32),
        Vpminud => binary(operands, u32::min),
        Vpmaxud => binary(operands, u32::max),
        Vpmaxub => bytes(operands, u8::max),
        Vpmaxsb => bytes(operands, |a, b| a.cast_signed().max(b.cast_signed()).cast_unsigned()),
        Vpsrlvd => binary(operands, u32::unbounded_shr),
        Vpslld => shift(operands, u32::unbounded_shl)?,
        Vpsrld => shift(operands, u32::unbounded_shr)?,
        Vpsrad => shift(operands, |lane, count| (lane as i32).unbounded_shr(count) as u32)?,

        Vcmpps => {
            let predicate = immediate?;
            comparison(operands, move |a, b| float::compare(a, b, predicate))
        }
        Vptestmd => comparison(operands, |a, b| a & b != 0),
        Vpcmpeqd => comparison(operands, |a, b| a == b),
        Vpcmpgtd => comparison(operands, move |a, b| signed(a) > signed(b)),
        Vblendvps => Box::new(move |machine| {
            let [first, last, selector] = [operands.first, operands.last, operands.selector]
                .map(|source| operands.read(machine, &source, ALL));
            let choose = |lane| if selector[lane] & SIGN == 0 { first } else { last }[lane];
            operands.write(machine, &std::array::from_fn(choose));
        }),
        // The mask chooses between the sources, so the target's old lanes play no part.
        Vblendmps | Vpblendmd => Box::new(move |machine| {
            let last = operands.read(machine, &operands.last, operands.selected(machine));
            let first = operands.read(machine, &operands.first, ALL);
            operands.write_selected(machine, &first, ALL);
            operands.write(machine, &last);
        }),
        _ => return None,
    })
}

fn halves(operands: Operands, operation: fn(u16, u16) -> u16) -> Effect {
    binary(operands.with_element(2), move |a, b| {
        let half = |shift: u32| u32::from(operation((a >> shift) as u16, (b >> shift) as u16));
        half(0) | half(16) << 16
    })
}

fn bytes(operands: Operands, operation: fn(u8, u8) -> u8) -> Effect {
    binary(operands.with_element(1), move |a, b| {
        let [a, b] = [a, b].map(u32::to_le_bytes);
        u32::from_le_bytes(std::array::from_fn(|index| operation(a[index], b[index])))
    })
}

fn binary(
    operands: Operands,
    operation: impl Fn(u32, u32) -> u32 + Send + Sync + 'static,
) -> Effect {
    Box::new(move |machine| {
        let selected = operands.selected(machine);
        let mut result = operands.read(machine, &operands.first, selected);
        let last = operands.read(machine, &operands.last, selected);
        for lane in 0..16 {
            result[lane] = operation(result[lane], last[lane]);
        }
        operands.write(machine, &result);
    })
}

fn unary(operands: Operands, operation: impl Fn(u32) -> u32 + Send + Sync + 'static) -> Effect {
    binary(operands, move |_, last| operation(last))
}

/// The digits of `ORDER` number the operands that are the two factors and the addend.
fn fused<const ORDER: usize>(operands: Operands, signs: [u32; 2]) -> Effect {
    Box::new(move |machine| {
        let selected = operands.selected(machine);
        let last = operands.read(machine, &operands.last, selected);
        let values = [operands.target.register(machine), operands.first.register(machine), &last];
        let sources =
            [values[ORDER / 100 - 1], values[ORDER / 10 % 10 - 1], values[ORDER % 10 - 1]];
        let result = float::fused(sources, signs);
        operands.write(machine, &result);
    })
}

/// A shift by an immediate.
fn shift(operands: Operands, operation: fn(u32, u32) -> u32) -> Option<Effect> {
    let count = operands.immediate? as u32;
    Some(unary(operands, move |lane| operation(lane, count)))
}

/// Writes a bit a lane to a mask register, or all ones or zeros to each lane of a vector.
fn comparison(
    operands: Operands,
    holds: impl Fn(u32, u32) -> bool + Send + Sync + 'static,
) -> Effect {
    let Place::Mask(target) = operands.target.place else {
        return binary(operands, move |first, last| if holds(first, last) { !0 } else { 0 });
    };
    Box::new(move |machine| {
        let selected = operands.selected(machine);
        let [first, last] =
            [operands.first, operands.last].map(|source| operands.read(machine, &source, selected));
        let bit = |lane: usize| u64::from(holds(first[lane], last[lane])) << lane;
        machine.masks[target] = (0..operands.first.bytes / 4).map(bit).sum::<u64>() & selected;
    })
}
