//! Measures the core that it runs on, and writes that core's table into the planner's source.

#[cfg(target_arch = "x86_64")]
mod fit;
#[cfg(target_arch = "x86_64")]
mod measure;
#[cfg(target_arch = "x86_64")]
mod probes;

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use kernelgen::plan::cores::{Bandwidth, CoreTable, Width};
use kernelgen::problem::{CoreName, Keyword};

const TABLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../generator/src/plan/cores");

/// Replaces a table of the planner by measurements of this CPU. Run it on an idle machine.
#[derive(Parser)]
struct Arguments {
    /// This CPU's core, as the spec key `core` names it
    #[arg(value_parser = core_name)]
    core: CoreName,
}

fn core_name(word: &str) -> Result<CoreName, String> {
    let words = Vec::from_iter(CoreName::VALUES.iter().map(|name| name.word()));
    CoreName::from_word(word).ok_or(format!("the cores are {}", words.join(", ")))
}

fn main() -> ExitCode {
    kernelgen_bench::conclude(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result<(), Box<dyn Error>> {
    let path = Path::new(TABLES).join(arguments.core.word().replace('-', "_") + ".rs");
    let old = std::fs::read_to_string(&path)?;
    let text = source(old.lines().next().unwrap_or_default(), &measure::table()?)?;
    let mut file = kernelgen::atomic::Staged::begin(&path)?;
    std::io::Write::write_all(&mut file, text.as_bytes())?;
    file.replace()?;
    print!("{text}");
    Ok(())
}

#[cfg(not(target_arch = "x86_64"))]
mod measure {
    pub fn table() -> Result<super::CoreTable, &'static str> {
        Err("only x86-64 cores can be measured")
    }
}

/// The text of a table's file.
fn source(heading: &str, table: &CoreTable) -> Result<String, std::fmt::Error> {
    let CoreTable { provenance, cycles_per_nanosecond, l1_bytes, l2_bytes, l3_bytes, widths } =
        table;
    let mut text = format!(
        "{heading}\n\nuse super::table::{{Bandwidth, CoreTable, Provenance, Width}};\n\n\
         #[rustfmt::skip]\npub const TABLE: CoreTable = CoreTable {{\n"
    );
    writeln!(text, "    provenance: Provenance::{provenance:?},")?;
    writeln!(text, "    cycles_per_nanosecond: {cycles_per_nanosecond:?},")?;
    for (level, bytes) in [(1, l1_bytes), (2, l2_bytes), (3, l3_bytes)] {
        writeln!(text, "    l{level}_bytes: {} << 10,", bytes >> 10)?;
    }
    writeln!(text, "    widths: &[")?;
    for Width { lanes, multiply_ports, load_ports, latency, bandwidth, winograd_share } in *widths {
        let Bandwidth { l2, l3, memory } = bandwidth;
        let fields = [
            format!("lanes: {lanes}"),
            format!("multiply_ports: {multiply_ports:?}"),
            format!("load_ports: {load_ports:?}"),
            format!("latency: {latency:?}"),
            format!("bandwidth: Bandwidth {{ l2: {l2:?}, l3: {l3:?}, memory: {memory:?} }}"),
            format!("winograd_share: {winograd_share:?}"),
        ];
        writeln!(text, "        Width {{")?;
        fields.iter().try_for_each(|field| writeln!(text, "            {field},"))?;
        writeln!(text, "        }},")?;
    }
    Ok(text + "    ],\n};\n")
}
