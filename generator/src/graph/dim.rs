//! An extent or an offset, as a polynomial in the sizes that a call brings.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{Hash, Hasher};
use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

use fnv::FnvHasher;
use kernelgen_runtime::internal::model::Arithmetic;

/// A longer product is kept as an atom, so that no polynomial grows exponentially.
const MOST_TERMS: usize = 64;

/// A sum of products of atoms, each with a factor that is not zero. Equal polynomials have equal
/// terms. Arithmetic saturates, and a graph refuses extents long before that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim(Vec<(Vec<Atom>, i64)>);

/// A symbol, or a function that is no polynomial.
#[derive(Clone, Debug)]
pub struct Atom(Arc<AtomData>);

#[derive(Debug)]
struct AtomData {
    kind: Kind,
    hash: u64,
    bounds: [f64; 2],
    depth: usize,
}

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Kind {
    Symbol(usize),
    Formula(Arithmetic, Dim, Dim),
}

impl Ord for Atom {
    fn cmp(&self, other: &Atom) -> Ordering {
        // Comparing what they hold would take exponential time, since atoms share their parts.
        (self.0.hash, self.0.depth).cmp(&(other.0.hash, other.0.depth))
    }
}

impl PartialOrd for Atom {
    fn partial_cmp(&self, other: &Atom) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Atom {
    fn eq(&self, other: &Atom) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Atom {}

impl Hash for Atom {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0.hash);
    }
}

impl Atom {
    /// The index of its symbol, or else its function with the arguments.
    pub fn parts(&self) -> Result<usize, (Arithmetic, &Dim, &Dim)> {
        match &self.0.kind {
            Kind::Symbol(index) => Ok(*index),
            Kind::Formula(arithmetic, a, b) => Err((*arithmetic, a, b)),
        }
    }
}

impl Dim {
    /// The greatest value of a symbol. The least is 1.
    pub const MOST_SYMBOL: i64 = 1 << 40;

    pub fn symbol(index: usize) -> Dim {
        Dim::atom(Kind::Symbol(index), [1.0, Dim::MOST_SYMBOL as f64])
    }

    fn atom(kind: Kind, bounds: [f64; 2]) -> Dim {
        let mut hasher = FnvHasher::default();
        // The same bytes on every machine, since the order of atoms shows in generated code.
        let mut write = |word: u64| hasher.write(&word.to_le_bytes());
        let depth = match &kind {
            Kind::Symbol(index) => {
                write(*index as u64);
                0
            }
            Kind::Formula(arithmetic, a, b) => {
                for dim in [a, b] {
                    write(!(*arithmetic as u64) ^ (dim.0.len() as u64) << 8);
                    for (atoms, factor) in &dim.0 {
                        [*factor as u64, atoms.len() as u64].into_iter().for_each(&mut write);
                        atoms.iter().for_each(|atom| write(atom.0.hash));
                    }
                }
                a.depth().max(b.depth()) + 1
            }
        };
        let atom = Atom(Arc::new(AtomData { kind, hash: hasher.finish(), bounds, depth }));
        Dim(vec![(vec![atom], 1)])
    }

    fn collected(terms: impl IntoIterator<Item = (Vec<Atom>, i64)>) -> Dim {
        let mut sums: BTreeMap<Vec<Atom>, i64> = BTreeMap::new();
        for (atoms, factor) in terms {
            let sum = sums.entry(atoms).or_default();
            *sum = sum.saturating_add(factor);
        }
        Dim(sums.into_iter().filter(|term| term.1 != 0).collect())
    }

    /// Each product of atoms with its factor. The known part has no atom.
    pub fn terms(&self) -> &[(Vec<Atom>, i64)] {
        &self.0
    }

    pub fn known(&self) -> Option<i64> {
        match &self.0[..] {
            [] => Some(0),
            [(atoms, value)] if atoms.is_empty() => Some(*value),
            _ => None,
        }
    }

    pub fn is(&self, value: i64) -> bool {
        self.known() == Some(value)
    }

    /// How deeply its functions nest.
    pub fn depth(&self) -> usize {
        self.0.iter().flat_map(|term| &term.0).map(|atom| atom.0.depth).max().unwrap_or(0)
    }

    /// No call gives it a value outside these.
    pub fn bounds(&self) -> [f64; 2] {
        let term = |(atoms, factor): &(Vec<Atom>, i64)| {
            atoms.iter().fold([*factor as f64; 2], |all, atom| product_bounds(all, atom.0.bounds))
        };
        self.0.iter().map(term).fold([0.0; 2], |[low, high], own| [low + own[0], high + own[1]])
    }

