//! Whether the destination has an object as the source's would arrive, whichever of the two runs.

use std::collections::BTreeMap;

use serde_json::Value;

use super::converge::{Links, Refusal};
use super::draft::Item;
use super::managers::{ENTRIES, is_a_persons_tool, managed};
use super::planner::Planner;
use super::{diff, digest, hold};
use crate::api::{Contents, Kind, Object, ObjectRef, keys};

const PULL_SECRETS: &str = "/imagePullSecrets";

/// What is compared of an object: its size, and its hash.
#[derive(Clone, Copy, PartialEq)]
pub struct Print(u64, blake3::Hash);

pub struct Comparison {
    /// Of the source's, and of its copy.
    pub prints: [Print; 2],
    pub problem: Option<String>,
    /// The labels and annotations that differ too, but that controllers wrote.
    pub noted: Vec<String>,
    /// The source's as an update of the copy, where they differ. The server's defaults may make them the same.
    pub update: Option<Object>,
}

/// The prints of one side's objects.
#[derive(Default)]
pub struct Prints(BTreeMap<ObjectRef, Print>);

impl Planner {
    /// The item itself, or the one that it holds.
    pub fn opened(&self, item: &Item) -> Item {
        let Some(held) = hold::peek(&item.desired.unpack()) else { return item.clone() };
        let kind = if item.is_held() { item.source.kind.clone() } else { Kind::POD };
        let (source, target) =
            (kind.at(item.source.namespace(), held.name()), kind.at(item.target.namespace(), held.name()));
        Item { source, target, desired: held.pack(), ..item.clone() }
    }

    pub fn print(&self, item: &Item) -> Print {
        Print::of(&digest::authored(&item.target.kind, &item.desired.unpack(), &self.registry))
    }

    pub fn compare(&self, item: &Item, live: &Object) -> Comparison {
        let merged = match self.merge(item, &Links::Unknown, item.desired.unpack(), live) {
            _ if live.is_terminating() => Err("it is being deleted on the destination".to_owned()),
            Err(Refusal::Fixed { field, found, wanted }) => Err(format!(
                "its {field} is {found} on the destination, and would be {wanted} by these mappings"
            )),
            merged => merged.map_err(|refusal| refusal.to_string()),
        };
        match merged {
            Ok(mut merged) => {
                insist(&item.target.kind, &mut merged, &item.desired.unpack(), live);
                self.compare_merged(item, merged, live)
            }
            Err(problem) => Comparison {
                problem: Some(problem),
                update: None,
                ..self.compare_merged(item, item.desired.unpack(), live)
            },
        }
    }

    /// `merged` has all that the destination owns of the object.
    pub fn compare_merged(&self, item: &Item, mut merged: Object, live: &Object) -> Comparison {
        let kind = &item.target.kind;
        merged.set("/status", live.at("/status").clone());
        merged.set("/metadata/resourceVersion", live.at("/metadata/resourceVersion").clone());
        let noted = &digest::notes(&merged) | &digest::notes(live);
        let [original, copy] = [&merged, live].map(|object| {
            let mut content = digest::authored(kind, object, &self.registry);
            content.retain_keys("/metadata/annotations", |key| !noted.contains(key));
            content
        });
        // Only the paths, since the report goes to people who may not read the values.
        let paths: Vec<_> =
            diff::between(kind, &original, &copy).into_iter().map(|change| change.path).collect();
        let problem = (!paths.is_empty()).then(|| format!("it differs at {}", paths.join(", ")));
        let prints = [if problem.is_some() { &original } else { &copy }, &copy].map(Print::of);
        let mut noted = self.differing_metadata(item, live);
        noted.retain(|path| !paths.iter().any(|known| path.starts_with(known)));
        Comparison { prints, noted, update: problem.is_some().then_some(merged), problem }
    }

    /// Whoever wrote it.
    fn differing_metadata(&self, item: &Item, live: &Object) -> Vec<String> {
        let [original, copy] = [item.desired.unpack(), live.clone()].map(|mut object| {
            object.remove(ENTRIES);
            object.remove_annotation(keys::NOTES);
            let mut content = digest::authored(&item.target.kind, &object, &self.registry);
            content.retain_keys("", |section| section == "metadata");
            content.retain_keys("/metadata/labels", |key| key != "kubernetes.io/metadata.name");
            content
        });
        diff::between(&item.target.kind, &original, &copy).into_iter().map(|change| change.path).collect()
    }
}

