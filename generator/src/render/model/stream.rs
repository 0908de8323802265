//! The `Stream` of a `streaming` model.

use proc_macro2::TokenStream;
use quote::quote;

use super::interface::{Interface, LoadedStream, Tensor};
use crate::render::rust::{self, identifier, number};

pub fn items(interface: &Interface, stream: &LoadedStream) -> TokenStream {
    let (symbols, time) = (interface.symbol_fields(), &interface.symbols[stream.layout.time].0);
    let sizes = interface.tensors.iter().zip(&stream.ports).map(|(tensor, port)| {
        let (shape, len) = (tensor.member("shape"), tensor.member("len"));
        let (extents, elements) = port.sizes();
        quote!(#shape: [#(#extents),*], #len: #elements,)
    });
    let addresses = interface.tensors.iter().map(|tensor @ Tensor { field, port }| {
        let check = if port.is_output { quote!(model::room) } else { quote!(input) };
        let (name, len) = (identifier(field), tensor.member("len"));
        quote!(internal::#check(#field, args.#name, sizes.#len)?)
    });
    let latency = number(stream.latency);
    let latency_docs = rust::docs(&format!(
        "The positions along `{time}` by which the outputs of a [`Stream`] lag. After `n` of them it \
         has written at least as many outputs as a signal of `n - LATENCY` has."
    ));
    let new_docs = rust::docs(&format!(
        "A stream at the start of its signal, for blocks of up to `{time}` positions. Only this \
         allocates."
    ));
    let run_docs = rust::docs(&format!(
        "Takes the next block, of any `{time}` from 0 to the longest, and writes the outputs that no \
         later input can change. Gives the shape and the length of what it wrote to the start of \
         each slice, which may be longer."
    ));
    let checked = rust::comment(
        "SAFETY: the slices have room for what the words state, and are still borrowed.",
    );
    let in_place = rust::comment("SAFETY: the call leaves the context where it is.");
    let lending = [("run", "run_with_scratch"), ("finish", "finish_with_scratch")].map(|(plain, name)| {
        let docs = rust::docs(&format!(
            "[`Stream::{plain}`] with the caller's memory in place of the context's own scratch."
        ));
        let (plain, name) = (identifier(plain), identifier(name));
        quote! {
            #docs
            ///
            /// # Errors
            ///
            /// Also if `scratch` is shorter than [`Scratch::lent_bytes`].
            pub fn #name(
                &mut self,
                model: &Model,
                context: &mut Context,
                scratch: &mut [u8],
                args: Args<'_>,
            ) -> Result<Sizes, Error> {
                #in_place
                unsafe { internal::lend(context, scratch, |context| self.#plain(model, context, args)) }
            }
        }
    });
    quote! {
        #latency_docs
        pub const LATENCY: usize = #latency;

        /// The past of a signal that arrives in blocks. However it is cut, the outputs joined are
        /// those of the whole signal. Any number of streams may share a [`Model`].
        #[derive(Debug)]
        pub struct Stream {
            state: internal::model::ModelStream<'static>,
            most: Sizes,
        }

        impl Stream {
            #new_docs
            ///
            /// # Errors
            ///
            /// If the model cannot serve these sizes, or memory runs out.
            #[allow(clippy::disallowed_names, clippy::too_many_arguments)]
            pub fn new(#(#symbols: usize),*) -> Result<Self, Error> {
                let state = internal::model::ModelStream::new(
                    &internal::Global,
                    &block::LAYOUT,
                    &block::NETWORK.formulas,
                    &[#(#symbols),*],
                )?;
                let scratch = internal::model::most_scratch(&block::NETWORK, BODIES, state.most());
                Ok(Self { most: Self::sizes(state.most(), scratch)?, state })
            }

            /// The most that any call takes or writes, and enough scratch for it.
            #[must_use]
            pub fn most(&self) -> Sizes {
                self.most
            }

            #run_docs
            ///
            /// # Errors
            ///
            /// If the block is too long or has other sizes than the stream, a slice is too short or an
            /// input too long, there is no memory for scratch, or an index is out of range. The stream
            /// has not moved on then.
            pub fn run(&mut self, model: &Model, context: &mut Context, args: Args<'_>) -> Result<Sizes, Error> {
                self.advance(model, context, args, false)
            }

            /// As [`Stream::run`] for the last block, which may be empty. It writes all outputs that
            /// are left, and returns to the start of a signal.
            ///
            /// # Errors
            ///
            /// Also if the model cannot serve a signal of this length.
            pub fn finish(&mut self, model: &Model, context: &mut Context, args: Args<'_>) -> Result<Sizes, Error> {
                self.advance(model, context, args, true)
            }

            #(#lending)*

            /// Returns to the start of a signal.
            pub fn reset(&mut self) {
                self.state.reset();
            }

            fn sizes(words: &[i64], scratch: Scratch) -> Result<Sizes, Error> {
                Ok(Sizes { #(#sizes)* scratch })
            }

            fn advance(
                &mut self,
                model: &Model,
                context: &mut Context,
                args: Args<'_>,
                is_last: bool,
            ) -> Result<Sizes, Error> {
                let next = self.state.next(&[#(args.#symbols),*], is_last)?;
                let sizes = Self::sizes(next.words(), self.most.scratch)?;
                let tensors = [#(#addresses),*];
                next.run(&tensors, |tensors, words| {
                    #checked
                    unsafe { model.1.run(context, tensors, words) }
                })?;
                Ok(sizes)
            }
        }
    }
}
