//! Turns a plan into machine code.

mod band;
mod direct;
mod epilogue;
mod machine;
mod math;
mod product;
mod transfer;

use kernelgen_runtime::internal::{ALIGNMENT, Schedule, Sequence, Stage};
use machine::{Binary, Level, Machine};
use transfer::{Dim, Place, Transfer};

use crate::int::{Int, round_up};
use crate::plan::walk::{Phase, Walk};
use crate::plan::{Method, Plan};
use crate::problem::{Isa, Pass};
use crate::program::Program;

/// The stages that compute a call, and the scratch that they use.
struct Body {
    /// Each with its number of rounds.
    sequences: Vec<(i64, Vec<Stage>)>,
    shared_bytes: i64,
    local_bytes: i64,
}

/// Emits the body of a plan.
pub fn program(plan: &Plan) -> Program {
    let (problem, mut m) = (&plan.problem, Machine::new(plan.target.isa));
    let has_bias = problem.bias && problem.pass == Pass::Forward;
    let bias_bytes = if has_bias { scratch_bytes(problem.out_channels + m.lanes()) } else { 0 };
    let weights = Place::new(m.packed()).plus(bias_bytes / 4);
    let body = match &plan.method {
        Method::Direct(direct) => direct::body(&mut m, problem, direct, &weights.address()),
    };
    let mut weights_bytes = 0;
    let pack = (problem.pass != Pass::BackwardWeights).then(|| {
        m.stage("pack", 1, 0.0, |m, _| {
            if has_bias {
                let bias = Transfer::copy(Place::new(m.tensor(1)), Place::new(m.packed()));
                bias.run(m, [Dim::new(problem.out_channels, 1, 1)]);
            }
            let plain = Place::new(m.tensor(0));
            weights_bytes = match &plan.method {
                Method::Direct(direct) => direct::pack(m, direct, &plain, &weights),
            };
        })
    });
    m.finish(body.schedule(pack, bias_bytes + weights_bytes))
}

/// A body that ignores its argument and issues nothing but independent multiply-adds, with the
/// operations that one call performs.
pub fn peak(isa: Isa) -> (Program, f64) {
    const TURNS: i64 = 20_000;
    const SUMS: i64 = 12;
    let mut m = Machine::new(isa);
    let (sums, zero) = (product::zeros(&mut m, SUMS), m.load(0.0));
    m.nest(&[Level::new(TURNS, [])], [], &mut |m| {
        for sum in &sums {
            if m.fuses() {
                m.mul_add(sum, &zero, &zero);
            } else {
                let product = m.combine(Binary::Mul, &zero, &zero);
                m.update(Binary::Add, sum, &product);
            }
        }
        []
    });
    let operations = (2 * TURNS * SUMS * m.lanes()) as f64;
    let stage = Stage { id: 0, tasks: 1, nanoseconds: 0 };
    let body = Body { sequences: vec![(1, vec![stage])], shared_bytes: 0, local_bytes: 0 };
    (m.finish(body.schedule(None, 0)), operations)
}

impl Body {
    fn schedule(self, pack: Option<Stage>, packed_bytes: i64) -> Schedule {
        let sequence = |(rounds, stages): (i64, Vec<Stage>)| Sequence {
            rounds: rounds as usize,
            stages: stages.into(),
        };
        Schedule {
            packed_bytes: packed_bytes as usize,
            shared_bytes: self.shared_bytes as usize,
            local_bytes: self.local_bytes as usize,
            pack: pack.into_iter().collect(),
            run: self.sequences.into_iter().map(sequence).collect(),
        }
    }
}

/// Room for this many f32, after which the next area is aligned.
fn scratch_bytes(elements: i64) -> i64 {
    round_up(elements * 4, ALIGNMENT as i64)
}

/// A phase, with its figures evaluated once.
fn bind_phase(m: &mut Machine, walk: &Walk, index: &Int) -> Phase {
    let Phase { first_output, outputs, origin, taps, first_tap } = walk.phase(index);
    let [first_output, outputs, origin, taps, first_tap] =
        [first_output, outputs, origin, taps, first_tap].map(|int| m.bind(int));
    Phase { first_output, outputs, origin, taps, first_tap }
}
