//! Every measured constant of the cost model: a table for each core, and the figures that all share.

mod alderlake;
mod costs;
mod fitted;
mod icelake_server;
mod sapphirerapids;
mod skylake_avx512;
mod table;
mod znver3;
mod znver4;
mod znver5;

pub use costs::Core;
pub use fitted::core as fitted_costs;
pub use table::{Bandwidth, CoreTable, Provenance, Width};

use crate::problem::{CoreName, Keyword};

/// The clock and the multiply ports of the core that stands for all.
const USUAL_CLOCK: f64 = 3.0;
const USUAL_PORTS: f64 = 2.0;

pub fn table(name: CoreName) -> CoreTable {
    match name {
        CoreName::Znver3 => znver3::TABLE,
        CoreName::Znver4 => znver4::TABLE,
        CoreName::Znver5 => znver5::TABLE,
        CoreName::SkylakeAvx512 => skylake_avx512::TABLE,
        CoreName::IcelakeServer => icelake_server::TABLE,
        CoreName::Sapphirerapids => sapphirerapids::TABLE,
        CoreName::Alderlake => alderlake::TABLE,
    }
}

/// The costs for vectors of this many lanes: on the named core if it has them, and else on all that do.
pub fn costs(name: Option<CoreName>, lanes: i64) -> Core {
    let named = name.and_then(|name| Some((name, table(name).width(lanes)?)));
    match named {
        Some((name, width)) => Core { name: Some(name), ..fitted::core(&table(name), &width) },
        None => blend(lanes),
    }
}

/// A core that has the smallest caches, the fewest loads and the longest latency of any, and their
/// mean time for all else. Each core's times are first put in units of its own multiply-adds.
fn blend(lanes: i64) -> Core {
    let tables = CoreName::VALUES.iter().map(|&name| table(name));
    let (tables, widths): (Vec<_>, Vec<_>) =
        tables.filter_map(|table| Some((table, table.width(lanes)?))).unzip();
    let least = |size: fn(&CoreTable) -> i64| tables.iter().map(size).min().expect("a core");
    let rates = |rate: fn(&Width) -> f64| {
        widths.iter().map(move |width| rate(width) * USUAL_PORTS / width.multiply_ports)
    };
    let count = widths.len() as f64;
    let mean_rate = |rate: fn(&Width) -> f64| count / rates(rate).map(f64::recip).sum::<f64>();
    let least_rate = |rate: fn(&Width) -> f64| rates(rate).fold(f64::INFINITY, f64::min);
    let table = CoreTable {
        provenance: Provenance::Published,
        cycles_per_nanosecond: USUAL_CLOCK,
        l1_bytes: least(|table| table.l1_bytes),
        l2_bytes: least(|table| table.l2_bytes),
        l3_bytes: least(|table| table.l3_bytes),
        widths: &[],
    };
    let width = Width {
        lanes,
        multiply_ports: USUAL_PORTS,
        load_ports: least_rate(|width| width.load_ports),
        latency: least_rate(|width| width.latency.recip()).recip(),
        bandwidth: Bandwidth {
            l2: mean_rate(|width| width.bandwidth.l2),
            l3: mean_rate(|width| width.bandwidth.l3),
            memory: mean_rate(|width| width.bandwidth.memory),
        },
        winograd_share: widths.iter().map(|width| width.winograd_share).sum::<f64>() / count,
    };
    fitted::core(&table, &width)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_fits_every_core_that_has_its_vectors() {
        for lanes in [4, 8, 16] {
            let usual = costs(None, lanes);
            for own in CoreName::VALUES.iter().map(|&name| costs(Some(name), lanes)) {
                assert!(usual.l1_bytes <= own.l1_bytes && usual.l2_bytes <= own.l2_bytes);
                let loads = |core: &Core| core.step.load_ports / core.step.multiply_ports;
                let chains = |core: &Core| core.step.latency * core.step.multiply_ports;
                assert!(loads(&usual) <= loads(&own) && chains(&usual) >= chains(&own));
            }
        }
    }

    #[test]
    fn a_core_without_the_vectors_leaves_the_default() {
        assert_eq!(costs(Some(CoreName::Znver3), 8).name, Some(CoreName::Znver3));
        assert_eq!(costs(Some(CoreName::Znver3), 16).name, None);
        assert_eq!(costs(Some(CoreName::Znver3), 16).l2_bytes, costs(None, 16).l2_bytes);
    }
}
