//! The `post_ops` list.

use super::faults::{self, Checked, Spot};
use super::form::{self, Form, Key};
use super::names;
use super::node::{Node, TableNode};
use crate::problem::rules::post_ops as rules;
use crate::problem::rules::types::STORAGE_TYPES;
use crate::problem::{
    Binary, DType, Keyword, Operand, Per, PostOp, Unary, UnaryParameter, UnaryRow, limits,
};

/// A list of post-ops that still awaits the type of `dst`.
#[derive(Clone, Default)]
pub struct PostOpList<'a>(Vec<Link<'a>>);

#[derive(Clone)]
struct Link<'a> {
    place: Spot<'a>,
    op: Written,
}

#[derive(Clone)]
enum Written {
    Complete(PostOp),
    Sum { scale: f32, zero_point: Option<i64>, dtype: Option<DType> },
}

pub fn form() -> Form {
    let tables = Unary::TABLE.iter().map(unary_keys).chain([sum_keys(), binary_keys()]);
    let words =
        Unary::TABLE.iter().filter(|row| row.stands_alone()).map(|row| row.word).chain(["sum"]);
    let forms = [Form::Word(words.collect())].into_iter().chain(tables.map(Form::Table));
    Form::Any(forms.collect()).list(0..=limits::POST_OPS)
}

fn unary_keys(row: &UnaryRow) -> Vec<Key> {
    let keys = row.parameters.iter().map(|parameter| Key {
        required: parameter.default.is_none(),
        ..Key::new(parameter.key, Form::Number)
    });
    [Key::new("op", Form::Word(vec![row.word])).required()].into_iter().chain(keys).collect()
}

fn sum_keys() -> Vec<Key> {
    vec![
        Key::new("op", Form::Word(vec!["sum"])).required(),
        Key::new("scale", Form::Number),
        Key::new("zero_point", Form::Integer(i32::MIN.into()..=i32::MAX.into()))
            .meaning("Adds `scale` × (dst − this), without the scale and zero point of `dst`."),
        Key::new("dtype", Form::keyword::<DType>()),
    ]
}

fn binary_keys() -> Vec<Key> {
    vec![
        Key::new("op", Form::keyword::<Binary>()).required(),
        Key::new("operand", names::IDENTIFIER).meaning("A new field of `Args`.").required(),
        Key::new("per", Form::keyword::<Per>()).meaning("What has a value of its own.").required(),
        Key::new("dtype", Form::among(STORAGE_TYPES)),
    ]
}

pub fn read<'a>(node: &Node<'a>) -> Checked<PostOpList<'a>> {
    let nodes = node.list(limits::POST_OPS)?;
    let links =
        Vec::from_iter(nodes.iter().enumerate().map(|(index, node)| read_link(index, node)));
    let operands = links.iter().map(|link| match link {
        Ok(Link { op: Written::Complete(op), .. }) => op.operand(),
        _ => None,
    });
    let clashes = rules::operands(&Vec::from_iter(operands)).into_iter().map(|fault| {
        Err::<(), _>(fault.post_op.map_or(node, |index| &nodes[index]).place.fault(fault))
    });
    faults::all(clashes)?;
    faults::all(links).map(PostOpList)
}

fn read_link<'a>(index: usize, node: &Node<'a>) -> Checked<Link<'a>> {
    let (name, table) = if node.value.is_table() {
        let table = node.any_table()?;
        (table.required("op", "it names the post-op, as in `op = \"relu\"`")?, table)
    } else {
        (node.clone(), TableNode::empty_at(format!("{}.", node.key), node.place.clone()))
    };
    let unary = Unary::TABLE.iter().map(|row| row.word);
    let binary = Binary::VALUES.iter().map(|op| op.word());
    let words: Vec<_> = unary.chain(["sum"]).chain(binary).collect();
    let chosen = name.choice(&words)?;
    let op = match (Unary::TABLE.get(chosen), Binary::from_word(words[chosen])) {
        (Some(row), _) => {
            let unary = read_unary(&table, row)?;
            rules::unary(index, unary).map_err(|fault| node.place.fault(fault))?;
            Written::Complete(PostOp::Unary(unary))
        }
        (_, Some(binary)) => Written::Complete(PostOp::Binary(binary, read_operand(&table)?)),
        _ => read_sum(&table)?,
    };
    Ok(Link { place: node.place.clone(), op })
}

fn read_unary(table: &TableNode, row: &UnaryRow) -> Checked<Unary> {
    table.allow(&form::names(&unary_keys(row)));
    let values = row.parameters.iter().map(|&UnaryParameter { key, default }| match default {
        None => table
            .required(key, &format!("write `{{ op = \"{}\", {key} = … }}`", row.word))?
            .finite(),
        Some(default) => match table.get(key) {
            Some(node) if node.real()? != default => node.finite(),
            _ => Ok(default),
        },
    });
    Ok((row.with)(&faults::all(values)?).expect("each parameter has a value"))
}

fn read_sum(table: &TableNode) -> Checked<Written> {
    table.allow(&form::names(&sum_keys()));
    let scale = table.optional("scale", Node::finite);
    let zero_point = table.optional("zero_point", Node::integer);
    let dtype = table.optional("dtype", Node::keyword);
    Ok(Written::Sum { scale: scale?.unwrap_or(1.0), zero_point: zero_point?, dtype: dtype? })
}

fn read_operand(table: &TableNode) -> Checked<Operand> {
    table.allow(&form::names(&binary_keys()));
    let name = table.required("operand", "it names a field of `Args`");
    let name = name.and_then(|node| names::operand(&node));
    let per = table.required("per", "it is `scalar`, `channel` or `element`");
    let per = per.and_then(|node| node.keyword());
    let dtype = table.optional("dtype", |node| node.keyword_among(STORAGE_TYPES));
    Ok(Operand { name: name?, per: per?, dtype: dtype?.unwrap_or(DType::F32) })
}

impl PostOpList<'_> {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn resolve(self, dst: DType) -> Checked<Vec<PostOp>> {
        faults::all(self.0.into_iter().enumerate().map(|(index, Link { place, op })| match op {
            Written::Complete(op) => Ok(op),
            Written::Sum { scale, zero_point, dtype } => {
                let dtype = dtype.unwrap_or(dst);
                let zero_point = rules::sum(index, dtype, zero_point, dst);
                Ok(PostOp::Sum {
                    scale,
                    zero_point: zero_point.map_err(|fault| place.fault(fault))?,
                    dtype,
                })
            }
        }))
    }
}
