//! The elements of a tensor that is known at generation, or of one in the reference.

use std::borrow::Cow;
use std::sync::Arc;

use super::dim::Dim;

/// Elements in row-major order. Any tensor may have any of these that holds its values exactly.
#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    F32(Arc<[f32]>),
    F64(Arc<[f64]>),
    I64(Arc<[i64]>),
    /// Quantised numbers, which stay so while they are only moved.
    Scaled(Arc<[Scaled]>),
    /// Numbers of which some depend on the sizes of a call.
    Sizes(Arc<[Fraction]>),
}

/// A whole multiple of a scale.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaled {
    pub steps: i16,
    pub scale: f32,
}

/// A size over a positive denominator.
#[derive(Clone, Debug, PartialEq)]
pub struct Fraction(pub Dim, pub i64);

/// Elements with their shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub shape: Vec<usize>,
    pub data: Data,
}

/// The largest denominator of a number that counts as a fraction.
const MOST_DENOMINATOR: f64 = 1024.0;

impl Data {
    pub fn count(&self) -> usize {
        match self {
            Data::F32(values) => values.len(),
            Data::F64(values) => values.len(),
            Data::I64(values) => values.len(),
            Data::Scaled(values) => values.len(),
            Data::Sizes(values) => values.len(),
        }
    }

    /// NaN if it depends on a call.
    pub fn get(&self, index: usize) -> f64 {
        match self {
            Data::F32(values) => values[index].into(),
            Data::F64(values) => values[index],
            Data::I64(values) => values[index] as f64,
            Data::Scaled(values) => (f32::from(values[index].steps) * values[index].scale).into(),
            Data::Sizes(values) => {
                values[index].0.known().map_or(f64::NAN, |n| n as f64 / values[index].1 as f64)
            }
        }
    }

    pub fn reals(&self) -> Cow<'_, [f64]> {
        match self {
            Data::F64(values) => Cow::Borrowed(values),
            _ => (0..self.count()).map(|index| self.get(index)).collect(),
        }
    }

    /// With fractions cut off.
    pub fn integer(&self, index: usize) -> i64 {
        if let Data::I64(values) = self { values[index] } else { self.get(index) as i64 }
    }

    /// `None` if it is no simple fraction.
    pub fn fraction(&self, index: usize) -> Option<Fraction> {
        let value = self.get(index);
        match self {
            Data::Sizes(values) => Some(values[index].clone()),
            Data::I64(values) => Some(Fraction(values[index].into(), 1)),
            _ if value.fract() == 0.0 => Some(Fraction((value as i64).into(), 1)),
            _ => {
                let numerator = Some(value * MOST_DENOMINATOR).filter(|it| it.fract() == 0.0)?;
                Some(Fraction((numerator as i64).into(), MOST_DENOMINATOR as i64))
            }
        }
    }

    /// As plain numbers, if none depends on a call.
    pub fn of_fractions(values: Vec<Fraction>) -> Data {
        let known: Option<Vec<i64>> = values.iter().map(|it| it.0.known()).collect();
        match known {
            Some(integers) if values.iter().all(|it| it.1 == 1) => Data::I64(integers.into()),
            Some(_) => Data::F64(Data::Sizes(values.into()).reals().into()),
            None => Data::Sizes(values.into()),
        }
    }

    /// The elements at these positions.
    pub fn select(&self, indices: impl Iterator<Item = usize>) -> Data {
        match self {
            Data::F32(values) => Data::F32(indices.map(|index| values[index]).collect()),
            Data::F64(values) => Data::F64(indices.map(|index| values[index]).collect()),
            Data::I64(values) => Data::I64(indices.map(|index| values[index]).collect()),
            Data::Scaled(values) => Data::Scaled(indices.map(|index| values[index]).collect()),
            Data::Sizes(values) => {
                Data::of_fractions(indices.map(|it| values[it].clone()).collect())
            }
        }
    }

    /// The elements of all in turn. `None` if sizes meet numbers that are no fractions.
    pub fn joined(parts: &[&Data], are_integers: bool) -> Option<Data> {
        let all =
            || parts.iter().flat_map(|&part| (0..part.count()).map(move |index| (part, index)));
        let scaled = parts.iter().map(|part| match part {
            Data::Scaled(values) => Some(&**values),
            _ => None,
        });
        Some(if let Some(scaled) = scaled.collect::<Option<Vec<_>>>().filter(|_| !are_integers) {
            Data::Scaled(scaled.concat().into())
        } else if parts.iter().any(|part| matches!(part, Data::Sizes(_))) {
            Data::Sizes(all().map(|(part, index)| part.fraction(index)).collect::<Option<_>>()?)
        } else if are_integers {
            Data::I64(all().map(|(part, index)| part.integer(index)).collect())
        } else {
            Data::F64(all().map(|(part, index)| part.get(index)).collect())
        })
    }
}

/// The steps of a row-major array, with 0 for an extent of 1 so that it broadcasts.
pub fn strides(shape: &[usize]) -> Vec<isize> {
    let step = |axis: usize| {
        if shape[axis] == 1 { 0 } else { shape[axis + 1..].iter().product::<usize>() }
    };
    (0..shape.len()).map(|axis| step(axis) as isize).collect()
}

/// For each position of a box in row-major order, `first` plus a step for each move along an axis.
pub fn walk(
    shape: &[usize],
    steps: Vec<isize>,
    first: isize,
) -> impl Iterator<Item = usize> + use<> {
    let (shape, mut at, mut offset) = (shape.to_vec(), vec![0; shape.len()], first);
    (0..shape.iter().product::<usize>()).map(move |_| {
        let present = offset as usize;
        for axis in (0..shape.len()).rev() {
            at[axis] += 1;
            offset += steps[axis];
            if at[axis] < shape[axis] {
                break;
            }
            (at[axis], offset) = (0, offset - steps[axis] * shape[axis] as isize);
        }
        present
    })
}

impl Array {
    /// The position of its element for each one of a larger shape.
    pub fn broadcast(&self, shape: &[usize]) -> impl Iterator<Item = usize> + use<> {
        walk(shape, strides(&self.shape), 0)
    }
}
