//! Loads and stores parts of vectors, and widens and narrows their elements. There are no masks, so
//! a part is moved in pieces whose sizes are powers of two.

use super::addresses::Access;
use super::code::{Instructions, emit};
use super::table::Op::{self, *};
use crate::backend::format::Format;
use crate::backend::registers::Memory;

/// The instructions for 1, 2, 4, 8 and 16 bytes at the start of a register. A load zeroes the rest.
const LOADS: [Access; 5] =
    [[LdrB, LdurB], [LdrH, LdurH], [LdrS, LdurS], [LdrD, LdurD], [LdrQ, LdurQ]];
const STORES: [Access; 5] =
    [[StrB, SturB], [StrH, SturH], [StrS, SturS], [StrD, SturD], [StrQ, SturQ]];
/// Those for 1, 2 and 4 bytes anywhere in it.
const LANE_LOADS: [Op; 3] = [Ld1B, Ld1H, Ld1S];
const LANE_STORES: [Op; 3] = [St1B, St1H, St1S];

impl Instructions {
    /// Loads this many bytes to the start of a register, and zeroes the rest.
    pub fn load(&mut self, to: u8, from: Memory, bytes: i64) {
        self.move_bytes(LOADS, LANE_LOADS, to, from, bytes);
    }

    /// Loads one of many neighbouring vectors, for which it pays to set an anchor close by.
    pub fn load_neighbour(&mut self, to: u8, from: Memory) {
        self.access([LdurQ; 2], Some(to), from);
    }

    pub fn store(&mut self, to: Memory, from: u8, bytes: i64) {
        self.move_bytes(STORES, LANE_STORES, from, to, bytes);
    }

    fn move_bytes(
        &mut self,
        start: [Access; 5],
        lane: [Op; 3],
        vector: u8,
        at: Memory,
        bytes: i64,
    ) {
        self.access(start[bytes.ilog2() as usize], Some(vector), at);
        let mut done = 1 << bytes.ilog2();
        while let Some(size) = (bytes - done).checked_ilog2() {
            let address = self.address(at.plus(done));
            emit!(self, lane[size as usize], vector, done >> size, address);
            done += 1 << size;
        }
    }

    /// Loads elements of this size side by side, and zeroes the rest.
    pub fn gather(&mut self, to: u8, elements: &[Memory], bytes: i64) {
        self.load(to, elements[0], bytes);
        for (index, &element) in (0..).zip(elements).skip(1) {
            let address = self.address(element);
            emit!(self, LANE_LOADS[bytes.ilog2() as usize], to, index, address);
        }
    }

    /// Fills a register with copies of what a replicating load reads.
    pub fn repeat(&mut self, load: Op, to: u8, from: Memory) {
        let address = self.address(from);
        emit!(self, load, to, address);
    }

    /// Applies each of these instructions to a register.
    pub fn convert(&mut self, x: u8, steps: &[Op]) {
        steps.iter().for_each(|&op| emit!(self, op, x, x));
    }
}

/// The steps from elements at the start of a register to one in each lane. A byte is an i16 after
/// the first.
pub fn widening(format: Format) -> &'static [Op] {
    match format {
        Format::U8 => &[UxtlB, SxtlH],
        Format::I8 => &[SxtlB, SxtlH],
        Format::I16 => &[SxtlH],
        Format::BF16 => &[ShllH],
        Format::F16 => &[Fcvtl],
        Format::F32 | Format::I32 | Format::LoneI16 => &[],
    }
}

/// The steps back. A `bf16` is already rounded, in the lower half of its lane. The upper half of a
/// [`Format::LoneI16`] may stay, since no product reads it.
pub fn narrowing(format: Format) -> &'static [Op] {
    match format {
        Format::U8 | Format::I8 => &[XtnH, XtnB],
        Format::I16 | Format::BF16 => &[XtnH],
        Format::F16 => &[Fcvtn],
        Format::F32 | Format::I32 | Format::LoneI16 => &[],
    }
}
