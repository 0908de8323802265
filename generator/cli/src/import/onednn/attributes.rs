//! oneDNN's attributes, in logs and in benchdnn's options. Each is served, refused, or known to
//! allow the result that a kernel gives anyway.

use anyhow::{Context, Result, bail, ensure};
use kernelgen::import::quoted;
use kernelgen::problem::{DType, ImageSide, PostOp};

use super::kernel::{NotedDraft, dtype};
use super::masks::{Axes, QUANTISED};
use super::{depthwise, post_ops};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attribute {
    PostOps,
    Scales,
    /// The only scale before oneDNN 3.
    OutputScale,
    ZeroPoints,
    Accumulation,
    Rounding,
    Dropout,
    /// One that chooses how oneDNN works, or permits less precision without demanding it.
    Hint,
}

impl Attribute {
    /// By any name that a release gives it, less the prefix `attr-`.
    pub fn named(name: &str) -> Option<Self> {
        Some(match &*name.replace('_', "-") {
            "post-ops" => Self::PostOps,
            "scales" => Self::Scales,
            "oscale" => Self::OutputScale,
            "zero-points" => Self::ZeroPoints,
            "acc" | "acc-mode" => Self::Accumulation,
            "rounding-mode" | "irmode" => Self::Rounding,
            "dropout" => Self::Dropout,
            "scratchpad" | "scratchpad-mode" | "fpmath" | "deterministic" => Self::Hint,
            _ => return None,
        })
    }

    fn entries(self, value: &str) -> Vec<String> {
        // Older releases put a list in quotes, and join post-ops by `;` and tensors by `_`.
        let mut value = value.trim_matches('\'').to_owned();
        if matches!(self, Self::Scales | Self::ZeroPoints) {
            let [whole, uncut] = OF_DEPTHWISE;
            value = value.to_lowercase().replace(whole, uncut);
            for tensor in ["src", "wei", "dst"] {
                value = value.replace(&format!("_{tensor}"), &format!("+{tensor}"));
            }
            value = value.replace(uncut, whole);
        }
        let mut entries = Vec::<String>::new();
        for piece in value.split(['+', ';']).filter(|piece| !piece.is_empty()) {
            match entries.last_mut() {
                // A number such as `3.4e+38` has been cut.
                Some(last) if piece.starts_with(|it: char| it.is_ascii_digit()) => *last += piece,
                _ => entries.push(piece.to_owned()),
            }
        }
        entries
    }

    pub fn has_depthwise(self, value: &str) -> bool {
        self.entries(value).iter().any(|entry| self.depthwise(entry).is_some())
    }

    /// The parameters of an entry that is the `dw` post-op.
    fn depthwise(self, entry: &str) -> Option<String> {
        depthwise::parameters(entry).filter(|_| self == Self::PostOps)
    }

    fn apply(self, kernel: &mut NotedDraft, entry: &str) -> Result<()> {
        let mut parts = entry.split(':');
        let (first, rest) = (parts.next().unwrap_or_default(), Vec::from_iter(parts));
        let last = rest.last().unwrap_or(&first).to_lowercase();
        match self {
            Self::PostOps => post_ops::append(kernel.last(), first, &rest)?,
            Self::Scales | Self::ZeroPoints => self.quantise(kernel, first, &rest)?,
            Self::OutputScale => output_scale(kernel, &first.to_lowercase())?,
            Self::Accumulation => ensure!(
                matches!(&*last, "strict" | "relaxed" | "any" | "f32" | "s32"),
                "kernels accumulate in `f32` or `i32`"
            ),
            Self::Rounding => {
                ensure!(matches!(&*last, "environment" | "nearest"), "kernels round to nearest");
            }
            Self::Dropout => ensure!(first.parse() == Ok(0.0), "kernels have no dropout"),
            Self::Hint => {}
        }
        Ok(())
    }

