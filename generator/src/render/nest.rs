//! A nest of a model's `portable` body, as Rust.

use kernelgen_runtime::internal::portable::{Function, Nest, Operation};
use proc_macro2::TokenStream;
use quote::quote;

use super::constants::{float, unary_tokens, variant};
use super::rust::{number, spelled};

/// `nest` as a constant expression, with `portable`, `Cow` and the variants of `Word` in scope.
pub fn tokens(nest: &Nest) -> TokenStream {
    let Nest { extents, kept, fold, along_fold, windows, operands, steps, operations } = nest;
    let (extents, steps) = (extents.iter().map(spelled), steps.iter().map(spelled));
    let (kept, fold, windows) =
        (number(kept), variant("Binary", fold), windows.iter().map(spelled));
    let operands = operands.iter().map(|operand| {
        let (dtype, lookup) = (variant("DType", operand.dtype), spelled(operand.lookup));
        quote!(portable::Operand { dtype: #dtype, lookup: #lookup })
    });
    let operations = operations.iter().map(operation);
    quote!(portable::Nest {
        extents: Cow::Borrowed(&[#(#extents),*]),
        kept: #kept,
        fold: #fold,
        along_fold: #along_fold,
        windows: Cow::Borrowed(&[#(portable::#windows),*]),
        operands: Cow::Borrowed(&[#(#operands),*]),
        steps: Cow::Borrowed(&[#(#steps),*]),
        operations: Cow::Borrowed(&[#(portable::Operation::#operations),*]),
    })
}

fn operation(operation: &Operation) -> TokenStream {
    match *operation {
        Operation::Constant(value) => {
            let value = float(value);
            quote!(Constant(#value))
        }
        Operation::Apply(Function::Unary(op), value) => {
            let (op, value) = (unary_tokens(op), number(value));
            quote!(Apply(portable::Function::Unary(#op), #value))
        }
        Operation::Apply(function, value) => {
            let (function, value) = (variant("Function", function), number(value));
            quote!(Apply(#function, #value))
        }
        Operation::Combine(op, first, second) => {
            let (op, first, second) = (variant("Binary", op), number(first), number(second));
            quote!(Combine(#op, #first, #second))
        }
        of_integers => spelled(of_integers),
    }
}
