//! What makes a crate of the generated modules: its manifest, README and runtime.

use std::fs;
use std::path::Path;

use kernelgen_runtime::internal::SOURCE;
use kernelgen_template::TEMPLATES;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value, context};
use toml::de::DeTable;

use super::folder::Batch;
use super::model::{Interface, LoadedModel};
use super::runtime_source::{RUNTIME_FOLDER, Runtime};
use super::{prose, sizes};
use crate::error::Error;
use crate::problem::{Field, Isa, Role};
use crate::spec::{Bodies, KernelSpec, Spec, Weights};

/// How a crate fits into its user's project.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub runtime: Runtime,
    /// Leaves out the `[workspace]` table, so that a workspace around the folder can hold the crate.
    pub workspace_member: bool,
}

/// Every file but those under `src`.
pub fn files<'a>(
    spec: &Spec,
    models: &[LoadedModel],
    out: &Path,
    options: &Options,
) -> Result<Vec<Batch<'a>>, Error> {
    let example = spec.kernels.first().map(|KernelSpec { name, problem, .. }| {
        let sizes = Vec::from_iter(sizes::fields(problem).into_iter().map(|(name, _)| name));
        let (params, args) = (problem.params(), problem.args());
        context! {
            name => name.as_str(),
            params => initialisers(&[], params.iter().map(borrowed)),
            args => initialisers(&sizes, args.iter().map(borrowed)),
        }
    });
    let model = models.first().map(|LoadedModel { spec, interface, .. }| {
        let Interface { symbols, tensors } = interface;
        let symbols = Vec::from_iter(symbols.iter().map(|(field, _)| field.as_str()));
        let tensors = tensors.iter().map(|tensor| (tensor.field.as_str(), tensor.port.is_output));
        context! {
            name => spec.name.as_str(),
            external => spec.weights == Weights::External,
            args => initialisers(&symbols, tensors),
        }
    });
    let row = |name: &str, summary: String, isas: &[Isa]| {
        let isas = Vec::from_iter(isas.iter().map(|isa| format!("`{isa}`")));
        context! { name, summary, isas => isas.join(", ") }
    };
    let kernels = spec.modules().map(|it| row(&it.name, prose::headline(&it.chain), &it.isas));
    let kernels = kernels
        .chain(models.iter().map(|it| row(&it.spec.name, it.interface.headline(), &it.isas)));
    let values = context! {
        package => spec.crate_name.as_str(),
        library => spec.crate_name.replace('-', "_"),
        rust_version => env!("CARGO_PKG_RUST_VERSION"),
        runtime => options.runtime.dependency(out)?,
        dynasm => spec.bodies == Bodies::Dynasm,
        c_api => spec.c_api,
        workspace_member => options.workspace_member,
        kernels => kernels.collect::<Value>(),
        example,
        model,
    };

    let mut environment = Environment::empty();
    let syntax = SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the delimiters are the default ones"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    let mut files: Vec<Batch> = (TEMPLATES.iter())
        .map(|&(path, template)| {
            let text = environment.render_str(template, values.clone());
            let text = text.expect("the templates use only these values");
            Batch::single(path, move || text.clone())
        })
        .collect();
    if options.runtime == Runtime::Copy {
        let copies = SOURCE.iter().map(|&(path, text)| Batch::single(path, || text.to_owned()));
        files.extend(copies.map(|copy| copy.within(RUNTIME_FOLDER)));
    }
    Ok(files)
}

/// Its name, and whether a call writes it.
fn borrowed(field: &Field) -> (&str, bool) {
    (&field.name, field.role != Role::Input)
}

/// The braces of a struct expression that copies or borrows variables named like the fields.
fn initialisers<'a>(copied: &[&str], borrowed: impl Iterator<Item = (&'a str, bool)>) -> String {
    let borrow =
        |(name, is_written)| format!(" {name}: &{}{name}", if is_written { "mut " } else { "" });
    let copied = copied.iter().map(|name| format!(" {name}"));
    let fields: Vec<String> = copied.chain(borrowed.map(borrow)).collect();
    format!("{{{}{}}}", fields.join(","), if fields.is_empty() { "" } else { " " })
}

/// Cargo lets no manifest be both the root of a workspace and a member of one around it, and only
/// the user knows which is meant.
pub fn workspace_note(out: &Path) -> Option<String> {
    let out = fs::canonicalize(out).ok()?;
    let manifest =
        out.ancestors().skip(1).map(|folder| folder.join("Cargo.toml")).find(|path| {
            let text = fs::read_to_string(path).unwrap_or_default();
            DeTable::parse(&text).is_ok_and(|table| table.get_ref().contains_key("workspace"))
        })?;
    Some(format!(
        "the crate is a workspace of its own; to depend on it from the workspace of {}, \
         generate it with --workspace-member",
        manifest.display()
    ))
}
