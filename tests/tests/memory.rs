//! What generation holds in memory and writes. It has a process of its own, to count the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use kernelgen::driver;
use kernelgen::problem::Isa;
use kernelgen::render::Options;
use kernelgen::spec::Spec;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

fn spec(kernels: usize) -> Spec {
    let mut text = "[crate]\nc_api = true\n[defaults]\nin_channels = 16\nout_channels = 16\n\
                    input_size = [14, 14]\nkernel_size = 3\npadding = 1\n"
        .to_owned();
    text.extend((0..kernels).map(|index| format!("[[kernel]]\nname = 'layer_{index}'\n")));
    Spec::parse(&text, Path::new("many.toml")).unwrap()
}

#[test]
fn generation_holds_one_kernel_at_a_time_and_writes_little_more_than_its_code() {
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("memory");
    if out.exists() {
        fs::remove_dir_all(&out).unwrap();
    }
    let peak = |kernels| {
        let before = HELD.load(Relaxed);
        PEAK.store(before, Relaxed);
        driver::generate(&spec(kernels), &out, &Options::default(), &mut |_| {}).unwrap();
        PEAK.load(Relaxed) - before
    };
    // Names, paths and the C interface's text remain. The most kernels must fit in 200 MB.
    let (few, many) = (peak(4), peak(44));
    let growth = many.saturating_sub(few) / 40;
    assert!(growth < 20_000, "each kernel takes {growth} bytes");

    let kernel = &spec(1).kernels[0];
    let code = kernelgen::driver::program(&kernel.problem, &kernel.tuning, Isa::Avx2).bytes.len();
    let text = fs::read(out.join("src/layer_0/avx2.s")).unwrap().len();
    assert!(text < code * 5 / 2 + 2048, "{code} bytes of code take {text} bytes of text");
}
