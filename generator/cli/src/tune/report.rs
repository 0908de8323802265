//! What `tune` prints, as a table and as JSON.

use std::collections::{BTreeMap, BTreeSet};

use kernelgen::spec::BlockingValue;
use serde::{Serialize, Serializer};
use serde_json::Value;

#[derive(Serialize)]
pub struct TuneReport {
    pub threads: usize,
    pub kernels: Vec<TuneRow>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<ModelRow>,
    /// The geometric mean.
    pub gain: f64,
    pub notes: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct TuneRow {
    pub kernel: String,
    pub isa: &'static str,
    pub planner: Choice,
    /// The planner's choice again, unless `tuned`.
    pub winner: Choice,
    pub tuned: bool,
    /// The planner's time over the winner's.
    pub gain: f64,
    pub noise: f64,
    pub candidates: usize,
}

#[derive(Serialize)]
pub struct ModelRow {
    pub model: String,
    pub isa: &'static str,
    pub planned_microseconds: f64,
    pub tuned_microseconds: f64,
    /// The first over the second.
    pub gain: f64,
    pub candidates: usize,
    /// The table of each layer that has one.
    pub layers: BTreeMap<String, LayerTable>,
}

#[derive(Serialize)]
pub struct LayerTable(
    #[serde(serialize_with = "as_in_a_spec")] pub Vec<(&'static str, BlockingValue)>,
);

#[derive(Serialize)]
pub struct Choice {
    pub microseconds: f64,
    pub estimated_microseconds: f64,
    #[serde(serialize_with = "as_in_a_spec")]
    pub blocking: Vec<(&'static str, BlockingValue)>,
}

impl TuneRow {
    pub fn line(&self, width: usize) -> String {
        let [planned, tuned] =
            [&self.planner, &self.winner].map(|choice| format!("{:.2}", choice.microseconds));
        let gain = if self.tuned { format!("{:.3}", self.gain) } else { "-".to_owned() };
        line(width, [&self.kernel, self.isa, &planned, &tuned, &gain, &self.candidates.to_string()])
    }
}

impl ModelRow {
    pub fn line(&self, width: usize) -> String {
        let [planned, tuned] =
            [self.planned_microseconds, self.tuned_microseconds].map(|time| format!("{time:.2}"));
        let gain = if self.gain > 1.0 { format!("{:.3}", self.gain) } else { "-".to_owned() };
        line(width, [&self.model, self.isa, &planned, &tuned, &gain, &self.candidates.to_string()])
    }
}

pub fn line(width: usize, [kernel, isa, planned, tuned, gain, tried]: [&str; 6]) -> String {
    format!("{kernel:width$}  {isa:12} {planned:>11} {tuned:>11} {gain:>7} {tried:>6}")
}

fn as_in_a_spec<S: Serializer>(
    entries: &[(&str, BlockingValue)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    fn json(value: BlockingValue) -> Value {
        match value {
            BlockingValue::Number(number) => number.into(),
            BlockingValue::Word(word) => word.into(),
            BlockingValue::List(values) => values.into_iter().map(json).collect(),
        }
    }
    serializer.collect_map(entries.iter().map(|(key, value)| (key, json(value.clone()))))
}
