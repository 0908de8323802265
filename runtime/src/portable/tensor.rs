//! Loads from and stores to the caller's tensors, in any layout and type.

use super::element::{Parameter, Stored, start, with_type};
use super::flush;
use crate::dtype::DType;
use crate::schedule::Task;

/// Where a field of `Args` keeps its elements. Strides count elements, and are zero along whatever
/// an operand is broadcast over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StridedTensor {
    /// The index among the fields.
    pub field: usize,
    /// What the bits of each element are taken for.
    pub dtype: DType,
    /// Subtracted from each element that is loaded.
    pub zero_point: Option<Parameter>,
    /// The total over all groups.
    pub channels: i64,
    /// Channels in a block, which are adjacent. Those that fill up the last block are spare.
    pub block: i64,
    /// From one block of channels to the next.
    pub block_stride: i64,
    /// From one pixel to the next, in row-major order.
    pub pixel_stride: i64,
    /// From one image to the next.
    pub image_stride: i64,
    /// What the strides outside the length are yet to be multiplied by.
    pub stretch: Stretch,
    /// Whether blocks of channels lie outside the length, as images do.
    pub planar: bool,
}

/// A length that each call decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stretch {
    /// There is none.
    Fixed,
    /// The room in `src`, times any later extents that the call gives.
    Input,
    /// Likewise the length of `dst`.
    Output,
}

/// The channels of one pixel from `channel` on.
#[derive(Clone, Copy, Default)]
pub struct PixelChannels {
    pub image: i64,
    pub pixel: i64,
    pub channel: i64,
}

impl StridedTensor {
    /// Fills `values` from `place`.
    ///
    /// # Safety
    ///
    /// `task` holds this tensor, the elements are inside it, and no other task writes them.
    #[inline(always)]
    pub(super) unsafe fn load(&self, task: &Task, place: PixelChannels, values: &mut [f32]) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.dtype == DType::F32 && self.zero_point.is_none() {
                self.visit(task, place, values.len(), |i, at: *mut f32| values[i] = at.read());
            } else {
                self.load_any(task, place, values);
            }
        }
        flush::operands(task, values);
    }

    /// [`StridedTensor::load`] for any type, with the same conditions.
    #[inline(never)]
    unsafe fn load_any(&self, task: &Task, place: PixelChannels, values: &mut [f32]) {
        // SAFETY: the caller's promise, and a zero point has the tensor's channels.
        unsafe {
            let zero_points =
                self.zero_point.map(|of| of.values(task, place.channel, values.len()));
            with_type!(self.dtype, T => self.visit(task, place, values.len(), |i, at: *mut T| {
                values[i] = (at.read().widen() - zero_points.map_or(0.0, |of| of[i])) as f32;
            }));
        }
    }

    /// Rounds `values` and writes them to `place`.
    ///
    /// # Safety
    ///
    /// `task` holds this tensor, the elements are inside it, and no other task uses them.
    #[inline(always)]
    pub(super) unsafe fn store(&self, task: &Task, place: PixelChannels, values: &[f64]) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.dtype {
                DType::F32 => self.store_as::<f32>(task, place, values),
                _ => self.store_any(task, place, values),
            }
        }
    }

    /// [`StridedTensor::store`] for any type, with the same conditions.
    #[inline(never)]
    unsafe fn store_any(&self, task: &Task, place: PixelChannels, values: &[f64]) {
        // SAFETY: the caller's promise.
        with_type!(self.dtype, T => unsafe { self.store_as::<T>(task, place, values) });
    }

    /// [`StridedTensor::store`], where `T` must be the tensor's type.
    #[inline(always)]
    unsafe fn store_as<T: Stored>(&self, task: &Task, place: PixelChannels, values: &[f64]) {
        let end = place.channel + values.len() as i64;
        // SAFETY: the caller's promise. Spare lanes belong to the task that has the last channel.
        unsafe {
            self.visit(task, place, values.len(), |i, at: *mut T| at.write(T::nearest(values[i])));
            if end == self.channels {
                let spare = (-end).rem_euclid(self.block) as usize;
                let place = PixelChannels { channel: end, ..place };
                self.visit(task, place, spare, |_, lane: *mut T| lane.write_bytes(0, 1));
            }
        }
    }

    /// Passes the index and the address of `count` channels.
    ///
    /// # Safety
    ///
    /// `task` holds this tensor.
    #[inline(always)]
    unsafe fn visit<T>(
        &self,
        task: &Task,
        place: PixelChannels,
        count: usize,
        mut visitor: impl FnMut(usize, *mut T),
    ) {
        // SAFETY: the caller's promise.
        let start = unsafe { start::<T>(task, self.field) };
        // SAFETY: a task's sizes outlive it.
        let sizes = unsafe { &*task.sizes };
        let length = match self.stretch {
            Stretch::Fixed => 1,
            Stretch::Input => sizes.input_room * sizes.inner[0].input * sizes.inner[1].input,
            Stretch::Output => sizes.output_length * sizes.inner[0].output * sizes.inner[1].output,
        };
        let pixel = place.image * self.image_stride * length + place.pixel * self.pixel_stride;
        let (pixel, first) = (start.wrapping_add(pixel as usize), place.channel as usize);
        let block_stride = self.block_stride * if self.planar { length } else { 1 };
        let (block, block_stride) = (self.block as usize, block_stride as usize);
        if block_stride == block {
            for i in 0..count {
                visitor(i, pixel.wrapping_add(first + i));
            }
        } else {
            for i in 0..count {
                let channel = first + i;
                visitor(i, pixel.wrapping_add(channel / block * block_stride + channel % block));
            }
        }
    }
}
