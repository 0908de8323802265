//! The C interface: a header, and the `extern "C"` functions behind it.
//!
//! Both are printed from one list of [`item::Item`]s, so they cannot disagree.
//!
//! No name needs escaping. A kernel's are `<library>_<kernel>_<suffix>`, and no suffix is the end
//! of another or of a shared name, so no two kernels can clash. Members that are named after a field
//! or a kernel end in `_data`, `_len`, `_shape`, `_size` or `_params`, as no keyword of C or C++ does.
//! A model's names follow the same rules.

mod item;
mod kernel;
mod model;
mod shared;

use proc_macro2::TokenStream;
use quote::quote;

use super::folder::Batch;
use super::model::LoadedModel;
use super::names::Taken;
use super::rust;
use crate::spec::Spec;
use item::Item;

/// The folder that a C compiler searches.
pub const INCLUDE_FOLDER: &str = "include";
/// No kernel's folder has this name.
const MODULE_FILE: &str = "c-api.rs";

/// The C interface of one spec.
#[derive(Clone, Copy)]
pub struct Interface<'a> {
    spec: &'a Spec,
    models: &'a [LoadedModel<'a>],
}

impl<'a> Interface<'a> {
    /// The interface, if the spec asks for one.
    pub fn of(spec: &'a Spec, models: &'a [LoadedModel]) -> Option<Self> {
        spec.c_api.then_some(Self { spec, models })
    }

    /// What every name starts with.
    fn library(self) -> String {
        self.spec.crate_name.replace('-', "_")
    }

    /// They are made kernel by kernel, since they take far more memory than their text.
    fn items(self) -> impl Iterator<Item = Item> {
        let library = self.library();
        let shared = shared::items(&library).into_iter();
        let kernels = self.spec.modules().flat_map(move |it| kernel::items(&library, &it));
        let models = self.models.iter().flat_map(move |it| model::items(&self.library(), it));
        shared.chain(kernels).chain(models)
    }

    /// Relative to the folder to search. Its subfolder keeps a library such as `signal` or
    /// `features` from hiding a header of the system.
    pub fn header(self) -> Batch<'a> {
        Batch::single(format!("kernelgen/{}.h", self.library()), move || self.header_text())
    }

    fn header_text(self) -> String {
        let library = self.library();
        let introduction = item::comment(
            "Convolution kernels specialised to fixed shapes, for C99 and C++.\n\n\
             Make a kernel from its params once, then run it on args with a context. Threads may \
             share a kernel unless one repacks or frees it. A context or a stream serves one call \
             at a time, and nothing else may use that call's outputs or change its inputs.\n\n\
             A tensor is a pointer and a number of elements; bf16 and f16 are given as their bits. \
             A function that returns a status checks all that it can first, and after a refusal has \
             written no tensor.",
        );
        let mut text = format!(
            "\n{introduction}\n\
             #ifndef KERNELGEN_{library}_H\n#define KERNELGEN_{library}_H\n\n\
             #include <stddef.h>\n#include <stdint.h>\n\n\
             #ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n"
        );
        let mut taken = Taken::default();
        for mut item in self.items() {
            item::number_taken_constants(&mut item, &mut taken);
            text.extend([&item.c(), "\n"]);
        }
        text + "#ifdef __cplusplus\n}\n#endif\n\n#endif\n"
    }

    /// Relative to the root file's folder.
    pub fn module(self) -> Batch<'a> {
        Batch::single(MODULE_FILE, move || self.module_text())
    }

    fn module_text(self) -> String {
        let docs = rust::inner_docs(&format!(
            "The functions that `kernelgen/{}.h` declares and documents.",
            self.library()
        ));
        let mut text = rust::format(quote! {
            #docs
            #![allow(non_camel_case_types, non_snake_case)]

            use core::ffi::{c_char, c_int, c_void};
            use super::runtime::{self, internal::c};
        });
        for item in self.items().map(|item| item.rust()).filter(|item| !item.is_empty()) {
            text.extend(["\n", &rust::format(item)]);
        }
        text
    }

    /// What the root file says of the module. Its name is a keyword, which no kernel's can be.
    pub fn declaration() -> TokenStream {
        quote! {
            ::kernelgen_runtime::require_std!();

            #[path = #MODULE_FILE]
            mod r#extern;
        }
    }
}
