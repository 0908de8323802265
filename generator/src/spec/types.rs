//! The keys for element types, layouts, quantisation and instruction sets.

use super::faults::Checked;
use super::form::{self, Form, Key};
use super::node::Node;
use crate::problem::rules::types::{SPREADS, SRC_SCALES, STORAGE_TYPES};
use crate::problem::{DType, Isa, Layout, Per, Quantisation, Types};

const TYPED: [&str; 4] = ["src", "weights", "dst", "bias"];
const LAID_OUT: [&str; 2] = ["src", "dst"];

pub fn types_form() -> Form {
    Form::Any(vec![Form::among(STORAGE_TYPES), Form::keyword::<DType>().for_keys(&TYPED)])
}

pub fn layouts_form() -> Form {
    Form::Any(vec![Form::keyword::<Layout>(), Form::keyword::<Layout>().for_keys(&LAID_OUT)])
}

pub fn quantisation_form(for_src: &[Per]) -> Form {
    Form::Table(quantisation_keys(for_src))
}

fn quantisation_keys(for_src: &[Per]) -> Vec<Key> {
    let tensors = [("src", for_src), ("weights", SPREADS), ("dst", SPREADS)];
    tensors.map(|(tensor, valid)| Key::new(tensor, Form::among(valid))).into()
}

pub fn read_types(node: &Node) -> Checked<Types> {
    if !node.value.is_table() {
        return node.keyword_among(STORAGE_TYPES).map(Types::uniform);
    }
    let table = node.any_table()?;
    let [src, weights, dst, bias] =
        TYPED.map(|key| Ok(table.optional(key, Node::keyword)?.unwrap_or(DType::F32)));
    // A misspelt key would count as `f32` and cause a second, misleading fault.
    if let Some(reported) = table.allow(&TYPED) {
        return Err(reported);
    }
    Ok(Types { src: src?, weights: weights?, dst: dst?, bias: bias? })
}

/// Those of `src` and `dst`.
pub fn read_layouts(node: &Node) -> Checked<[Layout; 2]> {
    if !node.value.is_table() {
        return node.keyword().map(|both| [both; 2]);
    }
    let table = node.table(&LAID_OUT)?;
    let [src, dst] =
        LAID_OUT.map(|key| Ok(table.optional(key, Node::keyword)?.unwrap_or(Layout::Nhwc)));
    Ok([src?, dst?])
}

pub fn read_scales(node: &Node) -> Checked<Quantisation> {
    read_quantisation(node, SRC_SCALES)
}

pub fn read_zero_points(node: &Node) -> Checked<Quantisation> {
    read_quantisation(node, SPREADS)
}

fn read_quantisation(node: &Node, for_src: &[Per]) -> Checked<Quantisation> {
    let table = node.table(&form::names(&quantisation_keys(for_src)))?;
    let read = |key, valid: &[Per]| table.optional(key, |entry| entry.keyword_among(valid));
    let src = read("src", for_src);
    let [weights, dst] = ["weights", "dst"].map(|key| read(key, SPREADS));
    Ok(Quantisation { src: src?, weights: weights?, dst: dst? })
}

/// The most preferred first, without repeats.
pub fn read_isas(node: &Node) -> Checked<Vec<Isa>> {
    let listed: Vec<Isa> = node.keywords()?;
    if listed.is_empty() {
        return Err(node.fault("must name at least one instruction set"));
    }
    Ok(Isa::ALL.iter().copied().filter(|isa| listed.contains(isa)).collect())
}
