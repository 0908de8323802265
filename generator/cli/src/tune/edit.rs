//! Changes one blocking table in the text of a spec, and keeps everything else as it was typed.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kernelgen::problem::{Blocking, Isa};
use kernelgen::spec::BlockingValue;
use toml_edit::{Decor, DocumentMut, InlineTable, Item, RawString, TableLike, Value};

use super::table::Table;

const KEY: &str = "blocking";
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Sets or removes a table of the kernel or chain at `index` among its kind in a valid spec.
/// `present` is what it has now, perhaps from `[defaults]`.
pub fn set<B: Table>(
    text: &str,
    index: usize,
    present: &BTreeMap<Isa, B>,
    isa: Isa,
    blocking: Option<B>,
) -> Result<String> {
    let mut document = parse(text)?;
    let has_default =
        B::INHERITS && document.get("defaults").is_some_and(|defaults| defaults.get(KEY).is_some());
    let kernel = document[B::OWNER][index].as_table_like_mut().context("its owner is no table")?;

    let mut changes = BTreeMap::new();
    if !kernel.contains_key(KEY) {
        // The kernel's own key will replace the default whole.
        changes = present.clone();
    }
    changes.insert(isa, blocking.unwrap_or_default());
    let tables = child(kernel, KEY)?;
    for (&changed, blocking) in changes.iter().rev() {
        update(tables, changed.name(), blocking, changed != isa);
    }
    prune(kernel, KEY, "", has_default);
    Ok(print(&document, text))
}

/// Sets the tables of some layers of the model at `index` in a valid spec. An empty one is removed.
pub fn set_layers(
    text: &str,
    index: usize,
    isa: Isa,
    layers: &BTreeMap<String, Blocking>,
) -> Result<String> {
    let mut document = parse(text)?;
    let model = document["model"][index].as_table_like_mut().context("the model is no table")?;
    let by_isa = child(model, KEY)?;
    let name = as_typed(by_isa, isa.name());
    let tables = child(by_isa, &name)?;
    layers.iter().for_each(|(label, blocking)| update(tables, label, blocking, false));
    prune(by_isa, &name, "", false);
    prune(model, KEY, "", false);
    Ok(print(&document, text))
}

fn parse(text: &str) -> Result<DocumentMut> {
    Ok(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).parse()?)
}

/// A table within another, which is added with a dotted key if it is absent.
fn child<'a>(parent: &'a mut dyn TableLike, key: &str) -> Result<&'a mut dyn TableLike> {
    if !parent.contains_key(key) {
        let mut dotted = InlineTable::new();
        dotted.set_dotted(true);
        append(parent, key, dotted.into());
    }
    parent.get_mut(key).and_then(Item::as_table_like_mut).context("a blocking is no table")
}

fn as_typed(table: &dyn TableLike, key: &str) -> String {
    let typed = table.iter().map(|(key, _)| key).find(|typed| typed.eq_ignore_ascii_case(key));
    typed.unwrap_or(key).to_owned()
}

/// With the byte-order mark and the line ends of the `text` that it was parsed from.
fn print(document: &DocumentMut, text: &str) -> String {
    let body = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    let mut edited = document.to_string().replace("\r\n", "\n");
    if body.contains("\r\n") {
        edited = edited.replace('\n', "\r\n");
    }
    format!("{}{edited}", &text[..text.len() - body.len()])
}

/// A blocking as a table on one line.
pub fn inline(blocking: &impl Table) -> InlineTable {
    fn toml(value: BlockingValue) -> Value {
        match value {
            BlockingValue::Number(number) => number.into(),
            BlockingValue::Word(word) => word.into(),
            BlockingValue::List(values) => values.into_iter().map(toml).collect(),
        }
    }
    blocking.entries().map(|(key, value)| (key, toml(value))).collect()
}

