//! Small ONNX models, written as lines of text.

use kernelgen::problem::Problem;
use onnx_rs::ast::{
    self, Attribute, AttributeType, DataType, Dimension, Graph, Node, OperatorSetId, TensorProto,
    TensorShape, TensorShapeDimension, TensorTypeProto, TypeProto, TypeValue, ValueInfo,
};

use crate::Folder;

pub struct Model(pub Graph<'static>);

impl Model {
    /// Each line, or part of one up to a `;`, is one of these:
    ///
    /// ```text
    /// input x N,4,9                a float input; `declare` states the shape of another value
    /// floats w 2,4,3               an initializer with the values of `numbers`
    /// scalar half 0.5
    /// reals scales 0.5,2           a list
    /// u8 zero 4 0,128              also `i8` and `i32`, with values that repeat. The shape `-` is
    ///                              that of a scalar, and the values `?` are those of `integers`
    /// ints shape 0,-1              a list; `index` makes a scalar
    /// y Conv x,w pads=1,1 group:2  a node, with a list and a single attribute
    /// output y
    /// ```
    pub fn new(text: &str) -> Self {
        let mut graph = Graph::default();
        let text: &'static str = text.to_owned().leak();
        for line in text.split(['\n', ';']).filter(|line| !line.trim().is_empty()) {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["input", name, shape] => graph.input.push(typed(name, shape)),
                ["declare", name, shape] => graph.value_info.push(typed(name, shape)),
                ["output", name] => graph.output.push(ValueInfo { name, ..Default::default() }),
                ["floats", name, shape] => {
                    let values = numbers(name, list(shape).iter().product::<i64>() as usize);
                    graph.initializer.push(TensorProto::from_f32(name, list(shape), values));
                }
                ["scalar", name, value] => {
                    let value = vec![value.parse().unwrap()];
                    graph.initializer.push(TensorProto::from_f32(name, vec![], value));
                }
                ["reals", name, values] => {
                    let values = Vec::from_iter(values.split(',').map(|it| it.parse().unwrap()));
                    let shape = vec![values.len() as i64];
                    graph.initializer.push(TensorProto::from_f32(name, shape, values));
                }
                [kind @ ("u8" | "i8" | "i32"), name, shape, values] => {
                    graph.initializer.push(narrow(kind, name, shape, values));
                }
                [kind @ ("ints" | "index"), name, values] => {
                    let values = list(values);
                    let shape = Vec::from_iter((kind == "ints").then_some(values.len() as i64));
                    graph.initializer.push(TensorProto::from_i64(name, shape, values));
                }
                [outputs, op, inputs, ref attributes @ ..] => graph.node.push(Node {
                    name: outputs,
                    op_type: op.into(),
                    input: inputs.split(',').collect(),
                    output: outputs.split(',').collect(),
                    attribute: attributes.iter().map(|text| attribute(text)).collect(),
                    ..Default::default()
                }),
                _ => panic!("{line}"),
            }
        }
        Self(graph)
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.bytes_in(17)
    }

    pub fn bytes_in(&self, opset: i64) -> Vec<u8> {
        onnx_rs::encode(&ast::Model {
            ir_version: 8,
            opset_import: vec![OperatorSetId { domain: "", version: opset }],
            graph: Some(self.0.clone()),
            ..Default::default()
        })
    }

    /// A folder with the model as `net.onnx`.
    pub fn folder(&self) -> Folder {
        let folder = Folder::new();
        folder.write("net.onnx", self.bytes());
        folder
    }

    /// The spec's kernels and its text.
    #[track_caller]
    pub fn import(&self, options: &str) -> (Vec<Problem>, String) {
        let folder = self.folder();
        folder.succeeds(format!("import net.onnx {options}").trim_end());
        (folder.kernels("net.toml"), folder.text("net.toml"))
    }
}

/// Values that depend on the name alone. Those of a variance are positive.
pub fn numbers(name: &str, count: usize) -> Vec<f32> {
    let mut random =
        fastrand::Rng::with_seed(name.bytes().fold(0, |seed, byte| seed << 7 ^ u64::from(byte)));
    let least = if name == "variance" { 0.1 } else { -0.5 };
    (0..count).map(|_| least + random.f32()).collect()
}

/// Bytes that depend on the name alone.
pub fn integers(name: &str, count: usize) -> Vec<u8> {
    numbers(name, count).into_iter().map(|it| ((it + 0.5) * 256.0) as u8).collect()
}

fn narrow(kind: &str, name: &'static str, shape: &str, values: &str) -> TensorProto<'static> {
    let shape = if shape == "-" { Vec::new() } else { list(shape) };
    let count = shape.iter().product::<i64>() as usize;
    let (data_type, size) = match kind {
        "u8" => (DataType::Uint8, 1),
        "i8" => (DataType::Int8, 1),
        _ => (DataType::Int32, 4),
    };
    let bytes = if values == "?" {
        integers(name, size * count)
    } else {
        let values = list(values).into_iter().cycle().take(count);
        values.flat_map(|it| it.to_le_bytes().into_iter().take(size)).collect()
    };
    TensorProto::from_raw(name, shape, data_type, bytes.leak())
}

fn list(text: &str) -> Vec<i64> {
    text.split(',').map(|number| number.parse().unwrap()).collect()
}

fn typed(name: &'static str, shape: &'static str) -> ValueInfo<'static> {
    let dim = shape.split(',').map(|size| TensorShapeDimension {
        value: size.parse().map_or(Dimension::Param(size), Dimension::Value),
        denotation: "",
    });
    let shape = Some(TensorShape { dim: dim.collect() });
    let value = Some(TypeValue::Tensor(TensorTypeProto { elem_type: DataType::Float, shape }));
    ValueInfo { name, r#type: Some(TypeProto { value, denotation: "" }), ..Default::default() }
}

fn attribute(text: &'static str) -> Attribute<'static> {
    let (name, value) = text.split_once(['=', ':']).unwrap();
    let named = |r#type| Attribute { name, r#type, ..Default::default() };
    match (value.parse(), value.parse()) {
        _ if text.contains('=') => Attribute { ints: list(value), ..named(AttributeType::Ints) },
        (Ok(i), _) => Attribute { i, ..named(AttributeType::Int) },
        (_, Ok(f)) => Attribute { f, ..named(AttributeType::Float) },
        _ => Attribute { s: value.as_bytes(), ..named(AttributeType::String) },
    }
}
