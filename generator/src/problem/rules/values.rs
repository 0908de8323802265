//! The range of each value by itself.
//!
//! The spec reader keeps the same ranges as it reads, where it can quote a value as it was written.

use super::types::{SPREADS, SRC_SCALES, STORAGE_TYPES};
use crate::problem::description::Description;
use crate::problem::fault::Fault;
use crate::problem::keyword::{Keyword, alternatives};
use crate::problem::post_op::PostOp;
use crate::problem::{limits, names};

/// The predicate of an integer past [`limits::MAGNITUDE`].
pub const TOO_LARGE: &str = "exceeds the limit of 2^40 in magnitude";
/// What a real number must be.
pub const FINITE: &str = "a number within the range of `f32`";

/// The predicate of a list with `count` entries, if that is past its limit.
pub fn too_long(count: usize, limit: usize) -> Option<String> {
    (count > limit).then(|| format!("has {count} entries, past the limit of {limit}"))
}

/// The values that are out of range.
pub fn check(description: &Description) -> Vec<Fault> {
    let Description { batch, groups, in_channels, out_channels, ref axes, .. } = *description;
    let mut faults = Vec::new();
    let mut integer = |key, value: i64, least: i64| {
        let fault = if value.unsigned_abs() > limits::MAGNITUDE as u64 {
            Fault::of(key, TOO_LARGE)
        } else if value < least {
            Fault::of(key, format_args!("must be at least {least}, not `{value}`"))
        } else {
            return;
        };
        // The axes of a square shape fail alike.
        if !faults.contains(&fault) {
            faults.push(fault);
        }
    };
    integer("batch", batch, 1);
    integer("in_channels", in_channels, 1);
    integer("out_channels", out_channels, 1);
    integer("groups", groups, 1);
    for axis in axes.iter().take(*limits::RANKS.end()) {
        integer("input_size", axis.input, 1);
        integer("kernel_size", axis.kernel, 1);
        integer("stride", axis.stride, 1);
        integer("dilation", axis.dilation, 1);
        integer("padding", axis.pad_begin, -limits::MAGNITUDE);
        integer("padding", axis.pad_end, -limits::MAGNITUDE);
        integer("output_padding", axis.output_padding, 0);
    }
    if !limits::RANKS.contains(&axes.len()) {
        let predicate = format!("must have 1 to 3 spatial extents, not {}", axes.len());
        faults.push(Fault::of("input_size", predicate));
    }

    let Description { ref post_ops, scales, zero_points, .. } = *description;
    match too_long(post_ops.len(), limits::POST_OPS) {
        Some(predicate) => faults.push(Fault::of("post_ops", predicate)),
        None => faults.extend(post_ops.iter().enumerate().flat_map(|(at, op)| post_op(at, op))),
    }
    for (key, of, for_src) in
        [("scales", scales, SRC_SCALES), ("zero_points", zero_points, SPREADS)]
    {
        let tensors =
            [("src", of.src, for_src), ("weights", of.weights, SPREADS), ("dst", of.dst, SPREADS)];
        for (tensor, per, valid) in tensors {
            if let Some(predicate) = per.and_then(|per| not_among(per, valid)) {
                faults.push(Fault::at(Some(key), format_args!("`{key}.{tensor}` {predicate}")));
            }
        }
    }
    faults
}

fn post_op(index: usize, op: &PostOp) -> Vec<Fault> {
    let predicates = match op {
        PostOp::Unary(unary) => {
            Vec::from_iter(unary.stated().map(|(key, value)| (key, not_finite(value))))
        }
        PostOp::Sum { scale, .. } => vec![("scale", not_finite(*scale))],
        PostOp::Binary(_, operand) => vec![
            ("operand", names::objection(&operand.name, names::operand_flaw)),
            ("dtype", not_among(operand.dtype, STORAGE_TYPES)),
        ],
    };
    let faults = predicates.into_iter();
    faults.filter_map(|(key, predicate)| Some(Fault::of_post_op(index, key, predicate?))).collect()
}

fn not_finite(value: f32) -> Option<String> {
    if value.is_nan() {
        return Some("must be a number, not `nan`".to_owned());
    }
    value.is_infinite().then(|| format!("must be {FINITE}, not `{value}`"))
}

fn not_among<T: Keyword + PartialEq>(value: T, valid: &[T]) -> Option<String> {
    (!valid.contains(&value)).then(|| {
        let words = Vec::from_iter(valid.iter().map(|valid| valid.word()));
        format!("must be {}, not `{}`", alternatives(&words), value.word())
    })
}
