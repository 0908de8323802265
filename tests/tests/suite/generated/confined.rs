//! Linked kernels need neither the standard library nor executable memory of their own.

use kernelgen::problem::Isa;
use kernelgen::spec::Spec;

use super::project::{Project, assert_mentions, failure, shared_runtime, small, spec, stdout};

const LAYER: &str = "isa = ['avx512', 'avx2', 'sse41', 'portable']\nalgorithm = 'direct'";

/// What a fixture prints: the best body for this CPU, and a sum of six products of 1 and 2.
fn expected(spec: &Spec) -> String {
    let best = spec.kernels[0].isas.iter().filter(|isa| isa.is_available()).max().unwrap();
    format!("{best} 12")
}

#[test]
fn a_program_without_std_detects_the_cpu_and_runs() {
    let project = Project::new("no-std");
    let spec = spec(&small("layer", LAYER));
    project.generate(&spec, &shared_runtime()).unwrap();
    let tables = "[dependencies]\nkernels = { path = '../kernels', default-features = false }\n\
                  [profile.dev]\npanic = 'abort'\n";
    project.app(tables, include_str!("../../../fixtures/no_std.rs"));
    assert_eq!(stdout(&mut project.cargo("app", &["run"])), expected(&spec));

    let with_std = failure(&mut project.cargo("app", &["check", "--features", "kernels/std"]));
    assert_mentions(&with_std, &["duplicate lang item"]);
}

#[test]
fn linked_bodies_run_where_executable_mappings_are_denied() {
    let project = Project::new("no-exec");
    let linked = spec(&small("layer", LAYER));
    project.generate(&linked, &shared_runtime()).unwrap();
    let tables = "[dependencies]\nkernels.path = '../kernels'\nlibc = '0.2'\n";
    project.app(tables, include_str!("../../../fixtures/no_exec.rs"));
    assert_eq!(stdout(&mut project.cargo("app", &["run"])), expected(&linked));

    // The denial is real: it stops a body that is assembled at run time.
    if !Isa::Sse41.is_available() {
        return eprintln!("skipped sse41, which this CPU lacks");
    }
    let dynasm = spec(&format!("[crate]\nbodies = 'dynasm'\n{}", small("layer", "isa = 'sse41'")));
    project.generate(&dynasm, &shared_runtime()).unwrap();
    assert_mentions(&failure(&mut project.cargo("app", &["run"])), &["Assembly", "denied"]);
}
