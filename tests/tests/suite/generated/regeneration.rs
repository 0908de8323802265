//! Generating into a folder again changes what it must and loses nothing.

use std::fs;

use kernelgen::driver;
use kernelgen::render::{Options, Report, Runtime};

use super::project::{Project, assert_mentions, shared_runtime, small, spec, tree};

const BODY: &str = "kernels/src/first/avx2.rs";

fn generate(project: &Project, kernels: &[(&str, &str)]) -> Result<Report, kernelgen::Error> {
    let tables: String = kernels.iter().map(|(name, keys)| small(name, keys)).collect();
    let header = "[crate]\nbodies = \"dynasm\"\n[defaults]\nisa = [\"avx2\", \"portable\"]\n";
    project.generate(&spec(&format!("{header}{tables}")), &Options::default())
}

#[test]
fn only_what_changed_is_rewritten_and_the_result_is_that_of_a_fresh_folder() {
    let project = Project::new("again");
    let kernels = [("first", ""), ("second", ""), ("third", "")];
    let first = generate(&project, &kernels).unwrap();
    let modified = || fs::metadata(project.path(BODY)).unwrap().modified().unwrap();
    let before = modified();
    let expected = Report { unchanged: first.written, ..Report::default() };
    assert_eq!(generate(&project, &kernels).unwrap(), expected);

    let kernels = [("first", ""), ("second", "bias = true\nisa = \"sse41\"")];
    let report = generate(&project, &kernels).unwrap();
    let written = ["README.md", "src/second/mod.rs", "src/second/sse41.rs", "src/lib.rs"];
    assert_eq!(report.written, written.map(|file| project.path("kernels").join(file)));
    assert_eq!(modified(), before);
    assert!(!project.path("kernels/src/third").exists());

    let fresh = Project::new("again-fresh");
    generate(&fresh, &kernels).unwrap();
    assert!(tree(&project.path("kernels")) == tree(&fresh.path("kernels")));
}

#[test]
fn a_foreign_file_in_the_way_stops_everything() {
    for file in ["Cargo.toml", "src/lib.rs", "src/first/avx2.rs/notes", "src/first"] {
        let project = Project::new("foreign");
        project.write(&format!("kernels/{file}"), "mine");
        let before = tree(&project.path("kernels"));
        let error = generate(&project, &[("first", "")]).unwrap_err().to_string();
        assert_mentions(&error, &[file.trim_end_matches("/notes")]);
        assert_eq!(tree(&project.path("kernels")), before);
    }
}

#[test]
fn an_edit_survives_and_blocks_only_a_change_to_its_file() {
    let project = Project::new("edits");
    generate(&project, &[("first", "")]).unwrap();
    project.edit(BODY, "; ret", "; nop\n; ret");
    let edited = project.read(BODY);

    let report = generate(&project, &[("first", ""), ("second", "")]).unwrap();
    assert_mentions(&report.notes.concat(), &["kept the edits", "avx2.rs"]);

    let before = tree(&project.path("kernels"));
    let error = generate(&project, &[("first", "bias = true")]).unwrap_err();
    assert_mentions(&error.to_string(), &["nothing was written", "avx2.rs was edited"]);
    assert!(tree(&project.path("kernels")) == before);

    let report = generate(&project, &[("second", "")]).unwrap();
    assert_mentions(&report.notes.concat(), &["avx2.rs, which is edited but unused"]);
    assert_eq!(project.read(BODY), edited);
}

#[test]
fn an_obstacle_at_the_last_kernel_stops_the_first_from_being_written() {
    for (last, reason) in [("third", "was not generated"), ("second", "was edited")] {
        let project = Project::new("late-obstacle");
        generate(&project, &[("first", ""), ("second", "")]).unwrap();
        project.edit("kernels/src/second/avx2.rs", "; ret", "; nop\n; ret");
        project.write("kernels/src/third/avx2.rs", "mine");
        let before = tree(&project.path("kernels"));
        let kernels = [("first", "bias = true"), (last, "bias = true")];
        let error = generate(&project, &kernels).unwrap_err().to_string();
        assert_mentions(&error, &["nothing was written", last, reason]);
        assert!(tree(&project.path("kernels")) == before);
    }
}

#[test]
fn a_file_that_appears_during_the_run_is_not_lost() {
    let project = Project::new("meanwhile");
    let spec = spec(&(small("first", "") + &small("second", "")));
    let mine = "kernels/src/second/mod.rs";
    let mut meddle = |_: &str| project.write(mine, "mine");
    let error = driver::generate(&spec, &project.path("kernels"), &shared_runtime(), &mut meddle);
    assert_mentions(&error.unwrap_err().to_string(), &["changed during the run", "mod.rs"]);
    assert_eq!(project.read(mine), "mine");
}

#[test]
fn copies_and_additions_stay_and_line_endings_are_no_edit() {
    let project = Project::new("additions");
    generate(&project, &[("first", "")]).unwrap();
    project.write("kernels/src/first/backup.rs", project.read(BODY));
    project.write("kernels/src/first/notes.rs", [0xff, b'\n']);
    project.edit(BODY, "\n", "\r\n");
    let report = generate(&project, &[("second", "")]).unwrap();
    let removed = ["avx2.rs", "mod.rs", "portable.rs"];
    assert_eq!(report.removed, removed.map(|file| project.path("kernels/src/first").join(file)));
    assert_eq!(fs::read_dir(project.path("kernels/src/first")).unwrap().count(), 2);
}

#[test]
fn the_copy_of_the_runtime_goes_once_it_is_unused() {
    let project = Project::new("copy");
    let spec = spec(&small("first", "isa = \"portable\""));
    project.generate(&spec, &Options::default()).unwrap();
    let runtime = Runtime::Path(project.path("kernels/runtime"));
    let report = project.generate(&spec, &Options { runtime, ..Options::default() }).unwrap();
    assert!(report.removed.is_empty());
    project.generate(&spec, &shared_runtime()).unwrap();
    assert!(!project.path("kernels/runtime").exists());
}

#[test]
fn what_an_interrupted_run_left_is_removed() {
    let project = Project::new("interrupted");
    generate(&project, &[("first", "")]).unwrap();
    let before = tree(&project.path("kernels"));
    for folder in [".", "src", "src/first", "src/gone", "runtime/src"] {
        project.write(&format!("kernels/{folder}/.kernelgen-0123456789abcdef.tmp"), "half");
    }
    generate(&project, &[("first", "")]).unwrap();
    assert!(tree(&project.path("kernels")) == before);
}
