//! Random chains of post-ops.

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
pub fn chain(rng: &mut Rng, steps: usize) -> String {
    let steps: Vec<_> = (0..steps).map(|_| step(rng)).collect();
    format!("[{}]", steps.join(", "))
}

fn step(rng: &mut Rng) -> String {
    if one_in(rng, 7) {
        format!(r#"{{ op = "sum", scale = {:?} }}"#, pick(rng, &[1.0, 1.0, 0.5, -2.0]))
    } else if one_in(rng, 3) {
        // With so few names, some steps share an operand.
        let (op, per) = (pick(rng, BINARY), pick(rng, &["scalar", "channel", "element"]));
        format!(r#"{{ op = "{op}", operand = "{per}_{}", per = "{per}" }}"#, rng.u8(..2))
    } else {
        pick(rng, UNARY).to_owned()
    }
}
