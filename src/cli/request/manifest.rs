//! The Migration or the MigrationPlan in a file.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, bail};

use crate::api::{Kind, Object, keys, names, text};
use crate::cli::output::{plain, remark};

const PARTS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
const KEPT: [&str; 4] = ["name", "namespace", "labels", "annotations"];
/// It may be an earlier run, as `drover get` printed it.
const DROPPED: [&str; 11] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

pub fn read(path: &Path) -> anyhow::Result<Object> {
    let unreadable = || format!("cannot read the manifest {}", path.display());
    let documents = text::documents(&contents(path).with_context(unreadable)?).with_context(unreadable)?;
    let is_wanted = |object: &Object| object.is_a(&Kind::MIGRATION) || object.is_a(&Kind::PLAN);
    let (wanted, others): (Vec<_>, Vec<_>) = documents.into_iter().map(Object::from).partition(is_wanted);
    let count = wanted.len();
    let Ok([mut object]) = <[Object; 1]>::try_from(wanted) else {
        bail!(
            "{} must hold one Migration of {} or one MigrationPlan of {}, and has {count}; `kubectl apply` takes any number",
            path.display(),
            Kind::MIGRATION.api_version(),
            Kind::PLAN.api_version()
        );
    };
    for other in others {
        remark!(
            "warning: {} {} is not a Migration, and is left to `kubectl apply`",
            plain(other.text("/kind")),
            plain(other.name())
        );
    }
    check_depths(&object).with_context(|| format!("the manifest {} is refused", path.display()))?;
    object.remove("/status");
    object.retain_keys("/metadata", |field| KEPT.contains(&field));
    let orders = if object.is_a(&Kind::PLAN) { &[keys::APPROVED, keys::SKIPPED][..] } else { &[] };
    object.retain_keys("/metadata/annotations", |key| {
        !key.starts_with(keys::DROVER_PREFIX) || orders.contains(&key)
    });
    object.retain_keys("/metadata/labels", |key| key != keys::PLAN);
    Ok(object)
}

/// A field that has slipped out of the spec would otherwise be dropped, and the run go on without it.
fn check_depths(object: &Object) -> anyhow::Result<()> {
    for (within, prefix, known) in
        [("", "", PARTS.to_vec()), ("/metadata", "metadata.", [&KEPT[..], &DROPPED].concat())]
    {
        if let Some((field, _)) = object.entries(within).find(|(field, _)| !known.contains(&field.as_str())) {
            let suggestion = names::suggestion(field, known);
            bail!(
                "{prefix}{} is not a field there{suggestion}; indent it under spec, or remove it",
                plain(field)
            );
        }
    }
    Ok(())
}

fn contents(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut piped = Vec::new();
    if path == "-" { std::io::stdin().read_to_end(&mut piped).map(|_| piped) } else { std::fs::read(path) }
}
