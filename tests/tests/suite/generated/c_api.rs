//! `c_api = true`: C and C++ programs compile against the header, link the library and run.

use std::path::Path;
use std::process::Command;

use kernelgen::Builder;
use kernelgen::problem::Isa;
use kernelgen::render::Options;

use super::chains::odd_chains;
use super::package::odd_names;
use super::project::{
    Project, assert_mentions, failure, repository, shared_runtime, small, spec, stdout, target,
};

const C99: [&str; 3] = ["cc", "-std=c99", "-xc"];
const CPP: [&str; 3] = ["c++", "-std=c++11", "-xc++"];

/// Compiles `source` without a warning, against the project's `kernels/include` and a library.
fn compile(project: &Project, language: [&str; 3], source: &Path, library: &str) -> Command {
    let program = project.path(&format!("program-{}", language[0]));
    stdout(
        Command::new(language[0])
            .args(&language[1..])
            .args(["-Wall", "-Wextra", "-Werror", "-pedantic", "-I"])
            .args([&project.path("kernels/include"), source])
            .arg("-xnone")
            .arg(target().join(format!("debug/lib{library}.a")))
            .arg(if cfg!(target_os = "macos") { "-Wl,-dead_strip" } else { "-Wl,--gc-sections" })
            .args(["-lpthread", "-ldl", "-lm", "-o"])
            .arg(&program),
    );
    let mut command = Command::new(program);
    command.env_remove("KERNELGEN_MAX_ISA");
    command
}

#[test]
fn a_client_gets_right_results_and_a_status_for_every_mistake() {
    let project = Project::new("c-client");
    let spec = spec(include_str!("../../../fixtures/client.toml"));
    project.generate(&spec, &shared_runtime()).unwrap();
    project.lint("kernels", &[]);
    let client = |language| {
        stdout(&mut project.cargo("kernels", &["build"]));
        compile(&project, language, &repository("tests/fixtures/client.c"), "c_net")
    };
    let best = spec.kernels[0].isas.iter().find(|isa| isa.is_available()).unwrap();
    assert_eq!(stdout(&mut client(CPP)), best.name());
    let mut program = client(C99);
    for isa in &spec.kernels[0].isas {
        if isa.is_available() {
            assert_eq!(stdout(program.env("KERNELGEN_MAX_ISA", isa.name())), isa.name());
        } else {
            eprintln!("skipped {isa}, which this CPU lacks");
        }
    }
    assert_mentions(&stdout(program.env("KERNELGEN_MAX_ISA", "avx9")), &["\"avx9\""]);

    // Packing has no scratch, so only a call panics.
    let fault = "assert!(task.local.is_null(), \"a planted fault\");\n// SAFETY";
    project.edit("kernels/src/layer/portable.rs", "// SAFETY", fault);
    stdout(client(C99).arg("a planted fault").env("KERNELGEN_MAX_ISA", Isa::Portable.name()));
}

#[test]
fn a_client_calls_fixed_and_dynamic_chains() {
    let project = Project::new("c-chains");
    let text = format!("[crate]\nname = 'c-chains'\nc_api = true\n{}", super::chains::SPEC);
    project.generate(&spec(&text), &shared_runtime()).unwrap();
    project.lint("kernels", &[]);
    stdout(&mut project.cargo("kernels", &["build"]));
    for language in [C99, CPP] {
        stdout(&mut compile(
            &project,
            language,
            &repository("tests/fixtures/chains.c"),
            "c_chains",
        ));
    }
}

#[test]
fn a_client_calls_pools_and_chains_of_them() {
    let project = Project::new("c-pools");
    let spec = spec(include_str!("../../../fixtures/pools.toml"));
    project.generate(&spec, &shared_runtime()).unwrap();
    project.lint("kernels", &[]);
    stdout(&mut project.cargo("kernels", &["build"]));
    for language in [C99, CPP] {
        let source = repository("tests/fixtures/pools.c");
        let mut program = compile(&project, language, &source, "c_pools");
        for isa in &spec.kernels[0].isas {
            match isa.is_available() {
                true => _ = stdout(program.env("KERNELGEN_MAX_ISA", isa.name())),
                false => eprintln!("skipped {isa}, which this CPU lacks"),
            }
        }
    }
}

#[test]
fn a_client_calls_models_and_gets_a_status_for_every_mistake() {
    let head = "[crate]\nname = 'c-models'\nc_api = true\n";
    let (project, spec) = super::models::project("c-models", head);
    project.generate(&spec, &shared_runtime()).unwrap();
    project.lint("kernels", &[]);
    stdout(&mut project.cargo("kernels", &["build"]));
    let source = repository("tests/fixtures/models.c");
    for language in [C99, CPP] {
        let weights = project.path("kernels/src/open/weights.safetensors");
        stdout(compile(&project, language, &source, "c_models").arg(weights));
    }
}

