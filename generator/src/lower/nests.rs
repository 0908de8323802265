//! Makes the nest of a job: puts its loops in the order of memory, and chooses the one for the lanes.

use anyhow::{Result, bail, ensure};
use kernelgen_runtime::internal::Sizes;
use kernelgen_runtime::internal::model::{CallSizes, Word};
use kernelgen_runtime::internal::portable::{self, Nest, Operand, Operation};

use super::calls::{Calls, Made, Request, StepSummary};
use super::expression::{Expression, Leaf};
use super::job::{Confinement, Job, Loop};
use super::view::{ROW_MAJOR, View};
use crate::graph::Dim;
use crate::int::Size;
use crate::plan::kernel::Kernel;
use crate::plan::nest::NestProblem;

/// The lanes that make a loop over outputs as good for vectors as any folded one.
const ENOUGH_LANES: i64 = 8;

impl Calls {
    pub fn nest(&mut self, mut job: Job) -> Result<()> {
        let is_empty = |axis: &usize| job.shape[*axis].is(0);
        if (0..job.shape.len()).filter(is_empty).any(|axis| !job.folded.contains(&axis)) {
            return Ok(());
        }
        if job.folded.iter().any(is_empty) {
            // Nothing is read, so only the identity is folded.
            job.folded.iter().for_each(|&axis| {
                (job.shape[axis], job.output.axes[axis]) = (1.into(), Vec::new())
            });
            job.value = Expression::constant(job.fold.identity());
            job.windows.clear();
        }
        if job.loops().is_none() {
            for leaf in job.value.leaves.iter_mut() {
                *leaf = self.plain_copy(leaf, &job.shape)?;
            }
        }
        let shape = job.planned_outputs(&self.planned);
        job.value = job.value.held_as(!job.output.dtype.is_float() && job.folded.is_empty());
        let job = job.in_words();
        let request = self.request(&job, shape)?;
        self.call(Made { job: Some(job), ..request.into() });
        Ok(())
    }

    /// The call of a job that needs no copy of a leaf, whose result has this shape.
    pub fn request(&self, job: &Job, shape: Vec<i64>) -> Result<Request> {
        let Some(loops) = job.loops() else {
            bail!("its tensors are laid out in ways that no loops serve")
        };
        let (loops, along_fold) = self.ordered(loops, job);
        ensure!(
            loops.len() <= Nest::MOST_LOOPS,
            "it exceeds the limit of {} loops",
            Nest::MOST_LOOPS
        );
        self.nest_call(job, &loops, along_fold, shape)
    }

    /// A leaf with one factor to each axis, which is a copy unless it has that already.
    fn plain_copy(&mut self, leaf: &Leaf, shape: &[Dim]) -> Result<Leaf> {
        let mut views = [&leaf.view].into_iter().chain(leaf.lookup.iter().map(|it| &it.0));
        if views.all(View::is_unfactored) {
            return Ok(leaf.clone());
        }
        let inner =
            (0..shape.len()).rfind(|&axis| leaf.view.axes[axis].iter().any(|it| it.step.is(1)));
        let view = self.allocate(leaf.view.dtype, shape, inner.unwrap_or(ROW_MAJOR));
        let job = Job::map(leaf.clone().into(), shape, view.clone());
        ensure!(job.loops().is_some(), "its indices are laid out in a way that no loops serve");
        self.nest(job).map(|()| Leaf { view, lookup: None })
    }

