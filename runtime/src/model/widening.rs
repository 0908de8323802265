//! Constants that a model ships as bytes, and computes with as floats.

use half::{bf16, f16};

use crate::buffer::aligned;
use crate::dtype::DType;

/// One such tensor. Byte `n` stands for `(n − zero point) × scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Widening {
    /// The offset of its signed bytes in the data.
    pub bytes: usize,
    /// Their number.
    pub count: usize,
    /// The offset there of its grids, each a scale and a zero point in `f32`.
    pub grids: usize,
    /// Their number. They take turns, and start again after the last.
    pub grid_count: usize,
    /// The bytes in each turn.
    pub run: usize,
    /// What they become, which is a floating-point type.
    pub dtype: DType,
    /// Whether calls read it. Any other lasts only until it is packed.
    pub is_read: bool,
}

impl Widening {
    /// The bytes that it takes when it is wide, after which the next is aligned.
    pub fn room(&self) -> usize {
        aligned(self.count.saturating_mul(self.dtype.bytes() as usize))
    }

    /// # Safety
    ///
    /// `to` is aligned, and has its [`room`](Self::room).
    pub(super) unsafe fn write(&self, data: &[u8], to: *mut u8) {
        let grids = data[self.grids..].as_chunks().0[..2 * self.grid_count].chunks(2).cycle();
        let runs = data[self.bytes..][..self.count].chunks(self.run).zip(grids);
        let reals = runs.flat_map(|(bytes, grid)| {
            let [scale, zero] = [grid[0], grid[1]].map(f32::from_le_bytes);
            bytes.iter().map(move |&byte| (f32::from(byte as i8) - zero) * scale)
        });
        // SAFETY: the caller's promise.
        reals.enumerate().for_each(|(index, real)| unsafe {
            match self.dtype {
                DType::Bf16 => to.cast::<bf16>().add(index).write(bf16::from_f32_const(real)),
                DType::F16 => to.cast::<f16>().add(index).write(f16::from_f32_const(real)),
                _ => to.cast::<f32>().add(index).write(real),
            }
        });
    }
}