    /// Rounded down, for a positive divisor.
    pub fn floor_div(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        let Some(by) = divisor.known().filter(|&by| by > 0) else {
            let bounds = self.bounds();
            let inexact = || {
                Dim::formula(
                    Arithmetic::Div,
                    self,
                    &divisor,
                    [bounds[0].min(0.0), bounds[1].max(0.0)],
                )
            };
            return self.exact_div(&divisor).unwrap_or_else(inexact);
        };
        // Whole multiples come out, so that equal quotients are spelled alike.
        let is_whole = |term: &&(Vec<Atom>, i64)| term.0.is_empty() || term.1 % by == 0;
        let whole =
            self.0.iter().filter(is_whole).map(|(atoms, n)| (atoms.clone(), n.div_euclid(by)));
        let whole = Dim::collected(whole);
        let rest = self - &whole * by;
        let (offset, unknown) = rest.split();
        let quotient = match &unknown.0[..] {
            [] => return whole,
            [(atoms, 1)] if atoms.len() == 1 => atoms[0].parts().err(),
            _ => None,
        };
        whole
            + match quotient {
                Some((Arithmetic::Div, inner, first))
                    if first
                        .known()
                        .is_some_and(|n| n.checked_mul(by).is_some_and(|n| n < 1 << 40)) =>
                {
                    (inner + first * offset).floor_div(first * by)
                }
                _ => Dim::formula(
                    Arithmetic::Div,
                    &rest,
                    &by.into(),
                    rest.bounds().map(|n| (n / by as f64).floor()),
                ),
            }
    }

    pub fn ceil_div(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        (self - 1).floor_div(divisor) + 1
    }

    /// The known part, and the rest.
    fn split(&self) -> (i64, Dim) {
        let known = self.0.first().filter(|term| term.0.is_empty()).map_or(0, |term| term.1);
        (known, self - known)
    }

    /// The polynomial that gives this when multiplied by `divisor`, if there is one.
    pub fn exact_div(&self, divisor: &Dim) -> Option<Dim> {
        let leading =
            |dim: &Dim| dim.0.iter().max_by_key(|term| (term.0.len(), term.0.clone())).cloned();
        let (by_atoms, by) = leading(divisor)?;
        let (mut rest, mut quotient) = (self.clone(), Dim::default());
        for _ in 0..MOST_TERMS {
            let Some((mut atoms, factor)) = leading(&rest) else { return Some(quotient) };
            for atom in &by_atoms {
                atoms.remove(atoms.iter().position(|own| own == atom)?);
            }
            let term = Dim(vec![(
                atoms,
                factor.checked_rem(by).filter(|&it| it == 0).map(|_| factor / by)?,
            )]);
            (rest, quotient) = (rest - &term * divisor, quotient + term);
        }
        None
    }

    fn formula(arithmetic: Arithmetic, a: &Dim, b: &Dim, bounds: [f64; 2]) -> Dim {
        Dim::atom(Kind::Formula(arithmetic, a.clone(), b.clone()), bounds)
    }

    fn extreme(&self, other: Dim, arithmetic: Arithmetic, pick: fn(f64, f64) -> f64) -> Dim {
        let ([low, high], is_min) = ((self - &other).bounds(), arithmetic == Arithmetic::Min);
        if high <= 0.0 || low >= 0.0 {
            return if (high <= 0.0) == is_min { self.clone() } else { other };
        }
        let bounds = [0, 1].map(|end| pick(self.bounds()[end], other.bounds()[end]));
        Dim::formula(arithmetic, Ord::min(self, &other), Ord::max(self, &other), bounds)
    }

    pub fn least(&self, other: impl Into<Dim>) -> Dim {
        self.extreme(other.into(), Arithmetic::Min, f64::min)
    }

    pub fn greatest(&self, other: impl Into<Dim>) -> Dim {
        self.extreme(other.into(), Arithmetic::Max, f64::max)
    }

    /// This as an `f32`, times a positive factor in `f32`, rounded down.
    pub fn scaled(&self, factor: f32) -> Dim {
        let (bits, eighths) = (i64::from(factor.to_bits()), factor * 8.0);
        match self.known() {
            Some(size) => Arithmetic::Scale.apply(size, bits).unwrap_or(i64::MAX).into(),
            None if eighths.fract() == 0.0 && factor <= 1024.0 => {
                (self * eighths as i64).floor_div(8)
            }
            None => {
                let [low, high] = self.bounds().map(|n| n * f64::from(factor));
                Dim::formula(
                    Arithmetic::Scale,
                    self,
                    &bits.into(),
                    [low.min(0.0) * 2.0, high.max(0.0) * 2.0],
                )
            }
        }
    }

    /// Its value for these symbols. It saturates.
    pub fn at(&self, symbols: &[i64]) -> i64 {
        self.known().unwrap_or_else(|| self.value(symbols, &mut HashMap::new()))
    }

    fn value(&self, symbols: &[i64], known: &mut HashMap<u64, i64>) -> i64 {
        let mut atom = |atom: &Atom| match (known.get(&atom.0.hash).copied(), atom.parts()) {
            (Some(value), _) => value,
            (_, Ok(index)) => symbols[index],
            (_, Err((arithmetic, a, b))) => {
                let (a, b) = (a.value(symbols, known), b.value(symbols, known));
                *known.entry(atom.0.hash).or_insert(arithmetic.apply(a, b).unwrap_or(0))
            }
        };
        let terms = self
            .0
            .iter()
            .map(|(atoms, n)| atoms.iter().map(&mut atom).fold(*n, i64::saturating_mul));
        terms.fold(0, i64::saturating_add)
    }

