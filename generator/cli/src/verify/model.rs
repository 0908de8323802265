//! Judges the bodies of a model by a naive evaluation of its graph, before any optimisation.

use anyhow::{Context, Result, ensure};
use kernelgen::execute::model::{MappedModel, ModelTensor, words};
use kernelgen::execute::{self, CallOptions, RunError};
use kernelgen::graph::{Graph, Port, Type, Value};
use kernelgen::lower::{Lowered, lower};
use kernelgen::model::Model;
use kernelgen::problem::Isa;
use kernelgen::spec::ModelSpec;
use kernelgen::stream::LoweredStream;

use super::expectation::{Closeness, Expectation};
use super::kernel::{Judgement, VARIATIONS};
use crate::model::{Floats, mapped, planned_symbols, random_inputs};

/// How far above its planned size a symbol is tried, since a graph may serve only multiples.
const MOST_GROWTH: usize = 64;
/// The largest size at which the search for the smallest call ends.
const MOST_SMALLEST: usize = 1 << 16;

/// What became of one body.
pub struct Outcome {
    pub isa: Isa,
    pub judgement: Judgement,
    /// That of [`Closeness`], if a model's body passed by it.
    pub distance: Option<f64>,
}

/// One for each of the model's instruction sets.
pub fn outcomes(spec: &ModelSpec, seed: u64) -> Result<Vec<Outcome>> {
    let Model { graph, lowered, stream, isas, .. } = &Model::load(spec)?;
    let (mut bodies, mut outcomes) = (Vec::new(), Vec::new());
    for (index, &isa) in isas.iter().enumerate() {
        let judgement = match execute::obstacle(isa)? {
            Some(reason) => Judgement::Skipped { reason },
            None => {
                bodies.push((index, mapped(lowered, spec, isa)?.eager_for_threads()));
                Judgement::Passed { share_of_bound: 0.0 }
            }
        };
        outcomes.push(Outcome { isa, judgement, distance: None });
    }
    for symbols in if bodies.is_empty() { Vec::new() } else { trials(graph, lowered) } {
        let sizes = lowered.symbols.iter().zip(&symbols);
        let sizes = sizes.map(|((name, _), size)| format!(" `{}` = {size}", name.escape_debug()));
        let sizes = Vec::from_iter(sizes).join(",");
        let circumstance = if sizes.is_empty() { sizes } else { format!(", with{sizes}") };
        let context = || format!("cannot make a call{circumstance}");
        let prepare = |floats| {
            let inputs = random_inputs(lowered, &symbols, floats, seed)?;
            anyhow::Ok((Expectation::new(graph, &inputs, &symbols)?, inputs))
        };
        let (mut expectation, mut inputs) = prepare(Floats::Normal).with_context(context)?;
        if expectation.is_all_nan() {
            (expectation, inputs) = prepare(Floats::Positive).with_context(context)?;
        }
        ensure!(
            !expectation.is_all_nan() || symbols != planned_symbols(lowered),
            "random inputs give nothing but NaN, which would prove nothing"
        );
        let trial = Trial { spec, graph, lowered, stream: stream.as_ref(), symbols, inputs };
        for (index, body) in &bodies {
            let Outcome { isa, judgement, distance } = &mut outcomes[*index];
            let Judgement::Passed { share_of_bound } = *judgement else { continue };
            (*judgement, *distance) = match trial.judge(body, *isa, &expectation)? {
                Ok(found) => {
                    let all = Closeness { share: share_of_bound, distance: *distance }.or(found);
                    (Judgement::Passed { share_of_bound: all.share }, all.distance)
                }
                Err(reason) => (Judgement::Failed { reason: reason + &circumstance }, None),
            };
        }
    }
    Ok(outcomes)
}

/// The planned size of each symbol, the smallest that are served, and larger ones.
fn trials(graph: &Graph, lowered: &Lowered) -> Vec<Vec<usize>> {
    let planned = planned_symbols(lowered);
    let is_served = |symbols: &Vec<usize>| words(lowered, symbols).is_ok();
    let capped = |most: usize| Vec::from_iter(planned.iter().map(|&size| size.min(most)));
    let grown = |more: usize| {
        let growth = graph.symbols.iter().map(|symbol| if symbol.is_batch { 1 } else { more });
        Vec::from_iter(planned.iter().zip(growth).map(|(size, more)| size + more))
    };
    let smallest = (1..=MOST_SMALLEST).map(capped).take_while(|it| *it != planned).find(is_served);
    let larger = (1..=MOST_GROWTH).map(grown).take_while(|it| *it != planned).find(is_served);
    [planned].into_iter().chain(smallest).chain(larger).collect()
}

/// One call of a model.
struct Trial<'a> {
    spec: &'a ModelSpec,
    graph: &'a Graph,
    lowered: &'a Lowered,
    stream: Option<&'a LoweredStream>,
    symbols: Vec<usize>,
    inputs: Vec<ModelTensor>,
}

