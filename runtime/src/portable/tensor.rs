//! Loads from and stores to the caller's tensors, in any layout.

use crate::schedule::Task;

/// Where a field of `Args` keeps its elements. Strides count elements, and are zero along whatever
/// an operand is broadcast over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tensor {
    /// The index among the fields.
    pub field: usize,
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
}

/// The channels of one pixel from `channel` on.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub image: i64,
    pub pixel: i64,
    pub channel: i64,
}

impl Tensor {
    /// Fills `values` from `place`.
    ///
    /// # Safety
    ///
    /// `task` holds this tensor, the elements are inside it, and no other task writes them.
    #[inline(always)]
    pub(super) unsafe fn load(&self, task: &Task, place: Place, values: &mut [f32]) {
        // SAFETY: the caller's promise.
        unsafe { self.visit(task, place, values.len(), |i, element| values[i] = element.read()) }
    }

    /// Rounds `values` and writes them to `place`.
    ///
    /// # Safety
    ///
    /// `task` holds this tensor, the elements are inside it, and no other task uses them.
    #[inline(always)]
    pub(super) unsafe fn store(&self, task: &Task, place: Place, values: &[f64]) {
        let end = place.channel + values.len() as i64;
        // SAFETY: the caller's promise. Spare lanes belong to the task that has the last channel.
        unsafe {
            self.visit(task, place, values.len(), |i, element| element.write(values[i] as f32));
            if end == self.channels {
                let spare = (-end).rem_euclid(self.block) as usize;
                self.visit(task, Place { channel: end, ..place }, spare, |_, lane| lane.write(0.0));
            }
        }
    }

    /// Passes the index and the address of `count` channels.
    ///
    /// # Safety
    ///
    /// `task` holds this tensor.
    #[inline(always)]
    unsafe fn visit(
        &self,
        task: &Task,
        place: Place,
        count: usize,
        mut visitor: impl FnMut(usize, *mut f32),
    ) {
        // SAFETY: the caller's promise.
        let start = unsafe { field(task, self.field) };
        let pixel = place.image * self.image_stride + place.pixel * self.pixel_stride;
        let (pixel, first) = (start.wrapping_add(pixel as usize), place.channel as usize);
        let (block, block_stride) = (self.block as usize, self.block_stride as usize);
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

/// The start of a field.
///
/// # Safety
///
/// `task` has a field with this index.
#[inline(always)]
pub unsafe fn field(task: &Task, index: usize) -> *mut f32 {
    // SAFETY: the caller's promise.
    unsafe { task.tensors.add(index).read().cast() }
}
