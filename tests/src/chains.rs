//! Runs a property over many chains, as `cases` does over kernels and under the same variables.

use kernelgen::execute::{self, Body};
use kernelgen::plan::chain::{ChainPlan, LinkPlan};
use kernelgen::problem::{Chain, ChainTuning, Isa};
use kernelgen::program::Program;
use kernelgen::reference::{self, Values};
use kernelgen::spec::ModuleSpec;
use kernelgen::tensor::Tensors;
use kernelgen::{driver, emit};

use crate::bodies::{Engine, checked};
use crate::cases::{self, seed};
use crate::random::{ChainFamily, ChainText};

/// One chain under test.
pub struct ChainCase {
    text: ChainText,
    /// What it computes.
    pub chain: Chain,
    /// What it tells the planner.
    pub tuning: ChainTuning,
    isas: Vec<Isa>,
}

/// `usual` chains from each family, unless the environment asks for another number.
pub fn random(families: &[ChainFamily], usual: u64) -> Vec<ChainText> {
    let count = cases::number("KERNELGEN_TEST_CASES").unwrap_or(usual);
    let cases = |&family: &ChainFamily| (0..count).map(move |case| family.case(seed(), case));
    families.iter().flat_map(cases).collect()
}

/// Checks a property of every chain, and then panics with the smallest of those that failed.
pub fn check_each(chains: impl IntoIterator<Item = ChainText>, property: impl Fn(&ChainCase)) {
    let specs = chains.into_iter().map(|text| (text.spec(), text));
    let chosen = specs.filter(|(spec, _)| cases::is_chosen(&spec.chains[0].name));
    cases::report(chosen.map(|(spec, text)| {
        let case = ChainCase::new(text);
        let accepted = || driver::check(&spec).unwrap_or_else(|error| panic!("{error}"));
        let why = cases::catch(accepted).and_then(|()| cases::catch(|| property(&case))).err()?;
        Some((case.chain.flops(), format!("\n# {why}\n{}", case.text)))
    }));
}

impl ChainCase {
    /// Parses a chain, which must be valid. A spec has no blocking for `portable`, whose strips
    /// would then be too large to test, so it gets that of `avx2`.
    pub fn new(text: ChainText) -> Self {
        let ModuleSpec { chain, isas, mut tuning, .. } = text.spec().chains.remove(0);
        let borrowed = tuning.blocking.get(&Isa::Avx2).cloned();
        tuning.blocking.extend(borrowed.map(|blocking| (Isa::Portable, blocking)));
        Self { text, chain, tuning, isas }
    }

    /// Its plan for an instruction set.
    pub fn plan(&self, isa: Isa) -> ChainPlan {
        ChainPlan::new(&self.chain, &self.tuning, isa)
    }

    /// Checks a property on each of its instruction sets that can run here.
    pub fn on_each_isa(&self, property: impl FnMut(Isa)) {
        let program = |isa| emit::chain_program(&self.plan(isa));
        cases::on_each_isa(&self.isas, &self.text, program, property);
    }

    /// The planned call, and if it is `dynamic` some others.
    pub fn calls(&self) -> Vec<Chain> {
        [vec![self.chain.clone()], self.chain.other_calls()].concat()
    }
}

/// Seeded, normally distributed values for everything that a call reads.
pub fn inputs(call: &Chain) -> Tensors {
    reference::chain_inputs(call, Values::Normal, seed()).expect("memory for the inputs")
}

/// The body of a chain on its quickest engine, which shares even short stages among threads.
pub fn body(plan: &ChainPlan, isa: Isa) -> Body {
    let body = match isa {
        Isa::Portable => Body::of_plan(plan, isa).expect("plain Rust runs anywhere"),
        // SAFETY: it is this chain's.
        _ => unsafe { running(&plan.chain, emit::chain_program(plan)) },
    };
    body.eager_for_threads()
}

/// Each link of a chain as a kernel, on its quickest engine.
pub fn link_bodies(plan: &ChainPlan, isa: Isa) -> Vec<Body> {
    let body = |link: &LinkPlan| match isa.is_available() {
        true => Body::of_link(link, isa).expect("this CPU has the instruction set"),
        // SAFETY: it is this link's.
        false => unsafe { running(&(&link.problem).into(), emit::program(link.plan())) },
    };
    plan.links.iter().map(body).collect()
}

/// # Safety
/// The program was made for this chain.
unsafe fn running(chain: &Chain, program: Program) -> Body {
    let program = checked(program);
    // SAFETY: the caller's promise, and engine and schedule come from one program.
    unsafe { Engine::running(&program).into_body(chain, program.schedule) }
}

/// Panics unless `outputs` have the values that `bodies`, one for each link, give one by one.
pub fn expect_links(bodies: &mut [Body], call: &Chain, inputs: &Tensors, outputs: &Tensors) {
    let expected = execute::run_links(bodies, call, inputs).unwrap_or_else(|why| panic!("{why}"));
    let (found, expected) = (&outputs["dst"], &expected["dst"]);
    if let Some(index) = found.first_difference(expected) {
        let (found, expected, sizes) = (found.get(index), expected.get(index), call.sizes());
        panic!("dst[{index}] is {found:?}, but the links give {expected:?}, with {sizes:?}");
    }
}
