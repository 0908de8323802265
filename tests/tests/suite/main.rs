//! The integration tests, in one binary so that they link once.

mod adjoint;
mod balance;
mod block_products;
mod chains;
mod conversions;
mod dynamic;
mod families;
mod flushing;
mod generated;
mod interpreter_avx512;
mod interpreter_native;
mod invariance;
mod limits;
mod long_sums;
mod narrow_sums;
mod outliers;
mod planes;
mod portable;
mod portable_rounding;
mod post_op_range;
mod snapshots;
mod spec;
mod special_shapes;
mod streams;
mod structure;
