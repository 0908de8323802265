//! A spec as a whole: its version, the crate's options, the defaults and the list of kernels.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use super::error::{LocatedFault, SourceText, SpecError};
use super::faults::{self, Checked, Faults};
use super::form::{self, Form, Key};
use super::kernel::{self, KernelSpec};
use super::node::{Node, TableNode};
use super::settings::{KeySpans, Settings};
use super::text::{self, read_text};
use super::{limits, names};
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
    /// Not empty, in the file's order.
    pub kernels: Vec<KernelSpec>,
    source: SourceText,
    spans: Vec<KeySpans>,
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
    pub fn read(path: &Path) -> Result<Self, SpecError> {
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

    /// Whether a kernel's `isa` is written, in its table or in `[defaults]`.
    pub fn names_isa(&self, kernel: usize) -> bool {
        self.spans[kernel].has("isa")
    }

    /// An error at `key` of a kernel, or at the kernel's header if the key is not written.
    pub fn fault(&self, kernel: usize, key: &str, message: impl fmt::Display) -> SpecError {
        let fault = LocatedFault::new(self.spans[kernel].of(key), message);
        self.source
            .error(vec![LocatedFault { kernel: Some(self.kernels[kernel].name.clone()), ..fault }])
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

        let (kernels, spans) = read_kernels(&root, faults)?.into_iter().unzip();
        Ok(Self {
            path: path.to_owned(),
            crate_name: crate_name?.unwrap_or_else(|| names::package_of_file(path)),
            bodies: bodies?.unwrap_or(Bodies::Linked),
            c_api: c_api?.unwrap_or(false),
            kernels,
            source: source.clone(),
            spans,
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
        Key::new("kernel", Form::Table(own).list(1..=limits::KERNELS)).required(),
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

fn read_kernels(root: &TableNode, faults: &Faults) -> Checked<Vec<(KernelSpec, KeySpans)>> {
    // `name` is the first key.
    let defaults = root.optional("defaults", |node| node.section(&Settings::KEYS[1..]));
    let defaults = defaults?.unwrap_or_else(|| root.empty());
    let mut inherited = Settings::read(&defaults, None);
    inherited.name.clear();

    let nodes = root.optional("kernel", |node| match node.value {
        DeValue::Array(_) => node.list(limits::KERNELS),
        _ => Err(node.fault("must be a list of tables, each headed `[[kernel]]`")),
    })?;
    let Some(nodes) = nodes.filter(|nodes| !nodes.is_empty()) else {
        return Err(root.place.fault("the spec has no `[[kernel]]` table"));
    };

    let mut names = HashSet::new();
    let kernels = nodes.iter().take_while(|_| !faults.is_full()).map(|node| {
        let table = node.section(Settings::KEYS)?;
        let settings = Settings::read(&table, Some(&inherited));
        let name = settings.name.get().ok().flatten();
        if let Some(name) = &name
            && !names.insert(name.clone())
        {
            settings.name.fault(format_args!("`{name}` is already taken by an earlier kernel"));
        }
        let kernel = faults.in_kernel(name, || kernel::resolve(&settings, faults))?;
        Ok((kernel, KeySpans::new(&table, Some(&defaults), Settings::KEYS)))
    });
    faults::all(kernels)
}
