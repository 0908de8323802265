//! Small loops that show a core's clock, ports and bandwidths.

use std::arch::asm;
use std::hint::black_box;
use std::time::Instant;

use kernelgen::problem::Isa;

/// Each figure is the best of this many tries, since other work only ever slows a loop.
const TRIES: usize = 40;
const TURNS: u64 = 100_000;
/// The multiply-adds in a turn, which is more than any core has in flight.
const SUMS: f64 = 12.0;
/// The vectors that a turn reads.
const LOADS: usize = 8;
/// The cycles of a 64-bit integer product, on every core that has AVX2.
const PRODUCT_LATENCY: f64 = 3.0;

/// The loops for one width of vectors. Each needs `isa`, and takes a positive number of turns.
pub struct Probes {
    pub isa: Isa,
    pub lanes: i64,
    independent: unsafe fn(u64),
    dependent: unsafe fn(u64),
    /// Reads [`LOADS`] vectors a turn from an address on.
    read: unsafe fn(*const u8, u64),
}

macro_rules! turns {
    ($turns:expr, [$($line:expr),*] $(, $($operand:tt)*)?) => {
        asm!(
            "vzeroall", "2:", $($line,)* "dec rcx", "jnz 2b", "vzeroupper",
            inout("rcx") $turns => _, $($($operand)*,)? clobber_abi("sysv64"), options(nostack),
        )
    };
}

macro_rules! probes {
    ($isa:expr, $lanes:literal, $register:literal) => {
        Probes {
            isa: $isa,
            lanes: $lanes,
            // SAFETY: the caller has checked the instruction set, and only declared registers change.
            independent: |count| unsafe {
                turns!(count, [
                    ".irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11",
                    concat!("vfmadd231ps ", $register, "\\sum, ", $register, "14, ", $register, "15"),
                    ".endr"
                ])
            },
            // SAFETY: as above.
            dependent: |count| unsafe {
                turns!(count, [
                    concat!("vfmadd231ps ", $register, "0, ", $register, "14, ", $register, "15")
                ])
            },
            // SAFETY: as above, and the caller has that many bytes.
            read: |start, count| unsafe {
                turns!(count, [
                    ".irp index, 0, 1, 2, 3, 4, 5, 6, 7",
                    concat!("vmovups ", $register, "\\index, [rsi + \\index * 4 * ", $lanes, "]"),
                    ".endr",
                    concat!("add rsi, 32 * ", $lanes)
                ], inout("rsi") start => _)
            },
        }
    };
}

/// The narrowest first.
pub const WIDTHS: [Probes; 2] = [probes!(Isa::Avx2, 8, "ymm"), probes!(Isa::Avx512, 16, "zmm")];

fn nanoseconds(tries: usize, mut work: impl FnMut()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64() * 1e9
    };
    (0..tries).map(time).fold(f64::INFINITY, f64::min)
}

pub fn cycles_per_nanosecond() -> f64 {
    // SAFETY: it changes two declared registers.
    let chain = || unsafe {
        asm!("2:", "imul {0}, {0}", "dec {1}", "jnz 2b", inout(reg) 1_u64 => _, inout(reg) TURNS => _, options(nomem, nostack))
    };
    TURNS as f64 * PRODUCT_LATENCY / nanoseconds(TRIES, chain)
}

impl Probes {
    /// Multiply-adds a nanosecond.
    pub fn multiply_rate(&self) -> f64 {
        assert!(self.isa.is_available());
        // SAFETY: the CPU has the instruction set.
        TURNS as f64 * SUMS / nanoseconds(TRIES, || unsafe { (self.independent)(TURNS) })
    }

    /// In nanoseconds.
    pub fn latency(&self) -> f64 {
        assert!(self.isa.is_available());
        // SAFETY: the CPU has the instruction set.
        nanoseconds(TRIES, || unsafe { (self.dependent)(TURNS) }) / TURNS as f64
    }

    /// Bytes a nanosecond, from an array of this size that is read over and over.
    pub fn read_rate(&self, bytes: usize) -> f64 {
        assert!(self.isa.is_available());
        let (memory, step) = (black_box(vec![1_u8; bytes + 64]), LOADS * 4 * self.lanes as usize);
        let start = memory[memory.as_ptr().align_offset(64)..].as_ptr();
        let (turns, passes) = (bytes / step, (8 << 20) / bytes + 1);
        // SAFETY: the CPU has the instruction set, and the turns stay within `bytes` from the start.
        let read = || (0..passes).for_each(|_| unsafe { (self.read)(start, turns as u64) });
        (passes * turns * step) as f64
            / nanoseconds(if passes > 1 { TRIES } else { TRIES / 4 }, read)
    }
}
