//! Every instruction that a body may hold: its fixed bits, its text, and its operands in the order
//! of the `#` in that text.

use std::sync::LazyLock;

use super::field::Field;
use super::field::Role::{self, Distance, General, Number, Vector};

pub struct Row {
    pub bits: u32,
    pub text: &'static str,
    pub fields: &'static [Field],
}

const READ: Role = General { is_written: false, is_stack: false };
const XD: Field = Field::new(General { is_written: true, is_stack: false }, &[(0, 5)]);
const XD2: Field = Field::new(XD.role, &[(10, 5)]);
const XD_SP: Field = Field::new(General { is_written: true, is_stack: true }, &[(0, 5)]);
const XN_SP: Field = Field::new(General { is_written: false, is_stack: true }, &[(5, 5)]);
const XT: Field = Field::new(READ, &[(0, 5)]);
const XN: Field = Field::new(READ, &[(5, 5)]);
const XA: Field = Field::new(READ, &[(10, 5)]);
const XM: Field = Field::new(READ, &[(16, 5)]);

const VD: Field = Field::new(Vector { is_written: true }, &[(0, 5)]);
const VD2: Field = Field::new(VD.role, &[(10, 5)]);
const VT: Field = Field::new(Vector { is_written: false }, &[(0, 5)]);
const VT2: Field = Field::new(VT.role, &[(10, 5)]);
const VN: Field = Field::new(VT.role, &[(5, 5)]);
const VM: Field = Field::new(VT.role, &[(16, 5)]);
/// A factor of 16 bits by lane comes from the first 16 registers.
const VM_LOW: Field = Field::new(VT.role, &[(16, 4)]);

const IMM12: Field = Field::new(Number, &[(10, 12)]);
const IMM16: Field = Field::new(Number, &[(5, 16)]);
const QUARTER: Field = Field::new(Number, &[(21, 2)]).times(16);
const SHIFT: Field = Field::new(Number, &[(10, 6)]);
const IMMR: Field = Field::new(Number, &[(16, 6)]);
const UNSCALED: Field = Field::new(Number, &[(12, 9)]).signed();
const PAIRED: Field = Field::new(Number, &[(15, 7)]).times(8).signed();
const LEFT: Field = Field::new(Number, &[(16, 5)]);
const RIGHT: Field = LEFT.times(-1).from(32);
/// The lane of a factor.
const WORD: Field = Field::new(Number, &[(21, 1), (11, 1)]);
const HALF: Field = Field::new(Number, &[(20, 2), (11, 1)]);
/// The lane that is loaded or stored.
const LANE_B: Field = Field::new(Number, &[(10, 3), (30, 1)]);
const LANE_H: Field = Field::new(Number, &[(11, 2), (30, 1)]);
const LANE_S: Field = Field::new(Number, &[(12, 1), (30, 1)]);

const FAR: Field = Field::new(Distance, &[(0, 26)]).times(4).signed();
const NEAR: Field = Field::new(Distance, &[(5, 19)]).times(4).signed();
const ADDRESS: Field = Field::new(Distance, &[(29, 2), (5, 19)]).signed();

