//! Each plan, with a hash of its body, is as `snapshots/` records it for x86-64, and
//! `snapshots/aarch64/` for AArch64.
//!
//! A change to the planner or an emitter therefore shows as a diff of those files.
//! `KERNELGEN_BLESS=1 cargo test -p kernelgen-tests snapshots` rewrites them.

use std::fmt::Write;
use std::hash::Hasher;
use std::path::{Path, PathBuf};
use std::{env, fs};

use fnv::FnvHasher;
use kernelgen::emit;
use kernelgen::plan::Plan;
use kernelgen::plan::chain::ChainPlan;
use kernelgen::problem::{Isa, Pass, Problem};
use kernelgen::program::Program;
use kernelgen::spec::{KernelSpec, ModuleSpec, Spec};
use kernelgen_tests::aarch64;
use kernelgen_tests::random::{Family, Kernel};

const TYPES: [&str; 5] = ["f32", "bf16", "f16", "u8", "i8"];
/// The kernels of each random family.
const CASES: u64 = 8;
/// Phrases that most plans share, and that are left out.
const USUAL: [&str; 5] =
    ["output channels", "one f32 a lane", "in_place", "in place", "1 partition(s), 1 round(s)"];

/// A snapshot for x86-64, and one for AArch64.
#[derive(Default)]
struct Texts([String; 2]);

impl Texts {
    fn heading(&mut self, name: &str) {
        self.0.iter_mut().for_each(|text| writeln!(text, "{name}").unwrap());
    }

    fn compare(&self, name: &str) {
        compare(name, &self.0[0]);
        compare(&format!("aarch64/{name}"), &self.0[1]);
    }
}

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// The hash of the code and schedule, the code's size, the estimated time and the decisions.
fn summary(program: Program, nanoseconds: f64, phrases: &[String]) -> String {
    if aarch64::has(program.isa) {
        aarch64::decode(&program);
    }
    let mut hasher = FnvHasher::default();
    hasher.write(&program.bytes);
    hasher.write(format!("{:?}", program.schedule).as_bytes());
    let (hash, bytes) = (hasher.finish() >> 32, program.bytes.len());
    format!("{hash:08x} {bytes} B {:.1} µs: {}", nanoseconds / 1e3, phrases.join("; "))
}

fn line(kernel: &KernelSpec, isa: Isa) -> String {
    let plan = Plan::new(&kernel.problem, &kernel.tuning, isa);
    let phrases = plan.describe().into_iter().filter(|(label, phrase)| {
        !["reason", "outliers", "core"].contains(label) && !USUAL.contains(&phrase.as_str())
    });
    let phrases: Vec<_> = phrases.map(|(_, phrase)| phrase).collect();
    summary(emit::program(&plan), plan.estimated_nanoseconds(), &phrases)
}

/// The decisions about a chain as a whole. Its kernels go without the start of their names.
fn chain_line(module: &ModuleSpec, isa: Isa) -> String {
    let plan = ChainPlan::new(&module.chain, &module.tuning, isa);
    let phrases = plan.describe().into_iter();
    let phrases = phrases.filter(|(label, _)| ["parts", "strips", "values"].contains(label));
    let prefix = format!("{}_", module.name);
    let phrases: Vec<_> = phrases.map(|(_, phrase)| phrase.replace(&prefix, "")).collect();
    summary(emit::chain_program(&plan), plan.nanoseconds, &phrases)
}

fn describe(text: &mut Texts, label: &str, kernel: &KernelSpec) {
    describe_bodies(text, label, &kernel.isas, |isa| line(kernel, isa));
}

/// A line for each body. Instruction sets with the same body share one.
fn describe_bodies(text: &mut Texts, label: &str, isas: &[Isa], line: impl Fn(Isa) -> String) {
    let isas = isas.iter().filter(|&&isa| isa != Isa::Portable);
    let lines: Vec<_> = isas.map(|&isa| (isa, line(isa))).collect();
    for same in lines.chunk_by(|a, b| a.1 == b.1) {
        let isas: Vec<_> = same.iter().map(|(isa, _)| isa.name()).collect();
        let text = &mut text.0[usize::from(aarch64::has(same[0].0))];
        writeln!(text, "  {label} {} {}", isas.join(","), same[0].1).unwrap();
    }
}

