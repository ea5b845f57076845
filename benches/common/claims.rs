//! Claims in the lab, and their files as the host sees them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::program::run;

pub fn state() -> Result<String> {
    std::env::var("LAB_STATE").context("this needs the lab: use benches/run")
}

pub fn kubectl(arguments: &str) -> Result<String> {
    run("kubectl", arguments.split(' '))
}

pub fn create(context: &str, object: &Value) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, object.to_string())?;
    kubectl(&format!("--context {context} create --filename {}", file.path().display())).map(drop)
}

pub fn volume(context: &str, namespace: &str) -> Result<PathBuf> {
    kubectl(&format!(
        "--context {context} wait pvc/data -n {namespace} --for jsonpath={{.status.phase}}=Bound"
    ))?;
    let name = kubectl(&format!(
        "--context {context} get pvc/data -n {namespace} -o jsonpath={{.spec.volumeName}}"
    ))?;
    Ok(format!("{}/{context}/root/var/lib/volumes/{name}", state()?).into())
}

/// Makes a namespace with one claim, and gives the claim's directory.
pub fn fill(namespace: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    kubectl(&format!("create namespace {namespace}"))?;
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}});
    let metadata = json!({"name": "data", "namespace": namespace});
    create(
        "src",
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}),
    )?;
    let directory = volume("src", namespace)?;
    make(&directory).map(|()| directory)
}
