//! The keys that each `op` lacks, and the defaults that it has of its own.

use super::faults::Checked;
use super::settings::Settings;
use super::shape::PerAxis;
use crate::problem::{Algorithm, Keyword, Kind, Operator, Pool, PoolFold};

/// Makes the settings those of the convolution that describes the kernel. A key that the `op`
/// lacks is a fault in the kernel's table, and is passed over in `[defaults]`.
pub fn restate(settings: &mut Settings) {
    let operator = match settings.op.or(Operator::Conv) {
        Ok(operator) => operator,
        // Whether these are required depends on it.
        Err(reported) => {
            settings.out_channels.imply(Err(reported));
            settings.input_size.imply(Err(reported));
            return settings.kernel_size.imply(Err(reported));
        }
    };
    let lacks = |reason: &str| format!("does not apply to `{}`, {reason}", operator.word());
    if !operator.is_pool() {
        settings.ceil_mode.exclude(lacks("only to `max_pool` and `avg_pool`"));
    }
    if operator != Operator::AvgPool {
        settings.count_include_pad.exclude(lacks("only to `avg_pool`"));
    }
    if !operator.is_pool() && !operator.is_matrix_product() {
        return;
    }
    settings.output_padding.exclude(lacks("only to `deconv`"));
    settings.streaming.exclude(lacks("only to `conv` and `deconv`; use `dynamic`"));
    if matches!(settings.algorithm.get(), Ok(Some(Algorithm::Winograd))) {
        let word = operator.word();
        settings.algorithm.exclude(format_args!("of `{word}` must be `auto` or `direct`"));
    }

    if operator.is_matrix_product() {
        let no_filter = lacks("which has no filter");
        settings.kernel_size.exclude(&no_filter);
        settings.stride.exclude(&no_filter);
        settings.dilation.exclude(&no_filter);
        settings.padding.exclude(&no_filter);
        settings.groups.exclude(lacks("only to `conv` and `deconv`"));
        settings.kernel_size.imply(Ok(PerAxis::All(1)));
        return settings.input_size.imply(Ok(vec![1]));
    }
    settings.groups.exclude(lacks("which takes each channel by itself"));
    settings.bias.exclude(lacks("which has no weights; use the post-op `add`"));
    settings.scales.exclude(lacks("which takes no integers"));
    settings.zero_points.exclude(lacks("which takes no integers"));
    if operator == Operator::AvgPool {
        settings.dilation.exclude(lacks("whose window has no gaps"));
    }
    let channels = settings.in_channels.required();
    let channels_agree = |given: Option<i64>| given.zip(channels.ok()).is_none_or(|(a, b)| a == b);
    if !settings.out_channels.get().is_ok_and(channels_agree) {
        settings.out_channels.exclude(lacks("whose `dst` has `in_channels` too"));
    }
    settings.in_channels.imply(channels);
    settings.out_channels.imply(channels);
    settings.groups.imply(channels);
}

pub fn kind(settings: &Settings) -> Checked<Kind> {
    let fold = match settings.op.or(Operator::Conv)? {
        Operator::Conv | Operator::Deconv => return Ok(Kind::Convolution),
        Operator::Linear | Operator::MatMul => return Ok(Kind::MatrixProduct),
        Operator::MaxPool => PoolFold::Max,
        Operator::AvgPool => {
            PoolFold::Mean { counts_padding: settings.count_include_pad.or(true)? }
        }
    };
    Ok(Kind::Pool(Pool { fold, ceil_mode: settings.ceil_mode.or(false)? }))
}
