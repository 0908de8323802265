//! Which cells of a batch Winograd's algorithm may compute.

use super::sheet::Cells;
use crate::emit::machine::Machine;
use crate::emit::schedule::aligned;
use crate::int::Int;
use crate::plan::winograd::Winograd;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Trusted,
    Spoilt,
}

/// The address of a word for each cell of a batch: 1 if it is spoilt, and else 0.
pub struct Verdicts(pub Int);

impl Verdict {
    pub fn opposite(self) -> Verdict {
        match self {
            Verdict::Trusted => Verdict::Spoilt,
            Verdict::Spoilt => Verdict::Trusted,
        }
    }
}

impl Verdicts {
    /// The elements of scratch for a batch.
    pub fn elements(plan: &Winograd) -> i64 {
        aligned(2 * plan.batch_cells)
    }

    /// Positive if a cell of the batch has this verdict.
    pub fn is(&self, cell: &Int, verdict: Verdict) -> Int {
        let spoilt = (&self.0 + cell * 8).load();
        if verdict == Verdict::Spoilt { spoilt } else { Int::from(1) - spoilt }
    }

    /// Positive if one of the cells has this verdict.
    pub fn any(&self, m: &mut Machine, cells: &Cells, verdict: Verdict) -> Int {
        m.any(&cells.range, |_, cell| self.is(&(cell - &cells.first), verdict))
    }
}
