//! The part of a C interface that belongs to one kernel. It calls the kernel's public Rust API.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::item::{self, Item, Scope, Type};
use crate::problem::{Field, Problem, Role};
use crate::render::rust::{identifier, number};
use crate::render::{names, prose};

/// A field of `Params` or `Args`, with what its constants start with.
struct Tensor {
    field: Field,
    constant: String,
}

struct Kernel<'a> {
    problem: &'a Problem,
    scope: Scope<'a>,
    /// The path of its Rust module.
    module: TokenStream,
    params: Vec<Tensor>,
    args: Vec<Tensor>,
}

pub fn items(library: &str, problem: &Problem) -> Vec<Item> {
    let kernel = Kernel::new(library, problem);
    let title = format!("---- {} ----\n{}", problem.name, prose::summary(problem));
    // A compiler may read the header in the code page of its system.
    let title = title.replace('×', "x").replace('→', "->");
    let mut items = vec![Item::Text(item::comment(&title))];
    items.extend(kernel.params.iter().chain(&kernel.args).map(|tensor| kernel.constants(tensor)));
    items.extend(kernel.life());
    items.extend(kernel.calls());
    items
}

impl<'a> Kernel<'a> {
    fn new(library: &'a str, problem: &'a Problem) -> Self {
        let (params, args) = (problem.params(), problem.args());
        let count = params.len();
        let fields = [params, args].concat();
        let names: Vec<&str> = fields.iter().map(|field| field.name.as_str()).collect();
        let constants = names::constant_prefixes(&names);
        let mut params: Vec<Tensor> = (fields.into_iter().zip(constants))
            .map(|(field, constant)| Tensor { field, constant })
            .collect();
        let (args, name) = (params.split_off(count), identifier(&problem.name));
        let scope = Scope { library, prefix: format!("{library}_{name}") };
        Self { problem, scope, module: quote!(super::#name), params, args }
    }

    fn constants(&self, Tensor { field, constant }: &Tensor) -> Item {
        let extents: Vec<String> = field.shape.iter().map(i64::to_string).collect();
        let name = |suffix| self.scope.name(&format!("{constant}_{suffix}"));
        let (role, axes) = (prose::role(field), prose::axes(self.problem, field));
        Item::Constants {
            docs: format!("`{}`: {axes}. {role}.", field.name),
            values: vec![
                (name("SHAPE"), format!("{{{}}}", extents.join(", "))),
                (name("LEN"), format!("{}u", field.elements())),
            ],
        }
    }

    fn structure(&self, suffix: &str, docs: &str, tensors: &[Tensor]) -> Item {
        let members = tensors.iter().flat_map(|Tensor { field, .. }| {
            let element = Type::element(field.dtype);
            let data =
                if field.role == Role::Input { element.constant() } else { element.mutable() };
            [(format!("{}_data", field.name), data), (format!("{}_len", field.name), Type::size())]
        });
        Item::Struct {
            docs: docs.to_owned(),
            name: self.scope.name(suffix),
            members: members.collect(),
        }
    }

    /// The fields of a Rust struct expression, taken from the C struct `given` through `borrows`.
    fn borrowed(&self, tensors: &[Tensor]) -> TokenStream {
        let fields = tensors.iter().map(|Tensor { field, constant }| {
            let (text, name) = (&field.name, identifier(&field.name));
            let (data, length) = (format_ident!("{text}_data"), format_ident!("{text}_len"));
            let access = if field.role == Role::Input { quote!(input) } else { quote!(output) };
            let expected = format_ident!("{constant}_LEN");
            quote!(#name: borrows.#access(#text, given.#data, given.#length, #expected)?)
        });
        quote!(#(#fields),*)
    }

    /// Making, changing and freeing a kernel. C has no empty struct, so there may be no params.
    fn life(&self) -> Vec<Item> {
        let Self { scope, module, params, .. } = self;
        let kernel = scope.own("kernel").mutable();
        let argument =
            (!params.is_empty()).then(|| scope.own("params").constant().called("params"));
        let (count, fields) = (number(params.len()), self.borrowed(params));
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
            items.push(self.structure("params", "What a kernel packs once and keeps.", params));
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

    fn calls(&self) -> Vec<Item> {
        let Self { scope, module, args, .. } = self;
        let kernel = || scope.own("kernel").constant().called("kernel");
        let (count, fields) = (number(args.len() + 1), self.borrowed(args));
        vec![
            self.structure("args", "The tensors of one call. No output may overlap another.", args),
            scope.fallible(
                "kernel_run",
                "Computes the outputs among `args`.",
                vec![
                    kernel(),
                    scope.shared("context").mutable().called("context"),
                    scope.own("args").constant().called("args"),
                ],
                quote! {
                    use #module::*;
                    let kernel = c::shared("kernel", kernel)?;
                    let given = *c::shared("args", args)?;
                    let context = c::exclusive("context", context)?;
                    context.call(|context, borrows: &mut c::Borrows<#count>| {
                        let args = Args { #fields };
                        Ok(kernel.run(context, args)?)
                    })
                },
            ),
            scope.fallible(
                "kernel_scratch",
                "Gives the scratch that a call needs.",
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
}
