//! `kernelgen schema`: the forms of a spec's keys, as a JSON Schema.

use anyhow::Result;
use kernelgen::spec::{self, Form, Key};
use serde_json::{Map, Value, json};

use crate::output::print_json;

pub fn execute() -> Result<()> {
    let mut root = schema(&spec::form());
    // The draft that most editors know.
    root["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    root["title"] = json!("kernelgen spec");
    let has = |key: &str| json!({ "required": [key], "properties": { key: { "minItems": 1 } } });
    root["anyOf"] = json!([has("kernel"), has("model")]);
    print_json(&root)
}

fn schema(form: &Form) -> Value {
    match form {
        Form::Boolean => json!({ "type": "boolean" }),
        Form::Integer(range) => {
            json!({ "type": "integer", "minimum": range.start(), "maximum": range.end() })
        }
        Form::Number => json!({ "type": "number" }),
        Form::Name(pattern) => json!({ "type": "string", "pattern": pattern }),
        // Editors offer the words of the first, and accept those of the second.
        Form::Word(words) => {
            json!({ "type": "string", "anyOf": [{ "enum": words }, { "pattern": any_case(words) }] })
        }
        Form::List(entry, lengths) => json!({
            "type": "array",
            "items": schema(entry),
            "minItems": lengths.start(),
            "maxItems": lengths.end(),
        }),
        Form::Table(keys) => table(keys),
        Form::Map(words, value) => json!({
            "type": "object",
            "propertyNames": schema(&Form::Word(words.clone())),
            "additionalProperties": schema(value),
        }),
        Form::Text => json!({ "type": "string" }),
        Form::Named(value) => json!({ "type": "object", "additionalProperties": schema(value) }),
        Form::Any(forms) => json!({ "anyOf": Vec::from_iter(forms.iter().map(schema)) }),
    }
}

fn table(keys: &[Key]) -> Value {
    let properties = keys.iter().map(|key| {
        let mut value = schema(&key.form);
        if !key.meaning.is_empty() {
            value["description"] = json!(key.meaning.trim());
        }
        (key.name.to_owned(), value)
    });
    json!({
        "type": "object",
        "properties": Map::from_iter(properties),
        "required": Vec::from_iter(keys.iter().filter(|key| key.required).map(|key| key.name)),
        "additionalProperties": false,
    })
}

/// A schema's regular expressions have no flag for ignoring case.
fn any_case(words: &[&str]) -> String {
    let letter = |letter: char| match letter.to_ascii_uppercase() {
        upper if upper != letter => format!("[{letter}{upper}]"),
        _ => letter.to_string(),
    };
    let words = words.iter().map(|word| String::from_iter(word.chars().map(letter)));
    format!("^({})$", Vec::from_iter(words).join("|"))
}
