//! Vector instructions that move lanes. None of them suppresses faults under a mask.

use iced_x86::Mnemonic;

use super::Effect;
use super::machine::Vector;
use super::operands::{ALL, Operands};

/// The values of the sources.
struct Sources {
    first: Vector,
    last: Vector,
}

impl Sources {
    fn either(&self, choice: usize) -> &Vector {
        if choice & 1 == 0 { &self.first } else { &self.last }
    }
}

pub fn effect(mnemonic: Mnemonic, operands: Operands) -> Option<Effect> {
    use Mnemonic::*;
    let (lanes, control) = (operands.lanes(), operands.immediate.unwrap_or(0));
    let operands = match mnemonic {
        Vunpcklpd | Vunpckhpd | Vpunpcklqdq | Vpunpckhqdq | Vpermpd | Vpermq | Vinsertf64x4
        | Vextractf64x4 => operands.with_element(8),
        _ => operands,
    };
    // The two bits of the immediate that steer one of four positions.
    let field = move |position: usize| control >> (2 * (position % 4)) & 3;
    Some(match mnemonic {
        Vunpcklps | Vpunpckldq => gather(operands, |from, lane| interleave(from, lane, 1, 0)),
        Vunpckhps | Vpunpckhdq => gather(operands, |from, lane| interleave(from, lane, 1, 2)),
        Vunpcklpd | Vpunpcklqdq | Vmovlhps => {
            gather(operands, |from, lane| interleave(from, lane, 2, 0))
        }
        Vunpckhpd | Vpunpckhqdq => gather(operands, |from, lane| interleave(from, lane, 2, 2)),
        Vmovhlps => gather(operands, |from, lane| from.either(!lane >> 1)[lane | 2]),
        Vmovsldup => gather(operands, |from, lane| from.last[lane & !1]),
        Vmovshdup => gather(operands, |from, lane| from.last[lane | 1]),
        Vshufps => {
            gather(operands, move |from, lane| from.either(lane / 2)[lane & !3 | field(lane)])
        }
        Vpshufd | Vpermilps if operands.immediate.is_some() => {
            gather(operands, move |from, lane| from.last[lane & !3 | field(lane)])
        }
        Vpermilps => {
            gather(operands, |from, lane| from.first[lane & !3 | from.last[lane] as usize & 3])
        }
        Vblendps | Vpblendd => {
            gather(operands, move |from, lane| from.either(control >> lane)[lane])
        }
        Vinsertps => {
            let source = if operands.last.bytes == 4 { 0 } else { field(3) };
            gather(operands, move |from, lane| match lane {
                _ if control >> lane & 1 != 0 => 0,
                _ if lane == field(2) => from.last[source],
                _ => from.first[lane],
            })
        }
        Vextractps | Vpextrd => {
            gather(operands, move |from, lane| if lane == 0 { from.last[field(0)] } else { 0 })
        }
        Vpermps | Vpermd => {
            gather(operands, move |from, lane| from.last[from.first[lane] as usize % lanes])
        }
        Vpermt2d => Box::new(move |machine| {
            let read = |operand| operands.read(machine, operand, ALL);
            let (tables, indices) =
                ([&operands.target, &operands.last].map(read), read(&operands.first));
            let entry = |index: u32| tables[index as usize / lanes % 2][index as usize % lanes];
            operands.write(machine, &indices.map(entry));
        }),
        Vpermpd | Vpermq if operands.immediate.is_some() => {
            gather(operands, move |from, lane| from.last[lane & !6 | (2 * field(lane / 2))])
        }
        Vperm2f128 | Vperm2i128 => gather(operands, move |from, lane| {
            let half = control >> (lane & 4);
            if half & 8 != 0 { 0 } else { from.either(half >> 1)[4 * (half & 1) + lane % 4] }
        }),
        Vinsertf128 | Vinserti128 | Vinsertf32x4 | Vinsertf32x8 | Vinsertf64x4 => {
            let part = operands.last.bytes / 4;
            gather(operands, move |from, lane| match lane / part == control % (lanes / part) {
                true => from.last[lane % part],
                false => from.first[lane],
            })
        }
        Vextractf128 | Vextracti128 | Vextractf32x4 | Vextractf32x8 | Vextractf64x4 => {
            let start = control * lanes % (operands.last.bytes / 4);
            gather(operands, move |from, lane| from.last[start + lane])
        }
        _ => return None,
    })
}

fn gather(
    operands: Operands,
    lane_of: impl Fn(&Sources, usize) -> u32 + Send + Sync + 'static,
) -> Effect {
    Box::new(move |machine| {
        let read = |operand| operands.read(machine, operand, ALL);
        let sources = Sources { first: read(&operands.first), last: read(&operands.last) };
        let mut result = [0; 16];
        for (lane, value) in result[..operands.lanes()].iter_mut().enumerate() {
            *value = lane_of(&sources, lane);
        }
        operands.write(machine, &result);
    })
}

/// Within each four lanes, takes runs of `width` from the two sources in turn, from lane `start`.
fn interleave(from: &Sources, lane: usize, width: usize, start: usize) -> u32 {
    let (run, within) = (lane % 4 / width, lane % width);
    from.either(run)[(lane & !3) + start + run / 2 + within]
}
