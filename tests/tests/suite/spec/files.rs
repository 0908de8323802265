//! Specs as files: the ones that the project ships, their names and their sizes.

use std::fs;
use std::path::{Path, PathBuf};

use kernelgen::problem::limits::POST_OPS;
use kernelgen::spec::{Spec, limits};

use super::{kernel, parse, refuses};

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[test]
fn the_ready_specs_are_valid() {
    let files: Vec<_> = fs::read_dir(project("kernel-specs")).unwrap().collect();
    assert!(files.len() >= 8);
    for path in files.into_iter().map(|entry| entry.unwrap().path()) {
        let (text, spec) = (fs::read_to_string(&path).unwrap(), Spec::read(&path).unwrap());
        let headers = ["[[kernel]]", "[[chain]]"].map(|header| text.matches(header).count());
        assert_eq!([spec.kernels.len(), spec.chains.len()], headers);
    }
}

#[test]
fn the_examples_in_the_manual_are_valid() {
    let manual = fs::read_to_string(project("docs/spec.md")).unwrap();
    let examples: Vec<_> =
        manual.split("```").filter_map(|part| part.strip_prefix("toml")).collect();
    assert!(!examples.is_empty());
    for example in examples {
        parse(example).unwrap();
    }
}

#[test]
fn any_file_name_gives_a_package_name() {
    for (file, expected) in [
        ("specs/my-net.toml", "my-net"),
        ("my net.v2.toml", "my_net_v2"),
        ("3d.toml", "kernels_3d"),
        ("-x.toml", "kernels_-x"),
        ("match.toml", "kernels_match"),
        ("std.toml", "kernels_std"),
        ("网络.toml", "kernels"),
    ] {
        assert_eq!(Spec::parse(&kernel(""), Path::new(file)).unwrap().crate_name, expected);
    }
}

#[test]
fn what_is_not_a_text_file_is_refused_by_name() {
    let binary = Path::new(env!("CARGO_TARGET_TMPDIR")).join("binary.toml");
    fs::write(&binary, [0xff, 0xfe, b'a', 0]).unwrap();
    for path in [project("kernel-specs"), project("absent.toml"), binary] {
        let message = Spec::read(&path).unwrap_err().to_string();
        assert!(message.contains(&format!("cannot read {}", path.display())), "{message}");
    }
}

#[test]
fn another_encoding_is_to_be_saved_as_utf_8() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("encoded.toml");
    for (bytes, line) in [(&b"\n# gr\xf6\xdfe"[..], 2), (b"\xff\xfea\0", 1), (b"a\0=\0", 1)] {
        fs::write(&path, bytes).unwrap();
        let message = Spec::read(&path).unwrap_err().to_string();
        let expected = format!("line {line} is not UTF-8 text; save the file as UTF-8");
        assert!(message.ends_with(&expected), "{message}");
    }
}

#[test]
fn a_spec_of_countless_values_is_refused() {
    for entry in ["{a.a=1},", "[[1]],", "1,", "{a.b.c.d.e.f.g.h=1},"] {
        let entries = entry.repeat(limits::SPEC_BYTES / entry.len() - 1);
        refuses(&format!("x=[{entries}]"), "exceeds the limit");
    }
}

#[test]
fn the_most_kernels_may_have_every_key_and_post_op() {
    let isas = ["avx512_bf16", "avx512_vnni", "avx512", "avx2_vnni", "avx2", "sse41"];
    let rest = "op='deconv'; pass='forward'; batch=1; groups=1; stride=[1,1]; dilation=[1,1]; \
        padding=[[0,0],[0,0]]; output_padding=[0,0]; bias=true; dtype.src='u8'; dtype.weights='i8'; \
        layout.src='nchw'; scales.src='scalar'; zero_points.src='scalar'; algorithm='auto'; \
        isa=['avx2']; cache_kib.l1=32; core='znver3'; dynamic=['batch']; streaming=false";
    // Headers make for the most brackets and dots.
    let tables = isas.map(|isa| format!("[kernel.blocking.{isa}]\ntuned=[]\n")).concat()
        + &"[[kernel.post_ops]]\nop='abs'\n".repeat(POST_OPS);
    let one = kernel(rest) + &tables;
    let all = (0..limits::KERNELS).map(|n| one.replace("probe", &format!("k{n}")));
    assert_eq!(parse(&String::from_iter(all)).unwrap().kernels.len(), limits::KERNELS);
}

#[cfg(unix)]
#[test]
fn an_endless_file_is_refused() {
    assert!(Spec::read(Path::new("/dev/zero")).unwrap_err().to_string().contains("limit"));
}

#[test]
fn the_largest_spec_is_read_and_no_larger_one() {
    let kernels: String = (0..limits::KERNELS).map(|n| kernel(&format!("name = 'k{n}'"))).collect();
    refuses(&(kernels.clone() + &kernel("")), "`kernel`|limit");
    let full = "#".repeat(limits::SPEC_BYTES - kernels.len() - 1) + "\n" + &kernels;
    assert_eq!(parse(&full).unwrap().kernels.len(), limits::KERNELS);
    refuses(&(full + "\n"), "16 MiB|limit");
}
