//! How evenly the tasks of a model divide among threads, by the planner's estimates.

use std::collections::BTreeMap;
use std::fmt;

use kernelgen::lower::Lowered;
use kernelgen_runtime::internal::{Schedule, Stage};
use serde::Serialize;

const THREADS: [usize; 3] = [2, 8, 16];

/// For each number of threads: the time of a call with its work spread perfectly, over its time
/// when each stage waits for the thread with the most tasks.
#[derive(Serialize)]
pub struct Balance(BTreeMap<usize, f64>);

impl Balance {
    pub fn new(lowered: &Lowered, schedules: &[Schedule], words: &[i64]) -> Self {
        let network = &lowered.network;
        let on = |threads: usize| {
            let mut stages = Vec::new();
            for (run, calls) in network.runs() {
                let kernels = calls.map(|call| &schedules[network.kernel_of(call)]);
                let turns = run.count(words) as usize;
                if run.are_apart {
                    let nanoseconds =
                        kernels.map(Schedule::nanoseconds).sum::<u64>() * turns as u64;
                    stages.push((Stage { id: 0, tasks: turns, nanoseconds }, 1));
                } else {
                    let own = kernels.flat_map(|schedule| schedule.stages(threads));
                    stages.extend(own.map(|(stage, rounds)| (stage, rounds * turns)));
                }
            }
            let (mut work, mut time) = (0.0, 0.0);
            for (stage, rounds) in stages.into_iter().filter(|it| it.0.tasks > 0) {
                let all = stage.nanoseconds as f64 * rounds as f64;
                let most = stage.tasks.div_ceil(stage.threads(threads, true));
                (work, time) = (work + all, time + all * most as f64 / stage.tasks as f64);
            }
            (threads, if time > 0.0 { work / threads as f64 / time } else { 1.0 })
        };
        Self(THREADS.map(on).into())
    }
}

impl fmt::Display for Balance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.0.iter().map(|(threads, share)| format!("{share:.2} on {threads}"));
        write!(f, "{} threads", Vec::from_iter(each).join(", "))
    }
}
