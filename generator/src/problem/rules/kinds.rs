//! What a pool and a matrix product need of the convolution that describes them.

use crate::problem::axis::{Axis, Op};
use crate::problem::description::{Description, Embedding, Pass};
use crate::problem::fault::Fault;
use crate::problem::keyword::Keyword;
use crate::problem::kind::{Kind, PoolFold};
use crate::problem::types::DType::{Bf16, F16, F32};
use crate::problem::types::Types;

/// Every rule of this file that a description breaks. Its filter is within the limit on taps.
pub fn check(description: &Description) -> Vec<Fault> {
    let Description { op, pass, groups, in_channels, out_channels, ref axes, .. } = *description;
    let all = |holds: fn(&Axis) -> bool| axes.iter().all(holds);
    let is_dense = all(|axis| axis.dilation == 1);
    let mut needs = match description.kind {
        Kind::Convolution => return Vec::new(),
        Kind::MatrixProduct => vec![
            ("groups", groups == 1, "1"),
            ("kernel_size", all(|axis| axis.kernel == 1), "1"),
            ("stride", all(|axis| axis.stride == 1), "1"),
            ("dilation", is_dense, "1"),
            ("padding", all(|axis| [axis.pad_begin, axis.pad_end] == [0, 0]), "0"),
        ],
        Kind::Pool(pool) => vec![
            ("op", op == Op::Conv, "that of a `conv`"),
            ("pass", pass == Pass::Forward, "`forward`"),
            ("out_channels", out_channels == in_channels, "absent or equal to `in_channels`"),
            ("groups", groups == in_channels, "equal to `in_channels`"),
            ("dilation", is_dense || pool.fold == PoolFold::Max, "1"),
            ("padding", all(pads_within_reach), "at least 0, and less than the window's reach"),
            ("bias", !description.bias, "false"),
        ],
    };
    needs.push(("streaming", !description.streaming, "false"));
    let Embedding { open_inner, open_padding, .. } = description.embedding;
    let is_closed = !open_inner.contains(&true) && !open_padding.contains(&true);
    needs.push(("input_size", is_closed, "fixed but for the length"));
    let word = description.operator().word();
    let unmet = needs.into_iter().filter(|need| !need.1);
    unmet.map(|(key, _, need)| Fault::of(key, format_args!("of `{word}` must be {need}"))).collect()
}

/// Otherwise a window could hold nothing but padding.
fn pads_within_reach(axis: &Axis) -> bool {
    [axis.pad_begin, axis.pad_end].iter().all(|side| (0..axis.reach()).contains(side))
}

/// A pool can read these types.
pub fn pool_types(types: Types) -> Result<(), Fault> {
    let Types { src, dst, .. } = types;
    if matches!(src, F32 | Bf16 | F16) && (dst == src || dst == F32) {
        return Ok(());
    }
    let predicate = format!(
        "has `{}` in `src` and `{}` in `dst`, but a pool reads `f32`, `bf16` or `f16`, and writes \
         the same or `f32`",
        src.word(),
        dst.word()
    );
    Err(Fault::of("dtype", predicate))
}
