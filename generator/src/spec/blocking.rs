//! The `blocking` tables.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::error::SHOWN;
use super::faults::{self, Checked};
use super::keyword::Keyword;
use super::node::{Node, Table};
use crate::problem::{Algorithm, Blocking, Isa, Registers};

const KEYS: &[&str] = &[
    "tile_rows",
    "tile_vectors",
    "unroll",
    "reduction_block",
    "row_block",
    "channel_block",
    "order",
    "source",
    "winograd_tile",
    "schedule",
];

#[derive(Clone, Default)]
pub struct Overrides<'a> {
    tables: BTreeMap<Isa, Blocking>,
    /// The values that ask for Winograd's algorithm.
    winograd: Vec<Node<'a>>,
}

impl Overrides<'_> {
    pub fn resolve(self, algorithm: Algorithm) -> Checked<BTreeMap<Isa, Blocking>> {
        if algorithm == Algorithm::Direct {
            let refuse = |node: &Node| -> Checked<()> {
                Err(node.fault("asks for Winograd's algorithm, but `algorithm` is `direct`"))
            };
            faults::all(self.winograd.iter().map(refuse))?;
        }
        Ok(self.tables)
    }
}

pub fn read<'a>(node: &Node<'a>) -> Checked<Overrides<'a>> {
    let by_isa = node.any_table()?;
    let mut overrides = Overrides::default();
    faults::all(by_isa.keys().take(SHOWN + 1).map(|(word, place)| {
        let (Some(isa), Some(node)) = (Isa::from_word(word), by_isa.get(word)) else {
            let vector_isas = Isa::ALL.iter().filter(|&&isa| Registers::of(isa).is_some());
            let valid: Vec<_> = vector_isas.map(|isa| isa.name()).collect();
            return Err(by_isa.unknown(word, &place, &valid));
        };
        let Some(registers) = Registers::of(isa) else {
            return Err(node.fault("cannot work: the portable body has no blocking"));
        };
        let table = node.table(KEYS)?;
        overrides.winograd.extend(["winograd_tile", "schedule"].iter().flat_map(|k| table.get(k)));
        match overrides.tables.insert(isa, read_table(&table, registers)?) {
            Some(_) => Err(node.fault(format_args!("is the second table for `{isa}`"))),
            None => Ok(()),
        }
    }))?;
    Ok(overrides)
}

fn read_table(table: &Table, registers: Registers) -> Checked<Blocking> {
    let within = |key, range: RangeInclusive<i64>, reason: &str| {
        table.optional(key, |node| match node.integer()? {
            number if range.contains(&number) => Ok(number),
            _ => Err(node.expected(format_args!("{} to {}{reason}", range.start(), range.end()))),
        })
    };
    let count = registers.count;
    let widest = (1..count).take_while(|&vectors| registers.max_rows(vectors) > 0).count() as i64;
    let tile_vectors = within("tile_vectors", 1..=widest, &format!(" to fit in {count} registers"));
    let vectors = tile_vectors.ok().flatten().unwrap_or(1);
    let reason = format!(" to fit in {count} registers with `tile_vectors = {vectors}`");
    let tile_rows = within("tile_rows", 1..=registers.max_rows(vectors), &reason);
    let unroll = within("unroll", 1..=Blocking::MAX_UNROLL, "");
    let winograd_tile = within("winograd_tile", Blocking::WINOGRAD_TILES, "");
    let [reduction_block, row_block, channel_block] =
        ["reduction_block", "row_block", "channel_block"]
            .map(|key| table.optional(key, Node::positive));
    let order = table.optional("order", Node::keyword);
    let source = table.optional("source", Node::keyword);
    let schedule = table.optional("schedule", Node::keyword);
    Ok(Blocking {
        algorithm: None,
        tile_rows: tile_rows?,
        tile_vectors: tile_vectors?,
        unroll: unroll?,
        reduction_block: reduction_block?,
        row_block: row_block?,
        channel_block: channel_block?,
        order: order?,
        source: source?,
        winograd_tile: winograd_tile?,
        schedule: schedule?,
    })
}
