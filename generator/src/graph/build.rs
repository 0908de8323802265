//! Builds element-wise nodes: broadcasting, casts, and the functions that are made of several.

use anyhow::{Result, ensure};
use kernelgen_runtime::internal::portable::{Binary, Function, Unary};

use super::array::{Data, Fraction};
use super::dim::Dim;
use super::ir::{Graph, Op, Type, Value, limits};

const WORD: f64 = 4_294_967_296.0;

impl Graph {
    /// The shape that these broadcast to.
    pub fn common_shape(&mut self, shapes: &[Vec<Dim>]) -> Result<Vec<Dim>> {
        let rank = shapes.iter().map(Vec::len).max().unwrap_or(0);
        let mut common = vec![Dim::from(1); rank];
        for shape in shapes {
            for (all, own) in common[rank - shape.len()..].iter_mut().zip(shape) {
                if all.is(1) {
                    *all = own.clone();
                } else if !own.is(1) && all != own {
                    let (a, b) = (all.clone(), own.clone());
                    let is_one = |size: &Dim| (size - 1).least(Dim::from(1) - size);
                    let fits = (&a - &b).least(&b - &a).greatest(is_one(&a)).greatest(is_one(&b));
                    self.require(fits, |graph| {
                        format!(
                            "the extents {} and {} to be equal, or one of them to be 1",
                            graph.describe(&a),
                            graph.describe(&b)
                        )
                    })?;
                    *all = a.known().or(b.known()).map_or_else(|| a.greatest(&b), Dim::from);
                }
            }
        }
        Ok(common)
    }

    /// The value with the rank of a shape that it broadcasts to, and its extents but for any known 1.
    pub(super) fn aligned(&mut self, value: Value, shape: &[Dim]) -> Result<Value> {
        let own = self[value].shape.clone();
        let own = [vec![Dim::from(1); shape.len() - own.len()], own].concat();
        let wanted =
            own.iter().zip(shape).map(|(own, all)| if own.is(1) { own } else { all }.clone());
        let (wanted, value) = (Vec::from_iter(wanted), self.reshape(value, own.clone())?);
        if wanted == own {
            Ok(value)
        } else {
            self.add(Op::Expand, &[value], wanted, self[value].dtype)
        }
    }

    fn element_wise(&mut self, op: Op, inputs: &[Value], dtype: Type) -> Result<Value> {
        let shape =
            self.common_shape(&Vec::from_iter(inputs.iter().map(|&it| self[it].shape.clone())))?;
        let inputs =
            inputs.iter().map(|&input| self.aligned(input, &shape)).collect::<Result<Vec<_>>>()?;
        self.add(op, &inputs, shape, dtype)
    }

    /// Fails unless a value is computed in floating point.
    pub fn require_float(&self, value: Value) -> Result<()> {
        let dtype = self[value].dtype;
        ensure!(
            dtype == Type::F32,
            "it computes in {}, but only floating point is served",
            dtype.word()
        );
        Ok(())
    }

    pub fn apply(&mut self, function: Function, x: Value) -> Result<Value> {
        let real = self.cast(x, Type::F32)?;
        let result = self.element_wise(Op::Apply(function), &[real], Type::F32)?;
        self.back_to(result, self[x].dtype)
    }

    pub fn unary(&mut self, op: Unary, x: Value) -> Result<Value> {
        self.apply(Function::Unary(op), x)
    }

    /// A result that was computed in `f32`, in the type of its inputs. Integers must be exact.
    fn back_to(&mut self, result: Value, dtype: Type) -> Result<Value> {
        let is_exact =
            self[result].magnitude <= limits::EXACT as f64 || self[result].data().is_some();
        ensure!(
            dtype.is_float() || is_exact,
            "it computes on {} data, but only floating point is served",
            dtype.word()
        );
        self.cast(result, dtype)
    }

    /// In the type of `a`.
    pub fn combine(&mut self, op: Binary, a: Value, b: Value) -> Result<Value> {
        let dtype = self[a].dtype;
        if dtype.is_float() || self[a].data().is_some() && self[b].data().is_some() {
            let b = if dtype.is_float() { self.cast(b, dtype)? } else { b };
            let result = self.element_wise(Op::Combine(op), &[a, b], dtype)?;
            if dtype.is_float() || self[result].data().is_some() {
                return Ok(result);
            }
        }
        let (a, b) = (self.cast(a, Type::F32)?, self.cast(b, Type::F32)?);
        let result = self.element_wise(Op::Combine(op), &[a, b], Type::F32)?;
        self.back_to(result, dtype)
    }

