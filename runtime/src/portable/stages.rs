//! The stages of a portable body: its schedule, and the code that each task leads to.

use alloc::vec;
use alloc::vec::Vec;

use super::axis::Side;
use super::convolution::Convolution;
use super::filter::{self, FilterPass};
use super::gradient::{self, GradientPass};
use super::product;
use crate::float_mode::DefaultMode;
use crate::link::Strip;
use crate::schedule::{Counting, Schedule, Sequence, Stage, Step, Task};
use crate::sizes::Sizes;

const PACK_PARAMETERS: usize = 0;
const PACK_WEIGHTS: usize = 1;
const FILTER: usize = 2;
const WEIGHTS_GRADIENT: usize = 3;
const BIAS_GRADIENT: usize = 4;
const COUNT: usize = 5;
const STRIP: usize = 6;
/// The numbers that one convolution's stages take. Those of a chain's next link follow them.
pub const STAGES: usize = 7;

/// How a convolution's stages are called.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calling {
    /// Its position in its chain.
    pub link: usize,
    /// Whether it runs a strip at a time.
    pub in_strips: bool,
}

impl Convolution<'_> {
    /// The stages and memory that [`execute`] expects, where `planned` are its own sizes.
    pub fn schedule(&self, planned: &Sizes, Calling { link, in_strips }: Calling) -> Schedule {
        // A size past the address space saturates, and then fails to allocate.
        let size = |count: i64| usize::try_from(count).unwrap_or(usize::MAX);
        let stage = |id, tasks, nanoseconds: f64| Stage {
            id: link * STAGES + id,
            tasks: size(tasks),
            nanoseconds: nanoseconds as u64,
        };
        let elements = |side| {
            let pixels: i64 = self.axes.iter().map(|axis| axis.extent(side)).product();
            (self.batch * pixels * self.tensor(side).channels) as f64
        };
        // About eight multiply-adds, or one load or store, in a nanosecond.
        let terms = self.taps() * self.width(Side::Wide);
        let nanoseconds =
            elements(Side::Narrow) * (terms as f64 / 8.0 + 1.0) + elements(Side::Wide);

        let (mut pack, mut run) = (Vec::new(), Vec::new());
        let (packed_bytes, local_bytes) = if let Some(output) = self.output {
            let (filter, parameters) =
                (FilterPass::new(self, output), self.parameters.len() as i64);
            pack.extend((parameters > 0).then(|| stage(PACK_PARAMETERS, parameters, 0.0)));
            pack.extend(
                self.pool.is_none().then(|| stage(PACK_WEIGHTS, filter.packing_tasks(), 0.0)),
            );
            let (id, tasks) = if in_strips { (STRIP, 1) } else { (FILTER, filter.tasks()) };
            run.push(stage(id, tasks, nanoseconds));
            (size(filter.packed_bytes()), size_of::<product::TaskScratch>())
        } else {
            let gradient = GradientPass::new(self);
            run.push(stage(WEIGHTS_GRADIENT, gradient.tasks(), nanoseconds));
            run.extend(
                self.diff_bias
                    .map(|(of, _)| stage(BIAS_GRADIENT, gradient.bias_tasks(of), elements(of))),
            );
            (0, size_of::<gradient::Workspace>())
        };
        let run =
            vec![Sequence { threads: Sequence::ALWAYS, rounds: 1, stages: run.into() }].into();
        let counting =
            (self.is_open() && !in_strips).then(|| Counting::new(link * STAGES + COUNT, planned));
        let steps = vec![Step { pack: pack.into(), run, counting, link: None }].into();
        Schedule { packed_bytes, shared_bytes: 0, local_bytes, kept_bytes: 0, steps }
    }

    /// What the stage of [`Counting`] writes.
    #[inline(always)]
    fn counts(&self) -> [usize; 3] {
        let Some(output) = self.output else {
            let gradient = GradientPass::new(self);
            let bias = self.diff_bias.map_or(0, |(side, _)| gradient.bias_tasks(side));
            return [1, gradient.tasks() as usize, bias as usize];
        };
        [1, FilterPass::new(self, output).tasks() as usize, 0]
    }
}

/// Carries out one task.
///
/// # Safety
///
/// `task` comes from an `Instance` with the [`Convolution::schedule`] of `convolution`, whose
/// tensors are as `convolution` describes them.
#[inline(always)]
pub unsafe fn execute(convolution: &Convolution, task: &Task) {
    let _mode = DefaultMode::enter();
    // SAFETY: the caller's promise, and each stage is the one that the schedule gave this number.
    unsafe {
        let call = &convolution.resized(&*task.sizes);
        match (convolution.output, task.stage % STAGES, convolution.diff_bias) {
            (_, COUNT, _) if convolution.is_open() => {
                task.shared.cast::<[usize; 3]>().write(call.counts())
            }
            (Some(output), stage @ (FILTER | STRIP), _) => {
                let strip = (stage == STRIP).then(|| task.shared.cast::<Strip>().read());
                FilterPass::new(call, output).compute(task, strip)
            }
            (Some(output), PACK_WEIGHTS, _) => filter::pack_weights(convolution, output, task),
            (Some(_), _, _) => convolution.parameters[task.index].pack(task),
            (None, BIAS_GRADIENT, Some((side, dtype))) => {
                GradientPass::new(call).sum_bias(side, dtype, task)
            }
            (None, _, _) => GradientPass::new(call).compute(task),
        }
    }
}

/// [`execute`], compiled once for all kernels. It is slower on layers with few terms in a sum.
///
/// # Safety
///
/// As for [`execute`].
#[inline(never)]
pub unsafe fn execute_shared(convolution: &Convolution, task: &Task) {
    // SAFETY: the caller's promise.
    unsafe { execute(convolution, task) }
}
