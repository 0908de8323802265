//! Imports point one way: no files of a crate import each other, directly or round a cycle.
//!
//! A file imports another if a `use` or a path in it leads there. So a `mod.rs` either imports its
//! children or is imported by them. Code under `#[cfg(test)]` does not count.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, ItemMod, Token, UseTree};

const ROOTS: [&str; 3] =
    ["generator/src/lib.rs", "generator/cli/src/main.rs", "runtime/src/lib.rs"];

/// A path from the crate's root.
type Names = Vec<String>;
/// What each module imports.
type Imports = BTreeMap<Names, BTreeSet<Names>>;

#[test]
fn no_files_or_folders_import_each_other() {
    for root in ROOTS {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(root);
        let files = imports(&|module| source(&path, module));
        assert!(files.values().filter(|imported| !imported.is_empty()).count() > 10, "{root}");
        for graph in [&files, &by_folder(&files)] {
            if let Some(cycle) = cycle(graph) {
                panic!("the modules of {root} import in a cycle: {cycle}");
            }
        }
    }
}

#[test]
fn only_its_backend_knows_x86() {
    let marks = ["iced_x86", "sysv", "xmm(", "ymm(", "zmm(", "`rax", "`rbp", "`rsp", "mxcsr"];
    assert_confined("backend/x86", &marks);
}

#[test]
fn only_its_backend_knows_aarch64() {
    assert_confined("backend/aarch64", &["fmla", "sdot", "`x18", "`x29", "fpcr"]);
}

fn assert_confined(folder: &str, marks: &[&str]) {
    let generator = Path::new(env!("CARGO_MANIFEST_DIR")).join("../generator/src");
    let files =
        walkdir::WalkDir::new(&generator).into_iter().map(|entry| entry.unwrap().into_path());
    let (inside, outside): (Vec<_>, Vec<_>) = files
        .filter(|path| path.is_file())
        .partition(|path| path.starts_with(generator.join(folder)));
    let has =
        |path: &Path, mark: &str| fs::read_to_string(path).unwrap().to_lowercase().contains(mark);
    for mark in marks {
        assert!(inside.iter().any(|path| has(path, mark)), "{mark} is no mark of {folder}");
        assert_eq!(outside.iter().find(|path| has(path, mark)), None, "{mark}");
    }
}

#[test]
fn each_way_to_import_is_seen() {
    let with = |text: &str| {
        let files = imports(&|module| match &*module.join("::") {
            "" => "mod a; mod b;".to_owned(),
            "a" => "pub mod inner; pub use inner::Thing;".to_owned(),
            "a::inner" => "use crate::b::Other;".to_owned(),
            _ => text.to_owned(),
        });
        cycle(&files)
    };
    for text in [
        "use crate::a::Thing;",
        "use super::{a::{self, Thing as Renamed}};",
        "use crate::a::*;",
        "fn f(_: crate::a::Thing) {}",
        "fn f() { vec![super::a::Thing::new()]; }",
        "mod nested { use super::super::a::Thing; }",
    ] {
        assert_eq!(with(text).as_deref(), Some("a → a::inner → b → a"), "{text}");
    }
    for text in [
        "#[cfg(test)] mod tests { use crate::a::Thing; }",
        "/// [`crate::a::Thing`]\npub(crate) struct Other;",
        "mod nested { use super::Other; }",
    ] {
        assert_eq!(with(text), None, "{text}");
    }
}

/// The text of a module that has a file.
fn source(root: &Path, module: &[String]) -> String {
    let stem = root.with_file_name(module.join("/"));
    let paths = match module {
        [] => vec![root.to_owned()],
        _ => vec![stem.with_extension("rs"), stem.join("mod.rs")],
    };
    let text = paths.iter().find_map(|path| fs::read_to_string(path).ok());
    text.unwrap_or_else(|| panic!("none of {paths:?} can be read"))
}

/// For each file of a crate, the others that it imports.
fn imports(source: &dyn Fn(&[String]) -> String) -> Imports {
    let (mut paths, mut unread) = (BTreeMap::new(), vec![Names::new()]);
    while let Some(module) = unread.pop() {
        let mut reader = Reader { module: module.clone(), ..Reader::default() };
        reader.visit_file(&syn::parse_file(&source(&module)).expect("valid Rust"));
        paths.insert(module, reader.absolute_paths());
        unread.extend(reader.files);
    }
    let file_of = |path: &Names| {
        let mut prefixes = (0..=path.len()).rev().map(|length| path[..length].to_vec());
        prefixes.find(|prefix| paths.contains_key(prefix)).expect("the root is a file")
    };
    let imported = paths.iter().map(|(file, own)| {
        (file.clone(), own.iter().map(file_of).filter(|other| other != file).collect())
    });
    imported.collect()
}

