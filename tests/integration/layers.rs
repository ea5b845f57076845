//! The import rule, read from the table in `docs/architecture.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::lab::project;

/// Each module's row, from the top.
fn rows() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(project("docs/architecture.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Modules")).unwrap();
    let cells =
        section.lines().filter(|line| line.starts_with("| `")).map(|line| line.split('|').nth(1).unwrap());
    let name = |name: &str| name.trim_matches([' ', '`']).to_owned();
    cells.enumerate().flat_map(|(row, cell)| cell.split(',').map(move |module| (name(module), row))).collect()
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter((path.extension() == Some("rs".as_ref())).then(|| path.to_owned())),
    }
}

/// The first names of the paths that begin with `prefix`, such as `a` and `b` of `crate::{a::x, b}`.
fn named_after<'a>(source: &'a str, prefix: &str) -> Vec<&'a str> {
    let first_name = |path: &'a str| {
        path.trim_start().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next()
    };
    let names = |rest: &'a str| match rest.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(',').filter_map(first_name).collect(),
        None => Vec::from_iter(first_name(rest)),
    };
    source.split(prefix).skip(1).flat_map(names).collect()
}

#[test]
fn a_module_imports_only_from_rows_below_its_own() {
    let (rows, root) = (rows(), PathBuf::from(project("src")));
    let (mut breaches, mut checked) = (Vec::new(), 0);
    for file in sources(&root) {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let module = path.iter().next().unwrap().to_str().unwrap();
        if ["lib", "main", "version_1"].contains(&module) {
            continue;
        }
        assert!(rows.contains_key(module), "{module} is not in the table");
        let source = fs::read_to_string(&file).unwrap();
        let to_the_root = "super::".repeat(path.iter().filter(|part| *part != "mod").count());
        let imports = [named_after(&source, "crate::"), named_after(&source, &to_the_root)].concat();
        for other in imports.into_iter().filter(|other| *other != module && rows.contains_key(*other)) {
            checked += 1;
            if rows[other] <= rows[module] {
                breaches.push(format!("{} imports {other}", file.display()));
            }
        }
    }
    assert!(checked > rows.len(), "hardly any import was found");
    assert_eq!(breaches, [""; 0]);
}

#[test]
fn the_mover_knows_nothing_of_kubernetes_and_plans_do_no_io() {
    for (module, strangers) in [("mover", ["kube::", "k8s_openapi"]), ("plan", ["async ", "std::fs"])] {
        for file in sources(project(&format!("src/{module}")).as_ref()) {
            let source = fs::read_to_string(&file).unwrap();
            assert_eq!(strangers.iter().find(|word| source.contains(*word)), None, "{}", file.display());
        }
    }
}
