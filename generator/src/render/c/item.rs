//! Declarations that can be printed both as C and as Rust.

use proc_macro2::TokenStream;
use quote::quote;

use crate::problem::DType;
use crate::render::fields;
use crate::render::names::Taken;
use crate::render::rust::{self, identifier};

const LINE_WIDTH: usize = 100;

/// One type in both languages.
#[derive(Clone)]
pub struct Type {
    c: String,
    /// What follows the name in C.
    brackets: String,
    rust: TokenStream,
}

/// A member of a struct, or a parameter of a function.
pub type Variable = (String, Type);

pub enum Item {
    /// Text for the header alone.
    Text(String),
    /// Macros for the header alone, each a name and its value.
    Constants {
        docs: String,
        values: Vec<(String, String)>,
    },
    /// A type that Rust already has, and the `declaration` that gives C its equal.
    Alias {
        docs: String,
        name: String,
        declaration: String,
        rust: TokenStream,
    },
    Struct {
        docs: String,
        name: String,
        members: Vec<Variable>,
    },
    Function {
        docs: String,
        name: String,
        parameters: Vec<Variable>,
        result: Option<Type>,
        body: TokenStream,
    },
}

/// Makes the types and functions whose names start alike.
pub struct Scope<'a> {
    pub library: &'a str,
    pub prefix: String,
}

impl Type {
    fn new(c: &str, rust: TokenStream) -> Self {
        Self { c: c.to_owned(), brackets: String::new(), rust }
    }

