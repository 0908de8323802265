//! Tunes the layers of a model in place, where their weights and inputs are as cold as in use.
//!
//! Each round gives many layers a new blocking at once, and races that model against the best so
//! far, step by step. Layers that share a step take turns, so that each time has one cause.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kernelgen::execute::model::{BareModel, MappedModel, ModelTensor};
use kernelgen::execute::{CallOptions, Context};
use kernelgen::lower::Lowered;
use kernelgen::plan::kernel::{for_layer, label};
use kernelgen::problem::{Blocking, Isa};
use kernelgen::spec::{KernelSpec, ModelSpec};
use kernelgen::timing::median;

use super::candidate::{Candidate, SearchSpace};
use super::search::HOPELESS;
use super::space::{SearchStep, Space};
use crate::model::{Floats, mapped, planned_symbols, random_inputs, values};

/// The pairs of calls in a race: at least so many, and more within this time.
const FEWEST_PAIRS: usize = 7;
const RACE: Duration = Duration::from_millis(200);
/// A challenger must save this share of a layer's time, in three pairs of four, and then again.
const LEAST_GAIN: f64 = 0.015;
/// The tuned model may differ from the planned one by this share of its largest output. Another
/// algorithm rounds differently, and a deep network magnifies that.
const TOLERANCE: f64 = 3e-3;

pub type Tables = BTreeMap<String, Blocking>;

pub struct ModelOutcome {
    /// For every layer. It is empty where the planner's choice stands.
    pub tables: Tables,
    /// Of a call, as planned and with those tables.
    pub seconds: [f64; 2],
    pub candidates: usize,
}

/// The layers of one label.
struct Layer<'a> {
    label: &'a str,
    /// The steps of the model that compute one.
    steps: &'a BTreeSet<usize>,
    space: Space<'a>,
    best: Candidate<Blocking>,
    has_moved: bool,
    /// What is yet to be tried.
    starts: VecDeque<Blocking>,
    moves: VecDeque<SearchStep>,
    tried: Vec<Candidate<Blocking>>,
    /// One that has won a race, and must win another.
    favourite: Option<Candidate<Blocking>>,
}

/// A model with the inputs of its calls.
struct Track<'a> {
    spec: &'a ModelSpec,
    lowered: &'a Lowered,
    isa: Isa,
    inputs: Vec<ModelTensor>,
}

/// Spends up to `budget` for each label.
pub fn tune(
    spec: &ModelSpec,
    lowered: &Lowered,
    isa: Isa,
    budget: Duration,
    context: &mut Context,
) -> Result<ModelOutcome> {
    let inputs = random_inputs(lowered, &planned_symbols(lowered), Floats::Normal, 0)?;
    let (track, kernels) = (Track { spec, lowered, isa, inputs }, by_label(spec, lowered, isa));
    let layers = kernels.iter().map(|(label, (kernel, steps))| {
        let space = Space::new(kernel, isa);
        let best = space.candidate(Blocking::default());
        let starts = space.present().into_iter().chain(space.methods()).collect();
        let (moves, tried) = (space.steps().into(), vec![best.clone()]);
        Layer { label, steps, space, best, has_moved: false, starts, moves, tried, favourite: None }
    });
    let mut layers = VecDeque::from_iter(layers);
    let planned = tables(&layers);

    let (start, budget) = (Instant::now(), budget.saturating_mul(layers.len() as u32));
    while start.elapsed() < budget && track.round(&mut layers, context)? {}

    let (mut tables, candidates) = (tables(&layers), layers.iter().map(|it| it.tried.len()).sum());
    let bodies = [track.body(&planned)?, track.body(&tables)?];
    let pairs = track.race(&bodies, context)?;
    let whole = |side: usize| median(pairs.iter().map(|pair| pair[side].iter().sum()).collect());
    let mut seconds = [whole(0), whole(1)];
    if seconds[1] < seconds[0] && tables != planned {
        track.compare(&bodies)?;
    } else {
        (tables, seconds[1]) = (planned, seconds[0]);
    }
    Ok(ModelOutcome { tables, seconds, candidates })
}

/// The first layer of each label as a kernel, with the steps that have any.
fn by_label(
    spec: &ModelSpec,
    lowered: &Lowered,
    isa: Isa,
) -> BTreeMap<String, (KernelSpec, BTreeSet<usize>)> {
    let mut all = BTreeMap::new();
    for step in 0..lowered.steps.len() {
        let (problems, is_linked) = lowered.kernels[lowered.network.kernel_of(step)].layers();
        for problem in problems {
            let name = label(problem, is_linked);
            let new = || {
                let tuning = for_layer(&spec.tuning, problem, is_linked);
                let (name, problem, isas) = (name.clone(), problem.clone(), vec![isa]);
                (KernelSpec { name, problem, isas, tuning }, BTreeSet::new())
            };
            all.entry(name.clone()).or_insert_with(new).1.insert(step);
        }
    }
    all
}

