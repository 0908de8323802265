//! The table of unary post-ops, from which the generator reads, prints and describes them too.
//!
//! A new op needs its row here. The compiler then asks for its three formulas: in `post_op` beside
//! this file, and in the generator's `emit::post_ops` and `reference::post_ops`.

use alloc::vec;
use alloc::vec::Vec;

/// What is known of a unary op apart from its formula.
#[derive(Clone, Copy, Debug)]
pub struct UnaryRow {
    /// Its name in a spec.
    pub word: &'static str,
    /// Its name in [`Unary`].
    pub variant: &'static str,
    /// The fields of that variant, which are also its keys in a spec.
    pub parameters: &'static [UnaryParameter],
    /// The op with these values, if there is one for each parameter.
    pub with: fn(&[f32]) -> Option<Unary>,
}

/// A number that a unary op takes. It is finite, unless it is the default.
#[derive(Clone, Copy, Debug)]
pub struct UnaryParameter {
    /// Its name.
    pub key: &'static str,
    /// `None` if a spec must state it.
    pub default: Option<f32>,
}

/// Each row is an op's word, its variant, and its parameters with their defaults.
macro_rules! table {
    ($($word:literal => $variant:ident $({ $($key:ident: $default:expr),+ })?,)+) => {
        /// A post-op that is a function of the value alone.
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[allow(missing_docs)]
        pub enum Unary {
            $($variant $({ $($key: f32),+ })?,)+
        }

        impl Unary {
            /// Every op, in the order in which messages list them.
            pub const TABLE: &[UnaryRow] = &[$(table!(@row $word, $variant, $($($key: $default),+)?)),+];

            /// This op's row.
            pub fn row(self) -> &'static UnaryRow {
                match self {
                    $(Self::$variant { .. } => &const { table!(@row $word, $variant, $($($key: $default),+)?) },)+
                }
            }

            /// The value of each of the row's parameters.
            pub fn values(self) -> Vec<f32> {
                match self {
                    $(Self::$variant $({ $($key),+ })? => vec![$($($key),+)?],)+
                }
            }
        }
    };
    (@row $word:literal, $variant:ident, $($key:ident: $default:expr),*) => {
        UnaryRow {
            word: $word,
            variant: stringify!($variant),
            parameters: &[$(UnaryParameter { key: stringify!($key), default: $default }),*],
            with: |values| match *values {
                [$($key),*] => Some(Unary::$variant { $($key),* }),
                _ => None,
            },
        }
    };
}

table! {
    "relu" => Relu,
    "relu6" => Relu6,
    "leaky_relu" => LeakyRelu { alpha: Some(0.01) },
    "clamp" => Clamp { min: Some(f32::NEG_INFINITY), max: Some(f32::INFINITY) },
    "linear" => Linear { alpha: Some(1.0), beta: Some(0.0) },
    "abs" => Abs,
    "square" => Square,
    "sqrt" => Sqrt,
    "exp" => Exp,
    "log" => Log,
    "pow" => Pow { exponent: None },
    "round" => Round,
    "tanh" => Tanh,
    "sigmoid" => Sigmoid,
    "silu" => Silu,
    "elu" => Elu { alpha: Some(1.0) },
    "softplus" => Softplus,
    "mish" => Mish,
    "gelu" => Gelu,
    "gelu_tanh" => GeluTanh,
    "hardsigmoid" => HardSigmoid { alpha: Some(1.0 / 6.0), beta: Some(0.5) },
    "hardswish" => HardSwish,
    "softsign" => Softsign,
}

impl Unary {
    /// The key and value of each parameter that is not at its default.
    pub fn stated(self) -> impl Iterator<Item = (&'static str, f32)> {
        let all = self.row().parameters.iter().zip(self.values());
        all.filter_map(|(own, value)| (own.default != Some(value)).then_some((own.key, value)))
    }
}

impl UnaryRow {
    /// Whether a spec may give its word alone.
    pub fn stands_alone(&self) -> bool {
        self.parameters.iter().all(|parameter| parameter.default.is_some())
    }
}
