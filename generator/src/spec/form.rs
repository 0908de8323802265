//! The forms that a spec's values may have, as data, for the schema that editors use.
//!
//! Each key has its form beside its reader, and both take their words and limits from the same
//! tables. A form has none of the rules that join several keys.

use std::ops::RangeInclusive;

use crate::problem::{Keyword, limits};

#[derive(Clone, Debug)]
pub enum Form {
    Boolean,
    Integer(RangeInclusive<i64>),
    Number,
    /// A string that matches a regular expression.
    Name(&'static str),
    /// Any string.
    Text,
    /// One of these, in any case.
    Word(Vec<&'static str>),
    /// With the number of entries that it may have.
    List(Box<Form>, RangeInclusive<usize>),
    Table(Vec<Key>),
    /// A table whose keys are any of these words, in any case, with one form for all values.
    Map(Vec<&'static str>, Box<Form>),
    /// A table with any keys, and one form for all values.
    Named(Box<Form>),
    Any(Vec<Form>),
}

#[derive(Clone, Debug)]
pub struct Key {
    pub name: &'static str,
    pub form: Form,
    /// A sentence for the user, or empty.
    pub meaning: &'static str,
    pub required: bool,
}

impl Form {
    pub(super) fn at_least(least: i64) -> Self {
        Self::Integer(least..=limits::MAGNITUDE)
    }

    pub(super) fn keyword<T: Keyword>() -> Self {
        Self::among(T::VALUES)
    }

    pub(super) fn among(values: &[impl Keyword]) -> Self {
        Self::Word(values.iter().map(|value| value.word()).collect())
    }

    pub(super) fn list(self, lengths: RangeInclusive<usize>) -> Self {
        Self::List(Box::new(self), lengths)
    }

    /// One value, or a list of them.
    pub(super) fn or_list(self, lengths: RangeInclusive<usize>) -> Self {
        Self::Any(vec![self.clone(), self.list(lengths)])
    }

    /// A table whose keys are optional, and of this form.
    pub(super) fn for_keys(self, keys: &[&'static str]) -> Self {
        Self::Table(keys.iter().map(|key| Key::new(key, self.clone())).collect())
    }
}

impl Key {
    pub(super) fn new(name: &'static str, form: Form) -> Self {
        Self { name, form, meaning: "", required: false }
    }

    pub(super) fn meaning(self, meaning: &'static str) -> Self {
        Self { meaning, ..self }
    }

    pub(super) fn required(self) -> Self {
        Self { required: true, ..self }
    }
}

/// The names of a table's keys.
pub(super) fn names(keys: &[Key]) -> Vec<&'static str> {
    keys.iter().map(|key| key.name).collect()
}
