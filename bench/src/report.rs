//! Prints the outcomes: as tables while the race runs, or as JSON at its end.

use std::fmt::Arguments;
use std::io::{self, Write};

use kernelgen::spec::ModuleSpec;
use kernelgen::timing::geometric_mean;
use serde_json::{Value, json};

use crate::onednn::Activations;
use crate::options::{Kind, Options};
use crate::race::Outcome;

pub struct Report {
    json: bool,
    onednn: String,
    threads: usize,
    repack: bool,
    workloads: Vec<Workload>,
}

struct Workload {
    name: String,
    kind: Kind,
    rows: Vec<Value>,
    /// Those that count, with their names.
    speed_ups: Vec<(String, f64)>,
}

impl Workload {
    fn mean(&self) -> Option<f64> {
        geometric_mean(self.speed_ups.iter().map(|&(_, speed_up)| speed_up))
    }
}

impl Report {
    pub fn start(onednn: String, options: &Options) -> io::Result<Self> {
        let (json, threads, repack) = (options.json, options.threads.get(), options.repack);
        let report = Self { json, onednn, threads, repack, workloads: Vec::new() };
        let remark = if repack { ", with a repack in each of kernelgen's calls" } else { "" };
        report.line(format_args!("oneDNN {}, threads: {threads}{remark}", report.onednn))?;
        Ok(report)
    }

    /// With JSON on the standard output, the tables go to the standard error as progress.
    fn line(&self, text: Arguments) -> io::Result<()> {
        if self.json { writeln!(io::stderr(), "{text}") } else { writeln!(io::stdout(), "{text}") }
    }

    pub fn begin_workload(&mut self, name: &str, kind: Kind) -> io::Result<()> {
        self.workloads.push(Workload { name: name.into(), kind, rows: vec![], speed_ups: vec![] });
        let name = if kind == Kind::Chain { &format!("{name} (chains)") } else { name };
        self.line(format_args!(
            "\n{name:28} {:12} {:>12} {:>12} {:>9}  oneDNN's choice",
            "body", "kernelgen µs", "oneDNN µs", "speed-up"
        ))
    }

    pub fn add(&mut self, module: &ModuleSpec, outcome: Outcome) -> io::Result<()> {
        let (name, isa, speed_up) = (&module.name, outcome.isa, outcome.speed_up());
        let ours = outcome.seconds * 1e6;
        let theirs = outcome.rival.as_ref().ok().map(|rival| rival.seconds * 1e6);
        let (remark, onednn) = match outcome.rival {
            Ok(rival) => {
                let layout = match rival.activations {
                    Activations::Preferred => "preferred",
                    Activations::ChannelsLast => "nhwc",
                };
                let (implementation, accurate) = (rival.implementation, rival.accurate);
                let doubt = if accurate { "" } else { ", inaccurate" };
                let fusion = if rival.fused { ", `dw` post-op" } else { "" };
                let remark = format!("{implementation}{fusion}, {layout} layout{doubt}");
                let details = json!({
                    "microseconds": theirs,
                    "implementation": implementation,
                    "layout": layout,
                    "fused": rival.fused,
                    "accurate": accurate,
                });
                (remark, details)
            }
            Err(reason) => (format!("none: {reason}"), json!({ "unavailable": reason })),
        };
        let workload = self.workloads.last_mut().expect("a workload has begun");
        workload.speed_ups.extend(speed_up.map(|speed_up| (name.clone(), speed_up)));
        workload.rows.push(json!({
            "name": name,
            "flops": module.chain.flops(),
            "kernelgen": { "microseconds": ours, "isa": isa.name() },
            "onednn": onednn,
            "speed_up": speed_up,
        }));
        let (theirs, speed_up) = (figure(theirs), figure(speed_up));
        self.line(format_args!(
            "{name:28} {isa:12} {ours:12.2} {theirs:>12} {speed_up:>9}  {remark}"
        ))
    }

    pub fn end_workload(&self) -> io::Result<()> {
        let mean = figure(self.workloads.last().and_then(Workload::mean));
        self.line(format_args!("{:67} {mean:>9}", "geometric mean"))
    }

    /// Returns the lowest speed-up, if any counts.
    pub fn finish(self) -> io::Result<Option<f64>> {
        let mut all =
            json!({ "onednn": self.onednn, "threads": self.threads, "repack": self.repack });
        for (kind, prefix) in [(Kind::Kernel, ""), (Kind::Chain, "chain_")] {
            let rows = format!("{}s", kind.word());
            let workloads = self.workloads.iter().filter(|workload| workload.kind == kind);
            all[format!("{prefix}speed_up")] = self.summarise(&rows, workloads.clone())?.into();
            all[format!("{prefix}workloads")] = Value::from_iter(workloads.map(|workload| {
                json!({ "name": workload.name, "speed_up": workload.mean(), &rows: workload.rows })
            }));
        }
        if self.json {
            writeln!(io::stdout(), "{all:#}")?;
        }
        let speed_ups = self.workloads.iter().flat_map(|workload| &workload.speed_ups);
        Ok(speed_ups.map(|&(_, speed_up)| speed_up).reduce(f64::min))
    }

    /// Prints the figures of some workloads together, and returns their mean.
    fn summarise<'a>(
        &self,
        rows: &str,
        workloads: impl Iterator<Item = &'a Workload> + Clone,
    ) -> io::Result<Option<f64>> {
        let counted = workloads.flat_map(|workload| {
            workload.speed_ups.iter().map(|(name, speed_up)| (&workload.name, name, *speed_up))
        });
        let mean = geometric_mean(counted.clone().map(|(.., speed_up)| speed_up));
        if let Some((workload, name, lowest)) = counted.clone().min_by(|a, b| a.2.total_cmp(&b.2)) {
            let (count, mean) = (counted.count(), figure(mean));
            self.line(format_args!(
                "\n{rows} counted: {count}; geometric mean: {mean}; lowest: {lowest:.2} ({workload}, {name})"
            ))?;
        }
        Ok(mean)
    }
}

fn figure(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.2}"))
}
