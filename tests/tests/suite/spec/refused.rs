//! Each rule refuses with one message that names the key, and all faults come in one go.

use super::{faults, kernel, parse, refuses};

/// Each line is changes to a valid kernel, `=>`, and the phrases that the one message must have.
#[track_caller]
fn refuses_each(cases: &str) {
    for case in cases.trim().lines() {
        let (changes, phrases) = case.split_once(" => ").unwrap();
        refuses(&kernel(changes), phrases);
    }
}

#[test]
fn the_words_of_pytorch_and_onnx_are_answered_with_ours() {
    refuses_each(
        r"op = 'conv_transpose' => did you mean `deconv`
        op = 'ConvTranspose2d' => did you mean `deconv`
        op = 'Conv2d' => did you mean `conv`
        pads = [1, 1, 1, 1] => write `padding`|`[begin, end]`
        padding_mode = 'reflect' => always adds zeros
        padding = 'reflect' => always adds zeros
        padding = 'SAME_UPPER' => did you mean `same`
        strides = 2 => did you mean `stride`
        output_size = [8, 5] => follows from
        dtype = 'int8' => did you mean `i8`
        dtype = 'torch.uint8' => did you mean `u8`
        dtype = 'float16' => did you mean `f16`
        layout = 'channels_last' => did you mean `nhwc`
        layout = 'ncdhw' => did you mean `nchw`
        post_ops = ['swish'] => did you mean `silu`
        post_ops = ['LeakyRelu'] => did you mean `leaky_relu`
        post_ops = ['soft_sign'] => did you mean `softsign`
        post_ops = ['hardtanh'] => min = -1, max = 1
        post_ops = [{ op = 'leaky_relu', negative_slope = 0.1 }] => did you mean `alpha`",
    );
}

#[test]
fn a_short_word_with_its_own_letters_is_a_misspelling() {
    refuses_each(
        r"bais = true => did you mean `bias`
        post_ops = ['rleu'] => did you mean `relu`
        post_ops = ['addd'] => did you mean `add`",
    );
}

#[test]
fn a_word_of_another_meaning_is_no_misspelling() {
    let post_ops = ["selu", "rsqrt", "log2", "expm1", "softmax", "sin", "tan", "atanh", "relu1"];
    let others = [
        "layout = 'nchw4c'",
        "layout = 'nhwc8c'",
        "layout = 'nwhc'",
        "dtype = 'f64'",
        "isa = 'avx'",
        "pass = 'backward'",
        "op = 'conv_integer'",
        "padding_value = 1",
    ];
    let post_ops = post_ops.map(|name| format!("post_ops = ['{name}']"));
    for changes in post_ops.iter().map(String::as_str).chain(others) {
        let message = parse(&kernel(changes)).unwrap_err().to_string();
        assert!(!message.contains("did you mean"), "{message}");
    }
}

#[test]
fn wrong_keys_and_values() {
    refuses_each(
        r"dilatoin = 2 => `dilatoin`|did you mean `dilation`
        Bias = true => `Bias`|did you mean `bias`
        zzz = 1 => `zzz`|`streaming`
        bias = 'yes' => `bias`|`true`
        groups = 1.0 => `groups`|integer
        out_channels = -4 => `out_channels`|at least 1
        op = 3 => `op`|`conv`, `deconv`, `linear`, `matmul`, `max_pool` or `avg_pool`
        layout = { src = 'nhcw' } => `layout.src`|`nchw16c`
        layout = { weights = 'nchw' } => `layout.weights`|`src` or `dst`
        isa = [] => `isa`
        isa = 'neon' => `isa`|`neon`|`portable`
        name = 'gen' => `name`|keyword
        name = '_' => `name`|keyword
        name = '' => `name`|identifier
        name = '1st' => `name`|identifier
        name = 'größe' => `name`|identifier",
    );
    refuses(&kernel("name = \"a\\n\\u001b\""), r"`a\n\u{1b}`");
}

