//! The module of one kernel or chain: its constants, `Params`, `Args` and `Kernel`.

use std::ops::RangeInclusive;

use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};

use super::body::BodyFiles;
use super::fields::{self, ModuleField};
use super::rust::{self, identifier, number};
use super::{choice, prose, sizes, stream};
use crate::problem::{Chain, Field, Role};
use crate::zero_points;

/// The text of the module's `mod.rs`. `names_isa` says that the spec chose the instruction sets.
pub fn module(chain: &Chain, bodies: &[BodyFiles], names_isa: bool) -> String {
    let ([params, args], first) = (fields::of(chain), chain.first());
    let docs = rust::inner_docs(&prose::introduction(chain));
    let isas = Vec::from_iter(bodies.iter().map(|body| body.isa));
    let modules = choice::modules(&isas, names_isa);
    let constants = params.iter().chain(&args).map(ModuleField::constants);
    let tables = choice::tables(&isas, names_isa, &quote!(runtime::internal::Code));
    let scratch = scratch(bodies);
    let (kernel, sizes, stream) = (kernel(chain), sizes::items(chain, &args), stream::items(first));
    let params = match chain.as_kernel() {
        Some(_) => structure("Params", &params, &[]),
        None => nested_params(chain),
    };
    let args = structure("Args", &args, &sizes::fields(first));
    rust::format(quote! {
        #docs

        #modules

        use super::runtime::{self, Context, Error, Isa, Scratch, internal};

        #(#constants)*
        #scratch
        #tables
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

fn scratch(bodies: &[BodyFiles]) -> TokenStream {
    let schedules = || bodies.iter().flat_map(|body| &body.schedules);
    let shared = schedules().map(|it| it.shared_bytes).max();
    let local = schedules().map(|it| it.local_bytes.saturating_add(it.kept_bytes)).max();
    let [shared, local] = [shared, local].map(|bytes| number(bytes.unwrap_or(0)));
    quote! {
        /// Enough scratch for any body, to give to [`Context::reserve`].
        pub const SCRATCH: Scratch = Scratch::new(#shared, #local);
    }
}

impl ModuleField<'_> {
    fn shape(&self) -> Ident {
        format_ident!("{}_SHAPE", self.constant)
    }

    fn length(&self) -> Ident {
        format_ident!("{}_LEN", self.constant)
    }

    /// The values that a zero point may take.
    fn valid(&self) -> Option<RangeInclusive<i32>> {
        zero_points::range(self.problem, &self.field)
    }

    fn constants(&self) -> TokenStream {
        let (Self { field, problem, .. }, shape, length) = (self, self.shape(), self.length());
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
        let field = &self.field;
        let valid =
            self.valid().map(|valid| format!(", from {} to {}", valid.start(), valid.end()));
        let (role, valid) = (prose::role(field), valid.unwrap_or_default());
        let shape = match self.member("shape").filter(|_| is_dynamic) {
            Some(member) => format!("Sizes::{member}"),
            None => self.shape().to_string(),
        };
        let docs = rust::docs(&format!("{role}; of shape [`{shape}`]{valid}."));
        let name = identifier(&field.name);
        let mutability = (field.role != Role::Input).then(|| quote!(mut));
        let element = fields::element(field.dtype);
        quote!(#docs pub #name: &'a #mutability [#element])
    }

    /// An expression that checks the slice and gives the address. In a chain's `Params`, the field
    /// is that of a `kernel`.
    fn address(&self, kernel: Option<&str>) -> TokenStream {
        let (field, (text, module)) = (&self.field, self.within(kernel));
        let (name, length, owner) =
            (identifier(&field.name), self.length(), kernel.map(identifier).into_iter());
        let (name, length) = (quote!(#(#owner.)* #name), quote!(#module #length));
        if let Some(valid) = self.valid() {
            let [least, greatest] = [*valid.start(), *valid.end()].map(Literal::i32_unsuffixed);
            return quote!(internal::zero_points(#text, self.#name, #length, #least..=#greatest)?);
        }
        if field.is_divisor() {
            return quote!(internal::divisors(#text, self.#name, #length)?);
        }
        let access = if field.role == Role::Input { quote!(input) } else { quote!(output) };
        let length = self.side.map_or(quote!(#length), |side| side.len(&quote!(sizes)));
        quote!(internal::#access(#text, self.#name, #length)?)
    }
}

/// `Params` or `Args`, after its docs. `sizes` are the fields before the tensors, with their docs.
fn structure(name: &str, tensors: &[ModuleField], sizes: &[(&str, &str)]) -> TokenStream {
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
    let (count, addresses) = (number(tensors.len()), tensors.iter().map(|it| it.address(None)));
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

/// The `Params` of a chain, which has those of each kernel.
fn nested_params(chain: &Chain) -> TokenStream {
    let names = || chain.kernels().flat_map(|link| link.name.as_deref());
    let docs = names().map(|name| rust::docs(&format!("The parameters of `{name}`.")));
    let (allowance, count) = (names().find_map(rust::allow_name), number(chain.params().len()));
    let addresses = chain.kernels().flat_map(|link| {
        let own = Chain::from(&link.problem);
        let [params, _] = fields::of(&own);
        Vec::from_iter(params.iter().map(|field| field.address(link.name.as_deref())))
    });
    let names = Vec::from_iter(names().map(identifier));
    let borrows =
        chain.kernels().map(|link| (!link.problem.params().is_empty()).then(|| quote!(<'a>)));
    let (declared, elided) =
        (!chain.params().is_empty()).then(|| (quote!(<'a>), quote!(<'_>))).unzip();
    quote! {
        #allowance
        pub struct Params #declared { #(#docs pub #names: super::#names::Params #borrows),* }

        impl Params #elided {
            fn addresses(self) -> Result<[*mut u8; #count], Error> {
                Ok([#(#addresses),*])
            }
        }
    }
}

fn kernel(chain: &Chain) -> TokenStream {
    let (problem, params) = (chain.first(), chain.params());
    let range = (params.iter().any(|field| zero_points::in_chain(chain, field).is_some()))
        .then(|| rust::docs("Also if a zero point is outside the type of its tensor."));
    let divisor = (params.iter().any(Field::is_divisor))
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
    let lengths = problem.is_open().then(|| quote!(&sizes));
    let run = match problem.is_open() || chain.as_kernel().is_none() {
        true => quote! {
            let sizes = GEOMETRY.sizes(#batch, #length)?;
            let args = args.addresses(#lengths)?;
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
