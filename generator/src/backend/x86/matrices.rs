//! Tiles whose sums lie in AMX's matrix registers.
//!
//! | Registers | Hold | Rows | Words in a row |
//! |---|---|---|---|
//! | 0 to 3 | the sums of each half of the rows, and of each vector | those of the half | 16 |
//! | 4, 5 | the inputs of each half | the same | the depth |
//! | 6, 7 | the weights of each vector | the depth | 16 |
//!
//! Setting those shapes clears the registers, so they hold for a whole reduction. A factor of another
//! shape is first copied to the frame, and filled up with zeros.

use std::ops::Range;

use iced_x86::Code::*;

use super::body::X86;
use super::code::{MATRIX_BYTES, RDX, frame};
use super::encode::Encoded::{self, I8, I32, Target, Tmm};
use crate::backend::format::{Dot, Format};
use crate::backend::frame::BYTES;
use crate::backend::interface::Vectors;
use crate::backend::operations::VectorOp;
use crate::backend::product::{BlockProduct, SumGrid, SumRows, Sums};
use crate::backend::registers::{Memory, Vector};
use crate::int::ceil_div;

const INPUTS: u8 = 4;
const WEIGHTS: u8 = 6;
const MOST_ROWS: i64 = 16;
const ROW_BYTES: i64 = 64;
const REGISTER_BYTES: i64 = MOST_ROWS * ROW_BYTES;
const PALETTE: u8 = 1;
/// Where a configuration has the bytes in a row of each register, and its rows.
const WIDTHS_AT: usize = 16;
const HEIGHTS_AT: usize = 48;

/// After the usual frame comes room for each register, and then a word that names the configuration
/// in force, or is zero.
const CONFIGURED_AT: i64 = BYTES + 8 * REGISTER_BYTES;
const _: () = assert!(CONFIGURED_AT + 8 <= BYTES + MATRIX_BYTES);

/// Evenly spaced rows in memory.
#[derive(Clone, Copy)]
struct Matrix {
    first: Memory,
    stride: i64,
}

impl Matrix {
    fn room_of(register: u8) -> Matrix {
        Matrix { first: frame(BYTES + i64::from(register) * REGISTER_BYTES), stride: ROW_BYTES }
    }

    fn row(self, row: i64) -> Memory {
        self.first.plus(self.stride.wrapping_mul(row))
    }
}

/// The rows of each half, after its index.
fn halves(grid: SumGrid) -> impl Iterator<Item = (u8, Range<i64>)> + Clone {
    let first = if grid.rows > MOST_ROWS { ceil_div(grid.rows, 2) } else { grid.rows };
    (0..).zip([0..first, first..grid.rows]).filter(|(_, rows)| !rows.is_empty())
}

/// Each half and vector.
fn quarters(grid: SumGrid) -> impl Iterator<Item = (u8, u8)> {
    halves(grid).flat_map(move |(half, _)| (0..grid.vectors as u8).map(move |it| (half, it)))
}

/// The words in a row of inputs. A block of split floats takes one half of its steps at a time.
fn words(grid: SumGrid) -> i64 {
    let depth = grid.matrix_depth.expect("the sums lie in matrices");
    if grid.dot == Dot::SplitFloat { depth / 2 } else { depth }
}

fn sums_register(half: u8, vector: u8) -> u8 {
    2 * half + vector
}

impl X86 {
    pub fn enter_matrices(&mut self) {
        let configured = self.code.address(frame(CONFIGURED_AT));
        self.code.encode(Mov_rm64_imm32, &[configured, I32(0)]);
    }

    /// Registers that are in use cost each switch of threads 8 KiB, and keep the core from sleeping.
    pub fn release_matrices(&mut self) {
        let (configured, done) = (self.code.address(frame(CONFIGURED_AT)), self.code.label());
        self.code.encode(Cmp_rm64_imm8, &[configured, I8(0)]);
        self.code.encode(Je_rel32_64, &[Target(done)]);
        self.code.encode(VEX_Tilerelease, &[]);
        self.code.place(done);
    }

