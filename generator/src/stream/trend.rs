//! A length as a function of the positions of a long signal.

use std::cmp::Ordering;
use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use kernelgen_runtime::internal::model::Arithmetic;

use crate::graph::{Atom, Dim, limits};
use crate::int::gcd;

/// Of the positions after which all strides are in step again.
const MOST_PERIOD: i64 = 1 << 16;
const MOST_GROWTH: i64 = 1 << 30;
const IRREGULAR: &str = "it has an extent that does not follow from time alone at a steady rate";

/// A formula of symbol 0 that rises by `growth` whenever that symbol rises by `period`. So one
/// period shows all that it does.
#[derive(Clone, Debug)]
pub struct Trend {
    formula: Dim,
    pub period: i64,
    pub growth: i64,
}

impl PartialEq for Trend {
    fn eq(&self, other: &Trend) -> bool {
        self.formula == other.formula
    }
}

impl From<i64> for Trend {
    fn from(value: i64) -> Trend {
        Trend { formula: value.into(), period: 1, growth: 0 }
    }
}

impl Trend {
    /// The positions themselves.
    pub fn positions() -> Trend {
        Trend { formula: Dim::symbol(0), period: 1, growth: 1 }
    }

    /// What a size is once the symbol `time` is large, so that no bound on it takes effect.
    pub fn of(dim: &Dim, time: usize) -> Result<Trend> {
        Trend::of_dim(dim, time, &mut HashMap::new())
    }

    fn of_dim(dim: &Dim, time: usize, known: &mut HashMap<Atom, Trend>) -> Result<Trend> {
        let mut sum = Trend::from(0);
        for (atoms, factor) in dim.terms() {
            let mut term = Trend::from(*factor);
            for atom in atoms {
                term = term.product(&Trend::of_atom(atom, time, known)?)?;
            }
            sum = sum.plus(&term);
        }
        Ok(sum)
    }

    fn of_atom(atom: &Atom, time: usize, known: &mut HashMap<Atom, Trend>) -> Result<Trend> {
        let (arithmetic, a, b) = match (known.get(atom), atom.parts()) {
            (Some(trend), _) => return Ok(trend.clone()),
            (_, Ok(symbol)) if symbol == time => return Ok(Trend::positions()),
            (_, Ok(_)) => bail!(IRREGULAR),
            (_, Err(parts)) => parts,
        };
        let (a, b) = (Trend::of_dim(a, time, known)?, Trend::of_dim(b, time, known)?);
        let trend = match (arithmetic, b.known()) {
            (Arithmetic::Add, _) => a.plus(&b),
            (Arithmetic::Mul, _) => a.product(&b)?,
            (Arithmetic::Div, Some(divisor @ 1..)) => a.floor_div(divisor),
            (Arithmetic::Min, _) => a.least(&b)?,
            (Arithmetic::Max, _) => a.times(-1).least(&b.times(-1))?.times(-1),
            _ => bail!(IRREGULAR),
        };
        known.insert(atom.clone(), trend.clone());
        Ok(trend)
    }

    pub fn known(&self) -> Option<i64> {
        self.formula.known()
    }

    pub fn at(&self, positions: i64) -> i64 {
        self.formula.at(&[positions])
    }

    /// Its formula where the positions are another formula.
    pub fn after(&self, positions: &Dim) -> Dim {
        self.formula.with_symbol(0, positions)
    }

    /// What it was this many positions earlier.
    pub fn delayed(&self, positions: i64) -> Trend {
        Trend { formula: self.after(&(Dim::symbol(0) - positions)), ..*self }
    }

    /// Their common period, and the growth of each in it.
    fn in_step(&self, other: &Trend) -> (i64, [i64; 2]) {
        let period = (self.period / gcd(self.period, other.period)).saturating_mul(other.period);
        (period, [self, other].map(|it| it.growth.saturating_mul(period / it.period)))
    }

    pub fn compare_rates(&self, other: &Trend) -> Ordering {
        let (_, [own, others]) = self.in_step(other);
        own.cmp(&others)
    }

    pub fn plus(&self, other: &Trend) -> Trend {
        let (period, [own, others]) = self.in_step(other);
        let formula = &self.formula + &other.formula;
        match formula.known() {
            Some(value) => value.into(),
            None => Trend { formula, period, growth: own.saturating_add(others) },
        }
    }

    pub fn minus(&self, other: &Trend) -> Trend {
        self.plus(&other.times(-1))
    }

    pub fn shifted(&self, by: i64) -> Trend {
        self.plus(&by.into())
    }

    pub fn times(&self, factor: i64) -> Trend {
        let growth = self.growth.saturating_mul(factor);
        Trend { formula: &self.formula * factor, growth, ..*self }
    }

    fn product(&self, other: &Trend) -> Result<Trend> {
        match (self.known(), other.known()) {
            (Some(factor), _) => Ok(other.times(factor)),
            (_, Some(factor)) => Ok(self.times(factor)),
            _ => bail!(IRREGULAR),
        }
    }

    pub fn floor_div(&self, divisor: i64) -> Trend {
        let common = gcd(self.growth.saturating_abs(), divisor);
        Trend {
            formula: self.formula.floor_div(divisor),
            period: self.period.saturating_mul(divisor / common),
            growth: self.growth / common,
        }
    }

    /// The one that is never greater, if there is one, so that equal trends are spelled alike.
    pub fn least(&self, other: &Trend) -> Result<Trend> {
        let (period, [growth, _]) = self.in_step(other);
        Ok(match self.compare_rates(other) {
            Ordering::Less => self.clone(),
            Ordering::Greater => other.clone(),
            _ if self.minus(other).highest()? <= 0 => self.clone(),
            _ if other.minus(self).highest()? <= 0 => other.clone(),
            _ => Trend { formula: self.formula.least(&other.formula), period, growth },
        })
    }

    /// Its values in one period and at the position after it.
    fn values(&self) -> Result<impl Iterator<Item = i64>> {
        ensure!(
            self.period <= MOST_PERIOD && self.growth.saturating_abs() <= MOST_GROWTH,
            "its strides along time exceed the limit of 2^16 in all, or of 2^30 upwards"
        );
        ensure!(
            self.formula.depth() <= limits::DEPTH,
            "its delay exceeds the limit of {} nested formulas",
            limits::DEPTH
        );
        Ok((1..=self.period + 1).map(|positions| self.at(positions)))
    }

    /// The greatest value of one that does not grow.
    pub fn highest(&self) -> Result<i64> {
        let values = self.values()?;
        ensure!(self.growth == 0, "it joins signals of different rates");
        Ok(values.max().expect("a period is not empty"))
    }

    /// The first positions, from `least` on, at which it reaches a value. Fails unless it rises.
    pub fn reaching(&self, value: i64, least: i64) -> Result<i64> {
        ensure!(self.values()?.is_sorted() && self.growth > 0, IRREGULAR);
        let periods = (value.saturating_sub(self.at(least)) / self.growth + 1).max(0);
        let most = least.saturating_add(periods.saturating_mul(self.period));
        ensure!(most <= Dim::MOST_SYMBOL, "its delay exceeds the limit of 2^40 positions");
        first_where(least, most, |positions| Ok(self.at(positions) >= value))
    }
}

/// The first number from `low` to `high` for which something holds that holds for all later ones.
pub fn first_where(
    mut low: i64,
    mut high: i64,
    holds: impl Fn(i64) -> Result<bool>,
) -> Result<i64> {
    while low < high {
        let middle = low + (high - low) / 2;
        if holds(middle)? { high = middle } else { low = middle + 1 }
    }
    Ok(low)
}
