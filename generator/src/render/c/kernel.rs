//! The part of a C interface that belongs to one kernel. It calls the kernel's Rust module.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, format_ident, quote};

use super::item::{self, Item, Scope, Type, Variable};
use crate::problem::{Field, Problem, Role};
use crate::render::rust::{identifier, number};
use crate::render::{names, prose, sizes};
use crate::spec::KernelSpec;

/// A field of `Params` or `Args`, with what its constants start with.
struct CField {
    field: Field,
    constant: String,
    /// `src` or `dst`, if it has that one's shape and a call can decide it.
    side: Option<&'static str>,
}

struct CKernel<'a> {
    problem: &'a Problem,
    scope: Scope<'a>,
    /// The path of its Rust module.
    module: TokenStream,
    params: Vec<CField>,
    args: Vec<CField>,
}

/// The expression for `src_len` or `dst_len`, in a call that decides them.
type Lengths = fn(Ident) -> TokenStream;

/// Where a kernel's call and a stream's differ.
struct CallSteps {
    /// Statements that come before any tensor is looked at.
    prepare: TokenStream,
    lengths: Option<Lengths>,
    /// The call of the Rust API.
    call: TokenStream,
}

pub fn items(library: &str, KernelSpec { name, problem, .. }: &KernelSpec) -> Vec<Item> {
    let kernel = CKernel::new(library, name, problem);
    let title = format!("---- {name} ----\n{}", prose::summary(problem));
    // A compiler may read the header in the code page of its system.
    let title = title.replace('×', "x").replace('→', "->");
    let mut items = vec![Item::Text(item::comment(&title))];
    items.extend(kernel.params.iter().chain(&kernel.args).map(|tensor| kernel.constants(tensor)));
    items.extend(kernel.life());
    items.extend(kernel.calls());
    items.extend(kernel.sizes().into_iter().flatten());
    items.extend(kernel.stream().into_iter().flatten());
    items
}

