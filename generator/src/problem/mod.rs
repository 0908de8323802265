//! What a kernel computes, and apart from that how it is tuned.
//!
//! A [`Description`] is plain data. [`Problem::new`] checks it against every rule and limit, so
//! later stages take a [`Problem`] as valid.

mod axis;
mod blocking;
mod chain;
mod checked;
mod description;
mod fault;
mod fields;
mod isas;
pub(crate) mod keyword;
mod kind;
pub mod limits;
mod model;
pub(crate) mod names;
mod post_op;
pub(crate) mod rules;
mod sizes;
mod tuning;
mod types;

pub use axis::{Axis, Op};
pub use blocking::{
    Algorithm, AlgorithmChoice, Blocking, Caches, CoreName, LoopOrder, TileSource, WinogradSchedule,
};
pub use chain::{Chain, Link};
pub use checked::Problem;
pub use description::{Description, Embedding, ImageSide, Layout, Pass};
pub use fault::Fault;
pub(crate) use fault::backquoted;
pub use fields::{Field, Role};
pub use isas::{check_isas, default_isas};
pub use kernelgen_runtime::Isa;
pub use keyword::Keyword;
pub use kind::{Kind, Operator, Pool, PoolFold};
pub use model::{ChannelsLast, ModelChoices, StatedSize, StreamChoices};
pub use post_op::{Binary, Operand, PostOp, Unary, UnaryParameter, UnaryRow};
pub use tuning::{ChainBlocking, ChainTuning, Tuning};
pub use types::{DType, Per, Quantisation, Types};