#[test]
fn impossible_shapes() {
    refuses_each(
        "input_size = 10 => `input_size`|list
        input_size = [10, 0] => `input_size[1]`
        kernel_size = [3] => `kernel_size`|which has 2
        kernel_size = [3, 8] => axis 1|`kernel_size` 8|has 7
        padding = -3 => `padding`|axis 1
        padding = [[1, 2, 3], 0] => `padding[0]`|[begin, end]
        input_size = [9]; padding = [1, 2] => `padding`|which has 1
        groups = 3 => `groups`|`out_channels` (4)
        output_padding = [0, 1]; stride = 2 => `output_padding`|deconv
        op = 'deconv'; stride = 2; output_padding = 2 => `output_padding`|below
        op = 'deconv'; padding = [6, 0] => `padding`|12 of 12",
    );
}

#[test]
fn types_that_no_pass_computes() {
    refuses_each(
        "dtype = 'i32' => `dtype`|`i8`
        dtype = { src = 'f16', weights = 'bf16' } => `dtype`|`f16` in `src`|`bf16` in `weights`
        dtype = { src = 'i32', weights = 'i32' } => `dtype`|`i32` in `src`
        dtype = { dst = 'bf16' } => `dtype`|`bf16` in `dst`
        dtype = { src = 'f16', weights = 'f16', bias = 'bf16' } => `dtype`|`f32` or `f16`
        dtype = { src = 'u8', weights = 'u8', bias = 'i32' } => `dtype`|`i32` in `bias`
        dtype = { src = 'f16', wieghts = 'f16' } => `dtype.wieghts`
        pass = 'backward_data'; dtype = { src = 'f16', weights = 'f16' } => `dtype`|`f32` in `dst`
        pass = 'backward_data'; dtype = 'i8' => `dtype`|forward
        dtype = 'f16'; isa = ['avx2', 'sse41'] => `isa`|`sse41`|`f16`
        scales = { dst = 'scalar' } => `scales`|integer
        dtype = 'bf16'; zero_points = { src = 'scalar' } => `zero_points`|integer
        dtype = 'u8'; scales = { src = 'channel' } => `scales.src`|`scalar`
        dtype = 'u8'; zero_points = { dst = 'element' } => `zero_points.dst`
        dtype = { src = 'u8', weights = 'i8' }; zero_points.dst = 'scalar' => `zero_points`|`f32`",
    );
}

#[test]
fn bad_post_ops() {
    refuses_each(
        "post_ops = 'relu' => `post_ops`|list
        post_ops = ['abs', 'sigmod'] => `post_ops[1]`|did you mean `sigmoid`
        post_ops = ['pow'] => `post_ops[0].exponent`|missing
        post_ops = [{ alpha = 1 }] => `post_ops[0].op`|missing
        post_ops = [{ op = 'relu', alpha = 1 }] => `post_ops[0].alpha`
        post_ops = [{ op = 'elu', alpha = nan }] => `post_ops[0].alpha`
        post_ops = [{ op = 'linear', beta = 1e39 }] => `post_ops[0].beta`|range
        post_ops = [{ op = 'clamp', min = inf }] => `post_ops[0].min`|range
        post_ops = [{ op = 'clamp', min = 0, max = -1 }] => `min`|`max`
        post_ops = [{ op = 'sum', zero_point = 1 }] => `post_ops[0].zero_point`|must be 0 for `f32`
        post_ops = [{ op = 'sum', zero_point = 0.5 }] => `post_ops[0].zero_point`|an integer
        dtype = 'u8'; post_ops = [{ op = 'sum', zero_point = -1 }] => `post_ops[0].zero_point`|0 to 255
        dtype = 'u8'; post_ops = [{ op = 'sum', dtype = 'i8', zero_point = 128 }] => -128 to 127
        post_ops = [{ op = 'sum', dtype = 'u8' }] => `post_ops[0].dtype`|size
        post_ops = [{ op = 'div', operand = 'x' }] => `post_ops[0].per`|`element`
        post_ops = [{ op = 'div', operand = 'length', per = 'scalar' }] => .operand`|already
        post_ops = [{ op = 'div', operand = 'type', per = 'scalar' }] => .operand`|keyword
        pass = 'backward_weights'; post_ops = ['abs'] => `post_ops`|forward",
    );
    let pair = |first: &str, second: &str| {
        kernel(&format!("post_ops = [{{ op = 'add', {first} }}, {{ op = 'mul', {second} }}]"))
    };
    let byte = "operand = 'x', per = 'scalar', dtype = 'u8'";
    refuses(&pair(byte, "operand = 'x', per = 'scalar'"), "`post_ops[1].operand`|`post_ops[0]`");
    refuses(&pair("operand = 'x_scale', per = 'scalar'", byte), "`post_ops[0].operand`|`x`");
    refuses(&(pair(byte, byte) + "isa = 'sse41'"), "`isa`|`u8`");
}