    /// With a number as the second input.
    pub fn with(&mut self, op: Binary, a: Value, number: f64) -> Result<Value> {
        let number = self.scalar(number)?;
        self.combine(op, a, number)
    }

    /// `Less` or `Equal`. Integers are compared as `f32`, which is exact if one side is small.
    pub fn compare(&mut self, op: Op, a: Value, b: Value) -> Result<Value> {
        if self[a].data().is_some() && self[b].data().is_some() {
            let result = self.element_wise(op.clone(), &[a, b], Type::Bool)?;
            if self[result].data().is_some() {
                return Ok(result);
            }
        }
        let is_exact =
            |it: Value| self[it].dtype.is_float() || self[it].magnitude < limits::EXACT as f64;
        ensure!(
            is_exact(a) || is_exact(b),
            "it compares large integers, but only floating point is served"
        );
        let (a, b) = (self.cast(a, Type::F32)?, self.cast(b, Type::F32)?);
        self.element_wise(op, &[a, b], Type::Bool)
    }

    /// With a number as the second input.
    pub fn compare_with(&mut self, op: Op, a: Value, number: f64) -> Result<Value> {
        let number = self.scalar(number)?;
        self.compare(op, a, number)
    }

    pub fn not(&mut self, truth: Value) -> Result<Value> {
        self.compare_with(Op::Equal, truth, 0.0)
    }

    /// `a` where the condition holds, and else `b`, in the type of `a`.
    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Result<Value> {
        let (dtype, b) = (self[a].dtype, self.cast(b, self[a].dtype)?);
        let are_constant = [condition, a, b].iter().all(|&it| self[it].data().is_some());
        if are_constant && self[condition].numbers().is_none() && !dtype.is_float() {
            // A choice that depends on sizes is arithmetic on them.
            let gap = self.combine(Binary::Sub, a, b)?;
            let step = self.combine(Binary::Mul, gap, condition)?;
            return self.combine(Binary::Add, b, step);
        }
        let condition = self.cast(condition, Type::Bool)?;
        if dtype != Type::I64 || are_constant {
            return self.element_wise(Op::Select, &[condition, a, b], dtype);
        }
        let mut halves = Vec::new();
        for half in 0..2 {
            let (a, b) = (self.half(a, half)?, self.half(b, half)?);
            halves.push(self.element_wise(Op::Select, &[condition, a, b], Type::I32)?);
        }
        let whole = self.element_wise(Op::Whole, &halves, dtype)?;
        Ok(self.bounded(whole, self[a].magnitude.max(self[b].magnitude)))
    }

    /// Notes that no integer of a value is larger than this.
    pub fn bounded(&mut self, value: Value, magnitude: f64) -> Value {
        self.nodes[value.0].magnitude = self[value].magnitude.min(magnitude);
        value
    }

    fn half(&mut self, x: Value, half: usize) -> Result<Value> {
        self.element_wise(Op::Half(half), &[x], Type::I32)
    }

    /// To the nearest value of a type, or whether it is not zero.
    pub fn cast(&mut self, x: Value, to: Type) -> Result<Value> {
        let (from, magnitude) = (self[x].dtype, self[x].magnitude);
        if from == to {
            return Ok(x);
        }
        if to == Type::Bool {
            let real = self.cast(x, Type::F32)?;
            let is_zero = self.not(real)?;
            return self.not(is_zero);
        }
        let is_whole = |it: &Fraction| to.is_float() || it.1 == 1 && to.bytes() >= 4;
        let x = match self[x].data() {
            Some(Data::Sizes(sizes)) if !sizes.iter().all(is_whole) => self.in_a_call(x)?,
            _ => x,
        };
        let result = match (from, to) {
            _ if self[x].data().is_some() || from != Type::I64 && to != Type::I64 => {
                self.element_wise(Op::Cast, &[x], to)?
            }
            (Type::I64, _) => {
                let low = self.half(x, 0)?;
                let value = if to.is_float() && magnitude > i32::MAX.into() {
                    self.real_of_halves(x, low)?
                } else {
                    low
                };
                self.cast(value, to)?
            }
            _ => self.widened(x)?,
        };
        Ok(self.bounded(result, magnitude))
    }

