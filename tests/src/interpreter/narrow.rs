//! Vector instructions on 8-bit and 16-bit elements: conversions, dot products and shuffles.

use bytemuck::{bytes_of, bytes_of_mut};
use half::f16;
use iced_x86::Mnemonic;

use super::Effect;
use super::float;
use super::machine::Vector;
use super::operands::{ALL, Operand, Operands, Place};

pub fn effect(mnemonic: Mnemonic, operands: Operands) -> Option<Effect> {
    use Mnemonic::*;
    let control = operands.immediate.unwrap_or(0);
    Some(match mnemonic {
        Vpmovzxbw => convert(operands, 1, 2, |byte| byte)?,
        Vpmovzxbd => convert(operands, 1, 4, |byte| byte)?,
        Vpmovzxwd => convert(operands, 2, 4, |word| word)?,
        Vpmovsxbw => convert(operands, 1, 2, |byte| byte as i8 as u32)?,
        Vpmovsxbd => convert(operands, 1, 4, |byte| byte as i8 as u32)?,
        Vpmovsxwd => convert(operands, 2, 4, |word| word as i16 as u32)?,
        Vpmovdb => convert(operands, 4, 1, |lane| lane)?,
        Vpmovdw => convert(operands, 4, 2, |lane| lane)?,
        Vcvtph2ps => {
            convert(operands, 2, 4, |word| f16::from_bits(word as u16).to_f32().to_bits())?
        }
        // Only to nearest, whether the immediate says so or leaves it to MXCSR.
        Vcvtps2ph if control & 4 != 0 || control & 3 == 0 => {
            convert(operands, 4, 2, |lane| f16::from_f32(f32::from_bits(lane)).to_bits().into())?
        }
        Vcvtneps2bf16 => convert(operands, 4, 2, float::to_bf16)?,

        Vpdpbusd => accumulate(operands, |sum, first, last| {
            let pairs = first.to_le_bytes().into_iter().zip(last.to_le_bytes());
            let products = pairs.map(|(a, b)| i32::from(a) * i32::from(b.cast_signed()));
            sum.wrapping_add_signed(products.sum())
        }),
        Vpdpwssd => accumulate(operands, |sum, a, b| sum.wrapping_add(word_products(a, b))),
        Vdpbf16ps => accumulate(operands, float::add_bf16_products),
        Vpmaddwd => gather::<4>(operands, |[first, last], at| word_products(first[at], last[at])),

        Vpackssdw => pack::<2>(operands, i16::MIN.into(), i16::MAX.into()),
        Vpackusdw => pack::<2>(operands, 0, u16::MAX.into()),
        Vpacksswb => pack::<1>(operands, i8::MIN.into(), i8::MAX.into()),
        Vpackuswb => pack::<1>(operands, 0, u8::MAX.into()),
        Vpunpcklbw => interleave::<1>(operands, 0),
        Vpunpckhbw => interleave::<1>(operands, 8),
        Vpunpcklwd => interleave::<2>(operands, 0),
        Vpunpckhwd => interleave::<2>(operands, 4),
        Vpshufb => gather::<1>(operands, |[first, last], at| match element(last, 1, at) as usize {
            0x80.. => 0,
            index => element(first, 1, at & !15 | index & 15),
        }),
        Vpblendw => {
            gather::<2>(operands, move |from, at| element(&from[control >> (at % 8) & 1], 2, at))
        }
        Vpinsrb => insert(operands, 1),
        Vpinsrw => insert(operands, 2),
        Vpinsrd => insert(operands, 4),
        Vpinsrq => insert(operands, 8),
        Vpextrb => extract(operands, 1),
        Vpextrw => extract(operands, 2),
        Vpextrq => extract(operands, 8),
        _ => return None,
    })
}

/// An element of up to four bytes, extended with zeros.
#[inline(always)]
fn element(vector: &Vector, bytes: usize, index: usize) -> u32 {
    let start = index * bytes;
    vector[start / 4] >> (start % 4 * 8) & u32::MAX >> (32 - 8 * bytes)
}

#[inline(always)]
fn set_element(vector: &mut Vector, bytes: usize, index: usize, value: u32) {
    bytes_of_mut(vector)[index * bytes..][..bytes].copy_from_slice(&value.to_le_bytes()[..bytes]);
}

