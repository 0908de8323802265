//! Replaces an `If` that holds convolutions by the branch that it takes, if that is known.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use anyhow::Result;

use super::file::ModelFile;
use super::overview::{Overview, SettledSizes};
use super::proto::{Graph, Node};

/// The most levels that are replaced. Each takes a walk of the model.
const LEVELS: usize = 8;

pub fn inline_branches(file: &mut ModelFile, settled: &SettledSizes) -> Result<()> {
    for _ in 0..LEVELS {
        let choices = choices(file, settled)?;
        if choices.is_empty() {
            break;
        }
        let main = &mut file.graph;
        let mut taken = HashSet::from_iter(defined(main).cloned());
        let mut declared = Vec::new();
        for (index, mut node) in take(&mut main.nodes).into_iter().enumerate() {
            let Some(mut branch) =
                choices.get(&index).and_then(|&at| node.attributes[at].graph.take())
            else {
                main.nodes.push(node);
                continue;
            };
            adopt(&mut branch, &node.outputs, &mut taken);
            main.nodes.append(&mut branch.nodes);
            main.initializers.append(&mut branch.initializers);
            declared.append(&mut branch.declared);
            declared.extend(branch.outputs.into_iter().filter(|it| it.tensor().is_some()));
        }
        // The main graph's own word comes last, where it prevails.
        main.declared.splice(..0, declared);
    }
    Ok(())
}

/// For the position of each such node, that of its branch among its attributes.
fn choices(file: &ModelFile, settled: &SettledSizes) -> Result<HashMap<usize, usize>> {
    let convolves = |node: &Node| node.nested().into_iter().any(Node::is_convolution);
    let nodes = file.graph.nodes.iter().enumerate();
    let nodes = Vec::from_iter(nodes.filter(|(_, it)| it.op() == "If" && convolves(it)));
    if nodes.is_empty() {
        return Ok(HashMap::new());
    }
    let overview = Overview::new(file, settled)?;
    let choice = |(index, node): (usize, &Node)| {
        let truth = overview.numbers(node.inputs.first()?).ok()?.filter(|it| it.count() == 1)?;
        let name = if truth.get(0) == 0.0 { "else_branch" } else { "then_branch" };
        let at = node.attributes.iter().position(|it| it.name == name)?;
        let branch = node.attributes[at].graph.as_ref()?;
        (branch.outputs.len() == node.outputs.len()).then_some((index, at))
    };
    Ok(nodes.into_iter().filter_map(choice).collect())
}

/// The names to which a graph gives values.
fn defined(graph: &Graph) -> impl Iterator<Item = &String> {
    let stored = graph.initializers.iter().map(|it| &it.name);
    let computed = graph.nodes.iter().flat_map(|node| &node.outputs);
    graph.inputs.iter().map(|it| &it.name).chain(stored).chain(computed).filter(|it| !it.is_empty())
}

/// Makes a branch give `results`, and define no other name that is `taken`.
fn adopt(branch: &mut Graph, results: &[String], taken: &mut HashSet<String>) {
    let computed = HashSet::<&String>::from_iter(branch.nodes.iter().flat_map(|it| &it.outputs));
    let mut names = HashMap::new();
    for (own, result) in branch.outputs.iter().zip(results) {
        if computed.contains(&own.name) && !own.name.is_empty() && !result.is_empty() {
            names.entry(own.name.clone()).or_insert_with(|| result.clone());
        }
    }
    for own in defined(branch) {
        names.entry(own.clone()).or_insert_with(|| {
            let mut name = own.clone();
            while !taken.insert(name.clone()) {
                name = format!("{name}_{}", taken.len());
            }
            name
        });
    }
    rename(branch, &names);
    for (own, result) in branch.outputs.iter().zip(results) {
        if own.name != *result && !result.is_empty() {
            let (inputs, outputs) = (vec![own.name.clone()], vec![result.clone()]);
            branch.nodes.push(Node {
                op: "Identity".to_owned(),
                inputs,
                outputs,
                ..Node::default()
            });
        }
    }
}

fn rename(graph: &mut Graph, names: &HashMap<String, String>) {
    let change = |name: &mut String| {
        if let Some(new) = names.get(name) {
            name.clone_from(new);
        }
    };
    let values = graph.inputs.iter_mut().chain(&mut graph.outputs).chain(&mut graph.declared);
    values.for_each(|it| change(&mut it.name));
    graph.initializers.iter_mut().for_each(|it| change(&mut it.name));
    for node in &mut graph.nodes {
        node.inputs.iter_mut().chain(&mut node.outputs).for_each(change);
        let inner = node.attributes.iter_mut().filter_map(|it| it.graph.as_deref_mut());
        inner.for_each(|graph| rename(graph, names));
    }
}
