//! All that depends on an architecture: encodings, registers, the calling convention and listings.
//!
//! Planners read an instruction set's [`Facts`], and emitters write through [`Backend`]. Nothing
//! here knows what a convolution is.

mod aarch64;
mod architecture;
mod composite;
mod facts;
mod format;
pub(crate) mod frame;
mod interface;
mod operations;
mod outline;
mod product;
mod registers;
mod x86;

pub use architecture::Architecture;
pub use composite::ROUTINE_VECTORS;
pub use facts::{Facts, Matrices, Purpose, Registers};
pub use format::{Dot, Format};
pub use interface::{Backend, Cache, Condition, Label, Scalar};
pub use operations::{Argument, Compare, Comparison, Shift, VectorFn, VectorOp};
pub use product::{BlockProduct, LaneProduct, Load, SumGrid, SumRows, Sums};
pub use registers::{Memory, Pointer, Term, Vector};

use kernelgen_runtime::Isa;

use crate::program::Program;

pub const ARCHITECTURES: [&Architecture; 2] = [&x86::ARCHITECTURE, &aarch64::ARCHITECTURE];

/// The architecture of an instruction set. `portable` has none.
pub fn architecture(isa: Isa) -> Option<&'static Architecture> {
    ARCHITECTURES.into_iter().find(|known| known.isas.iter().any(|facts| facts.id == isa))
}

/// The row of an instruction set. `portable` has none.
pub fn facts(isa: Isa) -> Option<&'static Facts> {
    architecture(isa)?.isas.iter().find(|facts| facts.id == isa)
}

impl Program {
    pub fn architecture(&self) -> &'static Architecture {
        architecture(self.isa).expect("a program has a vector instruction set")
    }

    /// See [`Architecture::listing`].
    pub fn listing(&self) -> String {
        (self.architecture().listing)(self)
    }

    /// See [`Architecture::dynasm_source`].
    pub fn dynasm_source(&self) -> String {
        (self.architecture().dynasm_source)(self)
    }
}