#[test]
fn blocking_that_cannot_work() {
    refuses_each(
        "blocking.avx2 = { tile_rows = 7, tile_vectors = 2 } => `blocking.avx2.tile_rows`|1 to 6
        blocking.sse41 = { tile_rows = 14 } => `blocking.sse41.tile_rows`|1 to 13
        blocking.avx512 = { tile_vectors = 16 } => `blocking.avx512.tile_vectors`|1 to 15
        blocking.avx2 = { unroll = 65 } => unroll|1 to 64
        blocking.avx2 = { row_block = 0 } => row_block
        blocking.avx2 = { winograd_tile = 7 } => winograd_tile|2 to 6
        blocking.avx2 = { schedule = 'fused' }; algorithm = 'direct' => schedule|`direct`
        blocking.avx2 = { algorithm = 'auto' } => `blocking.avx2.algorithm`|`direct` or `winograd`
        blocking.avx2.algorithm = 'winograd'; algorithm = 'direct' => `blocking.avx2.algorithm`|is `direct`
        blocking.avx2.algorithm = 'direct'; algorithm = 'winograd' => `blocking.avx2.algorithm`|is `winograd`
        blocking.avx2 = { algorithm = 'direct', winograd_tile = 4 } => winograd_tile|is `direct`
        blocking.avx2 = { algorithm = 'direct', schedule = 'fused' } => schedule|is `direct`
        cache_kib = { l1 = 3 } => `cache_kib.l1`|4 to 1048576 KiB
        cache_kib = { l3 = 1048577 } => `cache_kib.l3`|4 to 1048576 KiB
        core = 'z80' => `core`|`znver5`|`icelake-server`
        cache_kib = 32 => `cache_kib`|`l1`, `l2` or `l3`
        blocking.avx2 = { order = 'rows' } => order|`rows_inner`
        blocking.avx2 = {}; blocking.AVX2 = {} => second table
        blocking.portable = { unroll = 1 } => `blocking.portable`
        blocking = { unroll = 1 } => `blocking.unroll`|`avx2`",
    );
}

#[test]
fn sizes_that_cannot_vary() {
    refuses_each(
        "dynamic = ['width'] => `dynamic[0]`|`length`
        dynamic = ['length']; pass = 'backward_data' => `dynamic`|`forward`
        dynamic = ['length']; padding = 'same_lower'; stride = [2, 1] => `padding`|`dynamic`
        streaming = true; padding = 'causal' => `streaming`|one axis
        streaming = true; input_size = [9]; padding = [[1, 0]] => `streaming`|causal
        streaming = true; input_size = [9] => `streaming`|causal
        streaming = true; input_size = [9]; padding = 'causal'; pass = 'backward_data' => forward",
    );
}

