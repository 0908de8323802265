//! What a module gains when calls bring their own sizes.

use proc_macro2::TokenStream;
use quote::quote;

use super::fields::{ModuleField, Side};
use super::rust::{self, identifier, number};
use super::schedule;
use crate::problem::{Chain, Problem};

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

/// `GEOMETRY`, and for a `dynamic` module `Sizes` and the function that gives them.
pub fn items(chain: &Chain, args: &[ModuleField]) -> TokenStream {
    let links = chain.geometries();
    let links = links.iter().map(schedule::geometry);
    let geometry = match chain.as_kernel() {
        Some(problem) if !problem.is_open() => return TokenStream::new(),
        Some(_) => quote!(internal::Geometry = #(#links)*),
        None => quote!(internal::Geometries = internal::Geometries(&[#(#links),*])),
    };
    let public = (!fields(chain.first()).is_empty()).then(|| public(chain, args));
    quote! {
        pub(super) const GEOMETRY: #geometry;

        #public
    }
}

/// The fields whose shapes are in `Sizes`: `src`, `dst`, and each operand of an earlier link.
pub fn shaped<'a>(args: &'a [ModuleField<'a>]) -> Vec<&'a ModuleField<'a>> {
    let end = |side| args.iter().find(|arg| arg.side == Some(side)).expect("each pass has both");
    let operands = args.iter().filter(|arg| matches!(arg.side, Some(Side::Link(_))));
    [end(Side::Src), end(Side::Dst)].into_iter().chain(operands).collect()
}

fn public(chain: &Chain, args: &[ModuleField]) -> TokenStream {
    let problem = chain.first();
    let members = shaped(args).into_iter().map(|arg| {
        let (field, side) = (&arg.field, arg.side.expect("a call decides its shape"));
        let (name, length) = match side {
            Side::Src => ("src", quote!(sizes.input_length as usize)),
            Side::Dst => ("dst", quote!(sizes.output_length as usize)),
            Side::Link(link) => {
                let link = number(link);
                (&*field.name, quote!(GEOMETRY.link_length(#link, &sizes)))
            }
        };
        let extents = field.shape.iter().enumerate().map(|(axis, extent)| match number(extent) {
            _ if axis == 0 && problem.dynamic_batch => quote!(batch),
            _ if problem.dynamic_length && arg.problem.length_axis(field) == Some(axis) => {
                length.clone()
            }
            extent => quote!(#extent),
        });
        let (shape, len, rank) =
            (arg.member("shape"), arg.member("len"), number(field.shape.len()));
        let shape_docs = rust::docs(&format!("The shape of `{name}`."));
        let len_docs = rust::docs(&format!("The number of elements of `{name}`."));
        let elements = side.len(&quote!(&sizes));
        (
            quote!(#shape_docs pub #shape: [usize; #rank], #len_docs pub #len: usize,),
            quote!(#shape: [#(#extents),*], #len: #elements,),
        )
    });
    let (declarations, values): (Vec<_>, Vec<_>) = members.unzip();
    let allowance = shaped(args)[2..]
        .iter()
        .find_map(|arg| rust::allow_name(&format!("{}_len", arg.field.name)));
    let names = fields(problem).into_iter().map(|(name, _)| identifier(name));
    let [batch, length] = of_call(problem, &quote!());
    let shortest = chain.shortest();
    let errors = rust::docs(&match problem.dynamic_length {
        true => format!(
            "If the call has no output, or a tensor would exceed 2^40 bytes. The shortest length is {shortest}."
        ),
        false => "If the batch is empty, or a tensor would exceed 2^40 bytes.".to_owned(),
    });
    quote! {
        /// The memory of one call. A gradient has the shape of its tensor, and an operand with a
        /// value for each element has that of `dst` unless it is listed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        #allowance
        pub struct Sizes {
            #(#declarations)*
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
                #(#values)*
                output_length: sizes.output_length as usize,
                scratch: SCRATCH,
            })
        }
    }
}
