//! The rules that join the kernels of a chain.

use crate::problem::checked::Problem;
use crate::problem::description::{Layout, Pass};
use crate::problem::fields::Field;
use crate::problem::keyword::Keyword;
use crate::problem::post_op::PostOp;
use crate::problem::types::Per;

/// Why some kernels are no chain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkFault {
    /// A sentence that names the kernels.
    pub message: String,
    /// The index of each link at fault, with its spec key to point at. The last is the culprit.
    pub places: Vec<(usize, &'static str)>,
}

type Named = (String, Problem);

/// Every rule that the kernels break, in this order.
pub fn check(kernels: &[Named]) -> Vec<LinkFault> {
    let unfit = Vec::from_iter((0..kernels.len()).filter_map(|index| unfit(kernels, index)));
    if !unfit.is_empty() {
        return unfit;
    }
    let joints = (1..kernels.len()).filter_map(|index| joint(kernels, index));
    joints.chain((1..kernels.len()).filter_map(|index| operands(kernels, index))).collect()
}

/// What keeps a kernel from its place, whatever its neighbours are.
fn unfit(kernels: &[Named], index: usize) -> Option<LinkFault> {
    let (name, problem) = &kernels[index];
    let sums = problem.post_ops.iter().any(|op| matches!(op, PostOp::Sum { .. }));
    let (key, flaw) = if problem.pass != Pass::Forward {
        ("pass", format!("is a `{}` pass, but a chain takes only `forward`", problem.pass.word()))
    } else if problem.streaming {
        ("streaming", "is `streaming`, which no kernel of a chain may be".to_owned())
    } else if sums && index + 1 < kernels.len() {
        ("post_ops", "has a `sum`, which only the last kernel of a chain may have".to_owned())
    } else {
        return None;
    };
    Some(LinkFault { message: format!("`{name}` {flaw}"), places: vec![(index, key)] })
}

/// How a kernel disagrees with the one before it.
fn joint(kernels: &[Named], index: usize) -> Option<LinkFault> {
    let [(before, writer), (after, reader)] = [&kernels[index - 1], &kernels[index]];
    let outputs = Vec::from_iter(writer.axes.iter().map(|axis| axis.output));
    let inputs = Vec::from_iter(reader.axes.iter().map(|axis| axis.input));
    let differences = [
        (writer.out_channels != reader.in_channels, "channels", ["out_channels", "in_channels"]),
        (outputs != inputs, "size", ["input_size"; 2]),
        (writer.batch != reader.batch, "batch", ["batch"; 2]),
        (writer.types.dst != reader.types.src, "type", ["dtype"; 2]),
        (writer.dst_layout != reader.src_layout, "layout", ["layout"; 2]),
    ];
    let places = |[first, second]: [&'static str; 2]| vec![(index - 1, first), (index, second)];
    if let Some((_, what, keys)) = differences.into_iter().find(|difference| difference.0) {
        let written = tensor(&writer.args().pop()?, Some(writer.dst_layout));
        let read = tensor(&reader.args()[0], Some(reader.src_layout));
        let message = format!(
            "`{before}` and `{after}` disagree in {what}: `{before}` writes {written}, and \
             `{after}` reads {read}"
        );
        return Some(LinkFault { message, places: places(keys) });
    }
    let dynamic = |problem: &Problem| [problem.dynamic_batch, problem.dynamic_length];
    (dynamic(writer) != dynamic(reader)).then(|| LinkFault {
        message: format!("`{before}` and `{after}` must have the same `dynamic` sizes"),
        places: places(["dynamic"; 2]),
    })
}

/// How a kernel disagrees with an earlier one on an operand that both name.
fn operands(kernels: &[Named], index: usize) -> Option<LinkFault> {
    let described = |problem: &Problem| {
        let operands = problem.operands().into_iter().zip(problem.args().into_iter().skip(1));
        let layout = |per| (per == Per::Element).then_some(problem.dst_layout);
        operands.map(|(operand, field)| (field, layout(operand.per))).collect::<Vec<_>>()
    };
    let (after, own) = (&kernels[index].0, described(&kernels[index].1));
    (0..index).find_map(|earlier| {
        let (before, between) = (&kernels[earlier].0, &kernels[earlier + 1..=index]);
        let message = described(&kernels[earlier].1).into_iter().find_map(|(field, layout)| {
            let (other, other_layout) = own.iter().find(|other| other.0.name == field.name)?;
            let start = format!("the operand `{}` is one tensor, but", field.name);
            let blocks = layout.and_then(Layout::block).is_some();
            let channels = [earlier, index].map(|link| kernels[link].1.out_channels);
            if (&field, layout) != (other, *other_layout) || blocks && channels[0] != channels[1] {
                let (first, second) = (tensor(&field, layout), tensor(other, *other_layout));
                let [few, many] = channels;
                return Some(format!(
                    "{start} `{before}` reads {first} for {few} channels, and `{after}` reads \
                     {second} for {many}"
                ));
            }
            (layout.is_some() && !keeps_length(between)).then(|| {
                format!("{start} the lengths of `{before}` and `{after}` can differ in a call")
            })
        })?;
        Some(LinkFault { message, places: vec![(earlier, "post_ops"), (index, "post_ops")] })
    })
}

/// Whether kernels that keep the planned length keep every other that a call can bring.
fn keeps_length(kernels: &[Named]) -> bool {
    kernels.iter().all(|(_, problem)| !problem.dynamic_length || problem.axes[0].stride == 1)
}

fn tensor(field: &Field, layout: Option<Layout>) -> String {
    let layout = layout.map(|layout| format!(" in `{}`", layout.word())).unwrap_or_default();
    format!("{} {:?}{layout}", field.dtype.word(), field.shape)
}
