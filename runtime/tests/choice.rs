//! Which body a kernel gets. It is one test in a process of its own, since it sets a variable.

#![cfg(feature = "std")]

use kernelgen_runtime::Isa;
use kernelgen_runtime::internal::choose;

fn choose_under(max_isa: &str, bodies: &'static [Isa]) -> Result<Isa, String> {
    // SAFETY: no other thread of this process uses the environment.
    unsafe { std::env::set_var("KERNELGEN_MAX_ISA", max_isa) };
    choose(bodies, true).map_err(|error| error.to_string())
}

#[cfg(target_arch = "x86_64")]
fn assert_detection_agrees_with_the_standard_library() {
    macro_rules! has {
        ($($feature:tt)*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
    }
    let avx2 = has!("avx2" "fma" "f16c");
    let avx512 = avx2 && has!("avx512f" "avx512bw" "avx512dq" "avx512vl");
    for (isa, expected) in [
        (Isa::Sse41, has!("sse4.1")),
        (Isa::Avx2, avx2),
        (Isa::Avx2Vnni, avx2 && has!("avxvnni")),
        (Isa::Avx512, avx512),
        (Isa::Avx512Vnni, avx512 && has!("avx512vnni")),
        (Isa::Avx512Bf16, avx512 && has!("avx512vnni" "avx512bf16")),
    ] {
        assert_eq!(isa.is_available(), expected, "{isa}");
    }
}

#[test]
fn the_best_body_that_the_cpu_and_the_cap_allow_is_chosen() {
    #[cfg(target_arch = "x86_64")]
    assert_detection_agrees_with_the_standard_library();

    let best = |isas: &[Isa]| isas.iter().copied().find(|isa| isa.is_available()).unwrap();
    assert_eq!(choose_under("", Isa::ALL), Ok(best(Isa::ALL)));
    for (index, cap) in Isa::ALL.iter().enumerate() {
        let expected = Ok(best(&Isa::ALL[index..]));
        assert_eq!(choose_under(cap.name(), Isa::ALL), expected);
        assert_eq!(choose_under(&format!("{} ", cap.name().to_uppercase()), Isa::ALL), expected);
    }

    let unknown = choose_under("avx3", Isa::ALL).unwrap_err();
    assert!(
        unknown
            .starts_with(r#"KERNELGEN_MAX_ISA is "avx3", but must be one of amx, avx512_bf16, "#)
    );
    for isa in Isa::ALL.chunks(1).filter(|isa| isa != &[Isa::Portable]) {
        let cause = if isa[0].is_available() { "KERNELGEN_MAX_ISA=portable" } else { "this CPU" };
        let error = choose_under("portable", isa).unwrap_err();
        assert!(error.starts_with(cause) && error.contains(isa[0].name()), "{error}");
    }
}