fn compare(name: &str, actual: &str) {
    let path = folder("snapshots").join(format!("{name}.txt"));
    if env::var_os("KERNELGEN_BLESS").is_some() {
        fs::write(&path, actual).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap_or_default();
    let changes: Vec<_> = expected.lines().zip(actual.lines()).filter(|(a, b)| a != b).collect();
    let first = changes.first().map(|(old, new)| format!("\n-{old}\n+{new}")).unwrap_or_default();
    let count = changes.len();
    assert!(
        expected.lines().eq(actual.lines()),
        "{count} lines of {path:?} differ; KERNELGEN_BLESS=1 accepts that{first}"
    );
}

#[test]
fn of_the_workloads_in_every_type() {
    for entry in fs::read_dir(folder("../kernel-specs")).unwrap() {
        let (path, mut text) = (entry.unwrap().path(), Texts::default());
        let spec = fs::read_to_string(&path).unwrap();
        let chains = Spec::read(&path).unwrap().chains;
        let mut tables = spec.split("[[kernel]]").flat_map(|text| text.split("[[chain]]").next());
        let defaults = tables.next().unwrap();
        for table in tables {
            let parse = |keys: &str| {
                let text = format!("{defaults}[[kernel]]{table}\n{keys}");
                Spec::parse(&text, &path).unwrap().kernels.remove(0)
            };
            let plain = parse("");
            let mut links = chains.iter().flat_map(|module| module.chain.links());
            if links.any(|link| link.name.as_ref() == Some(&plain.name)) {
                continue;
            }
            text.heading(&plain.name);
            for dtype in &TYPES[..if plain.problem.pass == Pass::Forward { 5 } else { 3 }] {
                let isas = Isa::ALL.iter().filter(|&&isa| isa != Isa::Sse41 || *dtype == "f32");
                let isas: Vec<_> = isas.map(|isa| isa.name()).collect();
                describe(&mut text, dtype, &parse(&format!("dtype = {dtype:?}\nisa = {isas:?}")));
            }
        }
        for module in &chains {
            text.heading(&module.name);
            describe_bodies(&mut text, "chain", &module.isas, |isa| chain_line(module, isa));
        }
        text.compare(path.file_stem().unwrap().to_str().unwrap());
    }
}

#[test]
fn of_random_kernels_with_fixed_and_open_sizes() {
    let mut text = Texts::default();
    for (family, case) in Family::ALL.into_iter().flat_map(|f| (0..CASES).map(move |n| (f, n))) {
        let kernel = family.case(0, case);
        let spec = kernel.spec();
        text.heading(&spec.name);
        describe(&mut text, "fixed", &spec);
        if let Some((label, open)) = opened(kernel, &spec.problem, case) {
            describe(&mut text, label, &open.spec());
        }
    }
    text.compare("random");
}

/// The same kernel as a stream if it can be one, and else every other one with `dynamic` sizes.
fn opened(kernel: Kernel, problem: &Problem, case: u64) -> Option<(&'static str, Kernel)> {
    let is_forward = problem.pass == Pass::Forward;
    if is_forward && problem.axes.len() == 1 {
        let keys = "streaming = true; padding = 'causal'; output_padding = 0";
        return Some(("stream", kernel.with_keys(keys)));
    }
    let padding: Vec<_> = problem.axes.iter().map(|axis| [axis.pad_begin, axis.pad_end]).collect();
    let sizes = if is_forward { "['batch', 'length']" } else { "['batch']" };
    let kernel = kernel.with("padding", format!("{padding:?}")).with("dynamic", sizes);
    case.is_multiple_of(2).then_some(("dynamic", kernel))
}
