//! A value that is not stored yet: element-wise operations on views of tensors that are.

use std::collections::BTreeSet;

use kernelgen_runtime::internal::portable::Operation;

use super::view::View;
use crate::graph::{Binary, Dim};

/// The most that an expression may have before it is joined with others.
const MOST_OPERATIONS: usize = 26;
const MOST_LEAVES: usize = 8;

/// A tensor that an expression reads, with the expression's shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Leaf {
    pub view: View,
    /// A table of indices, and the elements that each unit of an index adds.
    pub lookup: Option<(View, Dim)>,
}

#[derive(Clone, Debug, Default)]
pub struct Expression {
    /// A load names a leaf. The last gives the value.
    pub operations: Vec<Operation>,
    pub leaves: Vec<Leaf>,
    /// Whether the lanes of the value are integers. Small integers may be held as floats too.
    pub is_integer: bool,
    /// The file's nodes that it computes.
    pub origins: BTreeSet<usize>,
}

impl From<Leaf> for Expression {
    fn from(leaf: Leaf) -> Self {
        let is_integer = !leaf.view.dtype.is_float();
        Self {
            operations: vec![Operation::Load(0)],
            leaves: vec![leaf],
            is_integer,
            ..Self::default()
        }
    }
}

impl From<View> for Expression {
    fn from(view: View) -> Self {
        Leaf { view, lookup: None }.into()
    }
}

/// The index of an item, which is added if it is new.
fn intern<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

impl Expression {
    pub fn constant(value: f32) -> Self {
        Self { operations: vec![Operation::Constant(value)], ..Self::default() }
    }

    /// The tensor, if it only reads one.
    pub fn as_view(&self) -> Option<&View> {
        match (&self.operations[..], &self.leaves[..]) {
            ([_], [Leaf { view, lookup: None }]) => Some(view),
            _ => None,
        }
    }

    pub fn has_lookup(&self) -> bool {
        self.leaves.iter().any(|leaf| leaf.lookup.is_some())
    }

    /// Whether computing it again costs less than storing it: one light operation on one whole tensor.
    pub fn is_cheap(&self) -> bool {
        let is_whole =
            |leaf: &&Leaf| leaf.view.axes.iter().flatten().all(|factor| !factor.step.is(0));
        let is_light = |it: &Operation| {
            !matches!(it, Operation::Apply(..) | Operation::Combine(Binary::Div, ..))
        };
        self.operations.len() <= 3
            && self.operations.iter().all(is_light)
            && self.leaves.iter().filter(is_whole).count() <= 1
            && !self.has_lookup()
    }

    /// Whether a kernel can take it.
    pub fn is_small(&self) -> bool {
        self.operations.len() <= MOST_OPERATIONS && self.leaves.len() <= MOST_LEAVES
    }

    /// One more operation, which `last` makes from the index of each argument. Its value is a float.
    pub fn joined(arguments: &[Expression], last: impl FnOnce(&[usize]) -> Operation) -> Self {
        use Operation::*;
        let (mut all, mut results) = (Self::default(), Vec::new());
        for argument in arguments {
            let mut at = Vec::new();
            for &operation in &argument.operations {
                let moved = match operation {
                    Load(leaf) => Load(intern(&mut all.leaves, argument.leaves[leaf].clone())),
                    Constant(_) | Position(_) => operation,
                    Apply(function, a) => Apply(function, at[a]),
                    Combine(op, a, b) => Combine(op, at[a], at[b]),
                    Less(a, b) => Less(at[a], at[b]),
                    Equal(a, b) => Equal(at[a], at[b]),
                    Select(condition, a, b) => Select(at[condition], at[a], at[b]),
                    FromInteger(a) => FromInteger(at[a]),
                    ToInteger(a) => ToInteger(at[a]),
                };
                // The two zeros compare equal.
                let is_negative_zero =
                    |it: &Operation| matches!(it, Constant(x) if x.to_bits() == 1 << 31);
                let is_same = |known: &Operation| {
                    *known == moved && is_negative_zero(known) == is_negative_zero(&moved)
                };
                at.push(all.operations.iter().position(is_same).unwrap_or_else(|| {
                    all.operations.push(moved);
                    all.operations.len() - 1
                }));
            }
            results.extend(at.last());
            all.origins.extend(&argument.origins);
        }
        all.operations.push(last(&results));
        all
    }

    /// The same value with integers in its lanes, or else with floats.
    pub fn held_as(mut self, integer: bool) -> Self {
        if self.is_integer != integer {
            let convert = if integer { Operation::ToInteger } else { Operation::FromInteger };
            self.operations.push(convert(self.operations.len() - 1));
        }
        Self { is_integer: integer, ..self }
    }

    /// The same on other views, if each has one.
    pub fn viewed(&self, view: impl Fn(&View) -> Option<View>) -> Option<Self> {
        let leaf = |leaf: &Leaf| {
            let lookup =
                leaf.lookup.as_ref().map(|(table, step)| Some((view(table)?, step.clone())));
            Some(Leaf {
                view: view(&leaf.view)?,
                lookup: lookup.map_or(Some(None), |it| it.map(Some))?,
            })
        };
        Some(Self { leaves: self.leaves.iter().map(leaf).collect::<Option<_>>()?, ..self.clone() })
    }

    pub fn broadcast(&self, shape: &[Dim]) -> Self {
        self.viewed(|view| Some(view.clone().broadcast(shape))).expect("every view broadcasts")
    }
}
