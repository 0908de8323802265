//! What `bench` prints, as a table and as JSON.

use kernelgen::timing::geometric_mean;
use serde::Serialize;

use crate::model::ModelTimes;

#[derive(Serialize)]
pub struct BenchReport<'a> {
    pub threads: usize,
    pub kernels: Vec<BenchRow<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub geometric_mean: Option<Figures>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<Figures>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<ModelTimes<'a>>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct BenchRow<'a> {
    pub kernel: &'a str,
    pub isa: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against_isa: Option<&'static str>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize)]
pub struct Figures {
    pub microseconds: f64,
    pub gflops: f64,
    /// Of one core's peak times the threads. `None` for `portable`.
    pub share_of_peak: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against_microseconds: Option<f64>,
    /// The other spec's time over this one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speedup: Option<f64>,
}

impl Figures {
    /// `peak` is in operations a second, and `against` in seconds.
    pub fn new(flops: f64, seconds: f64, peak: Option<f64>, against: Option<f64>) -> Self {
        Self {
            microseconds: seconds * 1e6,
            gflops: flops / seconds / 1e9,
            share_of_peak: peak.map(|peak| flops / seconds / peak),
            against_microseconds: against.map(|against| against * 1e6),
            speedup: against.map(|against| against / seconds),
        }
    }

    /// Of the rows' calls one after another.
    pub fn total(rows: &[&BenchRow]) -> Self {
        let sum = |figure: fn(&Figures) -> Option<f64>| -> Option<f64> {
            rows.iter().map(|row| figure(&row.figures)).sum()
        };
        let seconds = sum(|row| Some(row.microseconds / 1e6)).unwrap_or_default();
        let flops = sum(|row| Some(row.gflops * row.microseconds * 1e3)).unwrap_or_default();
        let seconds_at_peak = sum(|row| Some(row.share_of_peak? * row.microseconds / 1e6));
        let against = sum(|row| Some(row.against_microseconds? / 1e6));
        Self::new(flops, seconds, seconds_at_peak.map(|seconds| flops / seconds), against)
    }

    /// Of at least one row.
    pub fn mean(rows: &[BenchRow]) -> Self {
        let mean = |figure: fn(&Figures) -> Option<f64>| {
            geometric_mean(rows.iter().filter_map(|row| figure(&row.figures)))
        };
        Self {
            microseconds: mean(|row| Some(row.microseconds)).unwrap_or_default(),
            gflops: mean(|row| Some(row.gflops)).unwrap_or_default(),
            share_of_peak: mean(|row| row.share_of_peak),
            against_microseconds: mean(|row| row.against_microseconds),
            speedup: mean(|row| row.speedup),
        }
    }

    pub fn line(&self, width: usize, name: &str, isa: &str) -> String {
        let share = self.share_of_peak.map(|share| format!("{:.1}", share * 100.0));
        let cells = [
            Some(format!("{:.2}", self.microseconds)),
            Some(format!("{:.1}", self.gflops)),
            Some(share.unwrap_or("-".to_owned())),
            self.against_microseconds.map(|microseconds| format!("{microseconds:.2}")),
            self.speedup.map(|speedup| format!("{speedup:.3}")),
        ];
        line(width, name, isa, cells.iter().flatten().map(String::as_str))
    }
}

pub fn line<'a>(
    width: usize,
    name: &str,
    isa: &str,
    cells: impl Iterator<Item = &'a str>,
) -> String {
    cells.fold(format!("{name:width$}  {isa:12}"), |line, cell| format!("{line} {cell:>10}"))
}
