//! `kernelgen::build` from a real build script, and the options of `Builder`.

use kernelgen::Builder;

use super::package::odd_names;
use super::project::{Project, assert_mentions, failure, repository, small, stdout, tree};

/// The fenced blocks of the example that opens the library's docs: spec, build script and program.
fn documented_example() -> Vec<String> {
    let source = std::fs::read_to_string(repository("generator/src/lib.rs")).unwrap();
    let lines = source.lines().filter_map(|line| line.strip_prefix("//!"));
    let docs: String = lines.map(|line| format!("{line}\n")).collect();
    let blocks = docs.split("```").skip(1).step_by(2);
    blocks.map(|block| block.split_once('\n').unwrap().1.to_owned()).collect()
}

#[test]
fn a_downstream_crate_builds_runs_and_follows_its_spec() {
    let [spec, script, main] = documented_example().try_into().unwrap();
    let project = Project::new("downstream");
    let tables = format!(
        "[dependencies]\nkernelgen-runtime = {{ path = {:?} }}\n\
         [build-dependencies]\nkernelgen.path = {:?}\n",
        repository("runtime"),
        repository("generator"),
    );
    project.app(&tables, &main);
    project.write("app/build.rs", script);
    project.write("app/kernels.toml", &spec);
    let run = || project.cargo("app", &["run"]);
    stdout(&mut run());

    project.write("app/unrelated.txt", "");
    let log = String::from_utf8(run().arg("--verbose").output().unwrap().stderr).unwrap();
    assert_mentions(&log, &["Fresh downstream-app"]);

    project.edit("app/kernels.toml", "\"relu\"", "\"relu6\"");
    assert_mentions(&failure(&mut run()), &["assertion failed"]);

    project.edit("app/kernels.toml", "padding", "pading");
    assert_mentions(&failure(&mut run()), &["kernels.toml:7:", "`pading`", "`padding`"]);

    project.write("app/kernels.toml", format!("[crate]\nbodies = \"dynasm\"\n{spec}"));
    if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        assert_mentions(&failure(&mut run()), &["features = [\"dynasm\"]"]);
    }
    stdout(run().args(["--features", "kernelgen-runtime/dynasm"]));

    // One kernel has the runtime crate's name, so the macro needs its full path.
    project.edit("app/src/main.rs", "kernelgen_runtime::", "::kernelgen_runtime::");
    let others = odd_names().replace("\"conv1\"", "\"conv2\"");
    project.write("app/kernels.toml", format!("[crate]\nc_api = true\n{spec}{others}"));
    project.lint("app", &[]);
    project.edit("app/Cargo.toml", "2024", "2021");
    project.lint("app", &[]);
}

fn builder(project: &Project) -> Builder {
    Builder::new().out_dir(project.path("out")).cargo_directives(false)
}

#[test]
fn an_architecture_gets_only_its_own_machine_code() {
    let project = Project::new("architectures");
    project.write("net.toml", small("layer", "") + &small("fast", "isa = \"avx2\""));
    let files = |architecture| {
        builder(&project).target_arch(architecture).build(project.path("net.toml")).unwrap();
        let files = tree(&project.path("out/kernelgen/net")).into_keys();
        files.map(|path| path.to_str().unwrap().replace('\\', "/")).collect::<Vec<_>>()
    };
    let machine_code = |architecture| {
        Vec::from_iter(files(architecture).into_iter().filter(|path| path.ends_with(".s")))
    };
    assert_eq!(machine_code("x86_64"), ["fast/avx2.s", "layer/avx2.s", "layer/avx512.s"]);
    assert_eq!(machine_code("aarch64"), ["layer/neon.s"]);
    let portable = ["fast/mod.rs", "kernels.rs", "layer/mod.rs", "layer/portable.rs"];
    assert_eq!(files("riscv64"), portable);

    let tables = format!("[dependencies]\nkernelgen-runtime.path = {:?}\n", repository("runtime"));
    let main = "mod net { include!(\"../../out/kernelgen/net/kernels.rs\"); }
        fn main() {
            let weights = &[0.0; net::fast::WEIGHTS_LEN];
            print!(\"{}\", net::fast::Kernel::new(net::fast::Params { weights }).unwrap_err());
        }";
    project.app(&tables, main);
    project.lint("app", &[]);
    assert_mentions(&stdout(&mut project.cargo("app", &["run"])), &["add `portable`"]);
}

#[test]
fn two_specs_cannot_share_a_name() {
    let project = Project::new("names");
    for path in ["a/net.toml", "b/net.toml"] {
        project.write(path, small("layer", "isa = \"portable\""));
    }
    builder(&project).build(project.path("a/net.toml")).unwrap();
    let second = |builder: Builder| builder.build(project.path("b/net.toml"));
    let error = second(builder(&project)).unwrap_err();
    assert_mentions(&format!("{error:?}"), &["same name", "Builder::name"]);
    for name in ["", "..", "../up", "/root"] {
        let error = second(builder(&project).name(name)).unwrap_err();
        assert_mentions(&error.to_string(), &["cannot name a folder"]);
    }
    second(builder(&project).name("other")).unwrap();
    assert!(project.path("out/kernelgen/other/kernels.rs").exists());
}

#[test]
fn an_error_reads_well_after_the_label_that_main_gives_it() {
    let project = Project::new("label");
    let path = project.path("net.toml");
    let shown = || format!("Error: {:?}", builder(&project).build(&path).unwrap_err());
    assert!(shown().starts_with(&format!("Error: cannot read {}: ", path.display())));
    project.write("net.toml", small("layer", "dilatoin = 2"));
    let start = format!("Error: cannot generate the kernels of {}\n\nerror: `dil", path.display());
    assert!(shown().starts_with(&start), "{}", shown());
}

#[test]
fn a_path_cannot_add_a_directive() {
    let error = kernelgen::build("net.toml\ncargo:rustc-cfg=injected").unwrap_err();
    assert_mentions(&error.to_string(), &["line break"]);
    assert_eq!(error.to_string().lines().count(), 1);
}
