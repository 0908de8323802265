//! The packed parameters other than weights: a 32-bit value for each channel, whatever form the
//! caller gives it in, with a vector of filler after each table.

use super::aligned;
use super::machine::{Binary, Machine, Operand, Unary, Vector};
use super::transfer::Place;
use crate::int::Int;
use crate::plan::arithmetic::{Dot, Element};
use crate::plan::filter::Filter;
use crate::problem::{DType, Pass, PostOp, Problem};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Table {
    Bias,
    /// The product of the scales of `src` and `weights`.
    SumScale,
    /// The reciprocal of the scale of `dst`.
    OutputScale,
    /// The scale of `dst` or of an operand, by its name.
    Scale(String),
    /// Its zero point, as f32.
    ZeroPoint(String),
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
}

/// Whether sums reach `dst` without becoming floats, which could not hold them all.
pub fn keeps_integers(problem: &Problem) -> bool {
    problem.types.dst == DType::I32
        && problem.post_ops.is_empty()
        && !problem.bias
        && problem.scales == Default::default()
}

pub struct Tables<'a> {
    pub problem: &'a Problem,
    /// Each with its place and its length.
    tables: Vec<(Table, Place, i64)>,
    /// The words that they all take.
    pub words: i64,
}

impl<'a> Tables<'a> {
    pub fn new(m: &Machine, problem: &'a Problem, filter: &Filter, dot: Dot) -> Tables<'a> {
        let (inputs, outputs, compensated) =
            (problem.in_channels, problem.out_channels, dot.is_compensated(filter));
        let (scales, zero_points) = (problem.scales, problem.zero_points);
        let sums =
            problem.post_ops.iter().any(|op| matches!(op, PostOp::Sum { zero_point: None, .. }));
        let raised = compensated && problem.types.src == DType::I8;
        let offset = zero_points.dst.is_some() && keeps_integers(problem);
        let phases = filter.volume(|walk| walk.phases()) as i64;
        let mut wanted = vec![
            (Table::Bias, outputs, problem.bias && problem.pass == Pass::Forward),
            (Table::SumScale, outputs, scales.src.or(scales.weights).is_some()),
            (Table::OutputScale, outputs, scales.dst.is_some()),
            (Table::Scale("dst".into()), outputs, scales.dst.is_some() && sums),
            (Table::ZeroPoint("dst".into()), outputs, zero_points.dst.is_some() && !offset),
            (Table::OutputOffset, outputs, offset),
            (Table::LeastSum, outputs, offset),
            (Table::GreatestSum, outputs, offset),
            (Table::InputOffset, inputs, raised || zero_points.src.is_some() && !compensated),
            (Table::InputZero, inputs * filter.joined_taps, compensated),
            (Table::WeightOffset, outputs, zero_points.weights.is_some()),
            (Table::Compensation, outputs.saturating_mul(phases), compensated),
        ];
        let fields = problem.args();
        for operand in fields[1..fields.len() - 1].iter().filter(|field| field.dtype.is_quantised())
        {
            wanted.extend(
                [Table::Scale, Table::ZeroPoint]
                    .map(|table| (table(operand.name.clone()), m.lanes(), true)),
            );
        }
        let (mut tables, mut words) = (Vec::new(), 0);
        for (table, length, _) in wanted.into_iter().filter(|table| table.2) {
            tables.push((table, Place::new(m.packed()).plus(words), length));
            words += aligned(length + m.lanes());
        }
        Tables { problem, tables, words }
    }

    pub fn get(&self, wanted: &Table) -> Option<Place> {
        let (table, place, _) = self.tables.iter().find(|table| table.0 == *wanted)?;
        Some(if *table == Table::InputZero { place.holding(Element::U8) } else { place.clone() })
    }

    /// Fills all but the compensation, which needs the packed weights.
    pub fn pack(&self, m: &mut Machine) {
        for (table, _, length) in self.tables.iter().filter(|table| table.0 != Table::Compensation)
        {
            let place = self.get(table).expect("a listed table");
            m.for_pieces(&(*length).into(), &[m.lanes()], |m, channel, lanes| {
                let value = self.value(m, table, &channel, lanes);
                let to = m.pointer(&place.plus(channel).address());
                m.store_elements(to.at(0), &value, lanes, place.format);
            });
        }
    }

    fn value(&self, m: &mut Machine, table: &Table, channel: &Int, lanes: i64) -> Vector {
        let read = |m: &mut Machine, name: &str, absent: f32| {
            self.read(m, name, channel, lanes).unwrap_or_else(|| m.load(absent))
        };
        let raise: i32 = if self.problem.types.src == DType::I8 { 128 } else { 0 };
        let combined = |m: &mut Machine, op: Binary, a: Vector, b: Operand| {
            m.update(op, &a, b);
            a
        };
        match table {
            Table::Bias => read(m, "bias", 0.0),
            Table::SumScale => {
                let (src, weights) = (read(m, "src_scale", 1.0), read(m, "weights_scale", 1.0));
                combined(m, Binary::Mul, src, (&weights).into())
            }
            Table::OutputScale => {
                let (one, scale) = (m.load(1.0), read(m, "dst_scale", 1.0));
                combined(m, Binary::Div, one, (&scale).into())
            }
            Table::Scale(name) => read(m, &format!("{name}_scale"), 1.0),
            Table::ZeroPoint(name) => {
                let zero_point = read(m, &format!("{name}_zero_point"), 0.0);
                m.unary(Unary::FromInt, &zero_point, &zero_point);
                zero_point
            }
            Table::OutputOffset => read(m, "dst_zero_point", 0.0),
            Table::LeastSum | Table::GreatestSum => {
                let (limit, toward) = match table {
                    Table::LeastSum => (i32::MIN, Binary::MinInt),
                    _ => (i32::MAX, Binary::MaxInt),
                };
                let zero_point = read(m, "dst_zero_point", 0.0);
                let step = combined(m, toward, zero_point, Operand::Bits(0));
                let limit = m.load(Operand::Bits(limit as u32));
                combined(m, Binary::SubInt, limit, (&step).into())
            }
            Table::InputOffset if self.get(&Table::InputZero).is_some() => {
                m.load(Operand::Bits(-raise as u32))
            }
            Table::InputOffset => read(m, "src_zero_point", 0.0),
            Table::InputZero => {
                let zero_point = read(m, "src_zero_point", 0.0);
                combined(m, Binary::AddInt, zero_point, Operand::Bits(raise as u32))
            }
            Table::WeightOffset => read(m, "weights_zero_point", 0.0),
            Table::Compensation => unreachable!("it is computed from the weights"),
        }
    }

    /// Some channels of a field of `Params`, if there is one. A scalar serves them all.
    fn read(&self, m: &mut Machine, name: &str, channel: &Int, lanes: i64) -> Option<Vector> {
        let fields = self.problem.params();
        let index = fields.iter().position(|field| field.name == name)?;
        let (field, place) = (&fields[index], Place::new(m.tensor(index)));
        let place = place.holding(field.dtype.into());
        let scalar = field.elements() == 1 && field.dtype.bytes() == 4;
        let pointer = m.pointer(&place.plus(channel * i64::from(!scalar)).address());
        Some(if scalar {
            m.load(Operand::Broadcast(pointer.at(0)))
        } else {
            m.load_elements(pointer.at(0), lanes, place.format)
        })
    }
}
