//! Random narrow element types, with their quantisation.

use kernelgen::problem::Isa;

use super::{Kernel, Rng, one_in, pick};

const BYTES: &[&str] = &["u8", "i8"];

/// The element types that the steps of a chain of post-ops may read.
#[derive(Clone, Copy)]
pub struct Readable {
    pub operands: &'static [&'static str],
    /// What `sum` takes `dst` for, if that is spelt out.
    pub sum: Option<&'static str>,
}

impl Readable {
    pub const F32: Self = Self { operands: &["f32"], sum: None };
    pub const ANY: Self = Self { operands: &["f32", "bf16", "f16", "u8", "i8"], sum: None };
}

impl Kernel {
    /// Sets `dtype`, and lists every instruction set that serves narrow types.
    pub fn with_narrow_types(self, src: &str, weights: &str, dst: &str, bias: &str) -> Self {
        let isas: Vec<_> = Isa::ALL.iter().copied().filter(|&isa| isa != Isa::Sse41).collect();
        let types = format!("src = {src:?}, weights = {weights:?}, dst = {dst:?}, bias = {bias:?}");
        self.with("dtype", format!("{{ {types} }}")).with_isas(&isas)
    }

    /// Mostly leaves out instruction sets whose own instructions are of no use to the types.
    fn without(self, rng: &mut Rng, idle: &[Isa]) -> Self {
        let isas: Vec<_> = self.isas.iter().copied().filter(|isa| !idle.contains(isa)).collect();
        if one_in(rng, 6) { self } else { self.with_isas(&isas) }
    }
}

/// A pass in `bf16` or `f16`, or at times one in `f32` whose operands alone are narrow.
pub fn half(rng: &mut Rng, kernel: Kernel, pass: &str) -> (Kernel, Readable) {
    let is_wide = pass == "forward" && one_in(rng, 8);
    let own = if is_wide { "f32" } else { pick(rng, &["bf16", "bf16", "f16"]) };
    let (output, bias) = (pick(rng, &[own, own, "f32"]), pick(rng, &[own, "f32"]));
    let kernel = match pass {
        "forward" => kernel.with_narrow_types(own, own, output, bias),
        "backward_data" => kernel.with_narrow_types(output, own, own, bias),
        _ => kernel.with_narrow_types(own, output, own, bias),
    };
    let idle = [Isa::NeonDotprod, Isa::Avx2Vnni, Isa::Avx512Vnni, Isa::Avx512Bf16, Isa::Amx];
    let other = match output {
        "f32" => "i32",
        "f16" => "bf16",
        _ => "f16",
    };
    let readable = Readable { sum: one_in(rng, 6).then_some(other), ..Readable::ANY };
    (kernel.without(rng, &idle[..if own == "bf16" { 3 } else { 5 }]), readable)
}

/// A forward pass on 8-bit integers.
pub fn integer(rng: &mut Rng, kernel: Kernel) -> (Kernel, Readable) {
    let (src, weights) = (pick(rng, BYTES), pick(rng, &["i8", "i8", "u8"]));
    let dst = pick(rng, &["u8", "u8", "i8", "i8", "i32", "i32", "f32", "bf16", "f16"]);
    let is_byte = BYTES.contains(&dst);
    let (scalar, either): (&[_], &[_]) = (&["scalar"], &["scalar", "channel"]);
    // Unscaled sums saturate a narrow destination, which would hide their errors.
    let scaled = if matches!(dst, "i32" | "f32") { pick(rng, &[0, 5]) } else { 9 };
    let scales = [("src", scalar, scaled), ("weights", either, scaled), ("dst", either, scaled)];
    let shifted = if is_byte {
        5
    } else if dst == "i32" {
        2
    } else {
        0
    };
    let zero_points = [("src", either, 5), ("weights", either, 3), ("dst", either, shifted)];
    let kernel = kernel
        .with_narrow_types(src, weights, dst, "f32")
        .with("scales", table(rng, scales))
        .with("zero_points", table(rng, zero_points));
    let idle: &[_] = if dst == "bf16" { &[] } else { &[Isa::Avx512Bf16] };
    let sum = is_byte.then(|| pick(rng, BYTES));
    (kernel.without(rng, idle), Readable { sum, ..Readable::ANY })
}

/// Each entry is a tensor, its choices, and in how many cases of ten it is present.
fn table(rng: &mut Rng, entries: [(&str, &[&str], u8); 3]) -> String {
    let mut present = Vec::new();
    for (tensor, choices, tenths) in entries {
        if rng.u8(..10) < tenths {
            present.push(format!("{tensor} = {:?}", pick(rng, choices)));
        }
    }
    format!("{{ {} }}", present.join(", "))
}
