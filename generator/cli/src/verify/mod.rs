//! `kernelgen verify`: each body that can run here, against the reference.

mod chain;
mod expectation;
mod kernel;
mod model;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::output::{Progress, count, print, print_json};
use crate::select::{Chosen, KernelSelection, name_width};
pub use chain::outcome as judge_chain;
pub use kernel::Judgement;
use model::Outcome;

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
    #[serde(flatten)]
    subject: Subject<'a>,
    isa: &'static str,
    #[serde(flatten)]
    outcome: Judgement,
    #[serde(skip_serializing_if = "Option::is_none")]
    distance: Option<f64>,
}

/// The name of what a body belongs to. A chain counts as a kernel.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Subject<'a> {
    Kernel(&'a str),
    Model(&'a str),
}

impl Verify {
    pub fn execute(self) -> Result<()> {
        let Chosen { modules, models } = self.selection.chosen()?;
        let width =
            models.iter().map(|it| it.name.len()).fold(name_width(&modules, ""), usize::max);
        let progress = Progress::new("verifying", modules.len() + models.len());
        let (mut report, mut obstacles) = (VerifyReport::default(), BTreeSet::new());
        let of_modules = modules.iter().map(|spec| {
            progress.begin(&spec.name);
            let outcomes = match spec.as_kernel() {
                Some(own) => kernel::outcomes(&own, self.seed),
                None => spec.isas.iter().map(|&isa| chain::outcome(spec, isa, self.seed)).collect(),
            };
            let row = |(&isa, judgement)| Outcome { isa, judgement, distance: None };
            let outcomes = outcomes.map(|all| spec.isas.iter().zip(all).map(row).collect());
            (Subject::Kernel(&spec.name), outcomes.map_err(anyhow::Error::from))
        });
        let of_models = models.iter().map(|spec| {
            progress.begin(&spec.name);
            (Subject::Model(&spec.name), model::outcomes(spec, self.seed))
        });
        for (subject, outcomes) in of_modules.chain(of_models) {
            let (Subject::Kernel(name) | Subject::Model(name)) = subject;
            let outcomes = outcomes.with_context(|| format!("cannot verify `{name}`"))?;
            for Outcome { isa, judgement: outcome, distance } in outcomes {
                let mut text = match &outcome {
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
                if let Some(distance) = distance {
                    text += &format!("; {distance:.1e} from the f32 result");
                }
                if !self.json {
                    progress.print(format_args!("{name:width$}  {isa:12}  {text}"))?;
                }
                report.bodies.push(VerifyRow { subject, isa: isa.name(), outcome, distance });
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
