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
    /// The first positions of `src`, whose outputs a stream has given already. In a model it is
    /// how much less padding the call has before them than the plan.
    pub history: i64,
    /// The second and third spatial axes, which only a model leaves to its calls.
    pub inner: [InnerSizes; 2],
}

/// What a call says of a later spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct InnerSizes {
    /// The extent of `src`.
    pub input: i64,
    /// The extent of `dst`.
    pub output: i64,
    /// As [`Sizes::history`].
    pub history: i64,
}

impl InnerSizes {
    /// Those of an axis that is absent, or of a body that does not read them.
    pub const NONE: Self = Self { input: 1, output: 1, history: 0 };
}

impl Default for InnerSizes {
    fn default() -> Self {
        Self::NONE
    }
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
        self.shortest_for(1)
    }

    /// The shortest length that has this many outputs. It saturates.
    const fn shortest_for(&self, outputs: i64) -> i64 {
        let later = outputs - 1;
        let needed = match self.transposed {
            true => {
                let reach = later.saturating_add(self.stride - self.overhang);
                reach.div_euclid(self.stride).saturating_add(1)
            }
            false => later.saturating_mul(self.stride).saturating_add(self.overhang),
        };
        if needed > 1 { needed } else { 1 }
    }

    /// The output length for an input length that fits and has an output.
    #[inline]
    const fn outputs(&self, inputs: i128) -> i128 {
        match self.transposed {
            true => (inputs - 1) * self.stride as i128 + self.overhang as i128,
            false => ((inputs as i64 - self.overhang) / self.stride + 1) as i128,
        }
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
        let outputs = self.outputs(inputs);
        if !self.dst.fits(images, outputs) {
            return Err(Error::TooLarge { batch, length });
        }
        Ok(Sizes {
            batch: batch as i64,
            input_length: length as i64,
            output_length: outputs as i64,
            input_room: length as i64,
            history: 0,
            inner: [InnerSizes::NONE; 2],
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

/// How a chain's tensors follow from a batch and a length. It has the geometry of each link.
#[derive(Clone, Copy, Debug)]
pub struct Geometries<'a>(pub &'a [Geometry]);

impl Geometries<'_> {
    /// The shortest length that has an output. It saturates.
    pub fn shortest(&self) -> i64 {
        self.0.iter().rev().fold(1, |outputs, link| link.shortest_for(outputs))
    }

    /// The sizes of a call, with the first link's input and the last one's output.
    ///
    /// # Errors
    ///
    /// If it has no output, or a tensor or a value in between would be too large.
    pub fn sizes(&self, batch: usize, length: usize) -> Result<Sizes, Error> {
        let first = self.0[0].sizes(batch, length);
        let all = self.0[1..].iter().fold(first, |sizes, link| {
            let sizes = sizes?;
            let Sizes { output_length, .. } = link.sizes(batch, sizes.output_length as usize)?;
            Ok(Sizes { output_length, ..sizes })
        });
        all.map_err(|error| match error {
            Error::NoOutput { .. } => {
                Error::NoOutput { batch, length, shortest: self.shortest() as u64 }
            }
            _ => Error::TooLarge { batch, length },
        })
    }

    /// The elements of `src`, for sizes that this gave.
    pub fn src_len(&self, sizes: &Sizes) -> usize {
        self.0[0].src_len(sizes)
    }

    /// The elements of `dst`, for sizes that this gave.
    pub fn dst_len(&self, sizes: &Sizes) -> usize {
        self.0[self.0.len() - 1].dst_len(sizes)
    }

    /// The length of a link's output, for sizes that this gave.
    pub fn link_length(&self, link: usize, sizes: &Sizes) -> usize {
        let outputs = |inputs, link: &Geometry| link.outputs(inputs);
        self.0[..=link].iter().fold(sizes.input_length.into(), outputs) as usize
    }

    /// The elements of that output.
    pub fn link_len(&self, link: usize, sizes: &Sizes) -> usize {
        let output_length = self.link_length(link, sizes) as i64;
        self.0[link].dst_len(&Sizes { output_length, ..*sizes })
    }
}
