//! What happens to finished sums in every kernel: scales, bias, post-ops, rounding and the store.

use std::ops::Range;

use super::lookup::Lookup;
use super::machine::Machine;
use super::place::Place;
use super::post_ops::{Second, UNBOUNDED, binary, bounds, clamp, unary};
use super::tables::{ChannelTable, Owner, Tables, keeps_integers};
use crate::backend::{Argument, Format, Memory, SumGrid, Sums, Vector, VectorFn, VectorOp};
use crate::int::Int;
use crate::problem::{Per, PostOp, Problem};

/// The way from a sum to the output.
#[derive(Clone)]
pub struct Epilogue<'a> {
    tables: &'a Tables,
    /// Whether the sums are integers that must become floats. Otherwise they keep their type.
    converts: bool,
    /// Whether sums [start](Self::start) from the bias.
    bias_first: bool,
    /// Each post-op with its operand, if it has one.
    post_ops: Vec<(&'a PostOp, Option<Reading>)>,
    output: Place,
}

/// A tensor that a post-op reads.
#[derive(Clone)]
struct Reading {
    tensor: Place,
    per: Per,
    /// Whose scale and zero point make its values real, if anyone's.
    owner: Option<Owner>,
}

/// Finished sums in a register, with offsets from a [`Site`].
pub struct Sum {
    pub vector: Vector,
    pub element: Int,
    pub channel: i64,
    pub lanes: i64,
}

/// A place in the output.
pub struct Site {
    pub element: Int,
    pub channel: Int,
    /// Whether the lanes of a vector are neighbouring channels, or else all of one channel.
    pub across_channels: bool,
}

