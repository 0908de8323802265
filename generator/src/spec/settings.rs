//! The keys of a kernel, each read by itself from the kernel's table or from `[defaults]`.

use std::fmt;

use super::blocking::{self, Overrides};
use super::error::Span;
use super::faults::{Checked, Place, Reported};
use super::node::{Node, Table};
use super::post_ops::{self, Chain};
use super::shape::{self, Dynamic, Padding, PerAxis};
use super::{names, types};
use crate::problem::{Algorithm, Caches, Isa, Layout, Op, Pass, Quantisation, Types};

/// One key: absent, faulty or given.
#[derive(Clone)]
pub struct Setting<'a, T> {
    key: &'static str,
    /// The value, or the kernel's header if there is none.
    pub place: Place<'a>,
    value: Option<Checked<T>>,
}

impl<'a, T: Clone> Setting<'a, T> {
    fn read(
        table: &Table<'a>,
        key: &'static str,
        read: impl FnOnce(&Node<'a>) -> Checked<T>,
        default: Option<&Self>,
    ) -> Self {
        match (table.get(key), default) {
            (Some(node), _) => Self { key, value: Some(read(&node)), place: node.place },
            (None, Some(default)) if default.value.is_some() => default.clone(),
            (None, _) => Self { key, place: table.place.clone(), value: None },
        }
    }

    pub fn clear(&mut self) {
        self.value = None;
    }

    pub fn get(&self) -> Checked<Option<T>> {
        self.value.clone().transpose()
    }

    pub fn or(&self, default: T) -> Checked<T> {
        self.value.clone().unwrap_or(Ok(default))
    }

    /// Reports the key if it is absent, so call it once for a kernel.
    pub fn required(&self) -> Checked<T> {
        self.value.clone().unwrap_or_else(|| Err(self.fault("is required but missing")))
    }

    /// Records a sentence whose subject is the key.
    pub fn fault(&self, predicate: impl fmt::Display) -> Reported {
        self.place.fault(format_args!("`{}` {predicate}", self.key))
    }
}

macro_rules! settings {
    ($($key:ident: $type:ty = $read:expr;)+) => {
        pub struct Settings<'a> {
            /// The table's header.
            pub place: Place<'a>,
            $(pub $key: Setting<'a, $type>,)+
        }

        impl<'a> Settings<'a> {
            pub const KEYS: &'static [&'static str] = &[$(stringify!($key)),+];

            pub fn read(table: &Table<'a>, defaults: Option<&Self>) -> Self {
                Self {
                    place: table.place.clone(),
                    $($key: Setting::read(table, stringify!($key), $read, defaults.map(|all| &all.$key)),)+
                }
            }
        }
    };
}

settings! {
    name: String = names::kernel;
    op: Op = Node::keyword;
    pass: Pass = Node::keyword;
    in_channels: i64 = Node::positive;
    out_channels: i64 = Node::positive;
    batch: i64 = Node::positive;
    groups: i64 = Node::positive;
    input_size: Vec<i64> = shape::read_extents;
    kernel_size: PerAxis<i64> = |node| PerAxis::read(node, Node::positive);
    stride: PerAxis<i64> = |node| PerAxis::read(node, Node::positive);
    dilation: PerAxis<i64> = |node| PerAxis::read(node, Node::positive);
    padding: Padding = Padding::read;
    output_padding: PerAxis<i64> = |node| PerAxis::read(node, |entry| entry.at_least(0));
    bias: bool = Node::boolean;
    dtype: Types = types::read_types;
    layout: [Layout; 2] = types::read_layouts;
    post_ops: Chain<'a> = post_ops::read;
    scales: Quantisation = types::read_scales;
    zero_points: Quantisation = types::read_zero_points;
    algorithm: Algorithm = Node::keyword;
    isa: Vec<Isa> = types::read_isas;
    blocking: Overrides<'a> = blocking::read;
    cache_kib: Caches = blocking::read_caches;
    dynamic: Vec<Dynamic> = Node::keywords;
    streaming: bool = Node::boolean;
}

/// Where a table's keys are written, for the faults that later stages find.
#[derive(Clone, Debug)]
pub struct KeySpans {
    header: Span,
    values: Vec<(&'static str, Span)>,
}

impl KeySpans {
    pub fn new(table: &Table, defaults: Option<&Table>, keys: &[&'static str]) -> Self {
        let span = |key| Some(table.get(key).or_else(|| defaults?.get(key))?.place.span);
        let values = keys.iter().filter_map(|&key| Some((key, span(key)?))).collect();
        Self { header: table.place.span.clone(), values }
    }

    pub fn of(&self, key: &str) -> Span {
        let written = self.values.iter().find(|(written, _)| *written == key);
        written.map_or(&self.header, |(_, span)| span).clone()
    }
}
