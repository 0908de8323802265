//! Runs neighbouring nests a few rows at a time, so that what one writes is in cache for the next.
//!
//! The nests of a softmax, of a norm or of attention share their first axes, and no position of those
//! reads what another writes. A *turn* takes one position of each but the last, and some *rows* of
//! that. Threads share the turns, and a value that no later call reads is only ever one turn's.

use std::collections::HashMap;

use anyhow::Result;
use kernelgen_runtime::internal::ALIGNMENT;
use kernelgen_runtime::internal::model::Run;
use kernelgen_runtime::internal::portable::Operation;

use super::calls::{Buffer, Calls, Made, Series, Turns};
use super::job::Job;
use super::view::{Factor, View, merged};
use crate::graph::Dim;

const MOST_NESTS: usize = 16;
/// The bytes that a turn should go through: a part of any second-level cache, and enough to repay its calls.
const MOST_TURN_BYTES: i64 = 96 << 10;
const FEWEST_TURN_BYTES: i64 = 12 << 10;
/// Enough for many threads.
const WANTED_TURNS: i64 = 64;
/// Rows come in multiples of every tile's. A product reads its whole second factor for them.
const ROWS: i64 = 4;
const PRODUCT_ROWS: i64 = 24;
/// Rows that lie closer than this many elements are better taken in the lanes.
const LEAST_STEP: i64 = 16;

/// How some nests are cut into turns.
struct Split {
    /// The axes that they share and that have several positions.
    axes: Vec<usize>,
    /// Of the last of those in a turn.
    rows: i64,
}

impl Calls {
    pub fn take_turns(&mut self) -> Result<()> {
        let uses = self.uses();
        for Series { made, turns } in std::mem::take(&mut self.series) {
            if !matches!(turns, Turns::One) {
                self.series.push(Series { made, turns });
                continue;
            }
            self.close_loop();
            let mut rest = std::collections::VecDeque::from(made);
            while !rest.is_empty() {
                let jobs = rest.iter().take(MOST_NESTS).map_while(splittable);
                let jobs = Vec::from_iter(jobs);
                let splits = (2..=jobs.len()).map_while(|it| Some((it, self.split(&jobs[..it])?)));
                let longest = splits.filter(|(count, _)| meets_earlier(&jobs[..*count])).last();
                match longest.filter(|(_, split)| self.repays(jobs[0], split)) {
                    Some((count, split)) => {
                        let jobs = Vec::from_iter(rest.drain(..count).filter_map(|it| it.job));
                        self.in_turns(&jobs, &split, &uses)?;
                    }
                    None => self.call(rest.pop_front().expect("one is left")),
                }
            }
        }
        Ok(())
    }

    /// With as many axes as all these jobs allow.
    fn split(&self, jobs: &[&Job]) -> Option<Split> {
        let shape = &jobs[0].shape;
        let is_shared = |&axis: &usize| {
            jobs.iter()
                .all(|it| it.shape.get(axis) == Some(&shape[axis]) && !it.folded.contains(&axis))
        };
        let shared = (0..shape.len()).take_while(is_shared).filter(|&axis| !shape[axis].is(1));
        let mut axes = Vec::from_iter(shared.take(Run::AXES));
        while !axes.is_empty() && !self.are_apart(jobs, &axes) {
            axes.pop();
        }
        let (last, mut bytes) = (*axes.last()?, HashMap::new());
        for view in jobs.iter().flat_map(|job| job.views()) {
            let own = self.inner_elements(&view, last) * view.dtype.bytes();
            if view.step(last).is_some_and(|step| !step.is(0)) {
                bytes
                    .entry(view.buffer)
                    .and_modify(|it: &mut i64| *it = own.max(*it))
                    .or_insert(own);
            }
        }
        let row_bytes = bytes.into_values().fold(1, i64::saturating_add);
        let all: i64 = axes.iter().map(|&axis| shape[axis].at(&self.planned)).product();
        let wanted = (all / WANTED_TURNS).max(FEWEST_TURN_BYTES / row_bytes);
        let is_product = |job: &&Job| job.kind == "product" && last + 3 == job.shape.len();
        let unit = if jobs.iter().any(is_product) { PRODUCT_ROWS } else { ROWS };
        let rows = wanted.min(MOST_TURN_BYTES / row_bytes);
        let rows =
            if rows < unit && unit == ROWS { rows.max(1) } else { (rows / unit).max(1) * unit };
        let rows = shape[last].known().map_or(rows, |extent| even_rows(extent, rows));
        (row_bytes <= MOST_TURN_BYTES).then_some(Split { axes, rows })
    }