impl<'a> CKernel<'a> {
    fn new(library: &'a str, name: &str, problem: &'a Problem) -> Self {
        let (params, args) = (problem.params(), problem.args());
        let count = params.len();
        let fields = [params, args].concat();
        let names: Vec<&str> = fields.iter().map(|field| field.name.as_str()).collect();
        let constants = names::constant_prefixes(&names);
        let mut params: Vec<CField> = (fields.into_iter().zip(constants))
            .enumerate()
            .map(|(index, (field, constant))| {
                let side = sizes::side(problem, &field).filter(|_| index >= count);
                CField { field, constant, side }
            })
            .collect();
        let (args, name) = (params.split_off(count), identifier(name));
        let scope = Scope { library, prefix: format!("{library}_{name}") };
        Self { problem, scope, module: quote!(super::#name), params, args }
    }

    fn constants(&self, CField { field, constant, side }: &CField) -> Item {
        let extents: Vec<String> = field.shape.iter().map(i64::to_string).collect();
        let name = |suffix| self.scope.name(&format!("{constant}_{suffix}"));
        let (role, axes) = (prose::role(field), prose::axes(self.problem, field));
        let planned = if side.is_some() { " at the planned sizes" } else { "" };
        Item::Constants {
            docs: format!("`{}`{planned}: {axes}. {role}.", field.name),
            values: vec![
                (name("SHAPE"), format!("{{{}}}", extents.join(", "))),
                (name("LEN"), format!("{}u", field.elements())),
            ],
        }
    }

    /// Making, changing and freeing a kernel. C has no empty struct, so there may be no params.
    fn life(&self) -> Vec<Item> {
        let Self { scope, module, params, .. } = self;
        let kernel = scope.own("kernel").mutable();
        let argument =
            (!params.is_empty()).then(|| scope.own("params").constant().called("params"));
        let (count, fields) = (number(params.len()), borrowed(params, None));
        let read = argument.is_some().then(|| {
            quote! {
                let given = *c::shared("params", params)?;
                let mut borrows = c::Borrows::<#count>::default();
            }
        });
        let read = quote!(use #module::*; #read let params = Params { #fields };);

        let mut items = vec![scope.opaque(
            "kernel",
            "The best body for this CPU, with its packed parameters.",
            quote!(#module::Kernel),
        )];
        if argument.is_some() {
            items.push(scope.structure(
                "params",
                "What a kernel packs once and keeps.",
                members(params),
            ));
        }
        items.push(scope.fallible(
            "kernel_new",
            "Makes a kernel, which keeps no pointer of the caller's. After a failure it is null.",
            argument.clone().into_iter().chain([kernel.mutable().called("kernel")]).collect(),
            quote! {
                let make = || {
                    #read
                    Ok(Kernel::new(params)?)
                };
                c::create("kernel", kernel, make)
            },
        ));
        items.extend(argument.map(|argument| {
            scope.fallible(
                "kernel_repack",
                "Replaces the parameters without allocating. No other call may be using the kernel.",
                vec![kernel.called("kernel"), argument],
                quote! {
                    #read
                    Ok(c::exclusive("kernel", kernel)?.repack(params)?)
                },
            )
        }));
        items.push(scope.destructor("kernel"));
        items
    }

    /// The sizes that are `dynamic`.
    fn dynamic(&self) -> Vec<Variable> {
        sizes::fields(self.problem).iter().map(|(name, _)| Type::size().called(name)).collect()
    }

    fn dynamic_names(&self) -> Vec<Ident> {
        self.dynamic().iter().map(|(name, _)| identifier(name)).collect()
    }

    /// A function that takes `receiver`, a kernel, a context and args.
    fn run(&self, suffix: &str, docs: &str, receiver: Option<Variable>, steps: CallSteps) -> Item {
        let (Self { scope, module, args, .. }, CallSteps { prepare, lengths, call }) =
            (self, steps);
        let (count, fields) = (number(args.len() + 1), borrowed(args, lengths));
        let dynamic = self.dynamic_names();
        let parameters = receiver.into_iter().chain([
            scope.own("kernel").constant().called("kernel"),
            scope.shared("context").mutable().called("context"),
            scope.own("args").constant().called("args"),
        ]);
        let body = quote! {
            use #module::*;
            let kernel = c::shared("kernel", kernel)?;
            let context = c::exclusive("context", context)?;
            let given = *c::shared("args", args)?;
            #prepare
            context.call(|context, borrows: &mut c::Borrows<#count>| {
                let args = Args { #(#dynamic: given.#dynamic,)* #fields };
                Ok(#call?)
            })
        };
        scope.fallible(suffix, docs, parameters.collect(), body)
    }

    fn calls(&self) -> Vec<Item> {
        let Self { scope, module, args, .. } = self;
        let kernel = || scope.own("kernel").constant().called("kernel");
        let dynamic = self.dynamic_names();
        let mut steps =
            CallSteps { prepare: quote!(), lengths: None, call: quote!(kernel.run(context, args)) };
        if !dynamic.is_empty() {
            steps.prepare = quote!(let sizes = sizes(#(given.#dynamic),*)?;);
            steps.lengths = Some(|method| quote!(sizes.#method));
        }
        vec![
            scope.structure(
                "args",
                "The tensors of one call. No output may overlap another tensor.",
                [self.dynamic(), members(args)].concat(),
            ),
            self.run("kernel_run", "Computes the outputs among `args`.", None, steps),
            scope.fallible(
                "kernel_scratch",
                "Gives the scratch that any call needs.",
                vec![kernel(), scope.shared("scratch").mutable().called("scratch")],
                quote!(c::give("scratch", scratch, c::shared("kernel", kernel)?.scratch())),
            ),
            scope.function(
                "kernel_isa",
                "The instruction set of the body that runs, such as \"avx2\". Null gives null.",
                vec![kernel()],
                Some(Type::string()),
                item::promised(
                    quote!(c::isa_name(unsafe { kernel.as_ref() }.map(#module::Kernel::isa))),
                ),
            ),
        ]
    }

    fn sizes(&self) -> Option<[Item; 2]> {
        let Self { scope, module, args, .. } = self;
        let dynamic = Some(self.dynamic_names()).filter(|names| !names.is_empty())?;
        let shape = |side| {
            let tensor = args.iter().find(|tensor| tensor.side == Some(side));
            Type::shape(tensor.expect("each pass has both").field.shape.len())
        };
        let members = vec![
            shape("src").called("src_shape"),
            Type::size().called("src_len"),
            shape("dst").called("dst_shape"),
            Type::size().called("dst_len"),
            Type::size().called("output_length"),
        ];
        let names: Vec<Ident> = members.iter().map(|(name, _)| identifier(name)).collect();
        let structure = identifier(&scope.name("sizes"));
        Some([
            scope.structure(
                "sizes",
                "The tensors' sizes in one call. A gradient has those of its tensor, and an operand \
                 with a value for each element has those of `dst`.",
                members,
            ),
            scope.fallible(
                "sizes_for",
                "Gives the sizes of a call, or fails as that call would.",
                [self.dynamic(), vec![scope.own("sizes").mutable().called("sizes")]].concat(),
                quote! {
                    let #module::Sizes { #(#names,)* .. } = #module::sizes(#(#dynamic),*)?;
                    c::give("sizes", sizes, #structure { #(#names),* })
                },
            ),
        ])
    }

    fn stream(&self) -> Option<[Item; 6]> {
        let Self { problem, scope, module, .. } = self;
        let longest = problem.stream()?.longest_block;
        let stream = || scope.own("stream").mutable();
        let batch = problem.dynamic_batch.then(|| Type::size().called("batch"));
        let new = match batch {
            Some(_) => quote!(|| Ok(#module::Stream::new(batch)?)),
            None => quote!(|| Ok(#module::Stream::new()?)),
        };
        let [images, mut length] = sizes::of_call(problem, &quote!(given.));
        if !problem.dynamic_length {
            length = quote!(stream.0.length(c::elements("src", given.src_len)?)?);
        }
        let steps = CallSteps {
            prepare: quote! {
                let stream = c::exclusive("stream", stream)?;
                let length = #length;
                let block = stream.0.block(#images, length)?;
            },
            lengths: Some(|method| quote!(GEOMETRY.#method(&block))),
            call: quote!(stream.run(kernel, context, args)),
        };
        Some([
            Item::Constants {
                docs: "The most positions of `src` in a block of a stream.".to_owned(),
                values: vec![(scope.name("LONGEST_BLOCK"), format!("{longest}u"))],
            },
            scope.opaque(
                "stream",
                "The past of a signal that arrives in blocks. Many streams may share a kernel.",
                quote!(#module::Stream),
            ),
            scope.fallible(
                "stream_new",
                "Makes a stream at the start of its signal. After a failure it is null.",
                batch.into_iter().chain([stream().mutable().called("stream")]).collect(),
                quote!(c::create("stream", stream, #new)),
            ),
            self.run(
                "stream_run",
                "Computes the outputs of the next block, whose tensors are laid out as if it were \
                 the whole signal. After a refusal the stream has not moved on.",
                Some(stream().called("stream")),
                steps,
            ),
            scope.fallible(
                "stream_reset",
                "Returns to the start of a signal.",
                vec![stream().called("stream")],
                quote! {
                    c::exclusive("stream", stream)?.reset();
                    Ok(())
                },
            ),
            scope.destructor("stream"),
        ])
    }
}

fn members(tensors: &[CField]) -> Vec<Variable> {
    let members = tensors.iter().flat_map(|CField { field, .. }| {
        let element = Type::element(field.dtype);
        let data = if field.role == Role::Input { element.constant() } else { element.mutable() };
        [(format!("{}_data", field.name), data), (format!("{}_len", field.name), Type::size())]
    });
    members.collect()
}

/// The fields of a Rust struct expression, taken from the C struct `given` through `borrows`.
fn borrowed(tensors: &[CField], lengths: Option<Lengths>) -> TokenStream {
    let fields = tensors.iter().map(|CField { field, constant, side }| {
        let (text, name) = (&field.name, identifier(&field.name));
        let (data, length) = (format_ident!("{text}_data"), format_ident!("{text}_len"));
        let access = if field.role == Role::Input { quote!(input) } else { quote!(output) };
        let expected = match side.zip(lengths) {
            Some((side, lengths)) => lengths(format_ident!("{side}_len")),
            None => format_ident!("{constant}_LEN").into_token_stream(),
        };
        quote!(#name: borrows.#access(#text, given.#data, given.#length, #expected)?)
    });
    quote!(#(#fields),*)
}