#[test]
fn sizes_past_a_limit() {
    refuses_each(
        "input_size = [300, 300]; kernel_size = [256, 257] => `kernel_size`|limit
        kernel_size = 1099511627776 => `kernel_size`|limit
        in_channels = 4; input_size = [68719476737] => `src`|limit
        in_channels = 1000000; out_channels = 1000000 => `weights`|limit
        padding = 1000000 => `dst`|limit
        op = 'deconv'; input_size = [4000000000]; stride = 1099511627776 => `dst`|limit
        op = 'deconv'; stride = [65537, 1]; dynamic = ['length'] => `stride`|65536|varies
        stride = 1099511627777 => `stride`|limit
        padding = -9223372036854775808 => `padding`|limit
        batch = 99999999999999999999999999 => `batch`|limit
        dilation = 1099511627776; padding = 'same' => `dilation`|limit
        dtype = 'i8'; in_channels = 8193; kernel_size = 2 => `in_channels`|32772|limit",
    );
    refuses(&kernel(&format!("post_ops = {:?}", ["abs"; 33])), "`post_ops`|limit");
    refuses(&kernel(&format!("name = '{}'", "n".repeat(5000))), "`name`|limit");
}

#[test]
fn faults_outside_the_kernels() {
    for (head, phrases) in [
        ("version = 2\nnovelty = true", "`version`|newer"),
        ("[default]", "`default`|`defaults`"),
        ("[defaults]\nname = 'shared'", "`name`"),
        ("[crate]\nname = 'my net'", "`crate.name`"),
        ("[crate]\nname = 'core'", "`crate.name`"),
        ("[crate]\nbodies = 'jit'", "`crate.bodies`|`linked`"),
        ("version = 1\nversion = 1", "TOML|`version`"),
    ] {
        refuses(&format!("{head}\n{}", kernel("")), phrases);
    }
    refuses("", "[[kernel]]");
    refuses("[kernel]\nname = 'a'", "[[kernel]]");
    refuses(&kernel("").repeat(2), "`probe`|already");
    refuses(&kernel("").replace("kernel_size = 3", ""), "`kernel_size`|missing");
}

#[test]
fn all_faults_come_in_order_and_a_default_once() {
    let text = [
        "\u{feff}defaults = { groups = 4, bias = 1 }\n",
        &kernel("isa = 'mmx'; kernel_size = 9"),
        &kernel("name = 'second'; in_channels = 10; post_ops = ['é', 'è']"),
    ];
    let error = parse(&text.concat().replace('\n', "\r\n")).unwrap_err();
    let places: Vec<_> = faults(&error).into_iter().map(|(_, place)| place).collect();
    let expected = ["1:23", "1:33", "7:7", "8:15", "15:13", "15:18"];
    assert_eq!(places, expected.map(|place| format!("net.toml:{place}")), "{error}");
    assert!(error.to_string().contains("in kernel `probe`"), "{error}");
}

#[test]
fn a_flood_of_faults_is_cut_short() {
    let found = faults(&parse(&"[[kernel]]\n".repeat(5000)).unwrap_err());
    assert_eq!(found.len(), 51);
    assert!(found[50].0.contains("more faults"));
}

#[test]
fn later_stages_can_point_at_a_key() {
    let spec = parse(&format!("defaults.batch = 2\n{}", kernel(""))).unwrap();
    let error = spec.fault(0, "batch", "first").and(spec.fault(0, "stride", "second"));
    let expected = [("error: first", "net.toml:1:18"), ("error: second", "net.toml:2:1")];
    assert_eq!(faults(&error), expected.map(|(message, place)| (message.into(), place.into())));
}

#[test]
fn a_spec_cut_off_anywhere_is_read_or_located() {
    let text = kernel("post_ops = [{ op = 'elu', alpha = 1.5 }] # α\r; padding = [\r;[1, 2], 0]");
    for (end, _) in text.char_indices() {
        if let Err(error) = parse(&text[..end]) {
            let located = faults(&error).iter().all(|(_, place)| place.starts_with("net.toml:"));
            assert!(located, "{error}");
        }
    }
}
