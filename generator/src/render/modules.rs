//! The Rust of a whole spec: a root file, and beside it a folder for each kernel.

use kernelgen_runtime::internal::VERSION;
use proc_macro2::TokenStream;
use quote::quote;

use super::body::Body;
use super::folder::File;
use super::rust::{self, identifier};
use super::{c, kernel, names};
use crate::problem::{Isa, Problem};
use crate::spec::{Bodies, Spec};

/// What the root file is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Root {
    /// The `lib.rs` of a crate for any target.
    Library,
    /// The `kernels.rs` that a user's module includes, for one target.
    Included { x86_64: bool },
}

/// The files, relative to the root's folder.
pub fn files(spec: &Spec, root: Root, progress: &mut dyn FnMut(&Problem)) -> Vec<File> {
    let names: Vec<&str> = spec.kernels.iter().map(|problem| problem.name.as_str()).collect();
    let folders = names::folders(&names);
    let has_machine_code = root != Root::Included { x86_64: false };
    let mut files = Vec::new();
    for (index, (problem, folder)) in spec.kernels.iter().zip(&folders).enumerate() {
        progress(problem);
        let bodies: Vec<Body> = (problem.isas.iter())
            .filter(|&&isa| has_machine_code || isa == Isa::Portable)
            .map(|&isa| Body::new(problem, isa, spec.bodies))
            .collect();
        let module = kernel::module(problem, &bodies, spec.names_isa(index));
        files.push(File::new(format!("{folder}/mod.rs"), module));
        files
            .extend(bodies.into_iter().flat_map(|body| body.files).map(|file| file.within(folder)));
    }

    let modules = names.iter().zip(&folders).map(|(name, folder)| module(name, folder, root));
    let needs_dynasm = has_machine_code && spec.bodies == Bodies::Dynasm;
    let dynasm_check = needs_dynasm.then(|| quote!(::kernelgen_runtime::require_dynasm!();));
    let c_api = spec.c_api.then(c::Interface::declaration);
    let (name, header, allowance) = match root {
        Root::Library => ("lib.rs", Some(library_header(spec)), None),
        Root::Included { .. } => ("kernels.rs", None, Some(quote!(#[allow(unused_imports)]))),
    };
    let text = rust::format(quote! {
        #header

        /// Contexts, errors and instruction sets, which all kernels share.
        #allowance
        pub use ::kernelgen_runtime as runtime;

        ::kernelgen_runtime::require_version!(#VERSION);
        #dynasm_check
        #c_api

        #(#modules)*
    });
    files.push(File::new(name, text));
    files
}

fn library_header(spec: &Spec) -> TokenStream {
    let docs = rust::inner_docs(
        "Convolution kernels specialised to fixed shapes, one in each module.\n\n\
         Make a module's `Kernel` from its `Params` once, then `run` it on `Args` with a \
         [`runtime::Context`].",
    );
    let is_usual = rust::is_snake_case(&spec.crate_name.replace('-', "_"));
    let allowance = (!is_usual).then(|| quote!(#![allow(non_snake_case)]));
    quote!(#docs #![no_std] #allowance)
}

fn module(name: &str, folder: &str, root: Root) -> TokenStream {
    // The user's own module may be private, and may have the name of a kernel.
    let included =
        (root != Root::Library).then(|| quote!(#[allow(dead_code, clippy::module_inception)]));
    let unusual = rust::allow_name(name);
    let path = (name != folder).then(|| format!("{folder}/mod.rs")).into_iter();
    let name = identifier(name);
    quote!(#included #unusual #(#[path = #path])* pub mod #name;)
}