#[test]
fn a_client_feeds_the_stream_of_a_model() {
    let head = "[crate]\nname = 'c-streams'\nc_api = true\n";
    let project = super::model_streams::project("c-streams", head);
    project.lint("kernels", &[]);
    stdout(&mut project.cargo("kernels", &["build"]));
    let source = repository("tests/fixtures/model_streams.c");
    for language in [C99, CPP] {
        stdout(&mut compile(&project, language, &source, "c_streams"));
    }
}

#[test]
fn no_name_clashes_with_a_keyword_a_macro_a_header_or_another_name() {
    let operands = "int class restrict errno NULL linux size_t args given borrows context kernel \
                    c block sizes stream x x_len x_data b_c";
    let operands = operands.split(' ');
    let operands =
        operands.map(|name| format!("{{ op = 'add', operand = '{name}', per = 'scalar' }}"));
    let post_ops = format!(
        "isa = 'sse41'\npadding = 'causal'\nstreaming = true\ndynamic = ['batch']\npost_ops = [{}]",
        Vec::from_iter(operands).join(", ")
    );
    let names = "a_kernel a_kernel_new a_args a_stream a_sizes context context_new status last_error int \
                 new c c_api include STATUS";
    let kernels: String = names.split(' ').map(|name| small(name, "isa = 'sse41'")).collect();
    let kernels =
        [kernels, small("a", &post_ops), small("a_B", &post_ops), odd_names(), odd_chains()]
            .concat();
    let with = |c_api| spec(&format!("[crate]\nname = 'stdint'\nc_api = {c_api}\n{kernels}"));

    let project = Project::new("c-names");
    project.generate(&with(true), &Options::default()).unwrap();
    stdout(&mut project.cargo("kernels", &["build", "--no-default-features"]));
    project.lint("kernels", &["--no-default-features"]);
    assert!(project.read("kernels/include/kernelgen/stdint.h").is_ascii());
    project.write(
        "main.c",
        "#include <errno.h>\n#include <stdio.h>\n#include \"kernelgen/stdint.h\"\n\
         int main(void) {\n\
             stdint_context *context;\n\
             stdint_status status = stdint_context_new_parallel(&context);\n\
             fputs(stdint_last_error(), stdout);\n\
             return status != stdint_STATUS_UNSUPPORTED || sizeof ((stdint_a_args *)0)->int_data[0] != 4;\n\
         }\n",
    );
    for language in [C99, CPP] {
        let said = stdout(&mut compile(&project, language, &project.path("main.c"), "stdint"));
        assert_mentions(&said, &["without the feature `rayon`"]);
    }

    project.generate(&with(false), &Options::default()).unwrap();
    assert!(
        !project.path("kernels/include").exists() && !project.path("kernels/src/c-api.rs").exists()
    );
}

#[test]
fn a_build_script_puts_the_functions_into_the_users_own_library() {
    let project = Project::new("c-script");
    project.write("net.toml", format!("[crate]\nc_api = true\n{}", small("layer", "")));
    let builder = Builder::new().out_dir(project.path("out")).cargo_directives(false);
    builder.build(project.path("net.toml")).unwrap();
    builder.include_dir(project.path("kernels/include")).build(project.path("net.toml")).unwrap();
    let header = |folder| project.read(&format!("{folder}/include/kernelgen/net.h"));
    assert_eq!(header("out"), header("kernels"));

    let runtime = repository("runtime");
    let tables = format!(
        "[lib]\ncrate-type = ['staticlib']\n[dependencies]\nkernelgen-runtime = {{ path = {runtime:?} }}\n"
    );
    project.app(&tables, "fn main() {}");
    project.write("app/src/lib.rs", "mod net { kernelgen_runtime::include_kernels!(\"net\"); }");
    let build = || {
        let mut command = project.cargo("app", &["build", "--lib"]);
        command.env("OUT_DIR", project.path("out"));
        command
    };
    stdout(&mut build());
    project.write(
        "main.c",
        "#include \"kernelgen/net.h\"\n\
         int main(void) {\n\
             float weights[net_layer_WEIGHTS_LEN] = {2}, src[net_layer_SRC_LEN] = {3}, dst[25];\n\
             net_layer_params params = {.weights_data = weights, .weights_len = 30};\n\
             net_layer_args args = {.src_data = src, .src_len = 18, .dst_data = dst, .dst_len = 25};\n\
             net_layer_kernel *kernel;\n\
             net_context *context;\n\
             return net_layer_kernel_new(&params, &kernel) || net_context_new_serial(&context)\n\
                 || net_layer_kernel_run(kernel, context, &args) || dst[0] < 5.99 || dst[0] > 6.01;\n\
         }\n",
    );
    stdout(&mut compile(&project, C99, &project.path("main.c"), "c_script_app"));

    project.edit("app/Cargo.toml", " }", ", default-features = false }");
    assert_mentions(&failure(&mut build()), &["`c_api = true` needs the feature `std`"]);
}
