//! Names derived from the user's, which must stay distinct where case is lost.

use std::collections::BTreeSet;

use crate::problem::limits::NAME_LENGTH;
use crate::problem::names::identifier_flaw;

/// Folders that Cargo or rustc would take for something else.
const RESERVED: &[&str] = &["bin", "kernels", "lib", "main", "target"];
/// Names that Windows gives no file, alone or before a digit.
const DEVICES: &[&str] = &["aux", "com", "con", "lpt", "nul", "prn"];
/// Keeps paths well within the limits of every file system.
const MAX_FOLDER_BYTES: usize = 64;

/// The folder of each kernel: its name if that is safe everywhere. No identifier has the hyphen that
/// the others get.
pub fn folders(kernels: &[&str]) -> Vec<String> {
    let folder = |name: &str| name[..name.len().min(MAX_FOLDER_BYTES)].to_ascii_lowercase();
    let is_reserved = |folder: &str| {
        RESERVED.contains(&folder)
            || DEVICES
                .contains(&folder.strip_suffix(|last: char| last.is_numeric()).unwrap_or(folder))
    };
    distinct(kernels, '-', |name| {
        let folder = folder(name);
        if is_reserved(&folder) { format!("{folder}-kernel") } else { folder }
    })
}

/// What the constants of each field start with.
pub fn constant_prefixes(fields: &[&str]) -> Vec<String> {
    distinct(fields, '_', str::to_ascii_uppercase)
}

/// The fields for a model's names, each of which comes with a word to put before it if need be.
/// The first with a name that is a plain identifier in lower case keeps it.
pub fn fields(names: &[(&str, &str)]) -> Vec<String> {
    let mut taken = Taken::default();
    let kept = Vec::from_iter(names.iter().map(|&(name, _)| {
        identifier_flaw(name).is_none()
            && name.len() <= NAME_LENGTH
            && !name.contains(|letter: char| letter.is_ascii_uppercase())
            && taken.0.insert(name.to_owned())
    }));
    let fields = names.iter().zip(kept).enumerate().map(|(index, (&(name, role), is_kept))| {
        if is_kept {
            return name.to_owned();
        }
        let words = name.split(|letter: char| !letter.is_ascii_alphanumeric());
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        let mut field = words.join("_").to_ascii_lowercase();
        if identifier_flaw(&field).is_some() {
            field = [&[role], &words[..]].concat().join("_").to_ascii_lowercase();
        }
        field.truncate(NAME_LENGTH);
        taken.claim(&field, '_', index)
    });
    fields.collect()
}

/// A name from a model's file as one word of ASCII, which means nothing to Markdown, Rust or C.
pub fn quoted(name: &str) -> String {
    let letters = name.chars().take(NAME_LENGTH).map(|letter| match letter {
        '_' | '.' | '/' | ':' | '-' | '0'..='9' | 'A'..='Z' | 'a'..='z' => letter.to_string(),
        _ => letter.escape_unicode().to_string(),
    });
    let rest = if name.is_empty() || name.chars().count() > NAME_LENGTH { "..." } else { "" };
    format!("`{}{rest}`", String::from_iter(letters))
}

/// Converts each name, and numbers those that then collide. Lower-case names choose first.
fn distinct(names: &[&str], separator: char, convert: impl Fn(&str) -> String) -> Vec<String> {
    let mut order: Vec<usize> = (0..names.len()).collect();
    order.sort_by_key(|&index| names[index].contains(|letter: char| letter.is_uppercase()));
    let mut taken = Taken::default();
    let mut results = vec![String::new(); names.len()];
    for index in order {
        results[index] = taken.claim(&convert(names[index]), separator, index);
    }
    results
}

/// The names that have been given out.
#[derive(Default)]
pub struct Taken(BTreeSet<String>);

impl Taken {
    /// The name that is `wanted` if it is free, or else that name with a number.
    pub fn claim(&mut self, wanted: &str, separator: char, position: usize) -> String {
        let mut name = wanted.to_owned();
        // Counting from the position keeps thousands of collisions linear.
        for number in position + 1.. {
            if self.0.insert(name.clone()) {
                break;
            }
            name = format!("{wanted}{separator}{number}");
        }
        name
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}
