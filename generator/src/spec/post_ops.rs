//! The `post_ops` list.

use std::mem::discriminant;

use super::faults::{self, Checked, Place};
use super::form::{self, Form, Key};
use super::keyword::Keyword;
use super::node::{Node, Table};
use super::types::STORAGE_TYPES;
use super::{limits, names};
use crate::problem::{Binary, DType, Operand, Per, PostOp, Unary};
use crate::zero_points;

/// A list of post-ops that still awaits the type of `dst`.
#[derive(Clone, Default)]
pub struct Chain<'a>(Vec<Link<'a>>);

#[derive(Clone)]
struct Link<'a> {
    key: String,
    place: Place<'a>,
    op: Written,
}

#[derive(Clone)]
enum Written {
    Complete(PostOp),
    Sum { scale: f32, zero_point: Option<i64>, dtype: Option<DType> },
}

/// A number that a unary op takes.
#[derive(Clone, Copy)]
enum Parameter {
    Required(&'static str),
    /// Only one whose default is infinite may be given as that infinity.
    Optional(&'static str, f32),
}

/// An op's name, its parameters, and how their values make it.
type UnaryRow = (&'static str, &'static [Parameter], fn(&[f32]) -> Unary);

const UNARY: &[UnaryRow] = {
    use Parameter::{Optional, Required};
    const BOUNDS: &[Parameter] =
        &[Optional("min", f32::NEG_INFINITY), Optional("max", f32::INFINITY)];
    const LINE: &[Parameter] = &[Optional("alpha", 1.0), Optional("beta", 0.0)];
    const RAMP: &[Parameter] = &[Optional("alpha", 1.0 / 6.0), Optional("beta", 0.5)];
    &[
        ("relu", &[], |_| Unary::Relu),
        ("relu6", &[], |_| Unary::Relu6),
        ("leaky_relu", &[Optional("alpha", 0.01)], |given| Unary::LeakyRelu { alpha: given[0] }),
        ("clamp", BOUNDS, |given| Unary::Clamp { min: given[0], max: given[1] }),
        ("linear", LINE, |given| Unary::Linear { alpha: given[0], beta: given[1] }),
        ("abs", &[], |_| Unary::Abs),
        ("square", &[], |_| Unary::Square),
        ("sqrt", &[], |_| Unary::Sqrt),
        ("exp", &[], |_| Unary::Exp),
        ("log", &[], |_| Unary::Log),
        ("pow", &[Required("exponent")], |given| Unary::Pow { exponent: given[0] }),
        ("round", &[], |_| Unary::Round),
        ("tanh", &[], |_| Unary::Tanh),
        ("sigmoid", &[], |_| Unary::Sigmoid),
        ("silu", &[], |_| Unary::Silu),
        ("elu", &[Optional("alpha", 1.0)], |given| Unary::Elu { alpha: given[0] }),
        ("softplus", &[], |_| Unary::Softplus),
        ("mish", &[], |_| Unary::Mish),
        ("gelu", &[], |_| Unary::Gelu),
        ("gelu_tanh", &[], |_| Unary::GeluTanh),
        ("hardsigmoid", RAMP, |given| Unary::HardSigmoid { alpha: given[0], beta: given[1] }),
        ("hardswish", &[], |_| Unary::HardSwish),
    ]
};

/// The name of a unary op, and those of its parameters that a spec must state.
pub fn unary_entries(unary: Unary) -> (&'static str, Vec<(&'static str, f32)>) {
    let values = match unary {
        Unary::LeakyRelu { alpha } | Unary::Elu { alpha } => [alpha, 0.0],
        Unary::Pow { exponent } => [exponent, 0.0],
        Unary::Clamp { min, max } => [min, max],
        Unary::Linear { alpha, beta } | Unary::HardSigmoid { alpha, beta } => [alpha, beta],
        _ => [0.0; 2],
    };
    let row = UNARY.iter().find(|row| discriminant(&row.2(&values)) == discriminant(&unary));
    let (name, parameters, _) = row.expect("every op has a row");
    let stated = parameters.iter().zip(values).filter_map(|(&parameter, value)| match parameter {
        Parameter::Optional(_, default) if value == default => None,
        Parameter::Required(key) | Parameter::Optional(key, _) => Some((key, value)),
    });
    (name, stated.collect())
}

pub fn form() -> Form {
    let tables = UNARY.iter().map(unary_keys).chain([sum_keys(), binary_keys()]);
    let stands_alone =
        |row: &&UnaryRow| row.1.iter().all(|it| matches!(it, Parameter::Optional(..)));
    let words = UNARY.iter().filter(stands_alone).map(|row| row.0).chain(["sum"]);
    let forms = [Form::Word(words.collect())].into_iter().chain(tables.map(Form::Table));
    Form::Any(forms.collect()).list(0..=limits::POST_OPS)
}

fn unary_keys(&(name, parameters, _): &UnaryRow) -> Vec<Key> {
    let keys = parameters.iter().map(|&parameter| match parameter {
        Parameter::Required(key) => Key::new(key, Form::Number).required(),
        Parameter::Optional(key, _) => Key::new(key, Form::Number),
    });
    [Key::new("op", Form::Word(vec![name])).required()].into_iter().chain(keys).collect()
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

pub fn read<'a>(node: &Node<'a>) -> Checked<Chain<'a>> {
    let links: Vec<_> = node.list(limits::POST_OPS)?.iter().map(read_link).collect();
    let operands = check_operands(links.iter().flatten());
    let links = faults::all(links)?;
    operands.map(|()| Chain(links))
}