/// Takes elements of `from` bytes to elements of `to` bytes. The wider side says how many, and a
/// mask suppresses faults on either.
fn convert(operands: Operands, from: usize, to: usize, each: fn(u32) -> u32) -> Option<Effect> {
    if matches!(operands.last.place, Place::Broadcast(_)) {
        return None;
    }
    let count = if to > from { operands.target.bytes / to } else { operands.last.bytes / from };
    let mut writing = operands.with_element(to);
    writing.target = Operand { bytes: count * to, ..operands.target };
    Some(Box::new(move |machine| {
        let selected = writing.selected(machine);
        let source = operands.with_element(from).read(machine, &operands.last, selected);
        let mut result = [0; 16];
        (0..count)
            .for_each(|at| set_element(&mut result, to, at, each(element(&source, from, at))));
        writing.write(machine, &result);
    }))
}

/// Updates each lane of the target with the same lane of both sources.
fn accumulate(
    operands: Operands,
    step: impl Fn(u32, u32, u32) -> u32 + Send + Sync + 'static,
) -> Effect {
    Box::new(move |machine| {
        let last = operands.read(machine, &operands.last, operands.selected(machine));
        let (mut sums, first) =
            (*operands.target.register(machine), operands.first.register(machine));
        for lane in 0..operands.lanes() {
            sums[lane] = step(sums[lane], first[lane], last[lane]);
        }
        operands.write(machine, &sums);
    })
}

fn word_products(first: u32, last: u32) -> u32 {
    let product =
        |shift: u32| i32::from((first >> shift) as i16) * i32::from((last >> shift) as i16);
    product(0).wrapping_add(product(16)) as u32
}

/// Computes each element from the whole of both sources, so a mask suppresses no fault.
fn gather<const BYTES: usize>(
    operands: Operands,
    element_at: impl Fn(&[Vector; 2], usize) -> u32 + Send + Sync + 'static,
) -> Effect {
    let operands = operands.with_element(BYTES);
    Box::new(move |machine| {
        let sources =
            [operands.first, operands.last].map(|from| operands.read(machine, &from, ALL));
        let mut result = [0; 16];
        for at in 0..operands.target.bytes / BYTES {
            set_element(&mut result, BYTES, at, element_at(&sources, at));
        }
        operands.write(machine, &result);
    })
}

/// Within each 16 bytes, saturates the signed elements of `first` and then those of `last`.
fn pack<const BYTES: usize>(operands: Operands, least: i32, greatest: i32) -> Effect {
    let (run, spare_bits) = (8 / BYTES, 32 - 16 * BYTES);
    gather::<BYTES>(operands, move |from, at| {
        let wide = element(&from[at / run % 2], 2 * BYTES, at / (2 * run) * run + at % run);
        ((wide << spare_bits) as i32 >> spare_bits).clamp(least, greatest) as u32
    })
}

/// Within each 16 bytes, takes elements from the two sources in turn, from element `start`.
fn interleave<const BYTES: usize>(operands: Operands, start: usize) -> Effect {
    gather::<BYTES>(operands, move |from, at| {
        let within = at % (16 / BYTES);
        element(&from[at % 2], BYTES, at - within + start + within / 2)
    })
}

/// The bytes of the element that the immediate names.
fn chosen(operands: Operands, bytes: usize) -> std::ops::Range<usize> {
    let start = operands.immediate.unwrap_or(0) * bytes % 16;
    start..start + bytes
}

fn insert(operands: Operands, bytes: usize) -> Effect {
    Box::new(move |machine| {
        let [mut result, last] =
            [operands.first, operands.last].map(|from| operands.read(machine, &from, ALL));
        bytes_of_mut(&mut result)[chosen(operands, bytes)]
            .copy_from_slice(&bytes_of(&last)[..bytes]);
        operands.write(machine, &result);
    })
}

fn extract(operands: Operands, bytes: usize) -> Effect {
    Box::new(move |machine| {
        let (mut result, source) = ([0; 16], bytes_of(operands.last.register(machine)));
        bytes_of_mut(&mut result)[..bytes].copy_from_slice(&source[chosen(operands, bytes)]);
        operands.write(machine, &result);
    })
}
