//! Random chains, each kernel of which is drawn to fit the output of the one before.

use std::fmt;
use std::path::Path;

use kernelgen::problem::{DType, Isa, PostOp, Problem};
use kernelgen::spec::Spec;

use super::family::LAYOUTS;
use super::shape::Axis;
use super::types::{self, Readable};
use super::{Kernel, Rng, one_in, pick, post_ops};

const CHANNELS: &[i64] = &[1, 2, 3, 4, 6, 8, 9, 12, 16, 17, 24, 32, 33, 48, 65];
/// The most multiply-adds of a link, and the most elements of a value.
const MAX_MULTIPLY_ADDS: i64 = 500_000;
const MAX_ELEMENTS: i64 = 30_000;

/// A kind of random chain. All mix ranks, groups, layouts, operands, `dynamic` sizes and blockings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChainFamily {
    /// The filters, strides and padding of real networks, in `f32`.
    Usual,
    /// Long filters and steps, and padding that crops or is wider than a strip.
    Borders,
    /// Most links ask for Winograd's algorithm.
    Winograd,
    /// Starts in `bf16`, `f16` or 8 bits, and may change its type on the way.
    Narrow,
    /// Every link reads 8-bit integers.
    Integer,
    /// The same, and most ask for Winograd's algorithm.
    IntegerWinograd,
}

/// A spec with one chain, which displays as TOML.
#[derive(Clone, Debug)]
pub struct ChainText {
    name: String,
    /// One for each link.
    kernels: Vec<Kernel>,
    blocking: String,
}

/// What a link reads.
#[derive(Clone, PartialEq)]
struct Value {
    channels: i64,
    size: Vec<i64>,
    dtype: DType,
    layout: &'static str,
}

impl ChainText {
    /// The kernels in this order. Those of one name must be the same.
    pub fn new(name: &str, kernels: Vec<Kernel>) -> Self {
        Self { name: name.to_owned(), kernels, blocking: String::new() }
    }

    /// Gives each vector instruction set of the first kernel a table with the keys that `keys` writes.
    pub fn with_blocking(self, mut keys: impl FnMut() -> String) -> Self {
        let isas = self.kernels[0].isas.iter().filter(|&&isa| isa != Isa::Portable);
        let blocking = isas.map(|isa| format!("blocking.{isa} = {{ {} }}\n", keys())).collect();
        Self { blocking, ..self }
    }

    /// Parses the tables, which must be valid.
    pub fn spec(&self) -> Spec {
        Spec::parse(&self.to_string(), Path::new("random.toml"))
            .unwrap_or_else(|error| panic!("a valid spec is refused: {error}\n{self}"))
    }
}

impl fmt::Display for ChainText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut names = Vec::new();
        for kernel in &self.kernels {
            let name = kernel.keys.iter().find(|key| key.0 == "name").map_or("", |key| &key.1);
            if !names.contains(&name) {
                writeln!(f, "{kernel}")?;
            }
            names.push(name);
        }
        let Self { name, blocking, .. } = self;
        write!(f, "[[chain]]\nname = {name:?}\nkernels = [{}]\n{blocking}", names.join(", "))
    }
}

impl ChainFamily {
    /// Every family.
    pub const ALL: [Self; 6] = [
        Self::Usual,
        Self::Borders,
        Self::Winograd,
        Self::Narrow,
        Self::Integer,
        Self::IntegerWinograd,
    ];

    fn is_winograd(self) -> bool {
        matches!(self, Self::Winograd | Self::IntegerWinograd)
    }

    fn is_integer(self) -> bool {
        matches!(self, Self::Integer | Self::IntegerWinograd)
    }

