//! The Rust of a whole spec: a root file, and beside it a folder for each kernel, chain and model.

use kernelgen_runtime::internal::VERSION;
use proc_macro2::TokenStream;
use quote::quote;

use super::body::BodyFiles;
use super::folder::Batch;
use super::model::{self, LoadedModel};
use super::rust::{self, identifier};
use super::{c, choice, kernel, names};
use crate::backend;
use crate::problem::{Chain, ChainTuning, Isa};
use crate::program::Implementation;
use crate::spec::{Bodies, ModuleSpec, Spec};

/// Gives a kernel's body. It is called when that kernel's turn comes, so that few are held at once.
pub type Implement = fn(&Chain, &ChainTuning, Isa) -> Implementation;

/// What the root file is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Root<'a> {
    /// The `lib.rs` of a crate for any target.
    Library,
    /// The `kernels.rs` that a user's module includes, for one architecture if that is known.
    Included { architecture: Option<&'a str> },
}

impl Root<'_> {
    /// Whether a body for this instruction set could run there.
    fn takes(self, isa: Isa) -> bool {
        match (self, backend::architecture(isa)) {
            (Root::Included { architecture: Some(name) }, Some(own)) => own.name == name,
            _ => true,
        }
    }
}

/// The files, relative to the root's folder.
pub fn files<'a>(
    spec: &'a Spec,
    models: &'a [LoadedModel],
    implement: Implement,
    root: Root<'a>,
) -> Vec<Batch<'a>> {
    let mut names = spec.module_names();
    names.extend(models.iter().map(|model| model.spec.name.as_str()));
    let folders = names::folders(&names);
    let has_machine_code = Isa::ALL.iter().any(|&isa| isa != Isa::Portable && root.takes(isa));
    let (of_kernels, of_models) = folders.split_at(spec.module_count());
    let mut files: Vec<Batch> = (of_kernels.iter().enumerate())
        .map(|(index, folder)| {
            module_files(spec, index, names[index], implement, root).within(folder)
        })
        .collect();
    for (model, folder) in models.iter().zip(of_models) {
        let isas = model.isas.iter().copied().filter(|&isa| root.takes(isa)).collect();
        files.extend(model::files(model, isas, spec.bodies).map(|batch| batch.within(folder)));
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
    files.push(Batch::single(name, move || text.clone()));
    files
}

/// The `mod.rs` of a kernel or a chain, then the files of its bodies.
fn module_files<'a>(
    spec: &'a Spec,
    index: usize,
    name: &'a str,
    implement: Implement,
    root: Root<'a>,
) -> Batch<'a> {
    let mut isas = spec.module(index).isas;
    isas.retain(|&isa| root.takes(isa));
    let mut paths = vec!["mod.rs".to_owned()];
    paths.extend(isas.iter().flat_map(|&isa| BodyFiles::paths(isa, spec.bodies)));
    Batch::new(name, paths, move || {
        let (ModuleSpec { chain, tuning, .. }, names_isa) =
            (spec.module(index), spec.names_isa(index));
        let bodies = isas.iter().map(|&isa| match implement(&chain, &tuning, isa) {
            Implementation::Machine(program) => BodyFiles::machine_code(program, name, spec.bodies),
            Implementation::Portable { convolutions, schedule } => {
                let last_resort = choice::served_targets(&isas, names_isa);
                BodyFiles::portable(&convolutions, schedule, last_resort)
            }
        });
        let bodies: Vec<BodyFiles> = bodies.collect();
        let mut texts = vec![kernel::module(&chain, &bodies, names_isa)];
        texts.extend(bodies.into_iter().flat_map(|body| body.texts));
        texts
    })
}

fn library_header(spec: &Spec) -> TokenStream {
    let kernels = (!spec.kernels.is_empty()).then_some(
        "Convolution kernels specialised to fixed shapes, one in each module.\n\n\
         Make a module's `Kernel` from its `Params` once, then `run` it on `Args` with a \
         [`runtime::Context`].",
    );
    let models = (!spec.models.is_empty()).then_some(
        "Each model is a module. Make its `Model` once, then `run` it on `Args` with a \
         [`runtime::Context`].",
    );
    let docs = rust::inner_docs(&Vec::from_iter(kernels.into_iter().chain(models)).join("\n\n"));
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
