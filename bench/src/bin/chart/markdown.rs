//! The figures by workload, and the layers that lose.

use crate::{Layer, Race, mean, workloads};

pub fn tables(races: &[Race]) -> String {
    let mut text = "| Workload | Race | Layers | Geometric mean | Worst layer |\n".to_owned();
    text += "|---|---|--:|--:|---|\n";
    for workload in workloads(races) {
        let rows = races.iter().map(|race| row(race, workload, &race.layers(Some(workload))));
        text.extend(rows.flatten());
    }
    text.extend(races.iter().filter_map(|race| row(race, "all layers", &race.all(false))));
    for (title, chains) in [("Layers", false), ("Chains", true)] {
        let lines = String::from_iter(races.iter().filter_map(|it| losses(it, it.all(chains))));
        if !lines.is_empty() {
            text += &format!("\n{title} under 1×:\n\n{lines}");
        }
    }
    text
}

fn row(race: &Race, workload: &str, layers: &[Layer]) -> Option<String> {
    let worst = layers.iter().min_by(|a, b| a.speed_up.total_cmp(&b.speed_up))?;
    let [workload, label, name] = [workload, &race.label, worst.name].map(escaped);
    let (count, mean, least) = (layers.len(), mean(layers)?, worst.speed_up);
    Some(format!("| {workload} | {label} | {count} | {mean:.2}× | {least:.2}× ({name}) |\n"))
}

/// `None` without layers.
fn losses(race: &Race, mut layers: Vec<Layer>) -> Option<String> {
    let label = escaped(&race.label);
    layers.sort_by(|a, b| a.speed_up.total_cmp(&b.speed_up));
    let losses = layers.iter().filter(|layer| layer.speed_up < 1.0).map(|layer| {
        format!("{}/{} {:.3}×", escaped(layer.workload), escaped(layer.name), layer.speed_up)
    });
    match &losses.collect::<Vec<_>>()[..] {
        [] => (!layers.is_empty()).then(|| format!("- {label}: none\n")),
        losses => Some(format!(
            "- {label}, {} of {}: {}\n",
            losses.len(),
            layers.len(),
            losses.join(", ")
        )),
    }
}

fn escaped(text: &str) -> String {
    text.replace('|', r"\|").replace('<', r"\<")
}
