//! Puts a plan into words.

use kernelgen_runtime::internal::portable::Pooling;

use super::direct::Direct;
use super::filter::ROW;
use super::gradient::Gradient;
use super::lanes::Lanes;
use super::method::{Method, Plan};
use super::planes::Planes;
use super::sweep::Sweep;
use super::transform::Transform;
use super::winograd::Winograd;
use crate::backend::Dot;
use crate::problem::{Algorithm, Keyword, LoopOrder, WinogradSchedule};

type Lines = Vec<(&'static str, String)>;

impl Plan {
    /// The decisions as labelled phrases, for `explain`.
    pub fn describe(&self) -> Lines {
        let (algorithm, lines) = match &self.method {
            Method::Direct(plan) => ("direct".to_owned(), direct(plan)),
            Method::Planes(plan) => ("direct".to_owned(), planes(plan)),
            Method::Gradient(plan) => ("direct".to_owned(), gradient(plan)),
            Method::Winograd(plan, _) | Method::WinogradGradient(plan, _) => {
                (format!("winograd {}", transforms(plan)), winograd(plan))
            }
        };
        let core = self.target.core.name.map_or("all that have the instruction set", Keyword::word);
        [
            vec![("algorithm", algorithm), ("reason", self.reason())],
            lines,
            vec![("core", core.to_owned())],
        ]
        .concat()
    }

    fn reason(&self) -> String {
        let microseconds = |cycles: f64| self.target.core.nanoseconds(cycles) / 1e3;
        match (self.algorithm, self.estimates.winograd) {
            _ if self.filter().pool.is_some() => "a pool has no other".to_owned(),
            (Algorithm::Direct, _) | (Algorithm::Winograd, Some(_)) => {
                "the spec asks for it".to_owned()
            }
            (_, None) => {
                "no Winograd tile serves this filter within the bounds on error and scratch"
                    .to_owned()
            }
            (Algorithm::Auto, Some(winograd)) => format!(
                "estimated {:.1} µs direct and {:.1} µs with the best Winograd tile",
                microseconds(self.estimates.direct),
                microseconds(winograd)
            ),
        }
    }
}

fn lanes(lanes: Lanes) -> (&'static str, String) {
    let text = match lanes {
        Lanes::Outputs => "output channels".to_owned(),
        Lanes::OutputPairs => "output channels, two lanes each".to_owned(),
        Lanes::Groups(groups) => format!("the channels of {groups} group(s)"),
        Lanes::Inputs => "input channels".to_owned(),
    };
    ("lanes", text)
}

fn tile(rows: i64, vectors: i64, unroll: i64, held: i64, unit: &str) -> (&'static str, String) {
    let held = if held > 1 { format!(", {held} {unit} held") } else { String::new() };
    ("tile", format!("{rows} rows × {vectors} vectors, unroll {unroll}{held}"))
}

fn dot(dot: Dot, is_in_matrices: bool) -> (&'static str, String) {
    let text = match dot {
        Dot::Float => "one f32 a lane",
        Dot::SplitFloat => "each f32 as two bf16",
        Dot::Bf16Pair => "two bf16 a lane",
        Dot::Integer => "one integer a lane",
        Dot::IntegerPair => "two 16-bit integers a lane",
        Dot::ByteQuad | Dot::SignedQuad | Dot::UnsignedQuad => "four bytes a lane",
    };
    ("products", text.to_owned() + if is_in_matrices { ", in matrix registers" } else { "" })
}

fn fold(pool: Pooling) -> (&'static str, String) {
    let word = match pool {
        Pooling::Max => "maximum",
        Pooling::Sum => "sum",
        Pooling::Mean { .. } => "mean",
    };
    ("fold", word.to_owned())
}

fn source(in_place: bool) -> (&'static str, String) {
    ("source", if in_place { "in_place" } else { "band" }.to_owned())
}

fn partial_sums(sweep: &Sweep) -> (&'static str, String) {
    (
        "partial sums",
        format!("{} partition(s), {} round(s)", sweep.partitions, sweep.planned_rounds),
    )
}

fn planes(plan: &Planes) -> Lines {
    let [channels, down, along] = plan.block;
    vec![
        ("lanes", format!("{} pixels of a row", plan.width)),
        ("tile", format!("{} rows × {} vectors", plan.rows, plan.vectors)),
        ("task", format!("{} tiles × {channels} channels", down * along)),
        source(true),
    ]
}

fn direct(plan: &Direct) -> Lines {
    let order = match plan.order {
        LoopOrder::RowsInner => "rows_inner",
        LoopOrder::ChannelsInner => "channels_inner",
    };
    let pixels: i64 = plan.block.iter().product();
    vec![
        lanes(plan.panels.channels.lanes),
        plan.filter
            .pool
            .map_or_else(|| dot(plan.panels.channels.dot, plan.tile.matrices.is_some()), fold),
        tile(plan.tile.rows, plan.tile.vectors, plan.tile.unroll, plan.tile.held_taps, "taps"),
        (
            "reduction",
            format!("{} chunk(s) of {} channels", plan.chunks(), plan.panels.chunk_inputs),
        ),
        ("task", format!("{pixels} pixels × {} channels, {order}", plan.panels.block_outputs())),
        source(plan.band.is_none()),
        ("destination", if plan.staged_output { "through scratch" } else { "in place" }.to_owned()),
    ]
}

fn gradient(plan: &Gradient) -> Lines {
    let Gradient { panels, pixels, .. } = plan;
    vec![
        lanes(panels.channels.lanes),
        dot(plan.tile.dot, plan.tile.is_in_matrices),
        tile(plan.tile.rows, plan.tile.vectors, plan.tile.unroll, plan.tile.held_pixels, "pixels"),
        ("reduction", format!("{} pixels at a time", pixels.volume())),
        ("task", format!("{} × {} channels", panels.chunk_inputs, panels.block_outputs())),
        source(plan.output_band.is_none()),
        partial_sums(&pixels.sweep),
    ]
}

/// As in `F(4×4, 3×3)`.
fn transforms(plan: &Winograd) -> String {
    let first = if plan.filter.walks[ROW - 1].taps == 1 { ROW } else { ROW - 1 };
    let sizes = |size: fn(&Transform) -> i64| {
        plan.axes[first..]
            .iter()
            .map(|axis| size(&axis.transform).to_string())
            .collect::<Vec<_>>()
            .join("×")
    };
    let pieces = plan.pieces();
    let pieces =
        if pieces > 1 { format!(" on {pieces} pieces of the filter") } else { String::new() };
    format!(
        "F({}, {}){pieces}",
        sizes(|transform| transform.outputs),
        sizes(|transform| transform.taps)
    )
}

fn winograd(plan: &Winograd) -> Lines {
    let schedule = match plan.schedule {
        WinogradSchedule::Fused => "fused",
        WinogradSchedule::Staged => "staged",
    };
    let tiles = plan.batch_tiles();
    let mut lines = vec![
        (
            "schedule",
            format!(
                "{schedule}, {tiles} tiles × {} channels at a time",
                plan.panels.block_outputs()
            ),
        ),
        tile(plan.rows, plan.panels.vectors, plan.unroll, 1, ""),
    ];
    lines.push(match plan.gradient {
        true => partial_sums(&plan.sweep()),
        false => ("reduction", format!("{} of {} steps at a time", plan.chunk_depth, plan.depth())),
    });
    let unit = if plan.gradient { "channels" } else { "tiles" };
    lines.push(match plan.is_exact() {
        true => dot(plan.dot(), false),
        false => (
            "outliers",
            format!(
                "{unit} are computed directly past an energy ratio of {:.0}",
                plan.trusted_ratio()
            ),
        ),
    });
    lines
}
