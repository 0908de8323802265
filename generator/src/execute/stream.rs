//! A signal through a stream in blocks, each a guarded call.

use std::ops::Range;

use kernelgen_runtime::internal::{History, Sizes};

use super::body::Body;
use super::error::RunError;
use super::guarded::{self, CallOptions, PackedBody};
use crate::problem::{Field, Problem, Role};
use crate::tensor::{Placement, Tensor, Tensors};

/// Feeds the inputs of `signal`, which is the body's problem at another length, to a new stream in
/// blocks of these lengths, and returns the joined outputs. Before that the stream takes the first
/// block and is reset.
pub fn run_stream(
    body: &Body,
    signal: &Problem,
    inputs: &Tensors,
    blocks: &[usize],
    options: CallOptions,
) -> Result<Tensors, RunError> {
    let (streaming, batch) =
        (body.chain.first().stream().expect("a stream"), signal.batch as usize);
    let whole = signal.args().pop().expect("`dst` is the last field");
    let mut dst = Tensor::zeros(whole.clone(), Placement::Start)?;
    PackedBody::with(body, inputs, options, |packed| {
        let mut history = History::new_in(guarded::allocator(options.placement), streaming, batch)?;
        let mut done = Sizes::default();
        for (index, &length) in blocks.iter().take(1).chain(blocks).enumerate() {
            if index == 1 {
                history.reset();
                done = Sizes::default();
            }
            let block = history.block(batch, length)?;
            let range = |field: &Field| match field.name.as_str() {
                "src" => done.input_length..done.input_length + block.input_length,
                _ => done.output_length..done.output_length + block.output_length,
            };
            let mut parts = Tensors::default();
            for whole in signal.args() {
                let mut field = whole.clone();
                let (axis, range) = (signal.length_axis(&whole), range(&whole));
                axis.iter().for_each(|&axis| field.shape[axis] = range.end - range.start);
                let mut part = Tensor::zeros(field, Placement::Start)?;
                if whole.role != Role::Output {
                    for (there, here) in runs(&whole, axis, range) {
                        part.bytes_mut()[here].copy_from_slice(&inputs[&whole.name].bytes()[there]);
                    }
                }
                parts.0.push(part);
            }
            let fields: Vec<Field> = parts.0.iter().map(|part| part.field().clone()).collect();
            let outputs = packed.call(&fields, &parts, |args, run| {
                // SAFETY: the history gave the block, and `src` was made for it.
                unsafe {
                    history.advance(args[0], &block, |src, sizes| {
                        run(&[&[src], &args[1..]].concat(), sizes)
                    })
                }
            })?;
            for (there, here) in runs(&whole, signal.length_axis(&whole), range(&whole)) {
                dst.bytes_mut()[there].copy_from_slice(&outputs["dst"].bytes()[here]);
            }
            done.input_length += block.input_length;
            done.output_length += block.output_length;
        }
        Ok(())
    })?;
    Ok(Tensors(vec![dst]))
}

/// The bytes of a tensor that lie in a range of one axis, each run with its place in that part alone.
/// Without an axis, they are all its bytes.
fn runs(
    whole: &Field,
    axis: Option<usize>,
    range: Range<i64>,
) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let (axis, range) = axis.map_or((0, 0..whole.shape[0]), |axis| (axis, range));
    let position = whole.shape[axis + 1..].iter().product::<i64>() * whole.dtype.bytes();
    let (length, count) = (whole.shape[axis], range.end - range.start);
    let bytes =
        move |first: i64| (first * position) as usize..((first + count) * position) as usize;
    (0..whole.shape[..axis].iter().product::<i64>())
        .map(move |plane| (bytes(plane * length + range.start), bytes(plane * count)))
}