macro_rules! table {
    ($($name:ident $bits:literal $text:literal $($field:expr),*;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Op { $($name),* }

        const OPS: &[Op] = &[$(Op::$name),*];
        const ROWS: &[Row] = &[$(Row { bits: $bits, text: $text, fields: &[$($field),*] }),*];
    };
}

table! {
    Nop 0xd503201f "nop";
    Bti 0xd503245f "bti c";
    Ret 0xd65f03c0 "ret";
    B 0x14000000 "b #" FAR;
    Bl 0x94000000 "bl #" FAR;
    BEq 0x54000000 "b.eq #" NEAR;
    BNe 0x54000001 "b.ne #" NEAR;
    BGe 0x5400000a "b.ge #" NEAR;
    BLt 0x5400000b "b.lt #" NEAR;
    BGt 0x5400000c "b.gt #" NEAR;
    BLe 0x5400000d "b.le #" NEAR;
    Adr 0x10000000 "adr #, #" XD, ADDRESS;
    ReadMode 0xd53b4400 "mrs #, fpcr" XD;
    WriteMode 0xd51b4400 "msr fpcr, #" XT;

    Movz 0xd2800000 "movz #, #, lsl #" XD, IMM16, QUARTER;
    Movn 0x92800000 "movn #, #, lsl #" XD, IMM16, QUARTER;
    Movk 0xf2800000 "movk #, #, lsl #" XD, IMM16, QUARTER;
    AddImm 0x91000000 "add #, #, #" XD_SP, XN_SP, IMM12;
    SubImm 0xd1000000 "sub #, #, #" XD_SP, XN_SP, IMM12;
    AddPages 0x91400000 "add #, #, #, lsl 12" XD_SP, XN_SP, IMM12;
    SubPages 0xd1400000 "sub #, #, #, lsl 12" XD_SP, XN_SP, IMM12;
    CmpImm 0xf100001f "cmp #, #" XN_SP, IMM12;
    SubsImm 0xf1000000 "subs #, #, #" XD, XN_SP, IMM12;
    Add 0x8b000000 "add #, #, #, lsl #" XD, XN, XM, SHIFT;
    Sub 0xcb000000 "sub #, #, #, lsl #" XD, XN, XM, SHIFT;
    AddSign 0x8b80fc00 "add #, #, #, asr 63" XD, XN, XM;
    Cmp 0xeb00001f "cmp #, #" XN, XM;
    Subs 0xeb000000 "subs #, #, #" XD, XN, XM;
    Asr 0x9340fc00 "asr #, #, #" XD, XN, IMMR;
    Mul 0x9b007c00 "mul #, #, #" XD, XN, XM;
    Madd 0x9b000000 "madd #, #, #, #" XD, XN, XM, XA;
    Msub 0x9b008000 "msub #, #, #, #" XD, XN, XM, XA;
    Umulh 0x9bc07c00 "umulh #, #, #" XD, XN, XM;
    Sdiv 0x9ac00c00 "sdiv #, #, #" XD, XN, XM;
    CselHs 0x9a802000 "csel #, #, #, hs" XD, XN, XM;
    CselLt 0x9a80b000 "csel #, #, #, lt" XD, XN, XM;

    LdrX 0xf9400000 "ldr #, [#, #]" XD, XN_SP, IMM12.times(8);
    StrX 0xf9000000 "str #, [#, #]" XT, XN_SP, IMM12.times(8);
    PushPair 0xa98003e0 "stp #, #, [sp, #]!" XT, XA, PAIRED;
    PopPair 0xa8c003e0 "ldp #, #, [sp], #" XD, XD2, PAIRED;
    StpD 0x6d0003e0 "stp d#, d#, [sp, #]" VT, VT2, PAIRED;
    LdpD 0x6d4003e0 "ldp d#, d#, [sp, #]" VD, VD2, PAIRED;
    PrfmFirst 0xf9800000 "prfm pldl1keep, [#, #]" XN_SP, IMM12.times(8);
    PrfmSecond 0xf9800002 "prfm pldl2keep, [#, #]" XN_SP, IMM12.times(8);
    PrfumFirst 0xf8800000 "prfum pldl1keep, [#, #]" XN_SP, UNSCALED;
    PrfumSecond 0xf8800002 "prfum pldl2keep, [#, #]" XN_SP, UNSCALED;

    LdrB 0x3d400000 "ldr b#, [#, #]" VD, XN_SP, IMM12;
    LdrH 0x7d400000 "ldr h#, [#, #]" VD, XN_SP, IMM12.times(2);
    LdrS 0xbd400000 "ldr s#, [#, #]" VD, XN_SP, IMM12.times(4);
    LdrD 0xfd400000 "ldr d#, [#, #]" VD, XN_SP, IMM12.times(8);
    LdrQ 0x3dc00000 "ldr q#, [#, #]" VD, XN_SP, IMM12.times(16);
    LdurB 0x3c400000 "ldur b#, [#, #]" VD, XN_SP, UNSCALED;
    LdurH 0x7c400000 "ldur h#, [#, #]" VD, XN_SP, UNSCALED;
    LdurS 0xbc400000 "ldur s#, [#, #]" VD, XN_SP, UNSCALED;
    LdurD 0xfc400000 "ldur d#, [#, #]" VD, XN_SP, UNSCALED;
    LdurQ 0x3cc00000 "ldur q#, [#, #]" VD, XN_SP, UNSCALED;
    StrB 0x3d000000 "str b#, [#, #]" VT, XN_SP, IMM12;
    StrH 0x7d000000 "str h#, [#, #]" VT, XN_SP, IMM12.times(2);
    StrS 0xbd000000 "str s#, [#, #]" VT, XN_SP, IMM12.times(4);
    StrD 0xfd000000 "str d#, [#, #]" VT, XN_SP, IMM12.times(8);
    StrQ 0x3d800000 "str q#, [#, #]" VT, XN_SP, IMM12.times(16);
    SturB 0x3c000000 "stur b#, [#, #]" VT, XN_SP, UNSCALED;
    SturH 0x7c000000 "stur h#, [#, #]" VT, XN_SP, UNSCALED;
    SturS 0xbc000000 "stur s#, [#, #]" VT, XN_SP, UNSCALED;
    SturD 0xfc000000 "stur d#, [#, #]" VT, XN_SP, UNSCALED;
    SturQ 0x3c800000 "stur q#, [#, #]" VT, XN_SP, UNSCALED;
    Ld1B 0x0d400000 "ld1 {v#.b}[#], [#]" VD, LANE_B, XN_SP;
    Ld1H 0x0d404000 "ld1 {v#.h}[#], [#]" VD, LANE_H, XN_SP;
    Ld1S 0x0d408000 "ld1 {v#.s}[#], [#]" VD, LANE_S, XN_SP;
    St1B 0x0d000000 "st1 {v#.b}[#], [#]" VT, LANE_B, XN_SP;
    St1H 0x0d004000 "st1 {v#.h}[#], [#]" VT, LANE_H, XN_SP;
    St1S 0x0d008000 "st1 {v#.s}[#], [#]" VT, LANE_S, XN_SP;
    Ld1rS 0x4d40c800 "ld1r {v#.4s}, [#]" VD, XN_SP;
    Ld1rD 0x4d40cc00 "ld1r {v#.2d}, [#]" VD, XN_SP;

    Zero 0x6f00e400 "movi v#.2d, 0" VD;
    Fadd 0x4e20d400 "fadd v#.4s, v#.4s, v#.4s" VD, VN, VM;
    Fsub 0x4ea0d400 "fsub v#.4s, v#.4s, v#.4s" VD, VN, VM;
    Fmul 0x6e20dc00 "fmul v#.4s, v#.4s, v#.4s" VD, VN, VM;
    Fdiv 0x6e20fc00 "fdiv v#.4s, v#.4s, v#.4s" VD, VN, VM;
    Fmin 0x4ea0f400 "fmin v#.4s, v#.4s, v#.4s" VD, VN, VM;
    Fmax 0x4e20f400 "fmax v#.4s, v#.4s, v#.4s" VD, VN, VM;
    Fmla 0x4e20cc00 "fmla v#.4s, v#.4s, v#.4s" VD, VN, VM;
    Fmls 0x4ea0cc00 "fmls v#.4s, v#.4s, v#.4s" VD, VN, VM;
    FmlaLane 0x4f801000 "fmla v#.4s, v#.4s, v#.s[#]" VD, VN, VM, WORD;
    Fcmeq 0x4e20e400 "fcmeq v#.4s, v#.4s, v#.4s" VD, VN, VM;
    Fcmgt 0x6ea0e400 "fcmgt v#.4s, v#.4s, v#.4s" VD, VN, VM;
    Fsqrt 0x6ea1f800 "fsqrt v#.4s, v#.4s" VD, VN;
    Frintn 0x4e218800 "frintn v#.4s, v#.4s" VD, VN;
    Scvtf 0x4e21d800 "scvtf v#.4s, v#.4s" VD, VN;
    Fcvtns 0x4e21a800 "fcvtns v#.4s, v#.4s" VD, VN;
    Fcvtl 0x0e217800 "fcvtl v#.4s, v#.4h" VD, VN;
    Fcvtn 0x0e216800 "fcvtn v#.4h, v#.4s" VD, VN;

    And 0x4e201c00 "and v#.16b, v#.16b, v#.16b" VD, VN, VM;
    Orr 0x4ea01c00 "orr v#.16b, v#.16b, v#.16b" VD, VN, VM;
    Eor 0x6e201c00 "eor v#.16b, v#.16b, v#.16b" VD, VN, VM;
    Bsl 0x6e601c00 "bsl v#.16b, v#.16b, v#.16b" VD, VN, VM;
    Bit 0x6ea01c00 "bit v#.16b, v#.16b, v#.16b" VD, VN, VM;
    Bif 0x6ee01c00 "bif v#.16b, v#.16b, v#.16b" VD, VN, VM;
    AddInt 0x4ea08400 "add v#.4s, v#.4s, v#.4s" VD, VN, VM;
    SubInt 0x6ea08400 "sub v#.4s, v#.4s, v#.4s" VD, VN, VM;
    MulInt 0x4ea09c00 "mul v#.4s, v#.4s, v#.4s" VD, VN, VM;
    AddHalves 0x4e608400 "add v#.8h, v#.8h, v#.8h" VD, VN, VM;
    SubHalves 0x6e608400 "sub v#.8h, v#.8h, v#.8h" VD, VN, VM;
    MulHalves 0x4e609c00 "mul v#.8h, v#.8h, v#.8h" VD, VN, VM;
    Smin 0x4ea06c00 "smin v#.4s, v#.4s, v#.4s" VD, VN, VM;
    Smax 0x4ea06400 "smax v#.4s, v#.4s, v#.4s" VD, VN, VM;
    UmaxB 0x6e206400 "umax v#.16b, v#.16b, v#.16b" VD, VN, VM;
    SmaxB 0x4e206400 "smax v#.16b, v#.16b, v#.16b" VD, VN, VM;
    Shl 0x4f205400 "shl v#.4s, v#.4s, #" VD, VN, LEFT;
    Ushr 0x6f200400 "ushr v#.4s, v#.4s, #" VD, VN, RIGHT;
    Sshr 0x4f200400 "sshr v#.4s, v#.4s, #" VD, VN, RIGHT;

    Smlal 0x0e608000 "smlal v#.4s, v#.4h, v#.4h" VD, VN, VM;
    Smlal2 0x4e608000 "smlal2 v#.4s, v#.8h, v#.8h" VD, VN, VM;
    SmlalLane 0x0f402000 "smlal v#.4s, v#.4h, v#.h[#]" VD, VN, VM_LOW, HALF;
    Smlal2Lane 0x4f402000 "smlal2 v#.4s, v#.8h, v#.h[#]" VD, VN, VM_LOW, HALF;
    Sdot 0x4e809400 "sdot v#.4s, v#.16b, v#.16b" VD, VN, VM;
    Udot 0x6e809400 "udot v#.4s, v#.16b, v#.16b" VD, VN, VM;
    SdotLane 0x4f80e000 "sdot v#.4s, v#.16b, v#.4b[#]" VD, VN, VM, WORD;
    UdotLane 0x6f80e000 "udot v#.4s, v#.16b, v#.4b[#]" VD, VN, VM, WORD;

    UxtlB 0x2f08a400 "uxtl v#.8h, v#.8b" VD, VN;
    SxtlB 0x0f08a400 "sxtl v#.8h, v#.8b" VD, VN;
    SxtlH 0x0f10a400 "sxtl v#.4s, v#.4h" VD, VN;
    ShllH 0x2e613800 "shll v#.4s, v#.4h, 16" VD, VN;
    XtnH 0x0e612800 "xtn v#.4h, v#.4s" VD, VN;
    XtnB 0x0e212800 "xtn v#.8b, v#.8h" VD, VN;
    Zip1S 0x4e803800 "zip1 v#.4s, v#.4s, v#.4s" VD, VN, VM;
    Zip2S 0x4e807800 "zip2 v#.4s, v#.4s, v#.4s" VD, VN, VM;
    Zip1D 0x4ec03800 "zip1 v#.2d, v#.2d, v#.2d" VD, VN, VM;
    Zip2D 0x4ec07800 "zip2 v#.2d, v#.2d, v#.2d" VD, VN, VM;
    Tbl 0x4e000000 "tbl v#.16b, {v#.16b}, v#.16b" VD, VN, VM;
}

impl Op {
    pub fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }

    /// Whether its last operand can be this.
    pub fn reaches(self, last: i64) -> bool {
        self.row().fields.last().is_some_and(|field| field.holds(last))
    }

    pub fn encode(self, operands: &[i64]) -> u32 {
        let Row { bits, fields, .. } = self.row();
        assert_eq!(fields.len(), operands.len(), "the operands of {self:?}");
        fields.iter().zip(operands).fold(*bits, |word, (field, &it)| word | field.encode(it))
    }

    /// The first row that has this word.
    pub fn of(word: u32) -> Option<Op> {
        static FIXED: LazyLock<Vec<u32>> = LazyLock::new(|| {
            let fixed = |row: &Row| row.fields.iter().fold(!0, |mask, field| mask & !field.mask());
            ROWS.iter().map(fixed).collect()
        });
        OPS.iter().copied().find(|&op| word & FIXED[op as usize] == op.row().bits)
    }
}
