//! The machine's state, and how it evaluates an [`Int`].

use crate::backend::{self, Backend, Facts, Label, Pointer, Scalar, Term, Vector, frame};
use crate::int::{Atom, Formula, Int};
use crate::plan::target::Target;

pub struct Machine {
    pub(super) backend: Box<dyn Backend>,
    pub(super) target: Target,
    /// Those in use, which are freed in the reverse order of their making.
    variables: usize,
    pub(super) stages: usize,
    pub(super) routines: Vec<Routine>,
    /// The code that this stage has taken for copies of routines.
    pub(super) copied_bytes: usize,
    pub(super) remarks: Vec<(usize, String)>,
    pub(super) uses_matrices: bool,
}

/// Straight-line code that replaces a vector by a function of it.
pub type RoutineBody = Box<dyn Fn(&mut Machine, &Vector)>;

pub(super) struct Routine {
    pub name: String,
    pub label: Label,
    pub body: RoutineBody,
}

impl Machine {
    pub fn new(target: &Target) -> Machine {
        let architecture = backend::architecture(target.isa.id).expect("a vector instruction set");
        Machine {
            backend: (architecture.start)(target.isa),
            target: *target,
            variables: frame::TASK_WORDS,
            stages: 0,
            routines: Vec::new(),
            copied_bytes: 0,
            remarks: Vec::new(),
            uses_matrices: false,
        }
    }

    pub fn facts(&self) -> &Facts {
        &self.target.isa
    }

    pub fn lanes(&self) -> i64 {
        self.target.lanes()
    }

    /// Notes in the listing what the next instructions do.
    pub fn remark(&mut self, text: impl Into<String>) {
        self.remarks.push((self.backend.offset(), text.into()));
    }

    /// Evaluates a value once, for use until the enclosing block ends.
    pub fn bind(&mut self, value: impl Into<Int>) -> Int {
        let value = value.into();
        match value.terms() {
            [] | [(1, Atom::Variable(_) | Atom::Size(_))] => value,
            _ => Int::variable(self.variable(&value)),
        }
    }

    /// Runs `body`, and frees the variables that it made.
    pub fn scope<T>(&mut self, body: impl FnOnce(&mut Machine) -> T) -> T {
        let variables = self.variables;
        let result = body(self);
        self.variables = variables;
        result
    }

    pub fn pointer(&mut self, address: &Int) -> Pointer {
        let pointer = self.backend.pointer();
        self.evaluate(Scalar::Pointer(&pointer), address);
        pointer
    }

    pub fn advance(&mut self, pointer: &Pointer, bytes: &Int) {
        self.scope(|m| {
            let (offset, rest) = bytes.clone().split();
            let terms = m.terms(&rest);
            m.backend.add_linear(Scalar::Pointer(pointer), &terms, offset);
        });
    }

    /// Writes a word to an address.
    pub fn store_word(&mut self, address: &Int, value: &Int) {
        let address = self.pointer(address);
        self.evaluate(Scalar::Result, value);
        self.backend.store_word(&address);
    }

    /// A new variable with this value.
    pub(super) fn variable(&mut self, value: &Int) -> usize {
        self.evaluate(Scalar::Result, value);
        self.keep_result()
    }

    fn keep_result(&mut self) -> usize {
        assert!(self.variables < frame::VARIABLES, "the frame has no room for another variable");
        self.backend.keep(self.variables);
        self.variables += 1;
        self.variables - 1
    }

    pub(super) fn evaluate(&mut self, to: Scalar, value: &Int) {
        self.scope(|m| {
            let (offset, rest) = value.clone().split();
            if let (Scalar::Result, [(1, Atom::Formula(formula))]) = (to, rest.terms()) {
                m.compute(formula);
                return m.backend.add_linear(to, &[], offset);
            }
            let terms = m.terms(&rest);
            m.backend.set_linear(to, &terms, offset);
        });
    }

    /// With each atom in a variable.
    fn terms(&mut self, value: &Int) -> Vec<Term> {
        let term = |(factor, atom): &(i64, Atom)| {
            let variable = match atom {
                Atom::Variable(variable) => *variable,
                Atom::Size(size) => frame::size_variable(*size),
                Atom::Formula(formula) => {
                    self.scope(|m| m.compute(formula));
                    self.keep_result()
                }
            };
            Term { factor: *factor, variable }
        };
        value.terms().iter().map(term).collect()
    }

    /// Into the result and the second operand.
    fn evaluate_pair(&mut self, first: &Int, second: &Int) {
        let is_far = second.known().is_none() && !self.backend.is_near(second.clone().split().0);
        let second = if is_far { Int::variable(self.variable(second)) } else { self.bind(second) };
        self.evaluate(Scalar::Result, first);
        self.evaluate(Scalar::Second, &second);
    }

    fn compute(&mut self, formula: &Formula) {
        match formula {
            Formula::Min(a, b) => {
                self.evaluate_pair(a, b);
                self.backend.minimum();
            }
            Formula::Max(a, b) => {
                self.evaluate_pair(a, b);
                self.backend.maximum();
            }
            Formula::Quotient(n, divisor) => match divisor.known() {
                Some(divisor) => {
                    self.evaluate(Scalar::Result, n);
                    self.backend.floor_div_by(divisor);
                }
                None => {
                    self.evaluate_pair(n, divisor);
                    self.backend.floor_div();
                }
            },
            Formula::Product(a, b) => {
                self.evaluate_pair(a, b);
                self.backend.multiply();
            }
            Formula::ProductModulo(n, factor, modulus) => {
                self.evaluate(Scalar::Result, n);
                self.backend.product_modulo(*factor, *modulus);
            }
            Formula::Load(address) => {
                self.evaluate(Scalar::Result, address);
                self.backend.load_word();
            }
        }
    }
}
