//! A thread's rounding direction and treatment of subnormals.
//!
//! Tasks run in the caller's mode on every thread, with flushing added if the context asks for it.

/// The floating-point control register, on the architectures where programs commonly change it.
#[derive(Clone, Copy)]
pub struct FloatMode(register::Value);

impl FloatMode {
    pub fn current() -> Self {
        Self(register::read())
    }

    /// This mode, with subnormal operands and results taken as zero.
    pub fn flushing(self) -> Self {
        Self(self.0 | register::FLUSH)
    }

    /// Calls `work` in this mode, and restores the thread's own even after a panic. The call is
    /// opaque, so that no arithmetic moves across the switches.
    pub fn apply(self, work: &mut dyn FnMut()) {
        struct Restore(register::Value);
        impl Drop for Restore {
            fn drop(&mut self) {
                register::write(self.0);
            }
        }

        let own = register::read();
        if own | register::STATUS == self.0 | register::STATUS {
            return work();
        }
        let _restore = Restore(own);
        register::write(self.0);
        core::hint::black_box(work)();
    }
}

#[cfg(all(any(target_arch = "x86", target_arch = "x86_64"), target_feature = "sse"))]
mod register {
    use core::arch::asm;

    pub type Value = u32;

    /// The bits of MXCSR that record past exceptions and control nothing.
    pub const STATUS: Value = 0x3f;
    /// FTZ for results, and DAZ for operands, which early 32-bit CPUs refuse.
    pub const FLUSH: Value = if cfg!(target_arch = "x86_64") { 0x8040 } else { 0x8000 };

    pub fn read() -> Value {
        let mut value: Value = 0;
        // SAFETY: the instruction writes the four bytes of `value`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut value, options(nostack, preserves_flags)) };
        value
    }

    pub fn write(value: Value) {
        // SAFETY: the value came from `read`, with at most `FLUSH` added, so it is valid. Only
        // tasks run in it, and no address of theirs depends on a floating-point result.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const value, options(nostack)) };
    }
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod register {
    use core::arch::asm;

    pub type Value = u64;

    /// FPCR records no exceptions.
    pub const STATUS: Value = 0;
    /// FZ, for operands and results.
    pub const FLUSH: Value = 1 << 24;

    pub fn read() -> Value {
        let value;
        // SAFETY: the instruction only reads a register that user code may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) value, options(nostack, preserves_flags)) };
        value
    }

    pub fn write(value: Value) {
        // SAFETY: the value came from `read`, with at most `FLUSH` added, so it is valid. Only
        // tasks run in it, and no address of theirs depends on a floating-point result.
        unsafe { asm!("msr fpcr, {}", in(reg) value, options(nostack)) };
    }
}

#[cfg(not(any(
    all(any(target_arch = "x86", target_arch = "x86_64"), target_feature = "sse"),
    all(target_arch = "aarch64", target_feature = "neon")
)))]
mod register {
    pub type Value = u8;

    pub const STATUS: Value = 0;
    pub const FLUSH: Value = 0;

    pub fn read() -> Value {
        0
    }

    pub fn write(_: Value) {}
}
