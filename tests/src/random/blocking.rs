//! Arbitrary valid `blocking` tables.

use kernelgen::backend::{self, Facts};
use kernelgen::problem::{Blocking, Isa};

use super::{Kernel, Rng, one_in, pick};
use crate::aarch64;

impl Kernel {
    /// Overrides some decisions of the planner, differently on each instruction set. It asks for
    /// no algorithm.
    pub fn with_blocking(self, rng: &mut Rng) -> Self {
        self.with_tables(rng, loops)
    }

    /// Asks for Winograd's algorithm through `blocking`, and at times overrides the rest too.
    pub fn with_winograd_blocking(self, rng: &mut Rng) -> Self {
        self.with_tables(rng, winograd)
    }

    fn with_tables(self, rng: &mut Rng, keys: fn(&mut Rng, &Facts) -> Vec<String>) -> Self {
        // The tables of NEON and of AMX move neither the others nor the rest of the kernel.
        let (mut neon, mut amx) = (rng.clone(), rng.clone());
        let tables = self.isas.iter().filter_map(|&isa| {
            let rng = match isa {
                Isa::Amx => &mut amx,
                _ if aarch64::has(isa) => &mut neon,
                _ => &mut *rng,
            };
            Some(format!("{isa} = {{ {} }}", keys(rng, backend::facts(isa)?).join(", ")))
        });
        let tables = tables.collect::<Vec<_>>().join(", ");
        self.with("blocking", format!("{{ {tables} }}"))
    }
}

fn loops(rng: &mut Rng, facts: &Facts) -> Vec<String> {
    let widest = (1..).take_while(|&vectors| facts.max_rows(vectors) > 0).count() as i64;
    let vectors = if one_in(rng, 4) { rng.i64(1..=widest) } else { rng.i64(1..=4) };
    let most_rows = facts.max_rows(vectors);
    let rows = if one_in(rng, 3) { most_rows } else { rng.i64(1..=most_rows) };
    let unroll = if one_in(rng, 4) { rng.i64(1..=Blocking::MAX_UNROLL) } else { rng.i64(1..=5) };
    let mut block = || {
        let largest = pick(rng, &[3, 20, 20, 100, 100_000]);
        rng.i64(1..=largest)
    };
    let mut keys = vec![
        format!("tile_rows = {rows}"),
        format!("tile_vectors = {vectors}"),
        format!("unroll = {unroll}"),
        format!("reduction_block = {}", block()),
        format!("row_block = {}", block()),
        format!("channel_block = {}", block()),
        format!("order = {:?}", pick(rng, &["rows_inner", "channels_inner"])),
        format!("source = {:?}", pick(rng, &["in_place", "band"])),
    ];
    keys.retain(|_| !one_in(rng, 3));
    keys
}

fn winograd(rng: &mut Rng, facts: &Facts) -> Vec<String> {
    let mut keys = if rng.bool() { loops(rng, facts) } else { Vec::new() };
    keys.push(format!("winograd_tile = {}", rng.i64(Blocking::WINOGRAD_TILES)));
    if !one_in(rng, 3) {
        keys.push(format!("schedule = {:?}", pick(rng, &["fused", "staged"])));
    }
    keys
}
