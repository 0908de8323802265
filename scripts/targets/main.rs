//! Compares the kernels of `kernels.toml` with plain loops, in every kind of context.
//!
//! The arguments are the bodies that this CPU must pick for `f32`, and for the other types.

use std::hint::black_box;
use std::{env, thread};

use kernels::runtime::{Context, Error, Executor, bf16};

const IN: usize = 6;
const OUT: usize = 18;

/// A channels-last convolution of one image, with three taps a row.
#[derive(Clone, Copy)]
struct Shape {
    input: [usize; 2],
    output: [usize; 2],
    rows: usize,
    padding: [usize; 2],
    stride: usize,
    groups: usize,
}

const DENSE: Shape =
    Shape { input: [9, 10], output: [9, 10], rows: 3, padding: [1, 1], stride: 1, groups: 1 };

impl Shape {
    /// Of `src`, `weights` and `dst`, sums the one at position `result` from the other two.
    fn sums(self, tensors: [&[f32]; 3], result: usize) -> Vec<f32> {
        let Self { input, output, rows, padding, stride, groups } = self;
        let mut sums = vec![0.0; tensors[result].len()];
        let terms = IN / groups * rows * 3;
        for dst in 0..output[0] * output[1] * OUT {
            let (pixel, out) = (dst / OUT, dst % OUT);
            for term in 0..terms {
                let row = (pixel / output[1] * stride + term / 3 % rows).wrapping_sub(padding[0]);
                let column = (pixel % output[1] * stride + term % 3).wrapping_sub(padding[1]);
                if row < input[0] && column < input[1] {
                    let channel = out / (OUT / groups) * (IN / groups) + term / (3 * rows);
                    let at = [(row * input[1] + column) * IN + channel, out * terms + term, dst];
                    let factors = (0..3).filter(|&tensor| tensor != result);
                    sums[at[result]] +=
                        factors.map(|tensor| tensors[tensor][at[tensor]]).product::<f32>();
                }
            }
        }
        sums
    }
}

/// Small integers, which every type holds.
fn values(length: usize) -> Vec<f32> {
    (0..length).map(|index| ((index * index + length) % 97 % 7) as f32 - 3.0).collect()
}

#[track_caller]
fn compare(actual: &[f32], expected: &[f32]) {
    assert!(actual.len() == expected.len() && expected.iter().any(|&value| value != 0.0));
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() < 2e-3, "element {index} is {actual}, not {expected}");
    }
}

fn fixed_sizes(context: &mut Context, wide: &str, narrow: &str) -> Result<(), Error> {
    macro_rules! forward {
        ($module:ident, $isa:expr, $shape:expr, $convert:expr, $post_op:expr) => {{
            use kernels::$module::*;
            let (src, weights) = (values(SRC_LEN), values(WEIGHTS_LEN));
            let convert = |values: &[f32]| Vec::from_iter(values.iter().copied().map($convert));
            let kernel = Kernel::new(Params { weights: &convert(&weights) })?;
            assert_eq!(kernel.isa().name(), $isa);
            let mut dst = [999_i16.into(); DST_LEN];
            kernel.run(context, Args { src: &convert(&src), dst: &mut dst })?;
            let dst = dst.map(|value| value as f32);
            let sums = $shape.sums([&src, &weights, &dst], 2);
            compare(&dst, &Vec::from_iter(sums.into_iter().map($post_op)));
        }};
    }
    forward!(direct, wide, DENSE, f32::from, f32::from);
    forward!(winograd, wide, DENSE, f32::from, f32::from);
    let strided = Shape { output: [5, 5], stride: 2, groups: 6, ..DENSE };
    forward!(grouped, wide, strided, f32::from, f32::tanh);
    forward!(integer, narrow, DENSE, |value| value as i8, f32::from);
    forward!(half, narrow, DENSE, bf16::from_f32, f32::from);

    use kernels::{data_gradient as data, weights_gradient as filter};
    let (src, weights) = (&values(filter::SRC_LEN), &values(data::WEIGHTS_LEN));
    let diff_dst = &values(data::DIFF_DST_LEN);
    let diff_src = &mut [f32::NAN; data::DIFF_SRC_LEN];
    data::Kernel::new(data::Params { weights })?.run(context, data::Args { diff_dst, diff_src })?;
    compare(diff_src, &DENSE.sums([src, weights, diff_dst], 0));
    let diff_weights = &mut [f32::NAN; filter::DIFF_WEIGHTS_LEN];
    let args = filter::Args { src, diff_dst, diff_weights };
    filter::Kernel::new(filter::Params {})?.run(context, args)?;
    compare(diff_weights, &DENSE.sums([src, weights, diff_dst], 1));
    Ok(())
}

