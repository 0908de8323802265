//! The two kinds of `blocking` table: a kernel's, and a chain's.

use std::collections::BTreeMap;

use kernelgen::problem::{Blocking, ChainBlocking, Isa};
use kernelgen::spec::{BlockingValue, ModuleSpec, blocking_entries};

/// The default leaves every choice to the planner.
pub trait Table: Clone + Default + PartialEq + Send + 'static {
    /// The header of the tables that have one.
    const OWNER: &str;
    /// Whether `[defaults]` can give it.
    const INHERITS: bool;

    /// The keys that it sets, with their values as a spec has them.
    fn entries(&self) -> impl Iterator<Item = (&'static str, BlockingValue)>;

    /// Those of a module of this kind.
    fn tables(owner: &mut ModuleSpec) -> &mut BTreeMap<Isa, Self>;
}

impl Table for Blocking {
    const OWNER: &str = "kernel";
    const INHERITS: bool = true;

    fn entries(&self) -> impl Iterator<Item = (&'static str, BlockingValue)> {
        blocking_entries(self)
    }

    fn tables(owner: &mut ModuleSpec) -> &mut BTreeMap<Isa, Self> {
        &mut owner.tuning.links[0].blocking
    }
}

impl Table for ChainBlocking {
    const OWNER: &str = "chain";
    const INHERITS: bool = false;

    fn entries(&self) -> impl Iterator<Item = (&'static str, BlockingValue)> {
        use BlockingValue::{List, Number};
        let cuts = self.cuts.iter().map(|cuts| cuts.iter().map(|&cut| Number(cut as i64)));
        let cuts = cuts.map(|cuts| ("cuts", List(cuts.collect())));
        cuts.chain(self.strip_pixels.map(|pixels| ("strip_pixels", Number(pixels))))
    }

    fn tables(owner: &mut ModuleSpec) -> &mut BTreeMap<Isa, Self> {
        &mut owner.tuning.blocking
    }
}
