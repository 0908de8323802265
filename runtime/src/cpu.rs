//! Which instruction sets this CPU has, and which body a kernel therefore uses.

use crate::error::Error;
use crate::isa::Isa;

impl Isa {
    /// Whether this CPU and operating system can run it, whatever `KERNELGEN_MAX_ISA` says.
    ///
    /// For [`Isa::Amx`] on Linux, this asks the system for the use of its registers. If that is
    /// granted, the process can no longer have a signal stack too small for them.
    pub fn is_available(self) -> bool {
        #[cfg(all(target_arch = "x86_64", any(target_os = "linux", target_os = "android")))]
        if self == Isa::Amx {
            return is_present(self) && linux::grants_matrices();
        }
        is_present(self)
    }
}

/// [`Isa::is_available`], without asking the system for anything.
pub fn is_present(isa: Isa) -> bool {
    #[cfg(target_arch = "x86_64")]
    return x86::available() & 1 << isa as u8 != 0;
    #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
    return matches!(isa, Isa::Portable | Isa::Neon) || isa == Isa::NeonDotprod && has_dotprod();
    #[cfg(not(any(
        target_arch = "x86_64",
        all(target_arch = "aarch64", target_endian = "little")
    )))]
    return isa == Isa::Portable;
}

/// Only the operating system can tell, so without `std` it is what the target promises.
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
fn has_dotprod() -> bool {
    #[cfg(feature = "std")]
    return std::arch::is_aarch64_feature_detected!("dotprod");
    #[cfg(not(feature = "std"))]
    return cfg!(target_feature = "dotprod");
}

/// The best of `bodies` that this CPU can run and `KERNELGEN_MAX_ISA` allows.
///
/// The cap follows the order of preference, not of inclusion: `avx512` allows `avx2_vnni`, so that
/// a cap above all that a CPU has changes nothing there. The system is asked for matrix registers
/// only if one of the bodies `uses_matrices`.
pub fn choose(bodies: &'static [Isa], uses_matrices: bool) -> Result<Isa, Error> {
    let max_isa = max_isa()?;
    let is_allowed = |isa: Isa| max_isa.is_none_or(|max_isa| isa <= max_isa);
    // The system is asked nothing about one that the cap rules out.
    let can_run = |isa: Isa| if uses_matrices { isa.is_available() } else { is_present(isa) };
    let best = bodies.iter().copied().filter(|&isa| is_allowed(isa) && can_run(isa)).max();
    let is_capped = bodies.iter().any(|&isa| !is_allowed(isa) && is_present(isa));
    best.ok_or(Error::NoBody { bodies, max_isa: max_isa.filter(|_| is_capped) })
}

/// The value of `KERNELGEN_MAX_ISA`, unless that is unset or empty.
pub fn max_isa() -> Result<Option<Isa>, Error> {
    #[cfg(feature = "std")]
    if let Some(value) = std::env::var_os("KERNELGEN_MAX_ISA") {
        let value = value.to_string_lossy();
        let name = value.trim();
        let isa = Isa::ALL.iter().copied().find(|isa| isa.name().eq_ignore_ascii_case(name));
        if isa.is_none() && !name.is_empty() {
            return Err(Error::MaxIsa { value: value.into_owned() });
        }
        return Ok(isa);
    }
    Ok(None)
}

/// Linux ends a process that uses the matrix registers without its leave.
#[cfg(all(target_arch = "x86_64", any(target_os = "linux", target_os = "android")))]
mod linux {
    use core::sync::atomic::AtomicU8;
    use core::sync::atomic::Ordering::{Acquire, Release};

    const ARCH_PRCTL: i64 = 158;
    const ARCH_REQ_XCOMP_PERM: u64 = 0x1023;
    const XFEATURE_XTILEDATA: u64 = 18;
    const UNASKED: u8 = 2;

    /// The first answer stands. It is for all threads of the process.
    pub fn grants_matrices() -> bool {
        static ANSWER: AtomicU8 = AtomicU8::new(UNASKED);
        if ANSWER.load(Acquire) == UNASKED {
            let _ = ANSWER.compare_exchange(UNASKED, (request() == 0).into(), Release, Acquire);
        }
        ANSWER.load(Acquire) == 1
    }

    /// Zero, or minus the number of an error.
    fn request() -> i64 {
        let status;
        // SAFETY: the call reads and writes no memory, and changes only these registers.
        unsafe {
            core::arch::asm!(
                "syscall",
                inlateout("rax") ARCH_PRCTL => status,
                in("rdi") ARCH_REQ_XCOMP_PERM,
                in("rsi") XFEATURE_XTILEDATA,
                lateout("rcx") _,
                lateout("r11") _,
                options(nostack),
            );
        }
        status
    }

    #[test]
    fn a_cpu_without_the_registers_is_refused_them() {
        use crate::isa::Isa;
        let (status, is_present) = (request(), super::is_present(Isa::Amx));
        // EINVAL where the request is unknown, and EOPNOTSUPP where the registers are.
        assert!([-22, -95].contains(&status) || is_present && status == 0, "{status}");
        assert_eq!(Isa::Amx.is_available(), status == 0);
    }
}

