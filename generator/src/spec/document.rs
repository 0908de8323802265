//! A spec as a whole: its version, the crate's options, the defaults, the kernels, chains and models.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use super::error::{LocatedFault, SourceText, SpecError};
use super::faults::{self, Checked, Faults};
use super::form::{self, Form, Key};
use super::kernel::{self, KernelSpec};
use super::model::{self, ModelSpec};
use super::module::ModuleSpec;
use super::node::{Node, TableNode};
use super::settings::{KeySpans, Settings};
use super::text::{self, read_text};
use super::{chain, limits, names};
use crate::problem::backquoted;
use crate::problem::keyword::{Keyword, keywords};

/// The newest version of the format that this release reads.
pub const VERSION: i64 = 1;

/// A checked spec file.
#[derive(Clone, Debug)]
pub struct Spec {
    /// The file, as it was named.
    pub path: PathBuf,
    /// A valid Cargo package name.
    pub crate_name: String,
    pub bodies: Bodies,
    pub c_api: bool,
    /// In the file's order. There is a kernel or a model.
    pub kernels: Vec<KernelSpec>,
    /// In the file's order.
    pub chains: Vec<ModuleSpec>,
    /// In the file's order.
    pub models: Vec<ModelSpec>,
    source: SourceText,
    /// Those of each kernel, and then of each chain.
    spans: Vec<KeySpans>,
    /// Likewise.
    names_isa: Vec<bool>,
}

/// The form in which a generated crate holds its machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bodies {
    Linked,
    Dynasm,
}

keywords! {
    Bodies { Linked = "linked", Dynasm = "dynasm" }
}

impl Spec {
    /// An ONNX file, which is known by its extension, stands for a spec with that one model.
    pub fn read(path: &Path) -> Result<Self, SpecError> {
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) {
            let mut spec = Self::parse("[[model]]\nfile = ''", path)?;
            (spec.models[0].name, spec.models[0].file) =
                (names::module_of_file(path), path.to_owned());
            return Ok(spec);
        }
        Self::parse(&read_text(path)?, path)
    }

    /// `path` names the text in messages and gives the default crate name.
    pub fn parse(text: &str, path: &Path) -> Result<Self, SpecError> {
        text::check_size(text.len(), path)?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let source = SourceText::new(text, path);
        text::check_counts(text, &source)?;
        let document = DeTable::parse(text).map_err(|cause| source.syntax_error(&cause))?;
        let faults = Faults::default();
        match Self::check(document.get_ref(), &source, path, &faults) {
            Ok(spec) if faults.none().is_ok() => Ok(spec),
            _ => Err(source.error(faults.into_vec())),
        }
    }

    /// The number of modules: one for each kernel, and after those one for each chain.
    pub fn module_count(&self) -> usize {
        self.spans.len()
    }

    pub fn module(&self, index: usize) -> ModuleSpec {
        match self.kernels.get(index) {
            Some(kernel) => kernel.clone().into(),
            None => self.chains[index - self.kernels.len()].clone(),
        }
    }

    pub fn modules(&self) -> impl Iterator<Item = ModuleSpec> {
        (0..self.module_count()).map(|index| self.module(index))
    }

    pub fn module_names(&self) -> Vec<&str> {
        let kernels = self.kernels.iter().map(|kernel| kernel.name.as_str());
        kernels.chain(self.chains.iter().map(|chain| chain.name.as_str())).collect()
    }

    /// Whether a module's `isa` is written, in a kernel's table or in `[defaults]`.
    pub fn names_isa(&self, module: usize) -> bool {
        self.names_isa[module]
    }

    /// An error at `key` of a module, or at the module's header if the key is not written.
    pub fn fault(&self, module: usize, key: &str, message: impl fmt::Display) -> SpecError {
        let fault = LocatedFault::new(self.spans[module].of(key), message);
        let kernel = self.kernels.get(module).map(|kernel| kernel.name.clone());
        self.source.error(vec![LocatedFault { kernel, ..fault }])
    }

    fn check(
        document: &DeTable,
        source: &SourceText,
        path: &Path,
        faults: &Faults,
    ) -> Checked<Self> {
        let root = TableNode::root(document, faults);
        // The keys of a newer format would all be reported as unknown.
        root.optional("version", check_version)?;
        root.allow(&form::names(&root_keys()));

        let crate_keys = form::names(&crate_keys());
        let options = root.optional("crate", |node| node.table(&crate_keys)).ok().flatten();
        let options = options.unwrap_or_else(|| root.empty());
        let crate_name = options.optional("name", names::package);
        let bodies = options.optional("bodies", Node::keyword);
        let c_api = options.optional("c_api", Node::boolean);

        let kernels = read_kernels(&root, faults)?;
        let chains = read_chains(&root, &kernels, faults);
        let models = read_models(&root, path, faults);
        let kernels = faults::all(kernels.into_iter().map(|(_, kernel)| kernel))?;
        let (kernels, mut spans): (Vec<_>, Vec<_>) = kernels.into_iter().unzip();
        let mut names_isa = Vec::from_iter(spans.iter().map(|spans| spans.has("isa")));
        let chains = chains?.into_iter().map(|(chain, own_spans, is_named)| {
            spans.push(own_spans);
            names_isa.push(is_named);
            chain
        });
        let chains = chains.collect();
        Ok(Self {
            path: path.to_owned(),
            crate_name: crate_name?.unwrap_or_else(|| names::package_of_file(path)),
            bodies: bodies?.unwrap_or(Bodies::Linked),
            c_api: c_api?.unwrap_or(false),
            kernels,
            chains,
            models: models?,
            source: source.clone(),
            spans,
            names_isa,
        })
    }
}

