//! Runs the steps of a chain.
//!
//! A part is some links that line buffers join. Its tasks are strips of its last link's output,
//! and each pulls what it needs through the links before. A thread that goes on to the next strip
//! keeps the lines that both read, and any other computes them anew, with the same bits.
//!
//! A body addresses a line buffer as if it were the whole tensor, so it is given the address at
//! which that tensor would start.

use core::{ptr, slice};

use crate::link::{Link, Source, Strip, Strips};
use crate::schedule::{Complete, Schedule, Stage, Step, Task, TaskFn};
use crate::sizes::Sizes;

/// The bytes at the start of the kept scratch, before any line buffer.
pub const CURSOR_BYTES: usize = size_of::<[Cursor; Link::MOST]>();

/// How far a link has come on one thread.
#[derive(Clone, Copy)]
struct Cursor {
    /// The first position that its line buffer holds.
    base: i64,
    /// The units that it computes for the present strip.
    first: i64,
    end: i64,
}

/// Two or more links that run strip by strip, in one call.
struct Part<'a> {
    steps: &'a [Step],
    sizes: &'a [Sizes],
    /// The offset of the kept scratch in a thread's.
    kept_at: usize,
    /// The strips of an image, or of the batch.
    strips: i64,
}

/// One link of a part, with the positions of its output.
struct Walker<'a> {
    link: &'a Link,
    strips: &'a Strips,
    extent: i64,
    position_bytes: i64,
}

/// Gives `complete` every stage of a call, where `call` holds the chain's own tensors and memory.
///
/// # Safety
///
/// The schedule is a chain's, and `call` and `body` suit it at these `sizes`.
pub unsafe fn run(
    schedule: &Schedule,
    call: Task,
    sizes: &Sizes,
    threads: usize,
    body: TaskFn<'_>,
    complete: Complete<'_>,
) {
    // A block of a stream may bring a layer nothing new.
    if sizes.batch == 0 || sizes.input_length == 0 {
        return;
    }
    let (mut all, mut length) = ([Sizes::default(); Link::MOST], sizes.input_length);
    for (step, own) in schedule.steps.iter().zip(&mut all) {
        let found = link(step).geometry.sizes(sizes.batch as usize, length as usize);
        *own = found.expect("the chain's geometry allows the call");
        length = own.output_length;
    }
    let mut earlier = 0;
    for steps in schedule.steps.split_inclusive(|step| !link(step).is_followed()) {
        let sizes = &all[earlier..][..steps.len()];
        earlier += steps.len();
        if let ([step], [sizes]) = (steps, sizes) {
            let mut tensors = [ptr::null_mut(); Link::MOST_ARGS];
            // SAFETY: the caller's promise.
            let call = unsafe { own_task(link(step), &call, sizes, &mut tensors) };
            step.for_stages(call, sizes, threads, body, |stage, task| complete(stage, task, body));
        } else {
            let part = Part::new(steps, sizes, schedule.local_bytes);
            // SAFETY: the caller's promise, and these are the tasks of the part's stage.
            complete(&part.stage(), call, &|task| unsafe { part.compute(task, body) });
        }
    }
}

fn link(step: &Step) -> &Link {
    step.link.as_ref().expect("each step of a chain is a link")
}

/// The task as a link sees it. Its line buffers are left for the caller to put among `tensors`.
///
/// # Safety
///
/// `chain` holds the `Args` of the link's chain.
unsafe fn own_task(link: &Link, chain: &Task, sizes: &Sizes, tensors: &mut [*mut u8]) -> Task {
    for (tensor, source) in tensors.iter_mut().zip(link.args.iter()) {
        match *source {
            Source::Arg(field) | Source::Stored(field) => {
                // SAFETY: the caller's promise.
                *tensor = unsafe { chain.tensors.add(field).read() }
            }
            Source::Shared(offset) => *tensor = chain.shared.wrapping_add(offset),
            Source::Lines(_) => {}
        }
    }
    let packed = chain.packed.wrapping_add(link.packed_at);
    Task { tensors: tensors.as_ptr(), packed, sizes, ..*chain }
}

impl<'a> Part<'a> {
    fn new(steps: &'a [Step], sizes: &'a [Sizes], kept_at: usize) -> Self {
        let mut part = Self { steps, sizes, kept_at, strips: 0 };
        let last = part.walker(steps.len() - 1);
        part.strips = div_ceil(last.units(), last.strips.room);
        part
    }

