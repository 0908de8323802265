//! What a spec tells the planner: the `blocking` tables and `cache_kib`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::error::SHOWN;
use super::faults::{self, Checked};
use super::form::{self, Form, Key};
use super::node::{Node, TableNode};
use crate::backend::{self, Facts};
use crate::problem::{
    Algorithm, AlgorithmChoice, Blocking, Caches, Isa, Keyword, LoopOrder, TileSource,
    WinogradSchedule,
};

const ALGORITHMS: &[Algorithm] = &[Algorithm::Direct, Algorithm::Winograd];
const LEVELS: [&str; 3] = ["l1", "l2", "l3"];
/// The keys that ask for Winograd's algorithm by being there.
const WINOGRAD_KEYS: [&str; 2] = ["winograd_tile", "schedule"];
/// `tuned` has a value for each key of an [`AlgorithmChoice`].
const TUNED_VALUES: usize = 3;
const CACHE_KIB: RangeInclusive<i64> = 4..=1 << 20;

/// The value of a key in a `blocking` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BlockingValue {
    Number(i64),
    Word(&'static str),
    List(Vec<BlockingValue>),
}

/// The keys that a blocking sets, with their values as a spec has them.
pub fn blocking_entries(
    blocking: &Blocking,
) -> impl Iterator<Item = (&'static str, BlockingValue)> + use<> {
    use BlockingValue::{List, Number, Word};
    let AlgorithmChoice { algorithm, winograd_tile, schedule } = blocking.tuned;
    let tuned = [
        algorithm.map(Keyword::word).map(Word),
        winograd_tile.map(Number),
        schedule.map(Keyword::word).map(Word),
    ];
    let tuned = Vec::from_iter(tuned.into_iter().flatten());
    let entries = [
        ("algorithm", blocking.algorithm.map(Keyword::word).map(Word)),
        ("winograd_tile", blocking.winograd_tile.map(Number)),
        ("schedule", blocking.schedule.map(Keyword::word).map(Word)),
        ("tile_rows", blocking.tile_rows.map(Number)),
        ("tile_vectors", blocking.tile_vectors.map(Number)),
        ("unroll", blocking.unroll.map(Number)),
        ("reduction_block", blocking.reduction_block.map(Number)),
        ("row_block", blocking.row_block.map(Number)),
        ("channel_block", blocking.channel_block.map(Number)),
        ("order", blocking.order.map(Keyword::word).map(Word)),
        ("source", blocking.source.map(Keyword::word).map(Word)),
        ("tuned", (!tuned.is_empty()).then_some(List(tuned))),
    ];
    entries.into_iter().filter_map(|(key, value)| Some((key, value?)))
}

#[derive(Clone, Default)]
pub struct Overrides<'a, T = Blocking> {
    tables: BTreeMap<Isa, T>,
    /// The values that ask for an algorithm.
    requests: Vec<(Algorithm, Node<'a>)>,
}

impl<T> Overrides<'_, T> {
    pub fn resolve(self, algorithm: Algorithm) -> Checked<BTreeMap<Isa, T>> {
        if algorithm != Algorithm::Auto {
            let contrary = self.requests.iter().filter(|(asked, _)| *asked != algorithm);
            let refuse = |(asked, node): &(Algorithm, Node)| -> Checked<()> {
                let (asked, own) = (asked.word(), algorithm.word());
                Err(node.fault(format_args!(
                    "asks for `{asked}`, but the kernel's `algorithm` is `{own}`"
                )))
            };
            faults::all(contrary.map(refuse))?;
        }
        Ok(self.tables)
    }
}

pub fn form() -> Form {
    form_by_isa(keys())
}

/// That of a model, which has a table for each layer.
pub fn layers_form() -> Form {
    Form::Map(vector_isas(), Box::new(Form::Named(Box::new(Form::Table(keys())))))
}

/// A table for each instruction set, with these keys.
pub fn form_by_isa(keys: Vec<Key>) -> Form {
    Form::Map(vector_isas(), Box::new(Form::Table(keys)))
}

pub fn caches_form() -> Form {
    Form::Integer(CACHE_KIB).for_keys(&LEVELS)
}

fn keys() -> Vec<Key> {
    let tuned =
        Form::Any(vec![Form::Word(method_words()), Form::Integer(Blocking::WINOGRAD_TILES)]);
    vec![
        Key::new("algorithm", Form::among(ALGORITHMS)),
        Key::new("tile_rows", Form::at_least(1)),
        Key::new("tile_vectors", Form::at_least(1)),
        Key::new("unroll", Form::Integer(1..=Blocking::MAX_UNROLL)),
        Key::new("reduction_block", Form::at_least(1)),
        Key::new("row_block", Form::at_least(1)),
        Key::new("channel_block", Form::at_least(1)),
        Key::new("order", Form::keyword::<LoopOrder>()),
        Key::new("source", Form::keyword::<TileSource>()),
        Key::new("winograd_tile", Form::Integer(Blocking::WINOGRAD_TILES)),
        Key::new("schedule", Form::keyword::<WinogradSchedule>()),
        Key::new("tuned", tuned.list(0..=TUNED_VALUES)).meaning(
            "The values of `algorithm`, `winograd_tile` and `schedule` that `tune` chose.",
        ),
    ]
}

fn method_words() -> Vec<&'static str> {
    let schedules = WinogradSchedule::VALUES.iter().map(|schedule| schedule.word());
    ALGORITHMS.iter().map(|algorithm| algorithm.word()).chain(schedules).collect()
}

