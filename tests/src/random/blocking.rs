//! Arbitrary valid `blocking` tables.

use kernelgen::backend::{self, Registers};
use kernelgen::problem::Blocking;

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

    fn with_tables(self, rng: &mut Rng, keys: fn(&mut Rng, Registers) -> Vec<String>) -> Self {
        // The tables of one architecture do not move those of the other, nor the rest of the kernel.
        let mut apart = rng.clone();
        let tables = self.isas.iter().filter_map(|&isa| {
            let rng = if aarch64::has(isa) { &mut apart } else { &mut *rng };
            Some(format!("{isa} = {{ {} }}", keys(rng, backend::facts(isa)?.registers).join(", ")))
        });
        let tables = tables.collect::<Vec<_>>().join(", ");
        self.with("blocking", format!("{{ {tables} }}"))
    }
}

fn loops(rng: &mut Rng, registers: Registers) -> Vec<String> {
    let widest = (1..).take_while(|&vectors| registers.max_rows(vectors) > 0).count() as i64;
    let vectors = if one_in(rng, 4) { rng.i64(1..=widest) } else { rng.i64(1..=4) };
    let most_rows = registers.max_rows(vectors);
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

fn winograd(rng: &mut Rng, registers: Registers) -> Vec<String> {
    let mut keys = if rng.bool() { loops(rng, registers) } else { Vec::new() };
    keys.push(format!("winograd_tile = {}", rng.i64(Blocking::WINOGRAD_TILES)));
    if !one_in(rng, 3) {
        keys.push(format!("schedule = {:?}", pick(rng, &["fused", "staged"])));
    }
    keys
}
