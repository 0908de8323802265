//! Lowers a model together with its block, and describes the stream to the runtime.

use anyhow::Result;
use kernelgen_runtime::internal::model::{StreamLayout, Tape, Translation, Word};

use super::block::Block;
use super::sizes::BlockSize;
use super::timing::Timing;
use crate::graph::{Condition, Dim, Graph};
use crate::lower::{Lowered, Words, lower_together, named_symbol, simplify};
use crate::problem::{StreamChoices, Tuning};

/// The positions of a block to plan for, unless the spec says.
const USUAL_BLOCK: i64 = 64;

/// What a streaming model has beside its own calls.
#[derive(Clone, Debug)]
pub struct LoweredStream {
    /// It has the model's kernels and reads the model's weights. Its ports are the model's.
    pub block: Lowered,
    pub layout: StreamLayout,
    /// For each input and then each output, the axis along which it runs, if it does.
    pub axes: Vec<Option<usize>>,
    /// The positions of the inputs by which the outputs lag.
    pub latency: i64,
    pub planned_block: i64,
}

/// The model for whole signals, with the size of each symbol to plan for, and its stream.
pub fn lower_with_stream(
    graph: &Graph,
    planned: &[i64],
    tuning: &Tuning,
    choices: &StreamChoices,
) -> Result<(Lowered, LoweredStream)> {
    let time = named_symbol(graph, "streaming", &choices.time)?;
    // Borders of zeros are cheaper as the padding of a convolution.
    let mut simplified = graph.clone();
    simplify(&mut simplified);
    let timing = Timing::new(&simplified, time)?;
    let signals = graph.outputs.iter().filter_map(|port| timing.signal(port.value));
    let latency =
        signals.map(|it| it.clock.latency()).try_fold(0, |most, it| it.map(|it| it.max(most)))?;
    let ports = graph.inputs.iter().chain(&graph.outputs);
    let axes = Vec::from_iter(ports.map(|port| Some(timing.signal(port.value)?.axis)));

    let planned_block = choices.planned_block.unwrap_or(USUAL_BLOCK);
    let Block { graph: one_block, sizes, tapes } = Block::new(&timing, planned_block)?;
    let given = sizes.given.iter().map(|size| size.planned.saturating_add(1));
    let for_block = Vec::from_iter(planned.iter().copied().chain(given));
    let [whole, mut block] = lower_together([(graph, planned), (&one_block, &for_block)], tuning)?;

    let histories = block.outputs.split_off(graph.outputs.len());
    let tapes = tapes.iter().zip(histories).map(|(margins, port)| Tape {
        kept: margins.kept,
        overhang: margins.overhang,
        positions: port.shape[0],
        elements: port.elements,
        element_bytes: port.dtype.bytes(),
    });
    let translation = |more: usize, conditions: &[Condition], of: fn(&BlockSize) -> &Dim| {
        let mut words = Words::new(graph.symbols.len() + more);
        for Condition { value, text } in conditions {
            let value = words.of(value);
            words.require(value, text.clone());
        }
        let own = |symbol| if symbol == time { Word::Known(1) } else { Word::Given(symbol) };
        let given = sizes.given.iter().map(|size| words.of(&(of(size) + 1)));
        let symbols = (0..graph.symbols.len()).map(own).chain(given).collect();
        Translation { formulas: words.finish(), symbols }
    };
    let layout = StreamLayout {
        time,
        tensors: axes.len(),
        block: translation(2, &sizes.conditions, |size| &size.formula),
        longest: translation(0, &[], |size| &size.most),
        tapes: tapes.collect(),
    };
    Ok((whole, LoweredStream { block, layout, axes, latency, planned_block }))
}
