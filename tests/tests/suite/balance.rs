//! How evenly the task grids of real layers divide among more threads than a test can measure.

use std::path::Path;

use kernelgen::driver;
use kernelgen::problem::Isa;
use kernelgen::spec::Spec;
use kernelgen::timing::geometric_mean;
use kernelgen_runtime::internal::Schedule;

/// The least work for which a thread is worth having.
const NANOSECONDS_PER_THREAD: f64 = 16_000.0;

/// The time of a call with its work spread perfectly, over its time when each stage waits for the
/// thread with the most tasks. A call too short for all threads is measured on fewer.
fn balance(schedule: &Schedule, threads: usize) -> f64 {
    let stages = schedule.stages(threads);
    let stages =
        stages.map(|(stage, rounds)| (stage.tasks, stage.nanoseconds as f64 * rounds as f64));
    let stages = Vec::from_iter(stages).into_iter();
    let work: f64 = stages.clone().map(|(_, time)| time).sum();
    let threads = ((work / NANOSECONDS_PER_THREAD) as usize).clamp(1, threads);
    let slowest =
        |(tasks, time): (usize, f64)| time * tasks.div_ceil(threads) as f64 / tasks as f64;
    work / threads as f64 / stages.map(slowest).sum::<f64>()
}

#[test]
fn task_grids_balance_on_8_16_and_64_threads() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../kernel-specs");
    let specs = folder.read_dir().unwrap().map(|entry| Spec::read(&entry.unwrap().path()).unwrap());
    let kernels: Vec<_> = specs.flat_map(|spec| spec.kernels).collect();
    for isa in [Isa::Avx2, Isa::Avx512] {
        let schedules: Vec<_> = kernels
            .iter()
            .map(|kernel| driver::program(&kernel.problem, &kernel.tuning, isa).schedule)
            .collect();
        for (threads, mean_bound, floor) in [(8, 0.85, 0.5), (16, 0.8, 0.5), (64, 0.75, 0.1)] {
            let balances: Vec<_> =
                schedules.iter().map(|schedule| balance(schedule, threads)).collect();
            let mean = geometric_mean(balances.iter().copied()).unwrap();
            let uneven = kernels.iter().zip(&balances).filter(|(_, balance)| **balance < floor);
            let uneven: Vec<_> =
                uneven.map(|(kernel, balance)| format!("{} {balance:.2}", kernel.name)).collect();
            println!("{isa} on {threads} threads: {mean:.2} {uneven:?}");
            assert!(
                mean >= mean_bound && uneven.is_empty(),
                "{isa} on {threads} threads: {mean:.2}, {uneven:?}"
            );
        }
    }
}
