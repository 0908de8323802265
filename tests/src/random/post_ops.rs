//! Random chains of post-ops.

use super::types::Readable;
use super::{Rng, one_in, pick};

/// Every unary post-op, with its default parameters and with others.
const UNARY: &[&str] = &[
    r#""relu""#,
    r#""relu6""#,
    r#""leaky_relu""#,
    r#"{ op = "leaky_relu", alpha = -1.5 }"#,
    r#"{ op = "clamp", min = -0.75, max = 1.25 }"#,
    r#"{ op = "clamp", min = -1.0 }"#,
    r#"{ op = "clamp", max = 0.5 }"#,
    r#"{ op = "linear", alpha = 0.5, beta = -2.0 }"#,
    r#""abs""#,
    r#""square""#,
    r#""abs", "sqrt""#,
    r#""relu6", "exp""#,
    r#""abs", { op = "linear", beta = 0.5 }, "log""#,
    r#"{ op = "pow", exponent = 3.0 }"#,
    r#""abs", { op = "pow", exponent = 1.7 }"#,
    r#""round""#,
    r#""tanh""#,
    r#""sigmoid""#,
    r#""silu""#,
    r#""elu""#,
    r#"{ op = "elu", alpha = 0.25 }"#,
    r#""softplus""#,
    r#""mish""#,
    r#""gelu""#,
    r#""gelu_tanh""#,
    r#""hardsigmoid""#,
    r#"{ op = "hardsigmoid", alpha = 0.2, beta = 0.4 }"#,
    r#""hardswish""#,
];

const BINARY: &[&str] = &["add", "sub", "mul", "div", "min", "max", "prelu"];

/// A TOML list of `steps` random steps, of which a few are several post-ops.
pub fn chain(rng: &mut Rng, steps: usize, readable: Readable) -> String {
    let steps: Vec<_> = (0..steps).map(|_| step(rng, readable)).collect();
    format!("[{}]", steps.join(", "))
}

fn step(rng: &mut Rng, readable: Readable) -> String {
    // Where types vary, the steps that load a value matter most.
    let is_narrow = readable.operands.len() > 1;
    if one_in(rng, if is_narrow { 4 } else { 7 }) {
        let scale = pick(rng, &[1.0, 1.0, 0.5, -2.0]);
        let dtype = readable.sum.map(|dtype| format!(r#", dtype = "{dtype}""#)).unwrap_or_default();
        let zero_points: &[_] = match readable.sum {
            Some("u8") => &[0, 3, 255],
            Some("i8" | "i32") => &[0, 3, -128],
            _ => &[0],
        };
        let zero_point = match is_narrow && one_in(rng, 2) {
            true => format!(", zero_point = {}", pick(rng, zero_points)),
            false => String::new(),
        };
        format!(r#"{{ op = "sum", scale = {scale:?}{dtype}{zero_point} }}"#)
    } else if one_in(rng, if is_narrow { 2 } else { 3 }) {
        // With so few names, some steps share an operand.
        let (op, per) = (pick(rng, BINARY), pick(rng, &["scalar", "channel", "element"]));
        let dtype = pick(rng, readable.operands);
        let name = format!("{per}_{dtype}_{}", rng.u8(..2));
        format!(r#"{{ op = "{op}", operand = "{name}", per = "{per}", dtype = "{dtype}" }}"#)
    } else {
        pick(rng, UNARY).to_owned()
    }
}
