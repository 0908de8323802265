//! The portable body of a nest. It takes each operation over a block of neighbouring values.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use super::axis::div_ceil;
use super::element::{Stored, start, with_type};
use super::flush;
use super::nest::{Function, Nest, Operation};
use super::stages::STAGES;
use crate::dtype::DType;
use crate::float_mode::DefaultMode;
use crate::model::CallSizes;
use crate::schedule::{Counting, Schedule, Sequence, Stage, Step, Task};
use crate::sizes::Sizes;

const BLOCK: usize = 64;
/// The values that a task takes, and about the time for each.
const TASK_VOLUME: i64 = 8192;
const NANOSECONDS: i64 = 2;
const COMPUTE: usize = 0;
const COUNT: usize = 1;

/// The values of each operation.
type Blocks = [[f64; BLOCK]; Nest::MOST_OPERATIONS];

/// One task at one turn of each loop.
struct Cursor<'a> {
    nest: &'a Nest,
    task: &'a Task,
    given: &'a [i64],
    at: [i64; Nest::MOST_LOOPS],
    blocks: &'a mut Blocks,
}

impl Function {
    /// Replaces each value by its function.
    pub fn apply(self, values: &mut [f64]) {
        let function = match self {
            Self::Unary(op) => return op.apply(values),
            Self::Erf => libm::erf,
            Self::Sin => libm::sin,
            Self::Cos => libm::cos,
        };
        values.iter_mut().for_each(|x| *x = function(*x));
    }
}

impl Nest {
    /// The stages that the portable body expects of the kernel with this index in its model. It
    /// `is_open` if the volume of work in a call may differ from the `planned` one.
    pub fn schedule(kernel: usize, planned: &Sizes, is_open: bool) -> Schedule {
        let stage = Stage {
            id: kernel * STAGES + COMPUTE,
            tasks: tasks(planned) as usize,
            nanoseconds: planned.output_length.saturating_mul(NANOSECONDS) as u64,
        };
        let run =
            vec![Sequence { threads: Sequence::ALWAYS, rounds: 1, stages: vec![stage].into() }];
        let counting = is_open.then(|| Counting::new(kernel * STAGES + COUNT, planned));
        let steps = vec![Step { pack: Vec::new().into(), run: run.into(), counting, link: None }];
        let local_bytes = size_of::<Blocks>();
        Schedule {
            packed_bytes: 0,
            shared_bytes: 0,
            local_bytes,
            kept_bytes: 0,
            steps: steps.into(),
        }
    }
}

fn tasks(sizes: &Sizes) -> i64 {
    div_ceil(sizes.output_length, TASK_VOLUME)
}

/// Carries out one task.
///
/// # Safety
///
/// `task` comes from a model in which this nest has its [`Nest::schedule`].
pub unsafe fn execute_nest(nest: &Nest, task: &Task) {
    let _mode = DefaultMode::enter();
    // SAFETY: the tasks of a model's calls point to such sizes.
    let CallSizes { sizes, given } = unsafe { &*task.sizes.cast() };
    if task.stage % STAGES == COUNT {
        // SAFETY: the counting stage has room for the rounds and the tasks.
        return unsafe { task.shared.cast::<[usize; 2]>().write([1, tasks(sizes) as usize]) };
    }
    // SAFETY: this thread's scratch is as large, aligned and initialised, and any bits will do.
    let blocks = unsafe { &mut *task.local.cast() };
    let mut cursor = Cursor { nest, task, given, at: [0; Nest::MOST_LOOPS], blocks };
    let (last, width) = (nest.kept - 1, if nest.along_fold { 1 } else { BLOCK as i64 });
    let extent = |index: usize| nest.extents[index].get(given);
    let units = |index| if index == last { div_ceil(extent(last), width) } else { extent(index) };
    let all: i64 = (0..nest.kept).map(units).product();
    let (share, index) = (div_ceil(all, tasks(sizes)), task.index as i64);
    for mut unit in index * share..all.min((index + 1) * share) {
        for index in (0..nest.kept).rev() {
            (cursor.at[index], unit) = (unit % units(index), unit / units(index));
        }
        cursor.at[last] *= width;
        let count = width.min(extent(last) - cursor.at[last]) as usize;
        // SAFETY: the caller's promise, and these outputs are the task's.
        unsafe { cursor.outputs(count) };
    }
}

