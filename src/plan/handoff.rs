//! What is left to do with a GitOps resource that a cutover has paused.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::pauses;
use crate::api::{Handoff, Kind, MigrationSpec, Object, ObjectRef, keys};

const MOST_NAMES: usize = 5;

/// What a GitOps resource is to the application.
#[derive(Clone, Default)]
pub struct Role {
    /// It manages the application's own objects, and not only the resources that do.
    pub is_direct: bool,
    /// It is itself among the objects that move.
    pub moves: bool,
    pub parents: BTreeSet<ObjectRef>,
    /// Those of the run's that it manages anything for, directly or not.
    pub namespaces: BTreeSet<String>,
    /// Those that it manages too, and that stay.
    pub other_namespaces: BTreeSet<String>,
    /// What it manages and does not move, in the run's namespaces or in none.
    pub staying: BTreeSet<String>,
    /// One that the run stops, and that it deploys, directly or not.
    pub operator: Option<ObjectRef>,
}

impl Role {
    /// The operator that it would start again at the source, once it was resumed.
    pub fn stays_for(&self) -> Option<&ObjectRef> {
        self.operator.as_ref().filter(|_| !self.is_direct && !self.moves)
    }

    /// What else it manages, in words.
    pub fn rest(&self) -> Option<String> {
        let namespaces = self.other_namespaces.iter().map(|name| format!("namespace {name}"));
        let mut all: Vec<_> = namespaces.chain(self.staying.iter().cloned()).collect();
        if let Some(more) = all.len().checked_sub(MOST_NAMES).filter(|more| *more > 0) {
            all.splice(MOST_NAMES.., [format!("{more} more")]);
        }
        (!all.is_empty()).then(|| all.join(", "))
    }
}

pub struct Destination<'a> {
    pub server: &'a str,
    pub context: Option<&'a str>,
    pub spec: &'a MigrationSpec,
}

impl Destination<'_> {
    pub fn handoff(&self, kind: &Kind, paused: &Object, role: &Role) -> Handoff {
        let mut resumed = paused.clone();
        // It has just been parked by the same switches.
        let _ = pauses::resume(kind, &mut resumed);
        resumed.remove_annotation(keys::LENT_FIELDS);
        let (mut change, command) = if role.moves {
            (
                "it has moved with its namespace, and runs there; leave this one paused".to_owned(),
                String::new(),
            )
        } else if let Some(operator) = role.stays_for() {
            // It has no command, lest a script that runs them all starts the source.
            let later = patch_command(kind, paused, &resumed, None);
            let change = format!(
                "it deploys {operator}, which would start the source again; leave it paused until you have deleted the \
                 source's resources, and only then run `{later}`"
            );
            (change, String::new())
        } else if !role.is_direct {
            let change =
                "it would undo those changes; make them in what it is generated from, and then resume it";
            (change.to_owned(), patch_command(kind, paused, &resumed, None))
        } else if kind.group == "argoproj.io" {
            self.point(&mut resumed);
            let change = format!("once Argo CD knows {}, point it there and resume it", self.server);
            (self.with_caveats(role, change), patch_command(kind, paused, &resumed, None))
        } else {
            let change = "create it on the destination, after its source, and leave this one suspended. Deleting it \
                          while it is prunes nothing";
            (self.with_caveats(role, change.to_owned()), self.flux_command(kind, paused, role))
        };
        change.extend(role.parents.iter().map(|parent| format!(". Its parent is {parent}")));
        Handoff { object: paused.reference(kind).to_string(), change, command }
    }

    fn with_caveats(&self, role: &Role, mut change: String) -> String {
        let renamed =
            role.namespaces.iter().filter_map(|old| Some((old, self.spec.namespace_mapping.get(old)?)));
        for (old, new) in renamed.filter(|(old, new)| old != new) {
            change = format!("wherever its repository names namespace {old}, make that {new}; then {change}");
        }
        match role.rest() {
            Some(rest) => format!(
                "it also manages {rest}, which it would create there, so first move those or take them out of it; then {change}"
            ),
            None => change,
        }
    }

    fn point(&self, application: &mut Object) {
        let namespace =
            self.spec.namespace_mapping.get(application.text("/spec/destination/namespace")).cloned();
        namespace.into_iter().for_each(|namespace| application.set("/spec/destination/namespace", namespace));
        application.set("/spec/destination/server", self.server);
        application.remove("/spec/destination/name");
    }

    fn flux_command(&self, kind: &Kind, paused: &Object, role: &Role) -> String {
        let (name, context) = (kind.name.to_lowercase(), self.context.unwrap_or("DESTINATION"));
        let it = [&*name, paused.name(), "-n", paused.namespace().unwrap_or_default()];
        let export = shell_words::join([&["flux", "export"], &it[..]].concat());
        let apply = shell_words::join(["kubectl", "--context", context, "apply", "-f", "-"]);
        let mapped = self.retarget(kind, paused, role);
        let patch = (mapped != *paused).then(|| patch_command(kind, paused, &mapped, Some(context)));
        let resume = shell_words::join([&["flux", "--context", context, "resume"], &it[..]].concat());
        Vec::from_iter([format!("{export} | {apply}")].into_iter().chain(patch).chain([resume])).join(" && ")
    }

    fn retarget(&self, kind: &Kind, paused: &Object, role: &Role) -> Object {
        let (mut mapped, target) = (paused.clone(), paused.text("/spec/targetNamespace"));
        let mut all = role.namespaces.union(&role.other_namespaces);
        let only = all.next().filter(|_| all.next().is_none()).map_or("", String::as_str);
        let places = [
            ("/spec/targetNamespace", if target.is_empty() { only } else { target }),
            ("/spec/storageNamespace", paused.text("/spec/storageNamespace")),
        ];
        for (field, old) in places {
            self.spec.namespace_mapping.get(old).into_iter().for_each(|new| mapped.set(field, new.as_str()));
        }
        // A release's default name has its target in it.
        if kind.name == "HelmRelease" && mapped != *paused && paused.text("/spec/releaseName").is_empty() {
            let prefix = if target.is_empty() { String::new() } else { format!("{target}-") };
            mapped.set("/spec/releaseName", format!("{prefix}{}", paused.name()));
        }
        mapped
    }
}

