//! `kernelgen explain`: the plan and the sizes of each body, on any CPU.

use std::fmt;

use anyhow::Result;
use indicatif::BinaryBytes;
use kernelgen::plan::Plan;
use kernelgen::problem::{Field, Isa, Problem, Tuning};
use kernelgen::program::Program;
use kernelgen::spec::KernelSpec;
use kernelgen::{emit, portable};
use serde::{Serialize, Serializer};

use crate::output::{Progress, count, print_json};
use crate::select::KernelSelection;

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
}

#[derive(Serialize)]
struct ExplainReport<'a> {
    kernels: Vec<KernelReport<'a>>,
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
    plan: Vec<(&'static str, String)>,
    /// `None` for `portable`, which rustc compiles.
    code_bytes: Option<usize>,
    packed_bytes: usize,
    shared_scratch_bytes: usize,
    thread_scratch_bytes: usize,
    sequences: Vec<SequenceReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    disassembly: Option<String>,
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
        let chosen = self.selection.kernels()?;
        let progress = Progress::new("planning", chosen.len());
        let mut kernels = Vec::new();
        for KernelSpec { name, problem, isas, tuning } in &chosen {
            progress.begin(name);
            let kernel = KernelReport {
                kernel: name,
                flops: problem.flops(),
                params: problem.params().into_iter().map(FieldReport::from).collect(),
                args: problem.args().into_iter().map(FieldReport::from).collect(),
                bodies: isas.iter().map(|&isa| self.body(problem, tuning, isa)).collect(),
            };
            if self.json {
                kernels.push(kernel);
            } else {
                progress.print(kernel)?;
            }
        }
        drop(progress);
        if self.json { print_json(&ExplainReport { kernels }) } else { Ok(()) }
    }

    fn body(&self, problem: &Problem, tuning: &Tuning, isa: Isa) -> BodyReport {
        let (plan, schedule, program) = if isa == Isa::Portable {
            let plan = vec![("algorithm", "direct, in plain Rust".to_owned())];
            (plan, portable::describe(problem).1, None)
        } else {
            let plan = Plan::new(problem, tuning, isa);
            let program = emit::program(&plan);
            (plan.describe(), program.schedule.clone(), Some(program))
        };
        let sequences = schedule.run.iter().map(|sequence| SequenceReport {
            min_threads: *sequence.threads.start(),
            rounds: sequence.rounds,
            tasks: sequence.stages.iter().map(|stage| stage.tasks).collect(),
        });
        BodyReport {
            isa: isa.name(),
            plan,
            code_bytes: program.as_ref().map(|program| program.bytes.len()),
            packed_bytes: schedule.packed_bytes,
            shared_scratch_bytes: schedule.shared_bytes,
            thread_scratch_bytes: schedule.local_bytes,
            sequences: sequences.collect(),
            disassembly: program.as_ref().filter(|_| self.disassembly).map(Program::listing),
        }
    }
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
