//! The `Stream` of a `streaming` kernel.

use proc_macro2::TokenStream;
use quote::quote;

use super::rust::{self, number};
use super::sizes;
use crate::problem::{Op, Problem};

/// Nothing, unless the kernel is `streaming`.
pub fn items(problem: &Problem) -> TokenStream {
    let Some(streaming) = problem.stream() else { return TokenStream::new() };
    let (kept, longest) = (number(streaming.kept), number(streaming.longest_block));
    let [new_batch, _] = sizes::of_call(problem, &quote!());
    let [batch, length] = sizes::of_call(problem, &quote!(args.));
    let length =
        if problem.dynamic_length { length } else { quote!(self.0.length(args.src.len())?) };
    let parameter = problem.dynamic_batch.then(|| quote!(batch: usize));

    let source = if problem.dynamic_length { "`length` gives" } else { "The size of `src` gives" };
    let outputs = match (problem.op, problem.axes[0].stride) {
        (_, 1) => "`dst` has as many positions".to_owned(),
        (Op::Conv, stride) => format!(
            "it must be a multiple of {stride}, and `dst` has that many times fewer positions"
        ),
        (Op::Deconv, stride) => format!("`dst` has {stride} times as many positions"),
    };
    let lengths = rust::docs(&format!(
        "{source} the block's length, from 0 to [`LONGEST_BLOCK`]; {outputs}. \
         Each tensor is laid out as if the block were the whole signal."
    ));
    let checked = rust::comment(
        "SAFETY: the slices have the lengths of the block, and the history takes the place of `src`.",
    );
    let in_place = rust::comment("SAFETY: `run` leaves the context where it is.");
    quote! {
        /// The most positions of `src` in a block of a [`Stream`].
        pub const LONGEST_BLOCK: usize = #longest;

        /// The past of a signal that arrives in blocks. However it is cut, the outputs joined are
        /// those of the whole signal. Any number of streams may share a [`Kernel`].
        #[derive(Debug)]
        pub struct Stream(pub(super) internal::History);

        impl Stream {
            /// A stream at the start of its signal. Only this allocates.
            ///
            /// # Errors
            ///
            /// If the history is too large, or there is no memory for it.
            pub fn new(#parameter) -> Result<Self, Error> {
                let streaming = internal::Streaming { geometry: GEOMETRY, kept: #kept, longest_block: LONGEST_BLOCK };
                internal::History::new(streaming, #new_batch).map(Self)
            }

            /// Computes the outputs of the next block.
            ///
            #lengths
            ///
            /// # Errors
            ///
            /// If the block or a slice has a wrong length, or there is no memory for scratch. Nothing
            /// has been written then, and the stream has not moved on.
            pub fn run(&mut self, kernel: &Kernel, context: &mut Context, args: Args<'_>) -> Result<(), Error> {
                let block = self.0.block(#batch, #length)?;
                let mut args = args.addresses(&block)?;
                #checked
                unsafe {
                    self.0.advance(args[0], &block, |history, sizes| {
                        args[0] = history;
                        kernel.0.run_at(context, &args, sizes)
                    })
                }
            }

            /// [`Stream::run`] with the caller's memory in place of the context's own scratch.
            ///
            /// # Errors
            ///
            /// Also if `scratch` is shorter than [`Scratch::lent_bytes`].
            pub fn run_with_scratch(
                &mut self,
                kernel: &Kernel,
                context: &mut Context,
                scratch: &mut [u8],
                args: Args<'_>,
            ) -> Result<(), Error> {
                #in_place
                unsafe { internal::lend(context, scratch, |context| self.run(kernel, context, args)) }
            }

            /// Returns to the start of a signal.
            pub fn reset(&mut self) {
                self.0.reset();
            }
        }
    }
}
