//! A model's network, as Rust. Its tables are written row by row, since they can be long.

use std::fmt::{self, Debug, Write};

use kernelgen_runtime::internal::model::{Formulas, Network, StreamLayout, Translation};

use crate::text::text;

const HEAD: &str = "\
//! The calls of the model's kernels, and the places of their tensors.

#![allow(unused_imports)]

use super::runtime::internal::Cow;
use super::runtime::internal::model::{Arithmetic::*, Slot::*, Word::*, *};
use super::runtime::internal::portable::DType::*;
";

/// The text of a module with `NETWORK`.
pub fn module(network: &Network) -> String {
    let Network {
        formulas,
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
        formulas_field(text, 1, formulas)?;
        writeln!(text, "    header: Cow::Borrowed(b\"{}\"),", header.escape_ascii())?;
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

/// The text of a module with the `NETWORK` of a stream's block, and its `LAYOUT`.
pub fn block_module(network: &Network, layout: &StreamLayout) -> String {
    let StreamLayout { time, tensors, block, longest, tapes } = layout;
    text(|text| {
        writeln!(
            text,
            "{}\npub(super) static LAYOUT: StreamLayout = StreamLayout {{",
            module(network)
        )?;
        writeln!(text, "    time: {time},\n    tensors: {tensors},")?;
        for (field, Translation { formulas, symbols }) in [("block", block), ("longest", longest)] {
            writeln!(text, "    {field}: Translation {{")?;
            formulas_field(text, 2, formulas)?;
            table(text, 2, "symbols", symbols)?;
            writeln!(text, "    }},")?;
        }
        table(text, 1, "tapes", tapes)?;
        writeln!(text, "}};")
    })
}

fn formulas_field(text: &mut String, depth: usize, all: &Formulas) -> fmt::Result {
    let (Formulas { symbols, formulas, conditions }, indent) = (all, "    ".repeat(depth));
    writeln!(text, "{indent}formulas: Formulas {{\n{indent}    symbols: {symbols},")?;
    table(text, depth + 1, "formulas", formulas)?;
    table(text, depth + 1, "conditions", conditions)?;
    writeln!(text, "{indent}}},")
}

/// A field whose rows hold only integers and strings, which `Debug` writes as Rust's literals.
fn table(text: &mut String, depth: usize, field: &str, rows: &[impl Debug]) -> fmt::Result {
    let indent = "    ".repeat(depth);
    writeln!(text, "{indent}{field}: Cow::Borrowed(&[")?;
    rows.iter().try_for_each(|row| writeln!(text, "{indent}    {row:?},"))?;
    writeln!(text, "{indent}]),")
}
