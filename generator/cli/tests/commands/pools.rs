//! Commands take a pool, whose file of inputs has no parameters.

use safetensors::{Dtype, SafeTensors};

use crate::{Folder, bytes};

const SPEC: &str = "
[[kernel]]
name = 'pool'
op = 'max_pool'
in_channels = 1
input_size = [9]
kernel_size = 2
ceil_mode = true
dynamic = ['length']
";

#[test]
fn a_pool_runs_on_its_source_alone_and_is_verified() {
    let folder = Folder::new();
    folder.write("spec.toml", SPEC);
    folder.write_tensors(&[("src", Dtype::F32, &[1, 5, 1], &[1., 2., -3., -4., -5.])]);
    folder.call("run spec.toml --kernel pool --input in --output out").succeeds();
    let file = folder.read("out");
    let dst = SafeTensors::deserialize(&file).unwrap().tensor("dst").unwrap();
    assert_eq!((dst.shape(), dst.data()), (&[1, 3, 1][..], &bytes(&[2., -3., -5.])[..]));

    assert!(folder.call("verify spec.toml").succeeds().out.contains(" 0 failed"));
    assert!(folder.call("explain spec.toml").succeeds().out.contains("maximum"));
}
