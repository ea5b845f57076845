//! Whether the destination has an object as the source's would arrive, whichever of the two runs.

use std::collections::BTreeMap;

use super::converge::{Links, Refusal};
use super::draft::Item;
use super::planner::Planner;
use super::{diff, digest, hold};
use crate::api::{Contents, Kind, Object, ObjectRef};

/// What is compared of an object: its size, and its hash.
#[derive(Clone, Copy, PartialEq)]
pub struct Print(u64, blake3::Hash);

pub struct Comparison {
    /// Of the source's, and of its copy.
    pub prints: [Print; 2],
    pub problem: Option<String>,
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
            Ok(merged) => self.compare_merged(&item.target.kind, merged, live),
            Err(problem) => {
                let prints = self.compare_merged(&item.target.kind, item.desired.unpack(), live).prints;
                Comparison { prints, problem: Some(problem), update: None }
            }
        }
    }

    /// `merged` has all that the destination owns of the object.
    pub fn compare_merged(&self, kind: &Kind, mut merged: Object, live: &Object) -> Comparison {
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
        Comparison { prints, update: problem.is_some().then_some(merged), problem }
    }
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
