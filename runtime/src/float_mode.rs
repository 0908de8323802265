//! A thread's rounding direction and treatment of subnormals, which helpers take from the caller.

/// The floating-point control register, on the architectures where programs commonly change it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FloatMode(register::Value);

impl FloatMode {
    pub fn current() -> Self {
        Self(register::read())
    }

    /// Calls `work` in this mode. It is opaque, so that no arithmetic moves across the switches.
    pub fn apply(self, work: &mut dyn FnMut()) {
        let own = Self::current();
        if own == self {
            return work();
        }
        register::write(self.0);
        core::hint::black_box(work)();
        register::write(own.0);
    }
}

#[cfg(all(any(target_arch = "x86", target_arch = "x86_64"), target_feature = "sse"))]
mod register {
    use core::arch::asm;

    pub type Value = u32;

    /// The bits of MXCSR that record past exceptions and control nothing.
    const STATUS: Value = 0x3f;

    pub fn read() -> Value {
        let mut value: Value = 0;
        // SAFETY: the instruction writes the four bytes of `value`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut value, options(nostack, preserves_flags)) };
        value & !STATUS
    }

    pub fn write(value: Value) {
        // SAFETY: the value came from `read`, so it is valid and the program already runs in it.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const value, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use core::arch::asm;

    pub type Value = u64;

    pub fn read() -> Value {
        let value;
        // SAFETY: the instruction only reads a register that user code may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) value, options(nostack, preserves_flags)) };
        value
    }

    pub fn write(value: Value) {
        // SAFETY: the value came from `read`, so it is valid and the program already runs in it.
        unsafe { asm!("msr fpcr, {}", in(reg) value, options(nostack)) };
    }
}

#[cfg(not(any(
    all(any(target_arch = "x86", target_arch = "x86_64"), target_feature = "sse"),
    target_arch = "aarch64"
)))]
mod register {
    pub type Value = u8;

    pub fn read() -> Value {
        0
    }

    pub fn write(_: Value) {}
}
