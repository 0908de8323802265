//! Compiles the shim and links oneDNN, if `bench/run` has said where that is.

fn main() {
    println!("cargo::rerun-if-changed=src/onednn/shim.cpp");
    println!("cargo::rerun-if-env-changed=KERNELGEN_LINK_ONEDNN");
    println!("cargo::rustc-check-cfg=cfg(onednn)");
    let Ok(prefix) = std::env::var("KERNELGEN_LINK_ONEDNN") else { return };

    let mut shim = cc::Build::new();
    shim.cpp(true).std("c++17").include(format!("{prefix}/include"));
    shim.file("src/onednn/shim.cpp").compile("shim");
    println!("cargo::rustc-cfg=onednn");
    println!("cargo::rustc-link-search=native={prefix}/lib");
    println!("cargo::rustc-link-lib=dnnl");
    println!("cargo::rustc-link-lib=gomp");
    // This also finds the C++ library that oneDNN was built for, which the system's may predate.
    println!("cargo::rustc-link-arg=-Wl,-rpath,{prefix}/lib");
}
