//! The options of benchdnn's convolution drivers, which hold for the descriptors after them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use kernelgen::import::quoted;
use kernelgen::problem::{DType, ImageSide, Pass};

use super::attributes::{self, Attribute};
use super::kernel::{ANY, NotedDraft, dtype};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum BatchOption {
    Direction,
    Types,
    BiasType,
    Batch,
    SrcTag,
    WeightsTag,
    DstTag,
    Strides,
    Attribute(Attribute),
}

/// The options that shape a kernel, beside the attributes. Of two for one setting, the later holds.
const SHAPING: [(&str, BatchOption); 9] = [
    ("dir", BatchOption::Direction),
    ("dt", BatchOption::Types),
    ("cfg", BatchOption::Types),
    ("bia-dt", BatchOption::BiasType),
    ("mb", BatchOption::Batch),
    ("stag", BatchOption::SrcTag),
    ("wtag", BatchOption::WeightsTag),
    ("dtag", BatchOption::DstTag),
    ("strides", BatchOption::Strides),
];

/// The options that choose which problems benchdnn runs, and how.
#[rustfmt::skip]
const RUNNING: &[&str] = &[
    "alg", "allow-enum-tags-only", "allow-unimpl", "api", "attr-same-pd-check", "buffer-prefix",
    "canonical", "check-ref-impl", "cold-cache", "cpu-isa-hints", "ctx-exe", "ctx-init", "engine",
    "execution-mode", "fast-ref", "fast-ref-gpu", "fix-times-per-prb", "global-impl",
    "global-skip-impl", "impl", "match", "max-ms-per-prb", "mem-check", "memory-kind", "mode",
    "mode-modifier", "num-streams", "perf-template", "repeats-per-prb", "scratchpad", "skip-impl",
    "start", "stream-kind", "summary", "verbose",
];

#[derive(Default)]
pub struct BatchOptions(BTreeMap<BatchOption, String>);

impl BatchOptions {
    /// Takes the first of an option's `values`, and returns whether others would have mattered.
    pub fn set(&mut self, name: &str, values: Option<&str>) -> Result<bool> {
        let attribute = name.strip_prefix("attr-").and_then(Attribute::named);
        if RUNNING.contains(&name) || attribute == Some(Attribute::Hint) {
            return Ok(false);
        }
        let shaping = SHAPING.iter().find(|row| row.0 == name).map(|row| row.1);
        let setting = shaping.or(attribute.map(BatchOption::Attribute));
        ensure!(setting.is_some() || name == "attr", unknown(name));
        let values = values.with_context(|| format!("`--{name}` lacks `=` and a value"))?;
        let (first, has_more) = values.split_once(',').map_or((values, false), |it| (it.0, true));
        let first = first.trim_matches('"');
        match setting {
            Some(setting) => _ = self.0.insert(setting, first.to_owned()),
            None => self.set_attributes(first)?,
        }
        Ok(has_more)
    }

    /// Older releases have one option for all attributes: `--attr=oscale=per_oc;post_ops='relu'`.
    fn set_attributes(&mut self, text: &str) -> Result<()> {
        self.0.retain(|setting, _| !matches!(setting, BatchOption::Attribute(_)));
        for entry in attributes::list(text) {
            let (name, value) = entry.split_once('=').unwrap_or((entry, ""));
            let attribute = Attribute::named(name).filter(|_| !value.is_empty());
            let attribute = attribute.with_context(|| format!("`--attr` has {}", quoted(entry)))?;
            // In this option the number after a tensor is a value in some releases, and no mask.
            ensure!(
                attribute != Attribute::ZeroPoints,
                "`--attr` has zero points; give them as `--attr-zero-points`"
            );
            self.0.insert(BatchOption::Attribute(attribute), value.to_owned());
        }
        Ok(())
    }

