//! The module of one kernel: its constants, `Params`, `Args` and `Kernel`.

use std::ops::RangeInclusive;

use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};

use super::body::BodyFiles;
use super::rust::{self, identifier, number};
use super::{names, prose, sizes, stream};
use crate::backend::{self, Architecture};
use crate::problem::{DType, Field, Isa, Problem, Role};
use crate::zero_points;

/// A field of `Params` or `Args`, with the names of its constants.
struct RustField<'a> {
    field: &'a Field,
    shape: Ident,
    length: Ident,
    /// The values that a zero point may take.
    valid: Option<RangeInclusive<i32>>,
    /// `src` or `dst`, if it has that one's shape and a call decides it.
    side: Option<&'static str>,
}

/// The text of the kernel's `mod.rs`. `names_isa` says that the spec chose the instruction sets.
pub fn module(problem: &Problem, bodies: &[BodyFiles], names_isa: bool) -> String {
    let (params, args) = (problem.params(), problem.args());
    let fields: Vec<&Field> = params.iter().chain(&args).collect();
    let names: Vec<&str> = fields.iter().map(|field| field.name.as_str()).collect();
    let tensors: Vec<RustField> = (fields.iter().zip(names::constant_prefixes(&names)))
        .map(|(field, prefix)| RustField {
            field,
            shape: format_ident!("{prefix}_SHAPE"),
            length: format_ident!("{prefix}_LEN"),
            valid: zero_points::range(problem, field),
            side: sizes::side(problem, field).filter(|_| args.contains(field)),
        })
        .collect();
    let (params, args) = tensors.split_at(params.len());

    let docs = format!("{}\n\n{}", prose::summary(problem), prose::table(problem));
    let docs = rust::inner_docs(&docs);
    let modules = bodies.iter().map(|body| {
        let (condition, name) = (condition(body.isa, names_isa), identifier(body.isa.name()));
        quote!(#condition mod #name;)
    });
    let constants = tensors.iter().map(|tensor| tensor.constants(problem));
    let bodies = body_constants(bodies, names_isa);
    let (kernel, sizes, stream) =
        (kernel(problem, params), sizes::items(problem), stream::items(problem));
    let (params, args) =
        (structure("Params", params, &[]), structure("Args", args, &sizes::fields(problem)));
    rust::format(quote! {
        #docs

        #(#modules)*

        use super::runtime::{self, Context, Error, Isa, Scratch, internal};

        #(#constants)*
        #bodies
        #sizes

        /// What a [`Kernel`] packs once and keeps.
        #[derive(Clone, Copy, Debug)]
        #params

        /// The tensors of one call.
        #[derive(Debug)]
        #args

        #kernel
        #stream
    })
}

/// The `cfg` predicate of the targets that get a body, unless all do. Machine code reads pointers of
/// 64 bits. A soft-float target, such as an operating system's kernel, may not save vector
/// registers, so it gets none unless asked.
pub fn targets(isa: Isa, names_isa: bool) -> Option<TokenStream> {
    let Architecture { name, vector_feature, .. } = backend::architecture(isa)?;
    let vectors = (!names_isa).then(|| quote!(, target_feature = #vector_feature));
    Some(quote!(all(target_arch = #name, target_pointer_width = "64" #vectors)))
}

fn condition(isa: Isa, names_isa: bool) -> Option<TokenStream> {
    targets(isa, names_isa).map(|targets| quote!(#[cfg(#targets)]))
}

fn body_constants(bodies: &[BodyFiles], names_isa: bool) -> TokenStream {
    let conditions: Vec<_> = bodies.iter().map(|body| condition(body.isa, names_isa)).collect();
    let variants = bodies.iter().map(|body| identifier(&format!("{:?}", body.isa)));
    let modules = bodies.iter().map(|body| identifier(body.isa.name()));
    let most = |bytes: fn(&BodyFiles) -> usize| number(bodies.iter().map(bytes).max().unwrap_or(0));
    let shared = most(|body| body.schedule.shared_bytes);
    let local = most(|body| body.schedule.local_bytes);
    quote! {
        /// Enough scratch for any body, to give to [`Context::reserve`].
        pub const SCRATCH: Scratch = Scratch::new(#shared, #local);

        /// The instruction sets of the bodies for this target, the most preferred first.
        pub const ISAS: &[Isa] = &[#(#conditions Isa::#variants),*];

        static BODIES: &[&runtime::internal::Code] = &[#(#conditions &#modules::CODE),*];
    }
}

impl RustField<'_> {
    fn constants(&self, problem: &Problem) -> TokenStream {
        let Self { field, shape, length, .. } = self;
        let name = &field.name;
        let is_dynamic = self.side.is_some() && !sizes::fields(problem).is_empty();
        let planned = if is_dynamic { " at the planned sizes" } else { "" };
        let shape_docs =
            format!("The shape of `{name}`{planned}: {}.", prose::axes(problem, field));
        let shape_docs = rust::docs(&shape_docs);
        let length_docs = rust::docs(&format!("The number of elements of `{name}`{planned}."));
        let (rank, extents) = (number(field.shape.len()), field.shape.iter().map(number));
        let elements = number(field.elements());
        quote! {
            #shape_docs
            pub const #shape: [usize; #rank] = [#(#extents),*];
            #length_docs
            pub const #length: usize = #elements;
        }
    }

    fn declaration(&self, is_dynamic: bool) -> TokenStream {
        let Self { field, shape, .. } = self;
        let valid =
            self.valid.as_ref().map(|valid| format!(", from {} to {}", valid.start(), valid.end()));
        let (role, valid) = (prose::role(field), valid.unwrap_or_default());
        let shape = match self.side.filter(|_| is_dynamic) {
            Some(side) => format!("Sizes::{side}_shape"),
            None => shape.to_string(),
        };
        let docs = rust::docs(&format!("{role}; of shape [`{shape}`]{valid}."));
        let name = identifier(&field.name);
        let mutability = (field.role != Role::Input).then(|| quote!(mut));
        let element = match field.dtype {
            DType::F32 => quote!(f32),
            DType::Bf16 => quote!(runtime::bf16),
            DType::F16 => quote!(runtime::f16),
            DType::U8 => quote!(u8),
            DType::I8 => quote!(i8),
            DType::I32 => quote!(i32),
        };
        quote!(#docs pub #name: &'a #mutability [#element])
    }

    /// An expression that checks the slice and gives the address.
    fn address(&self) -> TokenStream {
        let Self { field, length, .. } = self;
        let (text, name) = (&field.name, identifier(&field.name));
        if let Some(valid) = &self.valid {
            let [least, greatest] = [*valid.start(), *valid.end()].map(Literal::i32_unsuffixed);
            return quote!(internal::zero_points(#text, self.#name, #length, #least..=#greatest)?);
        }
        if field.is_divisor() {
            return quote!(internal::divisors(#text, self.#name, #length)?);
        }
        let access = if field.role == Role::Input { quote!(input) } else { quote!(output) };
        let length = self.side.map_or(quote!(#length), |side| {
            let method = format_ident!("{side}_len");
            quote!(GEOMETRY.#method(sizes))
        });
        quote!(internal::#access(#text, self.#name, #length)?)
    }
}

/// `Params` or `Args`, after its docs. `sizes` are the fields before the tensors, with their docs.
fn structure(name: &str, tensors: &[RustField], sizes: &[(&str, &str)]) -> TokenStream {
    let name = identifier(name);
    let (declared, elided) = (!tensors.is_empty()).then(|| (quote!(<'a>), quote!(<'_>))).unzip();
    let allowance = tensors.iter().find_map(|tensor| rust::allow_name(&tensor.field.name));
    let fields = sizes.iter().map(|(name, docs)| {
        let (name, docs) = (identifier(name), rust::docs(docs));
        quote!(#docs pub #name: usize)
    });
    let fields = fields.chain(tensors.iter().map(|tensor| tensor.declaration(!sizes.is_empty())));
    let sizes =
        tensors.iter().any(|tensor| tensor.side.is_some()).then(|| quote!(sizes: &internal::Sizes));
    let (count, addresses) = (number(tensors.len()), tensors.iter().map(RustField::address));
    quote! {
        #allowance
        pub struct #name #declared { #(#fields),* }

        impl #name #elided {
            fn addresses(self, #sizes) -> Result<[*mut u8; #count], Error> {
                Ok([#(#addresses),*])
            }
        }
    }
}

fn kernel(problem: &Problem, params: &[RustField]) -> TokenStream {
    let range = params
        .iter()
        .any(|tensor| tensor.valid.is_some())
        .then(|| rust::docs("Also if a zero point is outside the type of its tensor."));
    let divisor = params
        .iter()
        .any(|tensor| tensor.field.is_divisor())
        .then(|| rust::docs("Also if `dst_scale` is zero, too small to divide by, or not finite."));
    let params = if params.is_empty() { quote!(Params) } else { quote!(Params<'_>) };
    let paired = rust::comment(
        "SAFETY: `BODIES` follows `ISAS`, and the slices have the lengths that the bodies expect.",
    );
    let checked = rust::comment(
        "SAFETY: the slices have the lengths that the body expects, and are still borrowed.",
    );
    let in_place = rust::comment("SAFETY: `run` leaves the context where it is.");
    let [batch, length] = sizes::of_call(problem, &quote!(args.));
    let run = match problem.is_open() {
        true => quote! {
            let sizes = GEOMETRY.sizes(#batch, #length)?;
            let args = args.addresses(&sizes)?;
            #checked
            unsafe { self.0.run_at(context, &args, &sizes) }
        },
        false => quote! {
            let args = args.addresses()?;
            #checked
            unsafe { self.0.run(context, &args) }
        },
    };
    let refused =
        (!sizes::fields(problem).is_empty()).then(|| rust::docs("Also where [`sizes`] fails."));
    quote! {
        /// The best body for this CPU, with its packed parameters. Threads may share it.
        #[derive(Debug)]
        pub struct Kernel(internal::Compiled);

        impl Kernel {
            /// Picks a body and packs `params` for it.
            ///
            /// # Errors
            ///
            /// If a slice has the wrong length, this CPU can run none of [`ISAS`], or memory runs out.
            #range
            #divisor
            pub fn new(params: #params) -> Result<Self, Error> {
                let params = params.addresses()?;
                #paired
                let compiled = unsafe { internal::Compiled::new(ISAS, BODIES, &params) }?;
                Ok(Self(compiled))
            }

            /// Computes the outputs among `args`.
            ///
            /// # Errors
            ///
            /// If a slice has the wrong length, or there is no memory for scratch. Nothing has been
            /// written then.
            #refused
            pub fn run(&self, context: &mut Context, args: Args<'_>) -> Result<(), Error> {
                #run
            }

            /// [`Kernel::run`] with the caller's memory in place of the context's own scratch.
            ///
            /// # Errors
            ///
            /// If a slice has the wrong length, or `scratch` is shorter than [`Scratch::lent_bytes`].
            /// Nothing has been written then.
            pub fn run_with_scratch(
                &self,
                context: &mut Context,
                scratch: &mut [u8],
                args: Args<'_>,
            ) -> Result<(), Error> {
                #in_place
                unsafe { internal::lend(context, scratch, |context| self.run(context, args)) }
            }

            /// Replaces the parameters in place, without allocating.
            ///
            /// # Errors
            ///
            /// If a slice has the wrong length. The old parameters stay then.
            #range
            #divisor
            pub fn repack(&mut self, params: #params) -> Result<(), Error> {
                let params = params.addresses()?;
                #checked
                unsafe { self.0.repack(&params) };
                Ok(())
            }

            /// The instruction set of the body that runs.
            #[must_use]
            pub fn isa(&self) -> Isa {
                self.0.isa()
            }

            /// The scratch that this body needs, which is at most [`SCRATCH`].
            #[must_use]
            pub fn scratch(&self) -> Scratch {
                self.0.scratch()
            }
        }
    }
}