    fn real_of_halves(&mut self, x: Value, low: Value) -> Result<Value> {
        let (low, high) = (self.cast(low, Type::F32)?, self.half(x, 1)?);
        let (high, carry) = (self.cast(high, Type::F32)?, self.compare_with(Op::Less, low, 0.0)?);
        let high = self.combine(Binary::Add, high, carry)?;
        let high = self.with(Binary::Mul, high, WORD)?;
        self.combine(Binary::Add, high, low)
    }

    /// As an `I64`, with the lower half taken as signed and the upper one made up for that.
    fn widened(&mut self, x: Value) -> Result<Value> {
        let (mut low, mut high) = (x, self.scalar(0.0)?);
        if self[x].dtype.is_float() && self[x].magnitude > i32::MAX.into() {
            let real = self.cast(x, Type::F32)?;
            let words = self.with(Binary::Mul, real, 1.0 / WORD)?;
            high = self.unary(Unary::Round, words)?;
            let rest = self.combine(Binary::Sub, words, high)?;
            // Half a word fits only with a minus.
            let is_half = self.compare_with(Op::Equal, rest, 0.5)?;
            high = self.combine(Binary::Add, high, is_half)?;
            let rest = self.combine(Binary::Sub, rest, is_half)?;
            low = self.with(Binary::Mul, rest, WORD)?;
        }
        let low = self.cast(low, Type::I32)?;
        let borrow = self.compare_with(Op::Less, low, 0.0)?;
        let high = self.combine(Binary::Sub, high, borrow)?;
        let high = self.cast(high, Type::I32)?;
        self.element_wise(Op::Whole, &[low, high], Type::I64)
    }

    /// Sizes with each rounded down, if that is what the value holds.
    fn floor_of_sizes(&mut self, x: Value) -> Option<Result<Value>> {
        let Some(Data::Sizes(sizes)) = self[x].data() else { return None };
        let floors = sizes.iter().map(|Fraction(size, by)| Fraction(size.floor_div(*by), 1));
        Some(self.add(
            Op::Constant(Data::of_fractions(floors.collect())),
            &[],
            self[x].shape.clone(),
            self[x].dtype,
        ))
    }

    pub fn floor(&mut self, x: Value) -> Result<Value> {
        self.floor_of_sizes(x).unwrap_or_else(|| {
            let nearest = self.unary(Unary::Round, x)?;
            let has_risen = self.compare(Op::Less, x, nearest)?;
            self.combine(Binary::Sub, nearest, has_risen)
        })
    }

    pub fn negate(&mut self, x: Value) -> Result<Value> {
        self.with(Binary::Mul, x, -1.0)
    }

    pub fn ceil(&mut self, x: Value) -> Result<Value> {
        let opposite = self.negate(x)?;
        let floor = self.floor(opposite)?;
        self.negate(floor)
    }

    /// Rounds toward zero.
    pub fn truncate(&mut self, x: Value) -> Result<Value> {
        let (above, below) = (self.with(Binary::Max, x, 0.0)?, self.with(Binary::Min, x, 0.0)?);
        let (above, below) = (self.floor(above)?, self.ceil(below)?);
        let sum = self.combine(Binary::Add, above, below)?;
        Ok(self.bounded(sum, self[x].magnitude))
    }

    /// 0, 1, … as `f32`, along one axis of a tensor of this rank.
    pub fn positions(&mut self, extent: &Dim, axis: usize, rank: usize) -> Result<Value> {
        self.require_at_most(extent, limits::EXACT, "an extent")?;
        let count = self.add(Op::Count(0.into()), &[], vec![extent.clone()], Type::I32)?;
        let count = self.bounded(count, extent.bounds()[1].min(limits::EXACT as f64));
        let real = self.cast(count, Type::F32)?;
        self.reshape(
            real,
            (0..rank).map(|it| if it == axis { extent.clone() } else { 1.into() }).collect(),
        )
    }
}
