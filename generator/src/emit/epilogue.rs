//! What happens to finished sums in every kernel: scales, bias, post-ops, rounding and the store.

use super::machine::{
    Binary as Op, Compare, Machine, Memory, Operand, Unary as VectorUnary, Vector,
};
use super::post_ops::{Second, UNBOUNDED, binary, bounds, clamp, unary};
use super::product::zeros;
use super::tables::{Table, Tables, keeps_integers};
use super::transfer::Place;
use crate::int::Int;
use crate::plan::arithmetic::Element;
use crate::problem::{Per, PostOp};

/// The addresses that a stage's stores need.
pub struct Epilogue<'a> {
    tables: &'a Tables<'a>,
    /// Whether the sums are integers that must become floats. Otherwise they keep their type.
    converts: bool,
    /// Whether sums [start](Self::start) from the bias.
    bias_first: bool,
    /// Each post-op with the tensor that it reads, if any.
    post_ops: Vec<(&'a PostOp, Place)>,
    output: Place,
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
    pub fn new(m: &mut Machine, tables: &'a Tables) -> Epilogue<'a> {
        let (problem, fields) = (tables.problem, tables.problem.args());
        let tensor = |m: &mut Machine, index: usize| {
            Place::new(m.tensor(index)).holding(fields[index].dtype.into())
        };
        let output = tensor(m, fields.len() - 1);
        let post_ops = problem.post_ops.iter().map(|op| match op {
            PostOp::Binary(_, operand) => {
                let field = fields.iter().position(|field| field.name == operand.name);
                (op, tensor(m, field.expect("a field for each operand")))
            }
            PostOp::Sum { dtype, .. } => (op, output.holding((*dtype).into())),
            PostOp::Unary(_) => (op, output.clone()),
        });
        let post_ops: Vec<_> = post_ops.collect();
        Epilogue {
            tables,
            converts: problem.types.src.is_quantised() && !keeps_integers(problem),
            bias_first: false,
            post_ops,
            output,
        }
    }

    /// The same, for sums that hold the bias from the start if `bias_first`.
    pub fn with_bias_first(self, bias_first: bool) -> Epilogue<'a> {
        Epilogue { bias_first, ..self }
    }

    /// The first values of `rows` rows of sums, whose vectors lie at these distances from a channel.
    pub fn start(&self, m: &mut Machine, channel: &Int, rows: i64, offsets: &[i64]) -> Vec<Vector> {
        let Some(bias) = self.tables.get(&Table::Bias).filter(|_| self.bias_first) else {
            return zeros(m, rows * offsets.len() as i64);
        };
        let bias = m.pointer(&bias.plus(channel).address());
        let mut sums: Vec<_> = offsets.iter().map(|offset| m.load(bias.at(offset * 4))).collect();
        for vector in (1..rows).flat_map(|_| 0..offsets.len()) {
            sums.push(m.load(&sums[vector]));
        }
        sums
    }

    /// Finishes and stores `sums`, which must be all the live vectors.
    pub fn store(&self, m: &mut Machine, site: &Site, sums: &[Sum]) {
        let vectors: Vec<_> = sums.iter().map(|sum| &sum.vector).collect();
        let table = |table: Table| self.tables.get(&table);
        if self.converts {
            vectors.iter().for_each(|x| m.unary(VectorUnary::FromInt, x, x));
        }
        let bias = table(Table::Bias).filter(|_| !self.bias_first);
        scale_and_shift(m, site, sums, table(Table::SumScale), bias);
        for (op, tensor) in &self.post_ops {
            match op {
                PostOp::Unary(op) => unary(m, *op, &vectors),
                PostOp::Sum { scale, zero_point, .. } => {
                    let name = zero_point.is_none().then_some("dst");
                    self.with_operand(m, site, sums, (name, tensor, Per::Element), |m, x, old| {
                        let old = match zero_point {
                            None | Some(0) => old,
                            Some(zero_point) => {
                                let old = old.into_vector(m);
                                m.update(Op::Sub, &old, *zero_point as f32);
                                Second::Loaded(old)
                            }
                        };
                        if *scale == 1.0 {
                            m.update(Op::Add, x, &old);
                        } else {
                            let old = old.into_vector(m);
                            m.mul_add(x, &old, *scale);
                        }
                    })
                }
                PostOp::Binary(op, operand) => {
                    self.with_operand(
                        m,
                        site,
                        sums,
                        (Some(&operand.name), tensor, operand.per),
                        |m, x, y| binary(m, *op, x, y),
                    );
                }
            }
        }
        let (scale, zero_point) =
            (table(Table::OutputScale), table(Table::ZeroPoint("dst".into())));
        let range = match (self.post_ops.last(), &scale, &zero_point) {
            (Some((PostOp::Unary(op), _)), None, None) => bounds(*op),
            _ => None,
        };
        scale_and_shift(m, site, sums, scale, zero_point);
        for (op, table) in [
            (Op::MaxInt, table(Table::LeastSum)),
            (Op::MinInt, table(Table::GreatestSum)),
            (Op::AddInt, table(Table::OutputOffset)),
        ] {
            table.inspect(|table| by_channel(m, site, sums, op, table));
        }
        let format = self.output.format;
        if self.converts && format.is_integer() {
            round_to_integers(m, &vectors, format, range.unwrap_or(UNBOUNDED));
        }
        let output = m.pointer(&self.output.plus(&site.element).address());
        for sum in sums {
            m.store_elements(
                output.at(&sum.element * format.bytes()),
                &sum.vector,
                sum.lanes,
                format,
            );
        }
    }

    /// Gives `apply` each sum with the value of a tensor at its place, after the scale and zero
    /// point that go by `name`.
    fn with_operand(
        &self,
        m: &mut Machine,
        site: &Site,
        sums: &[Sum],
        (name, tensor, per): (Option<&str>, &Place, Per),
        mut apply: impl FnMut(&mut Machine, &Vector, Second),
    ) {
        let (format, is_output) = (tensor.format, name == Some("dst"));
        let pointer = m.pointer(&match per {
            Per::Scalar => tensor.address(),
            Per::Channel => tensor.plus(&site.channel).address(),
            Per::Element => tensor.plus(&site.element).address(),
        });
        // The tables of an operand are one vector long; those of the output follow its channels.
        let name = name.map(str::to_owned);
        let tables =
            [(Op::Sub, name.clone().map(Table::ZeroPoint)), (Op::Mul, name.map(Table::Scale))];
        let tables = tables.map(|(op, table)| {
            let table = self.tables.get(&table?)?;
            Some((op, m.pointer(&table.plus(&site.channel * i64::from(is_output)).address())))
        });
        let is_real = format == Element::F32 && tables.iter().all(Option::is_none);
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
                m.unary(VectorUnary::FromInt, &real, &real);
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
    fn operand(&self, entry: Memory) -> Operand<'static> {
        if self.across_channels { Operand::Memory(entry) } else { Operand::Broadcast(entry) }
    }
}

