//! Registers, flags, the stack and memory.

use std::ptr;

use iced_x86::{ConditionCode, Instruction, Register};

use super::matrices::Matrices;

/// Sixteen 32-bit lanes, the lowest first.
pub type Vector = [u32; 16];

/// A general register that is always zero, for the absent parts of an address.
const ABSENT: usize = 16;
const STACK_POINTER: usize = 4;
const FIRST_ARGUMENT: usize = 7;
const CALLEE_SAVED: [usize; 6] = [3, 5, 12, 13, 14, 15];
const STACK_WORDS: usize = 8 << 10;

/// Only [`super::Interpreter::call`] makes one, and its caller vouches for every address that the
/// code uses.
pub struct Machine {
    pub vectors: [Vector; 32],
    pub general: [u64; 17],
    pub masks: [u64; 8],
    pub matrices: Matrices,
    pub flags: Flags,
    stack: Vec<u64>,
}

/// `None` where the last instruction to affect a flag left it undefined.
#[derive(Clone, Copy, Default)]
pub struct Flags {
    pub carry: Option<bool>,
    pub zero: Option<bool>,
    pub sign: Option<bool>,
    pub overflow: Option<bool>,
}

/// What a register or a stack slot holds on entry: no valid address, and NaN in either half.
fn junk(index: usize) -> u64 {
    0x7fd5_0000_ffe5_0000 + index as u64
}

impl Machine {
    /// The return address of the outermost call.
    pub const CALLER: u64 = 1;

    pub(super) fn enter(argument: u64) -> Self {
        let mut machine = Self {
            vectors: [[junk(0) as u32; 16]; 32],
            general: std::array::from_fn(junk),
            masks: std::array::from_fn(|index| junk(0x5a30 + index)),
            matrices: None,
            flags: Flags::default(),
            stack: vec![junk(0); STACK_WORDS],
        };
        machine.general[ABSENT] = 0;
        machine.general[FIRST_ARGUMENT] = argument;
        machine.general[STACK_POINTER] = machine.stack_top();
        machine.push(Self::CALLER);
        machine
    }

    pub fn leave(mut self) {
        assert_eq!(self.stack_top(), self.general[STACK_POINTER], "rsp is not restored");
        assert!(self.matrices.is_none(), "the matrix registers are not released");
        for register in CALLEE_SAVED {
            assert_eq!(self.general[register], junk(register), "register {register} is not kept");
        }
    }

    fn stack_top(&mut self) -> u64 {
        self.stack.as_mut_ptr_range().end.expose_provenance() as u64 & !15
    }

    pub fn push(&mut self, value: u64) {
        let top = self.general[STACK_POINTER] - 8;
        assert!(top >= self.stack.as_ptr().addr() as u64, "the stack overflows");
        self.general[STACK_POINTER] = top;
        self.store(top, &value.to_le_bytes());
    }

    pub fn pop(&mut self) -> u64 {
        self.general[STACK_POINTER] += 8;
        self.value(self.general[STACK_POINTER] - 8)
    }

    #[inline(always)]
    pub fn value<T: bytemuck::Pod>(&self, address: u64) -> T {
        // SAFETY: the code may read this address, as the type's comment says.
        unsafe { ptr::with_exposed_provenance::<T>(address as usize).read_unaligned() }
    }

    #[inline(always)]
    pub fn load(&self, address: u64, bytes: &mut [u8]) {
        let from = ptr::with_exposed_provenance(address as usize);
        // SAFETY: the code may read this address, as the type's comment says.
        unsafe { ptr::copy_nonoverlapping(from, bytes.as_mut_ptr(), bytes.len()) }
    }

    #[inline(always)]
    pub fn store(&self, address: u64, bytes: &[u8]) {
        let to = ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: the code may write this address, as the type's comment says.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) }
    }
}

/// A memory operand. The decoder has already scaled a compressed displacement, and added the
/// instruction's own address to a relative one.
#[derive(Clone, Copy)]
pub struct Address {
    base: usize,
    index: usize,
    scale: u64,
    displacement: u64,
}

impl Address {
    pub fn of(instruction: &Instruction) -> Option<Self> {
        let part = |register: Register| match register {
            Register::None | Register::RIP => Some(ABSENT),
            _ => register.is_gpr64().then(|| register.number()),
        };
        (!instruction.has_segment_prefix()).then_some(Self {
            base: part(instruction.memory_base())?,
            index: part(instruction.memory_index())?,
            scale: instruction.memory_index_scale().into(),
            displacement: instruction.memory_displacement64(),
        })
    }

    #[inline(always)]
    pub fn resolve(&self, machine: &Machine) -> u64 {
        self.of_row(machine, 1)
    }

    /// In a matrix, the index is the distance from one row to the next.
    #[inline(always)]
    pub fn of_row(&self, machine: &Machine, row: u64) -> u64 {
        let scaled = machine.general[self.index].wrapping_mul(self.scale * row);
        machine.general[self.base].wrapping_add(scaled).wrapping_add(self.displacement)
    }
}

pub type Condition = fn(&Flags) -> bool;

/// The condition of a jump, a `cmov` or a `set`, unless it is on parity.
pub fn condition(instruction: &Instruction) -> Option<Condition> {
    fn read(flag: Option<bool>) -> bool {
        flag.expect("the code reads an undefined flag")
    }
    fn less(flags: &Flags) -> bool {
        read(flags.sign) != read(flags.overflow)
    }
    Some(match instruction.condition_code() {
        ConditionCode::None => |_| true,
        ConditionCode::o => |flags| read(flags.overflow),
        ConditionCode::no => |flags| !read(flags.overflow),
        ConditionCode::b => |flags| read(flags.carry),
        ConditionCode::ae => |flags| !read(flags.carry),
        ConditionCode::e => |flags| read(flags.zero),
        ConditionCode::ne => |flags| !read(flags.zero),
        ConditionCode::be => |flags| read(flags.carry) | read(flags.zero),
        ConditionCode::a => |flags| !(read(flags.carry) | read(flags.zero)),
        ConditionCode::s => |flags| read(flags.sign),
        ConditionCode::ns => |flags| !read(flags.sign),
        ConditionCode::l => less,
        ConditionCode::ge => |flags| !less(flags),
        ConditionCode::le => |flags| less(flags) | read(flags.zero),
        ConditionCode::g => |flags| !(less(flags) | read(flags.zero)),
        _ => return None,
    })
}