fn read_link<'a>(node: &Node<'a>) -> Checked<Link<'a>> {
    let (name, table) = if node.value.is_table() {
        let table = node.any_table()?;
        (table.required("op", "it names the post-op, as in `op = \"relu\"`")?, table)
    } else {
        (node.clone(), Table::empty_at(format!("{}.", node.key), node.place.clone()))
    };
    let unary = UNARY.iter().map(|row| row.0);
    let binary = Binary::VALUES.iter().map(|op| op.word());
    let words: Vec<_> = unary.chain(["sum"]).chain(binary).collect();
    let index = name.choice(&words)?;
    let op = match (UNARY.get(index), Binary::from_word(words[index])) {
        (Some(row), _) => Written::Complete(PostOp::Unary(read_unary(&table, row)?)),
        (_, Some(binary)) => Written::Complete(PostOp::Binary(binary, read_operand(&table)?)),
        _ => read_sum(&table)?,
    };
    Ok(Link { key: node.key.clone(), place: node.place.clone(), op })
}

fn read_unary(table: &Table, row: &UnaryRow) -> Checked<Unary> {
    table.allow(&form::names(&unary_keys(row)));
    let &(name, parameters, make) = row;
    let values = parameters.iter().map(|&parameter| match parameter {
        Parameter::Required(key) => {
            table.required(key, &format!("write `{{ op = \"{name}\", {key} = … }}`"))?.finite()
        }
        Parameter::Optional(key, default) => match table.get(key) {
            Some(node) if node.real()? != default => node.finite(),
            _ => Ok(default),
        },
    });
    match make(&faults::all(values)?) {
        Unary::Clamp { min, max } if min > max => Err(table.place.fault(format_args!(
            "`post_ops` has a `clamp` whose `min` ({min}) is above its `max` ({max})"
        ))),
        unary => Ok(unary),
    }
}

fn read_sum(table: &Table) -> Checked<Written> {
    table.allow(&form::names(&sum_keys()));
    let scale = table.optional("scale", Node::finite);
    let zero_point = table.optional("zero_point", Node::integer);
    let dtype = table.optional("dtype", Node::keyword);
    Ok(Written::Sum { scale: scale?.unwrap_or(1.0), zero_point: zero_point?, dtype: dtype? })
}

fn read_operand(table: &Table) -> Checked<Operand> {
    table.allow(&form::names(&binary_keys()));
    let name = table.required("operand", "it names a field of `Args`");
    let name = name.and_then(|node| names::operand(&node));
    let per = table.required("per", "it is `scalar`, `channel` or `element`");
    let per = per.and_then(|node| node.keyword());
    let dtype = table.optional("dtype", |node| node.keyword_among(STORAGE_TYPES));
    Ok(Operand { name: name?, per: per?, dtype: dtype?.unwrap_or(DType::F32) })
}

/// Each field that the operands give rise to must have one meaning.
fn check_operands<'a>(links: impl Iterator<Item = &'a Link<'a>>) -> Checked<()> {
    let operands: Vec<_> = links
        .filter_map(|link| match &link.op {
            Written::Complete(PostOp::Binary(_, operand)) => Some((link, operand)),
            _ => None,
        })
        .collect();
    let checks = operands.iter().enumerate().map(|(index, &(link, operand))| {
        let name = &operand.name;
        let differs = |other: &Operand| other.name == *name && other != operand;
        let derives = |other: &Operand| {
            let suffix = name.strip_prefix(&other.name);
            other.dtype.is_quantised() && matches!(suffix, Some("_scale" | "_zero_point"))
        };
        let clash = if let Some((other, _)) = operands[..index].iter().find(|o| differs(o.1)) {
            format!("`{}` uses with another `per` or `dtype`", other.key)
        } else if let Some((_, other)) = operands.iter().find(|(_, other)| derives(other)) {
            format!("is already a field of `Params` for the operand `{}`", other.name)
        } else {
            return Ok(());
        };
        Err(link.place.fault(format_args!("`{}.operand` is `{name}`, which {clash}", link.key)))
    });
    faults::all(checks).map(drop)
}

impl Chain<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn resolve(self, dst: DType) -> Checked<Vec<PostOp>> {
        faults::all(self.0.into_iter().map(|Link { key, place, op }| match op {
            Written::Complete(op) => Ok(op),
            Written::Sum { dtype: Some(dtype), .. } if dtype.bytes() != dst.bytes() => {
                Err(place.fault(format_args!(
                    "`{key}.dtype` must have the size of `{}`, the type of `dst`, but is `{}`",
                    dst.word(),
                    dtype.word()
                )))
            }
            Written::Sum { scale, zero_point, dtype } => {
                let dtype = dtype.unwrap_or(dst);
                let zero_point = zero_point.map(|value| sum_zero_point(value, dtype, &key, &place));
                Ok(PostOp::Sum { scale, zero_point: zero_point.transpose()?, dtype })
            }
        }))
    }
}

/// It is a value of the integer type that the `sum` reads, or else 0.
fn sum_zero_point(value: i64, dtype: DType, key: &str, place: &Place) -> Checked<i32> {
    let otherwise = if dtype == DType::I32 { i32::MIN..=i32::MAX } else { 0..=0 };
    let valid = zero_points::of_type(dtype).unwrap_or(otherwise);
    i32::try_from(value).ok().filter(|value| valid.contains(value)).ok_or_else(|| {
        let valid = match valid.into_inner() {
            (0, 0) => "0".to_owned(),
            (least, greatest) => format!("from {least} to {greatest}"),
        };
        let dtype = dtype.word();
        place.fault(format_args!("`{key}.zero_point` must be {valid} for `{dtype}`, not {value}"))
    })
}