/// The form of a whole spec.
pub fn form() -> Form {
    Form::Table(root_keys())
}

fn root_keys() -> Vec<Key> {
    // Any other key that a kernel needs may come from `[defaults]`.
    let mut own = Settings::keys();
    let defaults = Form::Table(own[1..].to_vec());
    own[0].required = true;
    vec![
        Key::new("version", Form::Integer(1..=VERSION)).meaning("The version of the format."),
        Key::new("crate", Form::Table(crate_keys())).meaning("Options of the generated crate."),
        Key::new("defaults", defaults).meaning("Keys for each kernel that lacks them."),
        Key::new("kernel", Form::Table(own).list(0..=limits::KERNELS)),
        Key::new("chain", Form::Table(chain::keys()).list(0..=limits::CHAINS)),
        Key::new("model", Form::Table(model::keys()).list(0..=limits::MODELS)),
    ]
}

fn crate_keys() -> Vec<Key> {
    vec![
        Key::new("name", names::PACKAGE).meaning("The package's name; the file's stem by default."),
        Key::new("bodies", Form::keyword::<Bodies>())
            .meaning("How machine code is held; `linked` by default."),
        Key::new("c_api", Form::Boolean).meaning("Adds a C header and `extern \"C\"` functions."),
    ]
}

fn check_version(node: &Node) -> Checked<()> {
    match node.positive()? {
        newer if newer > VERSION => Err(node.fault(format_args!(
            "is {newer}, but this kernelgen reads nothing newer than version {VERSION}"
        ))),
        _ => Ok(()),
    }
}

/// A `[[kernel]]` table: its name, if that is valid, and what it describes.
type ReadKernel = (Option<String>, Checked<(KernelSpec, KeySpans)>);

/// The tables that are each headed `[[key]]`.
fn tables<'a>(root: &TableNode<'a>, key: &str, limit: usize) -> Checked<Vec<Node<'a>>> {
    let nodes = root.optional(key, |node| match node.value {
        DeValue::Array(_) => node.list(limit),
        _ => Err(node.fault(format_args!("must be a list of tables, each headed `[[{key}]]`"))),
    });
    Ok(nodes?.unwrap_or_default())
}

