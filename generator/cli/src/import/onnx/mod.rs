//! ONNX models: a kernel for each convolution, with what follows it folded or fused.

mod activation;
mod constants;
mod fuse;
mod graph;
mod layer;
mod nesting;
mod options;
mod outline;
mod shapes;
mod tensor;
mod window;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use kernelgen::problem::{Layout, Op};
use onnx_rs::ast::Node;

use super::document::{self, Document};
use constants::Constants;
use graph::{Graph, Parts, describe};
use layer::Layer;
pub use options::Options;
use outline::Outline;
use shapes::Shapes;
use tensor::Storage;

pub fn import(bytes: &[u8], path: &Path, layout: Layout, options: &Options) -> Result<Document> {
    const DAMAGED: &str = "it is truncated, damaged or not an ONNX model";
    nesting::check(bytes)?;
    let file = onnx_rs::parse(bytes).context(DAMAGED)?;
    let graph = Graph::new(&file).context(DAMAGED)?;
    document::check_count(graph.nodes.iter().filter_map(convolution_op).count())?;
    let storage = Storage::new(path);
    let shapes = Shapes::infer(&graph, &storage, options)?;
    let model = Constants { graph: &graph, shapes: &shapes, storage: &storage };

    let mut outline = Outline::new(model, path, layout);
    let mut claimed = vec![false; graph.nodes.len()];
    // By their last node, which is where they run.
    let mut waiting = BTreeMap::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        let warn = |remark: &str| outline.warn(node, remark);
        let draft = |op| layer::draft(node, op, model, layout, options.dtype, warn);
        match convolution_op(node).map(draft) {
            Some(Ok(draft)) => {
                let context = || format!("in {}", describe(node));
                let mut layer = Layer::new(index, draft, model).with_context(context)?;
                if !options.no_fuse {
                    fuse::extend(&mut layer, &claimed, model).with_context(context)?;
                }
                layer.nodes.iter().for_each(|&node| claimed[node] = true);
                waiting.insert(layer.nodes[layer.nodes.len() - 1], layer);
            }
            Some(Err(reason)) => outline.refuse(node, reason),
            None if claimed[index] => {}
            None => {
                if let Some(reason) = hidden_convolution(node, &file.functions) {
                    outline.refuse(node, reason);
                }
            }
        }
        if let Some(layer) = waiting.remove(&index) {
            outline.add(layer)?;
        } else if !claimed[index] {
            outline.leave(index);
        }
    }
    Ok(outline.finish(storage.checksum(bytes)))
}

fn convolution_op(node: &Node) -> Option<Op> {
    match node.op() {
        "Conv" => Some(Op::Conv),
        "ConvTranspose" => Some(Op::Deconv),
        _ => None,
    }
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
