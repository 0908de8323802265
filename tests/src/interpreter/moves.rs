//! Vector loads, stores and broadcasts, and moves of masks.

use iced_x86::Mnemonic;

use super::Effect;
use super::machine::Vector;
use super::operands::{ALL, Operand, Operands, Place};

pub fn effect(mnemonic: Mnemonic, operands: Operands) -> Option<Effect> {
    use Mnemonic::*;
    Some(match mnemonic {
        Vmovups | Vmovdqu | Vmovdqu32 => copy(operands),
        Vmovdqu8 => copy(operands.with_element(1)),
        Vmovdqu16 => copy(operands.with_element(2)),
        Vmovdqu64 => copy(operands.with_element(8)),
        Vmovaps | Vmovdqa | Vmovdqa32 | Vmovntps => aligned_copy(operands),
        Vmovss => scalar(operands, 1),
        Vmovsd => scalar(operands.with_element(8), 2),
        Vmovlps if matches!(operands.target.place, Place::Memory(_)) => copy(operands),
        Vmovd | Kmovd => low_bits(operands, 32),
        Vmovq | Kmovq => low_bits(operands, 64),
        Kmovb => low_bits(operands, 8),
        Kmovw => low_bits(operands, 16),
        Vmaskmovps | Vpmaskmovd => sign_masked_copy(operands),
        Vpbroadcastb => broadcast::<1>(operands.with_element(1)),
        Vpbroadcastw => broadcast::<2>(operands.with_element(2)),
        Vbroadcastss | Vpbroadcastd => broadcast::<4>(operands),
        Vbroadcastsd | Vpbroadcastq => broadcast::<8>(operands.with_element(8)),
        Vbroadcastf128 | Vbroadcasti128 | Vbroadcastf32x4 => broadcast::<16>(operands),
        Vzeroupper => {
            Box::new(|machine| machine.vectors[..16].iter_mut().for_each(|at| at[4..].fill(0)))
        }
        _ => return None,
    })
}

fn copy(operands: Operands) -> Effect {
    Box::new(move |machine| {
        let value = operands.read(machine, &operands.last, operands.selected(machine));
        operands.write(machine, &value);
    })
}

fn aligned_copy(operands: Operands) -> Effect {
    let copy = copy(operands);
    let ((Place::Memory(address), _) | (_, Place::Memory(address))) =
        (operands.target.place, operands.last.place)
    else {
        return copy;
    };
    Box::new(move |machine| {
        let misalignment = address.resolve(machine) & (operands.target.bytes as u64 - 1);
        assert!(misalignment == 0, "an aligned move is {misalignment} bytes off");
        copy(machine);
    })
}

/// Moves one element. A register takes the rest of its 16 bytes from `first`, or zeros in a load.
fn scalar(operands: Operands, lanes: usize) -> Effect {
    Box::new(move |machine| {
        let selected = operands.selected(machine) & 1;
        let mut value = operands.read(machine, &operands.first, 0);
        value[..lanes].copy_from_slice(&operands.read(machine, &operands.last, selected)[..lanes]);
        operands.write_selected(machine, &value, selected | !1);
    })
}

/// Moves up to 64 bits between any two kinds of place, and extends them with zeros.
fn low_bits(operands: Operands, bits: usize) -> Effect {
    Box::new(move |machine| {
        let mut value: Vector = operands.read(machine, &operands.last, ALL);
        bytemuck::bytes_of_mut(&mut value)[bits / 8..].fill(0);
        operands.write(machine, &value);
    })
}

/// The sign bits of `first` select the lanes. A load zeroes the others.
fn sign_masked_copy(operands: Operands) -> Effect {
    Box::new(move |machine| {
        let signs = operands.read(machine, &operands.first, ALL);
        let selected = (0..operands.lanes()).map(|lane| u64::from(signs[lane] >> 31) << lane).sum();
        let value = operands.read(machine, &operands.last, selected);
        let stores = matches!(operands.target, Operand { place: Place::Memory(_), .. });
        operands.write_selected(machine, &value, if stores { selected } else { ALL });
    })
}

/// Repeats the first `BYTES` bytes. Memory is touched unless the mask is empty.
fn broadcast<const BYTES: usize>(operands: Operands) -> Effect {
    Box::new(move |machine| {
        let touched = if operands.selected(machine) == 0 { 0 } else { ALL };
        let mut value = operands.read(machine, &operands.last, touched);
        let parts = bytemuck::bytes_of_mut(&mut value).as_chunks_mut::<BYTES>().0;
        parts.fill(parts[0]);
        operands.write(machine, &value);
    })
}
