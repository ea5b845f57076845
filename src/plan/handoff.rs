//! What is left to do with a GitOps resource that a cutover has paused.

use serde_json::{Map, Value};

use super::pauses;
use crate::api::{Handoff, Kind, MigrationSpec, Object, keys};

/// What a GitOps resource is to the application.
#[derive(Clone, Default)]
pub struct Role {
    /// It manages the application's own objects, and not only the resources that do.
    pub is_direct: bool,
    /// It is itself among the objects that move.
    pub moves: bool,
    pub parent: Option<String>,
    /// Those that it manages too, and that stay.
    pub other_namespaces: Vec<String>,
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
        let (mut change, command) = match (role.is_direct, &*kind.group) {
            _ if role.moves => (
                "it has moved with its namespace, and runs there; leave this one paused".to_owned(),
                String::new(),
            ),
            (true, "argoproj.io") => {
                self.point(&mut resumed);
                let change = format!("once Argo CD knows {}, point it there and resume it", self.server);
                (change, patch_command(kind, paused, &resumed))
            }
            (true, _) => {
                let change = "create it on the destination, after its source, and leave this one suspended. Deleting it \
                              while it is prunes nothing";
                (change.to_owned(), self.flux_command(kind, paused))
            }
            (false, _) => {
                let change =
                    "it would undo those changes; make them in what it is generated from, and then resume it";
                (change.to_owned(), patch_command(kind, paused, &resumed))
            }
        };
        if role.is_direct && !role.other_namespaces.is_empty() {
            change = format!(
                "it also manages {}, so first move those; then {change}",
                role.other_namespaces.join(", ")
            );
        }
        change.extend(role.parent.iter().map(|parent| format!(". Its parent is {parent}")));
        Handoff { object: paused.reference(kind).to_string(), change, command }
    }

    fn point(&self, application: &mut Object) {
        let namespace =
            self.spec.namespace_mapping.get(application.text("/spec/destination/namespace")).cloned();
        namespace.into_iter().for_each(|namespace| application.set("/spec/destination/namespace", namespace));
        application.set("/spec/destination/server", self.server);
        application.remove("/spec/destination/name");
    }

    fn flux_command(&self, kind: &Kind, paused: &Object) -> String {
        let (kind, context) = (kind.name.to_lowercase(), self.context.unwrap_or("DESTINATION"));
        let it = [&*kind, paused.name(), "-n", paused.namespace().unwrap_or_default()];
        let export = shell_words::join([&["flux", "export"], &it[..]].concat());
        let apply = shell_words::join(["kubectl", "--context", context, "apply", "-f", "-"]);
        let resume = shell_words::join([&["flux", "--context", context, "resume"], &it[..]].concat());
        format!("{export} | {apply} && {resume}")
    }
}

fn patch_command(kind: &Kind, from: &Object, to: &Object) -> String {
    let (patch, namespace) =
        (merge_patch(from.at(""), to.at("")).to_string(), from.namespace().unwrap_or_default());
    shell_words::join([
        "kubectl",
        "patch",
        &kind.resource(),
        from.name(),
        "-n",
        namespace,
        "--type",
        "merge",
        "-p",
        &patch,
    ])
}

fn merge_patch(from: &Value, to: &Value) -> Value {
    let Some(old) = from.as_object().filter(|_| to.is_object()) else { return to.clone() };
    let keys = old.keys().chain(to.as_object().into_iter().flat_map(Map::keys));
    keys.filter(|key| from[key] != to[key])
        .map(|key| (key.clone(), merge_patch(&from[key], &to[key])))
        .collect()
}
