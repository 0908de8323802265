//! The spatial keys, each as it is written.

use toml::de::DeValue;

use super::faults::{self, Checked};
use super::form::Form;
use super::node::{Node, SHORT_LIST};
use crate::problem::keyword::{Keyword, keywords};
use crate::problem::limits::{self, RANKS};
use crate::problem::{Axis, Op};

keywords! {
    Dynamic { Batch = "batch", Length = "length" }
    PaddingMode { Valid = "valid", Same = "same", SameLower = "same_lower", Causal = "causal" }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dynamic {
    Batch,
    Length,
}

#[derive(Clone)]
pub enum PerAxis<T> {
    All(T),
    Each(Vec<T>),
}

impl<T: Clone> PerAxis<T> {
    pub fn read<'a>(node: &Node<'a>, entry: impl Fn(&Node<'a>) -> Checked<T>) -> Checked<Self> {
        match node.value {
            DeValue::Array(_) => {
                faults::all(node.list(SHORT_LIST)?.iter().map(entry)).map(Self::Each)
            }
            DeValue::Integer(_) => entry(node).map(Self::All),
            _ => Err(node.expected("an integer or a list with one entry for each axis")),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PaddingMode {
    Valid,
    Same,
    SameLower,
    Causal,
}

#[derive(Clone)]
pub enum Padding {
    Mode(PaddingMode),
    /// Begin and end.
    Explicit(PerAxis<[i64; 2]>),
}

impl Padding {
    pub fn form() -> Form {
        let number = Form::at_least(-limits::MAGNITUDE);
        let each = number.clone().or_list(2..=2).list(RANKS);
        Form::Any(vec![Form::keyword::<PaddingMode>(), number, each])
    }

    pub fn read(node: &Node) -> Checked<Self> {
        if node.value.is_str() {
            return node.keyword().map(Self::Mode);
        }
        let sides = |entry: &Node| match entry.value {
            DeValue::Integer(_) => entry.integer().map(|both| [both; 2]),
            DeValue::Array(pair) if pair.len() == 2 => {
                faults::all(entry.list(2)?.iter().map(Node::integer)).map(|pair| [pair[0], pair[1]])
            }
            _ => Err(entry.expected("an integer or `[begin, end]`")),
        };
        PerAxis::read(node, sides).map(Self::Explicit)
    }
}

impl PaddingMode {
    /// The padding at both ends of an axis whose filter is within the limit on taps.
    pub fn sides(self, op: Op, axis: &Axis) -> [i64; 2] {
        let (Axis { input, stride, output_padding, .. }, reach) = (*axis, axis.reach());
        let total = match op {
            Op::Conv => ((input - 1) / stride * stride + reach - input).max(0),
            Op::Deconv => reach + output_padding - stride,
        };
        let half = total.div_euclid(2);
        match self {
            Self::Valid => [0, 0],
            Self::Same => [half, total - half],
            Self::SameLower => [total - half, half],
            Self::Causal => axis.causal_padding(op),
        }
    }
}

pub fn per_axis_form(least: i64) -> Form {
    Form::at_least(least).or_list(RANKS)
}

pub fn read_extents(node: &Node) -> Checked<Vec<i64>> {
    if !node.value.as_array().is_some_and(|extents| RANKS.contains(&extents.len())) {
        return Err(node.expected("a list of 1 to 3 spatial extents, such as `[56, 56]`"));
    }
    faults::all(node.list(*RANKS.end())?.iter().map(Node::positive))
}