    /// Whether there are turns enough to give threads no less work than the nests would.
    fn repays(&self, job: &Job, Split { axes, rows }: &Split) -> bool {
        let all: i64 = axes.iter().map(|&axis| job.shape[axis].at(&self.planned)).product();
        all >= 4 * rows
    }

    /// The distinct elements of one position of an axis, at the planned sizes.
    fn inner_elements(&self, view: &View, axis: usize) -> i64 {
        let moving = view.axes[axis + 1..].iter().flatten().filter(|it| !it.step.is(0));
        moving.map(|factor| factor.extent.at(&self.planned)).fold(1, i64::saturating_mul)
    }

    /// Whether each position of these axes reads only what it has written itself, of all that the
    /// jobs write. That is so where they are the outermost axes of the buffer for every job.
    fn are_apart(&self, jobs: &[&Job], axes: &[usize]) -> bool {
        let (shape, last) = (&jobs[0].shape, axes[axes.len() - 1]);
        let steps = |view: &View| axes.iter().map(|&it| view.step(it)).collect::<Option<Vec<_>>>();
        let is_outer = |view: &View| {
            let is_far = |step: &Dim| step.is(0) || step.at(&self.planned).abs() >= LEAST_STEP;
            steps(view)
                .is_some_and(|it| it.iter().all(is_far) || self.inner_elements(view, last) == 1)
        };
        let is_outermost = |view: &View| {
            let Buffer::Arena(bytes) = &self.buffers[view.buffer] else { return false };
            let Some(steps) = steps(view) else { return false };
            let spans = axes.iter().zip(&steps).map(|(&axis, step)| &shape[axis] * step);
            let spans = Vec::from_iter(spans);
            &spans[0] * view.dtype.bytes() == *bytes && spans[1..] == steps[..steps.len() - 1]
        };
        let leaves = || jobs.iter().flat_map(|job| &job.value.leaves).map(|leaf| &leaf.view);
        let has_width = |job: &&Job| job.shape[last + 1..].iter().any(|extent| !extent.is(1));
        let is_apart = |buffer: usize| {
            let all = leaves().chain(jobs.iter().map(|job| &job.output));
            leaves().all(|view| view.buffer != buffer)
                || all.filter(|view| view.buffer == buffer).all(is_outermost)
        };
        jobs.iter().any(has_width)
            && jobs
                .iter()
                .all(|job| job.views().iter().all(is_outer) && is_apart(job.output.buffer))
    }

