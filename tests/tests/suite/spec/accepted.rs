//! Defaults and shorthands resolve as documented.

use kernelgen::problem::{
    Algorithm, Binary, Blocking, DType, Isa, Layout, LoopOrder, Op, Operand, Pass, Per, PostOp,
    Quantisation, TileSource, Types, Unary, WinogradSchedule,
};
use kernelgen::spec::Bodies;

use super::{kernel, parse, problem, read};

#[test]
fn absent_keys_have_their_defaults() {
    let spec = parse(&kernel("")).unwrap();
    assert_eq!((&*spec.crate_name, spec.bodies, spec.c_api), ("net", Bodies::Linked, false));
    let explicit = read(
        "op = 'conv'; pass = 'forward'; batch = 1; groups = 1; stride = 1; dilation = [1, 1]; \
         padding = 0; output_padding = 0; bias = false; dtype = 'f32'; layout = 'nhwc'; \
         post_ops = []; scales = {}; zero_points = {}; algorithm = 'auto'; blocking = {}; \
         isa = ['portable', 'avx2', 'avx512', 'avx2']; dynamic = []; streaming = false",
    );
    assert_eq!(spec.kernels, [explicit]);
    let only = &spec.kernels[0];
    assert_eq!(
        (only.problem.op, only.problem.pass, only.tuning.algorithm),
        (Op::Conv, Pass::Forward, Algorithm::Auto)
    );
    assert_eq!(only.isas, [Isa::Avx512, Isa::Avx2, Isa::Portable]);
}

#[test]
fn a_kernel_replaces_a_default_whole() {
    let head = "version = 1\ncrate = { name = 'my-net', bodies = 'dynasm', c_api = true }\n\
                [defaults]\nbias = true\nlayout = { src = 'nchw' }\n";
    let own = kernel("name = 'own'; bias = false; layout = { dst = 'nchw8c' }");
    let spec = parse(&format!("{head}{}{own}", kernel(""))).unwrap();
    assert_eq!((&*spec.crate_name, spec.bodies, spec.c_api), ("my-net", Bodies::Dynasm, true));
    let seen: Vec<_> = spec
        .kernels
        .iter()
        .map(|k| &k.problem)
        .map(|k| (k.bias, k.src_layout, k.dst_layout))
        .collect();
    assert_eq!(seen, [(true, Layout::Nchw, Layout::Nhwc), (false, Layout::Nhwc, Layout::Nchw8c)]);
}

#[test]
fn padding_gives_the_documented_sides_and_output() {
    for (changes, expected) in [
        ("padding = 'valid'", [0, 0, 8]),
        ("padding = [2, 0]; stride = 3", [2, 2, 4]),
        ("padding = [[-1, 4], 0]", [-1, 4, 11]),
        ("padding = 'same'; stride = 2", [0, 1, 5]),
        ("padding = 'same_lower'; stride = 2", [1, 0, 5]),
        ("padding = 'same'; stride = 5", [0, 0, 2]),
        ("padding = 'same'; kernel_size = 4; dilation = 3", [4, 5, 10]),
        ("padding = 'causal'; dilation = 4", [8, 0, 10]),
        ("op = 'deconv'; stride = 2; padding = 1; output_padding = 1", [1, 1, 20]),
        ("op = 'deconv'; dilation = 3; output_padding = 2", [0, 0, 18]),
        ("op = 'deconv'; stride = 2; padding = 'same'", [0, 1, 20]),
        ("op = 'deconv'; stride = 6; padding = 'same'", [-2, -1, 60]),
        ("op = 'deconv'; stride = 6; padding = 'same_lower'", [-1, -2, 60]),
        ("op = 'deconv'; stride = 5; padding = 'causal'", [0, -2, 50]),
    ] {
        let axis = problem(changes).axes[0];
        assert_eq!([axis.pad_begin, axis.pad_end, axis.output], expected, "{changes}");
    }
}

#[test]
fn types_choose_instruction_sets() {
    use DType::{Bf16, F32, I8, U8};
    use Isa::{Avx2, Avx2Vnni, Avx512, Avx512Bf16, Avx512Vnni, Portable};
    let bytes = read("dtype = 'u8'; scales.weights = 'channel'; zero_points.src = 'channel'");
    assert_eq!(bytes.problem.types, Types { src: U8, weights: I8, dst: U8, bias: F32 });
    assert_eq!(bytes.isas, [Avx512Vnni, Avx512, Avx2Vnni, Avx2, Portable]);
    assert_eq!(
        bytes.problem.scales,
        Quantisation { weights: Some(Per::Channel), ..Default::default() }
    );
    assert_eq!(
        bytes.problem.zero_points,
        Quantisation { src: Some(Per::Channel), ..Default::default() }
    );

    let halves = read("pass = 'backward_weights'; dtype = { src = 'bf16', dst = 'bf16' }");
    assert_eq!(halves.problem.types, Types { src: Bf16, weights: F32, dst: Bf16, bias: F32 });
    assert_eq!(halves.isas, [Avx512Bf16, Avx512, Avx2, Portable]);
    assert_eq!(read("dtype = 'f16'").isas, [Avx512, Avx2, Portable]);
    assert!(!problem("pass = 'backward_data'; bias = true").bias);
}

