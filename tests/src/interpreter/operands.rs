//! The operands of VEX and EVEX instructions: broadcast, masking and fault suppression.

use bytemuck::{bytes_of, bytes_of_mut};
use iced_x86::{EncodingKind, Instruction, OpKind, RoundingControl};

use super::machine::{Address, Machine, Vector};

#[derive(Clone, Copy)]
pub enum Place {
    Vector(usize),
    Mask(usize),
    General(usize),
    Memory(Address),
    /// One element in memory, repeated.
    Broadcast(Address),
    Absent,
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub place: Place,
    pub bytes: usize,
}

/// In the manuals' order: `target{mask}{zeroing}, first, last, immediate`.
#[derive(Clone, Copy)]
pub struct Operands {
    pub target: Operand,
    /// The same as `last` where there is one source.
    pub first: Operand,
    pub last: Operand,
    /// The fourth register of a VEX blend.
    pub selector: Operand,
    pub immediate: Option<usize>,
    /// The bytes that one bit of the mask stands for.
    pub element: usize,
    mask: Option<usize>,
    zeroing: bool,
}

/// The selection of every element.
pub const ALL: u64 = u64::MAX;

impl Operands {
    pub fn of(instruction: &Instruction) -> Option<Self> {
        matches!(instruction.encoding(), EncodingKind::VEX | EncodingKind::EVEX).then_some(())?;
        let rounding = instruction.rounding_control();
        matches!(rounding, RoundingControl::None | RoundingControl::RoundToNearest).then_some(())?;
        let (mut list, mut immediate) = (Vec::new(), None);
        for index in 0..instruction.op_count() {
            match instruction.op_kind(index) {
                OpKind::Immediate8 => immediate = Some(instruction.immediate8().into()),
                _ => list.push(Operand::of(instruction, index)?),
            }
        }
        let at = |index| *list.get(index).unwrap_or(&Operand { place: Place::Absent, bytes: 0 });
        Some(Self {
            target: at(0),
            first: at(1),
            last: at(list.len().clamp(2, 3) - 1),
            selector: at(3),
            immediate,
            element: 4,
            mask: instruction.has_op_mask().then(|| instruction.op_mask().number()),
            zeroing: instruction.zeroing_masking(),
        })
    }

    pub fn with_element(self, element: usize) -> Self {
        Self { element, ..self }
    }

    /// The 32-bit lanes of the target.
    #[inline(always)]
    pub fn lanes(&self) -> usize {
        self.target.bytes / 4
    }

    /// A bit for each element that the instruction computes, or [`ALL`] without a mask.
    #[inline(always)]
    pub fn selected(&self, machine: &Machine) -> u64 {
        let Some(mask) = self.mask else { return ALL };
        let bytes = match self.target.place {
            Place::Mask(_) => self.first.bytes,
            _ => self.target.bytes,
        };
        machine.masks[mask] & ALL >> (64 - bytes / self.element)
    }

    /// Reads a source, of which only the `selected` elements of memory are touched. The commonest
    /// kinds are inlined.
    #[inline(always)]
    pub fn read(&self, machine: &Machine, source: &Operand, selected: u64) -> Vector {
        match source.place {
            Place::Vector(number) => machine.vectors[number],
            Place::Memory(address) if selected == ALL && source.bytes == 64 => {
                machine.value(address.resolve(machine))
            }
            Place::Memory(address) if selected == ALL && source.bytes == 4 => {
                let mut value = [0; 16];
                value[0] = machine.value(address.resolve(machine));
                value
            }
            Place::Broadcast(address) if selected != 0 && source.bytes == 4 => {
                [machine.value(address.resolve(machine)); 16]
            }
            _ => source.fetch(machine, selected, self.element),
        }
    }

    /// Writes the target under the mask. A register's bytes past the target's become zero.
    #[inline(always)]
    pub fn write(&self, machine: &mut Machine, value: &Vector) {
        match self.target.place {
            Place::Vector(number) if self.mask.is_none() && self.target.bytes == 64 => {
                machine.vectors[number] = *value;
            }
            _ => self.write_selected(machine, value, self.selected(machine)),
        }
    }

    pub fn write_selected(&self, machine: &mut Machine, value: &Vector, selected: u64) {
        let (value, bytes) = (bytes_of(value), self.target.bytes);
        let low = || u64::from_le_bytes(std::array::from_fn(|index| value[index]));
        match self.target.place {
            Place::Vector(number) => {
                let register = bytes_of_mut(&mut machine.vectors[number]);
                register[if self.zeroing { 0 } else { bytes }..].fill(0);
                for_each_run(selected, self.element, bytes, |run| {
                    register[run.clone()].copy_from_slice(&value[run]);
                });
            }
            Place::Memory(address) => {
                let address = address.resolve(machine);
                for_each_run(selected, self.element, bytes, |run| {
                    machine.store(address.wrapping_add(run.start as u64), &value[run]);
                });
            }
            Place::Mask(number) => machine.masks[number] = low() & selected,
            Place::General(number) => machine.general[number] = low() & ALL >> (64 - 8 * bytes),
            Place::Broadcast(_) | Place::Absent => unreachable!("not a target"),
        }
    }
}

impl Operand {
    fn of(instruction: &Instruction, index: u32) -> Option<Self> {
        if instruction.op_kind(index) == OpKind::Memory {
            let place = if instruction.is_broadcast() { Place::Broadcast } else { Place::Memory };
            let bytes = instruction.memory_size().size();
            return Some(Self { place: place(Address::of(instruction)?), bytes });
        }
        let register = instruction.op_register(index);
        let place = match register {
            _ if register.is_vector_register() => Place::Vector,
            _ if register.is_k() => Place::Mask,
            _ if register.is_gpr() => Place::General,
            _ => return None,
        };
        Some(Self { place: place(register.number()), bytes: register.size() })
    }

    /// The value of an operand that can only be a vector register.
    #[inline(always)]
    pub fn register<'a>(&self, machine: &'a Machine) -> &'a Vector {
        let Place::Vector(number) = self.place else { unreachable!("not a vector register") };
        &machine.vectors[number]
    }

    fn fetch(&self, machine: &Machine, selected: u64, element: usize) -> Vector {
        let word = |word: u64| bytemuck::cast([word, 0, 0, 0, 0, 0, 0, 0]);
        let mut value = [0; 16];
        match self.place {
            Place::Vector(number) => return machine.vectors[number],
            Place::Mask(number) => return word(machine.masks[number]),
            Place::General(number) => return word(machine.general[number]),
            Place::Memory(address) => {
                let (address, bytes) = (address.resolve(machine), bytes_of_mut(&mut value));
                for_each_run(selected, element, self.bytes, |run| {
                    machine.load(address.wrapping_add(run.start as u64), &mut bytes[run]);
                });
            }
            Place::Broadcast(address) if selected != 0 => {
                return bytemuck::cast([machine.value::<u64>(address.resolve(machine)); 8]);
            }
            Place::Broadcast(_) | Place::Absent => {}
        }
        value
    }
}

/// Visits the byte range of each run of selected elements within the first `bytes`.
#[inline(always)]
fn for_each_run(
    mut selected: u64,
    element: usize,
    bytes: usize,
    mut visit: impl FnMut(std::ops::Range<usize>),
) {
    while (selected.trailing_zeros() as usize) * element < bytes {
        let start = selected.trailing_zeros();
        let end = start + (selected >> start).trailing_ones();
        visit(start as usize * element..bytes.min(end as usize * element));
        selected &= ALL.unbounded_shl(end);
    }
}
