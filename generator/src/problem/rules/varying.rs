//! The rules for a length that varies: by call, or from block to block of a stream.

use crate::problem::axis::{Axis, Op};
use crate::problem::description::{Description, Pass};
use crate::problem::fault::Fault;
use crate::problem::keyword::Keyword;
use crate::problem::limits;

/// The pass may have a `dynamic` length.
pub fn dynamic_length(pass: Pass) -> Result<(), Fault> {
    if pass == Pass::Forward {
        return Ok(());
    }
    let pass = pass.word();
    Err(Fault::of("dynamic", format_args!("cannot have `length` in `{pass}`, only in `forward`")))
}

/// The kernel may be `streaming`. `axes` is empty if they are faulty.
pub fn streaming(pass: Pass, axes: &[Axis], is_causal: bool) -> Result<(), Fault> {
    let needs = [
        (axes.len() > 1).then_some("an `input_size` with one axis"),
        (pass != Pass::Forward).then_some("`pass = \"forward\"`"),
        (!is_causal)
            .then_some("`padding = \"causal\"`, or the `[[begin, end]]` that it stands for"),
        // The extra outputs at the end of each block would not be in the one-shot result.
        axes.iter().any(|axis| axis.output_padding > 0).then_some("`output_padding = 0`"),
    ];
    let unmet = Vec::from_iter(needs.into_iter().flatten());
    if unmet.is_empty() {
        return Ok(());
    }
    Err(Fault::of("streaming", format_args!("needs {}", unmet.join(" and "))))
}

/// The stride of a `deconv` along a length that varies is within the limit.
pub fn stride(description: &Description) -> Result<(), Fault> {
    let (Description { op, axes, .. }, limit) = (description, limits::OPEN_STRIDE);
    if description.has_open_length() && *op == Op::Deconv && axes[0].stride > limit {
        let predicate = format!("exceeds the limit of {limit} for a `deconv` whose length varies");
        return Err(Fault::of("stride", predicate));
    }
    Ok(())
}
