//! Turns sizes into the formulas that a call evaluates, each only once.

use std::collections::HashMap;

use kernelgen_runtime::internal::model::{Arithmetic, Condition, Formula, Formulas, Word};

use crate::graph::{Atom, Dim};

pub struct Words {
    symbols: usize,
    formulas: Vec<Formula>,
    conditions: Vec<Condition>,
    known: HashMap<Formula, Word>,
    atoms: HashMap<Atom, Word>,
}

impl Words {
    pub fn new(symbols: usize) -> Words {
        let (formulas, conditions, known, atoms) = Default::default();
        Words { symbols, formulas, conditions, known, atoms }
    }

    pub fn apply(&mut self, arithmetic: Arithmetic, a: Word, b: Word) -> Word {
        if let (Word::Known(a), Word::Known(b)) = (a, b) {
            return Word::Known(arithmetic.apply(a, b).unwrap_or(i64::MAX));
        }
        match (arithmetic, a, b) {
            (Arithmetic::Add, Word::Known(0), other) | (Arithmetic::Mul, Word::Known(1), other) => {
                other
            }
            (Arithmetic::Max, ..) if a == b => a,
            _ => *self.known.entry(Formula(arithmetic, a, b)).or_insert_with_key(|&formula| {
                self.formulas.push(formula);
                Word::Given(self.symbols + self.formulas.len() - 1)
            }),
        }
    }

    pub fn of(&mut self, dim: &Dim) -> Word {
        dim.terms().iter().fold(Word::Known(0), |sum, (atoms, factor)| {
            let product = atoms.iter().fold(Word::Known(1), |product, atom| {
                let atom = self.atom(atom);
                self.apply(Arithmetic::Mul, product, atom)
            });
            let term = self.apply(Arithmetic::Mul, Word::Known(*factor), product);
            self.apply(Arithmetic::Add, sum, term)
        })
    }

    fn atom(&mut self, atom: &Atom) -> Word {
        match (self.atoms.get(atom), atom.parts()) {
            (Some(&word), _) => word,
            (_, Ok(symbol)) => Word::Given(symbol),
            (_, Err((arithmetic, a, b))) => {
                let (a, b) = (self.of(a), self.of(b));
                let word = self.apply(arithmetic, a, b);
                *self.atoms.entry(atom.clone()).or_insert(word)
            }
        }
    }

    /// Refuses the calls in which a word is negative. An error's text is static, as it is in
    /// generated code, so this one stays in memory.
    pub fn require(&mut self, value: Word, text: String) {
        if !matches!(value, Word::Known(0..)) {
            self.conditions.push(Condition { value, text: text.leak() });
        }
    }

    pub fn finish(self) -> Formulas {
        Formulas {
            symbols: self.symbols,
            formulas: self.formulas.into(),
            conditions: self.conditions.into(),
        }
    }
}
