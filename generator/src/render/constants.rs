//! The constants of a `portable` body, as Rust.

use std::fmt;

use kernelgen_runtime::internal::portable::{
    Convolution, FilterAxis, FinishingStep, Parameter, Pooling, StridedTensor, Unary,
};
use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, format_ident, quote};

/// `convolution` as a constant expression, where `runtime` is the path of the runtime crate.
pub fn tokens(convolution: &Convolution, runtime: &TokenStream) -> TokenStream {
    let Convolution {
        batch,
        groups,
        axes,
        narrow,
        wide,
        output,
        pool,
        weights,
        weights_zero_point,
        parameters,
        diff_bias,
        post_ops,
        open_batch,
        open_axis,
        open_inner,
    } = convolution;
    let sizes = integers(&[("batch", *batch), ("groups", *groups)]);
    let axes = axes.map(|FilterAxis { narrow, wide, kernel, stride, dilation, padding }| {
        let fields = integers(&[
            ("narrow", narrow),
            ("wide", wide),
            ("kernel", kernel),
            ("stride", stride),
            ("dilation", dilation),
            ("padding", padding),
        ]);
        quote!(portable::FilterAxis { #fields })
    });
    let [narrow, wide] = [narrow, wide].map(tensor_tokens);
    let output = optional(output.map(|side| variant("Side", side)));
    let pool = optional(pool.map(|pool| match pool {
        Pooling::Max => quote!(portable::Pooling::Max),
        Pooling::Sum => quote!(portable::Pooling::Sum),
        Pooling::Mean { margins } => {
            let margins = margins.map(|sides| sides.map(Literal::i64_unsuffixed));
            let margins = margins.map(|[before, after]| quote!([#before, #after]));
            quote!(portable::Pooling::Mean { margins: [#(#margins),*] })
        }
    }));
    let weights = variant("DType", weights);
    let weights_zero_point = optional(weights_zero_point.map(parameter_tokens));
    let parameters = parameters.iter().copied().map(parameter_tokens);
    let diff_bias = optional(diff_bias.map(|(side, dtype)| {
        let (side, dtype) = (variant("Side", side), variant("DType", dtype));
        quote!((#side, #dtype))
    }));
    let post_ops = post_ops.iter().map(post_op_tokens);
    let open_axis =
        optional(open_axis.map(|axis| Literal::usize_unsuffixed(axis).into_token_stream()));
    quote!({
        use #runtime::internal::{Cow, portable};
        portable::Convolution {
            #sizes
            axes: [#(#axes),*],
            narrow: #narrow,
            wide: #wide,
            output: #output,
            pool: #pool,
            weights: #weights,
            weights_zero_point: #weights_zero_point,
            parameters: Cow::Borrowed(&[#(#parameters),*]),
            diff_bias: #diff_bias,
            post_ops: Cow::Borrowed(&[#(#post_ops),*]),
            open_batch: #open_batch,
            open_axis: #open_axis,
            open_inner: #open_inner,
        }
    })
}

fn tensor_tokens(tensor: &StridedTensor) -> TokenStream {
    let StridedTensor {
        field,
        dtype,
        zero_point,
        channels,
        block,
        block_stride,
        pixel_stride,
        image_stride,
        stretch,
        planar,
    } = *tensor;
    let fields = integers(&[
        ("field", field as i64),
        ("channels", channels),
        ("block", block),
        ("block_stride", block_stride),
        ("pixel_stride", pixel_stride),
        ("image_stride", image_stride),
    ]);
    let (dtype, zero_point) = (variant("DType", dtype), optional(zero_point.map(parameter_tokens)));
    let stretch = variant("Stretch", stretch);
    quote!(portable::StridedTensor { #fields dtype: #dtype, zero_point: #zero_point, stretch: #stretch, planar: #planar })
}

fn parameter_tokens(parameter: Parameter) -> TokenStream {
    let Parameter { field, dtype, scalar, start, channels } = parameter;
    let fields = integers(&[("field", field as i64), ("start", start), ("channels", channels)]);
    let dtype = variant("DType", dtype);
    quote!(portable::Parameter { #fields dtype: #dtype, scalar: #scalar })
}

fn post_op_tokens(post_op: &FinishingStep) -> TokenStream {
    match *post_op {
        FinishingStep::Unary(op) => {
            let op = unary_tokens(op);
            quote!(portable::FinishingStep::Unary(#op))
        }
        FinishingStep::Parameter(op, parameter) => {
            let (op, parameter) = (variant("Binary", op), parameter_tokens(parameter));
            quote!(portable::FinishingStep::Parameter(#op, #parameter))
        }
        FinishingStep::Binary { op, operand, scale, offset, factor } => {
            let offset = integers(&[("offset", offset.into())]);
            let (op, operand) = (variant("Binary", op), tensor_tokens(&operand));
            let (scale, factor) = (optional(scale.map(parameter_tokens)), float(factor));
            quote!(portable::FinishingStep::Binary { op: #op, operand: #operand, scale: #scale, #offset factor: #factor })
        }
    }
}

pub fn unary_tokens(op: Unary) -> TokenStream {
    let (row, values) = (op.row(), op.values().into_iter().map(float));
    let name = format_ident!("{}", row.variant);
    let keys = row.parameters.iter().map(|parameter| format_ident!("{}", parameter.key));
    let fields = (!row.parameters.is_empty()).then(|| quote!({ #(#keys: #values),* }));
    quote!(portable::Unary::#name #fields)
}

/// The path of a variant without fields.
pub fn variant(enumeration: &str, value: impl fmt::Debug) -> TokenStream {
    let [enumeration, value] =
        [enumeration, &format!("{value:?}")].map(|name| format_ident!("{name}"));
    quote!(portable::#enumeration::#value)
}

fn optional(value: Option<TokenStream>) -> TokenStream {
    value.map_or(quote!(None), |value| quote!(Some(#value)))
}

/// Fields of a struct expression, each followed by a comma.
fn integers(fields: &[(&str, i64)]) -> TokenStream {
    let keys = fields.iter().map(|(key, _)| format_ident!("{key}"));
    let values = fields.iter().map(|&(_, value)| Literal::i64_unsuffixed(value));
    quote!(#(#keys: #values,)*)
}

pub fn float(value: f32) -> TokenStream {
    match value {
        f32::INFINITY => quote!(f32::INFINITY),
        f32::NEG_INFINITY => quote!(f32::NEG_INFINITY),
        _ if value.is_nan() => quote!(f32::NAN),
        _ => {
            let value = Literal::f32_unsuffixed(value);
            quote!(#value)
        }
    }
}
