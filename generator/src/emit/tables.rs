//! The packed parameters other than weights: a 32-bit value for each channel, whatever form the
//! caller gives it in, with a vector of filler after each table.

use super::lookup::Lookup;
use super::place::Place;
use super::schedule::aligned;
use crate::backend::{Dot, Facts, Format};
use crate::plan::filter::Filter;
use crate::problem::{DType, Pass, PostOp, Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelTable {
    Bias,
    /// The product of the scales of `src` and `weights`.
    SumScale,
    /// The reciprocal of the scale of `dst`.
    OutputScale,
    /// The scale of `dst` or of an operand.
    Scale(Owner),
    /// Its zero point, as f32.
    ZeroPoint(Owner),
    /// The zero point of `dst`, for sums that [stay integers](keeps_integers).
    OutputOffset,
    /// The least sum that `OutputOffset` can be added to without overflow.
    LeastSum,
    /// The greatest such sum.
    GreatestSum,
    /// What is subtracted from each input channel on its way into a band.
    InputOffset,
    /// The byte that stands for real zero in each input channel of a band.
    InputZero,
    WeightOffset,
    /// What cancels the share of `InputZero` in the sums, for each stride phase.
    Compensation,
    /// The 256 bytes of a [`Lookup`].
    Lookup,
}

/// A tensor that the epilogue reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Output,
    /// By its position among the problem's operands.
    Operand(usize),
}

/// Whether sums reach `dst` without becoming floats, which could not hold them all.
pub fn keeps_integers(problem: &Problem) -> bool {
    problem.types.dst == DType::I32
        && problem.post_ops.is_empty()
        && !problem.bias
        && problem.scales == Default::default()
}

pub struct Tables {
    pub entries: Vec<TableEntry>,
    /// What gives a compensated input the type that its products take.
    pub raise: i32,
    /// What a band of floats holds where its tensor ends.
    pub padding: f32,
    pub lookup: Option<Lookup>,
    /// The words that they all take.
    pub words: i64,
}

pub struct TableEntry {
    pub table: ChannelTable,
    pub place: Place,
    pub length: i64,
}

impl Tables {
    /// Those that a problem needs, from `start` on.
    pub fn new(problem: &Problem, filter: &Filter, dot: Dot, isa: &Facts, start: &Place) -> Tables {
        let (lanes, lookup) =
            (isa.registers.lanes, Lookup::new(problem).filter(|_| isa.looks_up_bytes));
        let (inputs, outputs, compensated) =
            (problem.in_channels, problem.out_channels, filter.is_compensated(dot));
        let (scales, zero_points) = (problem.scales, problem.zero_points);
        let sums =
            problem.post_ops.iter().any(|op| matches!(op, PostOp::Sum { zero_point: None, .. }));
        let raise = match (problem.types.src, dot.input()) {
            (DType::I8, Format::U8) => 128,
            (DType::U8, Format::I8) => -128,
            _ => 0,
        };
        let offset = zero_points.dst.is_some() && keeps_integers(problem);
        let phases = filter.volume(|walk| walk.phases()) as i64;
        let mut wanted = vec![
            (ChannelTable::Bias, outputs, problem.bias && problem.pass == Pass::Forward),
            (ChannelTable::SumScale, outputs, scales.src.or(scales.weights).is_some()),
            (ChannelTable::OutputScale, outputs, scales.dst.is_some()),
            (ChannelTable::Scale(Owner::Output), outputs, scales.dst.is_some() && sums),
            (ChannelTable::ZeroPoint(Owner::Output), outputs, zero_points.dst.is_some() && !offset),
            (ChannelTable::OutputOffset, outputs, offset),
            (ChannelTable::LeastSum, outputs, offset),
            (ChannelTable::GreatestSum, outputs, offset),
            (
                ChannelTable::InputOffset,
                inputs,
                raise != 0 || zero_points.src.is_some() && !compensated,
            ),
            (ChannelTable::InputZero, inputs * filter.joined_taps, compensated),
            (ChannelTable::WeightOffset, outputs, zero_points.weights.is_some()),
            (ChannelTable::Compensation, outputs.saturating_mul(phases), compensated),
            (ChannelTable::Lookup, 256 / 4, lookup.is_some()),
        ];
        for (index, operand) in problem.operands().iter().enumerate() {
            let tables = [ChannelTable::Scale, ChannelTable::ZeroPoint]
                .map(|table| table(Owner::Operand(index)));
            wanted.extend(tables.map(|table| (table, lanes, operand.dtype.is_quantised())));
        }
        let (mut entries, mut words) = (Vec::new(), 0);
        for (table, length, _) in wanted.into_iter().filter(|table| table.2) {
            let format = if table == ChannelTable::InputZero { dot.input() } else { Format::F32 };
            entries.push(TableEntry { table, place: start.plus(words).holding(format), length });
            words += aligned(length + lanes);
        }
        let padding = filter.pool.map_or(0.0, |pool| pool.fold().identity());
        Tables { entries, raise, padding, lookup, words }
    }

    pub fn get(&self, table: ChannelTable) -> Option<Place> {
        self.entries.iter().find(|entry| entry.table == table).map(|entry| entry.place.clone())
    }
}
