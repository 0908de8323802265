//! Reads the part of a model that is asked for.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};

use super::file::ModelFile;
use super::proto::Node;
use super::refusal::Survey;
use super::types::{Element, FLOAT};
use super::walk::{Signature, Walk, unnamed_symbol};
use crate::graph::{Graph, Type};
use crate::import::quoted;
use crate::problem::{ChannelsLast, ModelChoices, StatedSize};

/// The graph from the chosen inputs to the chosen outputs. If a node between them is not served,
/// the error lists all such, and the largest part that is.
pub fn read(file: &ModelFile, choices: &ModelChoices) -> Result<Graph> {
    let (mut walk, main) = (Walk::new(file), &file.graph);
    let producers = producers(&walk, &main.nodes)?;
    let own_inputs = Vec::from_iter(
        main.inputs.iter().map(|it| &*it.name).filter(|it| !walk.is_initializer(it)),
    );
    let names = |chosen: &'_ Option<Vec<String>>| {
        let find = |name: &String| {
            let input = own_inputs.iter().copied().find(|it| it == name);
            let found = input.or(producers.get_key_value(&**name).map(|it| *it.0));
            found.with_context(|| format!("it has no input or computed value {}", quoted(name)))
        };
        chosen.as_ref().map(|all| all.iter().map(find).collect::<Result<Vec<_>>>()).transpose()
    };
    let outputs = names(&choices.outputs)?
        .unwrap_or_else(|| main.outputs.iter().map(|it| &*it.name).collect());
    ensure!(!outputs.is_empty(), "it has no output");
    let cut = names(&choices.inputs)?;

    // What the outputs depend on, short of the inputs.
    let (mut reached, mut waiting) =
        (HashSet::<&str>::from_iter(cut.iter().flatten().copied()), outputs.clone());
    let mut is_needed = vec![false; main.nodes.len()];
    while let Some(name) = waiting.pop() {
        if reached.insert(name)
            && let Some(&node) = producers.get(name)
            && !std::mem::replace(&mut is_needed[node], true)
        {
            waiting.extend(main.nodes[node].reads());
        }
    }
    let is_whole = cut.is_none() && choices.outputs.is_none();
    let mut used = own_inputs.iter().copied().filter(|name| is_whole || reached.contains(name));
    let inputs = cut.unwrap_or_else(|| used.clone().collect());
    if let Some(missing) = used.find(|name| !inputs.contains(name)) {
        bail!("its outputs also depend on {}; add that to `inputs`", quoted(missing));
    }
    for (list, names) in [("inputs", &inputs), ("outputs", &outputs)] {
        ensure!(
            HashSet::<&&str>::from_iter(names).len() == names.len(),
            "a value is among its {list} twice"
        );
    }

    let own = own_signatures(&walk, &own_inputs, choices);
    let inferred = match inputs.iter().any(|name| producers.contains_key(name)) {
        true => Survey::signatures(file, &fixed(own.clone(), choices), &inputs),
        false => HashMap::new(),
    };
    let mut signatures = own_signatures(&walk, &inputs, choices);
    for (name, signature) in &mut signatures {
        if let Some((element, shape)) = inferred.get(name).cloned() {
            let shape = choices.shapes.get(*name).cloned().unwrap_or(shape);
            *signature = Some((element, named(name, shape)));
        }
    }
    check_choices(&walk, &signatures, &outputs, choices)?;
    check_dims(&walk, own.iter().chain(&signatures), choices)?;
    let signatures = fixed(signatures, choices);
    for (name, signature) in &signatures {
        let shown = quoted(name);
        let (element, shape) = signature.as_ref().with_context(|| {
            format!("the input {shown} is no tensor of a known type and rank; give its shape in `shapes`")
        })?;
        let channels_last = is_channels_last(choices, name, shape.len())?;
        walk.input(name, *element, shape, channels_last)
            .with_context(|| format!("cannot use the input {shown}"))?;
    }

    let nodes = Vec::from_iter(main.nodes.iter().zip(is_needed).filter(|it| it.1).map(|it| it.0));
    let mut walk = Survey::new(walk, &nodes).served(&inputs, &outputs)?;
    for name in outputs {
        let rank = walk.get(name)?.map_or(0, |found| walk.graph.rank(found.value));
        let channels_last = is_channels_last(choices, name, rank)?;
        walk.output(name, channels_last)
            .with_context(|| format!("cannot give the output {}", quoted(name)))?;
    }
    let halves = [Type::Bf16, Type::F16];
    walk.graph.precision = halves.into_iter().find(|it| Some(it.stored()) == choices.dtype);
    Ok(walk.graph)
}

