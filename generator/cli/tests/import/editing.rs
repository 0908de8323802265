//! The starter spec, the schema and shell completions.

use std::fs;
use std::path::Path;

use kernelgen::spec::Spec;
use regex_lite::Regex;
use serde_json::Value;
use toml_edit::{DocumentMut, Value as Toml};

use crate::model::Model;
use crate::{Folder, has};

const KERNEL: &str = "[defaults]\nin_channels = 4\nout_channels = 4\ninput_size = [8, 8]\n\
                      kernel_size = 3\n[[kernel]]\nname = 'probe'\n";

#[test]
fn the_starter_is_valid_with_any_of_its_suggestions() {
    let folder = Folder::new();
    folder.succeeds("init");
    folder.succeeds("verify kernels.toml");
    let starter = folder.text("kernels.toml");
    let suggestions = Regex::new(r"(?m)^# (\w+ = )").unwrap();
    assert!(suggestions.find_iter(&starter).count() > 4);
    let enabled = suggestions.replace_all(&starter, "$1");
    Spec::parse(&enabled, Path::new("kernels.toml")).unwrap();

    folder.refuses("init", "exists already");
    folder.refuses("init absent/net.toml", "absent/net.toml");
    folder.succeeds("init net.toml");
}

#[test]
fn the_starter_of_a_model_finds_its_file_and_has_valid_suggestions() {
    let folder = Model::new("input x 1,4; y Relu x; output y").folder();
    fs::create_dir(folder.path("specs")).unwrap();
    fs::rename(folder.path("net.onnx"), folder.path("it's.onnx")).unwrap();
    folder.succeeds("init specs/net.toml --model it's.onnx");
    has(&folder.succeeds("check specs/net.toml"), "1 valid model");
    let starter = folder.text("specs/net.toml");
    let enabled = Regex::new(r"(?m)^# (\w+ = )").unwrap().replace_all(&starter, "$1");
    assert!(Spec::parse(&enabled, Path::new("net.toml")).unwrap().models[0].streaming.is_some());
    folder.refuses("init --model absent.onnx", "absent.onnx");
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish", "PowerShell"] {
        has(&Folder::new().succeeds(&format!("completions {shell}")), "import|no-fuse|verify");
    }
}

#[test]
fn the_schema_and_the_parser_agree() {
    let schema = serde_json::from_str(&Folder::new().succeeds("schema")).unwrap();
    let judge = |text: &str, is_valid: bool| {
        assert_eq!(Spec::parse(text, Path::new("net.toml")).is_ok(), is_valid, "parser: {text}");
        let document = text.parse::<DocumentMut>().unwrap().into_table().into_inline_table();
        assert_eq!(allows(&schema, &json(&document.into())), is_valid, "schema: {text}");
    };
    let valid = "op = 'DeConv'; stride = [2, 1]; output_padding = [1, 0]
        pass = 'backward_weights'; batch = 2; groups = 2; bias = true; dilation = 2
        padding = 'same_lower'; algorithm = 'direct'; dynamic = 'batch'
        padding = [[-1, 2], 1]; isa = 'AVX2'; dynamic = ['batch', 'length']
        input_size = [9]; padding = 'causal'; streaming = true
        dtype = { src = 'u8', weights = 'i8', dst = 'i32' }; layout = { dst = 'nchw16c' }
        dtype = 'u8'; scales = { src = 'scalar' }; zero_points = { src = 'channel' }
        post_ops = ['sum', 'ELU', { op = 'clamp', min = 0, max = 1.5 }, { op = 'pow', exponent = 2 }]
        post_ops = [{ op = 'prelu', operand = 'a', per = 'channel', dtype = 'f16' }]
        blocking.AVX2 = { tile_rows = 2, order = 'rows_inner' }; cache_kib = { l2 = 512 }
        core = 'Icelake-Server'
        core = 'neoverse-n1'; isa = ['neon', 'neon_dotprod']; blocking.neon = { unroll = 8 }
        blocking.avx2 = { algorithm = 'direct', tuned = ['winograd', 4, 'fused'] }
        [crate]; name = 'my-net'; bodies = 'dynasm'; c_api = false";
    let faulty = "dilatoin = 2|bias = 'yes'|groups = 0|stride = 1.5|op = 'pool'|input_size = 8|\
        input_size = [1, 2, 3, 4]|padding = [[1, 2, 3], 0]|padding = 'full'|dtype = 'i32'|\
        layout = { weights = 'nchw' }|isa = []|isa = ['altivec']|post_ops = 'relu'|post_ops = ['pow']|\
        post_ops = ['add']|post_ops = [{ op = 'relu', alpha = 1 }]|post_ops = [{ alpha = 1 }]|\
        post_ops = [{ op = 'add', operand = 'a b', per = 'scalar' }]|blocking.portable = {}|\
        blocking.avx2.tuned = ['auto']|blocking.avx2.tuned = [7]|\
        blocking.avx2.unrol = 2|cache_kib.l1 = 1|core = 'z80'|dynamic = ['width']|[[kernel]]|[crate]; name = '1'|\
        dtype = 'u8'; scales = { src = 'channel' }";
    for (cases, is_valid) in [(valid.split('\n'), true), (faulty.split('|'), false)] {
        cases.for_each(|keys| judge(&(KERNEL.to_owned() + &keys.replace(';', "\n")), is_valid));
    }
    judge(&format!("version = 2\n{KERNEL}"), false);
    judge(&KERNEL.replace("[defaults]", "[defaults]\nname = 'all'"), false);
    for text in ["version = 1", "kernel = []", "model = []", "[[model]]\nname = 'net'"] {
        judge(text, false);
    }
    let model = |keys: &str| format!("[[model]]\nfile = 'net.onnx'\n{keys}");
    for keys in ["", "dims.N = 1", "shapes.x = [1, 'L']", "layout.x = 'nhwc'", "outputs = ['y']"] {
        judge(&model(keys), true);
    }
    for keys in ["dims.N = 0", "shapes.x = 3", "layout = 'nchw8c'", "weights = 'near'", "batch = 1"]
    {
        judge(&model(keys), false);
    }
    let chain = |keys: &str| format!("{KERNEL}padding = 1\n[[chain]]\nname = 'c'\n{keys}");
    let pair = |keys: &str| chain(&format!("kernels = ['probe', 'probe']\n{keys}"));
    for keys in ["", "blocking.avx2.cuts = []", "blocking.AVX2 = { cuts = [1], strip_pixels = 9 }"]
    {
        judge(&pair(keys), true);
    }
    for keys in ["isa = 'avx2'", "blocking.avx2.cuts = [0]", "blocking.avx2.strip_pixels = 0"] {
        judge(&pair(keys), false);
    }
    let too_many = format!("kernels = {:?}", ["probe"; 33]);
    for keys in ["", "kernels = []", "kernels = 'probe'", "kernels = [1]", &too_many] {
        judge(&chain(keys), false);
    }
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../kernel-specs")).unwrap() {
        judge(&fs::read_to_string(entry.unwrap().path()).unwrap(), true);
    }
}

