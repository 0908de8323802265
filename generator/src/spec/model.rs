//! Reads a `[[model]]` table. The model's own file is read later.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::de::DeValue;

use super::blocking::{caches_form, layers_form, read_caches, read_layers};
use super::faults::{self, Checked};
use super::form::{Form, Key};
use super::node::{NAMES, Node, SHORT_LIST, TableNode};
use super::{names, types};
use crate::problem::keyword::keywords;
use crate::problem::{
    Algorithm, ChannelsLast, CoreName, DType, Isa, Keyword, Layout, ModelChoices, StatedSize,
    StreamChoices, Tuning, Types, default_isas,
};

const LAYOUTS: &[Layout] = &[Layout::Nchw, Layout::Nhwc];
const TYPES: &[DType] = &[DType::F32, DType::Bf16, DType::F16];

/// One model of a spec.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelSpec {
    /// A Rust identifier.
    pub name: String,
    /// With the spec's folder before it.
    pub file: PathBuf,
    pub choices: ModelChoices,
    /// The size to plan for, for some symbols.
    pub plan_for: BTreeMap<String, i64>,
    /// Not empty, without repeats, the most preferred first. Unless the spec chose them, a model
    /// also gets those that help the types of its layers.
    pub isas: Vec<Isa>,
    /// Whether the spec chose them.
    pub names_isa: bool,
    pub tuning: Tuning,
    pub weights: Weights,
    pub streaming: Option<StreamChoices>,
}

/// Where a generated model finds its weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weights {
    Embedded,
    External,
}

keywords! {
    Weights { Embedded = "embedded", External = "external" }
}

pub fn keys() -> Vec<Key> {
    let sizes = || Form::Named(Box::new(Form::at_least(1)));
    let (values, layout) = (|| Form::Text.list(0..=NAMES), || Form::among(LAYOUTS));
    let shape = Form::Any(vec![Form::at_least(1), Form::Text]).list(0..=SHORT_LIST);
    vec![
        Key::new("name", names::IDENTIFIER)
            .meaning("The model's module; the file's stem by default."),
        Key::new("file", Form::Text).meaning("An ONNX model, relative to the spec.").required(),
        Key::new("dims", sizes()).meaning("Fixes symbols."),
        Key::new("plan_for", sizes())
            .meaning("The sizes to plan for, for symbols that a call chooses."),
        Key::new("shapes", Form::Named(Box::new(shape))).meaning("Replaces the shapes of inputs."),
        Key::new("inputs", values()).meaning("The values at which the part to generate starts."),
        Key::new("outputs", values()).meaning("The values at which it ends."),
        Key::new("layout", Form::Any(vec![layout(), Form::Named(Box::new(layout()))]))
            .meaning("`nhwc` to give or take images channels-last, for all or by name."),
        Key::new("dtype", Form::among(TYPES)).meaning(
            "The type of the weights and of the values between layers, unless they are quantised.",
        ),
        Key::new("isa", Form::keyword::<Isa>().or_list(1..=SHORT_LIST))
            .meaning("The instruction sets that get a body."),
        Key::new("core", Form::keyword::<CoreName>())
            .meaning("The CPU core to plan for; by default, all."),
        Key::new("cache_kib", caches_form()).meaning("The sizes of the caches to plan for."),
        Key::new("algorithm", Form::keyword::<Algorithm>())
            .meaning("How to compute convolutions; `winograd` means wherever it serves."),
        Key::new("blocking", layers_form()).meaning(
            "For each instruction set, overrides of the planner by layer, as `tune` writes them.",
        ),
        Key::new("weights", Form::keyword::<Weights>())
            .meaning("`embedded` in the program, the default, or `external`."),
        Key::new("streaming", Form::Text).meaning("The symbol that is time; adds a stream object."),
        Key::new("plan_for_block", Form::at_least(1))
            .meaning("The length of a stream's blocks to plan for; 64 by default."),
    ]
}

/// `folder` is the spec's.
pub fn read(table: &TableNode, folder: &Path) -> Checked<ModelSpec> {
    let file = table.required("file", "the path of an ONNX model").and_then(|node| node.string());
    let name = table.optional("name", names::kernel);
    let [dims, plan_for] =
        ["dims", "plan_for"].map(|key| table.optional(key, |node| node.by_name(Node::positive)));
    let shapes = table.optional("shapes", |node| node.by_name(read_shape));
    let [inputs, outputs] = ["inputs", "outputs"].map(|key| {
        table.optional(key, |node| {
            faults::all(node.list(NAMES)?.iter().map(|it| it.string().map(str::to_owned)))
        })
    });
    let (layout, isas) =
        (table.optional("layout", read_layout), table.optional("isa", types::read_isas));
    let (core, algorithm) =
        (table.optional("core", Node::keyword), table.optional("algorithm", Node::keyword));
    let (caches, weights) =
        (table.optional("cache_kib", read_caches), table.optional("weights", Node::keyword));
    let dtype = table.optional("dtype", |node| node.keyword_among(TYPES));
    let time = table.optional("streaming", |node| node.string().map(str::to_owned));
    let planned_block = table.optional("plan_for_block", |node| match table.get("streaming") {
        Some(_) => node.positive(),
        None => Err(node.fault("needs `streaming`")),
    });

    let layers = table.optional("blocking", read_layers);

    let algorithm = algorithm?.unwrap_or_default();
    let (planned_block, time) = (planned_block?, time?);
    let (file, isas) = (folder.join(file?), isas?);
    Ok(ModelSpec {
        name: name?.unwrap_or_else(|| names::module_of_file(&file)),
        file,
        choices: ModelChoices {
            dims: dims?.unwrap_or_default(),
            shapes: shapes?.unwrap_or_default(),
            inputs: inputs?,
            outputs: outputs?,
            channels_last: layout?.unwrap_or_default(),
            dtype: dtype?.filter(|&it| it != DType::F32),
        },
        plan_for: plan_for?.unwrap_or_default(),
        names_isa: isas.is_some(),
        isas: isas.unwrap_or_else(|| default_isas(Types::uniform(DType::F32))),
        tuning: Tuning {
            algorithm,
            layers: layers?.unwrap_or_default().resolve(algorithm)?,
            core: core?,
            caches: caches?.unwrap_or_default(),
            ..Tuning::default()
        },
        weights: weights?.unwrap_or(Weights::Embedded),
        streaming: time.map(|time| StreamChoices { time, planned_block }),
    })
}

fn read_shape(node: &Node) -> Checked<Vec<StatedSize>> {
    faults::all(node.list(SHORT_LIST)?.iter().map(|entry| match entry.value {
        DeValue::String(symbol) if matches!(&**symbol, "" | "?") => Ok(StatedSize::Unknown),
        DeValue::String(symbol) => Ok(StatedSize::Symbol(symbol.to_string())),
        _ => entry.positive().map(StatedSize::Fixed),
    }))
}

fn read_layout(node: &Node) -> Checked<ChannelsLast> {
    let is_last = |node: &Node| Ok(node.keyword_among(LAYOUTS)? == Layout::Nhwc);
    match node.value.is_table() {
        true => node.by_name(is_last).map(ChannelsLast::Named),
        false => Ok(if is_last(node)? { ChannelsLast::Images } else { ChannelsLast::default() }),
    }
}