    fn named(name: &str) -> Self {
        let rust = identifier(name);
        Self::new(name, quote!(#rust))
    }

    pub fn size() -> Self {
        Self::new("size_t", quote!(usize))
    }

    pub fn shape(rank: usize) -> Self {
        let count = rust::number(rank);
        Self { brackets: format!("[{rank}]"), ..Self::new("size_t", quote!([usize; #count])) }
    }

    pub fn int() -> Self {
        Self::new("int", quote!(c_int))
    }

    pub fn int64() -> Self {
        Self::new("int64_t", quote!(i64))
    }

    pub fn bytes() -> Self {
        Self::new("void", quote!(c_void)).constant()
    }

    pub fn address() -> Self {
        Self::new("void", quote!(c_void)).mutable()
    }

    pub fn string() -> Self {
        Self::new("char", quote!(c_char)).constant()
    }

    pub fn element(dtype: DType) -> Self {
        let c = match dtype {
            DType::F32 => "float",
            DType::Bf16 => "uint16_t /* bf16 */",
            DType::F16 => "uint16_t /* f16 */",
            DType::U8 => "uint8_t",
            DType::I8 => "int8_t",
            DType::I32 => "int32_t",
        };
        Self::new(c, fields::element(dtype))
    }

    /// A pointer to read this, which is itself no pointer.
    pub fn constant(&self) -> Self {
        let rust = &self.rust;
        Self::new(&format!("const {}", self.declare("*")), quote!(*const #rust))
    }

    /// A pointer to write this.
    pub fn mutable(&self) -> Self {
        let rust = &self.rust;
        Self::new(&self.declare("*"), quote!(*mut #rust))
    }

    pub fn called(self, name: &str) -> Variable {
        (name.to_owned(), self)
    }

    fn declare(&self, name: &str) -> String {
        let Self { c, brackets, .. } = self;
        format!("{c}{}{name}{brackets}", if c.ends_with('*') { "" } else { " " })
    }
}

impl Scope<'_> {
    pub fn name(&self, suffix: &str) -> String {
        format!("{}_{suffix}", self.prefix)
    }

    /// A type of this scope.
    pub fn own(&self, suffix: &str) -> Type {
        Type::named(&self.name(suffix))
    }

    /// A type that all kernels share.
    pub fn shared(&self, suffix: &str) -> Type {
        Type::named(&format!("{}_{suffix}", self.library))
    }

    /// A type that C knows only by its address.
    pub fn opaque(&self, suffix: &str, docs: &str, rust: TokenStream) -> Item {
        let name = self.name(suffix);
        Item::Alias {
            docs: docs.to_owned(),
            declaration: format!("struct {name} {name}"),
            name,
            rust,
        }
    }

    pub fn structure(&self, suffix: &str, docs: &str, members: Vec<Variable>) -> Item {
        Item::Struct { docs: docs.to_owned(), name: self.name(suffix), members }
    }

    pub fn function(
        &self,
        suffix: &str,
        docs: &str,
        parameters: Vec<Variable>,
        result: Option<Type>,
        body: TokenStream,
    ) -> Item {
        Item::Function { docs: docs.to_owned(), name: self.name(suffix), parameters, result, body }
    }

    /// A function that returns a status. `body` is unsafe, and gives a `Result<(), c::Failure>`.
    pub fn fallible(
        &self,
        suffix: &str,
        docs: &str,
        parameters: Vec<Variable>,
        body: TokenStream,
    ) -> Item {
        let body = promised(quote!(c::guard(|| unsafe { #body })));
        self.function(suffix, docs, parameters, Some(self.shared("status")), body)
    }

    /// The function that names the body of an `object`, which is a `rust` type with a method `isa`.
    pub fn isa(&self, object: &str, rust: TokenStream) -> Item {
        let pointer = identifier(object);
        self.function(
            &format!("{object}_isa"),
            "The instruction set of the body that runs, such as \"avx2\". Null gives null.",
            vec![self.own(object).constant().called(object)],
            Some(Type::string()),
            promised(quote!(c::isa_name(unsafe { #pointer.as_ref() }.map(#rust::isa)))),
        )
    }

    pub fn stream_reset(&self) -> Item {
        self.fallible(
            "stream_reset",
            "Returns to the start of a signal.",
            vec![self.own("stream").mutable().called("stream")],
            quote! {
                c::exclusive("stream", stream)?.reset();
                Ok(())
            },
        )
    }

    /// The function that frees an opaque type.
    pub fn destructor(&self, suffix: &str) -> Item {
        let object = identifier(suffix);
        self.function(
            &format!("{suffix}_free"),
            &format!("Frees the {suffix}. Null is allowed."),
            vec![self.own(suffix).mutable().called(suffix)],
            None,
            promised(quote!(unsafe { c::free(#object) })),
        )
    }
}

/// An unsafe expression, with its reason.
fn promised(expression: TokenStream) -> TokenStream {
    let safety = rust::comment("SAFETY: the caller keeps to the header.");
    quote!(#safety #expression)
}

impl Item {
    pub fn c(&self) -> String {
        let (docs, text) = match self {
            Self::Text(text) => return text.clone(),
            Self::Constants { docs, values } => {
                let define = |(name, value): &(_, _)| format!("#define {name} {value}\n");
                (docs, values.iter().map(define).collect())
            }
            Self::Alias { docs, declaration, .. } => (docs, format!("typedef {declaration};\n")),
            Self::Struct { docs, name, members } => {
                let declare = |(name, kind): &Variable| format!("    {};\n", kind.declare(name));
                let members: String = members.iter().map(declare).collect();
                (docs, format!("typedef struct {name} {{\n{members}}} {name};\n"))
            }
            Self::Function { docs, name, parameters, result, .. } => {
                let head =
                    result.as_ref().map_or(format!("void {name}"), |kind| kind.declare(name));
                let list: Vec<_> =
                    parameters.iter().map(|(name, kind)| kind.declare(name)).collect();
                let list = match list.join(", ") {
                    line if line.is_empty() => "void".to_owned(),
                    line if head.len() + line.len() + "();".len() <= LINE_WIDTH => line,
                    _ => format!("\n    {}", list.join(",\n    ")),
                };
                (docs, format!("{head}({list});\n"))
            }
        };
        comment(docs) + &text
    }

    pub fn rust(&self) -> TokenStream {
        let declare = |(name, Type { rust, .. }): &Variable| {
            let name = identifier(name);
            quote!(#name: #rust)
        };
        match self {
            Self::Text(_) | Self::Constants { .. } => TokenStream::new(),
            Self::Alias { name, rust, .. } => {
                let name = identifier(name);
                quote!(type #name = #rust;)
            }
            Self::Struct { name, members, .. } => {
                let (name, members) = (identifier(name), members.iter().map(declare));
                quote!(#[derive(Clone, Copy)] #[repr(C)] struct #name { #(#members),* })
            }
            Self::Function { name, parameters, result, body, .. } => {
                let (name, parameters) = (identifier(name), parameters.iter().map(declare));
                let result = result.iter().map(|kind| &kind.rust);
                quote! {
                    #[unsafe(no_mangle)]
                    unsafe extern "C" fn #name(#(#parameters),*) #(-> #result)* { #body }
                }
            }
        }
    }
}

pub fn comment(text: &str) -> String {
    rust::wrap(text).iter().map(|line| format!("//{line}\n")).collect()
}

/// A constant joins two of the user's names, so the field `b_c` of `a` meets the field `c` of `a_B`.
pub fn number_taken_constants(item: &mut Item, taken: &mut Taken) {
    if let Item::Constants { values, .. } = item {
        for (name, _) in values {
            *name = taken.claim(name, '_', taken.count());
        }
    }
}
