//! `Problem::new` accepts and refuses what a spec does, in the same words.

use kernelgen::problem::{
    Binary, DType, Description, Op, Operand, Pass, Per, PostOp, Problem, Types, Unary,
};
use kernelgen::spec;
use kernelgen_tests::cases::random;
use kernelgen_tests::random::Family;

use super::{parse, problem};

type Change = fn(&mut Description);

fn changed(change: Change) -> Description {
    let mut description = problem("").to_description();
    change(&mut description);
    description
}

fn add(name: &str, dtype: DType) -> PostOp {
    PostOp::Binary(Binary::Add, Operand { name: name.to_owned(), per: Per::Element, dtype })
}

#[test]
fn a_problem_survives_its_description_and_its_table() {
    let stream = problem("input_size = [64]; padding = 'causal'; stride = 2; streaming = true");
    for problem in random(&Family::ALL, 20).iter().map(|kernel| kernel.problem()).chain([stream]) {
        let mut description = problem.to_description();
        description.axes.iter_mut().for_each(|axis| axis.output = -1);
        assert_eq!(parse(&spec::table("k", &description)).unwrap().kernels[0].problem, problem);
        assert_eq!(Problem::new(description), Ok(problem));
    }
}

#[test]
fn every_unary_op_is_read_as_it_is_printed() {
    for row in Unary::TABLE {
        let defaults = Vec::from_iter(row.parameters.iter().map(|it| it.default.unwrap_or(2.0)));
        let others = Vec::from_iter((0..defaults.len()).map(|index| 0.3 + index as f32));
        for values in [defaults, others] {
            let op = (row.with)(&values).unwrap();
            assert_eq!((op.row().word, op.values()), (row.word, values));
            let description = Description { post_ops: vec![PostOp::Unary(op)], ..changed(|_| {}) };
            let read = parse(&spec::table("k", &description)).unwrap().kernels.remove(0);
            assert_eq!(*read.problem, description);
        }
    }
}

#[test]
fn each_rule_has_the_sentence_of_the_spec_and_its_key() {
    let cases: [(Option<&str>, Change); 23] = [
        (Some("batch"), |it| it.batch = i64::MIN),
        (Some("groups"), |it| it.groups = 0),
        (Some("groups"), |it| it.groups = 3),
        (Some("stride"), |it| it.axes.iter_mut().for_each(|axis| axis.stride = 0)),
        (Some("kernel_size"), |it| it.axes[0].kernel = 1 << 40),
        (Some("kernel_size"), |it| it.axes[1].kernel = 8),
        (Some("dilation"), |it| it.axes[0].dilation = 1 << 40),
        (Some("output_padding"), |it| it.axes[0].output_padding = 1),
        (Some("padding"), |it| (it.op, it.axes[0].pad_end) = (Op::Deconv, 12)),
        (Some("dtype"), |it| it.types.dst = DType::Bf16),
        (Some("scales"), |it| it.scales.dst = Some(Per::Scalar)),
        (Some("post_ops"), |it| it.post_ops = vec![PostOp::Unary(Unary::Abs); 33]),
        (Some("post_ops"), |it| it.post_ops = vec![PostOp::Unary(Unary::Elu { alpha: f32::NAN })]),
        (Some("post_ops"), |it| {
            it.post_ops = vec![PostOp::Unary(Unary::Pow { exponent: f32::INFINITY })]
        }),
        (Some("post_ops"), |it| {
            it.post_ops = vec![PostOp::Unary(Unary::Clamp { min: 1.0, max: 0.0 })]
        }),
        (Some("post_ops"), |it| {
            it.post_ops = vec![PostOp::Sum { scale: 1.0, zero_point: Some(1), dtype: DType::F32 }]
        }),
        (Some("post_ops"), |it| it.post_ops = vec![add("dst", DType::F32)]),
        (Some("post_ops"), |it| it.post_ops = vec![add("x", DType::F32), add("x", DType::U8)]),
        (Some("dynamic"), |it| (it.pass, it.dynamic_length) = (Pass::BackwardData, true)),
        (Some("streaming"), |it| (it.streaming, it.axes[0].pad_begin) = (true, 2)),
        (Some("stride"), |it| {
            (it.op, it.dynamic_length, it.axes[0].stride) = (Op::Deconv, true, 1 << 17)
        }),
        (Some("in_channels"), |it| (it.types, it.in_channels) = (Types::uniform(DType::U8), 4000)),
        (None, |it| it.batch = 1 << 40),
    ];
    for (key, change) in cases {
        let (description, table) = (changed(change), spec::table("k", &changed(change)));
        let [fault] = &Problem::new(description).unwrap_err()[..] else { panic!("{table}") };
        assert_eq!(fault.key, key, "{table}");
        assert_eq!(Vec::from_iter(parse(&table).unwrap_err().messages()), [&fault.message]);
    }
}

#[test]
fn what_a_spec_cannot_spell_is_refused_too() {
    let cases: [(&str, Change); 5] = [
        ("`input_size` must have 1 to 3", |it| it.axes.clear()),
        ("`input_size` must have 1 to 3", |it| it.axes = it.axes.repeat(2)),
        ("`zero_points.dst` must be", |it| it.zero_points.dst = Some(Per::Element)),
        ("`post_ops[0].dtype` must be", |it| it.post_ops = vec![add("x", DType::I32)]),
        ("`streaming` needs `padding", |it| (it.streaming, it.axes) = (true, it.axes[..1].into())),
    ];
    for (start, change) in cases {
        let faults = Problem::new(changed(change)).unwrap_err();
        assert!(faults.len() == 1 && faults[0].message.starts_with(start), "{faults:?}");
    }
}

#[test]
fn unrelated_faults_come_together() {
    let description = changed(|it| {
        (it.groups, it.types.dst) = (3, DType::F16);
        it.post_ops = vec![add("x", DType::F32), add("x", DType::F16)];
    });
    let faults = Problem::new(description).unwrap_err();
    let places = Vec::from_iter(faults.iter().map(|fault| (fault.key.unwrap(), fault.post_op)));
    assert_eq!(places, [("groups", None), ("post_ops", Some(1)), ("dtype", None)]);
}

#[test]
fn resizing_keeps_a_wide_operand_within_the_limit() {
    let keys = "dtype = 'u8'; in_channels = 1; out_channels = 1; input_size = [1]; kernel_size = 1";
    let wide =
        problem(&format!("{keys}; post_ops = [{{ op = 'add', operand = 'x', per = 'element' }}]"));
    assert!(problem(keys).resized(1 << 20, 1 << 20).is_ok());
    assert!(wide.resized(1 << 20, 1 << 18).is_ok());
    assert!(wide.resized(1 << 20, 1 << 19).is_err());
}