/// The node that gives each value.
pub fn producers<'a>(walk: &Walk, nodes: &'a [Node]) -> Result<HashMap<&'a str, usize>> {
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            let is_new = producers.insert(&**name, index).is_none() && !walk.is_initializer(name);
            ensure!(is_new, "the value {} is defined twice", quoted(name));
        }
    }
    for (index, node) in nodes.iter().enumerate() {
        if let Some(late) =
            node.inputs.iter().find(|name| producers.get(&***name).is_some_and(|&at| at >= index))
        {
            bail!("the value {} is read before it is computed", quoted(late));
        }
    }
    Ok(producers)
}

/// A value, with its type and shape if they are known.
type Input<'a> = (&'a str, Option<Signature>);

/// What the file and the choices say of each value. One that only the choices describe is a `float`.
fn own_signatures<'a>(walk: &Walk, names: &[&'a str], choices: &ModelChoices) -> Vec<Input<'a>> {
    let signature = |name: &str| {
        let element = match walk.declared.get(name) {
            Some(info) => Element::of_code(info.tensor()?.code.into()).ok()?,
            None => FLOAT,
        };
        let shape = choices.shapes.get(name).cloned().or_else(|| Some(walk.stated(name)?.1))?;
        Some((element, named(name, shape)))
    };
    names.iter().map(|&name| (name, signature(name))).collect()
}

/// With a symbol for each unknown extent of an input.
fn named(input: &str, shape: Vec<StatedSize>) -> Vec<StatedSize> {
    let size = |(axis, size)| match size {
        StatedSize::Unknown => StatedSize::Symbol(unnamed_symbol(input, axis)),
        _ => size,
    };
    shape.into_iter().enumerate().map(size).collect()
}

/// With the symbols of `dims` as numbers.
fn fixed<'a>(mut inputs: Vec<Input<'a>>, choices: &ModelChoices) -> Vec<Input<'a>> {
    for size in inputs.iter_mut().flat_map(|input| &mut input.1).flat_map(|it| &mut it.1) {
        if let StatedSize::Symbol(name) = size
            && let Some(&number) = choices.dims.get(name)
        {
            *size = StatedSize::Fixed(number);
        }
    }
    inputs
}

/// Each key of `dims` is a symbol of the file or of one of these inputs.
fn check_dims<'a>(
    walk: &Walk,
    inputs: impl Iterator<Item = &'a Input<'a>>,
    choices: &ModelChoices,
) -> Result<()> {
    let stated = walk.declared.keys().filter_map(|name| walk.stated(name));
    let sizes =
        Vec::from_iter(stated.chain(inputs.flat_map(|it| it.1.clone())).flat_map(|it| it.1));
    match choices.dims.keys().find(|&name| !sizes.contains(&StatedSize::Symbol(name.clone()))) {
        Some(name) => bail!("`dims` names {}, which is no symbol of the model", quoted(name)),
        None => Ok(()),
    }
}

/// Each name among the choices is one of the model's.
fn check_choices(
    walk: &Walk,
    inputs: &[Input],
    outputs: &[&str],
    choices: &ModelChoices,
) -> Result<()> {
    let is_input = |name: &str| inputs.iter().any(|input| input.0 == name);
    let listed = || Vec::from_iter(inputs.iter().take(16).map(|input| quoted(input.0))).join(", ");
    for (name, shape) in &choices.shapes {
        ensure!(is_input(name), "`shapes` names {}, but its inputs are {}", quoted(name), listed());
        let rank = walk.stated(name).map_or(shape.len(), |it| it.1.len());
        ensure!(
            rank == shape.len(),
            "the input {} has {rank} axes, and not those of `shapes`",
            quoted(name)
        );
    }
    if let ChannelsLast::Named(named) = &choices.channels_last
        && let Some(name) =
            named.keys().find(|name| !is_input(name) && !outputs.contains(&name.as_str()))
    {
        bail!("`layout` names {}, which is neither an input nor an output", quoted(name));
    }
    Ok(())
}

fn is_channels_last(choices: &ModelChoices, name: &str, rank: usize) -> Result<bool> {
    let ChannelsLast::Named(named) = &choices.channels_last else { return Ok(rank >= 3) };
    let is_asked = named.get(name) == Some(&true);
    ensure!(
        !is_asked || rank >= 3,
        "`layout` names {}, which has {rank} axes and so is no image",
        quoted(name)
    );
    Ok(is_asked)
}
