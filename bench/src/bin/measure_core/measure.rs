//! Fills a core's table.

use std::error::Error;

use kernelgen::plan::cores::{self, Bandwidth, CoreTable, Provenance, Width};
use kernelgen::plan::target::Target;
use raw_cpuid::{CacheType, CpuId};

use crate::fit::winograd_excess;
use crate::probes::{self, Probes, WIDTHS};

/// The most of a last-level cache that a kernel counts on, since other cores use it too.
const MOST_L3_BYTES: i64 = 12 << 20;
/// An array of this size is read from memory.
const MEMORY_BYTES: usize = 1 << 30;

pub fn table() -> Result<CoreTable, Box<dyn Error>> {
    let [l1_bytes, l2_bytes, l3_bytes] = [1, 2, 3].map(cache_bytes);
    let mut table = CoreTable {
        provenance: Provenance::Measured,
        cycles_per_nanosecond: rounded(probes::cycles_per_nanosecond(), 10.0),
        l1_bytes: l1_bytes?,
        l2_bytes: l2_bytes?,
        l3_bytes: (l3_bytes? / 2).min(MOST_L3_BYTES),
        widths: &[],
    };
    let available = WIDTHS.iter().filter(|probes| probes.isa.is_available());
    let widths = available.map(|probes| width(&table, probes)).collect::<Result<Vec<_>, _>>()?;
    if widths.is_empty() {
        return Err("this CPU lacks AVX2".into());
    }
    table.widths = widths.leak();
    Ok(table)
}

fn width(table: &CoreTable, probes: &Probes) -> Result<Width, Box<dyn Error>> {
    // The clock changes with the load, so each figure gets a fresh reading.
    let per_cycle = |rate: f64| rate / probes::cycles_per_nanosecond();
    let bandwidth = |bytes: i64| per_cycle(probes.read_rate(bytes as usize));
    let mut width = Width {
        lanes: probes.lanes,
        multiply_ports: per_cycle(probes.multiply_rate()).round().max(1.0),
        load_ports: (bandwidth(table.l1_bytes / 2) / (4 * probes.lanes) as f64).round().max(1.0),
        latency: per_cycle(probes.latency().recip()).recip().round(),
        bandwidth: Bandwidth {
            l2: bandwidth(table.l2_bytes / 4).round(),
            l3: bandwidth((4 * table.l2_bytes).min(table.l3_bytes)).round(),
            memory: rounded(bandwidth(MEMORY_BYTES as i64), 2.0),
        },
        winograd_share: 1.0,
    };
    let target =
        Target { core: cores::fitted_costs(table, &width), ..Target::new(probes.isa, None) };
    width.winograd_share = rounded(winograd_excess(target)?, 100.0);
    Ok(width)
}

fn cache_bytes(level: u8) -> Result<i64, String> {
    let mut caches = CpuId::new().get_cache_parameters().into_iter().flatten();
    let cache = caches.find(|it| it.level() == level && it.cache_type() != CacheType::Instruction);
    let cache = cache.ok_or(format!("this CPU does not describe a cache of level {level}"))?;
    let lines = cache.associativity() * cache.physical_line_partitions() * cache.sets();
    Ok((lines * cache.coherency_line_size()) as i64)
}

/// To the nearest of this many parts of 1.
fn rounded(figure: f64, parts: f64) -> f64 {
    (figure * parts).round() / parts
}
