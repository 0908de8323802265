//! Runs a property over many kernels and instruction sets, and reports failures as specs.
//!
//! | Variable | Chooses |
//! |---|---|
//! | `KERNELGEN_TEST_SEED` | the seed of shapes and values |
//! | `KERNELGEN_TEST_CASES` | how many kernels or chains of each family a test takes |
//! | `KERNELGEN_TEST_KERNEL` | the one kernel or chain to check, by name |
//! | `KERNELGEN_TEST_ISA` | the instruction sets to check, with commas between |

use std::any::Any;
use std::env;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};

use kernelgen::driver;
use kernelgen::execute::Body;
use kernelgen::problem::{Isa, Problem, Tuning};
use kernelgen::program::Program;
use kernelgen::spec::KernelSpec;

use crate::bodies;
use crate::random::{Family, Kernel, pool};

/// How many failures are printed in full.
const SHOWN: usize = 3;

pub(crate) fn number(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}")))
}

/// The seed of this run.
pub fn seed() -> u64 {
    number("KERNELGEN_TEST_SEED").unwrap_or(0)
}

/// `usual` kernels from each family, unless the environment asks for another number.
pub fn random(families: &[Family], usual: u64) -> Vec<Kernel> {
    let count = number("KERNELGEN_TEST_CASES").unwrap_or(usual);
    let cases = |&family: &Family| (0..count).map(move |case| family.case(seed(), case));
    families.iter().flat_map(cases).collect()
}

/// `usual` pools, unless the environment asks for another number.
pub fn random_pools(usual: u64) -> Vec<Kernel> {
    let count = number("KERNELGEN_TEST_CASES").unwrap_or(usual);
    (0..count).map(|case| pool(seed(), case)).collect()
}

/// Each kernel in each of the three passes.
pub fn in_every_pass(kernels: impl IntoIterator<Item = Kernel>) -> Vec<Kernel> {
    let passes = |kernel: Kernel| {
        ["forward", "backward_data", "backward_weights"]
            .map(|pass| kernel.clone().with_word("pass", pass))
    };
    kernels.into_iter().flat_map(passes).collect()
}

/// One kernel under test.
pub struct Case {
    /// Its text.
    pub kernel: Kernel,
    /// Its `name`.
    pub name: String,
    /// What it computes.
    pub problem: Problem,
    /// Those that it is checked on.
    pub isas: Vec<Isa>,
    /// What it tells the planner.
    pub tuning: Tuning,
}

impl Case {
    /// Parses a kernel, which must be valid.
    pub fn new(kernel: Kernel) -> Self {
        let KernelSpec { name, problem, isas, tuning } = kernel.spec();
        Self { kernel, name, problem, isas, tuning }
    }

    /// Its body on the quickest engine.
    pub fn body(&self, isa: Isa) -> Body {
        bodies::body(&self.problem, &self.tuning, isa)
    }

    /// Checks a property on each listed instruction set that can run here, even after one has failed.
    /// The bodies for the others are decoded.
    pub fn on_each_isa(&self, property: impl FnMut(Isa)) {
        let program = |isa| driver::program(&self.problem, &self.tuning, isa);
        on_each_isa(&self.isas, &self.kernel, program, property);
    }
}

/// The same for any instruction sets, where `spec` is the text to print after a crash.
pub(crate) fn on_each_isa(
    isas: &[Isa],
    spec: &dyn Display,
    program: impl Fn(Isa) -> Program,
    mut property: impl FnMut(Isa),
) {
    let only = env::var("KERNELGEN_TEST_ISA").ok();
    let is_chosen = |isa: &Isa| {
        only.as_ref().is_none_or(|names| names.split(',').any(|name| name == isa.name()))
    };
    assert!(Isa::ALL.iter().any(is_chosen), "KERNELGEN_TEST_ISA names no instruction set");
    let mut failures = Vec::new();
    for isa in isas.iter().copied().filter(is_chosen) {
        let check = || {
            if bodies::is_runnable(isa) {
                return property(isa);
            }
            eprintln!("skipped: this CPU lacks {isa}, whose body is only decoded");
            bodies::checked(program(isa));
        };
        if let Err(why) = attempt(isa, spec, check) {
            failures.push(format!("{isa}: {why}"));
        }
    }
    if !failures.is_empty() {
        panic::resume_unwind(Box::new(failures.join("\n# ")));
    }
}

#[cfg_attr(not(unix), allow(unused_variables, reason = "no crash is caught"))]
fn attempt(isa: Isa, spec: &dyn Display, work: impl FnOnce()) -> Result<(), String> {
    #[cfg(unix)]
    let work = || {
        let note = format!("\n# The {isa} body crashed with seed {}.\n{spec}", seed());
        crate::crash::noting(&note, work);
    };
    catch(work)
}

/// Checks a property of every kernel, and then panics with the smallest of those that failed.
pub fn check_each(kernels: impl IntoIterator<Item = Kernel>, property: impl Fn(&Case)) {
    let cases = kernels.into_iter().map(Case::new).filter(|case| is_chosen(&case.name));
    report(cases.map(|case| {
        let accepted =
            kernelgen::plan::check(&case.problem, &case.tuning).map_err(|why| why.to_string());
        let why = accepted.and_then(|()| catch(|| property(&case))).err()?;
        Some((case.problem.flops(), format!("\n# {why}\n{}", case.kernel)))
    }));
}

/// Whether the environment leaves a kernel or a chain to be checked.
pub(crate) fn is_chosen(name: &str) -> bool {
    env::var("KERNELGEN_TEST_KERNEL").ok().is_none_or(|only| only == name)
}

/// Panics with the smallest failures, if any case has one. Each comes after the size of its case.
pub(crate) fn report(cases: impl Iterator<Item = Option<(f64, String)>>) {
    let cases = Vec::from_iter(cases);
    let mut failures = Vec::from_iter(cases.iter().flatten());
    failures.sort_by(|a, b| a.0.total_cmp(&b.0));
    let shown: String = failures.iter().take(SHOWN).map(|failure| failure.1.as_str()).collect();
    let (failed, count) = (failures.len(), cases.len());
    assert!(failed == 0, "{failed} of {count} cases fail with seed {}:\n{shown}", seed());
}

pub(crate) fn catch(work: impl FnOnce()) -> Result<(), String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload: Box<dyn Any + Send>| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        text.or(payload.downcast_ref().copied()).unwrap_or("a panic").to_owned()
    })
}
