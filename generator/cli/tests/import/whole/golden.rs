//! A model whose outputs onnxruntime computed, so that the reader is checked too. `golden.py` makes
//! the files.

use kernelgen::execute;
use kernelgen::problem::Isa;
use safetensors::SafeTensors;

use crate::Folder;

const TENSORS: &[u8] = include_bytes!("golden.safetensors");

pub fn tensor(file: &[u8], name: &str) -> (Vec<usize>, Vec<f32>) {
    let tensor = SafeTensors::deserialize(file).unwrap().tensor(name).unwrap();
    let values = tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes);
    (tensor.shape().to_vec(), values.collect())
}

#[test]
fn each_body_agrees_with_onnxruntime() {
    let folder = Folder::new();
    folder.write("net.onnx", include_bytes!("golden.onnx")).write("in.safetensors", TENSORS);
    for isa in [Isa::Avx512, Isa::Avx2, Isa::Sse41, Isa::Neon, Isa::Portable] {
        if let Some(reason) = execute::obstacle(isa).unwrap() {
            eprintln!("skipped {}: {reason}", isa.name());
            continue;
        }
        folder.write("net.toml", format!("[[model]]\nfile = 'net.onnx'\nisa = '{}'", isa.name()));
        folder.succeeds("run net.toml --input in.safetensors --output out.safetensors");
        let results = std::fs::read(folder.path("out.safetensors")).unwrap();
        for name in ["mask", "scores"] {
            let [found, expected] = [&results[..], TENSORS].map(|file| tensor(file, name));
            assert_eq!(found.0, expected.0);
            for (found, expected) in found.1.into_iter().zip(expected.1) {
                assert!((found - expected).abs() < 1e-4, "{isa:?}, {name}: {found} for {expected}");
            }
        }
    }
}