impl Trial<'_> {
    /// How close the results are, or why they fail.
    fn judge(
        &self,
        body: &MappedModel,
        isa: Isa,
        expectation: &Expectation,
    ) -> Result<Result<Closeness, String>> {
        let run = |options| body.run(&self.symbols, &self.inputs, options);
        let verdict = || {
            let outputs = run(CallOptions::default())?;
            let closeness = match expectation.check(&outputs) {
                Ok(closeness) => closeness,
                Err(mismatch) => {
                    let is_wrong = |port: &Port| self.is_wrong(port, isa);
                    let output = &self.graph.outputs[mismatch.output];
                    let node = self.graph[first_wrong(self.graph, output, is_wrong)?].origin;
                    let (text, node) = (mismatch.text, &self.graph.origins[node]);
                    return Ok(Err(format!("{text}; the first node that differs is {node}")));
                }
            };
            for (options, circumstance) in VARIATIONS {
                if run(options)?.iter().zip(&outputs).any(|(a, b)| *a.bytes != *b.bytes) {
                    return Ok(Err(format!("the bits change {circumstance}")));
                }
            }
            anyhow::Ok(self.judge_stream(body, expectation)?.map(|own| own.or(closeness)))
        };
        verdict().or_else(|error| match error.downcast_ref() {
            Some(RunError::StrayWrite(_)) => Ok(Err(error.to_string())),
            _ => Err(error),
        })
    }

    /// The same for the model's stream, if it has one: in blocks of the planned length, in uneven
    /// ones with an empty last one, and in one.
    fn judge_stream(
        &self,
        body: &MappedModel,
        expectation: &Expectation,
    ) -> Result<Result<Closeness, String>> {
        let mut largest = Closeness::default();
        let Some(stream) = self.stream else { return Ok(Ok(largest)) };
        let (planned, length) = (stream.planned_block as usize, self.symbols[stream.layout.time]);
        for blocks in [&[planned][..], &[1, 2, 0, 1, planned / 2 + 5, 3], &[length]] {
            let run =
                |options| body.run_stream(stream, &self.symbols, &self.inputs, blocks, options);
            let outputs = run(CallOptions::default())?;
            match expectation.check(&outputs) {
                Ok(closeness) => largest = largest.or(closeness),
                Err(mismatch) => {
                    return Ok(Err(format!("{}, in blocks of {blocks:?}", mismatch.text)));
                }
            }
            for (options, circumstance) in VARIATIONS {
                if run(options)?.iter().zip(&outputs).any(|(a, b)| *a.bytes != *b.bytes) {
                    return Ok(Err(format!(
                        "the bits change {circumstance}, in blocks of {blocks:?}"
                    )));
                }
            }
        }
        Ok(Ok(largest))
    }

    /// Whether the part of the model that ends at a value gives a wrong result.
    fn is_wrong(&self, port: &Port, isa: Isa) -> Result<bool> {
        let mut part = self.graph.clone();
        part.outputs = vec![port.clone()];
        let planned = Vec::from_iter(self.lowered.symbols.iter().map(|it| it.1));
        let lowered = lower(&part, &planned, &self.spec.tuning)?;
        let body = mapped(&lowered, self.spec, isa)?;
        let outputs = body.run(&self.symbols, &self.inputs, CallOptions::default())?;
        Ok(Expectation::new(&part, &self.inputs, &self.symbols)?.check(&outputs).is_err())
    }
}

/// Bisects the named values that a wrong output depends on, for a wrong one whose own are right.
fn first_wrong(
    graph: &Graph,
    output: &Port,
    is_wrong: impl Fn(&Port) -> Result<bool>,
) -> Result<Value> {
    let is_computed = |port: &&Port| {
        let node = &graph[port.value];
        node.data().is_none() && node.dtype == Type::F32
    };
    let (mut wrong, mut suspects) =
        (output.value, Vec::from_iter(graph.named.iter().filter(is_computed)));
    let sources = ancestry(graph, wrong);
    suspects.retain(|port| sources[port.value.0] && port.value != wrong);
    while let Some(&middle) = suspects.get(suspects.len() / 2) {
        let (sources, is_wrong) = (ancestry(graph, middle.value), is_wrong(middle)?);
        suspects.retain(|port| sources[port.value.0] == is_wrong && port.value != middle.value);
        wrong = if is_wrong { middle.value } else { wrong };
    }
    Ok(wrong)
}

/// For each node, whether it is this value or one that it depends on.
fn ancestry(graph: &Graph, value: Value) -> Vec<bool> {
    let mut is_source = vec![false; graph.nodes.len()];
    is_source[value.0] = true;
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        if is_source[index] {
            node.inputs.iter().for_each(|input| is_source[input.0] = true);
        }
    }
    is_source
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use kernelgen::graph::{Binary, Node, Op};

    use super::*;

    #[test]
    fn bisection_finds_any_faulty_node_among_branches() {
        // Two branches that meet at every fifth node.
        let mut graph = Graph::default();
        for index in 0..41_usize {
            let back: &[usize] = if index % 5 == 0 { &[1, 2] } else { &[2] };
            let inputs = back.iter().filter_map(|&it| index.checked_sub(it)).map(Value).collect();
            let (op, shape) = (Op::Combine(Binary::Add), Vec::new());
            graph.nodes.push(Node {
                op,
                inputs,
                shape,
                dtype: Type::F32,
                magnitude: 0.0,
                origin: 0,
            });
            graph.named.push(Port { name: index.to_string(), value: Value(index) });
        }
        for faulty in 0..41 {
            let runs = Cell::new(0);
            let is_wrong = |port: &Port| {
                runs.set(runs.get() + 1);
                Ok(ancestry(&graph, port.value)[faulty])
            };
            assert_eq!(first_wrong(&graph, &graph.named[40], is_wrong).unwrap(), Value(faulty));
            assert!(runs.get() <= 10, "{} runs for node {faulty}", runs.get());
        }
    }
}