fn patch_command(kind: &Kind, from: &Object, to: &Object, context: Option<&str>) -> String {
    let (resource, patch) = (kind.resource(), merge_patch(from.at(""), to.at("")).to_string());
    let start = ["kubectl"].into_iter().chain(context.into_iter().flat_map(|context| ["--context", context]));
    let it = ["patch", &resource, from.name(), "-n", from.namespace().unwrap_or_default()];
    shell_words::join(start.chain(it).chain(["--type", "merge", "-p", &patch]))
}

fn merge_patch(from: &Value, to: &Value) -> Value {
    let Some(old) = from.as_object().filter(|_| to.is_object()) else { return to.clone() };
    let keys = old.keys().chain(to.as_object().into_iter().flat_map(Map::keys));
    keys.filter(|key| from[key] != to[key])
        .map(|key| (key.clone(), merge_patch(&from[key], &to[key])))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::kind;

    #[test]
    fn a_release_follows_a_namespace_mapping_under_its_old_name() {
        let kind = kind!("helm.toolkit.fluxcd.io", "v2", "HelmRelease", "helmreleases");
        let release = Object::new(
            &kind.at("flux", "db"),
            json!({"spec": {"suspend": true, "targetNamespace": "shop"}}),
        );
        let spec = MigrationSpec {
            namespace_mapping: [("shop".into(), "store".into())].into(),
            ..Default::default()
        };
        let role = Role { is_direct: true, namespaces: ["shop".into()].into(), ..Role::default() };
        let handoff =
            Destination { server: "", context: Some("new"), spec: &spec }.handoff(&kind, &release, &role);
        let patch = shell_words::split(handoff.command.split(" && ").nth(1).unwrap()).unwrap();
        assert_eq!(patch[..4], ["kubectl", "--context", "new", "patch"]);
        assert_eq!(
            serde_json::from_str::<Value>(patch.last().unwrap()).unwrap(),
            json!({"spec": {"releaseName": "shop-db", "targetNamespace": "store"}})
        );
        assert!(handoff.change.starts_with("wherever its repository names namespace shop, make that store"));
    }
}