/// Takes back what an update would leave to the destination, where it is an author's and not a controller's.
fn insist(kind: &Kind, merged: &mut Object, desired: &Object, live: &Object) {
    match kind.id() {
        ("", "Namespace" | "ServiceAccount") => {
            for section in ["labels", "annotations"] {
                let (pointer, authored) =
                    (format!("/metadata/{section}"), managed(live, section, is_a_persons_tool));
                merged.retain_keys(&pointer, |key| {
                    !authored.contains(key) || key == "kubernetes.io/metadata.name"
                });
                let mut all = merged.at(&pointer).as_object().cloned().unwrap_or_default();
                all.extend(desired.entries(&pointer).map(|(key, value)| (key.clone(), value.clone())));
                merged.set(&pointer, (!all.is_empty()).then_some(all));
            }
            // OpenShift gives each account one of its own.
            let own = live.items(PULL_SECRETS).iter().filter(|one| {
                one["name"]
                    .as_str()
                    .is_some_and(|name| name.starts_with(&format!("{}-dockercfg-", live.name())))
            });
            let wanted: Vec<_> = desired.items(PULL_SECRETS).iter().chain(own).collect();
            let all: Vec<_> =
                merged.items(PULL_SECRETS).iter().filter(|one| wanted.contains(one)).cloned().collect();
            merged.set(PULL_SECRETS, (!all.is_empty()).then_some(all));
        }
        ("", "Pod") => {
            for list in ["/spec/containers", "/spec/initContainers"] {
                let all = containers_as_authored(desired.items(list), merged.items(list));
                merged.set(list, (!all.is_empty()).then_some(all));
            }
        }
        _ => {}
    }
}

/// Admission may have added containers, and variables and mounts to any.
fn containers_as_authored(desired: &[Value], live: &[Value]) -> Vec<Value> {
    let mut all = live.to_vec();
    for wanted in desired.iter().cloned().map(Object::from) {
        let Some(place) = all.iter_mut().find(|one| one["name"] == *wanted.at("/name")) else {
            all.push(wanted.into());
            continue;
        };
        let mut container = Object::from(place.take());
        let lacks_some =
            |list: &&str| wanted.items(list).iter().any(|one| !container.items(list).contains(one));
        let lists: Vec<_> =
            ["/env", "/envFrom", "/ports", "/volumeMounts"].into_iter().filter(lacks_some).collect();
        for field in lists.into_iter().chain(["/image", "/command", "/args", "/workingDir"]) {
            container.set(field, wanted.at(field).clone());
        }
        *place = container.into();
    }
    all
}

impl Print {
    fn of(content: &Object) -> Self {
        let text = content.at("").to_string();
        Self(text.len() as u64, blake3::hash(text.as_bytes()))
    }
}

impl Prints {
    pub fn add(&mut self, source: &ObjectRef, print: Print) {
        self.0.insert(source.clone(), print);
    }

    /// Says whether it had none of that object.
    pub fn add_new(&mut self, source: &ObjectRef, print: Print) -> bool {
        self.0.insert(source.clone(), print).is_none()
    }

    pub fn sum(&self) -> Contents {
        let mut hasher = blake3::Hasher::new();
        for (object, Print(_, hash)) in &self.0 {
            hasher
                .update(format!("{} {}\0", object.kind.resource(), object.path()).as_bytes())
                .update(hash.as_bytes());
        }
        let bytes = self.0.values().map(|Print(bytes, _)| bytes).sum();
        Contents { count: self.0.len() as u64, bytes, digest: hasher.finalize().to_string() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::Step;
    use crate::plan::park::Switches;

    #[test]
    fn a_copy_is_the_same_whichever_side_is_parked_until_it_is_edited_or_scaled() {
        let mut planner = Planner::default();
        planner.spec.namespace_mapping.insert("shop".into(), "store".into());
        let kind = &Kind::DEPLOYMENT;
        let running = Object::new(&kind.at("shop", "db"), json!({"spec": {"replicas": 2, "paused": false}}));
        let mut stopped = running.clone();
        Switches::of(kind, &stopped, &planner.registry).unwrap().park(&mut stopped);
        let item = planner.item(kind, running.clone()).unwrap();
        let Step::Create(parked) = planner.decide(&item, &Links::Unknown, None) else {
            panic!("not created")
        };
        let started = planner.running_form(&item);
        for (source, copy) in [(&running, &parked), (&stopped, &started), (&stopped, &parked)] {
            let found = planner.compare(&planner.item(kind, source.clone()).unwrap(), copy);
            assert!(found.problem.is_none() && found.prints[0] == found.prints[1], "{:?}", found.problem);
        }
        let mut edited = started;
        edited.set("/spec/replicas", 3);
        edited.set_label("team", "blue");
        let found = planner.compare(&item, &edited);
        assert_eq!(found.problem.unwrap(), "it differs at .metadata.labels.team, .spec.replicas");
        assert!(found.prints[0] != found.prints[1]);
    }
}