    /// Adds the calls of the whole turns, and then those of the rows that are left.
    fn in_turns(&mut self, jobs: &[Job], split: &Split, uses: &[usize]) -> Result<()> {
        let (Split { axes, rows }, shape) = (split, &jobs[0].shape);
        let (last, views) =
            (axes[axes.len() - 1], Vec::from_iter(jobs.iter().flat_map(Job::views)));
        let (mut own, mut bytes) = (HashMap::new(), Dim::from(0));
        for View { buffer, dtype, .. } in jobs.iter().map(|job| &job.output) {
            let here = Vec::from_iter(views.iter().filter(|view| view.buffer == *buffer));
            let is_read = here.len() > jobs.iter().filter(|it| it.output.buffer == *buffer).count();
            if let Buffer::Arena(whole) = &self.buffers[*buffer]
                && is_read
                && here.len() == uses[*buffer]
                && !own.contains_key(buffer)
            {
                self.unstored_bytes.push(whole.clone());
                own.insert(*buffer, self.buffer(Buffer::Turn(bytes.clone())));
                let size = here[0].step(last).expect("it has one factor")
                    * shape[last].least(*rows)
                    * dtype.bytes();
                bytes = bytes + size.ceil_div(ALIGNMENT as i64) * ALIGNMENT as i64;
            }
        }
        self.turn_bytes.push(bytes);

        let whole = shape[last].floor_div(*rows);
        let done = &whole * *rows;
        let left = &shape[last] - &done;
        let pieces = [(0.into(), Dim::from(*rows), whole), (done, left.clone(), left.least(1))];
        for (first, rows, count) in pieces.into_iter().filter(|piece| !piece.2.is(0)) {
            let mut turns = [1; Run::AXES].map(Dim::from);
            for (turns, &axis) in turns.iter_mut().zip(axes) {
                *turns = if axis == last { count.clone() } else { shape[axis].clone() };
            }
            let piece = Piece { axes, first, rows, own: &own };
            let call = |job: &Job| {
                let part = piece.of(job);
                let request = self.request(&part, part.planned_outputs(&self.planned))?;
                let strides = job.views().iter().map(|view| piece.strides(view)).collect();
                Ok(Made { strides, ..request.into() })
            };
            let made = jobs.iter().map(call).collect::<Result<_>>()?;
            self.series.push(Series { made, turns: Turns::Apart(turns) });
        }
        self.close_loop();
        Ok(())
    }
}

/// The first of some turns of equal size.
struct Piece<'a> {
    axes: &'a [usize],
    first: Dim,
    rows: Dim,
    /// The buffers that a turn has in place of others.
    own: &'a HashMap<usize, usize>,
}

impl Piece<'_> {
    fn of(&self, job: &Job) -> Job {
        let (mut part, last) = (job.clone(), self.axes[self.axes.len() - 1]);
        let leaves = part.value.leaves.iter_mut().map(|leaf| &mut leaf.view);
        for view in leaves.chain([&mut part.output]) {
            let step = view.step(last).expect("it has one factor");
            match self.own.get(&view.buffer) {
                Some(&buffer) => view.buffer = buffer,
                None => view.offset = &view.offset + &self.first * &step,
            }
            self.axes.iter().for_each(|&axis| view.axes[axis].clear());
            view.axes[last] = merged([Factor { extent: self.rows.clone(), step }]);
        }
        self.axes.iter().for_each(|&axis| part.shape[axis] = 1.into());
        part.shape[last] = self.rows.clone();
        part
    }

    fn strides(&self, view: &View) -> [Dim; Run::AXES] {
        std::array::from_fn(|index| {
            let axis = self.axes.get(index).filter(|_| !self.own.contains_key(&view.buffer));
            let step = axis.and_then(|&axis| view.step(axis)).unwrap_or(0.into());
            if index + 1 == self.axes.len() { step * &self.rows } else { step }
        })
    }
}

/// The job of a call, if each part of it is a job on the same parts of its tensors.
fn splittable(made: &Made) -> Option<&Job> {
    let job = made.job.as_ref().filter(|_| made.checks.is_none())?;
    let counts = job.value.operations.iter().any(|it| matches!(it, Operation::Position(_)));
    (job.windows.is_empty() && !job.value.has_lookup() && !counts).then_some(job)
}

/// Whether the last job reads what an earlier one reads or writes.
fn meets_earlier(jobs: &[&Job]) -> bool {
    let (last, earlier) = jobs.split_last().expect("several jobs");
    let is_read = |view: &View| last.value.leaves.iter().any(|it| it.view.buffer == view.buffer);
    earlier.iter().any(|job| job.views().iter().any(is_read))
}

/// About so many rows, which divide the extent if a multiple of [`ROWS`] near them does.
fn even_rows(extent: i64, rows: i64) -> i64 {
    let near =
        (rows * 2 / 3..=rows * 4 / 3).filter(|&it| it > 0 && it % ROWS == 0 && extent % it == 0);
    if extent <= rows * 4 / 3 { extent } else { near.max().unwrap_or(rows) }
}
