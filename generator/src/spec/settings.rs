//! The keys of a kernel, each read by itself from the kernel's table or from `[defaults]`.

use std::fmt;

use super::blocking::{self, Overrides};
use super::error::TextSpan;
use super::faults::{Checked, Reported, Spot};
use super::form::{Form, Key};
use super::node::{Node, SHORT_LIST, TableNode};
use super::post_ops::{self, PostOpList};
use super::shape::{self, Dynamic, Padding, PerAxis};
use super::{names, types};
use crate::problem::limits::RANKS;
use crate::problem::rules::types::{SPREADS, SRC_SCALES};
use crate::problem::{
    Algorithm, Caches, CoreName, Fault, Isa, Layout, Operator, Pass, Quantisation, Types,
};

/// One key: absent, faulty or given.
#[derive(Clone)]
pub struct Setting<'a, T> {
    key: &'static str,
    /// The value, or the kernel's header if there is none.
    pub place: Spot<'a>,
    value: Option<Checked<T>>,
    /// Whether the value is that of `[defaults]`.
    is_inherited: bool,
}

impl<'a, T: Clone> Setting<'a, T> {
    fn read(
        table: &TableNode<'a>,
        key: &'static str,
        read: impl FnOnce(&Node<'a>) -> Checked<T>,
        default: Option<&Self>,
    ) -> Self {
        match (table.get(key), default) {
            (Some(node), _) => {
                Self { key, value: Some(read(&node)), place: node.place, is_inherited: false }
            }
            (None, Some(default)) if default.value.is_some() => {
                Self { is_inherited: true, ..default.clone() }
            }
            (None, _) => Self { key, place: table.place.clone(), value: None, is_inherited: false },
        }
    }

    pub fn clear(&mut self) {
        self.value = None;
    }

    /// Forgets the value, and reports it with this predicate if it was the kernel's own.
    pub fn exclude(&mut self, predicate: impl fmt::Display) {
        if !self.is_inherited && matches!(self.value, Some(Ok(_))) {
            self.fault(predicate);
        }
        self.clear();
    }

    /// Gives an absent key a value.
    pub fn imply(&mut self, value: Checked<T>) {
        self.value.get_or_insert(value);
    }

    pub fn get(&self) -> Checked<Option<T>> {
        self.value.clone().transpose()
    }

    pub fn or(&self, default: T) -> Checked<T> {
        self.value.clone().unwrap_or(Ok(default))
    }

    /// The type's default stands in for an absent value, and for a faulty one.
    pub fn or_default(&self) -> T
    where
        T: Default,
    {
        self.get().ok().flatten().unwrap_or_default()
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

/// Each row is a key's meaning, name, type, reader and form.
macro_rules! settings {
    ($(#[doc = $meaning:literal] $key:ident: $type:ty = $read:expr, $form:expr;)+) => {
        pub struct Settings<'a> {
            /// The table's header.
            pub place: Spot<'a>,
            $(pub $key: Setting<'a, $type>,)+
        }

        impl<'a> Settings<'a> {
            pub const KEYS: &'static [&'static str] = &[$(stringify!($key)),+];

            pub fn keys() -> Vec<Key> {
                vec![$(Key::new(stringify!($key), $form).meaning($meaning)),+]
            }

            /// Records a broken rule at its key, or else at the header.
            pub fn report(&self, fault: Fault) -> Reported {
                let place = match fault.key {
                    $(Some(stringify!($key)) => &self.$key.place,)+
                    _ => &self.place,
                };
                place.fault(fault)
            }

            pub fn read(table: &TableNode<'a>, defaults: Option<&Self>) -> Self {
                Self {
                    place: table.place.clone(),
                    $($key: Setting::read(table, stringify!($key), $read, defaults.map(|all| &all.$key)),)+
                }
            }
        }
    };
}

settings! {
    /// The kernel's module: a Rust identifier, unique in the file.
    name: String = names::kernel, names::IDENTIFIER;
    /// A convolution, which is the default, a transposed one, a matrix product or a pool.
    op: Operator = Node::keyword, Form::keyword::<Operator>();
    /// What to compute; `forward` by default. The other keys describe the forward operation.
    pass: Pass = Node::keyword, Form::keyword::<Pass>();
    /// The input channels, over all groups.
    in_channels: i64 = Node::positive, Form::at_least(1);
    /// The output channels, over all groups.
    out_channels: i64 = Node::positive, Form::at_least(1);
    /// The images or signals in a call; 1 by default.
    batch: i64 = Node::positive, Form::at_least(1);
    /// A divisor of both channel counts; 1 by default.
    groups: i64 = Node::positive, Form::at_least(1);
    /// The spatial extents, outermost first.
    input_size: Vec<i64> = shape::read_extents, Form::at_least(1).list(RANKS);
    /// The filter's taps, for all axes or for each.
    kernel_size: PerAxis<i64> = |node| PerAxis::read(node, Node::positive), shape::per_axis_form(1);
    /// The step between outputs, for all axes or for each; 1 by default, or a pool's `kernel_size`.
    stride: PerAxis<i64> = |node| PerAxis::read(node, Node::positive), shape::per_axis_form(1);
    /// The step between taps, for all axes or for each; 1 by default.
    dilation: PerAxis<i64> = |node| PerAxis::read(node, Node::positive), shape::per_axis_form(1);
    /// A word, a number, or for each axis a number or `[begin, end]`; 0 by default.
    padding: Padding = Padding::read, Padding::form();
    /// Further outputs at the end of a `deconv`, for all axes or for each; 0 by default.
    output_padding: PerAxis<i64> = |node| PerAxis::read(node, |entry| entry.at_least(0)),
        shape::per_axis_form(0);
    /// Whether a pool's last window may overhang the padding; false by default.
    ceil_mode: bool = Node::boolean, Form::Boolean;
    /// Whether padding counts in the divisor of an `avg_pool`; true by default.
    count_include_pad: bool = Node::boolean, Form::Boolean;
    /// Whether there is a bias, or its gradient; false by default.
    bias: bool = Node::boolean, Form::Boolean;
    /// The element type, for all tensors or for each; `f32` by default.
    dtype: Types = types::read_types, types::types_form();
    /// The order of `src` and `dst` in memory, for both or for each; `nhwc` by default.
    layout: [Layout; 2] = types::read_layouts, types::layouts_form();
    /// Operations on the result, applied in order after the bias.
    post_ops: PostOpList<'a> = post_ops::read, post_ops::form();
    /// The tensors of an integer pass that have a scale.
    scales: Quantisation = types::read_scales, types::quantisation_form(SRC_SCALES);
    /// The tensors of an integer pass that have a zero point.
    zero_points: Quantisation = types::read_zero_points, types::quantisation_form(SPREADS);
    /// How to compute the sums; `auto` by default.
    algorithm: Algorithm = Node::keyword, Form::keyword::<Algorithm>();
    /// The instruction sets that get a body; by default, those that help the types.
    isa: Vec<Isa> = types::read_isas, Form::keyword::<Isa>().or_list(1..=SHORT_LIST);
    /// A table for each instruction set that overrides the planner.
    blocking: Overrides<'a> = blocking::read, blocking::form();
    /// The CPU core to plan for; by default, all that have the instruction set.
    core: CoreName = Node::keyword, Form::keyword::<CoreName>();
    /// The sizes of the caches to plan for.
    cache_kib: Caches = blocking::read_caches, blocking::caches_form();
    /// The sizes that each call chooses.
    dynamic: Vec<Dynamic> = Node::keywords, Form::keyword::<Dynamic>().or_list(0..=SHORT_LIST);
    /// Adds a stream object; for a 1-D `forward` pass with `causal` padding.
    streaming: bool = Node::boolean, Form::Boolean;
}

/// Where a table's keys are written, for the faults that later stages find.
#[derive(Clone, Debug)]
pub struct KeySpans {
    header: TextSpan,
    values: Vec<(&'static str, TextSpan)>,
}

impl KeySpans {
    pub fn new(table: &TableNode, defaults: Option<&TableNode>, keys: &[&'static str]) -> Self {
        let span = |key| Some(table.get(key).or_else(|| defaults?.get(key))?.place.span);
        let values = keys.iter().filter_map(|&key| Some((key, span(key)?))).collect();
        Self { header: table.place.span.clone(), values }
    }

    pub fn has(&self, key: &str) -> bool {
        self.values.iter().any(|(written, _)| *written == key)
    }

    pub fn of(&self, key: &str) -> TextSpan {
        let written = self.values.iter().find(|(written, _)| *written == key);
        written.map_or(&self.header, |(_, span)| span).clone()
    }
}
