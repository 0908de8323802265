//! What a kernel's module gains when calls bring their own sizes.

use kernelgen_runtime::internal::{Extent, Geometry};
use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote};

use super::rust::{self, identifier, number};
use crate::problem::{Field, Problem};

/// The sizes among the fields of `Args`, each with its docs.
pub fn fields(problem: &Problem) -> Vec<(&'static str, &'static str)> {
    let all = [
        (problem.dynamic_batch, ("batch", "The number of images or signals.")),
        (problem.dynamic_length, ("length", "The extent of the first spatial axis of `src`.")),
    ];
    all.into_iter().filter_map(|(is_dynamic, field)| is_dynamic.then_some(field)).collect()
}

/// The batch and the length of a call, where `prefix` leads to those that are `dynamic`.
pub fn of_call(problem: &Problem, prefix: &TokenStream) -> [TokenStream; 2] {
    let size = |is_dynamic: bool, name: &str, planned: i64| {
        let (name, planned) = (identifier(name), number(planned));
        if is_dynamic { quote!(#prefix #name) } else { quote!(#planned) }
    };
    [
        size(problem.dynamic_batch, "batch", problem.batch),
        size(problem.dynamic_length, "length", problem.axes[0].input),
    ]
}

/// The side whose shape a field of `Args` has, if that depends on the call.
pub fn side(problem: &Problem, field: &Field) -> Option<&'static str> {
    let is_src = matches!(field.name.as_str(), "src" | "diff_src");
    problem
        .length_axis(field)
        .filter(|_| problem.is_open())
        .map(|_| if is_src { "src" } else { "dst" })
}

/// `GEOMETRY`, and for a `dynamic` kernel `Sizes` and the function that gives them.
pub fn items(problem: &Problem) -> TokenStream {
    if !problem.is_open() {
        return TokenStream::new();
    }
    let Geometry { transposed, stride, overhang, src, dst } = problem.geometry();
    let [stride, overhang] = [stride, overhang].map(Literal::i64_unsuffixed);
    let [src, dst] = [src, dst].map(|Extent { planes, position, element_bytes }| {
        let [planes, position, bytes] = [planes, position, element_bytes].map(number);
        quote!(internal::Extent { planes: #planes, position: #position, element_bytes: #bytes })
    });
    let public = (!fields(problem).is_empty()).then(|| public(problem));
    quote! {
        pub(super) const GEOMETRY: internal::Geometry = internal::Geometry {
            transposed: #transposed,
            stride: #stride,
            overhang: #overhang,
            src: #src,
            dst: #dst,
        };

        #public
    }
}

fn public(problem: &Problem) -> TokenStream {
    let args = problem.args();
    let [(src_rank, src), (dst_rank, dst)] =
        [("src", "input"), ("dst", "output")].map(|(name, length)| {
            let field = args.iter().find(|field| side(problem, field) == Some(name));
            let (field, length) =
                (field.expect("each pass has both"), format_ident!("{length}_length"));
            let extents =
                field.shape.iter().enumerate().map(|(axis, extent)| match number(extent) {
                    _ if axis == 0 && problem.dynamic_batch => quote!(batch),
                    _ if problem.dynamic_length && problem.length_axis(field) == Some(axis) => {
                        quote!(sizes.#length as usize)
                    }
                    extent => quote!(#extent),
                });
            (number(field.shape.len()), quote!([#(#extents),*]))
        });
    let names = fields(problem).into_iter().map(|(name, _)| identifier(name));
    let [batch, length] = of_call(problem, &quote!());
    let shortest = problem.geometry().shortest();
    let errors = rust::docs(&match problem.dynamic_length {
        true => format!(
            "If the call has no output, or a tensor would exceed 2^40 bytes. The shortest length is {shortest}."
        ),
        false => "If the batch is empty, or a tensor would exceed 2^40 bytes.".to_owned(),
    });
    quote! {
        /// The memory of one call. A gradient has the shape of its tensor, and an operand with a
        /// value for each element has that of `dst`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Sizes {
            /// The shape of `src`.
            pub src_shape: [usize; #src_rank],
            /// The number of elements of `src`.
            pub src_len: usize,
            /// The shape of `dst`.
            pub dst_shape: [usize; #dst_rank],
            /// The number of elements of `dst`.
            pub dst_len: usize,
            /// The extent of the first spatial axis of `dst`.
            pub output_length: usize,
            /// Enough scratch for any body. It is [`SCRATCH`] at every size.
            pub scratch: Scratch,
        }

        /// The memory of a call whose [`Args`] have these sizes.
        ///
        /// # Errors
        ///
        #errors
        pub fn sizes(#(#names: usize),*) -> Result<Sizes, Error> {
            let sizes = GEOMETRY.sizes(#batch, #length)?;
            Ok(Sizes {
                src_shape: #src,
                src_len: GEOMETRY.src_len(&sizes),
                dst_shape: #dst,
                dst_len: GEOMETRY.dst_len(&sizes),
                output_length: sizes.output_length as usize,
                scratch: SCRATCH,
            })
        }
    }
}
