//! `kernelgen verify`: each body that can run here, against the reference.

mod chain;
mod kernel;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::output::{Progress, count, print, print_json};
use crate::select::{KernelSelection, name_width};
pub use chain::outcome as judge_chain;
pub use kernel::Judgement;

#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    selection: KernelSelection,
    /// Selects the random inputs
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct VerifyReport<'a> {
    bodies: Vec<VerifyRow<'a>>,
    passed: usize,
    failed: usize,
    skipped: usize,
}

#[derive(Serialize)]
struct VerifyRow<'a> {
    kernel: &'a str,
    isa: &'static str,
    #[serde(flatten)]
    outcome: Judgement,
}

impl Verify {
    pub fn execute(self) -> Result<()> {
        let chosen = self.selection.modules()?;
        let width = name_width(&chosen, "");
        let progress = Progress::new("verifying", chosen.len());
        let (mut report, mut obstacles) = (VerifyReport::default(), BTreeSet::new());
        for spec in &chosen {
            let kernel = spec.name.as_str();
            progress.begin(kernel);
            let outcomes = match spec.as_kernel() {
                Some(own) => kernel::outcomes(&own, self.seed),
                None => spec.isas.iter().map(|&isa| chain::outcome(spec, isa, self.seed)).collect(),
            };
            let outcomes = outcomes.with_context(|| format!("cannot verify `{kernel}`"))?;
            for (isa, outcome) in spec.isas.iter().zip(outcomes) {
                let text = match &outcome {
                    Judgement::Passed { share_of_bound } => {
                        report.passed += 1;
                        format!("ok, within {:.0} % of the bound", (share_of_bound * 100.0).ceil())
                    }
                    Judgement::Failed { reason } => {
                        report.failed += 1;
                        format!("FAILED: {reason}")
                    }
                    Judgement::Skipped { reason } => {
                        report.skipped += 1;
                        obstacles.insert(reason.clone());
                        format!("skipped: {reason}")
                    }
                };
                if !self.json {
                    progress.print(format_args!("{kernel:width$}  {isa:11}  {text}"))?;
                }
                report.bodies.push(VerifyRow { kernel, isa: isa.name(), outcome });
            }
        }
        drop(progress);

        let VerifyReport { passed, failed, skipped, .. } = report;
        if self.json {
            print_json(&report)?;
        } else {
            print(format_args!("{passed} passed, {failed} failed, {skipped} skipped"))?;
        }
        ensure!(failed == 0, "{} wrong results", count(failed, "body gives", "bodies give"));
        ensure!(passed > 0, "nothing was verified: {}", Vec::from_iter(obstacles).join("; "));
        Ok(())
    }
}
