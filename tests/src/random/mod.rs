//! Seeded random kernels, as spec text: they go through the real parser, and a failure prints as a
//! spec that the command line takes.

mod blocking;
mod chain;
mod family;
mod pool;
mod post_ops;
mod shape;
mod types;

use std::fmt;
use std::path::Path;

pub use chain::{ChainFamily, ChainText};
pub use family::Family;
pub use fastrand::Rng;
use kernelgen::problem::{Isa, Problem};
use kernelgen::spec::{KernelSpec, Spec};
pub use pool::pool;

/// The instruction sets whose `f32` bodies differ.
pub const ISAS: [Isa; 5] = [Isa::Avx512, Isa::Avx2, Isa::Sse41, Isa::Neon, Isa::Portable];

/// One `[[kernel]]` table, which displays as TOML.
#[derive(Clone, Debug)]
pub struct Kernel {
    keys: Vec<(String, String)>,
    isas: Vec<Isa>,
}

impl Kernel {
    /// A table with a name and every one of [`ISAS`].
    pub fn new(name: &str) -> Self {
        Self { keys: Vec::new(), isas: Vec::new() }.with_word("name", name).with_isas(&ISAS)
    }

    /// Lists these instruction sets, which are those that a property is checked on.
    pub fn with_isas(self, isas: &[Isa]) -> Self {
        let names: Vec<_> = isas.iter().map(|isa| isa.name()).collect();
        Self { isas: isas.to_vec(), ..self }.with("isa", format!("{names:?}"))
    }

    /// Sets a key to a value written in TOML.
    pub fn with(mut self, key: &str, value: impl fmt::Display) -> Self {
        self.keys.retain(|(other, _)| other != key);
        self.keys.push((key.to_owned(), value.to_string()));
        self
    }

    /// Leaves out some keys.
    pub fn without_keys(mut self, keys: &[&str]) -> Self {
        self.keys.retain(|(key, _)| !keys.contains(&key.as_str()));
        self
    }

    /// Sets a key to a string.
    pub fn with_word(self, key: &str, word: &str) -> Self {
        self.with(key, format!("{word:?}"))
    }

    /// Sets the keys of a text of the form `key = value; key = value`.
    pub fn with_keys(self, keys: &str) -> Self {
        keys.split_terminator(';').fold(self, |kernel, pair| {
            let (key, value) = pair.split_once('=').expect("a pair is `key = value`");
            kernel.with(key.trim(), value.trim())
        })
    }

    /// Parses the table, which must be valid.
    pub fn spec(&self) -> KernelSpec {
        match Spec::parse(&self.to_string(), Path::new("random.toml")) {
            Ok(mut spec) => spec.kernels.remove(0),
            Err(error) => panic!("a valid spec is refused: {error}\n{self}"),
        }
    }

    /// What the table computes.
    pub fn problem(&self) -> Problem {
        self.spec().problem
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "[[kernel]]")?;
        self.keys.iter().try_for_each(|(key, value)| writeln!(f, "{key} = {value}"))
    }
}

/// The tables of `count` kernels that this release generates, from each family in turn. Other
/// tables, such as `[crate]`, may go before or after.
pub fn sample(seed: u64, count: usize) -> String {
    let kernels = (0..).flat_map(|case| Family::ALL.map(|family| family.case(seed, case)));
    let accepted = kernels.filter(|kernel| {
        let KernelSpec { problem, tuning, .. } = kernel.spec();
        kernelgen::plan::check(&problem, &tuning).is_ok()
    });
    accepted.take(count).map(|kernel| format!("{kernel}\n")).collect()
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn one_in(rng: &mut Rng, cases: u32) -> bool {
    rng.u32(..cases) == 0
}
