//! What the renderer takes of a model, and the fields of its `Args`, as both Rust and C present them.

use kernelgen_runtime::internal::model::{Network, StreamLayout, Word};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use crate::problem::{DType, Isa};
use crate::program::ModelBody;
use crate::render::{names, rust};
use crate::spec::ModelSpec;

/// A model that has been read and lowered.
pub struct LoadedModel<'a> {
    pub spec: &'a ModelSpec,
    /// Those that get a body.
    pub isas: Vec<Isa>,
    /// Sentences on the layers that are not computed as the file says.
    pub notes: Vec<String>,
    pub network: Network,
    /// A safetensors file.
    pub weights: Vec<u8>,
    pub interface: Interface,
    pub stream: Option<LoadedStream>,
    /// Gives a body. It is called when that body's turn comes.
    pub implement: Box<dyn Fn(Isa) -> ModelBody + 'a>,
}

/// What a `streaming` model has besides.
pub struct LoadedStream {
    /// That of a block, which has the model's kernels and weights.
    pub network: Network,
    /// The model's, with their sizes among the words of a block.
    pub ports: Vec<Port>,
    pub layout: StreamLayout,
    pub latency: i64,
}

/// The type of an input's or an output's elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Number(DType),
    I64,
    /// A byte, since a file's constant may be any, and Rust's `bool` may not.
    Bool,
}

/// An input or an output.
pub struct Port {
    /// As the file has it.
    pub name: String,
    pub is_output: bool,
    pub element: Element,
    pub shape: Vec<Word>,
    pub elements: Word,
}

/// A port as a slice of `Args`.
pub struct Tensor {
    pub field: String,
    pub port: Port,
}

/// The fields of a model's `Args`, whose names are distinct identifiers in lower case.
pub struct Interface {
    /// Each field, with the name that the file has.
    pub symbols: Vec<(String, String)>,
    /// The inputs, and then the outputs.
    pub tensors: Vec<Tensor>,
}

impl Interface {
    pub fn new(symbols: Vec<String>, ports: Vec<Port>) -> Self {
        let of_ports = ports.iter().map(|port| (&*port.name, port.role()));
        let wanted = of_ports.chain(symbols.iter().map(|name| (&**name, "size")));
        let mut fields = names::fields(&Vec::from_iter(wanted));
        let symbols = fields.split_off(ports.len()).into_iter().zip(symbols).collect();
        let tensors = fields.into_iter().zip(ports).map(|(field, port)| Tensor { field, port });
        Self { symbols, tensors: tensors.collect() }
    }

    pub fn symbol_fields(&self) -> Vec<Ident> {
        self.symbols.iter().map(|(field, _)| rust::identifier(field)).collect()
    }

    /// One sentence in ASCII, such as "The model from `image` to `boxes`, `scores`."
    pub fn headline(&self) -> String {
        let list = |is_output| {
            let tensors = self.tensors.iter().filter(|it| it.port.is_output == is_output);
            let names = Vec::from_iter(tensors.map(|it| format!("`{}`", it.field)));
            if names.is_empty() { "no tensor".to_owned() } else { names.join(", ") }
        };
        format!("The model from {} to {}.", list(false), list(true))
    }
}

impl Port {
    fn role(&self) -> &'static str {
        if self.is_output { "output" } else { "input" }
    }

    /// Expressions for its extents and its number of elements, as `usize`, where `words` is a
    /// reference to those of the call.
    pub fn sizes(&self) -> (Vec<TokenStream>, TokenStream) {
        let extent = |word: &Word| match *word {
            Word::Known(value) => {
                let value = rust::number(value);
                quote!(#value)
            }
            Word::Given(index) => {
                let index = rust::number(index);
                quote!(internal::model::extent(words, #index)?)
            }
        };
        (self.shape.iter().map(extent).collect(), extent(&self.elements))
    }

    /// Its shape and its number of elements, unless a call decides them.
    pub fn fixed(&self) -> Option<(Vec<i64>, i64)> {
        let known = |word: &Word| if let Word::Known(value) = *word { Some(value) } else { None };
        Some((self.shape.iter().map(known).collect::<Option<_>>()?, known(&self.elements)?))
    }
}

impl Tensor {
    /// The name of its constant `SHAPE` or `LEN`, which it has if it is [`Port::fixed`].
    pub fn constant(&self, suffix: &str) -> Ident {
        format_ident!("{}_{suffix}", self.field.to_ascii_uppercase())
    }

    /// The member of `Sizes` that holds its `shape` or its `len`.
    pub fn member(&self, suffix: &str) -> Ident {
        format_ident!("{}_{suffix}", self.field)
    }

    /// The function that checks its slice.
    pub fn access(&self) -> Ident {
        rust::identifier(self.port.role())
    }

    /// A phrase in ASCII, such as "The input `image:0`".
    pub fn description(&self) -> String {
        let truth = if self.port.element == Element::Bool { ", as 0 or 1" } else { "" };
        format!("The {} {}{truth}", self.port.role(), names::quoted(&self.port.name))
    }
}
