//! ONNX's element types: how each is stored, and which of the graph's types carries it.

use anyhow::{Context, Result};

use crate::graph::Type;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Element {
    /// Its number in the standard.
    pub code: i32,
    pub name: &'static str,
    pub bits: usize,
    pub encoding: Encoding,
    /// The type that holds it in a call, unless only constants can have it.
    pub in_a_call: Option<Type>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Unsigned,
    Signed,
    /// A sign, an exponent with this bias, and so many bits of fraction.
    Float {
        fraction: usize,
        bias: i32,
        special: Special,
    },
    /// A power of two, as its exponent plus 127.
    Exponent,
}

/// Which bits of a floating-point type are no finite number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Special {
    /// Those with the largest exponent, as in IEEE 754.
    Exponent,
    /// All ones after the sign are NaN.
    Ones,
    /// The negative zero is NaN.
    NegativeZero,
    None,
}

const fn row(
    code: i32,
    name: &'static str,
    bits: usize,
    encoding: Encoding,
    in_a_call: Option<Type>,
) -> Element {
    Element { code, name, bits, encoding, in_a_call }
}

const fn float(fraction: usize, bias: i32, special: Special) -> Encoding {
    Encoding::Float { fraction, bias, special }
}

pub const FLOAT: Element = row(1, "float", 32, float(23, 127, Special::Exponent), Some(Type::F32));
pub const DOUBLE: Element = row(11, "double", 64, float(52, 1023, Special::Exponent), None);
const TABLE: &[Element] = &[
    FLOAT,
    row(2, "uint8", 8, Encoding::Unsigned, Some(Type::U8)),
    row(3, "int8", 8, Encoding::Signed, Some(Type::I8)),
    row(4, "uint16", 16, Encoding::Unsigned, None),
    row(5, "int16", 16, Encoding::Signed, None),
    row(6, "int32", 32, Encoding::Signed, Some(Type::I32)),
    row(7, "int64", 64, Encoding::Signed, Some(Type::I64)),
    row(9, "bool", 8, Encoding::Unsigned, Some(Type::Bool)),
    row(10, "float16", 16, float(10, 15, Special::Exponent), Some(Type::F16)),
    DOUBLE,
    row(12, "uint32", 32, Encoding::Unsigned, None),
    row(13, "uint64", 64, Encoding::Unsigned, None),
    row(16, "bfloat16", 16, float(7, 127, Special::Exponent), Some(Type::Bf16)),
    row(17, "float8e4m3fn", 8, float(3, 7, Special::Ones), None),
    row(18, "float8e4m3fnuz", 8, float(3, 8, Special::NegativeZero), None),
    row(19, "float8e5m2", 8, float(2, 15, Special::Exponent), None),
    row(20, "float8e5m2fnuz", 8, float(2, 16, Special::NegativeZero), None),
    row(21, "uint4", 4, Encoding::Unsigned, None),
    row(22, "int4", 4, Encoding::Signed, None),
    row(23, "float4e2m1", 4, float(1, 1, Special::None), None),
    row(24, "float8e8m0", 8, Encoding::Exponent, None),
    row(25, "uint2", 2, Encoding::Unsigned, None),
    row(26, "int2", 2, Encoding::Signed, None),
];

impl Element {
    pub fn of_code(code: i64) -> Result<Element> {
        let found = TABLE.iter().find(|row| i64::from(row.code) == code).copied();
        found.with_context(|| {
            format!("the data type numbered {code} is no type of real numbers that is known")
        })
    }

    pub fn of_type(dtype: Type) -> Element {
        *TABLE.iter().find(|row| row.in_a_call == Some(dtype)).expect("each type has a row")
    }

    pub fn is_float(self) -> bool {
        !matches!(self.encoding, Encoding::Unsigned | Encoding::Signed)
    }

    /// The type of its values in a graph, which computes every floating-point type in `f32`.
    pub fn carrier(self) -> Type {
        if self.is_float() { Type::F32 } else { self.in_a_call.unwrap_or(Type::I64) }
    }

    /// The integer with these bits.
    pub fn integer(self, bits: u64) -> i64 {
        let spare = 64 - self.bits;
        match self.encoding {
            Encoding::Signed => (bits << spare).cast_signed() >> spare,
            _ => (bits << spare >> spare).cast_signed(),
        }
    }

    /// The number with these bits.
    pub fn real(self, bits: u64) -> f64 {
        let (fraction, bias, special) = match self.encoding {
            _ if self == DOUBLE => return f64::from_bits(bits),
            Encoding::Float { fraction, bias, special } => (fraction, bias, special),
            Encoding::Exponent => {
                return if bits == 255 { f64::NAN } else { 2_f64.powi(bits as i32 - 127) };
            }
            _ => return self.integer(bits) as f64,
        };
        let (sign, unit) = (1 << (self.bits - 1), 1 << fraction);
        let (exponent, digits) = ((bits % sign) >> fraction, bits % unit);
        let size = match special {
            Special::Exponent if bits % sign == sign - unit => f64::INFINITY,
            Special::Exponent if bits % sign > sign - unit => f64::NAN,
            Special::Ones if bits % sign == sign - 1 => f64::NAN,
            Special::NegativeZero if bits == sign => f64::NAN,
            _ => {
                (digits + unit * exponent.min(1)) as f64
                    * 2_f64.powi(exponent.max(1) as i32 - bias - fraction as i32)
            }
        };
        if bits & sign == 0 { size } else { -size }
    }

    /// Gives its nearest finite value to any number, with ties to even, for a type of up to 32 bits.
    pub fn saturating(self) -> impl Fn(f64) -> f64 {
        let is_signed = u32::from(self.encoding == Encoding::Signed);
        let greatest = 2_f64.powi(self.bits as i32 - is_signed as i32) - 1.0;
        let codes = if self.is_float() { 0..1_u64 << self.bits.min(8) } else { 0..0 };
        let values = Vec::from_iter(
            codes.map(|bits| (self.real(bits), bits % 2)).filter(|it| it.0.is_finite()),
        );
        move |x| {
            let gap = |it: &&(f64, u64)| ((it.0 - x.clamp(-1e9, 1e9)).abs().to_bits(), it.1);
            let nearest = values.iter().min_by_key(gap).map(|it| if x.is_nan() { x } else { it.0 });
            nearest.unwrap_or_else(|| {
                x.round_ties_even().clamp((-greatest - 1.0) * f64::from(is_signed), greatest)
            })
        }
    }
}