/// Rewrites a table key by key, so that it keeps its form: inline, dotted or under a header.
fn update(tables: &mut dyn TableLike, key: &str, blocking: &impl Table, keep_empty: bool) {
    let name = as_typed(tables, key);
    if !tables.contains_key(&name) {
        append(tables, &name, InlineTable::new().into());
    }
    let item = tables.get_mut(&name).expect("it was just added");
    let table = item.as_table_like_mut().expect("the spec is valid");

    let (wanted, mut orphans) = (inline(blocking), String::new());
    let keys: Vec<_> = table.iter().map(|(key, _)| key.to_owned()).collect();
    for key in keys.iter().filter(|key| !wanted.contains_key(key)) {
        orphans += &comments_at(table, key);
        table.remove(key);
    }
    for (key, mut value) in wanted {
        match table.get_mut(&key).and_then(Item::as_value_mut) {
            Some(old) => {
                *value.decor_mut() = old.decor().clone();
                *old = value;
            }
            None => append(table, &key, value),
        }
    }
    let first = table.iter().next().map(|(key, _)| key.to_owned());
    if let Some(first) = first {
        put_above(table, &first, &orphans);
    }
    if let Some(table) = item.as_inline_table_mut()
        && !table.is_dotted()
        && !table.to_string().trim_end().contains('\n')
    {
        table.fmt();
    }
    prune(tables, &name, &orphans, keep_empty);
}

/// Removes a table that is empty, unless it has comments or is to be kept. `orphans` are the
/// comments of the keys that it lost.
fn prune(parent: &mut dyn TableLike, key: &str, orphans: &str, keep: bool) {
    if !parent.get(key).and_then(Item::as_table_like).is_some_and(TableLike::is_empty) {
        return;
    }
    if !keep && orphans.is_empty() && comments_at(parent, key).is_empty() {
        parent.remove(key);
        respace_end(parent);
        return;
    }
    let item = parent.get_mut(key).expect("it was just found");
    // Such a table shows only in the paths of its keys.
    let is_unseen = item.as_table().is_some_and(|table| table.is_implicit())
        || item.as_table_like().is_some_and(TableLike::is_dotted);
    if is_unseen {
        *item = toml_edit::value(InlineTable::new());
        parent.key_mut(key).expect("it was just found").fmt();
    }
    put_above(parent, key, orphans);
}

fn append(table: &mut dyn TableLike, key: &str, value: Value) {
    respace_end(table);
    table.insert(key, Item::Value(value));
}

/// Gives the last value the default spacing, which is a space before a brace and none before a comma.
fn respace_end(table: &mut dyn TableLike) {
    if let Some(last) = table.iter_mut().last().and_then(|(_, item)| item.as_value_mut())
        && matches!(raw(last.decor().suffix()), "" | " ")
        && let Some(prefix) = last.decor().prefix().cloned()
    {
        last.decor_mut().clear();
        last.decor_mut().set_prefix(prefix);
    }
}

/// The comments above and beside an entry, a line each.
fn comments_at(table: &dyn TableLike, key: &str) -> String {
    let Some((key, item)) = table.get_key_value(key) else { return String::new() };
    let own = item.as_value().map(Value::decor).or(item.as_table().map(|table| table.decor()));
    let decors = [key.leaf_decor()].into_iter().chain(own);
    let lines = decors
        .flat_map(|decor| [decor.prefix(), decor.suffix()])
        .flat_map(|text| raw(text).lines());
    lines.map(str::trim).filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect()
}

fn put_above(table: &mut dyn TableLike, key: &str, comments: &str) {
    let add = |decor: &mut Decor| decor.set_prefix(format!("{}{comments}", raw(decor.prefix())));
    match table.get_key_value_mut(key) {
        _ if comments.is_empty() => {}
        Some((_, Item::Table(table))) => add(table.decor_mut()),
        Some((mut key, _)) => add(key.leaf_decor_mut()),
        None => {}
    }
}

fn raw(text: Option<&RawString>) -> &str {
    text.and_then(RawString::as_str).unwrap_or_default()
}
