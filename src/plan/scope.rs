//! Whether a spec is possible, and which namespaces it may touch.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::json;

use super::reclass;
use crate::api::{BridgeOptions, CutoverOptions, MigrationSpec, Object, Reclass, Rehearsal, names, span};
use crate::supervision::Failure;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SpecError {
    #[error("spec.{field} is not a field that Drover knows{suggestion}; correct or remove it")]
    UnknownField { field: String, suggestion: String },
    #[error(
        "spec.clusterPair is empty; name a ClusterPair of this namespace, or make one with `drover pair`"
    )]
    NoPair,
    #[error("spec.{field}: {value:?} is not {expected}")]
    Invalid { field: &'static str, value: String, expected: &'static str },
    #[error("spec.{field} {problem}")]
    Misplaced { field: &'static str, problem: &'static str },
    #[error(
        "includeResources and includeVolumes are both false, and the pair shares no storage, so nothing would move"
    )]
    NothingIncluded,
    #[error("there is no namespace to migrate; set spec.namespaces")]
    NoNamespaces,
    #[error(
        "there is no namespace to migrate: none that the spec names or selects exists; check spec.namespaces"
    )]
    NoneExists,
    #[error("namespace {0} does not exist; correct spec.namespaces, or set skipDeletedNamespaces")]
    Missing(String),
    #[error(
        "a Migration in {own} may migrate only {own}, not {other}; \
         to span namespaces, create it in the admin namespace, {admin}"
    )]
    NotAdmin { own: String, other: String, admin: String },
    #[error("spec.namespaceMapping maps {0}, which is not being migrated; correct or remove it")]
    UnusedMapping(String),
    #[error("spec.namespaceMapping sends both {0} and {1} to {2}; give each its own")]
    Collision(String, String, String),
    #[error("{0}")]
    Reclass(String),
}

impl From<SpecError> for Failure {
    fn from(error: SpecError) -> Self {
        Self::permanent(error)
    }
}

/// The first field of `unknown`, with the nearest field of `Spec`.
pub fn check_fields<Spec: Default + serde::Serialize>(
    unknown: &BTreeMap<String, serde_json::Value>,
) -> Result<(), SpecError> {
    let Some(field) = unknown.keys().next() else { return Ok(()) };
    let known = Object::from(json!(Spec::default()));
    let suggestion = names::suggestion(field, known.entries("").map(|(name, _)| name.as_str()));
    Err(SpecError::UnknownField { field: field.clone(), suggestion })
}

/// The checks that need no cluster.
pub fn check(spec: &MigrationSpec) -> Result<(), SpecError> {
    check_fields::<MigrationSpec>(&spec.unknown)?;
    check_cutover(spec)?;
    check_bridge(spec)?;
    check_looking(spec)?;
    if let Some(asked) = &spec.reclass {
        check_options::<Reclass>("reclass", &asked.unknown)?;
        reclass::check(spec, asked).map_err(SpecError::Reclass)?;
    } else if spec.cluster_pair.is_empty() {
        return Err(SpecError::NoPair);
    }
    if spec.namespaces.is_empty() && spec.namespace_selectors.is_empty() {
        return Err(SpecError::NoNamespaces);
    }
    each("transformSpecs", &spec.transform_specs, "an object's name", names::is_subdomain)?;
    if spec.bandwidth_limit.is_some() && spec.bytes_per_second().is_none() {
        let value = json!(spec.bandwidth_limit).to_string().replace('"', "");
        return Err(SpecError::Invalid {
            field: "bandwidthLimit",
            value,
            expected: "a quantity of 1Ki or more, such as 50Mi",
        });
    }
    for (field, name) in [
        ("clusterPair", &spec.cluster_pair),
        ("adminClusterPair", &spec.admin_cluster_pair),
        ("preExecRule", &spec.pre_exec_rule),
        ("postExecRule", &spec.post_exec_rule),
    ] {
        each(field, [name], "an object's name", |name| name.is_empty() || names::is_subdomain(name))?;
    }
    each("namespaces", &spec.namespaces, "a namespace's name", names::is_label)?;
    each("namespaceMapping", spec.namespace_mapping.values(), "a namespace's name", names::is_label)?;
    each(
        "storageClassMapping",
        spec.storage_class_mapping.values(),
        "a storage class's name",
        names::is_subdomain,
    )?;
    let is_a_class = |name: &str| name.is_empty() || names::is_subdomain(name);
    let classes = spec.volume_attributes_class_mapping.values();
    each("volumeAttributesClassMapping", classes, "a class's name", is_a_class)?;
    let class = [&spec.volume_attributes_class_during_copy];
    each("volumeAttributesClassDuringCopy", class, "a class's name", is_a_class)?;
    each(
        "includeOptionalResourceTypes",
        &spec.include_optional_resource_types,
        "Job, the one optional kind",
        is_job,
    )?;
    each("overwriteStarted", &spec.overwrite_started, "KIND/NAME or NAMESPACE/KIND/NAME", |entry| {
        (2..=3).contains(&entry.split('/').count()) && !entry.split('/').any(str::is_empty)
    })
}

