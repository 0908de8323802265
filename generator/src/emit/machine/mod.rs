//! The machine that emitters write for: variables, loops, pointers and vectors.
//!
//! Outer loops keep their variables in the stack frame, so that they can be written freely over
//! [`Int`]; inner loops hold [`Pointer`]s in registers. Only `x86` knows the instructions.

mod control;
mod narrow;
mod registers;
mod vector;
mod x86;

use std::mem::offset_of;

use kernelgen_runtime::internal::{Schedule, Task};

pub use control::Level;
use registers::Pool;
pub use registers::{Memory, Pointer, Vector};
pub use vector::{Compare, Operand};
pub use x86::{Binary, Shift, Unary};
use x86::{Code, Label};

use super::schedule::Stage;
use crate::int::{Atom, Formula, Int, Size};
use crate::problem::{Isa, Registers};
use crate::program::Program;

/// The frame holds variables, then vectors spilled around a routine, then an emitter's own vectors.
const SLOTS: usize = 256;
/// The first variables are the words of the task. The sizes of the call follow, if it has any.
const TASK_WORDS: usize = size_of::<Task>() / size_of::<usize>();
const SPILLS_AT: i64 = SLOTS as i64 * 8;
const STASH_AT: i64 = SPILLS_AT + 32 * 64;
const FRAME_BYTES: i64 = STASH_AT + 64 * 64;

/// Straight-line code that replaces a vector by a function of it.
pub type Routine = Box<dyn FnOnce(&mut Machine, &Vector)>;

pub struct Machine {
    isa: Isa,
    registers: Registers,
    code: Code,
    vectors: Pool,
    pointers: Pool,
    /// Variables in use, which are freed in the reverse order of their making.
    slots: usize,
    stages: usize,
    /// Whole vectors.
    constants: Vec<Vec<u32>>,
    routines: Vec<(String, Label, Option<Routine>)>,
    remarks: Vec<(usize, String)>,
}

impl Machine {
    /// Starts a body for any ISA but `portable`.
    pub fn new(isa: Isa) -> Machine {
        let registers = Registers::of(isa).expect("a vector instruction set");
        let mut code = Code::new(registers.lanes);
        code.enter(FRAME_BYTES, TASK_WORDS);
        Machine {
            isa,
            registers,
            code,
            vectors: Pool::new(0..registers.count as u8),
            pointers: Pool::new(x86::POINTERS),
            slots: TASK_WORDS,
            stages: 0,
            constants: Vec::new(),
            routines: Vec::new(),
            remarks: Vec::new(),
        }
    }

    /// Makes each [`Size`] available. It must come first.
    pub fn load_sizes(&mut self) {
        for size in Size::ALL {
            let address = task_field(offset_of!(Task, sizes)) + size as i64 * 8;
            self.scope(|m| m.compute(&Formula::Load(address)));
            assert_eq!(self.keep_result(), size_slot(size), "no variable precedes the sizes");
        }
    }

    /// Writes a word to an address.
    pub fn store_word(&mut self, address: &Int, value: &Int) {
        let address = self.pointer(address);
        self.evaluate(x86::RESULT, value);
        self.code.store_word(address.0.number);
    }

    pub fn finish(mut self, schedule: Schedule) -> Program {
        self.code.leave();
        for index in 0..self.routines.len() {
            self.emit_routine(index);
        }
        let (bytes, constants_at, unwind) = self.code.finish(self.constants.concat());
        Program { isa: self.isa, schedule, bytes, constants_at, unwind, remarks: self.remarks }
    }

    pub fn lanes(&self) -> i64 {
        self.registers.lanes
    }

    /// Notes in the listing what the next instructions do.
    pub fn remark(&mut self, text: impl Into<String>) {
        self.remarks.push((self.code.offset(), text.into()));
    }

    /// Adds a stage, whose `body` gets the index of its task.
    pub fn stage(
        &mut self,
        name: &str,
        tasks: impl Into<Int>,
        nanoseconds: f64,
        body: impl FnOnce(&mut Machine, Int),
    ) -> Stage {
        let id = self.stages;
        self.stages += 1;
        self.remark(format!("stage {id}: {name}"));
        self.when_equal(&task_field(offset_of!(Task, stage)), id as i64, |m| {
            body(m, task_field(offset_of!(Task, index)));
        });
        Stage { id, tasks: tasks.into(), nanoseconds }
    }

    /// The address of a field of `Params` or `Args`.
    pub fn tensor(&mut self, index: usize) -> Int {
        self.bind((task_field(offset_of!(Task, tensors)) + index as i64 * 8).load())
    }

    pub fn packed(&self) -> Int {
        task_field(offset_of!(Task, packed))
    }