fn vector_isas() -> Vec<&'static str> {
    Isa::ALL.iter().filter(|&&isa| backend::facts(isa).is_some()).map(|isa| isa.name()).collect()
}

/// The tables of a `blocking` key, each read by `read` with the facts of its instruction set.
pub fn by_isa<'a, T>(
    node: &Node<'a>,
    mut read: impl FnMut(&Node<'a>, &Facts) -> Checked<T>,
) -> Checked<BTreeMap<Isa, T>> {
    let (by_isa, mut tables) = (node.any_table()?, BTreeMap::new());
    faults::all(by_isa.keys().take(SHOWN + 1).map(|(word, place)| {
        let (Some(isa), Some(node)) = (Isa::from_word(word), by_isa.get(word)) else {
            return Err(by_isa.unknown(word, &place, &vector_isas()));
        };
        let Some(facts) = backend::facts(isa) else {
            return Err(node.fault("cannot work: the portable body has no blocking"));
        };
        match tables.insert(isa, read(&node, facts)?) {
            Some(_) => Err(node.fault(format_args!("is the second table for `{isa}`"))),
            None => Ok(()),
        }
    }))?;
    Ok(tables)
}

pub fn read<'a>(node: &Node<'a>) -> Checked<Overrides<'a>> {
    let mut requests = Vec::new();
    let tables = by_isa(node, |node, facts| read_one(node, facts, &mut requests))?;
    Ok(Overrides { tables, requests })
}

pub fn read_layers<'a>(node: &Node<'a>) -> Checked<Overrides<'a, BTreeMap<String, Blocking>>> {
    let mut requests = Vec::new();
    let tables =
        by_isa(node, |node, facts| node.by_name(|layer| read_one(layer, facts, &mut requests)))?;
    Ok(Overrides { tables, requests })
}

fn read_one<'a>(
    node: &Node<'a>,
    facts: &Facts,
    requests: &mut Vec<(Algorithm, Node<'a>)>,
) -> Checked<Blocking> {
    let table = node.table(&form::names(&keys()))?;
    let blocking = read_table(&table, facts)?;
    let implied = WINOGRAD_KEYS.iter().find_map(|key| table.get(key));
    if let (Some(Algorithm::Direct), Some(node)) = (blocking.algorithm, &implied) {
        return Err(node.fault("asks for `winograd`, but its table's `algorithm` is `direct`"));
    }
    let stated = blocking.algorithm.zip(table.get("algorithm"));
    requests.extend(stated.or(implied.map(|node| (Algorithm::Winograd, node))));
    Ok(blocking)
}

pub fn read_caches(node: &Node) -> Checked<Caches> {
    let table = node.table(&LEVELS)?;
    let bytes = |node: &Node| Ok(within(node, CACHE_KIB, " KiB")? << 10);
    let [l1, l2, l3] = LEVELS.map(|level| table.optional(level, bytes));
    Ok(Caches { l1: l1?, l2: l2?, l3: l3? })
}

/// `remark` follows the range in a fault.
pub fn within(node: &Node, range: RangeInclusive<i64>, remark: &str) -> Checked<i64> {
    match node.integer()? {
        number if range.contains(&number) => Ok(number),
        _ => Err(node.expected(format_args!("{} to {}{remark}", range.start(), range.end()))),
    }
}

fn read_table(table: &TableNode, facts: &Facts) -> Checked<Blocking> {
    let within = |key, range, reason: &str| table.optional(key, |node| within(node, range, reason));
    let count = facts.registers.count;
    let widest = (1..count).take_while(|&vectors| facts.max_rows(vectors) > 0).count() as i64;
    let tile_vectors = within("tile_vectors", 1..=widest, &format!(" to fit in {count} registers"));
    let vectors = tile_vectors.ok().flatten().unwrap_or(1);
    let reason = format!(" to fit in {count} registers with `tile_vectors = {vectors}`");
    let tile_rows = within("tile_rows", 1..=facts.max_rows(vectors), &reason);
    let unroll = within("unroll", 1..=Blocking::MAX_UNROLL, "");
    let winograd_tile = within("winograd_tile", Blocking::WINOGRAD_TILES, "");
    let [reduction_block, row_block, channel_block] =
        ["reduction_block", "row_block", "channel_block"]
            .map(|key| table.optional(key, Node::positive));
    let algorithm = table.optional("algorithm", |node| node.keyword_among(ALGORITHMS));
    let order = table.optional("order", Node::keyword);
    let source = table.optional("source", Node::keyword);
    let schedule = table.optional("schedule", Node::keyword);
    let tuned = table.optional("tuned", read_tuned);
    Ok(Blocking {
        algorithm: algorithm?,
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
        tuned: tuned?.unwrap_or_default(),
    })
}

fn read_tuned(node: &Node) -> Checked<AlgorithmChoice> {
    let (mut method, words) = (AlgorithmChoice::default(), method_words());
    faults::all(node.list(TUNED_VALUES)?.iter().map(|entry| {
        if entry.value.is_integer() {
            method.winograd_tile = Some(within(entry, Blocking::WINOGRAD_TILES, "")?);
        } else {
            let word = words[entry.choice(&words)?];
            method.algorithm = Algorithm::from_word(word).or(method.algorithm);
            method.schedule = WinogradSchedule::from_word(word).or(method.schedule);
        }
        Ok(())
    }))?;
    Ok(method)
}
