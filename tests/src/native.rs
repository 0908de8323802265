//! Calls machine code on this CPU, and checks that it keeps the calling convention.

use dynasmrt::mmap::{ExecutableBuffer, MutableBuffer};
use kernelgen_runtime::internal::publish_code;

/// A mapped function with one pointer for an argument.
pub struct Native(ExecutableBuffer);

impl Native {
    /// The floating-point mode with which a thread starts.
    pub const DEFAULT_MODE: u32 = convention::DEFAULT_MODE;
    /// Rounding down, up, and towards zero with flushing, and every other control changed.
    pub const OTHER_MODES: [u32; 4] = convention::OTHER_MODES;

    /// Copies the function into executable memory.
    pub fn new(bytes: &[u8]) -> Self {
        let mut buffer = MutableBuffer::new(bytes.len()).expect("memory for code");
        buffer.set_len(bytes.len());
        buffer.copy_from_slice(bytes);
        Self(buffer.make_exec().inspect(|code| publish_code(code)).expect("executable memory"))
    }

    /// Calls the function in a floating-point mode.
    ///
    /// # Panics
    /// If it changes the mode or a callee-saved register.
    ///
    /// # Safety
    /// This CPU has its instructions, and it is sound with this argument.
    pub unsafe fn call<T>(&self, argument: *const T, mode: u32) {
        let mut before: convention::Kept =
            std::array::from_fn(|index| 0x5a5a_0000_a5a5_0000 + index as u64);
        let last = before.len() - 1;
        before[last] = mode.into();
        let mut after = before;
        // SAFETY: the caller's promise.
        unsafe { convention::call_with(self.0.as_ptr(), argument.cast(), &mut after) };
        after[last] &= !convention::STATUS_FLAGS;
        assert!(after == before, "the kept registers and the mode {before:x?} became {after:x?}");
    }
}

#[cfg(not(target_arch = "aarch64"))]
mod convention {
    pub const DEFAULT_MODE: u32 = 0x1f80;
    pub const OTHER_MODES: [u32; 4] =
        [DEFAULT_MODE | 0x2000, DEFAULT_MODE | 0x4000, DEFAULT_MODE | 0xe040, 0];
    /// The bits of MXCSR that record exceptions, which any function may set.
    pub const STATUS_FLAGS: u64 = 0x3f;

    /// rbx, rbp, r12 to r15, and MXCSR.
    pub type Kept = [u64; 7];

    /// Sets the registers from `kept`, calls `entry`, and stores them back.
    #[cfg(target_arch = "x86_64")]
    #[unsafe(naked)]
    pub unsafe extern "sysv64" fn call_with(
        entry: *const u8,
        argument: *const u8,
        kept: &mut Kept,
    ) {
        std::arch::naked_asm!(
            "push rbx; push rbp; push r12; push r13; push r14; push r15",
            "push rdx; sub rsp, 16; stmxcsr [rsp]",
            "mov rbx, [rdx]; mov rbp, [rdx + 8]; mov r12, [rdx + 16]; mov r13, [rdx + 24]",
            "mov r14, [rdx + 32]; mov r15, [rdx + 40]; ldmxcsr [rdx + 48]",
            "mov rax, rdi; mov rdi, rsi; call rax; mov rdx, [rsp + 16]",
            "mov [rdx], rbx; mov [rdx + 8], rbp; mov [rdx + 16], r12; mov [rdx + 24], r13",
            "mov [rdx + 32], r14; mov [rdx + 40], r15; stmxcsr [rdx + 48]",
            "ldmxcsr [rsp]; add rsp, 24",
            "pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx; ret",
        )
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub unsafe fn call_with(_: *const u8, _: *const u8, _: &mut Kept) {
        unreachable!("this CPU has none of the instructions")
    }
}

#[cfg(target_arch = "aarch64")]
mod convention {
    pub const DEFAULT_MODE: u32 = 0;
    /// The last has the default NaN and the alternative half precision.
    pub const OTHER_MODES: [u32; 4] = [2 << 22, 1 << 22, 7 << 22, 3 << 25];
    /// FPCR records no exceptions.
    pub const STATUS_FLAGS: u64 = 0;

    /// x19 to x29, d8 to d15, and FPCR. The decoder shows that no body names x18.
    pub type Kept = [u64; 20];

    /// Moves those registers to or from the address in `base`.
    macro_rules! kept {
        ($pair:literal, $one:literal, $base:literal) => {
            kept!($pair, $one, $base; "x19, x20" 0, "x21, x22" 16, "x23, x24" 32, "x25, x26" 48,
                "x27, x28" 64, "d8, d9" 88, "d10, d11" 104, "d12, d13" 120, "d14, d15" 136)
        };
        ($pair:literal, $one:literal, $base:literal; $($names:literal $at:literal),*) => {
            concat!($($pair, " ", $names, ", [", $base, ", ", $at, "]\n",)* $one, " x29, [", $base, ", 80]")
        };
    }

    /// Sets the registers from `kept`, calls `entry`, and stores them back.
    #[unsafe(naked)]
    pub unsafe extern "C" fn call_with(entry: *const u8, argument: *const u8, kept: &mut Kept) {
        std::arch::naked_asm!(
            "sub sp, sp, 176",
            kept!("stp", "str", "sp"),
            "stp x2, x30, [sp, 160]",
            "mrs x9, fpcr",
            "str x9, [sp, 152]",
            kept!("ldp", "ldr", "x2"),
            "ldr x9, [x2, 152]",
            "msr fpcr, x9",
            "mov x9, x0",
            "mov x0, x1",
            "blr x9",
            "ldp x2, x30, [sp, 160]",
            kept!("stp", "str", "x2"),
            "mrs x9, fpcr",
            "str x9, [x2, 152]",
            "ldr x9, [sp, 152]",
            "msr fpcr, x9",
            kept!("ldp", "ldr", "sp"),
            "add sp, sp, 176",
            "ret",
        )
    }
}