#[test]
fn post_ops_have_their_parameters() {
    let parsed = problem(
        "dtype = 'u8'; post_ops = ['leaky_relu', 'hardsigmoid', { op = 'linear', beta = 0x10 }, \
         { op = 'clamp', min = -inf, max = 1_0.5 }, { op = 'clamp', min = 0, max = 1e300 }, \
         { op = 'pow', exponent = -2 }, 'sum', { op = 'sum', scale = 0.5, dtype = 'i8' }, \
         { op = 'mul', operand = 'gate', per = 'channel', dtype = 'i8' }, \
         { op = 'max', operand = 'gate', per = 'channel', dtype = 'i8' }]",
    );
    let gate = Operand { name: "gate".into(), per: Per::Channel, dtype: DType::I8 };
    let expected = [
        PostOp::Unary(Unary::LeakyRelu { alpha: 0.01 }),
        PostOp::Unary(Unary::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 }),
        PostOp::Unary(Unary::Linear { alpha: 1.0, beta: 16.0 }),
        PostOp::Unary(Unary::Clamp { min: f32::NEG_INFINITY, max: 10.5 }),
        PostOp::Unary(Unary::Clamp { min: 0.0, max: f32::INFINITY }),
        PostOp::Unary(Unary::Pow { exponent: -2.0 }),
        PostOp::Sum { scale: 1.0, zero_point: None, dtype: DType::U8 },
        PostOp::Sum { scale: 0.5, zero_point: None, dtype: DType::I8 },
        PostOp::Binary(Binary::Mul, gate.clone()),
        PostOp::Binary(Binary::Max, gate),
    ];
    assert_eq!(parsed.post_ops, expected);
}

#[test]
fn blocking_is_kept_for_an_unlisted_instruction_set() {
    let parsed = read(
        "isa = 'avx2'; [kernel.blocking.avx512]; tile_rows = 6; tile_vectors = 4; unroll = 64; \
         reduction_block = 7; row_block = 8; channel_block = 9; order = 'rows_inner'; \
         source = 'band'; winograd_tile = 4; schedule = 'staged'",
    );
    let expected = Blocking {
        algorithm: None,
        tile_rows: Some(6),
        tile_vectors: Some(4),
        unroll: Some(64),
        reduction_block: Some(7),
        row_block: Some(8),
        channel_block: Some(9),
        order: Some(LoopOrder::RowsInner),
        source: Some(TileSource::Band),
        winograd_tile: Some(4),
        schedule: Some(WinogradSchedule::Staged),
        tuned: Default::default(),
    };
    assert_eq!(parsed.tuning.blocking, [(Isa::Avx512, expected)].into());
}

#[test]
fn a_spec_may_settle_the_algorithm_and_state_its_caches() {
    let parsed = read("blocking.avx2.algorithm = 'Direct'; cache_kib = { l1 = 48, l3 = 1048576 }");
    assert_eq!(parsed.tuning.blocking[&Isa::Avx2].algorithm, Some(Algorithm::Direct));
    let caches = parsed.tuning.caches;
    assert_eq!([caches.l1, caches.l2, caches.l3], [Some(48 << 10), None, Some(1 << 30)]);
}

#[test]
fn a_core_is_named_as_llvm_names_it() {
    let core = |keys: &str| parse(&kernel(keys)).unwrap().kernels[0].tuning.core;
    assert_eq!(core(""), None);
    assert_eq!(core("core = 'Icelake-Server'"), Some(kernelgen::problem::CoreName::IcelakeServer));
}

#[test]
fn sizes_may_vary_at_run_time() {
    assert_eq!(
        problem(
            "input_size = [64]; kernel_size = 3; dilation = 4; padding = [[8, 0]]; streaming = true"
        ),
        problem(
            "input_size = [64]; kernel_size = 3; dilation = 4; padding = 'causal'; streaming = true"
        )
    );
    let stream = problem(
        "input_size = [64]; padding = 'causal'; stride = 2; streaming = true; dynamic = ['length']",
    );
    assert_eq!(
        (stream.streaming, stream.dynamic_length, stream.dynamic_batch),
        (true, true, false)
    );
    assert!(problem("pass = 'backward_data'; dynamic = ['batch']").dynamic_batch);
    assert!(problem("padding = 'same'; stride = [1, 2]; dynamic = ['length']").dynamic_length);
}

#[test]
fn case_line_endings_and_a_byte_order_mark_change_nothing() {
    let clean = kernel("isa = 'avx2'; post_ops = ['relu']; padding = 'same'; blocking.avx2 = {}");
    let typed = kernel("isa = 'AVX2'; post_ops = ['ReLU']; padding = 'SAME'; blocking.Avx2 = {}");
    let saved = format!("\u{feff}{}", typed.replace('\n', "\r\n"));
    assert_eq!(parse(&saved).unwrap().kernels, parse(&clean).unwrap().kernels);
}

#[test]
fn each_limit_itself_is_accepted() {
    assert_eq!(problem("input_size = [256, 256]; kernel_size = 256").taps(), 65_536);
    assert_eq!(problem(&format!("post_ops = {:?}", ["abs"; 32])).post_ops.len(), 32);
    let largest = problem("in_channels = 4; input_size = [68719476736]");
    assert_eq!(largest.args()[0].elements() * 4, 1 << 40);
    for sum in ["kernel_size = 2", "op = 'deconv'; kernel_size = 4; stride = 2"] {
        assert_eq!(problem(&format!("dtype = 'i8'; in_channels = 8192; {sum}")).in_channels, 8192);
    }
}