/// Combines each sum with its channels' entries in a table of words that ends in a vector of filler.
pub fn by_channel(m: &mut Machine, site: &Site, sums: &[Sum], op: Op, table: &Place) {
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
        scale.inspect(|table| by_channel(m, site, sums, Op::Mul, table));
        shift.inspect(|table| by_channel(m, site, sums, Op::Add, table));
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
///
/// A NaN is stored as 0. It passes the clamp and converts to the lowest i32, whose lowest byte is 0.
fn round_to_integers(m: &mut Machine, xs: &[&Vector], format: Element, (low, high): (f32, f32)) {
    let (min, max) = match format {
        Element::U8 => (0.0, 255.0),
        Element::I8 => (-128.0, 127.0),
        _ => UNBOUNDED,
    };
    let (min, max) =
        (if low < min { min } else { UNBOUNDED.0 }, if high > max { max } else { UNBOUNDED.1 });
    clamp(m, xs, min, max);
    for x in xs {
        if format == Element::I32 {
            m.select(x, (x, Compare::Unordered, *x), 0.0);
            // The conversion gives the lowest i32 for what is too high as well.
            let integer = m.vector();
            m.unary(VectorUnary::ToInt, &integer, x);
            m.select(
                &integer,
                (x, Compare::NotLess, -(i32::MIN as f32)),
                Operand::Bits(i32::MAX as u32),
            );
            m.set(x, &integer);
        } else {
            m.unary(VectorUnary::ToInt, x, x);
        }
    }
}
