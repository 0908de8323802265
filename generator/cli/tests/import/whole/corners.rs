//! Corners of operators, with values worked out from their definitions.

use onnx_rs::ast::TensorProto;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::golden::tensor;
use crate::has;
use crate::model::Model;

/// Checks the output `y` for an input `x` that counts from 0. The model gets the list `c`.
#[track_caller]
fn check(text: &str, c: &[f32], shape: &[usize], expected: &[f32]) {
    let mut model = Model::new(&format!("{text}; output y"));
    model.0.initializer.push(TensorProto::from_f32("c", vec![c.len() as i64], c.to_vec()));
    let (folder, count) = (model.folder(), shape.iter().product::<usize>());
    let bytes = Vec::from_iter((0..count).flat_map(|it| (it as f32).to_le_bytes()));
    let x = TensorView::new(Dtype::F32, shape.into(), &bytes).unwrap();
    folder.write("in.safetensors", safetensors::serialize([("x", x)], None).unwrap());
    folder.succeeds("run net.onnx --input in.safetensors --output out.safetensors");
    let results = std::fs::read(folder.path("out.safetensors")).unwrap();
    assert_eq!(tensor(&results, "y").1, expected, "{text}");
}

#[test]
fn fixed_and_symbolic_sizes_take_the_same_side_of_a_tie() {
    for length in ["10", "L"] {
        let model = format!(
            "input x {length}
             y Resize x,,c coordinate_transformation_mode:asymmetric nearest_mode:floor"
        );
        check(&model, &[1.2], &[10], &[0., 0., 1., 2., 3., 4., 5., 5., 6., 7., 8., 9.]);
    }
}

#[test]
fn the_reference_rounds_the_coordinates_of_a_call_as_a_body_does() {
    for (scale, transform, rounding) in [
        (1.2, "asymmetric", "floor"),
        (0.7, "asymmetric", "ceil"),
        (0.6, "half_pixel", "round_prefer_ceil"),
        (1.4, "half_pixel_symmetric", "round_prefer_floor"),
        (1.1, "tf_half_pixel_for_nn", "round_prefer_ceil"),
    ] {
        let mut model = Model::new(&format!(
            "input x 1,1,L; output y
             y Resize x,,c coordinate_transformation_mode:{transform} nearest_mode:{rounding}"
        ));
        model.0.initializer.push(TensorProto::from_f32("c", vec![3], vec![1., 1., scale]));
        has(&model.folder().succeeds("verify net.onnx"), " 0 failed");
    }
}

#[test]
fn aligned_corners_stay_aligned_when_an_extent_is_rounded() {
    let model = "input x 4; y Resize x,,c mode:linear coordinate_transformation_mode:align_corners";
    check(model, &[0.6], &[4], &[0., 3.]);
}

#[test]
fn a_pad_can_cut_off_more_than_its_input() {
    check("input x 3; ints p -4,2; scalar v 7; y Pad x,p,v", &[0.], &[3], &[7.]);
}

#[test]
fn gemm_keeps_the_leading_axes() {
    let model = "input x 2,2,1; ints s 2,1; b Reshape c,s; y Gemm x,b transA:1";
    check(model, &[10., 1.], &[2, 2, 1], &[1., 23.]);
}

#[test]
fn scatter_folds_the_updates_of_one_place() {
    for (reduction, expected) in [
        ("add", [0., 1., 2., 12.]),
        ("mul", [0., 1., 2., 60.]),
        ("max", [0., 1., 2., 5.]),
        ("min", [0., 1., 2., 3.]),
        ("mean", [0., 1., 2., 4.]),
    ] {
        let model = format!(
            "input x 4; ints l 3,-1; ints s 2,1; i Reshape l,s
             y ScatterND x,i,c reduction:{reduction}"
        );
        check(&model, &[4., 5.], &[4], &expected);
    }
}

#[test]
fn of_the_nodes_in_double_only_a_softmax_between_casts_is_served() {
    // Without its maximum taken out, the exponential would overflow `f32`.
    let model = "input x 2; a Add x,c; d Cast a to:11; s Softmax d; y Cast s to:1";
    check(model, &[500., 499.], &[2], &[0.5, 0.5]);

    for nodes in [
        "d Cast x to:11; s Add d,d; y Cast s to:1",
        "d Cast x to:11; s Softmax d; t Sub s,d; y Cast t to:1",
        "d Cast x to:11; s Softmax d; y Cast s to:7",
        "d Cast x to:11; y Softmax d",
        "i Cast x to:6; d Cast i to:11; s Softmax d; y Cast s to:1",
    ] {
        let model = Model::new(&format!("input x 1,4; {nodes}; output y"));
        model.folder().refuses("check net.onnx", "Cast \"d\": it computes in double");
    }
}

#[test]
fn a_convolution_reads_narrow_values_widened() {
    let model = Model::new(
        "input x 1,17,7,9; floats w 17,17,1,1
         h Cast x to:10; a Cast h to:1; b Conv a,w; y Add b,a; output y",
    );
    has(&model.folder().succeeds("verify net.onnx"), " 0 failed");
}
