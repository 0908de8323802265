//! The sizes that a call of a `dynamic` or `streaming` kernel brings, and what follows from them.

use crate::error::Error;

/// The contract's limit on a tensor. Bodies rely on it to compute offsets without overflow.
const MAX_TENSOR_BYTES: i128 = 1 << 40;

/// What a body is told of a call. A length is the extent of the first spatial axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Sizes {
    /// The number of images.
    pub batch: i64,
    /// The positions of `src` that hold inputs.
    pub input_length: i64,
    /// The length of `dst`.
    pub output_length: i64,
    /// The positions that `src` has room for.
    pub input_room: i64,
    /// The first positions of `src`, whose outputs a stream has given already.
    pub history: i64,
}

/// A tensor whose size depends on the call: for each image, `planes` runs of positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The channels or blocks of channels that lie outside the length.
    pub planes: u64,
    /// The elements of one position of a plane.
    pub position: u64,
    /// The size of an element.
    pub element_bytes: u64,
}

/// How a kernel's tensors follow from a batch and a length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// Whether this is a `deconv`.
    pub transposed: bool,
    /// Along the length.
    pub stride: i64,
    /// The filter's reach, with any output padding, less the padding.
    pub overhang: i64,
    /// `src` or its gradient.
    pub src: Extent,
    /// `dst` or its gradient.
    pub dst: Extent,
}

impl Extent {
    /// The number of elements, which saturates.
    const fn elements(self, batch: i128, length: i128) -> i128 {
        (self.planes as i128 * self.position as i128).saturating_mul(batch).saturating_mul(length)
    }

    pub(crate) const fn fits(self, batch: i128, length: i128) -> bool {
        let bytes = self.elements(batch, length).saturating_mul(self.element_bytes as i128);
        bytes <= MAX_TENSOR_BYTES && bytes <= isize::MAX as i128
    }
}

impl Geometry {
    /// The shortest length that has an output.
    pub const fn shortest(&self) -> i64 {
        let needed = match self.transposed {
            true => (self.stride - self.overhang).div_euclid(self.stride) + 1,
            false => self.overhang,
        };
        if needed > 1 { needed } else { 1 }
    }

    /// The sizes of a call.
    ///
    /// # Errors
    ///
    /// If it has no output, or a tensor would be too large.
    #[inline]
    pub const fn sizes(&self, batch: usize, length: usize) -> Result<Sizes, Error> {
        let (images, inputs) = (batch as i128, length as i128);
        if batch == 0 || inputs < self.shortest() as i128 {
            return Err(Error::NoOutput { batch, length, shortest: self.shortest() as u64 });
        }
        if !self.src.fits(images, inputs) {
            return Err(Error::TooLarge { batch, length });
        }
        let outputs = match self.transposed {
            true => (inputs - 1) * self.stride as i128 + self.overhang as i128,
            false => ((length as i64 - self.overhang) / self.stride + 1) as i128,
        };
        if !self.dst.fits(images, outputs) {
            return Err(Error::TooLarge { batch, length });
        }
        Ok(Sizes {
            batch: batch as i64,
            input_length: length as i64,
            output_length: outputs as i64,
            input_room: length as i64,
            history: 0,
        })
    }

    /// The elements of the caller's `src`, for sizes that this geometry gave.
    #[inline]
    pub const fn src_len(&self, sizes: &Sizes) -> usize {
        let length = sizes.input_length - sizes.history;
        (self.src.planes * self.src.position * sizes.batch as u64 * length as u64) as usize
    }

    /// The elements of `dst`, for sizes that this geometry gave.
    #[inline]
    pub const fn dst_len(&self, sizes: &Sizes) -> usize {
        (self.dst.planes * self.dst.position * sizes.batch as u64 * sizes.output_length as u64)
            as usize
    }
}
