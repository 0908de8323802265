//! Classifies a photograph with the pretrained ResNet-18 `timm/resnet18.a1_in1k`.
//!
//! `build.rs` generates its twenty convolutions from `kernels.toml`.

mod network;
mod photograph;
mod weights;

mod kernels {
    kernelgen_runtime::include_kernels!("kernels");
}

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context as _, Result};
use clap::Parser;

use kernels::runtime::Context;
use network::Network;
use weights::Weights;

/// The names of ImageNet's classes, one a line.
const CLASSES: &str = include_str!("../classes.txt");

/// Classifies a photograph with ResNet-18
#[derive(Parser)]
struct Options {
    /// A JPEG or PNG file
    photograph: PathBuf,
    /// A folder with the `model.safetensors` of timm/resnet18.a1_in1k [default: download it]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// The threads to use
    #[arg(long, value_name = "N", default_value = "1")]
    threads: NonZeroUsize,
    /// Run the network this often, and report the median time
    #[arg(long, value_name = "N", default_value = "1")]
    runs: NonZeroUsize,
    /// Print the network's input, its logits and the time as JSON
    #[arg(long)]
    json: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let input = photograph::read(&options.photograph)
        .with_context(|| format!("cannot read {}", options.photograph.display()))?;
    let folder = options.model.map_or_else(weights::download, Ok)?;
    let mut network = Network::new(&Weights::read(&folder)?)?;

    let pool = rayon::ThreadPoolBuilder::new().num_threads(options.threads.get()).build()?;
    let mut logits = vec![0.0; network::CLASSES];
    let mut times = pool.install(|| {
        let mut context = Context::parallel();
        let timed = |_| {
            let start = Instant::now();
            network.run(&mut context, &input, &mut logits).map(|()| start.elapsed())
        };
        (0..options.runs.get()).map(timed).collect::<Result<Vec<_>, _>>()
    })?;
    times.sort();
    let milliseconds = 1e3 * times[times.len() / 2].as_secs_f64();

    if options.json {
        let report =
            serde_json::json!({ "input": input, "logits": logits, "milliseconds": milliseconds });
        println!("{report}");
        return Ok(());
    }
    let mut ranking: Vec<_> = logits.iter().zip(CLASSES.lines()).collect();
    ranking.sort_by(|a, b| b.0.total_cmp(a.0));
    let odds = |logit: &f32| (logit - ranking[0].0).exp();
    let total: f32 = logits.iter().map(odds).sum();
    for (logit, class) in &ranking[..5] {
        println!("{:5.1} %  {class}", 100.0 * odds(logit) / total);
    }
    println!("{milliseconds:.1} ms with {}", network.isa);
    Ok(())
}
