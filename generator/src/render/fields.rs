//! The fields of a module's `Params` and `Args`, as both Rust and C present them.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use super::names;
use super::rust::{identifier, number};
use crate::problem::{Chain, DType, Field, Problem};

/// A tensor of `Params` or `Args`.
pub struct ModuleField<'a> {
    pub field: Field,
    /// The link that takes it.
    pub problem: &'a Problem,
    /// What its constants start with.
    pub constant: String,
    /// Present if a call can decide its shape.
    pub side: Option<Side>,
}

/// The tensor whose shape a field has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Src,
    Dst,
    /// The output of a link before the last.
    Link(usize),
}

/// The tensors of `Params`, and those of `Args`. A chain's `Params` has none of its own.
pub fn of(chain: &Chain) -> [Vec<ModuleField<'_>>; 2] {
    let params = chain.as_kernel().map(|problem| problem.params()).unwrap_or_default();
    let count = params.len();
    let all = Vec::from_iter(params.into_iter().map(|field| (0, field)).chain(chain.owned_args()));
    let constants = names::constant_prefixes(&Vec::from_iter(all.iter().map(|it| &*it.1.name)));
    let fields =
        all.into_iter().zip(constants).enumerate().map(|(index, ((link, field), constant))| {
            let problem = &chain.links()[link].problem;
            let side = match field.name.as_str() {
                "src" | "diff_src" => Side::Src,
                _ if link + 1 == chain.links().len() => Side::Dst,
                _ => Side::Link(link),
            };
            let varies =
                index >= count && problem.is_open() && problem.length_axis(&field).is_some();
            ModuleField { field, problem, constant, side: varies.then_some(side) }
        });
    let mut params = Vec::from_iter(fields);
    let args = params.split_off(count);
    [params, args]
}

impl ModuleField<'_> {
    /// What errors call it, and the path to its constants, if it is a field of a chain's `kernel`.
    pub fn within(&self, kernel: Option<&str>) -> (String, Option<TokenStream>) {
        let prefix = kernel.map(|kernel| format!("{kernel}.")).unwrap_or_default();
        let module = kernel.map(identifier).map(|module| quote!(super::#module::));
        (prefix + &self.field.name, module)
    }

    /// The member of `Sizes` that holds its `shape` or its `len`, if a call decides them.
    pub fn member(&self, suffix: &str) -> Option<Ident> {
        let owner = match self.side? {
            Side::Src => "src",
            Side::Dst => "dst",
            Side::Link(_) => &self.field.name,
        };
        Some(format_ident!("{owner}_{suffix}"))
    }
}

impl Side {
    /// An expression for the elements in a call, where `sizes` refers to the runtime's.
    pub fn len(self, sizes: &TokenStream) -> TokenStream {
        match self {
            Side::Src => quote!(GEOMETRY.src_len(#sizes)),
            Side::Dst => quote!(GEOMETRY.dst_len(#sizes)),
            Side::Link(link) => {
                let link = number(link);
                quote!(GEOMETRY.link_len(#link, #sizes))
            }
        }
    }
}

/// The Rust type of a slice's elements.
pub fn element(dtype: DType) -> TokenStream {
    match dtype {
        DType::F32 => quote!(f32),
        DType::Bf16 => quote!(runtime::bf16),
        DType::F16 => quote!(runtime::f16),
        DType::U8 => quote!(u8),
        DType::I8 => quote!(i8),
        DType::I32 => quote!(i32),
    }
}
