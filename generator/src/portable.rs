//! Describes a problem to the runtime's portable body.

use kernelgen_runtime::internal::Schedule;
use kernelgen_runtime::internal::portable::Convolution;
use proc_macro2::TokenStream;

use crate::problem::Problem;

/// The portable body's constants and schedule.
pub fn describe(_problem: &Problem) -> (Convolution, Schedule) {
    todo!()
}

/// `convolution` as a constant expression, where `runtime` is the path of the runtime crate.
pub fn tokens(_convolution: &Convolution, _runtime: &TokenStream) -> TokenStream {
    todo!()
}