pub fn check_options<Options: Default + serde::Serialize>(
    within: &str,
    unknown: &BTreeMap<String, serde_json::Value>,
) -> Result<(), SpecError> {
    check_fields::<Options>(unknown).map_err(|error| match error {
        SpecError::UnknownField { field, suggestion } => {
            SpecError::UnknownField { field: format!("{within}.{field}"), suggestion }
        }
        other => other,
    })
}

fn is_a_path(entry: &str) -> bool {
    entry.split_once('/').is_some_and(|(home, name)| names::is_label(home) && names::is_subdomain(name))
}

fn check_bridge(
    MigrationSpec { bridge, bridge_options: options, cutover, .. }: &MigrationSpec,
) -> Result<(), SpecError> {
    check_options::<BridgeOptions>("bridgeOptions", &options.unknown)?;
    each("bridgeOptions.include", &options.include, "NAMESPACE/NAME", is_a_path)?;
    each("bridgeOptions.exclude", &options.exclude, "NAMESPACE/NAME", is_a_path)?;
    let (field, problem) = match (bridge, cutover) {
        (true, false) => ("bridge", "applies only to a cutover; set spec.cutover, or remove it"),
        (false, _) if *options != BridgeOptions::default() => {
            ("bridgeOptions", "applies only to bridges; set spec.bridge, or remove it")
        }
        _ => return Ok(()),
    };
    Err(SpecError::Misplaced { field, problem })
}

fn check_looking(spec: &MigrationSpec) -> Result<(), SpecError> {
    spec.rehearsal.iter().try_for_each(|rehearsal| check_rehearsal("rehearsal", rehearsal))?;
    if !spec.audit && !spec.audit_since_copy.is_empty() {
        let problem = "is for an audit; set audit, or remove it";
        return Err(SpecError::Misplaced { field: "auditSinceCopy", problem });
    }
    let field = if spec.audit { "audit" } else { "rehearsal" };
    let purposes = [
        spec.audit,
        spec.rehearsal.is_some(),
        spec.dry_run || spec.stops_the_source() || spec.start_applications,
    ];
    let problem = match purposes {
        [true, true, _] | [true, _, true] | [_, true, true] => {
            "is a run of its own; remove the other of audit, rehearsal, dryRun, cutover, briefStop and startApplications"
        }
        [_, true, _] if !(spec.includes_resources() && spec.includes_volumes()) => {
            "starts a whole copy; remove includeResources and includeVolumes"
        }
        _ => return Ok(()),
    };
    Err(SpecError::Misplaced { field, problem })
}

pub fn check_rehearsal(within: &str, rehearsal: &Rehearsal) -> Result<(), SpecError> {
    check_options::<Rehearsal>(within, &rehearsal.unknown)?;
    for (field, time) in [("rehearsal.timeout", &rehearsal.timeout), ("rehearsal.keep", &rehearsal.keep)] {
        each(field, time, "a duration, such as 10m", |time| span(time).is_some())?;
    }
    let is_a_range = |range: &str| {
        let parts =
            range.split_once('/').and_then(|(address, bits)| address.parse().ok().zip(bits.parse().ok()));
        parts.is_some_and(|(address, bits): (IpAddr, u8)| bits <= if address.is_ipv4() { 32 } else { 128 })
    };
    each("rehearsal.allow", &rehearsal.allow, "an address range, such as 10.0.0.1/32", is_a_range)
}

fn check_cutover(spec: &MigrationSpec) -> Result<(), SpecError> {
    let (options, misplaced) =
        (&spec.cutover_options, |field, problem| Err(SpecError::Misplaced { field, problem }));
    check_options::<CutoverOptions>("cutoverOptions", &options.unknown)?;
    let limit = options.downtime_limit.iter();
    let expected = "a duration of 1s to 7days, such as 90s";
    each("cutoverOptions.downtimeLimit", limit, expected, |_| options.downtime_limit().is_some())?;
    each("stopOperators", spec.stop_operators.iter(), "NAMESPACE/NAME", is_a_path)?;
    let expected = "a time with its offset, such as 2027-01-02T03:50:00Z";
    each("cutoverOptions.stopBy", options.stop_by.iter(), expected, |_| options.stop_by().is_some())?;
    if spec.brief_stop && spec.cutover {
        misplaced(
            "briefStop",
            "would start the source again, which a cutover does not; remove one of the two",
        )
    } else if spec.brief_stop && !(spec.includes_resources() && spec.includes_volumes()) {
        misplaced(
            "briefStop",
            "stops the workloads that move, to copy their data; remove it, or include both",
        )
    } else if !spec.stops_the_source() && *options != CutoverOptions::default() {
        misplaced("cutoverOptions", "applies only to a cutover; set spec.cutover, or remove it")
    } else if spec.cutover && !spec.includes_resources() {
        misplaced(
            "cutover",
            "would stop the source and have nothing to start; remove includeResources: false",
        )
    } else if spec.await_ready && !(spec.start_applications || spec.cutover) {
        misplaced("awaitReady", "applies only to what is started; set spec.startApplications, or remove it")
    } else if spec.probe && !spec.dry_run {
        misplaced("probe", "applies only to a dry run; set spec.dryRun, or remove it")
    } else {
        Ok(())
    }
}

