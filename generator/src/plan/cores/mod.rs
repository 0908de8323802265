//! Every measured constant of the cost model: a table for each core, and the figures that all share.

mod alderlake;
mod apple_m1;
mod cortex_a72;
mod costs;
mod fitted;
mod icelake_server;
mod neoverse_n1;
mod neoverse_v2;
mod sapphirerapids;
mod skylake_avx512;
mod table;
mod znver3;
mod znver4;
mod znver5;

pub use costs::Core;
pub use fitted::core as fitted_costs;
pub use table::{Bandwidth, CoreTable, Provenance, Width};

use crate::backend::{self, Facts};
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
        CoreName::CortexA72 => cortex_a72::TABLE,
        CoreName::NeoverseN1 => neoverse_n1::TABLE,
        CoreName::NeoverseV2 => neoverse_v2::TABLE,
        CoreName::AppleM1 => apple_m1::TABLE,
    }
}

/// How a core runs the vectors of an instruction set, if it has them.
fn width(name: CoreName, isa: &Facts) -> Option<Width> {
    use CoreName::*;
    let architecture = match name {
        Znver3 | Znver4 | Znver5 | SkylakeAvx512 | IcelakeServer | Sapphirerapids | Alderlake => {
            "x86_64"
        }
        CortexA72 | NeoverseN1 | NeoverseV2 | AppleM1 => "aarch64",
    };
    let is_own = backend::architecture(isa.id)?.name == architecture
        && (isa.matrices.is_none() || name == Sapphirerapids);
    table(name).width(isa.registers.lanes).filter(|_| is_own)
}

/// The costs for an instruction set: on the named core if it has its vectors, and else on all that do.
pub fn costs(name: Option<CoreName>, isa: &Facts) -> Core {
    let named = name.and_then(|name| Some((name, width(name, isa)?)));
    match named {
        Some((name, width)) => Core { name: Some(name), ..fitted::core(&table(name), &width) },
        None => blend(isa),
    }
}

/// A core that has the smallest caches, the fewest loads and the longest latency of any, and their
/// mean time for all else. Each core's times are first put in units of its own multiply-adds.
fn blend(isa: &Facts) -> Core {
    let (tables, widths): (Vec<_>, Vec<_>) =
        CoreName::VALUES.iter().filter_map(|&name| Some((table(name), width(name, isa)?))).unzip();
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
        lanes: isa.registers.lanes,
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
    use crate::problem::Isa;

    #[test]
    fn the_default_fits_every_core_that_has_its_vectors() {
        for isa in backend::ARCHITECTURES.iter().flat_map(|it| it.isas) {
            let usual = costs(None, isa);
            for own in CoreName::VALUES.iter().map(|&name| costs(Some(name), isa)) {
                assert!(usual.l1_bytes <= own.l1_bytes && usual.l2_bytes <= own.l2_bytes);
                let loads = |core: &Core| core.step.load_ports / core.step.multiply_ports;
                let chains = |core: &Core| core.step.latency * core.step.multiply_ports;
                assert!(loads(&usual) <= loads(&own) && chains(&usual) >= chains(&own));
            }
        }
    }

    #[test]
    fn a_core_without_the_vectors_leaves_the_default() {
        let costs = |name, isa| costs(name, backend::facts(isa).unwrap());
        assert_eq!(costs(Some(CoreName::Znver3), Isa::Neon).name, None);
        assert_eq!(costs(Some(CoreName::AppleM1), Isa::Sse41).name, None);
        assert_eq!(costs(Some(CoreName::AppleM1), Isa::Neon).name, Some(CoreName::AppleM1));
        assert_eq!(costs(Some(CoreName::Znver3), Isa::Avx2).name, Some(CoreName::Znver3));
        assert_eq!(costs(Some(CoreName::Znver3), Isa::Avx512).name, None);
        assert_eq!(
            costs(Some(CoreName::Znver3), Isa::Avx512).l2_bytes,
            costs(None, Isa::Avx512).l2_bytes
        );
    }
}
