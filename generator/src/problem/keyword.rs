//! The words by which a spec names the values of enums.

use kernelgen_runtime::Isa;

use super::axis::Op;
use super::blocking::{Algorithm, CoreName, LoopOrder, TileSource, WinogradSchedule};
use super::description::{Layout, Pass};
use super::fault::backquoted;
use super::kind::Operator;
use super::post_op::Binary;
use super::types::{DType, Per};

/// An enum whose values are words in a spec.
pub trait Keyword: Copy + 'static {
    const VALUES: &'static [Self];

    /// The word in a spec.
    fn word(self) -> &'static str;

    /// The value that a word names, in any case.
    fn from_word(word: &str) -> Option<Self> {
        Self::VALUES.iter().copied().find(|value| value.word().eq_ignore_ascii_case(word))
    }
}

/// Implements [`Keyword`], which must be in scope.
macro_rules! keywords {
    ($($enum:ident { $($variant:ident = $word:literal),+ })+) => {$(
        impl Keyword for $enum {
            const VALUES: &'static [Self] = &[$(Self::$variant),+];

            fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }
    )+};
}
pub(crate) use keywords;

keywords! {
    Algorithm { Auto = "auto", Direct = "direct", Winograd = "winograd" }
    Binary { Add = "add", Sub = "sub", Mul = "mul", Div = "div", Min = "min", Max = "max", Prelu = "prelu" }
    CoreName { Znver3 = "znver3", Znver4 = "znver4", Znver5 = "znver5", SkylakeAvx512 = "skylake-avx512", IcelakeServer = "icelake-server", Sapphirerapids = "sapphirerapids", Alderlake = "alderlake", CortexA72 = "cortex-a72", NeoverseN1 = "neoverse-n1", NeoverseV2 = "neoverse-v2", AppleM1 = "apple-m1" }
    DType { F32 = "f32", Bf16 = "bf16", F16 = "f16", U8 = "u8", I8 = "i8", I32 = "i32" }
    Layout { Nhwc = "nhwc", Nchw = "nchw", Nchw8c = "nchw8c", Nchw16c = "nchw16c" }
    LoopOrder { RowsInner = "rows_inner", ChannelsInner = "channels_inner" }
    Op { Conv = "conv", Deconv = "deconv" }
    Operator { Conv = "conv", Deconv = "deconv", Linear = "linear", MatMul = "matmul", MaxPool = "max_pool", AvgPool = "avg_pool" }
    Pass { Forward = "forward", BackwardData = "backward_data", BackwardWeights = "backward_weights" }
    Per { Scalar = "scalar", Channel = "channel", Element = "element" }
    TileSource { InPlace = "in_place", Band = "band" }
    WinogradSchedule { Fused = "fused", Staged = "staged" }
}

impl Keyword for Isa {
    const VALUES: &'static [Self] = Isa::ALL;

    fn word(self) -> &'static str {
        self.name()
    }
}

/// "`a`, `b` or `c`".
pub fn alternatives(words: &[&str]) -> String {
    let words: Vec<_> = words.iter().map(|word| backquoted(word)).collect();
    match words.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => words.concat(),
    }
}
