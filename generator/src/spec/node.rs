//! TOML values that know their key and their place, and read themselves as typed values.

use std::collections::BTreeMap;
use std::fmt;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::SHOWN;
use super::faults::{self, Checked, Faults, Reported, Spot};
use super::hints::hint;
use crate::problem::keyword::alternatives;
use crate::problem::rules::values;
use crate::problem::{Keyword, backquoted, limits};

/// No list but `kernel` has a use for more entries.
pub const SHORT_LIST: usize = 32;
/// The most entries of a list or a table of names.
pub const NAMES: usize = 10_000;

#[derive(Clone)]
pub struct Node<'a> {
    /// As messages name it, such as `post_ops[1].alpha`.
    pub key: String,
    pub place: Spot<'a>,
    pub value: &'a DeValue<'a>,
}

impl<'a> Node<'a> {
    fn new(key: String, parent: &Spot<'a>, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { key, place: parent.moved(value.span()), value: value.get_ref() }
    }

    /// Records a sentence whose subject is the key.
    pub fn fault(&self, predicate: impl fmt::Display) -> Reported {
        self.place.fault(format_args!("`{}` {predicate}", self.key))
    }

    pub fn expected(&self, what: impl fmt::Display) -> Reported {
        let found = match self.value {
            DeValue::String(word) => format!("the string {}", backquoted(word)),
            DeValue::Integer(number) => backquoted(&number.to_string()),
            DeValue::Float(number) => backquoted(number.as_str()),
            DeValue::Boolean(truth) => format!("`{truth}`"),
            DeValue::Datetime(_) => "a date".to_owned(),
            DeValue::Array(entries) => format!("a list of {}", entries.len()),
            DeValue::Table(_) => "a table".to_owned(),
        };
        self.fault(format_args!("must be {what}, not {found}"))
    }

    pub fn boolean(&self) -> Checked<bool> {
        self.value.as_bool().ok_or_else(|| self.expected("`true` or `false`"))
    }

    pub fn string(&self) -> Checked<&'a str> {
        self.value.as_str().ok_or_else(|| self.expected("a string"))
    }

    pub fn integer(&self) -> Checked<i64> {
        let number = self.value.as_integer().ok_or_else(|| self.expected("an integer"))?;
        i64::from_str_radix(number.as_str(), number.radix())
            .ok()
            .filter(|number| (-limits::MAGNITUDE..=limits::MAGNITUDE).contains(number))
            .ok_or_else(|| self.fault(values::TOO_LARGE))
    }

    pub fn at_least(&self, least: i64) -> Checked<i64> {
        let number = self.integer()?;
        if number < least {
            return Err(self.expected(format_args!("at least {least}")));
        }
        Ok(number)
    }

    pub fn positive(&self) -> Checked<i64> {
        self.at_least(1)
    }

    /// The nearest `f32`, which is infinite for a number out of its range.
    pub fn real(&self) -> Checked<f32> {
        let number = match self.value {
            DeValue::Float(number) => number.as_str().parse().ok(),
            DeValue::Integer(number) => {
                i128::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n as f32)
            }
            _ => None,
        };
        number.filter(|number| !number.is_nan()).ok_or_else(|| self.expected("a number"))
    }

    pub fn finite(&self) -> Checked<f32> {
        let number = Some(self.real()?).filter(|number| number.is_finite());
        number.ok_or_else(|| self.expected(values::FINITE))
    }

    /// The position among `words` of the value, in any case.
    pub fn choice(&self, words: &[&str]) -> Checked<usize> {
        let Some(word) = self.value.as_str() else {
            return Err(self.expected(alternatives(words)));
        };
        words.iter().position(|valid| valid.eq_ignore_ascii_case(word)).ok_or_else(|| {
            let guess = hint(word, words).map(|hint| format!("; {hint}"));
            let (valid, guess) = (alternatives(words), guess.unwrap_or_default());
            self.fault(format_args!("must be {valid}, not {}{guess}", backquoted(word)))
        })
    }

    pub fn keyword<T: Keyword>(&self) -> Checked<T> {
        self.keyword_among(T::VALUES)
    }

    pub fn keyword_among<T: Keyword>(&self, values: &[T]) -> Checked<T> {
        let words: Vec<_> = values.iter().map(|value| value.word()).collect();
        Ok(values[self.choice(&words)?])
    }

    /// One keyword, or a list of them.
    pub fn keywords<T: Keyword>(&self) -> Checked<Vec<T>> {
        match self.value {
            DeValue::Array(_) => faults::all(self.list(SHORT_LIST)?.iter().map(Node::keyword)),
            _ => Ok(vec![self.keyword()?]),
        }
    }

    pub fn list(&self, limit: usize) -> Checked<Vec<Node<'a>>> {
        let entries = self.value.as_array().ok_or_else(|| self.expected("a list"))?;
        if let Some(predicate) = values::too_long(entries.len(), limit) {
            return Err(self.fault(predicate));
        }
        let node = |(index, entry)| Node::new(format!("{}[{index}]", self.key), &self.place, entry);
        Ok(entries.iter().enumerate().map(node).collect())
    }

    /// A table whose keys are yet to be checked.
    pub fn any_table(&self) -> Checked<TableNode<'a>> {
        let entries = self.value.as_table().ok_or_else(|| self.expected("a table"))?;
        let prefix = format!("{}.", self.key);
        Ok(TableNode { prefix, place: self.place.clone(), entries: Some(entries) })
    }

    /// A table whose keys are names in a model.
    pub fn by_name<T>(
        &self,
        mut read: impl FnMut(&Node<'a>) -> Checked<T>,
    ) -> Checked<BTreeMap<String, T>> {
        let table = self.any_table()?;
        if table.keys().count() > NAMES {
            return Err(self.fault(format_args!("exceeds the limit of {NAMES} entries")));
        }
        let entries = table.keys().filter_map(|(key, _)| Some((key, table.get(key)?)));
        let entries = entries.map(|(key, node)| Ok((key.to_owned(), read(&node)?)));
        Ok(faults::all(entries)?.into_iter().collect())
    }

    /// A table, whose keys other than `keys` are reported.
    pub fn table(&self, keys: &[&str]) -> Checked<TableNode<'a>> {
        if !self.value.is_table() {
            return Err(self.expected(format_args!("a table with {}", alternatives(keys))));
        }
        let table = self.any_table()?;
        table.allow(keys);
        Ok(table)
    }

    /// Like [`Node::table`], for one whose keys are named without it.
    pub fn section(&self, keys: &[&str]) -> Checked<TableNode<'a>> {
        let table = TableNode { prefix: String::new(), ..self.any_table()? };
        table.allow(keys);
        Ok(table)
    }
}

