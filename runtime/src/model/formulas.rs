//! How the sizes and offsets of a call follow from its symbols.

use alloc::borrow::Cow;
use core::hint::black_box;

use crate::error::Error;
use crate::float_mode::DefaultMode;

/// A number that is the same in every call, or one of those that a call gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Word {
    /// The number.
    Known(i64),
    /// Its index among the given ones.
    Given(usize),
}

/// A function of two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Arithmetic {
    Add,
    Mul,
    /// Rounded down. The divisor is positive.
    Div,
    Min,
    Max,
    /// The first as an `f32`, times the `f32` whose bits are the second, rounded down.
    Scale,
}

/// One number from two earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Formula(pub Arithmetic, pub Word, pub Word);

/// What the symbols of a call must meet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// It must not be negative.
    pub value: Word,
    /// A sentence that says so, with the names of the symbols.
    pub text: &'static str,
}

/// The words of a call are its symbols, and then the result of each formula.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Formulas {
    /// The number of symbols.
    pub symbols: usize,
    /// In order.
    pub formulas: Cow<'static, [Formula]>,
    /// Each may rely on those before it.
    pub conditions: Cow<'static, [Condition]>,
}

impl Word {
    /// Its value among the words of a call.
    #[inline]
    pub fn get(self, given: &[i64]) -> i64 {
        match self {
            Word::Known(value) => value,
            Word::Given(index) => given[index],
        }
    }
}

impl Arithmetic {
    /// `None` if the result overflows or is not defined.
    pub fn apply(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Mul => a.checked_mul(b),
            Self::Div => (b > 0).then(|| a.div_euclid(b)),
            Self::Min => Some(a.min(b)),
            Self::Max => Some(a.max(b)),
            Self::Scale => {
                let _mode = DefaultMode::enter();
                let product = black_box(black_box(a) as f32 * f32::from_bits(b as u32));
                (product.abs() < 1e18).then(|| libm::floorf(product) as i64)
            }
        }
    }
}

impl Formulas {
    /// The number of words.
    pub fn words(&self) -> usize {
        self.symbols + self.formulas.len()
    }

    /// Fills the [`Formulas::words`] of a call.
    ///
    /// # Errors
    ///
    /// If the model cannot serve these symbols.
    pub fn evaluate(&self, symbols: &[usize], words: &mut [i64]) -> Result<(), Error> {
        for (word, &symbol) in words.iter_mut().zip(symbols) {
            *word = symbol.try_into().unwrap_or(i64::MAX);
        }
        let mut is_defined = true;
        for (index, &Formula(arithmetic, a, b)) in self.formulas.iter().enumerate() {
            let result = arithmetic.apply(a.get(words), b.get(words));
            is_defined &= result.is_some();
            words[self.symbols + index] = result.unwrap_or(0);
        }
        match self.conditions.iter().find(|condition| condition.value.get(words) < 0) {
            Some(unmet) => Err(Error::Unserved { condition: unmet.text }),
            None if is_defined => Ok(()),
            None => Err(Error::Unserved { condition: "a value exceeds the limit of 2^40 bytes" }),
        }
    }
}