    /// `parameters` are a mask, and then any of a value, a type and the shape of a group.
    fn quantise(self, kernel: &mut NotedDraft, tensor: &str, parameters: &[&str]) -> Result<()> {
        let (kernel, tensor) = match tensor.strip_prefix(OF_DEPTHWISE[0]) {
            Some(tensor @ ("wei" | "dst")) if self == Self::Scales => {
                (kernel.depthwise.as_deref_mut().context("there is no `dw` post-op")?, tensor)
            }
            _ => (kernel, tensor),
        };
        let (owner, axes) = match tensor {
            "src" | "src0" => ("src", Axes::image(kernel, ImageSide::Src)),
            "wei" => ("weights", Axes::weights(kernel)),
            "dst" => ("dst", Axes::image(kernel, ImageSide::Dst)),
            _ => bail!("kernels have no such tensor"),
        };
        let (mask, others) = parameters.split_first().context("it lacks a mask")?;
        let per = Some(axes.spread(mask, &QUANTISED)?);
        let (of, kind, taken) = match self {
            Self::Scales => (&mut kernel.draft.scales, "scale", DType::F32),
            _ => (&mut kernel.draft.zero_points, "zero_point", DType::I32),
        };
        match owner {
            "src" => of.src = per,
            "weights" => of.weights = per,
            _ => of.dst = per,
        }
        for other in others {
            // A star marks a value that is given at run time.
            let value = other.trim_end_matches('*');
            if !matches!(value, "" | "host_scalar") && value.parse::<f64>().is_err() {
                ensure!(!value.contains('x'), "kernels have no values for groups of elements");
                kernel.replace_type(&format!("{owner}_{kind}"), dtype(value)?, taken);
            }
        }
        Ok(())
    }
}

/// How the name of a tensor of the `dw` post-op starts, and the same without a `_` to cut at.
const OF_DEPTHWISE: [&str; 2] = ["attr_post_op_dw_", "dw."];

/// Gives a kernel that has its types, bias and layouts all its attributes, with their values.
/// `complete` tells the kernel of a `dw` post-op what the file says of its tensors elsewhere.
pub fn apply<'a>(
    kernel: &mut NotedDraft,
    attributes: impl IntoIterator<Item = (Attribute, &'a str)>,
    complete: impl Fn(&mut NotedDraft) -> Result<()>,
) -> Result<()> {
    // The post-ops go first, since a scale may be that of `dw`.
    let mut attributes = Vec::from_iter(attributes);
    attributes.sort_by_key(|&(attribute, _)| attribute != Attribute::PostOps);
    for (attribute, value) in attributes {
        for entry in attribute.entries(value) {
            let applied = match attribute.depthwise(&entry) {
                Some(parameters) => depthwise::kernel(kernel, &parameters)
                    .and_then(|second| complete(kernel.depthwise.insert(second.into()))),
                None => attribute.apply(kernel, &entry),
            };
            applied.with_context(|| format!("in the attribute {}", quoted(&entry)))?;
        }
    }
    depthwise::join_scales(kernel)?;
    // oneDNN's `sum` passes over the quantisation of `dst`, which needs saying only if there is one.
    let draft = &mut kernel.last().draft;
    if draft.scales.dst.or(draft.zero_points.dst).is_none() {
        for op in &mut draft.post_ops {
            if let PostOp::Sum { zero_point, .. } = op {
                zero_point.take_if(|value| *value == 0);
            }
        }
    }
    Ok(())
}

fn output_scale(kernel: &mut NotedDraft, mask: &str) -> Result<()> {
    if mask == "none" {
        return Ok(());
    }
    kernel.draft.scales.weights =
        Some(Axes::image(kernel, ImageSide::Dst).spread(mask, &QUANTISED)?);
    if kernel.draft.bias {
        kernel.note("oneDNN's output scale is `weights_scale`; multiply `bias` by it too.".into());
    }
    Ok(())
}

/// The attributes in a text, where spaces and semicolons part them unless they are in quotes.
pub fn list(text: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let attributes = text.split(move |letter| {
        is_quoted ^= letter == '\'';
        !is_quoted && matches!(letter, ' ' | ';')
    });
    attributes.filter(|attribute| !attribute.is_empty())
}
