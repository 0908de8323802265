//! What to tell a user who wrote a word that is not valid in its place.
//!
//! A hint that leads to a valid spec of another computation is worse than none. So the words of
//! PyTorch and ONNX are looked up by meaning, and a guess is made only for a slip of the fingers.

use std::collections::BTreeSet;

/// What a word of another tool is in a spec.
enum Meaning {
    /// Ours for the same thing.
    Word(&'static str),
    /// A sentence, for the places where the first word is valid.
    Advice(&'static str, &'static str),
}

use Meaning::{Advice, Word};

const ONLY_ZEROS: &str = "`padding` always adds zeros, so pad `src` beforehand for anything else";
const NO_POST_OP: &str = "there is no such post-op";

/// Foreign words as [`folded`] spells them, with spaces between.
const FOREIGN: &[(&str, Meaning)] = &[
    // The keys of a kernel.
    ("strides", Word("stride")),
    ("dilations", Word("dilation")),
    ("group", Word("groups")),
    ("kernel kernelshape", Word("kernel_size")),
    ("batchsize", Word("batch")),
    ("inputchannels infeatures", Word("in_channels")),
    ("outputchannels outfeatures", Word("out_channels")),
    ("memoryformat dataformat", Word("layout")),
    ("activation", Word("post_ops")),
    ("autopad", Advice("padding", "write `padding` as `valid`, `same` or `same_lower`")),
    ("pad pads", Advice("padding", "write `padding`, with a `[begin, end]` pair for each axis")),
    ("paddingmode", Advice("padding", ONLY_ZEROS)),
    ("transpose transposed", Advice("padding", "write `op = \"deconv\"` to transpose")),
    (
        "inputshape",
        Advice("input_size", "write `batch`, `in_channels`, and the other extents in `input_size`"),
    ),
    (
        "outputshape outputsize",
        Advice("input_size", "the output's size follows from `padding` and `output_padding`"),
    ),
    ("divisoroverride", Advice("ceil_mode", "scale the mean with the post-op `linear`")),
    ("returnindices", Advice("ceil_mode", "a pool gives no indices")),
    // `op`, `pass` and `padding`.
    ("maxpool1d maxpool2d maxpool3d maxpooling", Word("max_pool")),
    ("avgpool1d avgpool2d avgpool3d averagepool averagepooling meanpool", Word("avg_pool")),
    (
        "globalaveragepool globalavgpool adaptiveavgpool adaptiveavgpool1d adaptiveavgpool2d \
         adaptiveavgpool3d",
        Advice(
            "avg_pool",
            "write `avg_pool`; a `kernel_size` equal to `input_size` gives one output",
        ),
    ),
    (
        "globalmaxpool adaptivemaxpool adaptivemaxpool1d adaptivemaxpool2d adaptivemaxpool3d",
        Advice(
            "max_pool",
            "write `max_pool`; a `kernel_size` equal to `input_size` gives one output",
        ),
    ),
    (
        "gemm mm dense fc fullyconnected innerproduct",
        Advice("matmul", "write `linear` for weights of `[out, in]`, or `matmul` for `[in, out]`"),
    ),
    ("conv1d conv2d conv3d convolution", Word("conv")),
    (
        "convtranspose convtranspose1d convtranspose2d convtranspose3d convtransposed \
         transposedconv transposeconv deconvolution",
        Word("deconv"),
    ),
    ("backward", Advice("backward_data", "each of the two gradients is a kernel of its own")),
    ("sameupper", Word("same")),
    ("notset zeros constant", Advice("causal", "write the numbers of zeros to add")),
    ("reflect replicate circular edge wrap", Advice("causal", ONLY_ZEROS)),
    // Types and layouts.
    ("float float32 fp32", Word("f32")),
    ("half float16 fp16", Word("f16")),
    ("bfloat16", Word("bf16")),
    ("int8 qint8 s8", Word("i8")),
    ("uint8 quint8", Word("u8")),
    ("int32 qint32 s32", Word("i32")),
    ("channelslast channelslast3d nlc nwc ndhwc", Word("nhwc")),
    ("channelsfirst contiguous contiguousformat ncl ncw ncdhw", Word("nchw")),
    ("nwhc nhcw hnwc ncwh cnhw", Advice("nhwc", "no layout has its axes in that order")),
    ("pertensor pertensoraffine pertensorsymmetric", Word("scalar")),
    ("perchannel perchannelaffine perchannelsymmetric peraxis", Word("channel")),
    // Post-ops and their parameters.
    ("swish", Word("silu")),
    ("clip", Word("clamp")),
    ("logistic expit", Word("sigmoid")),
    ("maximum", Word("max")),
    ("minimum", Word("min")),
    ("hardtanh", Advice("clamp", "write `{ op = \"clamp\", min = -1, max = 1 }`")),
    ("selu celu rrelu rsqrt atanh logit logsigmoid softmax", Advice("relu", NO_POST_OP)),
    ("negativeslope", Word("alpha")),
    ("minval", Word("min")),
    ("maxval", Word("max")),
    ("approximate", Advice("op", "the approximation of `gelu` by tanh is `gelu_tanh`")),
];

/// A clause on what to write in place of `word`, if that is clear.
pub fn hint(word: &str, valid: &[&str]) -> Option<String> {
    let word = folded(word.strip_prefix("torch.").unwrap_or(word));
    // A word that has become valid is no longer foreign.
    let is_ours = valid.iter().any(|ours| folded(ours) == word);
    let mut meanings =
        FOREIGN.iter().filter(|row| !is_ours && row.0.split(' ').any(|foreign| foreign == word));
    let known = meanings.find_map(|(_, meaning)| match meaning {
        Word(ours) => valid.contains(ours).then(|| format!("did you mean `{ours}`?")),
        Advice(ours, advice) => valid.contains(ours).then(|| (*advice).to_owned()),
    });
    known.or_else(|| Some(format!("did you mean `{}`?", misspelt(&word, valid)?)))
}

/// In lower case and without separators, and cut to more than any valid word's length.
fn folded(word: &str) -> String {
    let letters = word.chars().take(60).filter(|letter| !matches!(letter, '_' | '-' | ' '));
    letters.map(|letter| letter.to_ascii_lowercase()).collect()
}

/// The one valid word that is closest to `word`, and close enough. One letter tells short words
/// apart, as in `selu` and `relu`, so those must have the same letters. Any digit tells words
/// apart, as in `nchw4c` and `nchw8c`.
fn misspelt<'a>(word: &str, valid: &[&'a str]) -> Option<&'a str> {
    let slips = if word.len() < 9 { 1 } else { 2 };
    let letters = |word: &str| BTreeSet::from_iter(word.chars());
    let digits = |word: &str| String::from_iter(word.chars().filter(char::is_ascii_digit));
    let within = |slips| {
        let is_near = |ours: &&str| {
            let ours = folded(ours);
            digits(&ours) == digits(word)
                && (word.len() >= 5 || letters(&ours) == letters(word))
                && strsim::osa_distance(word, &ours) <= slips
        };
        Vec::from_iter(valid.iter().copied().filter(is_near))
    };
    match (0..=slips).map(within).find(|near| !near.is_empty())?[..] {
        [only] => Some(only),
        _ => None,
    }
}
