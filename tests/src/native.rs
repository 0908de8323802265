//! Calls machine code on this CPU, and checks that it keeps the calling convention.

use dynasmrt::mmap::{ExecutableBuffer, MutableBuffer};

/// The bits of MXCSR that record exceptions, which any function may set.
const STATUS_FLAGS: u64 = 0x3f;

/// rbx, rbp, r12 to r15, and MXCSR.
type Kept = [u64; 7];

/// A mapped `extern "sysv64" fn` with one pointer for an argument.
pub struct Native(ExecutableBuffer);

impl Native {
    /// The MXCSR with which a thread starts.
    pub const DEFAULT_MODE: u32 = 0x1f80;

    /// Copies the function into executable memory.
    pub fn new(bytes: &[u8]) -> Self {
        let mut buffer = MutableBuffer::new(bytes.len()).expect("memory for code");
        buffer.set_len(bytes.len());
        buffer.copy_from_slice(bytes);
        Self(buffer.make_exec().expect("executable memory"))
    }

    /// Calls the function with `mode` in MXCSR.
    ///
    /// # Panics
    /// If it changes the mode or a callee-saved register.
    ///
    /// # Safety
    /// This CPU has its instructions, and it is sound with this argument.
    pub unsafe fn call<T>(&self, argument: *const T, mode: u32) {
        let mut before: Kept = std::array::from_fn(|index| 0x5a5a_0000_a5a5_0000 + index as u64);
        before[6] = mode.into();
        let mut after = before;
        // SAFETY: the caller's promise.
        unsafe { call_with(self.0.as_ptr(), argument.cast(), &mut after) };
        after[6] &= !STATUS_FLAGS;
        assert!(after == before, "rbx, rbp, r12 to r15 and MXCSR {before:x?} became {after:x?}");
    }
}

/// Sets the registers from `kept`, calls `entry`, and stores them back.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "sysv64" fn call_with(entry: *const u8, argument: *const u8, kept: &mut Kept) {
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
unsafe fn call_with(_: *const u8, _: *const u8, _: &mut Kept) {
    unreachable!("this CPU has none of the instructions")
}
