//! Integers that are known either now or only when a body runs.
//!
//! Geometry is written once over [`Int`]. With known arguments it folds to a constant, which the
//! planner can read and an emitter can specialise on; otherwise it is a formula that the machine
//! evaluates. Arithmetic wraps, as the machine's does.

use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Sub};
use std::rc::Rc;

use kernelgen_runtime::internal::Sizes;

/// `offset + Σ factor × atom`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Int {
    offset: i64,
    terms: Vec<(i64, Atom)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Atom {
    /// A variable of the running body.
    Variable(usize),
    Size(Size),
    Formula(Rc<Formula>),
}

/// A field of the call's [`Sizes`]. An index is that of a spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Batch,
    Input(usize),
    Output(usize),
    /// The positions that the input has room for.
    Room(usize),
    History(usize),
}

impl Size {
    /// The words of [`Sizes`] that a kernel of a spec can depend on.
    pub const OUTER_WORDS: usize = 5;

    /// Its index among the words of [`Sizes`].
    pub fn word(self) -> usize {
        let inner = |axis: usize| Size::OUTER_WORDS + 3 * (axis - 1);
        match self {
            Size::Batch => 0,
            Size::Input(0) => 1,
            Size::Output(0) => 2,
            Size::Room(0) => 3,
            Size::History(0) => 4,
            Size::Input(axis) | Size::Room(axis) => inner(axis),
            Size::Output(axis) => inner(axis) + 1,
            Size::History(axis) => inner(axis) + 2,
        }
    }

