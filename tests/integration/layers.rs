//! The import rules: the table in `docs/architecture.md`, and no cycle inside any folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

use crate::lab::project;

/// Such as `["migration", "volume", "actor"]`.
type Name = Vec<String>;

/// One file, without its tests.
#[derive(Default)]
struct Module {
    /// As they are written.
    paths: Vec<Name>,
    /// What each `pub use` stands for. One that the file does not use itself is no import.
    exports: BTreeMap<String, Name>,
    text: String,
}

struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read() -> Self {
        let mut all = Self(BTreeMap::new());
        all.add(Name::new(), project("src/lib.rs").as_ref());
        all
    }

    fn add(&mut self, name: Name, file: &Path) {
        let mut module = Module { text: fs::read_to_string(file).unwrap(), ..Module::default() };
        let mut code = TokenStream::new();
        for item in syn::parse_file(&module.text).unwrap().items {
            match item {
                Item::Mod(child) if child.attrs.iter().any(|one| one.path().is_ident("cfg")) => {}
                Item::Mod(child) if child.content.is_none() => {
                    let folder = file.with_file_name(child.ident.to_string());
                    let file =
                        if folder.is_dir() { folder.join("mod.rs") } else { folder.with_extension("rs") };
                    self.add([name.clone(), vec![child.ident.to_string()]].concat(), &file);
                }
                Item::Use(import) if import.vis == Visibility::Inherited => {
                    module.paths.extend(leaves(&import.tree).into_iter().map(|(_, path)| path))
                }
                Item::Use(export) => module.exports.extend(leaves(&export.tree)),
                other => other.to_tokens(&mut code),
            }
        }
        for path in paths_in(code) {
            module.paths.push(module.exports.get(&path[0]).cloned().unwrap_or(path));
        }
        self.0.insert(name, module);
    }

    /// The file that defines what `path` names in `from`. Anything foreign gives `from` itself.
    fn resolve(&self, from: &[String], path: &[String]) -> Name {
        let Some((first, rest)) = path.split_first() else { return from.to_vec() };
        let child = [from, std::slice::from_ref(first)].concat();
        match (first.as_str(), self.0[from].exports.get(first)) {
            ("crate", _) => self.resolve(&[], rest),
            ("super", _) => self.resolve(&from[..from.len() - 1], rest),
            ("self", _) => self.resolve(from, rest),
            _ if self.0.contains_key(&child) && !rest.is_empty() => self.resolve(&child, rest),
            (_, Some(origin)) if origin.len() > 1 => self.resolve(from, &[origin, rest].concat()),
            _ if self.0.contains_key(&child) => child,
            _ => from.to_vec(),
        }
    }

    fn imports(&self) -> BTreeSet<(Name, Name)> {
        let of = |(name, module): (&Name, &Module)| -> Vec<_> {
            module.paths.iter().map(|path| (name.clone(), self.resolve(name, path))).collect()
        };
        self.0.iter().flat_map(of).filter(|(from, to)| from != to).collect()
    }
}

/// Each name that a `use` brings in, with its path.
fn leaves(tree: &UseTree) -> Vec<(String, Name)> {
    match tree {
        UseTree::Path(path) => {
            let within = |(name, rest)| (name, [vec![path.ident.to_string()], rest].concat());
            leaves(&path.tree).into_iter().map(within).collect()
        }
        UseTree::Name(leaf) => vec![(leaf.ident.to_string(), vec![leaf.ident.to_string()])],
        UseTree::Rename(leaf) => vec![(leaf.rename.to_string(), vec![leaf.ident.to_string()])],
        UseTree::Glob(_) => vec![("*".to_owned(), Name::new())],
        UseTree::Group(group) => group.items.iter().flat_map(leaves).collect(),
    }
}