    /// The loops over outputs, with those of a tile last, and then the folded ones. Also says
    /// whether vectors run along the last of these.
    fn ordered(&self, mut loops: Vec<Loop>, job: &Job) -> (Vec<Loop>, bool) {
        let leaves = job.value.leaves.len();
        let size = |dim: &Dim| dim.at(&self.planned).saturating_abs();
        let idle = Loop {
            extent: 1.into(),
            steps: vec![0.into(); 2 * leaves + 1],
            is_folded: false,
            pinned: None,
        };
        let output = loops.first().map_or(0, |first| first.steps.len() - 1);
        let stride = |it: &Loop| {
            if it.is_folded {
                it.steps[..leaves].iter().map(size).max().unwrap_or(0)
            } else {
                size(&it.steps[output])
            }
        };
        loops.sort_by_key(|it| (it.is_folded, -stride(it)));
        loops.dedup_by(|inner, outer| {
            let continues =
                outer.steps.iter().zip(&inner.steps).all(|(a, b)| *a == b * &inner.extent);
            let joins = continues
                && outer.is_folded == inner.is_folded
                && outer.pinned.or(inner.pinned).is_none();
            if joins {
                (outer.extent, outer.steps) = (&outer.extent * &inner.extent, inner.steps.clone());
            }
            joins
        });
        let (mut folded, mut kept): (Vec<_>, Vec<_>) =
            loops.into_iter().partition(|it| it.is_folded);

        let takes_lanes = |it: &Loop| {
            it.pinned.is_none() && it.steps[leaves..output].iter().all(|step| step.is(0))
        };
        let strided =
            |it: &Loop| it.steps[..leaves].iter().filter(|step| !step.is(0) && !step.is(1)).count();
        let along = |it: &Loop| {
            if takes_lanes(it) && strided(it) == 0 { size(&it.extent).min(ENOUGH_LANES) } else { 0 }
        };
        let is_read_along = |it: &&Loop| it.steps[..leaves].iter().any(|step| step.is(1));
        let best =
            |loops: &[Loop]| loops.iter().filter(is_read_along).map(along).max().unwrap_or(0);
        let along_fold = best(&folded) > best(&kept);
        // Planes that become pixels of a few bytes fill the lanes only as they are.
        let is_pixel =
            |it: &Loop| it.steps[output].is(1) && it.extent.known().is_some_and(|it| it <= 4);
        let interleaves = folded.is_empty()
            && job.output.dtype.bytes() == 1
            && matches!(&kept[..], [.., row, pixel] if is_pixel(pixel) && strided(pixel) > 0
                && row.steps[output] == pixel.extent && along(row) == ENOUGH_LANES);
        let mut tile = Vec::new();
        if interleaves {
            tile.extend([kept.pop(), kept.pop()].into_iter().flatten());
        } else if along_fold {
            let lanes =
                folded.iter().rposition(|it| is_read_along(&it) && along(it) == best(&folded));
            folded[lanes.unwrap_or(0)..].rotate_left(1);
        } else {
            let cost = |&index: &usize| {
                let (it, scatters) = (&kept[index], !kept[index].steps[output].is(1));
                (scatters && folded.is_empty(), strided(it), size(&it.steps[output]))
            };
            let lanes = (0..kept.len()).filter(|&index| takes_lanes(&kept[index])).min_by_key(cost);
            let lanes = lanes.map_or(idle.clone(), |index| kept.remove(index));
            // Rows that share their cache lines with the lanes' elements, or a factor of a product.
            let gain = |&index: &usize| {
                let steps = || kept[index].steps[..leaves].iter().zip(&lanes.steps);
                let transposes = steps().any(|(row, lane)| row.is(1) && !lane.is(0) && !lane.is(1));
                let shares =
                    !folded.is_empty() && steps().any(|(row, lane)| row.is(0) && lane.is(1));
                (transposes, if shares { size(&kept[index].extent) } else { 0 })
            };
            tile.extend((0..kept.len()).max_by_key(gain).map(|index| kept.remove(index)));
            tile.push(lanes);
        }
        let missing = 2_usize.saturating_sub(kept.len() + tile.len());
        let all = vec![idle; missing].into_iter().chain(kept).chain(tile).chain(folded);
        (all.collect(), along_fold)
    }

    fn nest_call(
        &self,
        job: &Job,
        loops: &[Loop],
        along_fold: bool,
        shape: Vec<i64>,
    ) -> Result<Request> {
        let mut given: Vec<Dim> = Vec::new();
        let mut word = |dim: &Dim| {
            dim.known().map(Word::Known).unwrap_or_else(|| {
                given.extend((!given.contains(dim)).then(|| dim.clone()));
                Word::Given(given.iter().position(|it| it == dim).expect("it was just added"))
            })
        };
        let (args, mut tables) = (job.views(), job.value.leaves.len()..);
        let lookups = job.value.leaves.iter().map(|it| {
            Some((it.lookup.as_ref().and_then(|_| tables.next())?, word(&it.lookup.as_ref()?.1)))
        });
        let lookups = Vec::from_iter(lookups);
        let operand = |(index, view): (usize, &View)| Operand {
            dtype: view.dtype.stored(),
            lookup: lookups.get(index).copied().flatten(),
        };
        let window = |Confinement { axes, window, extent }: &Confinement| {
            let [output_loop, folded_loop] = axes.map(|axis| {
                loops.iter().position(|it| it.pinned == Some(axis)).expect("it is pinned")
            });
            let (pad, extent) = (word(&window.pad), word(extent));
            portable::Window {
                output_loop,
                folded_loop,
                stride: window.stride,
                dilation: window.dilation,
                pad,
                extent,
            }
        };
        let windows = job.windows.iter().map(window).collect();
        let start = word(&job.first_position);
        let operation = |&it: &Operation| {
            if let Operation::Position(_) = it { Operation::Position(start) } else { it }
        };
        let nest = Nest {
            extents: loops.iter().map(|it| word(&it.extent)).collect(),
            kept: loops.iter().filter(|it| !it.is_folded).count(),
            fold: job.fold,
            along_fold,
            windows,
            operands: args.iter().enumerate().map(operand).collect(),
            steps: (0..args.len())
                .flat_map(|operand| loops.iter().map(move |it| &it.steps[operand]))
                .map(&mut word)
                .collect(),
            operations: job.value.operations.iter().map(operation).collect(),
        };
        ensure!(
            given.len() <= CallSizes::MOST_GIVEN,
            "it exceeds the limit of {} sizes in a kernel",
            CallSizes::MOST_GIVEN
        );

        let problem =
            NestProblem { nest, given: given.iter().map(|it| it.at(&self.planned)).collect() };
        // A fold of nothing still has its outputs.
        let volume = loops.iter().map(|it| it.extent.greatest(i64::from(it.is_folded))).product();
        let mut sizes = vec![Dim::from(1); size_of::<Sizes>() / size_of::<i64>()];
        sizes[Size::Output(0).word()] = volume;
        sizes.extend(given);
        sizes.truncate(if problem.given.is_empty() { Size::OUTER_WORDS } else { usize::MAX });
        let flops = if job.kind == "product" { 2.0 * problem.volume() as f64 } else { 0.0 };
        let summary =
            StepSummary { kind: job.kind, origins: job.value.origins.clone(), shape, flops };
        Ok(Request { kernel: Kernel::Nest(problem), params: Vec::new(), args, sizes, summary })
    }
}
