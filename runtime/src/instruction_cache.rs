//! Makes code that was just written visible to instruction fetches.

/// To be called once the code is executable, and before it runs. Only AArch64 needs it.
pub fn publish_code(code: &[u8]) {
    #[cfg(target_arch = "aarch64")]
    system::publish(code);
    #[cfg(not(target_arch = "aarch64"))]
    let _ = code;
}

#[cfg(all(target_arch = "aarch64", windows))]
mod system {
    use core::ffi::c_void;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn GetCurrentProcess() -> *mut c_void;
        fn FlushInstructionCache(process: *mut c_void, start: *const u8, bytes: usize) -> i32;
    }

    pub fn publish(code: &[u8]) {
        // SAFETY: the range is mapped in this process, so the call cannot fail.
        unsafe { FlushInstructionCache(GetCurrentProcess(), code.as_ptr(), code.len()) };
    }
}

#[cfg(all(target_arch = "aarch64", target_vendor = "apple"))]
mod system {
    unsafe extern "C" {
        fn sys_icache_invalidate(start: *const u8, bytes: usize);
    }

    pub fn publish(code: &[u8]) {
        // SAFETY: the range is mapped.
        unsafe { sys_icache_invalidate(code.as_ptr(), code.len()) };
    }
}

/// The other systems have no call that every C library provides, and let a program do it.
#[cfg(all(target_arch = "aarch64", not(any(windows, target_vendor = "apple"))))]
mod system {
    use core::arch::asm;

    /// No cache has shorter lines.
    const LINE_BYTES: usize = 16;

    pub fn publish(code: &[u8]) {
        let lines =
            code.chunks(LINE_BYTES).map(<[u8]>::as_ptr).chain(code.last().map(core::ptr::from_ref));
        // SAFETY: the addresses are mapped, and none of the instructions changes a value.
        unsafe {
            lines.clone().for_each(|line| asm!("dc cvau, {}", in(reg) line, options(nostack)));
            asm!("dsb ish", options(nostack));
            lines.for_each(|line| asm!("ic ivau, {}", in(reg) line, options(nostack)));
            asm!("dsb ish", "isb", options(nostack));
        }
    }
}
