//! AMX's instructions on the eight matrix registers, with the faults that Intel's manual lists.

use iced_x86::{Instruction, Mnemonic};

use super::Effect;
use super::float::{self, flushed_product};
use super::machine::{Address, Vector};

const MOST_ROWS: usize = 16;
const ROW_BYTES: usize = 64;

/// All registers, once they are configured.
pub type Matrices = Option<Box<[Matrix; 8]>>;

#[derive(Clone, Copy, Default)]
pub struct Matrix {
    rows: usize,
    row_bytes: usize,
    data: [Vector; MOST_ROWS],
}

pub fn effect(instruction: &Instruction) -> Option<Effect> {
    use Mnemonic::*;
    let number = |operand: u32| instruction.op_register(operand).number();
    Some(match instruction.mnemonic() {
        Ldtilecfg => {
            let address = Address::of(instruction)?;
            Box::new(move |machine| {
                machine.matrices = configured(machine.value(address.resolve(machine)));
            })
        }
        Tilerelease => Box::new(|machine| machine.matrices = None),
        Tilezero => {
            let register = number(0);
            Box::new(move |machine| {
                valid(&mut machine.matrices, register).data = Default::default();
            })
        }
        Tileloadd => {
            let (register, address) = (number(0), Address::of(instruction)?);
            Box::new(move |machine| {
                let mut matrix = *valid(&mut machine.matrices, register);
                matrix.data = Default::default();
                for (row, words) in (0..).zip(&mut matrix.data[..matrix.rows]) {
                    let bytes = &mut bytemuck::bytes_of_mut(words)[..matrix.row_bytes];
                    machine.load(address.of_row(machine, row), bytes);
                }
                *valid(&mut machine.matrices, register) = matrix;
            })
        }
        Tilestored => {
            let (register, address) = (number(1), Address::of(instruction)?);
            Box::new(move |machine| {
                let matrix = *valid(&mut machine.matrices, register);
                for (row, words) in (0..).zip(&matrix.data[..matrix.rows]) {
                    let bytes = &bytemuck::bytes_of(words)[..matrix.row_bytes];
                    machine.store(address.of_row(machine, row), bytes);
                }
            })
        }
        Tdpbf16ps => product([0, 1, 2].map(number), bf16_row)?,
        Tdpbssd => product([0, 1, 2].map(number), byte_row::<true, true>)?,
        Tdpbusd => product([0, 1, 2].map(number), byte_row::<false, true>)?,
        Tdpbuud => product([0, 1, 2].map(number), byte_row::<false, false>)?,
        _ => return None,
    })
}

fn configured(bytes: [u8; 64]) -> Matrices {
    assert_eq!(bytes[..2], [1, 0], "the palette is not 1, or the first row is not 0");
    let reserved = [&bytes[2..16], &bytes[32..48], &bytes[56..]];
    assert!(reserved.concat().iter().all(|&byte| byte == 0), "a reserved byte is set");
    Some(Box::new(std::array::from_fn(|register| {
        let row_bytes = u16::from_le_bytes([0, 1].map(|at| bytes[16 + 2 * register + at])).into();
        let rows = bytes[48 + register].into();
        let is_valid = rows <= MOST_ROWS && row_bytes <= ROW_BYTES;
        assert!(is_valid && (rows == 0) == (row_bytes == 0), "{rows} rows of {row_bytes} bytes");
        Matrix { rows, row_bytes, ..Matrix::default() }
    })))
}

fn valid(matrices: &mut Matrices, register: usize) -> &mut Matrix {
    let matrix = &mut matrices.as_mut().expect("the matrices are not configured")[register];
    assert!(matrix.rows > 0 && matrix.row_bytes.is_multiple_of(4), "tmm{register} is not valid");
    matrix
}

/// `row` adds to a row of sums the product of some words and as many rows.
fn product(registers: [usize; 3], row: fn(&mut [u32], &[u32], &[Vector])) -> Option<Effect> {
    let [sums, left, right] = registers;
    (sums != left && sums != right && left != right).then_some(Box::new(move |machine| {
        let [left, right] = [left, right].map(|it| *valid(&mut machine.matrices, it));
        let sums = valid(&mut machine.matrices, sums);
        let shapes = [sums.rows, sums.row_bytes, left.row_bytes];
        assert_eq!(shapes, [left.rows, right.row_bytes, 4 * right.rows], "the shapes disagree");
        for (own, words) in sums.data[..sums.rows].iter_mut().zip(&left.data) {
            row(&mut own[..right.row_bytes / 4], &words[..right.rows], &right.data);
        }
    }))
}

fn byte_row<const LEFT_SIGNED: bool, const RIGHT_SIGNED: bool>(
    sums: &mut [u32],
    left: &[u32],
    right: &[Vector],
) {
    let value = |word: u32, at: u32, is_signed: bool| {
        let byte = (word >> (8 * at)) as u8;
        if is_signed { byte.cast_signed().into() } else { i32::from(byte) }
    };
    for (&a, words) in left.iter().zip(right) {
        for (sum, &b) in sums.iter_mut().zip(words) {
            let term = |at| value(a, at, LEFT_SIGNED) * value(b, at, RIGHT_SIGNED);
            *sum = sum.wrapping_add_signed(term(0) + term(1) + term(2) + term(3));
        }
    }
}

/// The lower and the upper halves are added up apart, then together, and then to the sum.
fn bf16_row(sums: &mut [u32], left: &[u32], right: &[Vector]) {
    let add = |a: u32, b: u32| flushed_product(a, b, float::ONE);
    for (column, sum) in sums.iter_mut().enumerate() {
        let (mut lower, mut upper) = (0, 0);
        for (&a, words) in left.iter().zip(right) {
            lower = flushed_product(lower, a << 16, words[column] << 16);
            upper = flushed_product(upper, a & !0xffff, words[column] & !0xffff);
        }
        *sum = add(*sum, add(lower, upper));
    }
}
