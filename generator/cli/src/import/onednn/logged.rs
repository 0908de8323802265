//! The tensors in a line of oneDNN's log.

use anyhow::{Context, Result};
use kernelgen::problem::ImageSide;

use super::kernel::{NotedDraft, dtype};

/// Ends the name of a tensor of the `dw` post-op.
const FUSED: &str = "_fused";

pub struct LoggedTensors<'a>(Vec<LoggedTensor<'a>>);

impl<'a> LoggedTensors<'a> {
    pub fn parse(text: &'a str) -> Self {
        Self(text.split(' ').map(LoggedTensor::parse).collect())
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    fn find(&self, name: &str) -> Option<&LoggedTensor<'a>> {
        self.0.iter().find(|tensor| tensor.name == name)
    }

    pub fn need(&self, name: &str) -> Result<&LoggedTensor<'a>> {
        self.find(name).with_context(|| format!("it has no tensor `{name}`"))
    }

    /// Gives a kernel the types and layouts of the tensors with these names.
    pub fn give(
        &self,
        kernel: &mut NotedDraft,
        [src, weights, bias, dst]: [&str; 4],
    ) -> Result<()> {
        let (src, weights, dst) = (self.need(src)?, self.need(weights)?, self.need(dst)?);
        let dtype = |tensor: &LoggedTensor| dtype(tensor.type_word());
        let types = &mut kernel.draft.types;
        (types.src, types.weights, types.dst) = (dtype(src)?, dtype(weights)?, dtype(dst)?);
        for (image, tensor) in [(ImageSide::Src, src), (ImageSide::Dst, dst)] {
            match tensor.strides {
                Some(strides) => kernel.set_strides(image, strides),
                None => kernel.set_tag(image, tensor.tag),
            }
        }
        match weights.strides {
            Some(strides) => kernel.replace_layout("weights", "strides", strides),
            None => kernel.set_weights_tag(weights.tag),
        }
        let bias = self.find(bias).filter(|bias| bias.tag != "undef");
        kernel.set_bias(bias.map_or("undef", LoggedTensor::type_word))
    }
}

pub struct LoggedTensor<'a> {
    name: &'a str,
    dtype: Option<&'a str>,
    tag: &'a str,
    /// A log has them if the tensor has gaps.
    strides: Option<&'a str>,
}

impl<'a> LoggedTensor<'a> {
    /// From `src:f32:a:blocked:acdb::f0`, `src_f32::blocked:acdb:f0` or `fsrc:nhwc`.
    fn parse(text: &'a str) -> Self {
        let text = text.trim_start_matches("diff_");
        let stem = text.find([':', '_']).unwrap_or(text.len());
        let suffix = if text[stem..].starts_with(FUSED) { FUSED.len() } else { 0 };
        let (name, rest) = text.split_at(stem + suffix);
        let parts: Vec<_> = rest.split([':', '_']).collect();
        let part = |index: usize| parts.get(index).copied().unwrap_or_default();
        let strides = Some(part(5))
            .filter(|it| it.starts_with(|first: char| first.is_ascii_digit()) && it.contains('x'));
        match name.strip_prefix('f') {
            Some(name) => Self { name, dtype: None, tag: part(1), strides: None },
            None => Self { name, dtype: Some(part(1)), tag: part(4), strides },
        }
    }

    pub fn has_type(&self) -> bool {
        self.dtype.is_some()
    }

    fn type_word(&self) -> &'a str {
        self.dtype.unwrap_or("f32")
    }
}
