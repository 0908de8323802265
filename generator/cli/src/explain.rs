//! `kernelgen explain`: the plan and the sizes of each body, on any CPU.

use std::fmt;

use anyhow::{Context, Result, bail};
use indicatif::BinaryBytes;
use kernelgen::plan::Plan;
use kernelgen::plan::chain::ChainPlan;
use kernelgen::problem::{Chain, ChainTuning, Field, Isa};
use kernelgen::program::{Implementation, Program};
use kernelgen::spec::{ModelSpec, ModuleSpec};
use kernelgen::{driver, emit};
use serde::{Serialize, Serializer};

use crate::model::{ModelReport, Picture};
use crate::output::{Progress, count, print_json};
use crate::select::{Chosen, KernelSelection};

#[derive(clap::Args)]
pub struct Explain {
    #[command(flatten)]
    selection: KernelSelection,
    /// Also list each body's machine code
    #[arg(long)]
    disassembly: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Draw one model's steps, in Graphviz's DOT language
    #[arg(long, conflicts_with_all = ["json", "disassembly", "kernels"])]
    dot: bool,
}

#[derive(Serialize)]
struct ExplainReport<'a> {
    kernels: Vec<KernelReport<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    models: Vec<ModelReport<'a>>,
}

#[derive(Serialize)]
struct KernelReport<'a> {
    kernel: &'a str,
    flops: f64,
    params: Vec<FieldReport>,
    args: Vec<FieldReport>,
    bodies: Vec<BodyReport>,
}

#[derive(Serialize)]
struct FieldReport {
    name: String,
    dtype: String,
    shape: Vec<i64>,
}

#[derive(Serialize)]
struct BodyReport {
    isa: &'static str,
    #[serde(serialize_with = "as_object")]
    plan: Phrases,
    /// Those of a chain.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    links: Vec<LinkReport>,
    /// `None` for `portable`, which rustc compiles.
    code_bytes: Option<usize>,
    packed_bytes: usize,
    shared_scratch_bytes: usize,
    thread_scratch_bytes: usize,
    sequences: Vec<SequenceReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    disassembly: Option<String>,
}

