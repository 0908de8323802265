//! How a module lists its bodies, among which the runtime picks, and the targets that get each.

use proc_macro2::TokenStream;
use quote::quote;

use super::rust::identifier;
use crate::backend::{self, Architecture};
use crate::problem::Isa;

/// The `cfg` predicate of the targets that get a body, unless all do. Machine code reads pointers of
/// 64 bits. A soft-float target, such as an operating system's kernel, may not save vector
/// registers, so it gets none unless asked: `names_isa` says that the spec chose the instruction sets.
fn targets(isa: Isa, names_isa: bool) -> Option<TokenStream> {
    let Architecture { name, vector_feature, has_both_byte_orders, .. } =
        backend::architecture(isa)?;
    let vectors = (!names_isa).then(|| quote!(, target_feature = #vector_feature));
    let order = has_both_byte_orders.then(|| quote!(, target_endian = "little"));
    Some(quote!(all(target_arch = #name, target_pointer_width = "64" #order #vectors)))
}

/// That of the targets where hardly any CPU picks `portable` among these bodies, if there are any.
pub fn served_targets(isas: &[Isa], names_isa: bool) -> Option<TokenStream> {
    let common = backend::ARCHITECTURES.iter().filter_map(|architecture| {
        architecture.isas.iter().find(|it| it.serves_most_cpus() && isas.contains(&it.id))
    });
    let mut each = Vec::from_iter(common.filter_map(|facts| targets(facts.id, names_isa)));
    if each.len() > 1 { Some(quote!(any(#(#each),*))) } else { each.pop() }
}

fn condition(isa: Isa, names_isa: bool) -> Option<TokenStream> {
    targets(isa, names_isa).map(|targets| quote!(#[cfg(#targets)]))
}

/// Declares the module of each body.
pub fn modules(isas: &[Isa], names_isa: bool) -> TokenStream {
    let conditions = isas.iter().map(|&isa| condition(isa, names_isa));
    let names = isas.iter().map(|isa| identifier(isa.name()));
    quote!(#(#conditions mod #names;)*)
}

/// `ISAS` and `BODIES`, where each body is a `code`.
pub fn tables(isas: &[Isa], names_isa: bool, code: &TokenStream) -> TokenStream {
    let conditions = Vec::from_iter(isas.iter().map(|&isa| condition(isa, names_isa)));
    let variants = isas.iter().map(|isa| identifier(&format!("{isa:?}")));
    let modules = isas.iter().map(|isa| identifier(isa.name()));
    quote! {
        /// The instruction sets of the bodies for this target, the most preferred first.
        pub const ISAS: &[Isa] = &[#(#conditions Isa::#variants),*];

        static BODIES: &[&#code] = &[#(#conditions &#modules::CODE),*];
    }
}
