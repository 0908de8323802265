//! A model's network, as Rust. Its tables are written row by row, since they can be long.

use std::fmt::{self, Debug, Write};

use kernelgen_runtime::internal::model::{Formulas, Network};

use crate::text::text;

const HEAD: &str = "\
//! The calls of the model's kernels, and the places of their tensors.

#![allow(unused_imports)]

use super::runtime::internal::Cow;
use super::runtime::internal::model::{Arithmetic::*, Slot::*, Word::*, *};
";

/// The text of a module with `NETWORK`.
pub fn module(network: &Network) -> String {
    let Network {
        formulas: Formulas { symbols, formulas, conditions },
        header,
        data_bytes,
        constant_bytes,
        arena_bytes,
        turn_bytes,
        widenings,
        packings,
        runs,
        calls,
        places,
        sizes,
    } = network;
    text(|text| {
        writeln!(text, "{HEAD}\npub(super) static NETWORK: Network = Network {{")?;
        writeln!(text, "    formulas: Formulas {{\n        symbols: {symbols},")?;
        table(text, 2, "formulas", formulas)?;
        table(text, 2, "conditions", conditions)?;
        writeln!(text, "    }},\n    header: Cow::Borrowed(b\"{}\"),", header.escape_ascii())?;
        writeln!(text, "    data_bytes: {data_bytes},\n    constant_bytes: {constant_bytes},")?;
        writeln!(text, "    arena_bytes: {arena_bytes:?},\n    turn_bytes: {turn_bytes:?},")?;
        table(text, 1, "widenings", widenings)?;
        table(text, 1, "packings", packings)?;
        table(text, 1, "runs", runs)?;
        table(text, 1, "calls", calls)?;
        table(text, 1, "places", places)?;
        table(text, 1, "sizes", sizes)?;
        writeln!(text, "}};")
    })
}

/// A field whose rows hold only integers and strings, which `Debug` writes as Rust's literals.
fn table(text: &mut String, depth: usize, field: &str, rows: &[impl Debug]) -> fmt::Result {
    let indent = "    ".repeat(depth);
    writeln!(text, "{indent}{field}: Cow::Borrowed(&[")?;
    rows.iter().try_for_each(|row| writeln!(text, "{indent}    {row:?},"))?;
    writeln!(text, "{indent}]),")
}