/// Each unsafe method needs a cursor at outputs of its own task, in a call of the nest.
impl Cursor<'_> {
    unsafe fn outputs(&mut self, count: usize) {
        let (nest, results) = (self.nest, &mut [self.nest.fold.identity().into(); BLOCK][..count]);
        // SAFETY: the caller's promise.
        unsafe {
            match nest.folded().is_empty() {
                true => results.copy_from_slice(self.evaluate(count)),
                false => self.fold(nest.kept, results),
            }
            let output = nest.operands.len() - 1;
            let dtype = nest.operands[output].dtype;
            flush::results(self.task, results);
            if matches!(dtype, DType::U8 | DType::I8) && nest.folded().is_empty() {
                let lowest = |x: f64| {
                    if dtype == DType::U8 {
                        (x as i64 as u8).into()
                    } else {
                        (x as i64 as i8).into()
                    }
                };
                results.iter_mut().for_each(|x| *x = lowest(*x));
            }
            let step = nest.steps_of(output)[nest.kept - 1].get(self.given) as isize;
            with_type!(dtype, T => {
                let first = self.address::<T>(output);
                (0..).zip(results).for_each(|(i, x)| first.offset(i * step).write(T::nearest(*x)));
            });
        }
    }

    /// The turns of a folded loop at the present outputs.
    fn turns(&self, index: usize) -> Range<i64> {
        let extent = self.nest.extents[index].get(self.given);
        let window = self.nest.windows.iter().find(|window| window.folded_loop == index);
        window.map_or(0..extent, |window| {
            let first = self.at[window.output_loop] * window.stride - window.pad.get(self.given);
            let reaching =
                |position: i64| div_ceil(position - first, window.dilation).clamp(0, extent);
            reaching(0)..reaching(window.extent.get(self.given))
        })
    }

    /// Folds the values of the loops from `index` on into `results`.
    unsafe fn fold(&mut self, index: usize, results: &mut [f64]) {
        let (nest, turns) = (self.nest, self.turns(index));
        let width = if index == nest.lane_loop() { BLOCK } else { 1 };
        for turn in turns.clone().step_by(width) {
            self.at[index] = turn;
            // SAFETY: the caller's promise, and the turns are within the loop.
            unsafe {
                if index + 1 < nest.extents.len() {
                    self.fold(index + 1, results);
                } else if nest.along_fold {
                    let values = self.evaluate((turns.end - turn).min(BLOCK as i64) as usize);
                    values.iter().for_each(|&x| nest.fold.apply(results, [x].into_iter()));
                } else {
                    nest.fold.apply(results, self.evaluate(results.len()).iter().copied());
                }
            }
        }
    }

    unsafe fn address<T>(&self, operand: usize) -> *mut T {
        let steps = self.nest.steps_of(operand).iter().zip(self.at);
        let mut offset: i64 = steps.map(|(step, at)| step.get(self.given) * at).sum();
        // SAFETY: the caller's promise. A table has an index for each turn, of two words.
        unsafe {
            if let Some((table, step)) = self.nest.operands[operand].lookup {
                offset += self.address::<i32>(table).cast::<i64>().read() * step.get(self.given);
            }
            start::<T>(self.task, operand).wrapping_offset(offset as isize)
        }
    }

    /// The expression at `count` turns of the lanes' loop. Every value is rounded to `f32`, so
    /// that it equals itself when another kernel has stored it.
    unsafe fn evaluate(&mut self, count: usize) -> &[f64] {
        let (nest, lane) = (self.nest, self.nest.lane_loop());
        for (index, &operation) in nest.operations.iter().enumerate() {
            let mut values = [0.0; BLOCK];
            let (values, earlier) = (&mut values[..count], &*self.blocks);
            let mut set = |value: &dyn Fn(usize) -> f64| {
                values.iter_mut().enumerate().for_each(|(i, x)| *x = value(i))
            };
            let truth = |holds: bool| f64::from(u8::from(holds));
            match operation {
                // SAFETY: the caller's promise.
                Operation::Load(operand) => unsafe {
                    let step = nest.steps_of(operand)[lane].get(self.given) as isize;
                    with_type!(nest.operands[operand].dtype, T => {
                        let first = self.address::<T>(operand);
                        (0..).zip(&mut *values).for_each(|(i, x)| *x = first.offset(i * step).read().widen());
                    });
                    flush::results(self.task, values);
                },
                Operation::Constant(value) => values.fill(value.into()),
                Operation::Position(first) => {
                    set(&|i| (first.get(self.given) + self.at[lane] + i as i64) as f64)
                }
                Operation::Less(a, b) => set(&|i| truth(earlier[a][i] < earlier[b][i])),
                Operation::Equal(a, b) => set(&|i| truth(earlier[a][i] == earlier[b][i])),
                Operation::Select(condition, a, b) => {
                    set(&|i| earlier[if earlier[condition][i] == 0.0 { b } else { a }][i])
                }
                Operation::ToInteger(a) => set(&|i| i32::nearest(earlier[a][i]).into()),
                Operation::Apply(_, a)
                | Operation::Combine(_, a, _)
                | Operation::FromInteger(a) => {
                    values.copy_from_slice(&earlier[a][..count]);
                    match operation {
                        Operation::Apply(function, _) => function.apply(values),
                        Operation::Combine(op, _, b) => {
                            op.apply(values, earlier[b].iter().copied())
                        }
                        _ => {}
                    }
                    values.iter_mut().for_each(|x| *x = f64::from(*x as f32));
                }
            }
            self.blocks[index][..count].copy_from_slice(values);
        }
        &self.blocks[nest.operations.len() - 1][..count]
    }
}