/// macOS adds the AVX-512 state to a thread's XCR0 only at its first such instruction.
#[cfg(any(test, all(target_arch = "x86_64", target_os = "macos")))]
mod macos {
    #[cfg(all(target_arch = "x86_64", target_os = "macos"))]
    pub fn saves_avx512() -> bool {
        use core::ffi::{CStr, c_char, c_int, c_void};

        #[link(name = "System")]
        unsafe extern "C" {
            fn sysctlbyname(
                name: *const c_char,
                old: *mut c_void,
                old_length: *mut usize,
                new: *mut c_void,
                new_length: usize,
            ) -> c_int;
        }
        let read = |name: &CStr| {
            let mut value = [0_u8; 32];
            let (start, mut length) = (value.as_mut_ptr().cast(), value.len());
            // SAFETY: the name ends in a zero, `value` has `length` bytes, and nothing is set.
            let status = unsafe {
                sysctlbyname(name.as_ptr(), start, &mut length, core::ptr::null_mut(), 0)
            };
            (status == 0).then_some(value)
        };
        read(c"hw.optional.avx512f").is_some_and(|flag| flag != [0; 32])
            && read(c"kern.osrelease").is_some_and(|release| keeps_masks(&release))
    }

    /// Before Darwin 21.3, which is macOS 12.2, a signal could clear the mask registers.
    fn keeps_masks(release: &[u8]) -> bool {
        let mut numbers = release
            .split(|byte| !byte.is_ascii_digit())
            .map(|digits| str::from_utf8(digits).ok()?.parse::<u32>().ok());
        numbers.next().flatten().zip(numbers.next().flatten()) >= Some((21, 3))
    }

    #[test]
    fn only_releases_that_keep_the_masks_get_avx512() {
        let releases = ["", "9.8.0", "20.6.0", "21.2.0", "21.3.0\0\0", "21.10.0", "24.0.0"];
        let kept = releases.map(|release| keeps_masks(release.as_bytes()));
        assert_eq!(kept, [false, false, false, false, true, true, true]);
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use core::arch::x86_64::{__cpuid_count, _xgetbv, CpuidResult};
    use core::sync::atomic::{AtomicU16, Ordering::Relaxed};

    use crate::isa::Isa;

    /// One bit for each available [`Isa`]. It is cached, since `cpuid` traps in a virtual machine.
    pub fn available() -> u16 {
        static CACHE: AtomicU16 = AtomicU16::new(0);
        if CACHE.load(Relaxed) == 0 {
            CACHE.store(detect(), Relaxed);
        }
        CACHE.load(Relaxed)
    }

    #[allow(unused_unsafe, reason = "`__cpuid_count` is safe only in recent compilers")]
    fn cpuid(leaf: u32, subleaf: u32) -> CpuidResult {
        // SAFETY: every x86-64 CPU has the instruction.
        unsafe { __cpuid_count(leaf, subleaf) }
    }

    fn detect() -> u16 {
        let has = |register: u32, bits: &[u32]| bits.iter().all(|bit| register >> bit & 1 == 1);
        let absent = CpuidResult { eax: 0, ebx: 0, ecx: 0, edx: 0 };
        let basic = cpuid(1, 0).ecx;
        let extended = if cpuid(0, 0).eax >= 7 { cpuid(7, 0) } else { absent };
        let further = if extended.eax >= 1 { cpuid(7, 1).eax } else { 0 };
        // SAFETY: bit 27, OSXSAVE, says that the operating system has enabled `xgetbv`.
        let saved_state = if has(basic, &[27]) { unsafe { _xgetbv(0) as u32 } } else { 0 };

        // SSE3, SSSE3 and SSE4.1.
        let sse41 = has(basic, &[0, 9, 19]);
        // FMA, AVX and F16C; AVX2; the XMM and YMM state.
        let avx2 = sse41
            && has(basic, &[12, 28, 29])
            && has(extended.ebx, &[5])
            && has(saved_state, &[1, 2]);
        // F, DQ, BW and VL; the mask and ZMM state.
        #[cfg(not(target_os = "macos"))]
        let saves_avx512 = has(saved_state, &[5, 6, 7]);
        #[cfg(target_os = "macos")]
        let saves_avx512 = super::macos::saves_avx512();
        let avx512 = avx2 && has(extended.ebx, &[16, 17, 30, 31]) && saves_avx512;
        let avx512_vnni = avx512 && has(extended.ecx, &[11]);
        let avx512_bf16 = avx512_vnni && has(further, &[5]);
        // BF16, TILE and INT8; the state of their configuration and their data.
        let amx = avx512_bf16 && has(extended.edx, &[22, 24, 25]) && has(saved_state, &[17, 18]);
        [
            (Isa::Portable, true),
            (Isa::Sse41, sse41),
            (Isa::Avx2, avx2),
            (Isa::Avx2Vnni, avx2 && has(further, &[4])),
            (Isa::Avx512, avx512),
            (Isa::Avx512Vnni, avx512_vnni),
            (Isa::Avx512Bf16, avx512_bf16),
            (Isa::Amx, amx),
        ]
        .into_iter()
        .fold(0, |set, (isa, present)| set | u16::from(present) << isa as u8)
    }
}
