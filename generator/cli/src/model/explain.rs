//! Describes the bodies of a model, with the planner's estimate for each step.

use std::fmt;

use anyhow::Result;
use indicatif::BinaryBytes;
use kernelgen::lower::PortShape;
use kernelgen::model::{self, Model};
use kernelgen::program::{ModelBody, ModelCode, Program};
use kernelgen::spec::ModelSpec;
use serde::Serialize;

use super::balance::Balance;
use super::steps::{ModelMemory, PlannedSizes, Steps, estimated_seconds, flops, planned_words};

#[derive(Serialize)]
pub struct ModelReport<'a> {
    model: &'a str,
    sizes: PlannedSizes,
    flops: f64,
    inputs: Vec<PortReport>,
    outputs: Vec<PortReport>,
    /// On the layers that are not computed as the file says.
    notes: Vec<String>,
    bodies: Vec<ModelBodyReport>,
}

#[derive(Serialize)]
struct PortReport {
    name: String,
    dtype: String,
    /// At the planned sizes.
    shape: Vec<i64>,
    /// The same with its symbols.
    formula: String,
}

#[derive(Serialize)]
struct ModelBodyReport {
    isa: &'static str,
    estimated_microseconds: f64,
    balance: Balance,
    /// Steps that are alike share one.
    kernels: usize,
    /// `None` for `portable`, which rustc compiles.
    code_bytes: Option<usize>,
    #[serde(flatten)]
    memory: ModelMemory,
    steps: Steps,
    #[serde(skip_serializing_if = "Option::is_none")]
    disassembly: Option<String>,
}

impl<'a> ModelReport<'a> {
    pub fn new(spec: &'a ModelSpec, has_disassembly: bool) -> Result<Self> {
        let model = Model::load(spec)?;
        let (lowered, words) = (&model.lowered, planned_words(&model.lowered)?);
        let port = |port: &PortShape| PortReport {
            name: port.name.clone(),
            dtype: port.dtype.word(),
            shape: port.shape.iter().map(|extent| extent.get(&words)).collect(),
            formula: port.description.clone(),
        };
        let body = |&isa| {
            let ModelBody { code, schedules } =
                model::implement(&lowered.kernels, &spec.tuning, isa);
            let program = match &code {
                ModelCode::Machine(program) => Some(program),
                ModelCode::Portable(_) => None,
            };
            let seconds = estimated_seconds(lowered, &schedules, &words);
            ModelBodyReport {
                isa: isa.name(),
                estimated_microseconds: seconds.iter().fold(0.0, |sum, it| sum + it * 1e6),
                balance: Balance::new(lowered, &schedules, &words),
                kernels: schedules.len(),
                code_bytes: program.map(|program| program.bytes.len()),
                memory: ModelMemory::new(lowered, &schedules, &words),
                steps: Steps::new(&model, &spec.tuning, isa, &words, &seconds),
                disassembly: program.filter(|_| has_disassembly).map(Program::listing),
            }
        };
        Ok(Self {
            model: &spec.name,
            sizes: PlannedSizes::new(lowered),
            flops: flops(lowered, &words),
            inputs: lowered.inputs.iter().map(port).collect(),
            outputs: lowered.outputs.iter().map(port).collect(),
            notes: lowered.notes.clone(),
            bodies: model.isas.iter().map(body).collect(),
        })
    }
}

impl fmt::Display for ModelReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {:.3} MFLOP{}", self.model, self.flops / 1e6, self.sizes)?;
        for (side, ports) in [("input", &self.inputs), ("output", &self.outputs)] {
            for PortReport { name, dtype, formula, .. } in ports {
                writeln!(f, "  {side:13} `{}` {dtype} {formula}", name.escape_debug())?;
            }
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "  note          {note}"))?;
        self.bodies.iter().try_for_each(|body| body.fmt(f))
    }
}

impl fmt::Display for ModelBodyReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  {}", self.isa)?;
        writeln!(f, "    estimate    {:.2} µs on one thread", self.estimated_microseconds)?;
        writeln!(f, "    balance     {}", self.balance)?;
        writeln!(f, "    kernels     {}", self.kernels)?;
        if let Some(bytes) = self.code_bytes {
            writeln!(f, "    code        {}", BinaryBytes(bytes as u64))?;
        }
        write!(f, "{}{}", self.memory, self.steps)?;
        self.disassembly.iter().try_for_each(|listing| writeln!(f, "\n{listing}"))
    }
}
