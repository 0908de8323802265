//! Turns a plan into machine code.

#[allow(dead_code, unused_imports)]
mod machine;
#[allow(dead_code)]
mod math;

use crate::plan::Plan;
use crate::problem::Isa;
use crate::program::Program;

/// Emits the body of a plan.
pub fn program(_plan: &Plan) -> Program {
    todo!()
}

/// A body that ignores its argument and issues nothing but independent multiply-adds, with the
/// operations that one call performs.
pub fn peak(_isa: Isa) -> (Program, f64) {
    todo!()
}