pub struct TableNode<'a> {
    prefix: String,
    pub place: Spot<'a>,
    entries: Option<&'a DeTable<'a>>,
}

impl<'a> TableNode<'a> {
    pub fn root(entries: &'a DeTable<'a>, faults: &'a Faults) -> Self {
        Self { prefix: String::new(), place: faults.at(0..0), entries: Some(entries) }
    }

    /// A table at the same place, without entries.
    pub fn empty(&self) -> Self {
        Self::empty_at(self.prefix.clone(), self.place.clone())
    }

    pub fn empty_at(prefix: String, place: Spot<'a>) -> Self {
        Self { prefix, place, entries: None }
    }

    /// Each key with its place.
    pub fn keys(&self) -> impl Iterator<Item = (&'a str, Spot<'a>)> {
        let keys = self.entries.into_iter().flat_map(DeTable::keys);
        keys.map(|key| (&**key.get_ref(), self.place.moved(key.span())))
    }

    /// Reports the keys that are not among `valid`.
    pub fn allow(&self, valid: &[&str]) -> Option<Reported> {
        let unknown = self.keys().filter(|(key, _)| !valid.contains(key)).take(SHOWN + 1);
        unknown.fold(None, |_, (key, place)| Some(self.unknown(key, &place, valid)))
    }

    pub fn unknown(&self, key: &str, place: &Spot, valid: &[&str]) -> Reported {
        let hint = hint(key, valid).unwrap_or_else(|| format!("expected {}", alternatives(valid)));
        let key = backquoted(&format!("{}{key}", self.prefix));
        place.fault(format_args!("{key} is not a valid key here; {hint}"))
    }

    pub fn get(&self, key: &str) -> Option<Node<'a>> {
        let value = self.entries?.get(key)?;
        Some(Node::new(format!("{}{key}", self.prefix), &self.place, value))
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Node<'a>) -> Checked<T>,
    ) -> Checked<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    /// `meaning` says what to write if the key is missing.
    pub fn required(&self, key: &str, meaning: &str) -> Checked<Node<'a>> {
        let missing = || format!("`{}{key}` is missing: {meaning}", self.prefix);
        self.get(key).ok_or_else(|| self.place.fault(missing()))
    }
}