fn sizes_at_run_time(context: &mut Context) -> Result<(), Error> {
    use kernels::resizable::*;
    let weights = &values(WEIGHTS_LEN);
    let kernel = Kernel::new(Params { weights })?;
    for (batch, length) in [(1, 1), (3, 4), (2, 23)] {
        let sizes = sizes(batch, length)?;
        let (src, dst) = (&values(sizes.src_len), &mut vec![f32::NAN; sizes.dst_len]);
        kernel.run(context, Args { batch, length, src, dst })?;
        let shape = Shape { input: [length, 10], output: [length, 10], ..DENSE };
        for (src, dst) in src.chunks(src.len() / batch).zip(dst.chunks(dst.len() / batch)) {
            compare(dst, &shape.sums([src, weights, dst], 2));
        }
    }
    Ok(())
}

fn stream(context: &mut Context) -> Result<(), Error> {
    use kernels::streamed::*;
    const LENGTH: usize = 100;
    let (weights, signal) = (&values(WEIGHTS_LEN), &values(LENGTH * IN));
    let (kernel, mut stream) = (Kernel::new(Params { weights })?, Stream::new()?);
    let shape =
        Shape { input: [1, LENGTH], output: [1, LENGTH], rows: 1, padding: [0, 2], ..DENSE };
    let mut scratch = vec![0xff; SCRATCH.lent_bytes(context.threads())];
    for block in [1, 7, LONGEST_BLOCK] {
        let mut joined = [f32::NAN; LENGTH * OUT];
        for (src, dst) in signal.chunks(block * IN).zip(joined.chunks_mut(block * OUT)) {
            stream.run_with_scratch(&kernel, context, &mut scratch, Args { src, dst })?;
        }
        compare(&joined, &shape.sums([signal, weights, &joined], 2));
        stream.reset();
    }
    Ok(())
}

fn subnormals(context: &mut Context, flushes: bool) -> Result<(), Error> {
    use kernels::direct::*;
    let kernel = Kernel::new(Params { weights: &[1e20; WEIGHTS_LEN] })?;
    let mut dst = [f32::NAN; DST_LEN];
    kernel.run(context, Args { src: &[1e-40; SRC_LEN], dst: &mut dst })?;
    assert!(dst.iter().all(|&value| if flushes { value == 0.0 } else { value > 1e-20 }));
    assert!(black_box(1e-40_f32) * black_box(1e20) > 0.0, "the mode was not restored");
    Ok(())
}

struct Spawning;

impl Executor for Spawning {
    fn threads(&self) -> usize {
        3
    }

    fn run(&self, jobs: usize, job: &(dyn Fn() + Sync)) {
        thread::scope(|scope| (0..jobs).for_each(|_| drop(scope.spawn(job))));
    }
}

fn main() -> Result<(), Error> {
    let [_, wide, narrow] = Vec::from_iter(env::args()).try_into().expect("two arguments");
    for mut context in [Context::serial(), Context::parallel(), Context::with_executor(Spawning)] {
        fixed_sizes(&mut context, &wide, &narrow)?;
        sizes_at_run_time(&mut context)?;
        stream(&mut context)?;
        subnormals(&mut context, false)?;
        subnormals(&mut context.flush_subnormals(true), true)?;
    }
    println!("right results from {wide} and {narrow}");
    Ok(())
}
