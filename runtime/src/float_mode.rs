//! A thread's rounding direction and treatment of subnormals.
//!
//! Rust code is defined only in the default mode, so nothing here sets another for it to run in.
//! Machine code switches modes itself, and the portable body flushes in software. But a caller in
//! C may arrive in any mode, and its threads may differ.

/// Whether the hardware takes subnormal operands or results as zero on this thread.
pub fn thread_flushes() -> bool {
    register::read() & register::FLUSH != register::ModeBits::default()
}

/// Holds a thread in the default mode, and gives it its own back when dropped.
pub struct DefaultMode {
    /// Absent if that was the default.
    own: Option<register::ModeBits>,
}

impl DefaultMode {
    #[inline]
    pub fn enter() -> Self {
        let own = Some(register::read()).filter(|own| own & !register::STATUS != register::DEFAULT);
        if own.is_some() {
            register::write(register::DEFAULT);
        }
        Self { own }
    }
}

impl Drop for DefaultMode {
    #[inline]
    fn drop(&mut self) {
        if let Some(own) = self.own {
            register::write(own);
        }
    }
}

#[cfg(all(any(target_arch = "x86", target_arch = "x86_64"), target_feature = "sse"))]
mod register {
    use core::arch::asm;

    pub type ModeBits = u32;

    /// The bits of MXCSR that record past exceptions and control nothing.
    pub const STATUS: ModeBits = 0x3f;
    /// FTZ for results, and DAZ for operands.
    pub const FLUSH: ModeBits = 0x8040;
    /// Every exception masked, and rounding to nearest even.
    pub const DEFAULT: ModeBits = 0x1f80;

    #[inline]
    pub fn read() -> ModeBits {
        let mut value: ModeBits = 0;
        // SAFETY: the instruction writes the four bytes of `value`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut value, options(nostack, preserves_flags)) };
        value
    }

    pub fn write(value: ModeBits) {
        // SAFETY: the value is the mode that Rust assumes, or else the one that the thread had
        // before. The block may touch memory, so no arithmetic on a tensor moves across it.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const value, options(nostack)) };
    }
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod register {
    use core::arch::asm;

    pub type ModeBits = u64;

    /// FPCR records no exceptions.
    pub const STATUS: ModeBits = 0;
    /// FZ, for operands and results.
    pub const FLUSH: ModeBits = 1 << 24;
    pub const DEFAULT: ModeBits = 0;

    #[inline]
    pub fn read() -> ModeBits {
        let value;
        // SAFETY: the instruction only reads a register that user code may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) value, options(nostack, preserves_flags)) };
        value
    }

    pub fn write(value: ModeBits) {
        // SAFETY: the value is the mode that Rust assumes, or else the one that the thread had
        // before. The block may touch memory, so no arithmetic on a tensor moves across it.
        unsafe { asm!("msr fpcr, {}", in(reg) value, options(nostack)) };
    }
}

#[cfg(not(any(
    all(any(target_arch = "x86", target_arch = "x86_64"), target_feature = "sse"),
    all(target_arch = "aarch64", target_feature = "neon")
)))]
mod register {
    pub type ModeBits = u8;

    pub const STATUS: ModeBits = 0;
    pub const FLUSH: ModeBits = 0;
    pub const DEFAULT: ModeBits = 0;

    #[inline]
    pub fn read() -> ModeBits {
        0
    }

    pub fn write(_: ModeBits) {}
}
