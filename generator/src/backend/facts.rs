//! What planners, emitters and specs may know of an instruction set.

use kernelgen_runtime::Isa;

use super::format::Dot;

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub id: Isa,
    pub purpose: Purpose,
    pub registers: Registers,
    /// Whether it serves other types than `f32`.
    pub has_narrow_types: bool,
    /// The dot products that are a single instruction. The others take a temporary.
    pub fused_dots: &'static [Dot],
    /// The multiplying instructions of a [`Dot::IntegerPair`].
    pub pair_multiplies: i64,
    /// The shuffles that it takes to load one element into every lane.
    pub broadcast_shuffles: i64,
    /// Whether one load can repeat two elements through a vector.
    pub broadcasts_pairs: bool,
    /// Whether a block product loads neighbouring inputs as a vector, and multiplies by each lane.
    pub multiplies_by_lane: bool,
    /// The steps of a reduction that a block product should take at once.
    pub block_depth: i64,
    /// The most vectors of a tile's sums that are handed on at once, if that is more than a row.
    pub sums_at_once: i64,
    /// Whether its backend can look up a byte for each lane in a table.
    pub looks_up_bytes: bool,
    /// Whether its cores look far enough ahead to overlap long chains of dependent instructions
    /// that follow one another.
    pub overlaps_chains: bool,
    pub matrices: Option<Matrices>,
}

/// Registers that hold the sums of a dense tile in place of vectors, and multiply whole blocks.
#[derive(Clone, Copy, Debug)]
pub struct Matrices {
    pub dots: &'static [Dot],
    /// The most rows and vectors of a tile, and the most steps of a block.
    pub rows: i64,
    pub vectors: i64,
    pub depth: i64,
}

/// Which kernels get a body for an instruction set when their spec names none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// All. Nearly every CPU of the architecture has it.
    Common,
    /// All. It is faster on the CPUs that have it.
    Wide,
    /// Those with a tensor of `bf16`.
    Bf16,
    /// Those that multiply integers.
    Integers,
    /// None. It is for CPUs that lack the common one.
    OldCpus,
    /// None. Its bodies have run only in an interpreter.
    Untried,
}

/// The vector registers of an instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    /// 32-bit lanes in each.
    pub lanes: i64,
    pub count: i64,
    /// Those that a multiply-add needs beside its operands.
    pub temporaries: i64,
}

impl Facts {
    pub fn fuses(&self, dot: Dot) -> bool {
        self.fused_dots.contains(&dot)
    }

    /// Its matrix registers, if they serve this product.
    pub fn matrices_for(&self, dot: Dot) -> Option<Matrices> {
        self.matrices.filter(|matrices| matrices.dots.contains(&dot))
    }

    /// The most rows of a tile that is `vectors` wide, in registers of any kind.
    pub fn max_rows(&self, vectors: i64) -> i64 {
        let matrices = self.matrices.filter(|matrices| vectors <= matrices.vectors);
        self.registers.max_rows(vectors).max(matrices.map_or(0, |matrices| matrices.rows))
    }

    /// Whether it leaves `portable` to hardly any CPU of its architecture.
    pub fn serves_most_cpus(&self) -> bool {
        matches!(self.purpose, Purpose::Common | Purpose::OldCpus)
    }
}

impl Registers {
    /// The most rows of a tile that is `vectors` wide, which also holds one row of weights and one
    /// input.
    pub fn max_rows(self, vectors: i64) -> i64 {
        ((self.count - self.temporaries - 1).saturating_sub(vectors) / vectors).max(0)
    }
}