    pub fn start_matrix_sums(&mut self, grid: SumGrid, first: Option<&[Memory]>) -> Sums {
        self.configure(grid);
        for (half, vector) in quarters(grid) {
            let register = sums_register(half, vector);
            match first.map(|first| first[usize::from(vector)]) {
                Some(first) => self.load_matrix(register, Matrix { first, stride: 0 }),
                None => self.code.encode(VEX_Tilezero_tmm, &[Tmm(register)]),
            }
        }
        Sums { grid, registers: Vec::new(), taken: 0 }
    }

    /// It is slow, so it is skipped if the last tile had the same rows and depth.
    fn configure(&mut self, grid: SumGrid) {
        let depth = words(grid);
        let mut bytes = [0; 64];
        bytes[0] = PALETTE;
        let mut set = |register: u8, rows: i64, row_bytes: i64| {
            bytes[WIDTHS_AT + 2 * usize::from(register)] = row_bytes as u8;
            bytes[HEIGHTS_AT + usize::from(register)] = rows as u8;
        };
        for (half, rows) in halves(grid) {
            set(INPUTS + half, rows.end - rows.start, depth * 4);
            for vector in 0..2 {
                set(sums_register(half, vector), rows.end - rows.start, ROW_BYTES);
                set(WEIGHTS + vector, depth, ROW_BYTES);
            }
        }
        let words = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        let (table, name) = (self.constant(words.collect()), I32((grid.rows << 8 | depth) as i32));
        let (configured, done) = (self.code.address(frame(CONFIGURED_AT)), self.code.label());
        self.code.encode(Cmp_rm64_imm32, &[configured, name]);
        self.code.encode(Je_rel32_64, &[Target(done)]);
        self.code.encode(Mov_rm64_imm32, &[configured, name]);
        let table = self.code.address(table);
        self.code.encode(VEX_Ldtilecfg_m512, &[table]);
        self.code.place(done);
    }

    pub fn multiply_matrices(&mut self, grid: SumGrid, block: &BlockProduct) {
        if grid.dot != Dot::SplitFloat {
            return self.load_and_multiply(grid, block, [true; 2]);
        }
        let depth = words(grid);
        assert!(block.depth == 2 * depth, "a block of split floats is whole");
        let heads = BlockProduct { depth, ..block.clone() };
        let inputs = block.input(0, depth);
        let weights = block.weights.plus(depth * block.weight_stride);
        self.load_and_multiply(grid, &BlockProduct { inputs, ..heads.clone() }, [true; 2]);
        self.load_and_multiply(grid, &heads, [true, false]);
        self.load_and_multiply(grid, &BlockProduct { weights, ..heads }, [false, true]);
    }

    /// The inputs, or the weights, are still in their registers unless they are new.
    fn load_and_multiply(&mut self, grid: SumGrid, block: &BlockProduct, are_new: [bool; 2]) {
        let depth = words(grid);
        assert!(block.rows == (0..grid.rows) && block.depth <= depth, "a matrix has one shape");
        let inputs = halves(grid).map(|(half, rows)| self.inputs(block, depth, half, rows));
        let inputs = Vec::from_iter(inputs);
        let weights = (0..grid.vectors as u8).map(|vector| self.weights(block, depth, vector));
        let weights = Vec::from_iter(weights);
        for (half, vector) in quarters(grid) {
            if vector == 0 && are_new[0] {
                self.load_matrix(INPUTS + half, inputs[usize::from(half)]);
            }
            if half == 0 && are_new[1] {
                self.load_matrix(WEIGHTS + vector, weights[usize::from(vector)]);
            }
            self.add_product(grid.dot, half, vector);
        }
    }

    pub fn multiply_matrices_idly(&mut self, grid: SumGrid) {
        quarters(grid).for_each(|(half, vector)| self.add_product(grid.dot, half, vector));
    }