    fn of(self, sizes: &Sizes) -> i64 {
        match self {
            Size::Batch => sizes.batch,
            Size::Input(0) => sizes.input_length,
            Size::Output(0) => sizes.output_length,
            Size::Room(0) => sizes.input_room,
            Size::History(0) => sizes.history,
            Size::Input(axis) | Size::Room(axis) => sizes.inner[axis - 1].input,
            Size::Output(axis) => sizes.inner[axis - 1].output,
            Size::History(axis) => sizes.inner[axis - 1].history,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Formula {
    Min(Int, Int),
    Max(Int, Int),
    /// Rounded down; the divisor is positive.
    Quotient(Int, Int),
    /// Of two numbers that are not known.
    Product(Int, Int),
    /// The remainder of the product of two numbers below the modulus, which may need 128 bits.
    ProductModulo(Int, i64, i64),
    /// The word at an address.
    Load(Int),
}

impl Int {
    pub fn variable(variable: usize) -> Int {
        Int { offset: 0, terms: vec![(1, Atom::Variable(variable))] }
    }

    fn formula(formula: Formula) -> Int {
        Int { offset: 0, terms: vec![(1, Atom::Formula(Rc::new(formula)))] }
    }

    /// The value, if it is known now.
    pub fn known(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.offset)
    }

    /// The value of a number that cannot depend on a task or a call.
    #[track_caller]
    pub fn expect_known(&self) -> i64 {
        self.known().expect("a number that is known at generation")
    }

    /// A known number and the rest, which add up to this.
    pub fn split(self) -> (i64, Int) {
        (self.offset, Int { offset: 0, terms: self.terms })
    }

    /// Each atom with its factor. The known part comes from [`Int::split`].
    pub fn terms(&self) -> &[(i64, Atom)] {
        &self.terms
    }

    /// The value in a call with these sizes. It must depend on nothing else.
    pub fn at(&self, sizes: &Sizes) -> i64 {
        let value = |atom: &Atom| match atom {
            Atom::Size(size) => size.of(sizes),
            Atom::Formula(formula) => match &**formula {
                Formula::Min(a, b) => a.at(sizes).min(b.at(sizes)),
                Formula::Max(a, b) => a.at(sizes).max(b.at(sizes)),
                Formula::Quotient(a, b) => a.at(sizes).div_euclid(b.at(sizes)),
                Formula::Product(a, b) => a.at(sizes) * b.at(sizes),
                other => unreachable!("{other:?} is no function of the sizes"),
            },
            Atom::Variable(_) => unreachable!("a variable is no function of the sizes"),
        };
        self.offset + self.terms.iter().map(|(factor, atom)| factor * value(atom)).sum::<i64>()
    }

    pub fn min(&self, other: impl Into<Int>) -> Int {
        let other = other.into();
        match (self - &other).known() {
            Some(..=0) => self.clone(),
            Some(_) => other,
            None => Int::formula(Formula::Min(self.clone(), other)),
        }
    }

    pub fn max(&self, other: impl Into<Int>) -> Int {
        let other = other.into();
        match (self - &other).known() {
            Some(0..) => self.clone(),
            Some(_) => other,
            None => Int::formula(Formula::Max(self.clone(), other)),
        }
    }

    pub fn floor_div(&self, divisor: impl Into<Int>) -> Int {
        let divisor = divisor.into();
        let divides = |divisor: &i64| self.terms.iter().all(|(factor, _)| factor % divisor == 0);
        let Some(divisor) = divisor.known().filter(divides) else {
            return Int::formula(Formula::Quotient(self.clone(), divisor));
        };
        let terms = self.terms.iter().map(|(factor, atom)| (factor / divisor, atom.clone()));
        Int { offset: self.offset.div_euclid(divisor), terms: terms.collect() }
    }

    pub fn ceil_div(&self, divisor: impl Into<Int>) -> Int {
        let divisor = divisor.into();
        (self + &divisor - 1).floor_div(divisor)
    }

    /// Never negative.
    pub fn modulo(&self, modulus: i64) -> Int {
        self - self.floor_div(modulus) * modulus
    }

    /// `self × factor` modulo `modulus`, without overflow, for `factor` in `0..modulus`.
    pub fn product_modulo(&self, factor: i64, modulus: i64) -> Int {
        let reduced = self.modulo(modulus);
        match reduced.known() {
            Some(n) => Int::from((i128::from(n) * i128::from(factor) % i128::from(modulus)) as i64),
            None if factor == 1 => reduced,
            None => Int::formula(Formula::ProductModulo(reduced, factor, modulus)),
        }
    }

    /// The word at this address.
    pub fn load(&self) -> Int {
        Int::formula(Formula::Load(self.clone()))
    }

    /// A number that divides every value that this can take, or 0 if it is always 0.
    pub fn divisor(&self) -> i64 {
        self.terms.iter().fold(self.offset.abs(), |all, (factor, _)| gcd(all, factor.abs()))
    }

    fn plus(mut self, other: Int) -> Int {
        self.offset = self.offset.wrapping_add(other.offset);
        for (factor, atom) in other.terms {
            match self.terms.iter_mut().find(|term| term.1 == atom) {
                Some(term) => term.0 = term.0.wrapping_add(factor),
                None => self.terms.push((factor, atom)),
            }
        }
        self.terms.retain(|term| term.0 != 0);
        self
    }

    fn multiplied(self, other: Int) -> Int {
        match (self.known(), other.known()) {
            (_, Some(factor)) => self.times(factor),
            (Some(factor), _) => other.times(factor),
            _ => Int::formula(Formula::Product(self, other)),
        }
    }

    fn times(mut self, factor: i64) -> Int {
        self.offset = self.offset.wrapping_mul(factor);
        self.terms.iter_mut().for_each(|term| term.0 = term.0.wrapping_mul(factor));
        self.terms.retain(|term| term.0 != 0);
        self
    }
}

impl From<i64> for Int {
    fn from(offset: i64) -> Int {
        Int { offset, terms: Vec::new() }
    }
}

impl From<Size> for Int {
    fn from(size: Size) -> Int {
        Int { offset: 0, terms: vec![(1, Atom::Size(size))] }
    }
}

impl From<&Int> for Int {
    fn from(int: &Int) -> Int {
        int.clone()
    }
}

impl Sum for Int {
    fn sum<I: Iterator<Item = Int>>(terms: I) -> Int {
        terms.fold(Int::default(), Int::plus)
    }
}

impl Product for Int {
    fn product<I: Iterator<Item = Int>>(factors: I) -> Int {
        factors.fold(1.into(), Int::multiplied)
    }
}

macro_rules! arithmetic {
    ($($left:ty),*) => {$(
        impl<T: Into<Int>> Add<T> for $left {
            type Output = Int;
            fn add(self, other: T) -> Int {
                Int::plus(self.into(), other.into())
            }
        }

        impl<T: Into<Int>> Sub<T> for $left {
            type Output = Int;
            fn sub(self, other: T) -> Int {
                Int::plus(self.into(), other.into().times(-1))
            }
        }

        impl<T: Into<Int>> Mul<T> for $left {
            type Output = Int;
            fn mul(self, factor: T) -> Int {
                Int::multiplied(self.into(), factor.into())
            }
        }
    )*};
}
arithmetic!(Int, &Int);

pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// For a positive divisor.
pub fn ceil_div(n: i64, divisor: i64) -> i64 {
    (n + divisor - 1).div_euclid(divisor)
}

pub fn round_up(n: i64, multiple: i64) -> i64 {
    ceil_div(n, multiple) * multiple
}