    fn walker(&self, index: usize) -> Walker<'a> {
        let (link, sizes) = (link(&self.steps[index]), &self.sizes[index]);
        let strips = link.strips.as_ref().expect("a link with a line buffer runs in strips");
        let bytes = (link.geometry.dst.position * link.geometry.dst.element_bytes) as i64;
        let (extent, position_bytes) = match strips.along_batch {
            true => (sizes.batch, bytes * sizes.output_length),
            false => (sizes.output_length, bytes),
        };
        Walker { link, strips, extent, position_bytes }
    }

    fn stage(&self) -> Stage {
        let images = if self.walker(0).strips.along_batch { 1 } else { self.sizes[0].batch };
        Step::of_strips(self.steps, (images * self.strips) as usize)
    }

    /// Computes the strip that `task` stands for.
    ///
    /// # Safety
    ///
    /// It is a task of [`Part::stage`], with the chain's tensors and memory.
    unsafe fn compute(&self, task: &Task, body: TaskFn<'_>) {
        let (image, index) = (task.index as i64 / self.strips, task.index as i64 % self.strips);
        let (kept, last) = (task.local.wrapping_add(self.kept_at), self.steps.len() - 1);
        // SAFETY: the kept scratch is this thread's, starts with room for them, and any bits will do.
        let cursors = unsafe { slice::from_raw_parts_mut(kept.cast::<Cursor>(), last + 1) };
        let units = self.walker(last).units();
        let start = |index: i64| index * (units / self.strips) + index.min(units % self.strips);
        cursors[last] = Cursor { base: 0, first: start(index), end: start(index + 1) };
        for own in (0..last).rev() {
            let (reader, Cursor { first, end, .. }) = (self.walker(own + 1), cursors[own + 1]);
            let Strips { step, reads, .. } = reader.strips;
            let needed = [first * step + reads.start, (end - 1) * step + reads.end];
            // SAFETY: the cursor is that of the strip before, if the task follows one.
            unsafe {
                self.walker(own).advance(&mut cursors[own], needed, task.follows && index > 0, kept)
            };
        }

        let mut tensors = [ptr::null_mut(); Link::MOST_ARGS];
        for (own, (step, cursor)) in self.steps.iter().zip(cursors).enumerate() {
            let Walker { link, strips, extent, position_bytes } = self.walker(own);
            let base = image * extent + cursor.base;
            let [first, end] = [cursor.first, cursor.end]
                .map(|units| image * extent + (units * strips.unit).min(extent));
            let origin = |at| kept.wrapping_add(at).wrapping_sub((base * position_bytes) as usize);
            let lines = link.lines().map_or(ptr::null_mut(), origin);
            if first < end {
                tensors[link.args.len() - 1] = lines;
                let mut strip = Strip { first: first * strips.pixels, end: end * strips.pixels };
                // SAFETY: the caller's promise.
                let own = unsafe { own_task(link, task, &self.sizes[own], &mut tensors) };
                let (stage, shared) = (step.run[0].stages[0].id, (&raw mut strip).cast());
                body(&Task { stage, shared, index: 0, ..own });
            }
            tensors[0] = lines;
        }
    }
}

impl Walker<'_> {
    fn units(&self) -> i64 {
        div_ceil(self.extent, self.strips.unit)
    }

    /// Moves on to the units that the line buffer lacks of the `needed` positions, and makes room
    /// for them. Its contents count only if this `continues`. A link without one computes them all.
    ///
    /// # Safety
    ///
    /// `kept` is this thread's kept scratch. If this `continues`, the cursor is as the last call
    /// left it, and neither end of `needed` has moved back since.
    unsafe fn advance(
        &self,
        cursor: &mut Cursor,
        needed: [i64; 2],
        continues: bool,
        kept: *mut u8,
    ) {
        let (unit, [first, end]) = (self.strips.unit, needed.map(|at| at.clamp(0, self.extent)));
        let (oldest, room) = (first / unit, self.strips.room * unit);
        let Some(lines) = self.link.lines().map(|offset| kept.wrapping_add(offset)) else {
            return *cursor = Cursor { base: 0, first: oldest, end: div_ceil(end, unit) };
        };
        let goes_on = continues && oldest < cursor.end;
        let (base, done) =
            if goes_on { (cursor.base, cursor.end) } else { (oldest * unit, oldest) };
        *cursor = Cursor { base, first: done, end: div_ceil(end, unit).max(done) };
        if cursor.end * unit - base > room && goes_on {
            let bytes = |positions: i64| (positions * self.position_bytes) as usize;
            // SAFETY: the buffer holds the positions from `base` to the end of the units done.
            unsafe { ptr::copy(lines.add(bytes(first - base)), lines, bytes(done * unit - first)) };
            cursor.base = first;
        }
        assert!(cursor.end * unit - cursor.base <= room, "a line buffer holds any strip");
    }
}

fn div_ceil(count: i64, divisor: i64) -> i64 {
    (count + divisor - 1) / divisor
}
