//! What is timed against what.

use kernelgen::execute::Body;
use kernelgen::problem::{Description, Layout, Problem};

use crate::onednn::{Activations, Primitive};

pub struct Sides {
    /// It has passed its check.
    pub body: Body,
    /// Each way that oneDNN was offered, or why it declined. Not empty.
    pub entrants: Vec<Result<Entrant, String>>,
}

/// One way in which oneDNN computes a kernel or a chain.
pub struct Entrant {
    /// Each has run once.
    pub primitives: Vec<Primitive>,
    pub activations: Activations,
    /// Whether some layer is the `dw` post-op of the one before.
    pub fused: bool,
    pub accurate: bool,
}

impl Entrant {
    pub fn run(&self) {
        self.primitives.iter().for_each(Primitive::run);
    }

    pub fn implementation(&self) -> String {
        Vec::from_iter(self.primitives.iter().map(Primitive::implementation)).join(" → ")
    }
}

/// oneDNN reorders its tensors from channels-last ones, whatever the spec's layout.
pub fn channels_last(problem: &Problem) -> Problem {
    let plain = Description {
        src_layout: Layout::Nhwc,
        dst_layout: Layout::Nhwc,
        ..problem.to_description()
    };
    Problem::new(plain).expect("no layout takes less memory than `nhwc`")
}
