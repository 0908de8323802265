//! The x86 rules for `f32` lanes, given as their bits, where they say more than IEEE 754 does.

use super::machine::Vector;

pub const SIGN: u32 = 1 << 31;
pub const ONE: u32 = 0x3f80_0000;
const QUIET: u32 = 1 << 22;
/// The result of an invalid operation.
const DEFAULT_NAN: u32 = 0xffc0_0000;

#[inline(always)]
fn is_nan(bits: u32) -> bool {
    bits & !SIGN > 0x7f80_0000
}

/// The bits of a result. A NaN is the first NaN among the sources, made quiet.
#[inline(always)]
fn settle<const N: usize>(result: f32, sources: [u32; N]) -> u32 {
    #[cold]
    fn first_nan(sources: &[u32]) -> u32 {
        sources.iter().find(|&&bits| is_nan(bits)).map_or(DEFAULT_NAN, |bits| bits | QUIET)
    }
    if result.is_nan() { first_nan(&{ sources }) } else { result.to_bits() }
}

pub fn unary(source: u32, operation: impl Fn(f32) -> f32) -> u32 {
    settle(operation(f32::from_bits(source)), [source])
}

#[inline(always)]
pub fn binary(first: u32, last: u32, operation: impl Fn(f32, f32) -> f32) -> u32 {
    settle(operation(f32::from_bits(first), f32::from_bits(last)), [first, last])
}

/// ±(left × right) ± addend in each lane, rounded once. Each sign is zero or [`SIGN`], and leaves
/// a NaN as it is.
pub fn fused(sources: [&Vector; 3], signs: [u32; 2]) -> Vector {
    #[inline(always)]
    fn lanes([left, right, addend]: [&Vector; 3], signs: [u32; 2]) -> Vector {
        let mut result = [0; 16];
        for lane in 0..16 {
            let sum = f32::from_bits(left[lane] ^ signs[0])
                .mul_add(f32::from_bits(right[lane]), f32::from_bits(addend[lane] ^ signs[1]));
            result[lane] = settle(sum, [left[lane], right[lane], addend[lane]]);
        }
        result
    }

    // Most of a body's time goes here, and without the feature each lane is a library call.
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("fma") {
        #[target_feature(enable = "fma")]
        fn inlined(sources: [&Vector; 3], signs: [u32; 2]) -> Vector {
            lanes(sources, signs)
        }
        // SAFETY: the CPU has the feature.
        return unsafe { inlined(sources, signs) };
    }
    lanes(sources, signs)
}

/// `last` wins every tie and every comparison with a NaN.
pub fn min(first: u32, last: u32) -> u32 {
    if f32::from_bits(first) < f32::from_bits(last) { first } else { last }
}

/// `last` wins every tie and every comparison with a NaN.
pub fn max(first: u32, last: u32) -> u32 {
    if f32::from_bits(first) > f32::from_bits(last) { first } else { last }
}

/// One of the 32 predicates of `vcmpps`, whose upper half only differ in what they signal.
pub fn compare(first: u32, last: u32, predicate: usize) -> bool {
    let ordered = predicate & 7;
    match f32::from_bits(first).partial_cmp(&f32::from_bits(last)) {
        None => (3..=6).contains(&ordered) != (predicate & 8 != 0),
        Some(order) => {
            [order.is_eq(), order.is_lt(), order.is_le(), false][ordered & 3] != (ordered >= 4)
        }
    }
}

/// Rounds to `control >> 4` binary places, in the direction that its low three bits name.
pub fn round(source: u32, control: usize) -> u32 {
    let mode = if control & 4 != 0 { 0 } else { control & 3 };
    let round = [f64::round_ties_even, f64::floor, f64::ceil, f64::trunc][mode];
    let scale = f64::from(1 << (control >> 4));
    unary(source, |value| (round(f64::from(value) * scale) / scale) as f32)
}

/// What does not fit, and NaN, become the least integer.
pub fn to_integer(source: u32, round: fn(f32) -> f32) -> u32 {
    let value = round(f32::from_bits(source));
    if value.abs() < 2_147_483_648.0 { value as i32 as u32 } else { SIGN }
}

/// A subnormal becomes the zero of its sign.
#[inline(always)]
fn flush(bits: u32) -> u32 {
    if bits & 0x7f80_0000 == 0 { bits & SIGN } else { bits }
}

/// `vcvtneps2bf16`: to nearest even, with a subnormal taken for zero.
pub fn to_bf16(source: u32) -> u32 {
    let even_bias = 0x7fff + (source >> 16 & 1);
    (if is_nan(source) { source | QUIET } else { flush(source) + even_bias }) >> 16
}

/// `vdpbf16ps`: two fused steps, the upper halves first, with subnormals flushed on both sides.
pub fn add_bf16_products(sum: u32, first: u32, last: u32) -> u32 {
    let pairs = [[first & !0xffff, last & !0xffff], [first << 16, last << 16]];
    pairs.into_iter().fold(sum, |sum, [left, right]| flushed_product(sum, left, right))
}

/// `sum + left × right`, rounded once, with subnormals flushed on both sides. The product must have
/// at most 24 significant bits, so that rounding to `f64` first changes no result.
#[inline(always)]
pub fn flushed_product(sum: u32, left: u32, right: u32) -> u32 {
    let wide = |bits| f64::from(f32::from_bits(flush(bits)));
    flush(settle((wide(left) * wide(right) + wide(sum)) as f32, [left, right, sum]))
}
