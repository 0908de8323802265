//! The words by which a spec names the values of enums.

use super::Bodies;
use super::error::quoted;
use super::shape::{Dynamic, PaddingMode};
use crate::problem::{
    Algorithm, Binary, DType, Isa, Layout, LoopOrder, Op, Pass, Per, Source, WinogradSchedule,
};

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

keywords! {
    Algorithm { Auto = "auto", Direct = "direct", Winograd = "winograd" }
    Binary { Add = "add", Sub = "sub", Mul = "mul", Div = "div", Min = "min", Max = "max", Prelu = "prelu" }
    Bodies { Linked = "linked", Dynasm = "dynasm" }
    DType { F32 = "f32", Bf16 = "bf16", F16 = "f16", U8 = "u8", I8 = "i8", I32 = "i32" }
    Dynamic { Batch = "batch", Length = "length" }
    Layout { Nhwc = "nhwc", Nchw = "nchw", Nchw8c = "nchw8c", Nchw16c = "nchw16c" }
    LoopOrder { RowsInner = "rows_inner", ChannelsInner = "channels_inner" }
    Op { Conv = "conv", Deconv = "deconv" }
    PaddingMode { Valid = "valid", Same = "same", SameLower = "same_lower", Causal = "causal" }
    Pass { Forward = "forward", BackwardData = "backward_data", BackwardWeights = "backward_weights" }
    Per { Scalar = "scalar", Channel = "channel", Element = "element" }
    Source { InPlace = "in_place", Band = "band" }
    WinogradSchedule { Fused = "fused", Staged = "staged" }
}

impl Keyword for Isa {
    const VALUES: &'static [Self] = Isa::ALL;

    fn word(self) -> &'static str {
        self.name()
    }
}

/// "`a`, `b` or `c`".
pub(super) fn alternatives(words: &[&str]) -> String {
    let words: Vec<_> = words.iter().map(|word| quoted(word)).collect();
    match words.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => words.concat(),
    }
}
