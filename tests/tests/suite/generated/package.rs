//! A generated crate builds where it stands, fits into a project, and can be edited.

use kernelgen::problem::Isa;
use kernelgen::render::{Options, Runtime};

use super::project::{
    Project, assert_mentions, failure, repository, shared_runtime, small, spec, stdout,
};

/// Prints the first output of the small kernel `layer` on inputs of 1 and weights of 2, which is 12.
const MAIN: &str = "
use kernels::layer::*;
use kernels::runtime::{Context, Error};

fn main() -> Result<(), Error> {
    let kernel = Kernel::new(Params { weights: &[2.0; WEIGHTS_LEN] })?;
    let mut dst = [0.0; DST_LEN];
    kernel.run(&mut Context::parallel(), Args { src: &[1.0; SRC_LEN], dst: &mut dst })?;
    print!(\"{}\", dst[0]);
    Ok(())
}
";
const DEPENDENCY: &str = "[dependencies]\nkernels.path = \"../kernels\"\n";

/// Kernels and operands whose names collide with something, or with each other once case is lost.
pub fn odd_names() -> String {
    let long = "long".repeat(49);
    let names = "Conv1 conv1 CONV1 core std alloc lib main bin kernels Kernel Result f32 aux com1 \
                 a__b _x kernelgen_runtime internal avx2 test";
    let names = names.split(' ').map(str::to_owned).chain([format!("{long}a"), format!("{long}b")]);
    let operands =
        ["SRC", "Skip", "skip", "SKIP_2", "addresses", "runtime", "scratch", "_y", &long];
    let operands =
        operands.map(|name| format!("{{ op = \"add\", operand = \"{name}\", per = \"scalar\" }}"));
    let kernels: String = names.map(|name| small(&name, "isa = \"sse41\"")).collect();
    kernels + &small("operands", &format!("post_ops = [{}]", operands.join(", ")))
}

#[test]
fn a_crate_with_its_own_runtime_builds_cleanly_and_refuses_another_version() {
    let project = Project::new("standalone");
    let text = format!("[crate]\nname = \"Odd-Names\"\n{}", odd_names());
    project.generate(&spec(&text), &Options::default()).unwrap();
    stdout(&mut project.cargo("kernels", &["build"]));
    project.lint("kernels", &[]);
    project.lint("kernels", &["--no-default-features"]);
    stdout(project.cargo("kernels", &["doc", "--no-deps"]).env("RUSTDOCFLAGS", "-D warnings"));

    project.edit("kernels/runtime/Cargo.toml", env!("CARGO_PKG_VERSION"), "99.0.0");
    let complaint = failure(&mut project.cargo("kernels", &["check"]));
    assert_mentions(&complaint, &["generated for kernelgen-runtime", "generate them again"]);
}

#[test]
fn a_crate_can_be_a_member_of_the_workspace_around_it() {
    let project = Project::new("member");
    project.write("Cargo.toml", "[workspace]\nresolver = \"3\"\nmembers = [\"app\"]\n");
    project.app(DEPENDENCY, MAIN);
    project.edit("app/Cargo.toml", "[workspace]\n", "");
    let spec = spec(&small("layer", ""));
    let notes = project.generate(&spec, &shared_runtime()).unwrap().notes;
    assert_mentions(&notes.concat(), &["--workspace-member"]);

    let options = Options { workspace_member: true, ..shared_runtime() };
    assert_eq!(project.generate(&spec, &options).unwrap().notes, [""; 0]);
    assert_eq!(stdout(&mut project.cargo(".", &["run"])), "12");
}

#[test]
fn editing_a_dynasm_body_changes_its_result() {
    if !Isa::Avx2.is_available() {
        return eprintln!("skipped avx2, which this CPU lacks");
    }
    let project = Project::new("edited");
    let keys = "isa = \"avx2\"\nalgorithm = \"direct\"";
    let spec = spec(&format!("[crate]\nbodies = \"dynasm\"\n{}", small("layer", keys)));
    project.generate(&spec, &shared_runtime()).unwrap();
    project.app(DEPENDENCY, MAIN);
    let run = || project.cargo("app", &["run"]);
    assert_eq!(stdout(&mut run()), "12");
    let complaint = failure(run().env("KERNELGEN_MAX_ISA", "sse41"));
    assert_mentions(&complaint, &["NoBody"]);

    project.edit("kernels/src/layer/avx2.rs", "; vfmadd231ps", "; vfnmadd231ps");
    project.generate(&spec, &shared_runtime()).unwrap();
    assert_eq!(stdout(&mut run()), "-12");

    project.edit("kernels/src/layer/avx2.rs", "; ->L1:", "");
    assert_mentions(&failure(&mut run()), &["Assembly", "L1"]);
}

#[test]
fn the_runtime_is_a_path_a_repository_or_a_version() {
    let project = Project::new("runtimes");
    let spec = spec(&small("layer", "isa = \"portable\""));
    let generate = |runtime: &str| {
        let options = Options { runtime: runtime.parse().unwrap(), ..Options::default() };
        project.generate(&spec, &options).map(|_| project.read("kernels/Cargo.toml"))
    };
    for (runtime, keys) in [
        ("=0.1.0", "version = \"=0.1.0\""),
        ("file:///kernelgen#v1", "git = \"file:///kernelgen\", rev = \"v1\""),
        ("file:///a\"\n[b", "git = \"\"\"\nfile:///a\"\n[b\"\"\""),
    ] {
        assert_mentions(&generate(runtime).unwrap(), &[keys]);
    }

    // Tests run in their package's folder.
    let manifest = generate("../runtime").unwrap();
    let relative = manifest.split("path = \"").nth(1).unwrap().split('"').next().unwrap();
    let resolved = project.path("kernels").join(relative).canonicalize().unwrap();
    assert!(relative.starts_with("../"), "{relative}");
    assert_eq!(resolved, repository("runtime").canonicalize().unwrap());

    assert_mentions(&generate("nowhere").unwrap_err().to_string(), &["cannot read", "nowhere"]);
    assert_mentions(&generate("..").unwrap_err().to_string(), &["not the manifest"]);
    assert!("".parse::<Runtime>().is_err());
}