    fn add_product(&mut self, dot: Dot, half: u8, vector: u8) {
        let opcode = match dot {
            Dot::SplitFloat | Dot::Bf16Pair => VEX_Tdpbf16ps_tmm_tmm_tmm,
            Dot::ByteQuad => VEX_Tdpbusd_tmm_tmm_tmm,
            Dot::SignedQuad => VEX_Tdpbssd_tmm_tmm_tmm,
            Dot::UnsignedQuad => VEX_Tdpbuud_tmm_tmm_tmm,
            Dot::Float | Dot::Integer | Dot::IntegerPair => unreachable!("AMX lacks {dot:?}"),
        };
        let registers = [sums_register(half, vector), INPUTS + half, WEIGHTS + vector];
        self.code.encode(opcode, &registers.map(Tmm));
    }

    /// Those of some rows, with `depth` neighbouring words in each.
    fn inputs(&mut self, block: &BlockProduct, depth: i64, half: u8, rows: Range<i64>) -> Matrix {
        let are_neighbours = block.input_stride == 4 || block.depth == 1;
        if are_neighbours && block.depth == depth && !block.ends_in_half {
            return Matrix { first: block.input(rows.start, 0), stride: block.row_stride };
        }
        let kept = block.ends_in_half.then(|| {
            let bits = |step: i64| if step + 1 == block.depth { 0xffff } else { u32::MAX };
            self.constant((0..self.lanes()).map(bits).collect())
        });
        let (copy, mut row) = (Matrix::room_of(INPUTS + half), rows.start);
        while row < rows.end {
            let steps = Vec::from_iter((0..block.depth).map(|step| block.input(row, step)));
            let vectors = if are_neighbours {
                vec![self.load_words(steps[0], block.depth)]
            } else if block.row_stride == 4 && row + 4 <= rows.end {
                self.load_transposed(&steps, Format::F32).into()
            } else {
                vec![self.gather_words(&steps)]
            };
            for vector in vectors {
                kept.inspect(|&kept| self.update(VectorOp::And, &vector, kept));
                self.store_row(copy, row - rows.start, &vector);
                row += 1;
            }
        }
        copy
    }

    /// Those of one vector, for `depth` steps.
    fn weights(&mut self, block: &BlockProduct, depth: i64, vector: u8) -> Matrix {
        let first = i64::from(vector) * self.lanes();
        let own = Matrix { first: block.weights.plus(first * 4), stride: block.weight_stride };
        let lanes = self.lanes().min(block.outputs - first);
        if block.depth == depth && lanes == self.lanes() {
            return own;
        }
        let (copy, zero) = (Matrix::room_of(WEIGHTS + vector), self.load(0.0));
        for step in 0..depth {
            let words = (step < block.depth).then(|| self.load_words(own.row(step), lanes));
            self.store_row(copy, step, words.as_ref().unwrap_or(&zero));
        }
        copy
    }

    /// The first call stores all the sums in the frame.
    pub fn take_matrix_rows(&mut self, sums: &mut Sums) -> Option<SumRows> {
        let grid = sums.grid;
        for (half, vector) in quarters(grid).filter(|_| sums.taken == 0) {
            let register = sums_register(half, vector);
            let to = self.strided(Matrix::room_of(register));
            self.code.encode(VEX_Tilestored_sibmem_tmm, &[to, Tmm(register)]);
        }
        // Half of the vector registers stay free for the epilogue.
        let rows = sums.next_rows(self.facts.registers.count / 2)?;
        let mut vectors = Vec::new();
        for row in rows.clone() {
            let (half, own) = halves(grid).find(|it| it.1.contains(&row)).expect("a half has it");
            let rooms = (0..grid.vectors as u8).map(|it| Matrix::room_of(sums_register(half, it)));
            vectors.extend(rooms.map(|room| self.load(room.row(row - own.start))));
        }
        Some(SumRows { rows, vectors })
    }

    fn store_row(&mut self, matrix: Matrix, row: i64, value: &Vector) {
        self.store_words(matrix.row(row), value, self.lanes());
    }

    fn load_matrix(&mut self, register: u8, matrix: Matrix) {
        let from = self.strided(matrix);
        self.code.encode(VEX_Tileloadd_tmm_sibmem, &[Tmm(register), from]);
    }

    /// An operand for the next instruction.
    fn strided(&mut self, matrix: Matrix) -> Encoded {
        self.code.set_constant(RDX, matrix.stride);
        Encoded::Strided(self.code.resolve(matrix.first), RDX)
    }
}
