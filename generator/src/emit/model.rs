//! The body of a model, which holds the stages of all its kernels.

use kernelgen_runtime::internal::Schedule;

use super::machine::Machine;
use super::{nest, stages};
use crate::plan::kernel::KernelPlan;
use crate::plan::target::Target;
use crate::program::Program;

/// Emits kernels that were planned for one target. Each has a schedule, and the program none.
pub fn model_program(kernels: &[KernelPlan], target: &Target) -> (Program, Vec<Schedule>) {
    let (mut m, mut schedules) = (Machine::new(target), Vec::new());
    m.kernels(0..kernels.len(), &mut |m, index| {
        m.remark(format!("kernel {index}"));
        schedules.push(match &kernels[index] {
            KernelPlan::Convolution(plan) => {
                if plan.problem.is_open() {
                    m.load_sizes(plan.problem.embedding.has_open_inner());
                }
                stages::schedule(m, plan, None)
            }
            KernelPlan::Chain(plan) => {
                if plan.chain.first().is_open() {
                    m.load_sizes(false);
                }
                stages::chain_schedule(m, plan)
            }
            KernelPlan::Nest(plan) => {
                let open = plan.problem.is_open().then(|| plan.problem.sizes());
                open.inspect(|_| m.load_sizes(false));
                nest::stages(m, plan).schedule(m, None, open)
            }
        });
    });
    (m.finish(Schedule::default()), schedules)
}