/// With all that lies in one module of the root taken as one.
fn by_folder(files: &Imports) -> Imports {
    let top = |file: &Names| Names::from_iter(file.first().cloned());
    let mut folders = Imports::new();
    for (file, imported) in files {
        let others = imported.iter().map(top).filter(|other| *other != top(file));
        folders.entry(top(file)).or_default().extend(others);
    }
    folders
}

/// The first cycle, if there is any.
fn cycle(graph: &Imports) -> Option<String> {
    fn search<'a>(
        graph: &'a Imports,
        module: &'a Names,
        trail: &mut Vec<&'a Names>,
        seen: &mut BTreeSet<&'a Names>,
    ) -> Option<String> {
        if let Some(start) = trail.iter().position(|&earlier| earlier == module) {
            let name = |it: &Names| if it.is_empty() { "crate".to_owned() } else { it.join("::") };
            let names = trail[start..].iter().copied().chain([module]).map(name);
            return Some(Vec::from_iter(names).join(" → "));
        }
        let imported = graph.get(module).filter(|_| seen.insert(module))?;
        trail.push(module);
        let found = imported.iter().find_map(|next| search(graph, next, trail, seen));
        trail.pop();
        found
    }
    let mut seen = BTreeSet::new();
    graph.keys().find_map(|module| search(graph, module, &mut Vec::new(), &mut seen))
}

/// Collects the paths of one file.
#[derive(Default)]
struct Reader {
    /// The one being read: the file's, or one written within it.
    module: Names,
    /// The modules that it declares, whose text is in other files.
    files: Vec<Names>,
    /// The path that a `mod` or a `use` gives each name.
    scope: BTreeMap<String, Names>,
    paths: Vec<Names>,
}

impl Reader {
    /// Starts the path with `crate` if it starts with `self` or `super`.
    fn anchored(&self, path: &[String]) -> Names {
        let own = path.iter().take_while(|name| *name == "self" || *name == "super").count();
        if own == 0 {
            return path.to_vec();
        }
        let depth = self.module.len() - path.iter().filter(|name| *name == "super").count();
        [&["crate".to_owned()], &self.module[..depth], &path[own..]].concat()
    }

    /// Those that stay within the crate.
    fn absolute_paths(&self) -> Vec<Names> {
        let absolute = |path: &Names| {
            let start = self.scope.get(&path[0]).map_or(&path[..1], Vec::as_slice);
            (start[0] == "crate").then(|| [&start[1..], &path[1..]].concat())
        };
        self.paths.iter().filter_map(absolute).collect()
    }

    fn read_use(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| {
            Names::from_iter(
                prefix
                    .iter()
                    .cloned()
                    .chain((name != "self" || prefix.is_empty()).then(|| name.to_string())),
            )
        };
        let (path, alias) = match tree {
            UseTree::Path(step) => return self.read_use(&with(&step.ident), &step.tree),
            UseTree::Group(all) => {
                return all.items.iter().for_each(|it| self.read_use(prefix, it));
            }
            UseTree::Glob(_) => return self.paths.push(self.anchored(prefix)),
            UseTree::Name(name) => (with(&name.ident), None),
            UseTree::Rename(name) => (with(&name.ident), Some(name.rename.to_string())),
        };
        let name = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        let path = self.anchored(&path);
        self.scope.entry(name).or_insert(path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for Reader {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(import) if !is_for_tests(&import.attrs) => self.read_use(&[], &import.tree),
            Item::Use(_) => {}
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_item_mod(&mut self, module: &ItemMod) {
        if is_for_tests(&module.attrs) {
            return;
        }
        let name = module.ident.to_string();
        self.scope.insert(name.clone(), self.anchored(&["self".to_owned(), name.clone()]));
        self.module.push(name);
        match &module.content {
            Some((_, items)) => items.iter().for_each(|item| self.visit_item(item)),
            None => self.files.push(self.module.clone()),
        }
        self.module.pop();
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A single name is a variable's, or has its `use`.
        if path.segments.len() > 1 && path.leading_colon.is_none() {
            let names = Names::from_iter(path.segments.iter().map(|it| it.ident.to_string()));
            self.paths.push(self.anchored(&names));
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        // The paths in `quote!` are those of generated code.
        if !call.path.is_ident("quote")
            && let Ok(arguments) =
                call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)
        {
            arguments.iter().for_each(|argument| self.visit_expr(argument));
        }
        self.visit_path(&call.path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let condition = attribute.parse_args::<syn::Ident>();
        attribute.path().is_ident("cfg") && condition.is_ok_and(|name| name == "test")
    })
}