    pub fn shared(&self) -> Int {
        task_field(offset_of!(Task, shared))
    }

    pub fn local(&self) -> Int {
        task_field(offset_of!(Task, local))
    }

    pub fn round(&self) -> Int {
        task_field(offset_of!(Task, round))
    }

    /// Room in the frame for the vector with this index, below 64.
    pub fn stash(&self, index: i64) -> Memory {
        assert!(index < 64, "the stash is full");
        x86::frame(STASH_AT + index * self.lanes() * 4)
    }

    /// Evaluates a value once, for use until the enclosing block ends.
    pub fn bind(&mut self, value: impl Into<Int>) -> Int {
        let value = value.into();
        match value.terms[..] {
            [] | [(1, Atom::Slot(_) | Atom::Size(_))] => value,
            _ => Int::slot(self.variable(&value)),
        }
    }

    /// Runs `body`, and frees the variables that it made.
    pub fn scope<T>(&mut self, body: impl FnOnce(&mut Machine) -> T) -> T {
        let slots = self.slots;
        let result = body(self);
        self.slots = slots;
        result
    }

    pub fn pointer(&mut self, address: &Int) -> Pointer {
        let pointer = Pointer(self.pointers.take());
        self.evaluate(pointer.0.number, address);
        pointer
    }

    pub fn advance(&mut self, pointer: &Pointer, bytes: &Int) {
        self.scope(|m| {
            let terms = m.terms(bytes);
            m.code.add_linear(pointer.0.number, &terms, bytes.offset);
        });
    }

    /// Asks for a cache line in the second-level cache. The address need not be valid.
    pub fn prefetch(&mut self, line: Memory) {
        self.code.prefetch(line);
    }

    /// The same for the first-level cache.
    pub fn prefetch_near(&mut self, line: Memory) {
        self.code.prefetch_near(line);
    }

    fn variable(&mut self, value: &Int) -> usize {
        self.evaluate(x86::RESULT, value);
        self.keep_result()
    }

    fn keep_result(&mut self) -> usize {
        assert!(self.slots < SLOTS, "the frame has no room for another variable");
        self.code.keep(self.slots);
        self.slots += 1;
        self.slots - 1
    }

    fn evaluate(&mut self, register: u8, value: &Int) {
        self.scope(|m| {
            if let (x86::RESULT, [(1, Atom::Formula(formula))]) = (register, &value.terms[..]) {
                m.compute(formula);
                return m.code.add_linear(register, &[], value.offset);
            }
            let terms = m.terms(value);
            m.code.set_linear(register, &terms, value.offset);
        });
    }

    /// Each factor with the variable that holds its atom.
    fn terms(&mut self, value: &Int) -> Vec<(i64, usize)> {
        let slot = |m: &mut Machine, atom: &Atom| match atom {
            Atom::Slot(slot) => *slot,
            Atom::Size(size) => size_slot(*size),
            Atom::Formula(formula) => {
                m.scope(|m| m.compute(formula));
                m.keep_result()
            }
        };
        value.terms.iter().map(|(factor, atom)| (*factor, slot(self, atom))).collect()
    }

    /// Into the result and the second operand.
    fn evaluate_pair(&mut self, first: &Int, second: &Int) {
        // Adding a far offset would itself need the register.
        let is_far = second.known().is_none() && i32::try_from(second.offset).is_err();
        let second = if is_far { Int::slot(self.variable(second)) } else { self.bind(second) };
        self.evaluate(x86::RESULT, first);
        self.evaluate(x86::SECOND, &second);
    }

    fn compute(&mut self, formula: &Formula) {
        match formula {
            Formula::Min(a, b) | Formula::Max(a, b) => {
                self.evaluate_pair(a, b);
                self.code.limit(matches!(formula, Formula::Min(..)));
            }
            Formula::Quotient(n, divisor) => match divisor.known() {
                Some(divisor) => {
                    self.evaluate(x86::RESULT, n);
                    self.code.floor_div_by(divisor);
                }
                None => {
                    self.evaluate_pair(n, divisor);
                    self.code.floor_div();
                }
            },
            Formula::Product(a, b) => {
                self.evaluate_pair(a, b);
                self.code.multiply();
            }
            Formula::ProductModulo(n, factor, modulus) => {
                self.evaluate(x86::RESULT, n);
                self.code.product_modulo(*factor, *modulus);
            }
            Formula::Load(address) => {
                self.evaluate(x86::RESULT, address);
                self.code.load_word();
            }
        }
    }
}

fn size_slot(size: Size) -> usize {
    TASK_WORDS + size as usize
}

/// The entry code copies the task's words to the first variables.
fn task_field(offset: usize) -> Int {
    Int::slot(offset / size_of::<usize>())
}
