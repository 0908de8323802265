//! A context during one call: it gives the tasks of each stage to the threads that they repay.

use crate::chain;
use crate::job::{Crew, Job, NANOSECONDS_PER_THREAD};
use crate::schedule::{Schedule, Stage, Task, TaskFn};
use crate::scratch::Areas;
use crate::sizes::Sizes;

pub struct Session<'a> {
    /// With the scratch and the floating-point mode.
    pub task: Task,
    areas: Areas<'a>,
    threads: usize,
    crew: Option<&'a mut dyn Crew>,
    is_gathered: bool,
}

impl<'a> Session<'a> {
    #[inline]
    pub fn new(
        task: Task,
        areas: Areas<'a>,
        threads: usize,
        crew: Option<&'a mut dyn Crew>,
    ) -> Self {
        Self { task, areas, threads, crew, is_gathered: false }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Gives `body` the `task` with each index of `stage`, on the threads that it repays.
    #[inline]
    pub fn complete(&mut self, stage: &Stage, task: Task, body: TaskFn<'_>) {
        if let Some(crew) = &mut self.crew
            && let Some(job) = Job::new(
                stage,
                task,
                body,
                self.areas,
                stage.threads(self.threads, self.is_gathered),
            )
        {
            crew.complete(&job, self.threads);
        } else {
            self.crew.iter_mut().for_each(|crew| crew.go_alone());
            run_serially(stage, task, body);
        }
    }

    /// Gives `work`, which takes about so long, a session whose threads stay together throughout.
    ///
    /// # Safety
    ///
    /// `work` and its result may move to another thread.
    pub unsafe fn gathered<T>(
        &mut self,
        nanoseconds: u64,
        work: impl FnOnce(&mut Session) -> T,
    ) -> T {
        struct Moved<T>(T);
        // SAFETY: the caller's promise. A session's scratch belongs to whichever thread leads.
        unsafe impl<T> Send for Moved<T> {}
        impl<T> Moved<T> {
            fn get(&mut self) -> &mut T {
                &mut self.0
            }
        }

        let Self { task, areas, threads, .. } = *self;
        let is_repaid = threads > 1 && nanoseconds >= 2 * NANOSECONDS_PER_THREAD;
        let Some(crew) = self.crew.as_mut().filter(|_| is_repaid) else { return work(self) };
        let mut moved = Moved((task, areas, Some(work), None));
        crew.gather(threads, &mut |crew| {
            let (task, areas, work, result) = moved.get();
            let mut session = Session {
                task: *task,
                areas: *areas,
                threads,
                crew: Some(crew),
                is_gathered: true,
            };
            *result = work.take().map(|work| work(&mut session));
        });
        moved.0.3.expect("a crew calls its leader")
    }

    /// Gives each of a stage's tasks to `work`, as a session that has that task's thread alone.
    ///
    /// # Safety
    ///
    /// `work` may be called on several threads at once.
    pub unsafe fn share(&mut self, stage: &Stage, work: impl Fn(&mut Session)) {
        struct Shared<T>(T);
        // SAFETY: the caller's promise. No session without a crew reads its areas.
        unsafe impl<T> Sync for Shared<T> {}
        impl<T> Shared<T> {
            fn get(&self) -> &T {
                &self.0
            }
        }

        let shared = Shared((work, self.areas));
        self.complete(stage, self.task, &|task| {
            let (work, areas) = shared.get();
            work(&mut Session::new(*task, *areas, 1, None));
        });
    }

    /// Gives `body` every task of a kernel or a chain.
    ///
    /// # Safety
    ///
    /// `call` is [`Session::task`] with tensors, sizes and packed parameters that suit the
    /// schedule, as does the body. The session has the schedule's scratch.
    #[inline]
    pub unsafe fn run(&mut self, schedule: &Schedule, call: Task, sizes: &Sizes, body: TaskFn<'_>) {
        let threads = self.threads;
        let mut complete =
            |stage: &Stage, task: Task, body: TaskFn<'_>| self.complete(stage, task, body);
        match &*schedule.steps {
            [step] if step.link.is_none() => {
                step.for_stages(call, sizes, threads, body, |it, task| complete(it, task, body))
            }
            // SAFETY: the caller's promise.
            _ => unsafe { chain::run(schedule, call, sizes, threads, body, &mut complete) },
        }
    }
}

/// Gives `body` the `task` with each index of `stage`.
pub fn run_serially(stage: &Stage, task: Task, body: TaskFn<'_>) {
    (0..stage.tasks).for_each(|index| body(&Task { index, follows: index > 0, ..task }));
}
