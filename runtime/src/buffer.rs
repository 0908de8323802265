//! Aligned memory for packed parameters and scratch.

use core::alloc::{GlobalAlloc, Layout};
use core::panic::RefUnwindSafe;

use crate::error::Error;

/// The alignment in bytes of packed parameters and of each scratch area.
pub const ALIGNMENT: usize = 64;

/// A source of memory, such as one that sets guard pages. Each area is one allocation of its exact
/// size: packed parameters come from `alloc_zeroed`, scratch from `alloc`, which must also
/// initialise it, with any bytes.
pub type Allocator = &'static (dyn GlobalAlloc + Sync + RefUnwindSafe);

/// Large weights and values, which every call streams, wait less for address translation in pages of this size.
const HUGE_PAGE: usize = 2 << 20;

/// The program's global allocator.
pub struct Global;

// SAFETY: each method passes its contract on to the global allocator, with the same `paged` layout.
unsafe impl GlobalAlloc for Global {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { self.alloc_zeroed(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        #[cfg(all(feature = "std", target_os = "linux", target_arch = "x86_64"))]
        if paged(layout) != layout {
            // SAFETY: as above.
            return unsafe { zeroed_in_huge_pages(paged(layout)) };
        }
        // SAFETY: as above.
        unsafe { alloc::alloc::alloc_zeroed(paged(layout)) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { alloc::alloc::dealloc(start, paged(layout)) }
    }
}

/// Aligned to a huge page, if it fills one and the system has them.
fn paged(layout: Layout) -> Layout {
    let has_them = cfg!(all(feature = "std", target_os = "linux", target_arch = "x86_64"));
    layout
        .align_to(HUGE_PAGE)
        .ok()
        .filter(|_| has_them && layout.size() >= HUGE_PAGE)
        .unwrap_or(layout)
}

/// Asks for huge pages before the first touch. A system that declines gives ordinary ones.
///
/// # Safety
///
/// As for [`GlobalAlloc::alloc_zeroed`].
#[cfg(all(feature = "std", target_os = "linux", target_arch = "x86_64"))]
unsafe fn zeroed_in_huge_pages(layout: Layout) -> *mut u8 {
    const MADV_HUGEPAGE: i32 = 14;
    unsafe extern "C" {
        fn madvise(start: *mut core::ffi::c_void, bytes: usize, advice: i32) -> i32;
    }
    // SAFETY: the caller's promise. The advice concerns only this allocation, and no contents.
    unsafe {
        let start = alloc::alloc::alloc(layout);
        if !start.is_null() {
            madvise(start.cast(), layout.size() / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
            start.write_bytes(0, layout.size());
        }
        start
    }
}

/// Bytes that start at a multiple of [`ALIGNMENT`], reached only through a raw pointer.
pub struct Buffer {
    start: *mut u8,
    layout: Layout,
    allocator: Allocator,
}

// SAFETY: the buffer owns its bytes, and its allocator may be used from any thread.
unsafe impl Send for Buffer {}
// SAFETY: a shared buffer gives out only its address; whoever writes there must exclude others.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub fn zeroed(allocator: Allocator, bytes: usize) -> Result<Self, Error> {
        // SAFETY: `new` passes no empty layout.
        Self::new(allocator, bytes, |layout| unsafe { allocator.alloc_zeroed(layout) })
    }

    pub fn arbitrary(allocator: Allocator, bytes: usize) -> Result<Self, Error> {
        // SAFETY: `new` passes no empty layout.
        Self::new(allocator, bytes, |layout| unsafe { allocator.alloc(layout) })
    }

    fn new(
        allocator: Allocator,
        bytes: usize,
        allocate: impl FnOnce(Layout) -> *mut u8,
    ) -> Result<Self, Error> {
        let layout = Layout::from_size_align(bytes, ALIGNMENT).or(Err(Error::Memory { bytes }))?;
        let start = if bytes == 0 {
            core::ptr::without_provenance_mut(ALIGNMENT)
        } else {
            allocate(layout)
        };
        if start.is_null() {
            return Err(Error::Memory { bytes });
        }
        Ok(Self { start, layout, allocator })
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn bytes(&self) -> usize {
        self.layout.size()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.bytes() != 0 {
            // SAFETY: `new` got this memory from this allocator with this layout.
            unsafe { self.allocator.dealloc(self.start, self.layout) }
        }
    }
}
