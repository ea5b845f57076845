//! The Migration in a file.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, bail};

use crate::api::{Kind, Object, keys, text};
use crate::cli::output::{plain, remark};

pub fn read(path: &Path) -> anyhow::Result<Object> {
    let unreadable = || format!("cannot read the manifest {}", path.display());
    let documents = text::documents(&contents(path).with_context(unreadable)?).with_context(unreadable)?;
    let is_a_migration = |object: &Object| {
        object.text("/kind") == Kind::MIGRATION.name
            && object.text("/apiVersion") == Kind::MIGRATION.api_version()
    };
    let (migrations, others): (Vec<_>, Vec<_>) =
        documents.into_iter().map(Object::from).partition(is_a_migration);
    let count = migrations.len();
    let Ok([mut migration]) = <[Object; 1]>::try_from(migrations) else {
        bail!(
            "{} must hold one Migration of {}, and has {count}; `kubectl apply` takes any number",
            path.display(),
            Kind::MIGRATION.api_version()
        );
    };
    for other in others {
        remark!(
            "warning: {} {} is not a Migration, and is left to `kubectl apply`",
            plain(other.text("/kind")),
            plain(other.name())
        );
    }
    // It may be an earlier run, as `drover get` printed it.
    migration.remove("/status");
    migration
        .retain_keys("/metadata", |field| ["name", "namespace", "labels", "annotations"].contains(&field));
    migration.retain_keys("/metadata/annotations", |key| !key.starts_with(keys::DROVER_PREFIX));
    Ok(migration)
}

fn contents(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut piped = Vec::new();
    if path == "-" { std::io::stdin().read_to_end(&mut piped).map(|_| piped) } else { std::fs::read(path) }
}