    /// The chain with this number, whose name no other case of any family has.
    pub fn case(self, seed: u64, number: u64) -> ChainText {
        let rng = &mut Rng::with_seed(Rng::with_seed(seed).u64(..) ^ (self as u64) << 48 ^ number);
        let name = format!("{self:?}_chain_{number}").to_lowercase();
        let (count, batch) = (pick(rng, &[1, 2, 2, 2, 3, 3, 3, 4, 5]), pick(rng, &[1, 1, 2, 3, 5]));
        let dynamic =
            pick::<&[&str]>(rng, &[&[], &[], &[], &["batch"], &["length"], &["batch", "length"]]);
        let (mut value, mut kernels, mut owner) = (self.source(rng), Vec::new(), 0);
        while kernels.len() < count {
            let index = kernels.len();
            let kernel = Kernel::new(&format!("{name}_{index}")).with("batch", batch);
            let kernel = kernel.with("dynamic", format!("{dynamic:?}"));
            let keeps = one_in(rng, 3);
            let Some(kernel) = self.shaped(rng, kernel, &value, batch, keeps) else { continue };
            let (kernel, readable) = self.typed(rng, kernel, value.dtype, index + 1 == count);
            let layout = if keeps { value.layout } else { layout(rng) };
            let kernel =
                kernel.with("layout", format!("{{ src = {:?}, dst = {layout:?} }}", value.layout));
            // Links that keep the shape of a value take their operands from one set of names.
            owner = if keeps { owner } else { index };
            let kernel = with_post_ops(rng, kernel, readable, owner, index + 1 == count);
            let problem = kernel.problem();
            let size = problem.axes.iter().map(|axis| axis.output).collect();
            let next =
                Value { channels: problem.out_channels, size, dtype: problem.types.dst, layout };
            let repeats = keeps && next == value && index + 1 < count && one_in(rng, 2);
            kernels.extend(vec![self.with_method(rng, kernel); 1 + usize::from(repeats)]);
            value = next;
        }

        let is_narrow = kernels.iter().any(|kernel| !kernel.isas.contains(&Isa::Sse41));
        let mut isas = Vec::from_iter(kernels.iter().flat_map(|kernel| kernel.isas.clone()));
        isas.retain(|&isa| !is_narrow || isa != Isa::Sse41);
        isas.sort();
        isas.dedup();
        let image = value.size.iter().product();
        let kernels = kernels.into_iter().map(|kernel| kernel.with_isas(&isas)).collect();
        let places = if dynamic.is_empty() { count } else { 0 };
        ChainText::new(&name, kernels).with_blocking(|| blocking(rng, places, image))
    }

    /// Winograd's algorithm takes integers in pairs.
    fn channels(self, rng: &mut Rng) -> i64 {
        let count = pick(rng, CHANNELS);
        if self == Self::IntegerWinograd { count + count % 2 } else { count }
    }

    fn source(self, rng: &mut Rng) -> Value {
        let longest = pick::<&[i64]>(rng, &[&[120], &[30, 14], &[30, 14], &[12, 5, 6]]);
        let size = longest.iter().map(|&most| match one_in(rng, 10) {
            true => 1,
            false => rng.i64(most / 4..=most),
        });
        let size = size.collect();
        let dtype = match self {
            _ if self.is_integer() => pick(rng, &[DType::U8, DType::I8]),
            Self::Narrow => pick(rng, &[DType::Bf16, DType::Bf16, DType::F16, DType::U8]),
            Self::Winograd if one_in(rng, 5) => pick(rng, &[DType::Bf16, DType::F16]),
            _ => DType::F32,
        };
        Value { channels: self.channels(rng), size, dtype, layout: layout(rng) }
    }

    /// Sets the keys of the shape, unless it has no output or is too large. One that `keeps` the
    /// value's shape has a stride of 1.
    fn shaped(
        self,
        rng: &mut Rng,
        kernel: Kernel,
        value: &Value,
        batch: i64,
        keeps: bool,
    ) -> Option<Kernel> {
        let divisors = Vec::from_iter((1..=value.channels).filter(|it| value.channels % it == 0));
        let groups = match rng.u8(..if self.is_winograd() { 8 } else { 4 }) {
            0 => value.channels,
            1 => pick(rng, &divisors),
            _ => 1,
        };
        let out_channels = match (keeps, groups) {
            (true, _) => value.channels,
            (false, 1) => self.channels(rng),
            (false, _) => groups * pick(rng, &[1, 1, 2, 3, value.channels / groups]),
        };
        let (transposed, is_pointwise) = (one_in(rng, 5), one_in(rng, 5));
        let (mut axes, mut extras) = (Vec::new(), Vec::new());
        let (mut inputs, mut outputs, mut taps) = (batch, batch, 1);
        for &input in &value.size {
            let mut axis = Axis { input, ..self.axis(rng, value.size.len(), is_pointwise) };
            if keeps {
                let before = rng.i64(0..axis.reach());
                (axis.stride, axis.padding) = (1, [before, axis.reach() - 1 - before]);
            }
            let extra = if transposed { rng.i64(0..axis.stride) } else { 0 };
            let overhang = axis.reach() + extra - axis.padding[0] - axis.padding[1];
            outputs *= match transposed {
                true => (input - 1) * axis.stride + overhang,
                false => (input - overhang).div_euclid(axis.stride) + 1,
            }
            .max(0);
            (inputs, taps) = (inputs * input, taps * axis.kernel);
            axes.push(axis);
            extras.push(extra);
        }
        let weights = taps * value.channels / groups * out_channels;
        if !(1..=MAX_ELEMENTS).contains(&(outputs * out_channels))
            || weights * if transposed { inputs } else { outputs } > MAX_MULTIPLY_ADDS
        {
            return None;
        }
        let list = |key: fn(&Axis) -> i64| format!("{:?}", Vec::from_iter(axes.iter().map(key)));
        let kernel = kernel
            .with("groups", groups)
            .with("in_channels", value.channels)
            .with("out_channels", out_channels)
            .with("input_size", list(|axis| axis.input))
            .with("kernel_size", list(|axis| axis.kernel))
            .with("stride", list(|axis| axis.stride))
            .with("dilation", list(|axis| axis.dilation))
            .with("padding", format!("{:?}", Vec::from_iter(axes.iter().map(|it| it.padding))))
            .with("bias", rng.bool());
        Some(match transposed {
            true => kernel.with_word("op", "deconv").with("output_padding", format!("{extras:?}")),
            false => kernel,
        })
    }

