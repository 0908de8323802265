//! The part of a C interface that belongs to one model. It calls the Rust module.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use super::item::{self, Item, Scope, Type, Variable};
use crate::problem::DType;
use crate::render::model::{Element, Interface, LoadedModel, Tensor};
use crate::render::rust::{identifier, number};
use crate::spec::Weights;

struct CModel<'a> {
    interface: &'a Interface,
    scope: Scope<'a>,
    /// The path of its Rust module.
    module: TokenStream,
}

pub fn items(
    library: &str,
    LoadedModel { spec, interface, stream, .. }: &LoadedModel,
) -> Vec<Item> {
    let name = identifier(&spec.name);
    let scope = Scope { library, prefix: format!("{library}_{name}") };
    let model = CModel { interface, scope, module: quote!(super::#name) };
    let title = format!("---- {name} ----\n{}", interface.headline());
    let mut items = vec![Item::Text(item::comment(&title))];
    items.extend(interface.tensors.iter().map(|tensor| model.constants(tensor)));
    items.extend(model.life(spec.weights));
    items.extend(model.calls());
    items.extend(model.memory());
    items.extend(stream.iter().flat_map(|stream| model.stream(stream.latency)));
    items
}

impl CModel<'_> {
    /// C has no empty array, so a scalar has no shape.
    fn constants(&self, tensor: &Tensor) -> Item {
        let name = |suffix| self.scope.name(&tensor.constant(suffix).to_string());
        let mut values = Vec::new();
        if let Some((shape, elements)) = tensor.port.fixed() {
            let extents = Vec::from_iter(shape.iter().map(i64::to_string)).join(", ");
            values.extend((!shape.is_empty()).then(|| (name("SHAPE"), format!("{{{extents}}}"))));
            values.push((name("LEN"), format!("{elements}u")));
        }
        Item::Constants { docs: format!("`{}`: {}.", tensor.field, tensor.description()), values }
    }

    /// Making and freeing a model.
    fn life(&self, weights: Weights) -> [Item; 3] {
        let Self { scope, module, .. } = self;
        let place = scope.own("model").mutable().mutable().called("model");
        let constructor = match weights {
            Weights::Embedded => scope.fallible(
                "model_new",
                "Makes a model. After a failure it is null.",
                vec![place],
                quote!(c::create("model", model, || Ok(#module::Model::new()?))),
            ),
            Weights::External => scope.fallible(
                "model_from_weights",
                "Makes a model from the bytes of its generated file of weights, and keeps no pointer \
                 of the caller's. After a failure it is null.",
                vec![Type::bytes().called("weights"), Type::size().called("bytes"), place],
                quote! {
                    let make = || {
                        let mut borrows = c::Borrows::<1>::default();
                        let weights = borrows.input("weights", weights.cast(), bytes, bytes)?;
                        Ok(#module::Model::from_weights(weights)?)
                    };
                    c::create("model", model, make)
                },
            ),
        };
        let docs = "The best body for this CPU, with the packed weights. Threads may share it.";
        [
            scope.opaque("model", docs, quote!(#module::Model)),
            constructor,
            scope.destructor("model"),
        ]
    }

    /// What C calls each symbol.
    fn symbols(&self) -> Vec<Ident> {
        self.interface.symbols.iter().map(|(field, _)| format_ident!("{field}_size")).collect()
    }

    fn symbol_variables(&self) -> Vec<Variable> {
        self.symbols().iter().map(|name| Type::size().called(&name.to_string())).collect()
    }

    fn calls(&self) -> [Item; 3] {
        let Self { interface, scope, module } = self;
        let members = interface.tensors.iter().flat_map(|Tensor { field, port }| {
            let element = match port.element {
                Element::Number(dtype) => Type::element(dtype),
                Element::I64 => Type::int64(),
                Element::Bool => Type::element(DType::U8),
            };
            let data = if port.is_output { element.mutable() } else { element.constant() };
            [(format!("{field}_data"), data), (format!("{field}_len"), Type::size())]
        });
        let (fields, symbols) = (interface.symbol_fields(), self.symbols());
        let sizes = (!symbols.is_empty()).then(|| quote!(let sizes = sizes(#(given.#symbols),*)?;));
        let slices = interface.tensors.iter().map(|tensor @ Tensor { field, .. }| {
            let (name, access) = (identifier(field), tensor.access());
            let (data, len, constant) =
                (tensor.member("data"), tensor.member("len"), tensor.constant("LEN"));
            let expected = if sizes.is_some() { quote!(sizes.#len) } else { quote!(#constant) };
            quote!(#name: borrows.#access(#field, given.#data, given.#len, #expected)?)
        });
        let count = number(interface.tensors.len() + 1);
        let model = || scope.own("model").constant().called("model");
        [
            scope.structure(
                "args",
                "The sizes and the tensors of one call. No output may overlap another tensor.",
                self.symbol_variables().into_iter().chain(members).collect(),
            ),
            scope.fallible(
                "model_run",
                "Computes the outputs among `args`.",
                vec![
                    model(),
                    scope.shared("context").mutable().called("context"),
                    scope.own("args").constant().called("args"),
                ],
                quote! {
                    use #module::*;
                    let model = c::shared("model", model)?;
                    let context = c::exclusive("context", context)?;
                    let given = *c::shared("args", args)?;
                    #sizes
                    context.call(|context, borrows: &mut c::Borrows<#count>| {
                        let args = Args { #(#fields: given.#symbols,)* #(#slices),* };
                        Ok(model.run(context, args)?)
                    })
                },
            ),
            scope.isa("model", quote!(#module::Model)),
        ]
    }

    fn sizes_members(&self) -> Vec<Variable> {
        let Self { interface, scope, .. } = self;
        let mut members = Vec::new();
        for tensor in &interface.tensors {
            let (name, rank) =
                (|suffix| tensor.member(suffix).to_string(), tensor.port.shape.len());
            members.extend((rank > 0).then(|| Type::shape(rank).called(&name("shape"))));
            members.push(Type::size().called(&name("len")));
        }
        members.push(scope.shared("scratch").called("scratch"));
        members
    }

    /// What tells the memory of a call.
    fn memory(&self) -> Vec<Item> {
        let (Self { scope, module, .. }, symbols) = (self, self.symbols());
        if symbols.is_empty() {
            return vec![scope.fallible(
                "model_scratch",
                "Gives the scratch that any call needs.",
                vec![scope.shared("scratch").mutable().called("scratch")],
                quote!(c::give("scratch", scratch, #module::SCRATCH)),
            )];
        }
        let members = self.sizes_members();
        let names = Vec::from_iter(members.iter().map(|(name, _)| identifier(name)));
        let (structure, place) =
            (identifier(&scope.name("sizes")), scope.own("sizes").mutable().called("sizes"));
        vec![
            scope.structure("sizes", "The tensors' sizes in one call, and its scratch.", members),
            scope.fallible(
                "sizes_for",
                "Gives the sizes of a call, or fails as that call would.",
                [self.symbol_variables(), vec![place]].concat(),
                quote! {
                    let #module::Sizes { #(#names,)* .. } = #module::sizes(#(#symbols),*)?;
                    c::give("sizes", sizes, #structure { #(#names),* })
                },
            ),
        ]
    }

    fn stream(&self, latency: i64) -> [Item; 8] {
        let Self { interface, scope, module } = self;
        let (fields, symbols) = (interface.symbol_fields(), self.symbols());
        let stream = || scope.own("stream").mutable();
        let names = Vec::from_iter(self.sizes_members().iter().map(|(name, _)| identifier(name)));
        let structure = identifier(&scope.name("sizes"));
        let sizes = |name: &str| scope.own("sizes").mutable().called(name);
        let slices =
            Vec::from_iter(interface.tensors.iter().map(|tensor @ Tensor { field, .. }| {
                let (name, access) = (identifier(field), tensor.access());
                let (data, len) = (tensor.member("data"), tensor.member("len"));
                quote!(#name: borrows.#access(#field, given.#data, given.#len, given.#len)?)
            }));
        let count = number(interface.tensors.len() + 1);
        let call = |method: &str, docs: &str| {
            let parameters = vec![
                stream().called("stream"),
                scope.own("model").constant().called("model"),
                scope.shared("context").mutable().called("context"),
                scope.own("args").constant().called("args"),
                sizes("written"),
            ];
            let (suffix, method) = (format!("stream_{method}"), identifier(method));
            let body = quote! {
                let stream = c::exclusive("stream", stream)?;
                let model = c::shared("model", model)?;
                let context = c::exclusive("context", context)?;
                let given = *c::shared("args", args)?;
                c::check_pointer("written", written)?;
                let mut sizes = stream.most();
                context.call(|context, borrows: &mut c::Borrows<#count>| {
                    let args = #module::Args { #(#fields: given.#symbols,)* #(#slices),* };
                    sizes = stream.#method(model, context, args)?;
                    Ok(())
                })?;
                let #module::Sizes { #(#names,)* .. } = sizes;
                c::give("written", written, #structure { #(#names),* })
            };
            scope.fallible(&suffix, docs, parameters, body)
        };
        [
            Item::Constants {
                docs: "The positions of the inputs by which the outputs of a stream lag.".to_owned(),
                values: vec![(scope.name("LATENCY"), format!("{latency}u"))],
            },
            scope.opaque(
                "stream",
                "The past of a signal that arrives in blocks. Many streams may share a model.",
                quote!(#module::Stream),
            ),
            scope.fallible(
                "stream_new",
                "Makes a stream at the start of its signal. The size that is time gives the longest \
                 block. After a failure it is null.",
                [self.symbol_variables(), vec![stream().mutable().called("stream")]].concat(),
                quote!(c::create("stream", stream, || Ok(#module::Stream::new(#(#symbols),*)?))),
            ),
            scope.fallible(
                "stream_most",
                "Gives the most that any call of a stream takes or writes, and enough scratch for it.",
                vec![scope.own("stream").constant().called("stream"), sizes("sizes")],
                quote! {
                    let #module::Sizes { #(#names,)* .. } = c::shared("stream", stream)?.most();
                    c::give("sizes", sizes, #structure { #(#names),* })
                },
            ),
            call(
                "run",
                "Takes the next block, and writes the outputs that no later input can change to the \
                 start of their buffers. `written` gets their sizes. After a failure the stream has \
                 not moved on.",
            ),
            call(
                "finish",
                "The same for the last block, which may be empty. It writes all outputs that are \
                 left, and returns to the start of a signal.",
            ),
            scope.stream_reset(),
            scope.destructor("stream"),
        ]
    }
}