fn read_kernels(root: &TableNode, faults: &Faults) -> Checked<Vec<ReadKernel>> {
    // `name` is the first key.
    let defaults = root.optional("defaults", |node| node.section(&Settings::KEYS[1..]));
    let defaults = defaults?.unwrap_or_else(|| root.empty());
    let mut inherited = Settings::read(&defaults, None);
    inherited.name.clear();

    let nodes = tables(root, "kernel", limits::KERNELS)?;
    if nodes.is_empty()
        && root.get("model").is_none_or(|it| it.value.as_array().is_some_and(|all| all.is_empty()))
    {
        return Err(root.place.fault("the spec has no `[[kernel]]` table, and no `[[model]]`"));
    }

    let mut names = HashSet::new();
    let kernels = nodes.iter().take_while(|_| !faults.is_full()).map(|node| {
        let table = match node.section(Settings::KEYS) {
            Ok(table) => table,
            Err(reported) => return (None, Err(reported)),
        };
        let mut settings = Settings::read(&table, Some(&inherited));
        let name = settings.name.get().ok().flatten();
        if let Some(name) = &name
            && !names.insert(name.clone())
        {
            settings.name.fault(format_args!("`{name}` is already taken by an earlier kernel"));
        }
        let kernel = faults.in_kernel(name.clone(), || kernel::resolve(&mut settings, faults));
        (name, kernel.map(|it| (it, KeySpans::new(&table, Some(&defaults), Settings::KEYS))))
    });
    Ok(kernels.collect())
}

/// Each chain, with whether it names its instruction sets.
fn read_chains(
    root: &TableNode,
    kernels: &[ReadKernel],
    faults: &Faults,
) -> Checked<Vec<(ModuleSpec, KeySpans, bool)>> {
    let kernels = kernels.iter().filter_map(|(name, kernel)| {
        Some((name.as_deref()?, kernel.as_ref().map_err(|reported| *reported)))
    });
    let (kernels, keys): (chain::Kernels, _) = (kernels.collect(), form::names(&chain::keys()));
    let (nodes, mut names) = (tables(root, "chain", limits::CHAINS)?, HashSet::new());
    faults::all(nodes.iter().take_while(|_| !faults.is_full()).map(|node| {
        let table = node.section(&keys)?;
        if let Some(node) = table.get("name")
            && let Some(name) = node.value.as_str()
            && (kernels.contains_key(name) || !names.insert(name))
        {
            let owner = if kernels.contains_key(name) { "a kernel" } else { "an earlier chain" };
            node.fault(format_args!("{} is already taken by {owner}", backquoted(name)));
        }
        let (chain, names_isa) = chain::read(&table, &kernels)?;
        Ok((chain, KeySpans::new(&table, None, &keys), names_isa))
    }))
}

fn read_models(root: &TableNode, path: &Path, faults: &Faults) -> Checked<Vec<ModelSpec>> {
    let others = ["kernel", "chain"].into_iter().filter_map(|key| root.get(key)?.value.as_array());
    let others = others
        .flat_map(|all| all.iter())
        .filter_map(|it| it.get_ref().get("name")?.get_ref().as_str());
    let (mut names, keys) =
        (HashSet::<String>::from_iter(others.map(str::to_owned)), form::names(&model::keys()));
    let (nodes, folder) =
        (tables(root, "model", limits::MODELS)?, path.parent().unwrap_or(Path::new("")));
    faults::all(nodes.iter().take_while(|_| !faults.is_full()).map(|node| {
        let table = node.section(&keys)?;
        let model = model::read(&table, folder)?;
        if names.insert(model.name.clone()) {
            return Ok(model);
        }
        let place = table.get("name").map_or(table.place, |name| name.place);
        Err(place.fault(format_args!("the `name` `{}` is already taken", model.name)))
    }))
}