fn tables(layers: &VecDeque<Layer>) -> Tables {
    let table = |layer: &Layer| match layer.has_moved {
        true => layer.space.noted(layer.best.asked),
        false => layer.space.table(None).unwrap_or_default(),
    };
    layers.iter().map(|layer| (layer.label.to_owned(), table(layer))).collect()
}

impl Layer<'_> {
    /// The next blocking that gives a new program, and is not hopeless.
    fn challenger(&mut self) -> Option<Candidate<Blocking>> {
        loop {
            let asked = match self.starts.pop_front() {
                Some(start) => Some(start),
                None => self.space.take(self.moves.pop_front()?, &self.best),
            };
            let most = HOPELESS * self.best.estimated_nanoseconds;
            let candidate = asked.and_then(|asked| self.space.candidate_within(asked, most));
            let is_new = |new: &Candidate<_>| !self.tried.iter().any(|it| it.has_program_of(new));
            if let Some(candidate) = candidate.filter(is_new) {
                self.tried.push(candidate.clone());
                return Some(candidate);
            }
        }
    }

    /// Whether the second side of these pairs is clearly faster in its steps.
    fn is_won(&self, pairs: &[[Vec<f64>; 2]]) -> bool {
        let time = |times: &Vec<f64>| self.steps.iter().map(|&step| times[step]).sum::<f64>();
        let wins = pairs.iter().filter(|[old, new]| time(new) < (1.0 - LEAST_GAIN) * time(old));
        4 * wins.count() >= 3 * pairs.len()
    }
}

impl Track<'_> {
    /// Says whether any layer had something left to try.
    fn round(&self, layers: &mut VecDeque<Layer>, context: &mut Context) -> Result<bool> {
        let (best, mut busy, mut entries) = (tables(layers), BTreeSet::new(), Vec::new());
        let mut changed = best.clone();
        for (index, layer) in layers.iter_mut().enumerate() {
            if !busy.is_disjoint(layer.steps) {
                continue;
            }
            let is_rematch = layer.favourite.is_some();
            if let Some(candidate) = layer.favourite.take().or_else(|| layer.challenger()) {
                busy.extend(layer.steps);
                changed.insert(layer.label.to_owned(), candidate.asked);
                entries.push((index, candidate, is_rematch));
            }
        }
        if entries.is_empty() {
            return Ok(false);
        }
        let pairs = self.race(&[self.body(&best)?, self.body(&changed)?], context)?;
        // Those that have had a turn go to the back.
        for (index, candidate, is_rematch) in entries.into_iter().rev() {
            let mut layer = layers.remove(index).expect("it was counted");
            match (layer.is_won(&pairs), is_rematch) {
                (true, true) => (layer.best, layer.has_moved) = (candidate, true),
                (true, false) => layer.favourite = Some(candidate),
                (false, _) => {}
            }
            layers.push_back(layer);
        }
        Ok(true)
    }

    fn body(&self, tables: &Tables) -> Result<MappedModel<'_>> {
        let mut spec = self.spec.clone();
        spec.tuning.layers.insert(self.isa, tables.clone());
        mapped(self.lowered, &spec, self.isa)
    }

    /// The seconds of each step on both sides, for some pairs of calls.
    fn race(&self, bodies: &[MappedModel; 2], context: &mut Context) -> Result<Vec<[Vec<f64>; 2]>> {
        let symbols = planned_symbols(self.lowered);
        let [first, second] = bodies.each_ref().map(|body| body.bare(&symbols, &self.inputs));
        let mut call = |side: &mut BareModel| {
            let (mut times, mut last) = (vec![0.0; self.lowered.steps.len()], Instant::now());
            side.run(context, &mut |step| {
                let now = Instant::now();
                times[step] += (now - std::mem::replace(&mut last, now)).as_secs_f64();
            })?;
            anyhow::Ok(times)
        };
        let (mut sides, mut pairs, start) = ([first?, second?], Vec::new(), Instant::now());
        while pairs.len() <= FEWEST_PAIRS || start.elapsed() < RACE && pairs.len() < 1000 {
            pairs.push([call(&mut sides[0])?, call(&mut sides[1])?]);
        }
        // The first pays for page faults.
        Ok(pairs.split_off(1))
    }

    /// Fails unless the second body, between guard pages, gives about what the first gives.
    fn compare(&self, bodies: &[MappedModel; 2]) -> Result<()> {
        let (symbols, options) = (planned_symbols(self.lowered), CallOptions::default());
        let [planned, tuned] = bodies.each_ref().map(|it| it.run(&symbols, &self.inputs, options));
        for (planned, tuned) in planned?.iter().zip(&tuned?).filter(|it| it.0.dtype.is_float()) {
            let [planned, tuned] = [planned, tuned].map(|it| values(it).data.reals().into_owned());
            let most =
                planned.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most));
            let agree = |(a, b): (&f64, &f64)| !a.is_finite() || (a - b).abs() <= TOLERANCE * most;
            ensure!(
                planned.iter().zip(tuned.iter()).all(agree),
                "the tuned layers change the results, and were not written"
            );
        }
        Ok(())
    }
}
