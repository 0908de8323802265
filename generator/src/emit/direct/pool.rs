//! What a pool's tile does in place of multiplying: it folds its inputs, and divides a sum by their number.

use kernelgen_runtime::internal::portable::Pooling;

use super::task::{Cursor, DirectTask};
use crate::backend::Format;
use crate::backend::{LaneProduct, Load, SumGrid, Vector, VectorFn, VectorOp};
use crate::emit::epilogue::Sum;
use crate::emit::machine::Machine;
use crate::emit::post_ops::{Second, binary};
use crate::int::Int;
use crate::plan::filter::ROW;
use crate::plan::walk::inside;

/// The running results of a tile, row by row.
pub struct Folds {
    pub pool: Pooling,
    pub grid: SumGrid,
    pub vectors: Vec<Vector>,
}

impl Folds {
    pub fn new(m: &mut Machine, pool: Pooling, grid: SumGrid) -> Folds {
        let identity = pool.fold().identity();
        Folds {
            pool,
            grid,
            vectors: (0..grid.rows * grid.vectors).map(|_| m.load(identity)).collect(),
        }
    }

    /// Takes in the inputs of these products, which are the results if each is a window's only one.
    pub fn take(&self, m: &mut Machine, products: &[LaneProduct], are_alone: bool) {
        for LaneProduct { row, vector, streamed, .. } in products {
            let inputs = match *streamed {
                Load::Lanes(at, lanes) => Second::new(m, at, Some(lanes), Format::F32),
                Load::Widened(at, lanes, format) => Second::new(m, at, Some(lanes), format),
                _ => unreachable!("each lane of a pool has an input of its own"),
            };
            let running = &self.vectors[(row * self.grid.vectors + vector) as usize];
            match are_alone {
                true => m.set(running, &inputs),
                false => binary(m, self.pool.fold(), running, inputs),
            }
        }
    }
}

impl DirectTask<'_> {
    /// Turns the whole sums of a mean into its results. Each comes with its row of the tile.
    pub(super) fn divide(
        &self,
        m: &mut Machine,
        margins: [[i64; 2]; 3],
        cursor: &Cursor,
        sums: &[(i64, &Sum)],
    ) {
        let counted = |axis: usize, output: &Int| {
            let (walk, [before, after]) = (&self.plan.filter.walks[axis], margins[axis - 1]);
            let (first, extent) = (walk.pad - before, before + after);
            let last = (walk.outputs - 1) * walk.stride + walk.taps - first;
            if !walk.is_padded()
                || first == 0 && walk.open.is_none() && last <= walk.inputs + extent
            {
                return walk.taps.into();
            }
            let start = output * walk.stride - first;
            let taps = inside(&start, 1, &walk.taps.into(), walk.input_count() + extent);
            taps.end - taps.start
        };
        m.scope(|m| {
            let outer =
                m.bind((1..ROW).map(|axis| counted(axis, &cursor.position[axis])).product::<Int>());
            for same in sums.chunk_by(|a, b| a.0 == b.0) {
                let count = &outer * counted(ROW, &(&cursor.position[ROW] + same[0].0));
                let divisor = match count.known() {
                    Some(count) => m.load(count as f32),
                    None => {
                        let count = m.broadcast_integer(&count);
                        m.unary(VectorFn::FromInt, &count, &count);
                        count
                    }
                };
                same.iter().for_each(|(_, sum)| m.update(VectorOp::Div, &sum.vector, &divisor));
            }
        });
    }
}