fn json(value: &Toml) -> Value {
    match value {
        Toml::String(text) => text.value().as_str().into(),
        Toml::Integer(number) => (*number.value()).into(),
        Toml::Float(number) => (*number.value()).into(),
        Toml::Boolean(truth) => (*truth.value()).into(),
        Toml::Array(entries) => entries.iter().map(json).collect(),
        Toml::InlineTable(table) => table.iter().map(|(key, value)| (key, json(value))).collect(),
        Toml::Datetime(_) => panic!("no spec has a date"),
    }
}

/// Validates by the keywords that the schema uses, and panics at any other.
fn allows(schema: &Value, value: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return schema == true };
    let entries = || value.as_object().into_iter().flatten();
    let items = value.as_array();
    keywords.iter().all(|(keyword, rule)| {
        let mut listed = rule.as_array().into_iter().flatten();
        match keyword.as_str() {
            "$schema" | "title" | "description" => true,
            "type" => match value {
                Value::Number(number) => rule == "number" || rule == "integer" && number.is_i64(),
                Value::Bool(_) => rule == "boolean",
                Value::String(_) => rule == "string",
                Value::Array(_) => rule == "array",
                _ => rule == "object",
            },
            "enum" => listed.any(|word| word == value),
            "anyOf" => listed.any(|schema| allows(schema, value)),
            "pattern" => value
                .as_str()
                .is_none_or(|it| Regex::new(rule.as_str().unwrap()).unwrap().is_match(it)),
            "minimum" => value.as_f64().is_none_or(|it| Some(it) >= rule.as_f64()),
            "maximum" => value.as_f64().is_none_or(|it| Some(it) <= rule.as_f64()),
            "items" => items.into_iter().flatten().all(|item| allows(rule, item)),
            "minItems" => items.is_none_or(|it| Some(it.len() as u64) >= rule.as_u64()),
            "maxItems" => items.is_none_or(|it| Some(it.len() as u64) <= rule.as_u64()),
            "required" => listed.all(|key| entries().any(|entry| key == entry.0)),
            "properties" => {
                entries().all(|(key, it)| rule.get(key).is_none_or(|rule| allows(rule, it)))
            }
            "propertyNames" => entries().all(|(key, _)| allows(rule, &key.as_str().into())),
            "additionalProperties" => {
                entries().all(|(key, it)| !schema["properties"][key].is_null() || allows(rule, it))
            }
            other => panic!("{other}"),
        }
    })
}
