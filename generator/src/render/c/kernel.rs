//! The part of a C interface that belongs to one kernel or chain. It calls the Rust module.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use super::item::{self, Item, Scope, Type, Variable};
use crate::problem::{Chain, Problem, Role};
use crate::render::fields::{self, ModuleField};
use crate::render::rust::{identifier, number};
use crate::render::{prose, sizes};
use crate::spec::ModuleSpec;

struct CKernel<'a> {
    chain: &'a Chain,
    /// The first link, whose `dynamic` sizes all have.
    problem: &'a Problem,
    scope: Scope<'a>,
    /// The path of its Rust module.
    module: TokenStream,
    params: Vec<ModuleField<'a>>,
    args: Vec<ModuleField<'a>>,
}

/// The expression for a tensor's elements, in a call that decides them.
type Lengths = fn(&ModuleField) -> Option<TokenStream>;

/// Where a kernel's call and a stream's differ.
struct CallSteps {
    /// Statements that come before any tensor is looked at.
    prepare: TokenStream,
    lengths: Option<Lengths>,
    /// The call of the Rust API.
    call: TokenStream,
}

pub fn items(library: &str, ModuleSpec { name, chain, .. }: &ModuleSpec) -> Vec<Item> {
    let kernel = CKernel::new(library, name, chain);
    let title = format!("---- {name} ----\n{}", prose::headline(chain));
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
    fn new(library: &'a str, name: &str, chain: &'a Chain) -> Self {
        let ([params, args], name) = (fields::of(chain), identifier(name));
        let scope = Scope { library, prefix: format!("{library}_{name}") };
        Self { chain, problem: chain.first(), scope, module: quote!(super::#name), params, args }
    }

    fn constants(&self, ModuleField { field, problem, constant, side }: &ModuleField) -> Item {
        let extents: Vec<String> = field.shape.iter().map(i64::to_string).collect();
        let name = |suffix| self.scope.name(&format!("{constant}_{suffix}"));
        let (role, axes) = (prose::role(field), prose::axes(problem, field));
        let planned = if side.is_some() { " at the planned sizes" } else { "" };
        Item::Constants {
            docs: format!("`{}`{planned}: {axes}. {role}.", field.name),
            values: vec![
                (name("SHAPE"), format!("{{{}}}", extents.join(", "))),
                (name("LEN"), format!("{}u", field.elements())),
            ],
        }
    }

    /// The members of its params, and the fields of the Rust struct that is made of them. A chain
    /// has the params of each kernel that has any.
    fn params(&self) -> (Vec<Variable>, TokenStream) {
        if self.chain.as_kernel().is_some() {
            return (members(&self.params), borrowed(&self.params, None, None));
        }
        let kernels = self.chain.kernels().filter_map(|link| {
            let (name, own) = (link.name.as_ref()?, Chain::from(&link.problem));
            let (member, module) = (format_ident!("{name}_params"), identifier(name));
            let [params, _] = fields::of(&own);
            let fields = borrowed(&params, Some(name), None);
            let declared = self.scope.shared(&member.to_string()).called(&member.to_string());
            let declared = (!params.is_empty()).then_some(declared);
            Some((declared, quote!(#module: super::#module::Params { #fields },)))
        });
        let (members, fields): (Vec<_>, _) = kernels.unzip();
        (members.into_iter().flatten().collect(), fields)
    }

    /// Making, changing and freeing a kernel. C has no empty struct, so there may be no params.
    fn life(&self) -> Vec<Item> {
        let (Self { scope, module, .. }, (params, fields)) = (self, self.params());
        let kernel = scope.own("kernel").mutable();
        let argument =
            (!params.is_empty()).then(|| scope.own("params").constant().called("params"));
        let count = number(self.chain.params().len());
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
            items.push(scope.structure("params", "What a kernel packs once and keeps.", params));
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
        let (count, fields) = (number(args.len() + 1), borrowed(args, None, lengths));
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
            steps.lengths = Some(|arg| arg.member("len").map(|member| quote!(sizes.#member)));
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
            scope.isa("kernel", quote!(#module::Kernel)),
        ]
    }

    fn sizes(&self) -> Option<[Item; 2]> {
        let Self { scope, module, args, .. } = self;
        let dynamic = Some(self.dynamic_names()).filter(|names| !names.is_empty())?;
        let of_tensor = |arg: &&ModuleField| {
            let name = |suffix| arg.member(suffix).expect("a call decides its shape").to_string();
            [
                Type::shape(arg.field.shape.len()).called(&name("shape")),
                Type::size().called(&name("len")),
            ]
        };
        let mut members = Vec::from_iter(sizes::shaped(args).iter().flat_map(of_tensor));
        members.push(Type::size().called("output_length"));
        let names: Vec<Ident> = members.iter().map(|(name, _)| identifier(name)).collect();
        let structure = identifier(&scope.name("sizes"));
        Some([
            scope.structure(
                "sizes",
                "The tensors' sizes in one call. A gradient has those of its tensor, and an operand \
                 with a value for each element has those of `dst` unless it is listed.",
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
            lengths: Some(|arg| Some(arg.side?.len(&quote!(&block)))),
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
            scope.stream_reset(),
            scope.destructor("stream"),
        ])
    }
}

fn members(tensors: &[ModuleField]) -> Vec<Variable> {
    let members = tensors.iter().flat_map(|ModuleField { field, .. }| {
        let element = Type::element(field.dtype);
        let data = if field.role == Role::Input { element.constant() } else { element.mutable() };
        [(format!("{}_data", field.name), data), (format!("{}_len", field.name), Type::size())]
    });
    members.collect()
}

/// The fields of a Rust struct expression, taken from the C struct `given` through `borrows`.
/// In a chain's params, they are those of a `kernel`.
fn borrowed(
    tensors: &[ModuleField],
    kernel: Option<&str>,
    lengths: Option<Lengths>,
) -> TokenStream {
    let member = kernel.map(|kernel| format_ident!("{kernel}_params")).into_iter();
    let given = quote!(given #(.#member)*);
    let fields = tensors.iter().map(|tensor @ ModuleField { field, constant, .. }| {
        let ((text, path), name) = (tensor.within(kernel), identifier(&field.name));
        let (data, length) = (format_ident!("{name}_data"), format_ident!("{name}_len"));
        let access = if field.role == Role::Input { quote!(input) } else { quote!(output) };
        let constant = format_ident!("{constant}_LEN");
        let expected = lengths.and_then(|of| of(tensor)).unwrap_or(quote!(#path #constant));
        quote!(#name: borrows.#access(#text, #given.#data, #given.#length, #expected)?)
    });
    quote!(#(#fields),*)
}
