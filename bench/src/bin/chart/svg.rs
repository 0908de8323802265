//! The chart: for each workload and race, a bar from 1× to the geometric mean and a dot for each layer.
//!
//! The axis is logarithmic, so that a gain and a loss by the same factor look alike. There is no
//! background, and every colour is a middle tone that shows on white and on black.

use std::fmt::{self, Write};

use html_escape::encode_text;

use crate::{Race, mean, workloads};

const INK: &str = "#747d88";
const COLOURS: [&str; 6] = ["#2f81f7", "#d9730d", "#1a9e77", "#b160d6", "#d6506e", "#a08c00"];
const WIDTH: f64 = 820.0;
const MARGIN: f64 = 12.0;
/// The column of means.
const RIGHT: f64 = 68.0;
/// The height of a bar with its gap.
const ROW: f64 = 18.0;
/// Between two workloads.
const GAP: f64 = 14.0;
/// A generous width of a letter.
const LETTER: f64 = 7.8;

struct Axis {
    left: f64,
    /// The speed-ups at its ends.
    least: f64,
    most: f64,
}

impl Axis {
    fn new(races: &[Race]) -> Self {
        let speed_ups = races.iter().flat_map(|race| race.layers(None)).map(|layer| layer.speed_up);
        let letters = workloads(races).iter().map(|name| name.chars().count()).max().unwrap_or(0);
        Self {
            left: 2.0 * MARGIN + (letters as f64 * LETTER).min(WIDTH / 3.0),
            least: speed_ups.clone().fold(0.8, f64::min) / 1.06,
            most: speed_ups.fold(2.0, f64::max) * 1.06,
        }
    }

    fn x(&self, speed_up: f64) -> f64 {
        let share = (speed_up / self.least).ln() / (self.most / self.least).ln();
        self.left + share * (WIDTH - RIGHT - self.left)
    }

    /// The powers of two, and the steps between them if there is room.
    fn ticks(&self) -> impl Iterator<Item = f64> {
        let factors: &[f64] = if self.most / self.least < 40.0 { &[1.0, 1.5] } else { &[1.0] };
        let ticks = (-10..20).flat_map(|power| factors.iter().map(move |by| by * 2f64.powi(power)));
        ticks.filter(|tick| (self.least..=self.most).contains(tick))
    }
}

pub fn chart(races: &[Race]) -> Result<String, fmt::Error> {
    let (axis, mut body) = (Axis::new(races), String::new());
    let (title, key) = match races.iter().all(|race| race.models.is_empty()) {
        true => ("Speed-up over oneDNN", "bar: geometric mean; dot: one layer or chain"),
        false => ("Speed-up over the faster of onnxruntime and OpenVINO", "whole models"),
    };
    text(&mut body, (MARGIN, 16.0), r#"font-size="16" font-weight="600""#, title)?;
    text(&mut body, (WIDTH - MARGIN, 16.0), r#"text-anchor="end""#, key)?;
    let top = legend(&mut body, races, 42.0)? + ROW;

    let (mut bars, mut y) = (String::new(), top + GAP / 2.0);
    for workload in workloads(races) {
        let start = y;
        for (race, colour) in races.iter().zip(COLOURS.iter().cycle()) {
            y += bar(&mut bars, &axis, (race, workload), colour, y)?;
        }
        text(&mut bars, (axis.left - MARGIN, (start + y) / 2.0), r#"text-anchor="end""#, workload)?;
        y += GAP;
    }
    let bottom = y - GAP / 2.0;
    for tick in axis.ticks() {
        let (x, style) =
            (axis.x(tick), if tick == 1.0 { "stroke-width=\"1.5\"" } else { "opacity=\"0.25\"" });
        writeln!(body, r#"<path d="M{x:.1} {top}V{bottom}" stroke="{INK}" {style}/>"#)?;
        text(&mut body, (x, bottom + 14.0), r#"text-anchor="middle""#, &format!("{tick}×"))?;
    }
    let height = bottom + 30.0;
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
         viewBox=\"0 0 {WIDTH} {height}\" role=\"img\" fill=\"{INK}\" font-size=\"13\" \
         font-family=\"system-ui, sans-serif\">\n<title>{title}</title>\n{body}{bars}</svg>\n"
    ))
}

/// Returns the middle of its last line.
fn legend(out: &mut String, races: &[Race], mut y: f64) -> Result<f64, fmt::Error> {
    let mut x = MARGIN;
    for (race, colour) in races.iter().zip(COLOURS.iter().cycle()) {
        let width = 2.0 * ROW + race.label.chars().count() as f64 * LETTER;
        if x > MARGIN && x + width > WIDTH {
            (x, y) = (MARGIN, y + ROW);
        }
        let top = y - 6.0;
        writeln!(
            out,
            r#"<rect x="{x:.1}" y="{top}" width="12" height="12" rx="2" fill="{colour}"/>"#
        )?;
        text(out, (x + ROW, y), "", &race.label)?;
        x += width;
    }
    Ok(y)
}

/// Returns the height that it took, which is none if the race lacks the workload.
fn bar(
    out: &mut String,
    axis: &Axis,
    (race, workload): (&Race, &str),
    colour: &str,
    top: f64,
) -> Result<f64, fmt::Error> {
    let layers = race.layers(Some(workload));
    let Some(mean) = mean(&layers) else { return Ok(0.0) };
    let (one, end, middle) = (axis.x(1.0), axis.x(mean), top + ROW / 2.0);
    let (top, bottom) = (top + 2.0, top + ROW - 2.0);
    writeln!(out, r#"<g fill="{colour}">"#)?;
    writeln!(out, r#"<path d="M{one:.1} {top}H{end:.1}V{bottom}H{one:.1}z" opacity="0.35"/>"#)?;
    writeln!(out, r#"<path d="M{end:.1} {top}V{bottom}" stroke="{colour}" stroke-width="2"/>"#)?;
    for (index, layer) in layers.iter().enumerate() {
        // Three lanes keep close dots apart.
        let (x, y) = (axis.x(layer.speed_up), middle + [0.0, -3.5, 3.5][index % 3]);
        let name = encode_text(layer.name);
        writeln!(out, r#"<circle cx="{x:.1}" cy="{y}" r="2.2"><title>{name}</title></circle>"#)?;
    }
    let style = r#"text-anchor="end" font-weight="600""#;
    text(out, (WIDTH - MARGIN, middle), style, &format!("{mean:.2}×"))?;
    writeln!(out, "</g>")?;
    Ok(ROW)
}

/// `middle` is the height of the middle of the letters.
fn text(out: &mut String, (x, middle): (f64, f64), style: &str, words: &str) -> fmt::Result {
    let (y, words) = (middle + 4.5, encode_text(words));
    writeln!(out, r#"<text x="{x:.1}" y="{y}" {style}>{words}</text>"#)
}
