//! Where an operand lies in the 32 bits of an instruction.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub role: Role,
    /// The position and the width of each run of bits, the least significant run first.
    runs: &'static [(u32, u32)],
    /// The operand is `origin` plus this times the number in the bits.
    scale: i64,
    origin: i64,
    is_signed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A general register, where 31 is `sp` if `is_stack`, and else `xzr`.
    General {
        is_written: bool,
        is_stack: bool,
    },
    Vector {
        is_written: bool,
    },
    Number,
    /// The bytes from the instruction to a label.
    Distance,
}

impl Field {
    pub const fn new(role: Role, runs: &'static [(u32, u32)]) -> Field {
        Field { role, runs, scale: 1, origin: 0, is_signed: false }
    }

    pub const fn times(self, scale: i64) -> Field {
        Field { scale, ..self }
    }

    pub const fn from(self, origin: i64) -> Field {
        Field { origin, ..self }
    }

    pub const fn signed(self) -> Field {
        Field { is_signed: true, ..self }
    }

    fn width(self) -> u32 {
        self.runs.iter().map(|(_, width)| width).sum()
    }

    /// The bits that it takes.
    pub fn mask(self) -> u32 {
        self.spread(-1)
    }

    pub fn holds(self, operand: i64) -> bool {
        let (count, operand) = (1 << self.width(), operand.wrapping_sub(self.origin));
        let least = if self.is_signed { -count / 2 } else { 0 };
        operand % self.scale == 0 && (least..least + count).contains(&(operand / self.scale))
    }

    pub fn encode(self, operand: i64) -> u32 {
        assert!(self.holds(operand), "{operand} does not fit {self:?}");
        self.spread((operand - self.origin) / self.scale)
    }

    pub fn decode(self, word: u32) -> i64 {
        let gather = |number: i64, &(at, width): &(u32, u32)| {
            number << width | i64::from(word >> at) & ((1 << width) - 1)
        };
        let number = self.runs.iter().rev().fold(0, gather);
        let spare = if self.is_signed { 64 - self.width() } else { 0 };
        self.origin + (number << spare >> spare) * self.scale
    }

    fn spread(self, mut number: i64) -> u32 {
        let mut bits = 0;
        for &(at, width) in self.runs {
            bits |= (number as u32 & ((1 << width) - 1)) << at;
            number >>= width;
        }
        bits
    }
}
