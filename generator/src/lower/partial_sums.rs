//! Starts a sum over a layer's pixels with a pool, which a chain can take as the link after that layer.
//!
//! The pool then reads each strip while it is in cache. Its windows lie within rows, so no order of
//! strips changes a bit, and a nest adds up the little that it leaves.

use super::calls::Buffer;
use super::convolutions::Convolution;
use super::job::Job;
use super::links::FEWEST_CHANNELS;
use super::parameters::Numerics;
use super::store::Store;
use super::view::{Factor, View, merged};
use crate::graph::{Binary, Dim, Type, Value, Window};
use crate::problem::{DType, PoolFold};

/// A smaller value is still in cache when the layer is done.
const FEWEST_BYTES: i64 = 512 << 10;
const WINDOWS: std::ops::RangeInclusive<i64> = 8..=128;
/// The sums in a row that keep a core's adders busy.
const FEWEST_SUMS: i64 = 64;

impl Store<'_> {
    /// Makes the call of that pool, if the job of a reduction adds up the pixels that the latest call
    /// has written. Returns the job that is then left.
    pub fn after_partial_sums(&mut self, value: Value, job: &Job) -> Option<Job> {
        let ((whole, shape), view) = (self.latest.clone()?, job.value.as_view()?);
        let channels = shape[1].known()?;
        let Buffer::Arena(bytes) = &self.calls.buffers[view.buffer] else { return None };
        let is_fit = job.fold == Binary::Add
            && self.calls.latest()?.args.last() == Some(&whole)
            && view.buffer == whole.buffer
            && view.offset.is(0)
            && *bytes == shape.iter().product::<Dim>() * view.dtype.bytes()
            && view.dtype.is_float()
            && channels >= FEWEST_CHANNELS
            && bytes.at(&self.calls.planned) >= FEWEST_BYTES;
        let row = shape.last()?.known().filter(|_| is_fit)?;
        let taps = WINDOWS.filter(|taps| row % taps == 0);
        let taps = taps.max_by_key(|taps| ((row / taps * channels).min(FEWEST_SUMS), *taps))?;
        let axes = shortened(view, &job.folded, &shape, taps)?;

        let (mut pooled, mut windows) = (shape.clone(), vec![Window::pointwise(); shape.len() - 2]);
        *pooled.last_mut()? = (row / taps).into();
        *windows.last_mut()? = Window { taps, stride: taps, ..Window::pointwise() };
        let pool = Convolution::pool(PoolFold::Sum, [&shape, &pooled], windows)?;
        let sums = self.calls.allocate(Type::F32, &pooled, 1);
        let mut numerics = Numerics::plain(view.dtype, Vec::new());
        numerics.types.dst = DType::F32;
        let mut summary = self.summary("pool", value, &job.value);
        summary.shape = pooled.iter().map(|extent| extent.at(&self.calls.planned)).collect();
        let args = vec![View::dense(view.buffer, view.dtype, &shape, 1), sums.clone()];
        let request = self.calls.filter(&pool, numerics, args, summary).ok()?;
        self.calls.call(request);

        let shape = axes.iter().map(|factors| factors.iter().map(|it| &it.extent).product());
        let shape = shape.collect();
        Some(Job { value: View { axes, ..sums }.into(), shape, ..job.clone() })
    }
}

/// The axes of a view of a channels-last value of this shape, on one with a pixel for every so many.
/// `None` unless all the pixels of an image are folded.
fn shortened(view: &View, folded: &[usize], shape: &[Dim], taps: i64) -> Option<Vec<Vec<Factor>>> {
    let (channels, pixels) = (&shape[1], shape[2..].iter().product::<Dim>());
    let mut axes = view.axes.clone();
    let all = Vec::from_iter(folded.iter().flat_map(|&axis| std::mem::take(&mut axes[axis])));
    axes[folded[0]] = merged(all);
    let of_pixels = Factor { extent: pixels.clone(), step: channels.clone() };
    axes[folded[0]].contains(&of_pixels).then_some(())?;
    for factor in axes.iter_mut().flatten() {
        if *factor == of_pixels {
            factor.extent = pixels.exact_div(&taps.into())?;
        } else if factor.step == &pixels * channels {
            factor.step = factor.step.exact_div(&taps.into())?;
        } else if (&factor.step * &factor.extent).known()? > channels.known()? {
            return None;
        }
    }
    Some(axes)
}
