//! Goes through a model in the order in which it runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::constants::Constants;
use super::finding::Finding;
use super::graph::{Graph, convolution_op};
use super::layer::{self, Content, Layer};
use super::options::ModelOptions;
use super::shapes::{self, Shapes};
use super::{fuse, integers};
use crate::import::{check_count, quoted};
use crate::onnx::proto::{Function, Node};
use crate::onnx::{ModelFile, Overview, describe, inline_branches};
use crate::problem::Keyword;

/// What a model was read from.
#[derive(Clone, Debug)]
pub struct Provenance {
    /// Of its bytes, and of the external data that was read.
    pub checksum: u64,
    /// The files of that data.
    pub external_files: Vec<PathBuf>,
}

/// Gives `found` the model's kernels and other nodes, one at a time.
/// `path` is the model's, beside which its external data lies.
pub fn read(
    bytes: Vec<u8>,
    path: &Path,
    options: &ModelOptions,
    mut found: impl FnMut(Finding) -> Result<()>,
) -> Result<Provenance> {
    options.check()?;
    let mut file = ModelFile::parse_any_opset(bytes, path)?;
    let settled = shapes::settled(&file, options)?;
    inline_branches(&mut file, &settled)?;
    check_count(file.graph.nodes.iter().filter_map(convolution_op).count())?;
    let overview = Overview::new(&file, &settled)?;
    let graph = Graph::new(&file, &overview);
    let shapes = Shapes::new(&graph, &overview, options)?;
    let model = Constants { graph: &graph, shapes: &shapes, overview: &overview };

    // Each kernel has its own copy of a tensor that several share.
    let limit = overview.graph().folding_limit();
    let (is_idle, mut stored_bytes) = (model.idle_nodes(), 0);
    // `--dtype` asks for floating point, where the operator allows that.
    let in_integers = |index: usize| {
        let (node, op) = (&graph.nodes[index], convolution_op(&graph.nodes[index])?);
        let is_wanted = options.dtype.is_none() || integers::takes_bytes(node);
        (is_wanted && integers::is_quantised(node, model))
            .then(|| integers::layer(index, op, model, options))
    };
    // Integer kernels read the bytes before such a node.
    let is_bypassed = |node: &Node| {
        let bypasses = |&reader: &usize| {
            graph.nodes[reader].input(0) == Some(node.result())
                && matches!(in_integers(reader), Some(Ok(_)))
        };
        let readers = graph.only_readers(node.result()).filter(|it| !it.is_empty());
        node.op() == "DequantizeLinear" && readers.is_some_and(|it| it.iter().all(bypasses))
    };
    let mut claimed = vec![false; graph.nodes.len()];
    // By their last node, which is where they run.
    let mut waiting = BTreeMap::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        let mut remark = None;
        let context = || format!("in {}", describe(node));
        let alone = match (convolution_op(node), in_integers(index)) {
            (_, Some(Ok(layer))) => Some(Ok(layer)),
            (_, Some(Err(reason))) if integers::takes_bytes(node) => Some(Err(reason)),
            (Some(op), refusal) => {
                match layer::draft(node, op, model, options.layout, options.dtype) {
                    Ok(draft) => {
                        remark = refusal.and_then(Result::err).map(|reason| {
                            let dtype = draft.types.src.word();
                            format!("is quantised but gets a kernel in {dtype}, because {reason:#}")
                        });
                        Some(Ok(Layer::new(index, draft, model).with_context(context)?))
                    }
                    Err(reason) => Some(Err(reason)),
                }
            }
            (None, _) => None,
        };
        match alone {
            Some(Ok(mut layer)) => {
                if options.fuse {
                    fuse::extend(&mut layer, &claimed, model).with_context(context)?;
                }
                stored_bytes += size_of::<f32>() * layer.stored_count();
                ensure!(
                    stored_bytes <= limit,
                    "the parameters exceed the limit of {} MiB for a model of its size",
                    limit >> 20
                );
                remark = unfolded(&layer, &overview).or(remark);
                layer.nodes.iter().for_each(|&node| claimed[node] = true);
                waiting.insert(layer.nodes[layer.nodes.len() - 1], layer);
            }
            Some(Err(reason)) => remark = Some(format!("gets no kernel: {reason:#}")),
            None if claimed[index] => {}
            None => {
                let reason = hidden_convolution(node, &file.functions);
                remark = reason.map(|reason| format!("gets no kernel: {reason}"));
            }
        }
        if let Some(remark) = remark {
            found(Finding::Warning(format!("{} {remark}", describe(node))))?;
        }
        if let Some(layer) = waiting.remove(&index) {
            found(Finding::kernel(layer, &graph)?)?;
        } else if !claimed[index] && !is_idle[index] && !is_bypassed(node) {
            found(Finding::left(node))?;
        }
    }
    Ok(Provenance { checksum: file.checksum(), external_files: file.external_files() })
}

/// A remark on weights or a bias that are constant, but that the caller must supply.
fn unfolded(layer: &Layer, overview: &Overview) -> Option<String> {
    [&layer.weights].into_iter().chain(&layer.bias).find_map(|content| match content {
        Content::Value(name) if overview.is_constant(name) => {
            Some(format!("needs the constant {}, which cannot be folded; supply it", quoted(name)))
        }
        _ => None,
    })
}

/// Why a node that convolves in some other way gets no kernel.
fn hidden_convolution(node: &Node, functions: &[Function]) -> Option<&'static str> {
    let convolves = |node: &Node| node.op.contains("Conv");
    let mut called =
        functions.iter().filter(|it| (&it.domain, &it.name) == (&node.domain, &node.op));
    if called.any(|function| function.nodes.iter().any(convolves)) {
        Some("it calls a function with a convolution; inline the model's functions first")
    } else if node.nested().into_iter().any(convolves) {
        Some("its convolutions are in a subgraph")
    } else {
        convolves(node).then_some("only the standard's own convolutions are imported")
    }
}
