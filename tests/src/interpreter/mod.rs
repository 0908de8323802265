//! Executes a body's machine code against the memory of this process, so that AVX-512 and AMX bodies are
//! tested on any CPU.
//!
//! The semantics are those of the architecture manuals under the default MXCSR. An instruction
//! touches the bytes that a CPU may fault on and no others, so guard pages work as they do
//! natively. Each is decoded once into a closure, and one that is not known here is an error.

mod arithmetic;
mod float;
mod machine;
mod matrices;
mod moves;
mod narrow;
mod operands;
mod scalar;
mod shuffles;

use std::fmt;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use machine::{Condition, Machine};

/// What an instruction other than a jump does.
type Effect = Box<dyn Fn(&mut Machine) + Send + Sync>;

/// Targets are indices of steps.
enum Step {
    Effect(Effect),
    Jump(Condition, usize),
    Call { target: usize, return_address: u64 },
    Return,
    Trap,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// A decoded `extern "sysv64" fn` with one pointer for an argument.
pub struct Interpreter {
    /// The code and its constants, which instructions address.
    _image: Vec<CacheLine>,
    /// The address of each step, ascending.
    addresses: Vec<u64>,
    steps: Vec<Step>,
}

/// An instruction that the interpreter cannot execute.
#[derive(Debug)]
pub struct Unknown(Instruction);

impl Interpreter {
    /// Decodes the first `code_bytes` of `bytes`. The rest are constants.
    pub fn new(bytes: &[u8], code_bytes: usize) -> Result<Self, Unknown> {
        let mut image = vec![CacheLine([0; 64]); bytes.len().div_ceil(64)];
        bytemuck::cast_slice_mut(&mut image)[..bytes.len()].copy_from_slice(bytes);
        let start = image.as_ptr().expose_provenance() as u64;
        let decoder = Decoder::with_ip(64, &bytes[..code_bytes], start, DecoderOptions::NONE);
        let instructions: Vec<_> = decoder.into_iter().collect();
        let addresses: Vec<_> = instructions.iter().map(Instruction::ip).collect();
        let steps = instructions.iter().map(|at| step(at, &addresses).ok_or(Unknown(*at)));
        Ok(Self { _image: image, steps: steps.collect::<Result<_, _>>()?, addresses })
    }

    /// Runs the function, and returns the number of instructions that it took.
    ///
    /// # Panics
    /// Where a CPU would raise an exception other than a page fault, where the code reads an
    /// undefined flag, and where it breaks the calling convention.
    ///
    /// # Safety
    /// Calling the code natively with this argument would be sound.
    pub unsafe fn call<T>(&self, argument: *const T) -> u64 {
        let mut machine = Machine::enter(argument.expose_provenance() as u64);
        let (mut next, mut executed) = (0, 0);
        loop {
            let step = &self.steps[next];
            next += 1;
            executed += 1;
            match step {
                Step::Effect(effect) => effect(&mut machine),
                Step::Jump(condition, target) if condition(&machine.flags) => next = *target,
                Step::Jump(..) => {}
                Step::Call { target, return_address } => {
                    machine.push(*return_address);
                    next = *target;
                }
                Step::Return => match machine.pop() {
                    Machine::CALLER => break,
                    to => next = self.addresses.binary_search(&to).expect("a return into the code"),
                },
                Step::Trap => {
                    panic!("a trap at offset {:#x}", self.addresses[next - 1] - self.addresses[0])
                }
            }
        }
        machine.leave();
        executed
    }
}

fn step(instruction: &Instruction, addresses: &[u64]) -> Option<Step> {
    let target = || {
        (instruction.op0_kind() == OpKind::NearBranch64).then_some(())?;
        addresses.binary_search(&instruction.near_branch_target()).ok()
    };
    Some(match instruction.mnemonic() {
        Mnemonic::Call => Step::Call { target: target()?, return_address: instruction.next_ip() },
        Mnemonic::Ret if instruction.op_count() == 0 => Step::Return,
        Mnemonic::Int3 | Mnemonic::Ud2 => Step::Trap,
        _ if instruction.is_jmp_short_or_near() || instruction.is_jcc_short_or_near() => {
            Step::Jump(machine::condition(instruction)?, target()?)
        }
        _ => Step::Effect(
            scalar::effect(instruction).or_else(|| matrices::effect(instruction)).or_else(
                || {
                    let operands = operands::Operands::of(instruction)?;
                    let tables =
                        [moves::effect, arithmetic::effect, shuffles::effect, narrow::effect];
                    tables.iter().find_map(|table| table(instruction.mnemonic(), operands))
                },
            )?,
        ),
    })
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the interpreter does not know `{}` ({:?})", self.0, self.0.code())
    }
}
