//! The figures by workload, and the layers that lose.

use crate::{Race, mean, workloads};

pub fn tables(races: &[Race]) -> String {
    let mut text = "| Workload | Race | Layers | Geometric mean | Worst layer |\n".to_owned();
    text += "|---|---|--:|--:|---|\n";
    for workload in workloads(races).into_iter().map(Some).chain([None]) {
        text.extend(races.iter().filter_map(|race| row(race, workload)));
    }
    text += "\nLayers under 1×:\n\n";
    text.extend(races.iter().map(losses));
    text
}

/// For one workload, or for all.
fn row(race: &Race, workload: Option<&str>) -> Option<String> {
    let layers = race.layers(workload);
    let worst = layers.iter().min_by(|a, b| a.speed_up.total_cmp(&b.speed_up))?;
    let [workload, label, name] = [workload.unwrap_or("all"), &race.label, worst.name].map(escaped);
    let (count, mean, least) = (layers.len(), mean(&layers)?, worst.speed_up);
    Some(format!("| {workload} | {label} | {count} | {mean:.2}× | {least:.2}× ({name}) |\n"))
}

fn losses(race: &Race) -> String {
    let (mut layers, label) = (race.layers(None), escaped(&race.label));
    layers.sort_by(|a, b| a.speed_up.total_cmp(&b.speed_up));
    let losses = layers.iter().filter(|layer| layer.speed_up < 1.0).map(|layer| {
        format!("{}/{} {:.3}×", escaped(layer.workload), escaped(layer.name), layer.speed_up)
    });
    match &losses.collect::<Vec<_>>()[..] {
        [] => format!("- {label}: none\n"),
        losses => {
            format!("- {label}, {} of {}: {}\n", losses.len(), layers.len(), losses.join(", "))
        }
    }
}

fn escaped(text: &str) -> String {
    text.replace('|', r"\|").replace('<', r"\<")
}
