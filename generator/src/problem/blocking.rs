//! A spec's overrides of the planner, for one instruction set.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Algorithm {
    #[default]
    Auto,
    Direct,
    Winograd,
}

/// The planner fills in what is absent. Each number is positive, and is an upper bound: one that
/// exceeds the shape, the code limit or the longest accurate sum is lowered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Blocking {
    /// Settles `auto` for this instruction set. Never [`Algorithm::Auto`].
    pub algorithm: Option<Algorithm>,
    /// Rows of the register tile: output pixels, or input channels in a weight gradient.
    pub tile_rows: Option<i64>,
    /// Vectors of channels in each row of the register tile.
    pub tile_vectors: Option<i64>,
    /// Steps of the reduction in one turn of the innermost loop, up to [`Blocking::MAX_UNROLL`].
    pub unroll: Option<i64>,
    /// Steps of the reduction between two partial sums: channels, or pixels in a weight gradient.
    pub reduction_block: Option<i64>,
    /// Rows in a task: pixels or Winograd tiles, or input channels in a weight gradient.
    pub row_block: Option<i64>,
    /// Output channels in a task.
    pub channel_block: Option<i64>,
    pub order: Option<LoopOrder>,
    pub source: Option<TileSource>,
    /// Outputs along each transformed axis of a Winograd tile, in [`Blocking::WINOGRAD_TILES`].
    /// Like `schedule`, it asks for Winograd's algorithm wherever that applies, and cannot go with `direct`.
    pub winograd_tile: Option<i64>,
    pub schedule: Option<WinogradSchedule>,
    /// What `tune` chose, and so may choose anew. The planner takes no notice of it.
    pub tuned: AlgorithmChoice,
}

/// The keys of a [`Blocking`] that choose the algorithm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AlgorithmChoice {
    pub algorithm: Option<Algorithm>,
    pub winograd_tile: Option<i64>,
    pub schedule: Option<WinogradSchedule>,
}

/// The caches of the cores that will run a kernel, in bytes. The planner assumes what is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caches {
    pub l1: Option<i64>,
    pub l2: Option<i64>,
    /// The share of the last level that one kernel can count on.
    pub l3: Option<i64>,
}

/// A CPU core that the planner has a table for, named as LLVM names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CoreName {
    Znver3,
    Znver4,
    Znver5,
    SkylakeAvx512,
    IcelakeServer,
    Sapphirerapids,
    Alderlake,
    CortexA72,
    NeoverseN1,
    NeoverseV2,
    AppleM1,
}

/// Which loop of a task is innermost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopOrder {
    /// A panel of weights meets every row before the next panel is read.
    RowsInner,
    /// A tile's rows meet every panel before the next rows are read.
    ChannelsInner,
}

/// Where tiles read their input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TileSource {
    /// In the caller's tensor, if its layout and the code limit allow.
    InPlace,
    /// In a padded copy of the task's share, in scratch.
    Band,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WinogradSchedule {
    /// A task takes its tiles through transform, product and inverse.
    Fused,
    /// Each of the three is a parallel stage.
    Staged,
}

impl Blocking {
    pub const MAX_UNROLL: i64 = 64;
    pub const WINOGRAD_TILES: std::ops::RangeInclusive<i64> = 2..=6;

    /// The choice of algorithm without the values that are `other`'s too.
    pub fn choice_apart_from(&self, other: AlgorithmChoice) -> AlgorithmChoice {
        AlgorithmChoice {
            algorithm: self.algorithm.filter(|_| self.algorithm != other.algorithm),
            winograd_tile: self.winograd_tile.filter(|_| self.winograd_tile != other.winograd_tile),
            schedule: self.schedule.filter(|_| self.schedule != other.schedule),
        }
    }
}