type Phrases = Vec<(&'static str, String)>;

#[derive(Serialize)]
struct LinkReport {
    kernel: String,
    #[serde(serialize_with = "as_object")]
    plan: Phrases,
}

#[derive(Serialize)]
struct SequenceReport {
    /// If more than 1, it replaces the sequence before it from that many threads.
    min_threads: usize,
    rounds: usize,
    /// One count for each stage.
    tasks: Vec<usize>,
}

impl Explain {
    pub fn execute(self) -> Result<()> {
        let Chosen { modules: chosen, models: chosen_models } = self.selection.chosen()?;
        if self.dot {
            return draw(&chosen_models);
        }
        let progress = Progress::new("planning", chosen.len() + chosen_models.len());
        let mut kernels = Vec::new();
        for ModuleSpec { name, chain, isas, tuning } in &chosen {
            progress.begin(name);
            let kernel = KernelReport {
                kernel: name,
                flops: chain.flops(),
                params: chain.params().into_iter().map(FieldReport::from).collect(),
                args: chain.args().into_iter().map(FieldReport::from).collect(),
                bodies: isas.iter().map(|&isa| self.body(chain, tuning, isa)).collect(),
            };
            if self.json {
                kernels.push(kernel);
            } else {
                progress.print(kernel)?;
            }
        }
        let mut models = Vec::new();
        for spec in &chosen_models {
            progress.begin(&spec.name);
            let model = ModelReport::new(spec, self.disassembly)
                .with_context(|| format!("cannot explain `{}`", spec.name))?;
            if self.json {
                models.push(model);
            } else {
                progress.print(model)?;
            }
        }
        drop(progress);
        if self.json { print_json(&ExplainReport { kernels, models }) } else { Ok(()) }
    }

    fn body(&self, chain: &Chain, tuning: &ChainTuning, isa: Isa) -> BodyReport {
        let plain = || vec![("algorithm", "direct, in plain Rust".to_owned())];
        let (plan, links, strips, implementation) = match chain.as_kernel() {
            Some(_) if isa == Isa::Portable => {
                (plain(), Vec::new(), vec![None], driver::implement(chain, tuning, isa))
            }
            Some(problem) => {
                let plan = Plan::new(problem, &tuning.links[0], isa);
                (
                    plan.describe(),
                    Vec::new(),
                    vec![None],
                    Implementation::Machine(emit::program(&plan)),
                )
            }
            None => {
                let plan = ChainPlan::new(chain, tuning, isa);
                let links = plan.links.iter().map(|link| LinkReport {
                    kernel: link.name.clone(),
                    plan: if isa == Isa::Portable { plain() } else { link.plan().describe() },
                });
                let implementation = driver::implement_chain(&plan, isa);
                (plan.describe(), links.collect(), plan.strip_counts(), implementation)
            }
        };
        let (schedule, program) = match implementation {
            Implementation::Machine(program) => (program.schedule.clone(), Some(program)),
            Implementation::Portable { schedule, .. } => (schedule, None),
        };
        // The links of a part are one stage, which its last stands for.
        let steps = (schedule.steps.iter().zip(strips))
            .filter(|(step, _)| step.link.as_ref().is_none_or(|link| !link.is_followed()));
        let sequences = steps.flat_map(|(step, strips)| {
            step.run.iter().map(move |sequence| SequenceReport {
                min_threads: *sequence.threads.start(),
                rounds: if strips.is_some() { 1 } else { sequence.rounds },
                tasks: sequence.stages.iter().map(|stage| strips.unwrap_or(stage.tasks)).collect(),
            })
        });
        BodyReport {
            isa: isa.name(),
            plan,
            links,
            code_bytes: program.as_ref().map(|program| program.bytes.len()),
            packed_bytes: schedule.packed_bytes,
            shared_scratch_bytes: schedule.shared_bytes,
            thread_scratch_bytes: schedule.local_bytes.saturating_add(schedule.kept_bytes),
            sequences: sequences.collect(),
            disassembly: program.as_ref().filter(|_| self.disassembly).map(Program::listing),
        }
    }
}

fn draw(models: &[ModelSpec]) -> Result<()> {
    let spec = match models {
        [] => bail!("`--dot` draws a model, and the spec has none"),
        [spec] => spec,
        _ => bail!("`--dot` draws one model; name it with `--model`"),
    };
    let progress = Progress::waiting("planning");
    let picture = Picture::new(spec).with_context(|| format!("cannot explain `{}`", spec.name))?;
    progress.print(picture)
}

impl From<Field> for FieldReport {
    fn from(Field { name, dtype, shape, .. }: Field) -> Self {
        Self { name, dtype: format!("{dtype:?}").to_lowercase(), shape }
    }
}

impl fmt::Display for KernelReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {:.3} MFLOP", self.kernel, self.flops / 1e6)?;
        for FieldReport { name, dtype, shape } in self.params.iter().chain(&self.args) {
            writeln!(f, "  {name:13} {dtype} {shape:?}")?;
        }
        self.bodies.iter().try_for_each(|body| body.fmt(f))
    }
}

impl fmt::Display for BodyReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes: usize| BinaryBytes(bytes as u64).to_string();
        let (shared, thread) = (size(self.shared_scratch_bytes), size(self.thread_scratch_bytes));
        let sequences: Vec<_> = self.sequences.iter().map(SequenceReport::to_string).collect();
        let code = self.code_bytes.map(|bytes| ("code", size(bytes)));
        let sizes = [
            ("packed", size(self.packed_bytes)),
            ("scratch", format!("{shared} shared, {thread} a thread")),
            ("tasks", sequences.join("; ")),
        ];
        writeln!(f, "  {}", self.isa)?;
        for (label, phrase) in self.plan.iter().chain(&code).chain(&sizes) {
            writeln!(f, "    {label:11} {phrase}")?;
        }
        for LinkReport { kernel, plan } in &self.links {
            writeln!(f, "    {kernel}")?;
            plan.iter().try_for_each(|(label, phrase)| writeln!(f, "      {label:11} {phrase}"))?;
        }
        self.disassembly.iter().try_for_each(|listing| writeln!(f, "\n{listing}"))
    }
}

impl fmt::Display for SequenceReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.min_threads > 1 {
            write!(f, "or from {} threads, ", self.min_threads)?;
        }
        let tasks: Vec<_> = self.tasks.iter().map(usize::to_string).collect();
        write!(f, "{} in {}", tasks.join(" + "), count(self.rounds, "round", "rounds"))
    }
}

fn as_object<S: Serializer>(pairs: &[(&str, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(label, phrase)| (label, phrase)))
}