    fn get(&self, setting: BatchOption) -> Option<&str> {
        self.0.get(&setting).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Whether benchdnn would add a bias that nothing asks for, as its default direction does.
    pub fn implies_bias(&self) -> bool {
        self.get(BatchOption::Direction).is_none()
            && self.get(BatchOption::BiasType).is_none_or(|word| word == "undef")
    }

    pub fn apply(&self, mut kernel: NotedDraft) -> Result<NotedDraft> {
        if let Some(batch) = self.get(BatchOption::Batch).filter(|&batch| batch != "0") {
            kernel.draft.batch = batch.parse().context("`--mb` is not a number")?;
        }
        if let Some(text) = self.get(BatchOption::Types) {
            let into = &mut kernel.draft.types;
            [into.src, into.weights, into.dst] = types(text)?;
        }
        self.set_direction(&mut kernel)?;
        self.set_layouts(&mut kernel)?;
        let attributes = self.0.iter().filter_map(|(setting, value)| match setting {
            BatchOption::Attribute(attribute) => Some((*attribute, value.as_str())),
            _ => None,
        });
        attributes::apply(&mut kernel, attributes, |depthwise| {
            if let Some(tag) = self.get(BatchOption::DstTag) {
                depthwise.set_tag(ImageSide::Dst, tag);
            }
            self.set_direction(depthwise)
        })?;
        Ok(kernel)
    }

    fn set_direction(&self, kernel: &mut NotedDraft) -> Result<()> {
        let direction = self.get(BatchOption::Direction).unwrap_or("FWD_D").to_uppercase();
        let (pass, has_bias) = match &*direction {
            "FWD_D" | "FWD_I" => (Pass::Forward, false),
            "FWD_B" => (Pass::Forward, true),
            "BWD_D" => (Pass::BackwardData, false),
            "BWD_W" => (Pass::BackwardWeights, false),
            "BWD_WB" => (Pass::BackwardWeights, true),
            other => bail!("`--dir` is {}", quoted(other)),
        };
        kernel.draft.pass = pass;
        let bias = self.get(BatchOption::BiasType).unwrap_or("undef");
        if has_bias && bias != "undef" && dtype(bias)? != DType::F32 {
            kernel.note(format!(
                "As in benchdnn, `--dir={direction}` overrides `--bia-dt` with `f32`."
            ));
        }
        kernel.set_bias(if has_bias { "f32" } else { bias })
    }

    fn set_layouts(&self, kernel: &mut NotedDraft) -> Result<()> {
        let strides = Vec::from_iter(self.get(BatchOption::Strides).unwrap_or("::").split(':'));
        let [src, weights, dst] = strides[..] else {
            bail!("`--strides` does not have the three parts `SRC:WEI:DST`");
        };
        for (image, tag, strides) in
            [(ImageSide::Src, BatchOption::SrcTag, src), (ImageSide::Dst, BatchOption::DstTag, dst)]
        {
            match (self.get(tag).unwrap_or(ANY), strides) {
                (tag, "") => kernel.set_tag(image, tag),
                (ANY, strides) => kernel.set_strides(image, strides),
                _ => bail!("a tensor has both a format tag and `--strides`"),
            }
        }
        kernel.set_weights_tag(self.get(BatchOption::WeightsTag).unwrap_or(ANY));
        if !weights.is_empty() {
            kernel.replace_layout("weights", "strides", weights);
        }
        Ok(())
    }
}

/// Those of `src`, `weights` and `dst`, from `u8:s8:f32`, the older `u8s8f32`, or one for all.
fn types(text: &str) -> Result<[DType; 3]> {
    let joined = text.trim_end_matches("_wino").replace(':', "");
    let parted = joined.replace('8', "8:").replace("16", "16:").replace("32", "32:");
    match parted.split_terminator(':').map(dtype).collect::<Result<Vec<_>>>()?[..] {
        [all] => Ok([all; 3]),
        [src, weights, dst] => Ok([src, weights, dst]),
        _ => bail!("`--dt` has neither one type nor three"),
    }
}

fn unknown(name: &str) -> String {
    let others = ["attr-post-ops", "attr-scales", "attr-zero-points", "batch", "deconv", "reset"];
    let known = SHAPING.iter().map(|row| row.0).chain(others).chain(RUNNING.iter().copied());
    let nearest = known.map(|known| (strsim::osa_distance(name, known), known)).min();
    let hint = nearest.filter(|&(distance, _)| distance <= 1 + name.len() / 6);
    let hint = hint.map(|(_, known)| format!("; did you mean `--{known}`?")).unwrap_or_default();
    format!("{} is no option of benchdnn's convolutions{hint}", quoted(&format!("--{name}")))
}
