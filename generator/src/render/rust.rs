//! Formats tokens as a person would lay them out.

use std::fmt::Debug;

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::quote;

/// Starts the doc comments that stand for plain ones, which tokens cannot hold.
const PLAIN: &str = "~";

const DOC_WIDTH: usize = 92;

/// The text of a file of items.
pub fn format(items: TokenStream) -> String {
    let file = syn::parse2(items).expect("the renderer quotes valid Rust");
    let marker = format!("///{PLAIN}");
    let mut text = String::new();
    let mut previous = "";
    let unparsed = prettyplease::unparse(&file);
    for line in unparsed.lines() {
        if needs_gap(previous, line) {
            text.push('\n');
        }
        text += &line.replacen(&marker, "//", 1);
        text.push('\n');
        previous = line;
    }
    text
}

/// Whether `line` starts an item, or the first item after a module's docs.
fn needs_gap(previous: &str, line: &str) -> bool {
    if previous.starts_with("//!") || previous.starts_with("#![") {
        return line.get(..3) != previous.get(..3);
    }
    let inner = line.strip_prefix("    ").unwrap_or(line);
    let starts_item = !line.starts_with([' ', '}', ']', ')'])
        || ["/// ", "fn "].iter().any(|start| inner.starts_with(start));
    let ends_item = previous.ends_with([';', '}']) && !previous.trim_start().starts_with("//");
    let both_import = previous.starts_with("use ") && line.starts_with("use ");
    starts_item && ends_item && !both_import
}

/// A plain comment, for the next item or statement.
pub fn comment(text: &str) -> TokenStream {
    let lines = wrap(text).into_iter().map(|line| format!("{PLAIN}{line}"));
    quote!(#(#[doc = #lines])*)
}

/// The docs of the next item.
pub fn docs(text: &str) -> TokenStream {
    let lines = wrap(text);
    quote!(#(#[doc = #lines])*)
}

/// The docs of the enclosing module.
pub fn inner_docs(text: &str) -> TokenStream {
    let lines = wrap(text);
    quote!(#(#![doc = #lines])*)
}

/// Breaks lines between words, but never a table's row. Each word follows a space.
pub fn wrap(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for paragraph in text.lines() {
        let mut line = String::new();
        for word in paragraph.split_whitespace() {
            if line.len() + word.len() > DOC_WIDTH
                && !line.is_empty()
                && !paragraph.starts_with('|')
            {
                lines.push(std::mem::take(&mut line));
            }
            line.extend([" ", word]);
        }
        lines.push(line);
    }
    lines
}

pub fn identifier(name: &str) -> Ident {
    Ident::new(name, Span::call_site())
}

/// A literal without a suffix, with its thousands set apart from six digits on.
pub fn number(value: impl ToString) -> Literal {
    let mut digits = value.to_string();
    if digits.len() > 5 {
        (1..digits.len()).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, '_'));
    }
    digits.parse().expect("an integer is a literal")
}

/// A value that holds only integers, as an expression that needs its variants in scope.
pub fn spelled(value: impl Debug) -> TokenStream {
    format!("{value:?}").parse().expect("`Debug` writes such a value as Rust does")
}

/// Quiets the compiler about a name that the user chose, if it would speak.
pub fn allow_name(name: &str) -> Option<TokenStream> {
    (!is_snake_case(name)).then(|| quote!(#[allow(non_snake_case)]))
}

pub fn is_snake_case(name: &str) -> bool {
    !name.contains(|letter: char| letter.is_uppercase()) && !name.trim_matches('_').contains("__")
}
