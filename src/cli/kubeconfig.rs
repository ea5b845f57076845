//! Reading kubeconfig files as kubectl does.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use kube::config::{Kubeconfig, KubeconfigError};
use parking_lot::Mutex;

use crate::api::text;

const INVALID: &str = "the kubeconfig is not valid; `kubectl config view` will say where";

/// What came through a pipe, such as `<(vault read ...)`, which can be read only once.
static PIPED: Mutex<BTreeMap<PathBuf, Kubeconfig>> = Mutex::new(BTreeMap::new());

/// The given file, or else those of `$KUBECONFIG` or the default that exist. `None` if none does.
pub fn load(given: Option<&Path>) -> anyhow::Result<Option<Kubeconfig>> {
    if let Some(path) = given {
        return read(path).map(Some);
    }
    let mut present = usual_paths().into_iter().filter(|path| path.exists());
    let Some(first) = present.next() else { return Ok(None) };
    present
        .try_fold(read(&first)?, |all, path| all.merge(read(&path)?).map_err(|_| anyhow!(INVALID)))
        .map(Some)
}

pub fn usual_paths() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        Some(paths) => std::env::split_paths(&paths).collect(),
        None => Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config"))),
    }
}

fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    if let Some(known) = PIPED.lock().get(path) {
        return Ok(known.clone());
    }
    let unreadable = || format!("cannot read the kubeconfig {}", path.display());
    if path.is_file() {
        // kube panics at UTF-16 that has been cut short.
        text::decode(&std::fs::read(path).unwrap_or_default()).with_context(unreadable)?;
    }
    let file = Kubeconfig::read_from(path).map_err(|error| match error {
        KubeconfigError::ReadConfig(cause, _) => anyhow!("{}: {cause}; pass --kubeconfig", unreadable()),
        // The parser's own message quotes lines of the file, which hold credentials.
        _ => anyhow!(INVALID),
    })?;
    if !path.is_file() {
        PIPED.lock().insert(path.to_owned(), file.clone());
    }
    Ok(file)
}
