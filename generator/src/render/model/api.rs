//! The public items of a model's module: its constants, `Sizes`, `Args` and `Model`.

use kernelgen_runtime::Scratch;
use proc_macro2::TokenStream;
use quote::quote;

use super::interface::{Element, Interface, LoadedModel, Tensor};
use super::stream;
use crate::problem::Isa;
use crate::render::rust::{self, identifier, number};
use crate::render::{choice, fields, names};
use crate::spec::Weights;

/// In the model's folder.
pub const WEIGHTS_FILE: &str = "weights.safetensors";

/// The text of the module's `mod.rs`. A model without symbols has a `scratch` for all its calls.
pub fn module(model: &LoadedModel, isas: &[Isa], scratch: Option<Scratch>) -> String {
    let LoadedModel { spec, network, interface, .. } = model;
    let docs = rust::inner_docs(&interface.headline());
    let modules = choice::modules(isas, spec.names_isa);
    let tables = choice::tables(isas, spec.names_isa, &quote!(internal::model::ModelCode));
    let constants = interface.tensors.iter().map(constants);
    let memory = scratch.map_or_else(
        || sizes(interface),
        |scratch| {
            let [shared, local] =
                [scratch.bytes(0), scratch.bytes(1) - scratch.bytes(0)].map(number);
            quote! {
                /// Enough scratch for any body, to give to [`Context::reserve`].
                pub const SCRATCH: Scratch = Scratch::new(#shared, #local);
            }
        },
    );
    let mut names = (interface.tensors.iter().map(|tensor| tensor.member("len").to_string()))
        .chain(interface.symbols.iter().map(|(field, _)| field.clone()));
    let allowance =
        names.any(|name| !rust::is_snake_case(&name)).then(|| quote!(#![allow(non_snake_case)]));
    let (symbols, words) = (number(interface.symbols.len()), number(network.formulas.words()));
    let stream = model.stream.as_ref().map(|it| stream::items(interface, it));
    let block = stream.is_some().then(|| {
        quote!(
            mod block;
        )
    });
    let (args, model) = (args(interface), self::model(model));
    rust::format(quote! {
        #docs
        #allowance

        #modules
        #block
        mod network;

        use super::runtime::{self, Context, Error, Isa, Scratch, internal};
        use network::NETWORK;

        #(#constants)*
        #tables
        #memory

        /// The sizes and offsets that follow from the symbols of a call.
        fn evaluate(symbols: [usize; #symbols]) -> Result<[i64; #words], Error> {
            let mut words = [0; #words];
            NETWORK.formulas.evaluate(&symbols, &mut words)?;
            Ok(words)
        }

        #args
        #model
        #stream
    })
}

fn constants(tensor: &Tensor) -> Option<TokenStream> {
    let ((shape, elements), field) = (tensor.port.fixed()?, &tensor.field);
    let (rank, extents, elements) =
        (number(shape.len()), shape.iter().map(number), number(elements));
    let shape_docs = rust::docs(&format!("The shape of `{field}`."));
    let length_docs = rust::docs(&format!("The number of elements of `{field}`."));
    let (shape, length) = (tensor.constant("SHAPE"), tensor.constant("LEN"));
    Some(quote! {
        #shape_docs
        pub const #shape: [usize; #rank] = [#(#extents),*];
        #length_docs
        pub const #length: usize = #elements;
    })
}

fn sizes(interface: &Interface) -> TokenStream {
    let members = interface.tensors.iter().map(|tensor @ Tensor { field, port }| {
        let (shape, len, rank) =
            (tensor.member("shape"), tensor.member("len"), number(port.shape.len()));
        let shape_docs = rust::docs(&format!("The shape of `{field}`."));
        let len_docs = rust::docs(&format!("The number of elements of `{field}`."));
        let (extents, elements) = port.sizes();
        (
            quote!(#shape_docs pub #shape: [usize; #rank], #len_docs pub #len: usize,),
            quote!(#shape: [#(#extents),*], #len: #elements,),
        )
    });
    let (declarations, values): (Vec<_>, Vec<_>) = members.unzip();
    let symbols = interface.symbol_fields();
    quote! {
        /// The memory of one call.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Sizes {
            #(#declarations)*
            /// Enough scratch for any body, to give to [`Context::reserve`].
            pub scratch: Scratch,
        }

        /// The memory of a call whose [`Args`] have these sizes.
        ///
        /// # Errors
        ///
        /// If the model cannot serve them.
        #[allow(clippy::disallowed_names, clippy::too_many_arguments)]
        pub fn sizes(#(#symbols: usize),*) -> Result<Sizes, Error> {
            let words = &self::evaluate([#(#symbols),*])?;
            Ok(Sizes {
                #(#values)*
                scratch: internal::model::most_scratch(&NETWORK, BODIES, words),
            })
        }
    }
}

fn args(Interface { symbols, tensors }: &Interface) -> TokenStream {
    let symbols = symbols.iter().map(|(field, name)| {
        let docs = rust::docs(&format!("The size of the symbol {}.", names::quoted(name)));
        let field = identifier(field);
        quote!(#docs pub #field: usize,)
    });
    let slices = tensors.iter().map(|tensor @ Tensor { field, port }| {
        let shape = match port.fixed() {
            Some(_) => tensor.constant("SHAPE").to_string(),
            None => format!("Sizes::{}", tensor.member("shape")),
        };
        let docs = rust::docs(&format!("{}; of shape [`{shape}`].", tensor.description()));
        let (field, mutability) = (identifier(field), port.is_output.then(|| quote!(mut)));
        let element = match port.element {
            Element::Number(dtype) => fields::element(dtype),
            Element::I64 => quote!(i64),
            Element::Bool => quote!(u8),
        };
        quote!(#docs pub #field: &'a #mutability [#element],)
    });
    quote! {
        /// The sizes and the tensors of one call.
        #[derive(Debug)]
        pub struct Args<'a> { #(#symbols)* #(#slices)* }
    }
}

fn constructor(weights: Weights, streams: bool) -> TokenStream {
    let paired = rust::comment("SAFETY: `BODIES` follows `ISAS`, and was made for `NETWORK`.");
    let make = |weights| {
        let shared = rust::comment("SAFETY: as above, since a block has the same kernels.");
        let block = streams.then(|| quote! {
            #shared
            let block = unsafe { internal::model::CompiledModel::new(ISAS, BODIES, &block::NETWORK, #weights) }?;
        });
        let fields = if streams { quote!(compiled, block) } else { quote!(compiled) };
        quote! {
            #paired
            let compiled = unsafe { internal::model::CompiledModel::new(ISAS, BODIES, &NETWORK, #weights) }?;
            #block
            Ok(Self(#fields))
        }
    };
    match weights {
        Weights::Embedded => {
            let make = make(quote!(&WEIGHTS.0));
            quote! {
                /// Picks a body and packs the weights for it.
                ///
                /// # Errors
                ///
                /// If this CPU can run none of [`ISAS`], or memory runs out.
                pub fn new() -> Result<Self, Error> {
                    static WEIGHTS: &internal::model::Embedded<[u8]> =
                        &internal::model::Embedded(*include_bytes!(#WEIGHTS_FILE));
                    #make
                }
            }
        }
        Weights::External => {
            let make = make(quote!(weights));
            let docs = rust::docs(&format!(
                "Picks a body and packs `weights` for it, which are the bytes of the \
                 `{WEIGHTS_FILE}` that was generated beside this module. The model does not keep them."
            ));
            quote! {
                #docs
                ///
                /// # Errors
                ///
                /// If they are those of another graph, this CPU can run none of [`ISAS`], or memory runs out.
                pub fn from_weights(weights: &[u8]) -> Result<Self, Error> {
                    #make
                }
            }
        }
    }
}

fn model(LoadedModel { spec, interface, stream, .. }: &LoadedModel) -> TokenStream {
    let constructor = constructor(spec.weights, stream.is_some());
    let (symbols, block) = (
        interface.symbol_fields(),
        stream.as_ref().map(|_| quote!(, internal::model::CompiledModel)),
    );
    let addresses = interface.tensors.iter().map(|tensor @ Tensor { field, port }| {
        let (access, name, length) = (tensor.access(), identifier(field), port.sizes().1);
        quote!(internal::#access(#field, args.#name, #length)?)
    });
    let refused = (!symbols.is_empty()).then(|| rust::docs("Also where [`sizes`] fails."));
    let checked = rust::comment(
        "SAFETY: the slices have the lengths that the words state, and are still borrowed.",
    );
    let in_place = rust::comment("SAFETY: `run` leaves the context where it is.");
    quote! {
        /// The best body for this CPU, with the packed weights. Threads may share it.
        #[derive(Debug)]
        pub struct Model(internal::model::CompiledModel #block);

        impl Model {
            #constructor

            /// Computes the outputs among `args`.
            ///
            /// # Errors
            ///
            /// If an index is out of range, which leaves the outputs arbitrary. Before anything is
            /// written, if a slice has the wrong length, or there is no memory for scratch.
            #refused
            pub fn run(&self, context: &mut Context, args: Args<'_>) -> Result<(), Error> {
                let words = &evaluate([#(args.#symbols),*])?;
                let tensors = [#(#addresses),*];
                #checked
                unsafe { self.0.run(context, &tensors, words) }
            }

            /// [`Model::run`] with the caller's memory in place of the context's own scratch.
            ///
            /// # Errors
            ///
            /// As [`Model::run`], and if `scratch` is shorter than [`Scratch::lent_bytes`].
            pub fn run_with_scratch(
                &self,
                context: &mut Context,
                scratch: &mut [u8],
                args: Args<'_>,
            ) -> Result<(), Error> {
                #in_place
                unsafe { internal::lend(context, scratch, |context| self.run(context, args)) }
            }

            /// The instruction set of the body that runs.
            #[must_use]
            pub fn isa(&self) -> Isa {
                self.0.isa()
            }
        }
    }
}