/// Paths, types and calls of functions, in macros too.
fn paths_in(code: TokenStream) -> Vec<Name> {
    let (tokens, mut paths): (Vec<_>, Vec<Name>) = (code.into_iter().collect(), Vec::new());
    let text = |at: Option<usize>| match at.and_then(|at| tokens.get(at)) {
        Some(TokenTree::Group(group)) => format!("{:?}", group.delimiter()),
        other => other.map(ToString::to_string).unwrap_or_default(),
    };
    for (at, token) in tokens.iter().enumerate() {
        let name = match token {
            TokenTree::Ident(name) => name.to_string(),
            TokenTree::Group(group) => {
                paths.extend(paths_in(group.stream()));
                continue;
            }
            _ => continue,
        };
        let (before, after) =
            ([2, 1].map(|by| text(at.checked_sub(by))), [1, 2].map(|by| text(Some(at + by))));
        let is_a_call = after[0] == "Parenthesis" && !matches!(&*before[1], "." | "fn");
        match paths.last_mut() {
            Some(path) if before == [":", ":"] => path.push(name),
            _ if after == [":", ":"] || is_a_call || name.starts_with(char::is_uppercase) => {
                paths.push(vec![name])
            }
            _ => {}
        }
    }
    paths
}

/// What is left once everything that imports nothing, or that nothing imports, has been taken away.
fn cycles(mut edges: BTreeSet<(Name, Name)>) -> Vec<String> {
    loop {
        let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let count = edges.len();
        edges.retain(|(from, to)| imported.contains(from) && importers.contains(to));
        if edges.len() == count {
            return edges.iter().map(|(from, to)| format!("{} > {}", from.join("/"), to.join("/"))).collect();
        }
    }
}

/// Each module's row, from the top.
fn rows() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(project("docs/architecture.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Modules")).unwrap();
    let cells =
        section.lines().filter(|line| line.starts_with("| `")).map(|line| line.split('|').nth(1).unwrap());
    let name = |name: &str| name.trim_matches([' ', '`']).to_owned();
    cells.enumerate().flat_map(|(row, cell)| cell.split(',').map(move |module| (name(module), row))).collect()
}

/// The two entries of one folder that an import joins. A folder's own name stands for its `mod.rs`.
fn siblings((from, to): (Name, Name)) -> (Name, Name) {
    let depth = 1 + from.iter().zip(&to).take_while(|(one, other)| one == other).count();
    let entry = |name: Name| {
        if name.len() < depth { [name, vec!["mod".into()]].concat() } else { name[..depth].to_vec() }
    };
    (entry(from), entry(to))
}

#[test]
fn a_module_imports_only_from_rows_below_its_own() {
    let (rows, imports) = (rows(), Crate::read().imports());
    let edges: BTreeSet<_> = imports.into_iter().map(siblings).collect();
    let row = |name: &Name| rows.get(&name.join("/")).copied();
    let mut top_level = edges.iter().flat_map(|(from, to)| [from, to]).filter(|name| name.len() == 1);
    assert_eq!(top_level.find(|name| row(name).is_none()), None, "it is not in the table");
    let listed: Vec<_> = edges.iter().filter(|(from, to)| row(from).and(row(to)).is_some()).collect();
    assert!(listed.len() > rows.len(), "hardly any import was found");
    assert_eq!(listed.iter().find(|(from, to)| row(to) <= row(from)), None);
}

#[test]
fn no_files_or_folders_import_each_other() {
    let mut edges: BTreeSet<_> = Crate::read().imports().into_iter().map(siblings).collect();
    assert_eq!(cycles(edges.clone()), [""; 0]);

    let (from, to) = edges.iter().find(|(from, _)| from.len() > 2).cloned().unwrap();
    edges.insert((to, from));
    assert!(cycles(edges).len() >= 2, "a cycle that is put in must be found");
}

#[test]
fn the_mover_knows_nothing_of_kubernetes_and_plans_do_no_io() {
    let all = Crate::read();
    for (module, strangers) in [("mover", ["kube::", "k8s_openapi"]), ("plan", ["async ", "std::fs"])] {
        for (name, file) in all.0.iter().filter(|(name, _)| name.first().is_some_and(|top| top == module)) {
            assert_eq!(strangers.iter().find(|word| file.text.contains(*word)), None, "{name:?}");
        }
    }
}