impl<'a> Epilogue<'a> {
    /// With a place for each of the problem's operands.
    pub fn new(
        problem: &'a Problem,
        tables: &'a Tables,
        output: Place,
        operands: Vec<Place>,
    ) -> Epilogue<'a> {
        let reading = |op: &PostOp| {
            let PostOp::Binary(_, operand) = op else { return None };
            let index = problem.operands().iter().position(|known| *known == operand)?;
            let (tensor, owner) = (operands[index].clone(), Some(Owner::Operand(index)));
            Some(Reading { tensor, per: operand.per, owner })
        };
        Epilogue {
            tables,
            converts: problem.types.src.is_quantised() && !keeps_integers(problem),
            bias_first: false,
            post_ops: problem.post_ops.iter().map(|op| (op, reading(op))).collect(),
            output,
        }
    }

    /// The same, with the address of each tensor evaluated once.
    pub fn fetched(&self, m: &mut Machine) -> Epilogue<'a> {
        let mut fetched = Epilogue { output: self.output.fetched(m), ..self.clone() };
        for reading in fetched.post_ops.iter_mut().flat_map(|(_, reading)| reading) {
            reading.tensor = reading.tensor.fetched(m);
        }
        fetched
    }

    /// The same, with each operand that has a value for every element at the place that `moved` gives.
    pub fn with_element_operands(&self, mut moved: impl FnMut(&Place) -> Place) -> Epilogue<'a> {
        let (mut epilogue, mut places) = (self.clone(), Vec::new());
        let readings = epilogue.post_ops.iter_mut().flat_map(|(_, reading)| reading);
        for reading in readings.filter(|reading| reading.per == Per::Element) {
            let known = places.iter().position(|(owner, _)| *owner == reading.owner);
            let index = known.unwrap_or_else(|| {
                places.push((reading.owner, moved(&reading.tensor)));
                places.len() - 1
            });
            reading.tensor = places[index].1.clone();
        }
        epilogue
    }

    /// Where each operand of the output's shape and size has the element at `address` of the output.
    pub fn in_operands(&self, address: &Int) -> Vec<Int> {
        let mut addresses = Vec::new();
        for Reading { tensor, per, .. } in self.post_ops.iter().flat_map(|(_, reading)| reading) {
            let own = address - self.output.address() + tensor.address();
            let is_like =
                *per == Per::Element && tensor.format.bytes() == self.output.format.bytes();
            addresses.extend(Some(own).filter(|own| is_like && !addresses.contains(own)));
        }
        addresses
    }

    /// The same, for sums that hold the bias from the start if `bias_first`.
    pub fn with_bias_first(self, bias_first: bool) -> Epilogue<'a> {
        Epilogue { bias_first, ..self }
    }

    /// Starts a tile whose first vector is at `channel`, and whose vectors are `width` channels apart.
    pub fn start(&self, m: &mut Machine, grid: SumGrid, channel: &Int, width: i64) -> Sums {
        let Some(bias) = self.tables.get(ChannelTable::Bias).filter(|_| self.bias_first) else {
            return m.start_sums(grid, None);
        };
        let bias = m.pointer(&bias.plus(channel).address());
        let first: Vec<_> = (0..grid.vectors).map(|vector| bias.at(vector * width * 4)).collect();
        m.start_sums(grid, Some(&first))
    }

    /// Finishes and stores `sums`, which must be all the live vectors.
    pub fn store(&self, m: &mut Machine, site: &Site, sums: &[Sum]) {
        let vectors: Vec<_> = sums.iter().map(|sum| &sum.vector).collect();
        let table = |table: ChannelTable| self.tables.get(table);
        if self.converts {
            vectors.iter().for_each(|x| m.unary(VectorFn::FromInt, x, x));
        }
        let bias = table(ChannelTable::Bias).filter(|_| !self.bias_first);
        scale_and_shift(m, site, sums, table(ChannelTable::SumScale), bias);
        match self.tables.lookup.zip(table(ChannelTable::Lookup)) {
            Some((Lookup { first, bounds: [min, max] }, table)) => {
                self.apply(m, site, sums, 0..first);
                clamp(m, &vectors, min, max);
                let table = m.pointer(&table.address());
                vectors.iter().for_each(|x| m.look_up(x, table.at(0)));
            }
            None => {
                self.apply(m, site, sums, 0..self.post_ops.len());
                self.convert(m, site, sums);
            }
        }
        let (output, format) =
            (m.pointer(&self.output.plus(&site.element).address()), self.output.format);
        for sum in sums {
            m.store_elements(
                output.at(&sum.element * format.bytes()),
                &sum.vector,
                sum.lanes,
                format,
            );
        }
    }

    /// Fills the table of a [`Lookup`] with the very bytes that its post-ops give. It needs the other tables.
    pub fn fill_lookup(&self, m: &mut Machine) {
        let Some((lookup, table)) = self.tables.lookup.zip(self.tables.get(ChannelTable::Lookup))
        else {
            return;
        };
        let [min, max] = lookup.bounds.map(|bound| bound as i64);
        m.for_range(min, max + 1, |m, number| {
            let [_, byte, word] = m.unravel(&(&number + 256), [3, 4, 64]);
            let vector = m.broadcast_integer(&number);
            m.unary(VectorFn::FromInt, &vector, &vector);
            let site = Site { element: 0.into(), channel: 0.into(), across_channels: false };
            let sums = [Sum { vector, element: 0.into(), channel: 0, lanes: 1 }];
            self.apply(m, &site, &sums, lookup.first..self.post_ops.len());
            self.convert(m, &site, &sums);
            let entry = m.pointer(&(table.address() + word * 4 + byte));
            m.store_elements(entry.at(0), &sums[0].vector, 1, self.output.format);
        });
    }

    /// Applies some of the post-ops.
    fn apply(&self, m: &mut Machine, site: &Site, sums: &[Sum], which: Range<usize>) {
        let vectors = Vec::from_iter(sums.iter().map(|sum| &sum.vector));
        for (op, operand) in &self.post_ops[which] {
            match op {
                PostOp::Unary(op) => unary(m, *op, &vectors),
                PostOp::Sum { scale, zero_point, dtype } => {
                    let before = Reading {
                        tensor: self.output.holding((*dtype).into()),
                        per: Per::Element,
                        owner: zero_point.is_none().then_some(Owner::Output),
                    };
                    self.with_operand(m, site, sums, &before, |m, x, old| {
                        let old = match zero_point {
                            None | Some(0) => old,
                            Some(zero_point) => {
                                let old = old.into_vector(m);
                                m.update(VectorOp::Sub, &old, *zero_point as f32);
                                Second::Loaded(old)
                            }
                        };
                        if *scale == 1.0 {
                            m.update(VectorOp::Add, x, &old);
                        } else {
                            let old = old.into_vector(m);
                            m.mul_add(x, &old, *scale);
                        }
                    })
                }
                PostOp::Binary(op, _) => {
                    let operand = operand.as_ref().expect("a binary post-op has an operand");
                    self.with_operand(m, site, sums, operand, |m, x, y| binary(m, *op, x, y));
                }
            }
        }
    }

    /// Turns real results into what a store of the output's type takes.
    fn convert(&self, m: &mut Machine, site: &Site, sums: &[Sum]) {
        let vectors = Vec::from_iter(sums.iter().map(|sum| &sum.vector));
        let table = |table: ChannelTable| self.tables.get(table);
        let (scale, zero_point) =
            (table(ChannelTable::OutputScale), table(ChannelTable::ZeroPoint(Owner::Output)));
        let range = match (self.post_ops.last(), &scale, &zero_point) {
            (Some((PostOp::Unary(op), _)), None, None) => bounds(*op),
            _ => None,
        };
        scale_and_shift(m, site, sums, scale, zero_point);
        for (op, table) in [
            (VectorOp::MaxInt, table(ChannelTable::LeastSum)),
            (VectorOp::MinInt, table(ChannelTable::GreatestSum)),
            (VectorOp::AddInt, table(ChannelTable::OutputOffset)),
        ] {
            table.inspect(|table| by_channel(m, site, sums, op, table));
        }
        let format = self.output.format;
        if self.converts && format.is_integer() {
            let (low, high) = range.unwrap_or(UNBOUNDED);
            round_to_integers(m, &vectors, format, low, high);
        }
    }

    /// Gives `apply` each sum with the real value of a tensor at its place.
    fn with_operand(
        &self,
        m: &mut Machine,
        site: &Site,
        sums: &[Sum],
        Reading { tensor, per, owner }: &Reading,
        mut apply: impl FnMut(&mut Machine, &Vector, Second),
    ) {
        let (format, is_output) = (tensor.format, *owner == Some(Owner::Output));
        let pointer = m.pointer(&match per {
            Per::Scalar => tensor.address(),
            Per::Channel => tensor.plus(&site.channel).address(),
            Per::Element => tensor.plus(&site.element).address(),
        });
        // The tables of an operand are one vector long; those of the output follow its channels.
        let tables = [
            (VectorOp::Sub, owner.map(ChannelTable::ZeroPoint)),
            (VectorOp::Mul, owner.map(ChannelTable::Scale)),
        ];
        let tables = tables.map(|(op, table)| {
            let table = self.tables.get(table?)?;
            Some((op, m.pointer(&table.plus(&site.channel * i64::from(is_output)).address())))
        });
        let is_real = format == Format::F32 && tables.iter().all(Option::is_none);
        for sum in sums {
            let (element, lanes) = match per {
                Per::Scalar => (0.into(), None),
                Per::Channel => (sum.channel.into(), site.across_channels.then_some(sum.lanes)),
                Per::Element => (sum.element.clone(), Some(sum.lanes)),
            };
            let second = Second::new(m, pointer.at(element * format.bytes()), lanes, format);
            if is_real {
                apply(m, &sum.vector, second);
                continue;
            }
            let real = second.into_vector(m);
            if format.is_integer() {
                m.unary(VectorFn::FromInt, &real, &real);
            }
            for (op, table) in tables.iter().flatten() {
                m.update(
                    *op,
                    &real,
                    site.operand(table.at(sum.channel * 4 * i64::from(is_output))),
                );
            }
            apply(m, &sum.vector, Second::Loaded(real));
        }
    }
}

