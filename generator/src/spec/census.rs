//! Counts the tables, lists and values of a text before it is parsed.
//!
//! The parser spends a kilobyte on a table that takes two bytes to write, so the size of a spec
//! alone does not bound the memory. The lexer needs none.

use std::collections::HashSet;
use std::hash::Hasher;

use fnv::FnvHasher;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::error::TextSpan;

/// Upper bounds on what the parser will build.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// Opening brackets, and the tables that dotted keys make.
    pub tables: usize,
    /// Commas and equals signs.
    pub separators: usize,
}

/// The counts after each token, with the token's place.
pub fn running(text: &str) -> impl Iterator<Item = (Census, TextSpan)> {
    let mut census = Census::default();
    // The hashes of the keys before a dot since the last bracket. To repeat one makes no new table.
    let mut dotted = HashSet::new();
    // The hash of the key so far, or `None` in a value, where a dot is a decimal point.
    let mut key = Some(FnvHasher::default());
    Source::new(text).lex().map(move |token| {
        let span = token.span().start()..token.span().end();
        census.separators +=
            usize::from(matches!(token.kind(), TokenKind::Comma | TokenKind::Equals));
        match (token.kind(), &mut key) {
            (TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket, _) => {
                census.tables += 1;
                (dotted, key) = (HashSet::new(), Some(FnvHasher::default()));
            }
            (TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket, _) => {
                (dotted, key) = (HashSet::new(), Some(FnvHasher::default()));
            }
            (TokenKind::Comma | TokenKind::Newline, _) => key = Some(FnvHasher::default()),
            (TokenKind::Equals, _) => key = None,
            (TokenKind::Whitespace, _) | (_, None) => {}
            (kind, Some(key)) => {
                key.write(&text.as_bytes()[span.clone()]);
                census.tables += usize::from(kind == TokenKind::Dot && dotted.insert(key.finish()));
            }
        }
        (census, span)
    })
}

#[test]
fn each_table_and_list_counts_once() {
    for (text, tables, separators) in [
        ("a = 0.5 # [a.b]\nb = '{a.b},'", 0, 2),
        ("x = [{ a.a = 1 }, { a.a = 1.5 }]", 5, 4),
        ("a.b.c = 1\na . b.d = 2\n'a.b'.c = 3", 3, 3),
        ("[a.b]\na.b = 1\n[c]\na.b = 1", 5, 2),
    ] {
        assert_eq!(running(text).last().unwrap().0, Census { tables, separators }, "{text}");
    }
}
