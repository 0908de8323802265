//! Puts a plan into words.

use super::direct::Direct;
use super::tile::Lanes;
use super::{Method, Plan};
use crate::problem::LoopOrder;

type Lines = Vec<(&'static str, String)>;

impl Plan {
    /// The decisions as labelled phrases, for `explain`.
    pub fn describe(&self) -> Lines {
        match &self.method {
            Method::Direct(plan) => direct(plan),
        }
    }
}

fn direct(plan: &Direct) -> Lines {
    let tile = plan.tile;
    let lanes = match plan.channels.lanes {
        Lanes::Outputs => "output channels".to_owned(),
        Lanes::Groups(groups) => format!("the channels of {groups} group(s)"),
        Lanes::Inputs => "input channels, added up at the end".to_owned(),
    };
    let order = match plan.order {
        LoopOrder::RowsInner => "rows_inner",
        LoopOrder::ChannelsInner => "channels_inner",
    };
    let pixels: i64 = plan.block.iter().product();
    vec![
        ("algorithm", "direct".to_owned()),
        ("lanes", lanes),
        (
            "tile",
            format!(
                "{} rows × {} vectors, {} tap(s) held, unroll {}",
                tile.rows, tile.vectors, tile.held_taps, tile.unroll
            ),
        ),
        ("reduction", format!("{} chunk(s) of {} channels", plan.chunks(), plan.chunk_inputs)),
        ("task", format!("{pixels} pixels × {} channels, {order}", plan.task_outputs())),
        ("source", if plan.band.is_some() { "band" } else { "in_place" }.to_owned()),
        ("destination", if plan.staged_output { "through scratch" } else { "in place" }.to_owned()),
    ]
}
