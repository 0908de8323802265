//! Constants and sums in general registers, and the loads and stores that need them.
//!
//! An instruction holds only a short offset. Memory beyond it is reached from an *anchor*, a
//! register that is set to an address nearby and serves until its pointer moves.

use super::code::{ANCHORS, Instructions, SPARE, STACK, ZERO, emit};
use super::table::Op;
use crate::backend::registers::{Memory, Term};

const PAGE: i64 = 1 << 12;

/// A load, a store or a prefetch: with a scaled offset, and with a short one of any sign. The
/// second is preferred, since Neoverse N1 needs no integer pipe for it.
pub type Access = [Op; 2];

pub fn frame(offset: i64) -> Memory {
    Memory { base: STACK, offset, stretch: None }
}

pub fn variable(variable: usize) -> Memory {
    frame(variable as i64 * 8)
}

impl Instructions {
    pub fn set_constant(&mut self, to: u8, value: i64) {
        let quarters = [0, 16, 32, 48].map(|shift| (value >> shift & 0xffff, shift));
        let (op, filler) = if value < 0 { (Op::Movn, 0xffff) } else { (Op::Movz, 0) };
        let mut needed = quarters.into_iter().filter(|(bits, _)| *bits != filler);
        let (bits, shift) = needed.next().unwrap_or(quarters[0]);
        emit!(self, op, to, bits ^ filler, shift);
        needed.for_each(|(bits, shift)| emit!(self, Op::Movk, to, bits, shift));
    }

    /// `to = from + offset`. It may change [`SPARE`].
    pub fn add_constant(&mut self, to: u8, mut from: u8, offset: i64) {
        if offset.unsigned_abs() >= 1 << 24 {
            self.set_constant(SPARE, offset);
            return emit!(self, Op::Add, to, from, SPARE, 0);
        }
        let (pages, bytes) = (offset.abs() / PAGE, offset.abs() % PAGE);
        if pages > 0 {
            emit!(self, if offset < 0 { Op::SubPages } else { Op::AddPages }, to, from, pages);
            from = to;
        }
        if bytes > 0 || from != to {
            emit!(self, if offset < 0 { Op::SubImm } else { Op::AddImm }, to, from, bytes);
        }
    }

    pub fn load_variable(&mut self, to: u8, index: usize) {
        emit!(self, Op::LdrX, to, STACK, variable(index).offset);
    }

    pub fn store_variable(&mut self, index: usize, from: u8) {
        emit!(self, Op::StrX, from, STACK, variable(index).offset);
        self.anchors.retain(|(_, at)| at.stretch.is_none_or(|term| term.variable != index));
    }

    /// `to = from + term`, where `from` may be [`ZERO`]. The variable is loaded into `held`, which
    /// is not `from`. It may change [`SPARE`].
    pub fn add_term(&mut self, to: u8, from: u8, Term { factor, variable }: Term, held: u8) {
        self.load_variable(held, variable);
        if (held, from, factor) == (to, ZERO, 1) {
            return;
        }
        if factor.unsigned_abs().is_power_of_two() {
            let op = if factor < 0 { Op::Sub } else { Op::Add };
            return emit!(self, op, to, from, held, factor.trailing_zeros());
        }
        self.set_constant(SPARE, factor);
        emit!(self, Op::Madd, to, held, SPARE, from);
    }

    /// Emits an access, whose operands before the address are `first`.
    pub fn access(&mut self, forms: Access, first: Option<u8>, memory: Memory) {
        let form = |offset: i64| forms.into_iter().rfind(|op| op.reaches(offset));
        let (base, offset) = self.reach(memory, |offset| form(offset).is_some());
        let op = form(offset).expect("the offset is within reach");
        match first {
            Some(first) => emit!(self, op, first, base, offset),
            None => emit!(self, op, base, offset),
        }
    }

    /// A register that holds the very address, for the next instruction.
    pub fn address(&mut self, memory: Memory) -> u8 {
        self.reach(memory, |offset| offset == 0).0
    }

    /// A register and an offset that `fits`, as zero does.
    fn reach(&mut self, memory: Memory, fits: impl Fn(i64) -> bool) -> (u8, i64) {
        let Memory { base, offset, stretch } = memory;
        if stretch.is_none() && fits(offset) {
            return (base, offset);
        }
        let distance = |at: &Memory| {
            ((at.base, at.stretch) == (base, stretch)).then(|| offset.wrapping_sub(at.offset))
        };
        if let Some(index) = self.anchors.iter().position(|it| distance(&it.1).is_some_and(&fits)) {
            let (anchor, at) = self.anchors.remove(index);
            self.anchors.push((anchor, at));
            return (anchor, offset.wrapping_sub(at.offset));
        }
        let others = self.anchors.iter().filter_map(|(anchor, at)| Some((*anchor, distance(at)?)));
        let starts = stretch.is_none().then_some((base, offset)).into_iter().chain(others);
        let is_long = |step: i64| step.unsigned_abs() >= PAGE as u64 && !fits(step & (PAGE - 1));
        let start = starts.min_by_key(|&(_, step)| (step.unsigned_abs() >> 24 > 0, is_long(step)));
        let mut unused = ANCHORS.filter(|anchor| self.anchors.iter().all(|it| it.0 != *anchor));
        let anchor = unused.next().unwrap_or_else(|| self.anchors[0].0);
        let (from, step) = start.unwrap_or_else(|| {
            self.add_term(anchor, base, stretch.expect("no other start is missing"), anchor);
            (anchor, offset)
        });
        let rest = [step, step & (PAGE - 1)].into_iter().find(|&rest| fits(rest)).unwrap_or(0);
        self.add_constant(anchor, from, step.wrapping_sub(rest));
        self.anchors.push((anchor, memory.plus(-rest)));
        (anchor, rest)
    }
}
