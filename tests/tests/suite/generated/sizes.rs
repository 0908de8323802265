//! A program calls `dynamic` kernels at several sizes, and streams, through one context.

use kernelgen_tests::random;

use super::project::{Project, assert_mentions, shared_runtime, spec, stdout};

const SPEC: &str = "
[defaults]
in_channels = 3
out_channels = 10
input_size = [12]
kernel_size = 3
algorithm = 'direct'
isa = ['avx512', 'avx2', 'sse41', 'neon', 'portable']

[[kernel]]
name = 'both'
stride = 2
padding = [[1, 0]]
layout = 'nchw'
dynamic = ['batch', 'length']

[[kernel]]
name = 'gradient'
pass = 'backward_weights'
dynamic = ['batch']

[[kernel]]
name = 'down'
stride = 2
dilation = 5
padding = 'causal'
streaming = true
post_ops = [{ op = 'add', operand = 'skip', per = 'element' }]

[[kernel]]
name = 'up'
op = 'deconv'
stride = 2
dilation = 3
padding = 'causal'
streaming = true
dynamic = ['batch', 'length']
";

#[test]
fn generated_kernels_take_sizes_and_blocks() {
    let project = Project::new("sizes");
    project.generate(&spec(SPEC), &shared_runtime()).unwrap();
    let call = "Args { batch, length, src: &src, dst: &mut dst }";
    assert_mentions(&project.read("kernels/README.md"), &[call]);
    project.app(
        "[dependencies]\nkernels.path = \"../kernels\"\n",
        include_str!("../../../fixtures/sizes.rs"),
    );
    project.write("app/src/counting.rs", include_str!("../../../fixtures/counting.rs"));
    for isa in random::ISAS {
        if let Some(mut command) = project.run_on(isa) {
            stdout(&mut command);
        }
    }
    project.lint("kernels", &[]);
    stdout(project.cargo("kernels", &["doc", "--no-deps"]).env("RUSTDOCFLAGS", "-D warnings"));
}
