//! Goes through a model in the order in which it runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use onnx_rs::ast::Node;

use super::constants::{self, Constants};
use super::finding::Finding;
use super::graph::{self, Graph, convolution_op, describe};
use super::layer::{self, Layer};
use super::options::ModelOptions;
use super::shapes::Shapes;
use super::tensor::Storage;
use super::{fuse, nesting};
use crate::import::check_count;

/// What a model was read from.
#[derive(Clone, Debug)]
pub struct Provenance {
    /// Of its bytes, and of the external data that was read.
    pub checksum: u64,
    /// The files of that data.
    pub external_files: Vec<PathBuf>,
}

/// Gives `found` the model's kernels and other nodes, one at a time so that the weights need not all
/// be in memory. `path` is the model's, beside which its external data lies.
pub fn read(
    bytes: &[u8],
    path: &Path,
    options: &ModelOptions,
    mut found: impl FnMut(Finding) -> Result<()>,
) -> Result<Provenance> {
    const DAMAGED: &str = "it is truncated, damaged or not an ONNX model";
    options.check()?;
    nesting::check(bytes)?;
    let file = onnx_rs::parse(bytes).context(DAMAGED)?;
    let graph = Graph::new(&file).context(DAMAGED)?;
    check_count(graph.nodes.iter().filter_map(convolution_op).count())?;
    let storage = Storage::new(path);
    let shapes = Shapes::infer(&graph, &storage, options)?;
    let model = Constants { graph: &graph, shapes: &shapes, storage: &storage };

    let mut claimed = vec![false; graph.nodes.len()];
    // By their last node, which is where they run.
    let mut waiting = BTreeMap::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        let mut remark = None;
        let warn = |text: &str| remark = Some(text.to_owned());
        let draft = |op| layer::draft(node, op, model, options.layout, options.dtype, warn);
        match convolution_op(node).map(draft) {
            Some(Ok(draft)) => {
                let context = || format!("in {}", describe(node));
                let mut layer = Layer::new(index, draft, model).with_context(context)?;
                if options.fuse {
                    fuse::extend(&mut layer, &claimed, model).with_context(context)?;
                }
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
        } else if !claimed[index] && !model.only_wraps(node, constants::DEPTH) {
            found(Finding::left(node))?;
        }
    }
    Ok(Provenance { checksum: storage.checksum(bytes), external_files: storage.opened() })
}

/// Why a node that convolves in some other way gets no kernel.
fn hidden_convolution<'a>(
    node: &'a Node<'a>,
    functions: &[onnx_rs::ast::Function],
) -> Option<&'static str> {
    let convolves = |node: &Node| node.op_type.as_str().contains("Conv");
    let mut called =
        functions.iter().filter(|it| (it.domain, it.name) == (node.domain, node.op_type.as_str()));
    if called.any(|function| function.node.iter().any(convolves)) {
        Some("it calls a function with a convolution; inline the model's functions first")
    } else if graph::nested_nodes(node).into_iter().any(convolves) {
        Some("its convolutions are in a subgraph")
    } else {
        convolves(node).then_some("only the standard Conv and ConvTranspose are imported")
    }
}
