//! A program calls fixed and `dynamic` chains: from a crate, and as a build script includes them.

use kernelgen::Builder;
use kernelgen::problem::Isa;

use super::project::{Project, assert_mentions, repository, shared_runtime, spec, stdout};

pub const SPEC: &str = include_str!("../../../fixtures/chains.toml");
const MAIN: &str = include_str!("../../../fixtures/chains.rs");
const COUNTING: &str = include_str!("../../../fixtures/counting.rs");

/// Chains whose kernels and operands have names that the generated code uses too.
pub fn odd_chains() -> String {
    let operands = ["Gate", "gate", "output", "GEOMETRY", "link", "int", "src_len", "Params"];
    let operands =
        operands.map(|name| format!("{{ op = 'add', operand = '{name}', per = 'element' }}"));
    let keys = format!(
        "in_channels = 2\nout_channels = 2\ninput_size = [3]\nkernel_size = 1\nisa = 'sse41'\n\
         dynamic = ['length']\npost_ops = [{}]",
        operands.join(", ")
    );
    let names = ["given", "Params", "class", "addresses", "Link", "link_params", "sizes", "link"];
    let kernels =
        String::from_iter(names.map(|name| format!("[[kernel]]\nname = '{name}'\n{keys}\n")));
    format!(
        "{kernels}[[chain]]\nname = 'Chain'\nkernels = {names:?}\n\
         [[chain]]\nname = 'chain'\nkernels = ['internal']\n"
    )
}

pub fn runs_on_each_isa(project: &Project) {
    for isa in [Isa::Avx512, Isa::Avx2, Isa::Neon, Isa::Portable] {
        if let Some(mut command) = project.run_on(isa) {
            stdout(command.env("OUT_DIR", project.path("out")));
        }
    }
}

#[test]
fn the_chains_of_a_crate_equal_their_kernels_and_do_not_allocate() {
    let project = Project::new("chains");
    project.generate(&spec(SPEC), &shared_runtime()).unwrap();
    assert_mentions(&project.read("kernels/README.md"), &["`fixed`", "`open`"]);
    project.app("[dependencies]\nkernels.path = \"../kernels\"\n", MAIN);
    project.write("app/src/counting.rs", COUNTING);
    runs_on_each_isa(&project);
    project.lint("kernels", &[]);
    stdout(project.cargo("kernels", &["doc", "--no-deps"]).env("RUSTDOCFLAGS", "-D warnings"));
}

#[test]
fn so_do_those_of_a_build_script_with_editable_bodies() {
    let project = Project::new("chains-script");
    project.write("kernels.toml", format!("[crate]\nbodies = 'dynasm'\n{SPEC}"));
    let builder = Builder::new().out_dir(project.path("out")).cargo_directives(false);
    builder.build(project.path("kernels.toml")).unwrap();
    let runtime = repository("runtime");
    project.app(
        &format!(
            "[dependencies]\nkernelgen-runtime = {{ path = {runtime:?}, features = ['dynasm'] }}\n"
        ),
        &format!("{MAIN}mod kernels {{ kernelgen_runtime::include_kernels!(\"kernels\"); }}"),
    );
    project.write("app/src/counting.rs", COUNTING.replace("use kernels", "use crate::kernels"));
    runs_on_each_isa(&project);
}
