//! Every measured constant of the cost model, in a table for each core.

mod table;
mod znver3;
mod znver5;

pub use table::Core;

use crate::problem::Isa;

/// Each with the instruction sets whose bodies are planned for it.
const CORES: [(Core, &[Isa]); 2] = [
    (znver3::CORE, &[Isa::Sse41, Isa::Avx2, Isa::Avx2Vnni]),
    (znver5::CORE, &[Isa::Avx512, Isa::Avx512Vnni, Isa::Avx512Bf16]),
];

/// The core that the bodies of a vector instruction set are planned for.
pub fn planned_for(isa: Isa) -> Core {
    let row = CORES.iter().find(|(_, isas)| isas.contains(&isa));
    row.expect("every vector instruction set has a core").0
}