pub fn is_job(kind: &str) -> bool {
    kind.eq_ignore_ascii_case("job") || kind.eq_ignore_ascii_case("jobs")
}

fn each<'a>(
    field: &'static str,
    values: impl IntoIterator<Item = &'a String>,
    expected: &'static str,
    is_valid: impl Fn(&str) -> bool,
) -> Result<(), SpecError> {
    match values.into_iter().find(|value| !is_valid(value)) {
        Some(value) => Err(SpecError::Invalid { field, value: value.clone(), expected }),
        None => Ok(()),
    }
}

pub struct Scope {
    pub namespaces: BTreeSet<String>,
    /// Listed, but absent or being deleted.
    pub missing: BTreeSet<String>,
}

/// Resolves a spec against the namespaces that exist, for a Migration in `own`.
pub fn resolve(
    spec: &MigrationSpec,
    existing: &[Object],
    own: &str,
    admin: &str,
) -> Result<Scope, SpecError> {
    let is_selected = |namespace: &&Object| {
        spec.namespace_selectors.iter().any(|(key, value)| namespace.label(key) == Some(value))
    };
    let alive = || existing.iter().filter(|namespace| !namespace.is_terminating());
    let selected = alive().filter(is_selected).map(|namespace| namespace.name().to_owned());
    let wanted: BTreeSet<String> = spec.namespaces.iter().cloned().chain(selected).collect();

    if let Some(other) = wanted.iter().find(|name| *name != own).filter(|_| own != admin) {
        // What a selector found is not the tenant's to know.
        let other = if spec.namespaces.contains(other) {
            other
        } else {
            "others that spec.namespaceSelectors matches"
        };
        return Err(SpecError::NotAdmin { own: own.into(), other: other.into(), admin: admin.into() });
    }
    let is_unused =
        |name: &&String| !wanted.contains(*name) && (spec.namespace_selectors.is_empty() || own != admin);
    if let Some(name) = spec.namespace_mapping.keys().find(is_unused) {
        return Err(SpecError::UnusedMapping(name.clone()));
    }
    let mut sources = BTreeMap::new();
    for name in &wanted {
        let target = spec.destination_namespace(name);
        if let Some(other) = sources.insert(target, name) {
            return Err(SpecError::Collision(other.clone(), name.clone(), target.to_owned()));
        }
    }
    let alive: BTreeSet<&str> = alive().map(Object::name).collect();
    let (namespaces, missing): (BTreeSet<_>, BTreeSet<_>) =
        wanted.into_iter().partition(|name| alive.contains(&**name));
    match missing.first() {
        Some(name) if !spec.skips_deleted_namespaces() => Err(SpecError::Missing(name.clone())),
        _ if namespaces.is_empty() => Err(SpecError::NoneExists),
        _ => Ok(Scope { namespaces, missing }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn spec(fields: Value) -> MigrationSpec {
        MigrationSpec { cluster_pair: "remote".into(), ..serde_json::from_value(fields).unwrap() }
    }

    fn resolve_in(own: &str, fields: Value) -> Result<Vec<String>, SpecError> {
        let namespace =
            |name: &str, team: &str| json!({"metadata": {"name": name, "labels": {team: "yes"}}}).into();
        let existing = [namespace("a", "red"), namespace("b", "blue"), namespace("c", "green")];
        resolve(&spec(fields), &existing, own, "admin").map(|scope| scope.namespaces.into_iter().collect())
    }

    #[test]
    fn a_misspelt_field_is_named_with_its_nearest() {
        let error = check(&spec(json!({"namespaces": ["a"], "startAplications": true}))).unwrap_err();
        assert!(error.to_string().contains("spec.startAplications is not a field"), "{error}");
        assert!(error.to_string().contains("\"startApplications\"?"), "{error}");
    }

    #[test]
    fn selectors_are_alternatives_that_add_to_the_list() {
        let fields =
            json!({"namespaces": ["c", "gone"], "namespaceSelectors": {"red": "yes", "blue": "yes"}});
        assert_eq!(resolve_in("admin", fields).unwrap(), ["a", "b", "c"]);
    }

    #[test]
    fn a_tenant_reaches_no_other_namespace() {
        assert_eq!(resolve_in("a", json!({"namespaceSelectors": {"red": "yes"}})).unwrap(), ["a"]);
        for fields in [json!({"namespaces": ["a", "gone"]}), json!({"namespaceSelectors": {"blue": "yes"}})] {
            assert!(matches!(resolve_in("a", fields), Err(SpecError::NotAdmin { .. })));
        }
    }

    #[test]
    fn mappings_must_be_used_and_distinct() {
        let typo = json!({"namespaces": ["a"], "namespaceMapping": {"aa": "x"}});
        assert_eq!(resolve_in("admin", typo), Err(SpecError::UnusedMapping("aa".into())));
        let merged = json!({"namespaces": ["a", "b"], "namespaceMapping": {"a": "b"}});
        assert_eq!(
            resolve_in("admin", merged),
            Err(SpecError::Collision("a".into(), "b".into(), "b".into()))
        );
    }
}