    /// The same formula of another one, in the place of a symbol.
    pub fn with_symbol(&self, symbol: usize, value: &Dim) -> Dim {
        let atom = Dim::symbol(symbol).0.remove(0).0.remove(0);
        self.substituted(&mut HashMap::from([(atom, value.clone())]))
    }

    fn substituted(&self, known: &mut HashMap<Atom, Dim>) -> Dim {
        let mut atom = |atom: &Atom| match (known.get(atom), atom.parts()) {
            (Some(value), _) => value.clone(),
            (_, Ok(index)) => Dim::symbol(index),
            (_, Err((arithmetic, a, b))) => {
                let (a, b) = (a.substituted(known), b.substituted(known));
                let value = match arithmetic {
                    Arithmetic::Add => a + b,
                    Arithmetic::Mul => a * b,
                    Arithmetic::Div => a.floor_div(b),
                    Arithmetic::Min => a.least(b),
                    Arithmetic::Max => a.greatest(b),
                    Arithmetic::Scale => a.scaled(f32::from_bits(b.at(&[]) as u32)),
                };
                known.entry(atom.clone()).or_insert(value).clone()
            }
        };
        self.0.iter().map(|(atoms, n)| atoms.iter().map(&mut atom).product::<Dim>() * *n).sum()
    }

    /// The symbols that it depends on.
    pub fn symbols(&self) -> BTreeSet<usize> {
        let (mut symbols, mut seen, mut waiting) = (BTreeSet::new(), BTreeSet::new(), vec![self]);
        while let Some(dim) = waiting.pop() {
            for atom in dim.0.iter().flat_map(|term| &term.0).filter(|it| seen.insert(it.0.hash)) {
                match atom.parts() {
                    Ok(index) => _ = symbols.insert(index),
                    Err((_, a, b)) => waiting.extend([a, b]),
                }
            }
        }
        symbols
    }

    fn plus(self, other: Dim) -> Dim {
        match self.0.len() + other.0.len() > MOST_TERMS {
            true => {
                let (a, b) = (self.bounds(), other.bounds());
                Dim::formula(Arithmetic::Add, &self, &other, [a[0] + b[0], a[1] + b[1]])
            }
            false => Dim::collected(self.0.into_iter().chain(other.0)),
        }
    }

    fn times(self, other: Dim) -> Dim {
        let degree = |dim: &Dim| dim.0.iter().map(|term| term.0.len()).max().unwrap_or(0);
        if self.0.len() * other.0.len() > MOST_TERMS || degree(&self) + degree(&other) > MOST_TERMS
        {
            return Dim::formula(
                Arithmetic::Mul,
                &self,
                &other,
                product_bounds(self.bounds(), other.bounds()),
            );
        }
        let pairs = self.0.iter().flat_map(|a| other.0.iter().map(move |b| (a, b)));
        Dim::collected(pairs.map(|(a, b)| {
            let mut atoms = [&a.0[..], &b.0].concat();
            atoms.sort();
            (atoms, a.1.saturating_mul(b.1))
        }))
    }
}

fn product_bounds([a, b]: [f64; 2], [c, d]: [f64; 2]) -> [f64; 2] {
    let products = [a * c, a * d, b * c, b * d].map(|n| n.clamp(-1e150, 1e150));
    [products.into_iter().fold(f64::MAX, f64::min), products.into_iter().fold(f64::MIN, f64::max)]
}

impl From<i64> for Dim {
    fn from(value: i64) -> Dim {
        Dim(Vec::from_iter((value != 0).then(|| (Vec::new(), value))))
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Dim {
        dim.clone()
    }
}

impl<T: Into<Dim>> Sum<T> for Dim {
    fn sum<I: Iterator<Item = T>>(terms: I) -> Dim {
        terms.map(T::into).fold(Dim::default(), Dim::plus)
    }
}

impl<T: Into<Dim>> Product<T> for Dim {
    fn product<I: Iterator<Item = T>>(factors: I) -> Dim {
        factors.map(T::into).fold(1.into(), Dim::times)
    }
}

macro_rules! arithmetic {
    ($($left:ty),*) => {$(
        impl<T: Into<Dim>> Add<T> for $left {
            type Output = Dim;
            fn add(self, other: T) -> Dim {
                Dim::plus(self.into(), other.into())
            }
        }

        impl<T: Into<Dim>> Sub<T> for $left {
            type Output = Dim;
            fn sub(self, other: T) -> Dim {
                Dim::plus(self.into(), other.into().times((-1).into()))
            }
        }

        impl<T: Into<Dim>> Mul<T> for $left {
            type Output = Dim;
            fn mul(self, factor: T) -> Dim {
                Dim::times(self.into(), factor.into())
            }
        }
    )*};
}
arithmetic!(Dim, &Dim);
