//! Ships quantised constants as bytes, where calls compute with their real numbers.

use anyhow::Result;
use kernelgen_runtime::internal::model::Widening;

use super::calls::{Buffer, Calls};
use super::view::{ROW_MAJOR, View};
use crate::graph::{ByteWeights, Data, Dim, Type};
use crate::int::gcd;

/// A constant as a kernel takes it.
pub struct Wide<'a, I> {
    pub data: &'a Data,
    /// For each element in order, its index in the data and that of its factor.
    pub elements: I,
    pub factors: &'a [f64],
    /// The numbers of elements after which their scales and factors may repeat.
    pub periods: Vec<usize>,
    pub dtype: Type,
    pub shape: &'a [Dim],
    /// Whether calls read it, or else it is only packed.
    pub is_read: bool,
}

impl Calls {
    /// The constant that a model makes of stored bytes, if the file has it quantised and that takes
    /// less room.
    pub fn widen(
        &mut self,
        wide: Wide<impl Iterator<Item = (usize, usize)> + Clone>,
    ) -> Result<Option<View>> {
        let Wide { data, elements, factors, periods, dtype, shape, is_read } = wide;
        let (Data::Scaled(values), true) = (data, dtype.is_float() && data.count() > 0) else {
            return Ok(None);
        };
        // Each run of elements has one scale and one factor.
        let (sets, count) = (elements.clone().map(|it| (values[it.0].scale, it.1)), values.len());
        let changes =
            (1..).zip(sets.clone().zip(sets.clone().skip(1))).filter(|(_, (a, b))| a != b);
        let run = changes.fold(count as i64, |run, (position, _)| gcd(run, position)) as usize;
        let sets = Vec::from_iter(sets.step_by(run));
        let repeats = |&grids: &usize| grids > 0 && sets[grids..] == sets[..sets.len() - grids];
        let grid_count = periods.iter().map(|period| period / run).filter(repeats).min();
        let grid_count = grid_count.unwrap_or(sets.len());
        if count + size_of::<[f32; 2]>() * grid_count >= count * dtype.bytes() as usize {
            return Ok(None);
        }
        let all = elements.enumerate().map(|(at, (index, _))| (index, at / run % grid_count));
        let Ok(ByteWeights { bytes, zeros, .. }) = ByteWeights::new(data, grid_count, all) else {
            return Ok(None);
        };
        let grids = sets.iter().zip(zeros).flat_map(|(&(scale, factor), zero)| {
            [(f64::from(scale) * factors[factor]) as f32, zero as f32]
        });
        let bytes = self.stored_at(bytes.into_iter().map(i8::cast_unsigned))?;
        let grids = self.stored_at(grids.flat_map(f32::to_le_bytes))?;
        let widening =
            Widening { bytes, count, grids, grid_count, run, dtype: dtype.stored(), is_read };
        let earlier = self.widenings.iter().take_while(|&&known| known != widening);
        let offset = earlier.filter(|it| it.is_read == is_read).map(Widening::room).sum();
        if !self.widenings.contains(&widening) {
            self.widenings.push(widening);
        }
        let buffer = self.buffer(Buffer::Widened { is_read, offset });
        Ok(Some(View::dense(buffer, dtype, shape, ROW_MAJOR)))
    }

    /// The offset of these bytes among the constants that no call reads.
    fn stored_at(&mut self, bytes: impl Iterator<Item = u8>) -> Result<usize> {
        let view = self.constant(&Vec::from_iter(bytes), Type::U8, &[], false)?;
        let Buffer::Data { offset, .. } = self.buffers[view.buffer] else {
            unreachable!("it is such a constant")
        };
        Ok(offset)
    }
}
