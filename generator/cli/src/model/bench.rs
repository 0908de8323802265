//! Times a model as a whole, and step by step.

use std::cell::RefCell;
use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use kernelgen::execute::model::BareModel;
use kernelgen::execute::model_stream::BareStream;
use kernelgen::execute::{self, Context};
use kernelgen::model::Model;
use kernelgen::spec::ModelSpec;
use kernelgen::timing::{by_step, in_turns};
use serde::Serialize;

use super::body::{mapped, planned_symbols};
use super::inputs::{Floats, random_inputs};
use super::steps::{ModelMemory, PlannedSizes, Steps, flops, planned_words};

#[derive(Serialize)]
pub struct ModelTimes<'a> {
    model: &'a str,
    pub isa: &'static str,
    sizes: PlannedSizes,
    microseconds: f64,
    gflops: f64,
    #[serde(flatten)]
    pub against: Option<Comparison>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<StreamTimes>,
    #[serde(flatten)]
    memory: ModelMemory,
    steps: Steps,
}

/// Of a stream in the midst of a signal, in blocks of the planned length.
#[derive(Serialize)]
struct StreamTimes {
    block: i64,
    latency: i64,
    microseconds: f64,
    /// Its time for a position, over that of a whole call.
    cost: f64,
}

/// With the model of the same name in another spec.
#[derive(Serialize)]
pub struct Comparison {
    pub against_isa: &'static str,
    against_microseconds: f64,
    /// The other spec's time over this one's.
    speedup: f64,
}

impl<'a> ModelTimes<'a> {
    /// At the planned sizes, which a rival takes too. Half of the budget goes to the steps.
    pub fn measure(
        spec: &'a ModelSpec,
        rival: Option<&ModelSpec>,
        budget: Duration,
        mut context: Context,
    ) -> Result<Self> {
        let specs = Vec::from_iter([spec].into_iter().chain(rival));
        let models = specs.iter().map(|it| Model::load(it)).collect::<Result<Vec<_>>>()?;
        let isas = models.iter().map(|it| execute::best_isa(&it.isas));
        let isas = isas.collect::<Result<Vec<_>, _>>()?;
        let bodies = (0..specs.len()).map(|it| mapped(&models[it].lowered, specs[it], isas[it]));
        let bodies = bodies.collect::<Result<Vec<_>>>()?;

        let lowered = &models[0].lowered;
        let (words, mut entrants) = (planned_words(lowered)?, Vec::new());
        for (Model { lowered: own, .. }, body) in models.iter().zip(&bodies) {
            let mut symbols = planned_symbols(own);
            for ((name, _), size) in own.symbols.iter().zip(&mut symbols) {
                let namesake = lowered.symbols.iter().find(|it| it.0 == *name);
                *size = namesake.map_or(*size, |it| it.1 as usize);
            }
            let mut entrant =
                body.bare(&symbols, &random_inputs(own, &symbols, Floats::Normal, 0)?)?;
            entrant.run(&mut context, &mut |_| {})?;
            entrants.push(entrant);
        }
        let mut blocks = None;
        if let Some(stream) = &models[0].stream {
            let mut symbols = planned_symbols(lowered);
            let inputs = random_inputs(lowered, &symbols, Floats::Normal, 0)?;
            symbols[stream.layout.time] = stream.planned_block as usize;
            let bare = blocks.insert(bodies[0].bare_stream(stream, &symbols, &inputs)?);
            // The first blocks do less.
            for _ in 0..=stream.latency / stream.planned_block {
                bare.run(&mut context)?;
            }
        }
        // A turn has as many positions as a whole call, so that both meet the caches alike.
        let share = models[0].stream.as_ref().map_or(1.0, |stream| {
            stream.planned_block as f64 / lowered.symbols[stream.layout.time].1 as f64
        });
        let count = share.recip().ceil();
        let blocks = blocks.as_mut().map(|stream| (stream, count as usize));
        let times = race(&mut entrants, blocks, &mut context, budget / 2)?;
        let call = |after: &mut (dyn FnMut(usize) + Send)| entrants[0].run(&mut context, after);
        let seconds = by_step(lowered.steps.len(), call, budget / 2)?;

        Ok(Self {
            model: &spec.name,
            isa: isas[0].name(),
            sizes: PlannedSizes::new(lowered),
            microseconds: times[0] * 1e6,
            gflops: flops(lowered, &words) / times[0] / 1e9,
            against: rival.map(|_| Comparison {
                against_isa: isas[1].name(),
                against_microseconds: times[1] * 1e6,
                speedup: times[1] / times[0],
            }),
            stream: models[0].stream.as_ref().map(|stream| {
                let (block, time) = (stream.planned_block, times[specs.len()] / count);
                let cost = time / share / times[0];
                StreamTimes { block, latency: stream.latency, microseconds: time * 1e6, cost }
            }),
            memory: ModelMemory::new(lowered, bodies[0].schedules(), &words),
            steps: Steps::new(&models[0], &spec.tuning, isas[0], &words, &seconds),
        })
    }
}

/// The seconds of a call of each, and then of so many blocks of a stream.
fn race(
    entrants: &mut [BareModel],
    stream: Option<(&mut BareStream, usize)>,
    context: &mut Context,
    budget: Duration,
) -> Result<Vec<f64>> {
    let shared = &RefCell::new((context, true));
    let mut calls = Vec::from_iter(entrants.iter_mut().map(|entrant| {
        move || {
            let (context, has_succeeded) = &mut *shared.borrow_mut();
            *has_succeeded &= entrant.run(context, &mut |_| {}).is_ok();
        }
    }));
    let mut block = stream.map(|(stream, count)| {
        move || {
            let (context, has_succeeded) = &mut *shared.borrow_mut();
            *has_succeeded &= (0..count).all(|_| stream.run(context).is_ok());
        }
    });
    let mut contestants = Vec::from_iter(calls.iter_mut().map(|call| call as &mut dyn FnMut()));
    contestants.extend(block.as_mut().map(|call| call as &mut dyn FnMut()));
    let times = in_turns(&mut contestants, budget);
    ensure!(shared.borrow().1, "a call failed after the first had succeeded");
    Ok(times)
}

impl fmt::Display for ModelTimes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { model, isa, sizes, microseconds, gflops, memory, steps, .. } = self;
        writeln!(f, "{model} on {isa}: {microseconds:.2} µs, {gflops:.1} GFLOP/s{sizes}")?;
        if let Some(Comparison { against_isa, against_microseconds: time, speedup }) = self.against
        {
            writeln!(f, "    other       {time:.2} µs on {against_isa}, speed-up {speedup:.3}")?;
        }
        if let Some(StreamTimes { block, latency, microseconds, cost }) = self.stream {
            writeln!(
                f,
                "    stream      {microseconds:.2} µs a block of {block}, {cost:.2}× the time a position, latency {latency}"
            )?;
        }
        write!(f, "{memory}{steps}")
    }
}
