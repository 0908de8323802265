//! Aligned memory for packed parameters and scratch.

use core::alloc::{GlobalAlloc, Layout};
use core::panic::RefUnwindSafe;

use crate::error::Error;

/// The alignment in bytes of packed parameters and of each scratch area.
pub const ALIGNMENT: usize = 64;

/// Room for so many bytes, after which the next area is aligned.
pub(crate) const fn aligned(bytes: usize) -> usize {
    bytes.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT)
}

/// A source of memory, such as one that sets guard pages. Each area is one allocation of its exact
/// size: packed parameters come from `alloc_zeroed`, scratch from `alloc`, which must also
/// initialise it, with any bytes.
pub type Allocator = &'static (dyn GlobalAlloc + Sync + RefUnwindSafe);

/// Large weights and values, which every call streams, wait less for address translation in pages of this size.
const HUGE_PAGE: usize = 2 << 20;

/// The program's global allocator.
pub struct Global;

// SAFETY: each method passes its contract on to the global allocator. A large area lies within a
// block of its own, whose start the word before the area holds.
unsafe impl GlobalAlloc for Global {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        let area = unsafe { self.alloc_zeroed(layout) };
        if !area.is_null() && block(layout).is_some() {
            // SAFETY: it is that large. Reserved scratch then has its pages before a call needs them.
            unsafe { area.write_bytes(0, layout.size()) };
        }
        area
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        let start = unsafe { alloc::alloc::alloc_zeroed(block(layout).unwrap_or(layout)) };
        if block(layout).is_none() || start.is_null() {
            return start;
        }
        let area = start.wrapping_add(HUGE_PAGE - start.addr() % HUGE_PAGE);
        // SAFETY: the block has room for the area, and for at least one word before it.
        unsafe {
            area.cast::<*mut u8>().sub(1).write(start);
            ask_for_huge_pages(area, layout.size() / HUGE_PAGE * HUGE_PAGE);
        }
        area
    }

    unsafe fn dealloc(&self, area: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe {
            match block(layout) {
                Some(block) => alloc::alloc::dealloc(area.cast::<*mut u8>().sub(1).read(), block),
                None => alloc::alloc::dealloc(area, layout),
            }
        }
    }
}

/// The block around an area that fills a huge page, if the system has them. It asks for no more
/// alignment than a word's, so that an allocator can give fresh pages without writing to them.
fn block(area: Layout) -> Option<Layout> {
    let has_them = cfg!(all(feature = "std", target_os = "linux", target_arch = "x86_64"));
    let block = Layout::from_size_align(area.size().checked_add(HUGE_PAGE)?, align_of::<*mut u8>());
    block.ok().filter(|_| has_them && area.size() >= HUGE_PAGE && area.align() <= HUGE_PAGE)
}

/// This must come before the first touch. A system that declines gives ordinary pages.
///
/// # Safety
///
/// The bytes are whole pages of one allocation.
#[allow(unused_variables, reason = "only some systems take the advice")]
unsafe fn ask_for_huge_pages(start: *mut u8, bytes: usize) {
    #[cfg(all(feature = "std", target_os = "linux", target_arch = "x86_64"))]
    {
        const MADV_HUGEPAGE: i32 = 14;
        unsafe extern "C" {
            fn madvise(start: *mut core::ffi::c_void, bytes: usize, advice: i32) -> i32;
        }
        // SAFETY: the caller's promise. The advice changes no contents.
        unsafe { madvise(start.cast(), bytes, MADV_HUGEPAGE) };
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
