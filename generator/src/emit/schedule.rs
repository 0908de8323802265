//! Stages and rounds as emitters count them, and the schedule that the runtime gets of them.

use std::ops::RangeInclusive;

use kernelgen_runtime::internal::{self as runtime, ALIGNMENT, Counting, Schedule, Sizes, Step};

use super::machine::{EmittedStage, Machine, TaskMemory};
use crate::int::{Int, round_up};

/// The stages that compute a call, and the scratch that they use.
pub struct Stages {
    pub sequences: Vec<EmittedSequence>,
    /// In elements.
    pub shared: i64,
    /// In elements.
    pub local: i64,
}

pub struct EmittedSequence {
    threads: RangeInclusive<usize>,
    rounds: Int,
    stages: Vec<EmittedStage>,
}

/// The stage that packs the parameters.
pub struct Packing {
    pub stage: EmittedStage,
    /// Of the result.
    pub words: i64,
}

impl Stages {
    /// This, and afterwards `next` in the same scratch.
    pub fn then(mut self, next: Stages) -> Stages {
        self.sequences.extend(next.sequences);
        Stages {
            sequences: self.sequences,
            shared: self.shared.max(next.shared),
            local: self.local.max(next.local),
        }
    }

    /// This below a number of threads, and `other` from there on.
    pub fn or_from(mut self, threads: usize, mut other: Stages) -> Stages {
        self.sequences.iter_mut().for_each(|sequence| sequence.threads = 1..=threads - 1);
        other.sequences.iter_mut().for_each(|sequence| sequence.threads = threads..=usize::MAX);
        self.then(other)
    }

    /// `open` holds the planned sizes if the counts depend on those of a call.
    pub fn schedule(
        self,
        m: &mut Machine,
        packing: Option<Packing>,
        open: Option<Sizes>,
    ) -> Schedule {
        let counting = open.map(|planned| Counting::new(self.counting_stage(m).id, &planned));
        let count = |count: &Int| count.at(&open.unwrap_or_default()) as usize;
        let stage = |stage: &EmittedStage| runtime::Stage {
            id: stage.id,
            tasks: count(&stage.tasks),
            nanoseconds: stage.nanoseconds as u64,
        };
        let run = self.sequences.iter().map(|sequence| runtime::Sequence {
            threads: sequence.threads.clone(),
            rounds: count(&sequence.rounds),
            stages: sequence.stages.iter().map(stage).collect(),
        });
        let bytes = |elements: i64| aligned(elements) as usize * 4;
        let step = Step {
            pack: packing.iter().map(|packing| stage(&packing.stage)).collect(),
            run: run.collect(),
            counting,
            link: None,
        };
        Schedule {
            packed_bytes: bytes(packing.as_ref().map_or(0, |packing| packing.words)),
            shared_bytes: bytes(self.shared),
            local_bytes: bytes(self.local),
            kept_bytes: 0,
            steps: vec![step].into(),
        }
    }

    fn counting_stage(&self, m: &mut Machine) -> EmittedStage {
        let counts = self.sequences.iter().flat_map(|sequence| {
            [&sequence.rounds].into_iter().chain(sequence.stages.iter().map(|stage| &stage.tasks))
        });
        assert!(counts.clone().count() <= Counting::MOST, "the runtime has room for every count");
        m.stage("count the rounds and tasks", 1, 0.0, |m, _| {
            (0..).zip(counts).for_each(|(index, count)| {
                m.store_word(&(TaskMemory::new().shared + index * 8), count)
            });
        })
    }
}

pub fn sequence(rounds: impl Into<Int>, stages: Vec<EmittedStage>) -> EmittedSequence {
    EmittedSequence { threads: runtime::Sequence::ALWAYS, rounds: rounds.into(), stages }
}

/// Room for this many f32, after which the next area is aligned.
pub fn aligned(elements: i64) -> i64 {
    round_up(elements, ALIGNMENT as i64 / 4)
}
