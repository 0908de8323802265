//! Turns the JSON of races into an SVG chart and Markdown tables. It needs no oneDNN.

mod markdown;
mod svg;

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use kernelgen::timing::geometric_mean;
use serde::Deserialize;

/// Draws the speed-ups from `bench/run --json` or `bench/models/run --json`, and prints them as Markdown
#[derive(Parser)]
#[command(name = "chart")]
struct Options {
    /// The output of each race, with its name in the legend
    #[arg(required = true, value_name = "LABEL=FILE", value_parser = labelled)]
    races: Vec<(String, PathBuf)>,
    /// Where to write the chart
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Race {
    #[serde(skip)]
    label: String,
    #[serde(default)]
    workloads: Vec<Workload>,
    #[serde(default)]
    chain_workloads: Vec<Workload>,
    /// Those of a race of whole models, which has nothing else.
    #[serde(default)]
    models: Vec<Kernel>,
}

#[derive(Deserialize)]
struct Workload {
    name: String,
    #[serde(alias = "chains")]
    kernels: Vec<Kernel>,
}

#[derive(Clone, Deserialize)]
struct Kernel {
    name: String,
    /// `None` if the kernel does not count.
    speed_up: Option<f64>,
}

/// A kernel or a chain that counts.
#[derive(Clone)]
struct Layer<'a> {
    workload: &'a str,
    name: &'a str,
    speed_up: f64,
    is_chain: bool,
}

impl Race {
    fn parse(label: &str, json: &str) -> Result<Self> {
        let mut race = Self { label: label.to_owned(), ..serde_json::from_str(json)? };
        // A spec may have kernels too, and the two get a row each.
        race.chain_workloads.iter_mut().for_each(|workload| workload.name += " (chains)");
        let alone =
            |model: &Kernel| Workload { name: model.name.clone(), kernels: vec![model.clone()] };
        race.workloads.extend(race.models.iter().map(alone));
        let layers = race.layers(None);
        ensure!(!layers.is_empty(), "no kernel or chain in it has a speed-up");
        ensure!(layers.iter().all(|layer| layer.speed_up > 0.0), "a speed-up is not positive");
        Ok(race)
    }

    /// Those of one workload, or of all.
    fn layers(&self, only: Option<&str>) -> Vec<Layer<'_>> {
        let chains = self.chain_workloads.iter().map(|own| (own, true));
        let all = self.workloads.iter().map(|own| (own, false)).chain(chains);
        let chosen = all.filter(|(own, _)| only.is_none_or(|name| own.name == name));
        let layers = chosen.flat_map(|(Workload { name: workload, kernels }, is_chain)| {
            kernels.iter().filter_map(move |Kernel { name, speed_up }| {
                Some(Layer { workload, name, speed_up: (*speed_up)?, is_chain })
            })
        });
        layers.collect()
    }

    /// The chains of all workloads, or else their kernels.
    fn all(&self, chains: bool) -> Vec<Layer<'_>> {
        self.layers(None).into_iter().filter(|layer| layer.is_chain == chains).collect()
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let read = |(label, path): &(String, PathBuf)| {
        let json = fs::read_to_string(path).map_err(Into::into);
        json.and_then(|json| Race::parse(label, &json))
            .with_context(|| format!("cannot read the race in {}", path.display()))
    };
    let races = options.races.iter().map(read).collect::<Result<Vec<_>>>()?;
    if let Some(path) = &options.svg {
        fs::write(path, svg::chart(&races)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(io::stdout().write_all(markdown::tables(&races).as_bytes())?)
}

fn labelled(text: &str) -> Result<(String, PathBuf)> {
    let (label, path) = text.rsplit_once('=').context("expected LABEL=FILE")?;
    Ok((label.to_owned(), path.into()))
}

/// The workloads with a layer that counts, in the order in which they first appear.
fn workloads(races: &[Race]) -> Vec<&str> {
    let mut names = Vec::new();
    for layer in races.iter().flat_map(|race| race.layers(None)) {
        if !names.contains(&layer.workload) {
            names.push(layer.workload);
        }
    }
    names
}

fn mean(layers: &[Layer]) -> Option<f64> {
    geometric_mean(layers.iter().map(|layer| layer.speed_up))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn races() -> [Race; 2] {
        let first = r#"{"workloads": [{"name": "net", "kernels": [{"name": "slow", "speed_up": 0.5},
            {"name": "fast", "speed_up": 8}, {"name": "alone", "speed_up": null}]}],
            "chain_workloads": [{"name": "net", "chains": [{"name": "pair", "speed_up": 0.25}]}]}"#;
        let second =
            r#"{"workloads": [{"name": "other", "kernels": [{"name": "k", "speed_up": 3}]}]}"#;
        [Race::parse("a|b", first).unwrap(), Race::parse("<2>", second).unwrap()]
    }

    #[test]
    fn the_tables_have_means_worst_layers_and_losses() {
        let text = markdown::tables(&races());
        for line in [
            r"| net | a\|b | 2 | 2.00× | 0.50× (slow) |",
            r"| other | \<2> | 1 | 3.00× | 3.00× (k) |",
            r"| net (chains) | a\|b | 1 | 0.25× | 0.25× (pair) |",
            r"- a\|b, 1 of 1: net (chains)/pair 0.250×",
            r"| all layers | a\|b | 2 | 2.00× | 0.50× (slow) |",
            r"- a\|b, 1 of 2: net/slow 0.500×",
            r"- \<2>: none",
        ] {
            assert!(text.lines().any(|found| found == line), "no {line} in {text}");
        }
    }

    #[test]
    fn the_chart_has_a_dot_for_each_layer_that_counts() {
        let chart = svg::chart(&races()).unwrap();
        assert_eq!(chart.matches("<circle").count(), 4);
        assert!(chart.contains("&lt;2&gt;"));
    }

    #[test]
    fn each_model_has_a_bar_of_its_own() {
        let json = r#"{"models": [{"name": "a", "speed_up": 1.25}, {"name": "b", "speed_up": 2}]}"#;
        let chart = svg::chart(&[Race::parse("one", json).unwrap()]).unwrap();
        assert!(["OpenVINO", "1.25×", "2.00×"].iter().all(|text| chart.contains(text)), "{chart}");
    }
}
