//! The one way to a problem: a description that has passed every rule.

use std::ops::Deref;

use super::axis::{Axis, Op};
use super::description::{Description, Pass};
use super::fault::Fault;
use super::rules::{kinds, post_ops, shape, types, values, varying, volume};

/// A valid [`Description`], which can be read but not changed.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem(Description);

impl Deref for Problem {
    type Target = Description;

    fn deref(&self) -> &Description {
        &self.0
    }
}

impl Problem {
    /// Checks a description, and works out the `output` of each axis.
    ///
    /// Fails with at least one fault. A rule is passed over if it needs a value that is faulty.
    pub fn new(mut description: Description) -> Result<Self, Vec<Fault>> {
        let mut faults = values::check(&description);
        if !faults.is_empty() {
            return Err(faults);
        }
        description.bias &= description.pass != Pass::BackwardData;
        let Description { op, pass, groups, in_channels, out_channels, .. } = description;

        faults.extend(shape::groups(groups, "in_channels", in_channels).err());
        faults.extend(shape::groups(groups, "out_channels", out_channels).err());
        let axes = &description.axes;
        faults.extend(shape::taps(axes.iter().map(|axis| axis.kernel)).err());
        faults.extend(shape::output_padding(op, axes.iter().map(|axis| axis.output_padding)).err());
        if faults.is_empty() {
            faults.extend(kinds::check(&description));
        }
        if faults.is_empty() {
            let ceil_mode = description.kind.has_ceil_mode();
            faults.extend(shape::complete(op, ceil_mode, &mut description.axes).err());
        }
        let has_shape = faults.is_empty();

        faults.extend(post_ops::check(&description));
        let Description { types, scales, zero_points, .. } = description;
        let pooled = description.kind.pool().map_or(Ok(()), |_| kinds::pool_types(types));
        match pooled.and_then(|()| types::combination(types, pass)) {
            Ok(()) => faults.extend(types::quantisation(types, scales, zero_points)),
            Err(fault) => faults.push(fault),
        }
        if description.dynamic_length {
            faults.extend(varying::dynamic_length(pass).err());
        }
        if has_shape {
            let axes = &description.axes;
            if description.streaming {
                let is_causal = [axes[0].pad_begin, axes[0].pad_end] == axes[0].causal_padding(op);
                faults.extend(varying::streaming(pass, axes, is_causal).err());
            }
            faults.extend(varying::stride(&description).err());
            faults.extend(volume::tensors(&description).err());
            faults.extend(volume::integer_terms(&description).err());
        }
        if faults.is_empty() { Ok(Self(description)) } else { Err(faults) }
    }

    /// A copy to change, which [`Problem::new`] then checks again.
    pub fn to_description(&self) -> Description {
        self.0.clone()
    }

    /// The number of filter taps.
    pub fn taps(&self) -> i64 {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    /// The operations of the direct method, with taps that fall on padding counted. A tap of a
    /// pool is one.
    pub fn flops(&self) -> f64 {
        let narrow = |axis: &Axis| match self.op {
            Op::Conv => axis.output as f64,
            Op::Deconv => axis.input as f64,
        };
        let pixels = self.batch as f64 * self.axes.iter().map(narrow).product::<f64>();
        let channels = (self.in_channels / self.groups) as f64 * self.out_channels as f64;
        let operations = if self.kind.pool().is_some() { 1.0 } else { 2.0 };
        operations * pixels * self.taps() as f64 * channels
    }
}
