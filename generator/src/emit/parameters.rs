//! The parameters as a caller gives them, and how the tables are filled from them.

use super::machine::Machine;
use super::place::Place;
use super::tables::{ChannelTable, Owner, Tables};
use crate::backend::{Argument, Vector, VectorFn, VectorOp};
use crate::int::Int;

pub struct Parameters {
    /// In the plain order. A pool has none.
    pub weights: Option<Place>,
    pub bias: Option<Given>,
    pub of_input: Quantised,
    pub of_weights: Quantised,
    pub of_output: Quantised,
    pub of_operands: Vec<Quantised>,
}

/// What makes a tensor's integers stand for real numbers.
pub struct Quantised {
    pub scale: Option<Given>,
    pub zero_point: Option<Given>,
}

/// A value for each channel, or one for all.
pub struct Given {
    pub place: Place,
    pub is_scalar: bool,
}

impl Parameters {
    /// Fills the tables that need neither the packed weights nor the epilogue.
    pub fn fill(&self, m: &mut Machine, tables: &Tables) {
        let later = [ChannelTable::Compensation, ChannelTable::Lookup];
        for entry in tables.entries.iter().filter(|entry| !later.contains(&entry.table)) {
            m.for_pieces(&entry.length.into(), &[m.lanes()], |m, channel, lanes| {
                let value = self.value(m, tables, entry.table, &channel, lanes);
                let to = m.pointer(&entry.place.plus(channel).address());
                m.store_elements(to.at(0), &value, lanes, entry.place.format);
            });
        }
    }

    fn of(&self, owner: Owner) -> &Quantised {
        match owner {
            Owner::Output => &self.of_output,
            Owner::Operand(index) => &self.of_operands[index],
        }
    }

    fn value(
        &self,
        m: &mut Machine,
        tables: &Tables,
        table: ChannelTable,
        channel: &Int,
        lanes: i64,
    ) -> Vector {
        let read = |m: &mut Machine, given: &Option<Given>, absent: f32| match given {
            Some(given) => given.read(m, channel, lanes),
            None => m.load(absent),
        };
        let scale = |m: &mut Machine, of: &Quantised| read(m, &of.scale, 1.0);
        let zero_point = |m: &mut Machine, of: &Quantised| read(m, &of.zero_point, 0.0);
        let combined = |m: &mut Machine, op: VectorOp, a: Vector, b: Argument| {
            m.update(op, &a, b);
            a
        };
        match table {
            ChannelTable::Bias => read(m, &self.bias, 0.0),
            ChannelTable::SumScale => {
                let (input, weights) = (scale(m, &self.of_input), scale(m, &self.of_weights));
                combined(m, VectorOp::Mul, input, (&weights).into())
            }
            ChannelTable::OutputScale => {
                let (one, scale) = (m.load(1.0), scale(m, &self.of_output));
                combined(m, VectorOp::Div, one, (&scale).into())
            }
            ChannelTable::Scale(owner) => scale(m, self.of(owner)),
            ChannelTable::ZeroPoint(owner) => {
                let zero_point = zero_point(m, self.of(owner));
                m.unary(VectorFn::FromInt, &zero_point, &zero_point);
                zero_point
            }
            ChannelTable::OutputOffset => zero_point(m, &self.of_output),
            ChannelTable::LeastSum | ChannelTable::GreatestSum => {
                let (limit, toward) = match table {
                    ChannelTable::LeastSum => (i32::MIN, VectorOp::MinInt),
                    _ => (i32::MAX, VectorOp::MaxInt),
                };
                let zero_point = zero_point(m, &self.of_output);
                let step = combined(m, toward, zero_point, Argument::Bits(0));
                let limit = m.load(Argument::Bits(limit as u32));
                combined(m, VectorOp::SubInt, limit, (&step).into())
            }
            ChannelTable::InputOffset if tables.get(ChannelTable::InputZero).is_some() => {
                m.load(Argument::Bits(-tables.raise as u32))
            }
            ChannelTable::InputOffset => zero_point(m, &self.of_input),
            ChannelTable::InputZero => {
                let zero_point = zero_point(m, &self.of_input);
                combined(m, VectorOp::AddInt, zero_point, Argument::Bits(tables.raise as u32))
            }
            ChannelTable::WeightOffset => zero_point(m, &self.of_weights),
            ChannelTable::Compensation | ChannelTable::Lookup => unreachable!("it is no parameter"),
        }
    }
}

impl Given {
    fn read(&self, m: &mut Machine, channel: &Int, lanes: i64) -> Vector {
        let place = self.place.fetched(m);
        let broadcasts = self.is_scalar && place.format.bytes() == 4;
        let pointer = m.pointer(&place.plus(channel * i64::from(!broadcasts)).address());
        match broadcasts {
            true => m.load(Argument::Broadcast(pointer.at(0))),
            false => m.load_elements(pointer.at(0), lanes, place.format),
        }
    }
}