    fn axis(self, rng: &mut Rng, rank: usize, is_pointwise: bool) -> Axis {
        match self {
            _ if is_pointwise => Axis { padding: [0, 0], ..Axis::unit_stride(rng, rank, 1, 1) },
            Self::Borders if rng.bool() => Axis::extreme(rng, rank),
            _ if self.is_winograd() => {
                let (taps, dilation) =
                    (pick(rng, &[1, 3, 3, 3, 4, 7]), pick(rng, &[1, 1, 1, 2, 3]));
                let stride = pick(rng, &[1, 1, 1, 1, 2]);
                Axis { stride, ..Axis::unit_stride(rng, rank, taps, dilation) }
            }
            _ => Axis::usual(rng, rank),
        }
    }

    /// Sets types that read `src`, and that a further link can follow unless this is the last.
    fn typed(self, rng: &mut Rng, kernel: Kernel, src: DType, is_last: bool) -> (Kernel, Readable) {
        if src == DType::F32 {
            return match one_in(rng, 6) {
                true => (kernel.with_narrow_types("f32", "f32", "f32", "f32"), Readable::ANY),
                false => (kernel, Readable::F32),
            };
        }
        loop {
            let (typed, readable) = match src.is_quantised() {
                true => types::integer(rng, kernel.clone()),
                false => types::half(rng, kernel.clone(), "forward"),
            };
            let types = typed.problem().types;
            let goes_on = types.dst.is_quantised() || !self.is_integer() && types.dst != DType::I32;
            if types.src == src && (is_last || goes_on) {
                return (typed, readable);
            }
        }
    }

    fn with_method(self, rng: &mut Rng, mut kernel: Kernel) -> Kernel {
        // Values then seem large, and links are planned for different caches.
        if one_in(rng, 5) {
            kernel = kernel.with("cache_kib", "{ l1 = 4, l2 = 8, l3 = 16 }");
        }
        match self {
            _ if self.is_winograd() && !one_in(rng, 5) => kernel.with_winograd_blocking(rng),
            _ if one_in(rng, 4) => kernel.with_blocking(rng),
            _ => kernel,
        }
    }
}

fn layout(rng: &mut Rng) -> &'static str {
    if rng.bool() { "nhwc" } else { pick(rng, LAYOUTS) }
}

/// Often with an operand for each element. The names of all operands start with that of `owner`.
fn with_post_ops(
    rng: &mut Rng,
    kernel: Kernel,
    readable: Readable,
    owner: usize,
    may_sum: bool,
) -> Kernel {
    let sums =
        |problem: Problem| problem.post_ops.iter().any(|op| matches!(op, PostOp::Sum { .. }));
    loop {
        let steps = rng.usize(..=2);
        let random = post_ops::chain(rng, steps, readable);
        let mut list = Vec::from_iter((steps > 0).then(|| random[1..random.len() - 1].to_owned()));
        if one_in(rng, 2) {
            let dtype = pick(rng, readable.operands);
            list.push(format!(
                r#"{{ op = "add", operand = "skip_{dtype}", per = "element", dtype = "{dtype}" }}"#
            ));
        }
        let list = list.join(", ").replace("operand = \"", &format!("operand = \"of_{owner}_"));
        let finished = kernel.clone().with("post_ops", format!("[{list}]"));
        if may_sum || !sums(finished.problem()) {
            return finished;
        }
    }
}

/// Mostly few cuts among so many links, and strips from one pixel to some `image`s.
fn blocking(rng: &mut Rng, links: usize, image: i64) -> String {
    let rarity = pick(rng, &[2, 1000, 1000]);
    let cuts = Vec::from_iter((1..links).filter(|_| one_in(rng, rarity)));
    let pixels = match rng.u8(..6) {
        0 | 1 => 1,
        2 => image * rng.i64(1..=2),
        _ => rng.i64(1..=(image / 3).max(1)),
    };
    let mut keys = vec![format!("cuts = {cuts:?}"), format!("strip_pixels = {pixels}")];
    keys.retain(|_| !one_in(rng, 8));
    keys.join(", ")
}