impl Site {
    fn operand(&self, entry: Memory) -> Argument<'static> {
        if self.across_channels { Argument::Memory(entry) } else { Argument::Broadcast(entry) }
    }
}

/// Combines each sum with its channels' entries in a table of words that ends in a vector of filler.
pub fn by_channel(m: &mut Machine, site: &Site, sums: &[Sum], op: VectorOp, table: &Place) {
    let table = m.pointer(&table.plus(&site.channel).address());
    sums.iter().for_each(|sum| m.update(op, &sum.vector, site.operand(table.at(sum.channel * 4))));
}

/// Multiplies and then adds by channel, with the tables that there are.
fn scale_and_shift(
    m: &mut Machine,
    site: &Site,
    sums: &[Sum],
    scale: Option<Place>,
    shift: Option<Place>,
) {
    let (Some(scale), Some(shift)) = (&scale, &shift) else {
        scale.inspect(|table| by_channel(m, site, sums, VectorOp::Mul, table));
        shift.inspect(|table| by_channel(m, site, sums, VectorOp::Add, table));
        return;
    };
    let tables = [scale, shift].map(|table| m.pointer(&table.plus(&site.channel).address()));
    let mut sorted: Vec<_> = sums.iter().collect();
    sorted.sort_by_key(|sum| sum.channel);
    for same in sorted.chunk_by(|a, b| a.channel == b.channel) {
        let [scale, shift] =
            tables.each_ref().map(|table| m.load(site.operand(table.at(same[0].channel * 4))));
        same.iter().for_each(|sum| m.horner(&sum.vector, &scale, &shift));
    }
}

/// To the nearest, half to even, and saturated to the range of the format. The values are known to lie from `low` to `high`.
pub fn round_to_integers(m: &mut Machine, xs: &[&Vector], format: Format, low: f32, high: f32) {
    let (min, max) = match format {
        Format::U8 => (0.0, 255.0),
        Format::I8 => (-128.0, 127.0),
        _ => UNBOUNDED,
    };
    let (min, max) =
        (if low < min { min } else { UNBOUNDED.0 }, if high > max { max } else { UNBOUNDED.1 });
    clamp(m, xs, min, max);
    xs.iter().for_each(|x| m.round_to_integer(x, format));
}
