//! Random pools, with any layout, type, post-ops and blocking.

use super::family::LAYOUTS;
use super::types::Readable;
use super::{Kernel, Rng, one_in, pick, post_ops};

const CHANNELS: &[i64] = &[1, 2, 3, 4, 7, 8, 9, 16, 17, 24, 33, 64, 70];
/// The most inputs of all windows together.
const MOST_TAPS: i64 = 600_000;

/// The pool with this number.
pub fn pool(seed: u64, number: u64) -> Kernel {
    let rng = &mut Rng::with_seed(Rng::with_seed(seed).u64(..) ^ number);
    let kernel = loop {
        let longest = pick::<&[i64]>(rng, &[&[150], &[30, 30], &[30, 30], &[8, 9, 10]]);
        let size = Vec::from_iter(longest.iter().map(|&most| rng.i64(1..=most)));
        let (batch, channels) = (pick(rng, &[1, 1, 2, 3]), pick(rng, CHANNELS));
        let kernel = Kernel::new(&format!("pool_{number}")).with("batch", batch);
        if let Some(kernel) = kernel.pooling(rng, batch, channels, &size) {
            break kernel;
        }
    };
    let (own, src) = (pick(rng, &["f32", "f32", "f32", "bf16", "f16"]), pick(rng, LAYOUTS));
    let (mut kernel, readable) = match own {
        "f32" => (kernel, Readable::F32),
        _ => (kernel.with_narrow_types(own, own, pick(rng, &[own, "f32"]), "f32"), Readable::ANY),
    };
    if rng.bool() {
        kernel =
            kernel.with("layout", format!("{{ src = {src:?}, dst = {:?} }}", pick(rng, LAYOUTS)));
    }
    if one_in(rng, 3) {
        let steps = rng.usize(1..=3);
        kernel = kernel.with("post_ops", post_ops::chain(rng, steps, readable));
    }
    if one_in(rng, 3) { kernel.with_blocking(rng) } else { kernel }
}

impl Kernel {
    /// Makes it a pool of such an input, unless that would have no output or be too large.
    pub fn pooling(self, rng: &mut Rng, batch: i64, channels: i64, size: &[i64]) -> Option<Self> {
        let (is_max, is_global, ceil_mode) = (rng.bool(), one_in(rng, 10), rng.bool());
        let [mut windows, mut strides, mut dilations] = [const { Vec::new() }; 3];
        let (mut padding, mut taps) = (Vec::new(), batch * channels);
        for &input in size {
            let window = if is_global { input } else { pick(rng, &[1, 2, 2, 3, 3, 3, 4, 5, 9]) };
            let stride = pick(rng, &[1, 1, 2, 2, 3, window, 7]);
            let dilation = if is_max && !is_global { pick(rng, &[1, 1, 1, 2, 5]) } else { 1 };
            let reach = (window - 1) * dilation + 1;
            let sides = match rng.u8(..3) {
                0 => [0, 0],
                1 => [reach / 2; 2],
                _ => [rng.i64(0..reach), rng.i64(0..reach)],
            };
            let room = input + sides[0] + sides[1] - reach;
            taps *= (room >= 0).then_some((room / stride + 1) * window)?;
            windows.push(window);
            strides.push(stride);
            dilations.push(dilation);
            padding.push(sides);
        }
        let kernel = match is_max {
            true => self.with_word("op", "max_pool").with("dilation", format!("{dilations:?}")),
            false => self.with_word("op", "avg_pool").with("count_include_pad", rng.bool()),
        };
        (taps <= MOST_TAPS).then(|| {
            kernel
                .with("in_channels", channels)
                .with("input_size", format!("{size:?}"))
                .with("kernel_size", format!("{windows:?}"))
                .with("stride", format!("{strides:?}"))
                .with("padding", format!("{padding:?}"))
                .with("ceil_mode", ceil_mode)
        })
    }
}
