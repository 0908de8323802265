//! oneDNN's `dw` post-op: a depthwise convolution of the output, which becomes a second kernel.

use anyhow::{Context, Result, ensure};
use kernelgen::import::{MAGNITUDE, quoted};
use kernelgen::problem::{Axis, DType, Description, ImageSide, Op, Pass, Per, Types};

use super::kernel::{NotedDraft, dtype};
use super::masks::{Axes, QUANTISED};

/// What follows the name in `dw:k3s1p1:u8` or the older `dw_k3s1p1:u8`, if a post-op is one.
pub fn parameters(post_op: &str) -> Option<String> {
    let post_op = post_op.to_lowercase();
    let rest = post_op.strip_prefix("dw")?;
    rest.strip_prefix([':', '_']).or(rest.is_empty().then_some(rest)).map(str::to_owned)
}

/// The kernel that reads the output of `first`, whose weights' type and bias it takes after.
pub fn kernel(first: &NotedDraft, parameters: &str) -> Result<NotedDraft> {
    let before = &first.draft;
    ensure!(first.depthwise.is_none(), "a convolution takes only one `dw`");
    ensure!(
        (before.op, before.pass, before.axes.len()) == (Op::Conv, Pass::Forward, 2),
        "`dw` follows only the forward pass of a 2-D convolution"
    );
    let mut parameters = parameters.split(':');
    let shape = parameters.next().unwrap_or_default();
    let window = window(shape).with_context(|| {
        format!("expected a kernel size, stride and padding like `k3s1p1`, not {}", quoted(shape))
    })?;
    let dst = parameters.next().map_or(Ok(DType::F32), dtype)?;

    let channels = before.out_channels;
    let axes = before.axes.iter().map(|earlier| axis(earlier.output, window)).collect();
    let draft = Description {
        batch: before.batch,
        groups: channels,
        bias: before.bias,
        types: Types { src: before.types.dst, dst, ..before.types },
        src_layout: before.dst_layout,
        dst_layout: before.dst_layout,
        ..Description::new(Op::Conv, channels, channels, axes)
    };
    let earlier_post_ops = before.post_ops.len() + 1;
    let mut kernel = NotedDraft { earlier_post_ops, ..NotedDraft::new(draft, true) };
    set_scales(&mut kernel, parameters)?;
    Ok(kernel)
}

/// The three numbers of `k3s2p1`.
fn window(text: &str) -> Option<[i64; 3]> {
    let (kernel, rest) = text.strip_prefix('k')?.split_once('s')?;
    let (stride, padding) = rest.split_once('p')?;
    let number =
        |text: &str, least| text.parse().ok().filter(|it| (least..=MAGNITUDE).contains(it));
    Some([number(kernel, 1)?, number(stride, 1)?, number(padding, 0)?])
}

/// The output is the input over the stride, rounded up, whatever padding that takes at the end.
fn axis(input: i64, [kernel, stride, padding]: [i64; 3]) -> Axis {
    let mut axis = Axis {
        input,
        output: (input + stride - 1) / stride,
        kernel,
        stride,
        dilation: 1,
        pad_begin: padding,
        pad_end: padding,
        output_padding: 0,
    };
    if axis.implied_output(Op::Conv) != axis.output {
        axis.pad_end = axis.implied_padding(Op::Conv) - padding;
    }
    axis
}

/// Older releases end the post-op with a mask for the weights' scale and one for that of `dst`.
/// A value may follow each. Only the first can be a number, which it is in a log.
fn set_scales<'a>(kernel: &mut NotedDraft, mut words: impl Iterator<Item = &'a str>) -> Result<()> {
    let axes = Axes::image(kernel, ImageSide::Dst);
    let spread = |mask: Option<&str>| -> Result<Option<Per>> {
        mask.filter(|&mask| mask != "none").map(|mask| axes.spread(mask, &QUANTISED)).transpose()
    };
    let is_value = |word: &str| word == "*" || word.trim_end_matches('*').parse::<f64>().is_ok();
    kernel.draft.scales.weights = spread(words.next())?;
    let mut masks = words.filter(|word| !is_value(word));
    kernel.draft.scales.dst = spread(masks.next())?;
    ensure!(masks.next().is_none(), "it has too many parameters");
    if kernel.draft.bias && kernel.draft.scales.weights.is_some() {
        kernel.note("Before oneDNN 3, `weights_scale` multiplies `bias` too.".into());
    }
    Ok(())
}

/// Has the depthwise kernel, if any, undo the scale with which the first stores its output.
pub fn join_scales(first: &mut NotedDraft) -> Result<()> {
    let Some(second) = &mut first.depthwise else { return Ok(()) };
    ensure!(first.draft.zero_points.dst.is_none(), "`dw` takes no zero point of `dst`");
    second.draft.scales.src = first.draft.scales.dst;
    if second.draft.scales.src.is_some() {
        second.note("Give `src_scale` the value of `dst_scale` in the kernel before.".into());
    }
    Ok(())
}
