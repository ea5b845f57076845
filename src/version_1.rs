//! What format version 1 stored in the two clusters, after a failover, a cutover and a `--local` run.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::{self, Active, CopyState, Kind, Mark, Object};
use crate::handover::{Request, has_a_recorded_stop};
use crate::migration::has_switched;
use crate::plan::park::Switches;
use crate::plan::{Registry, hold};

const SOURCE: &str = include_str!("../tests/fixtures/v1/source.jsonl");
const DESTINATION: &str = include_str!("../tests/fixtures/v1/destination.jsonl");

fn objects(cluster: &str) -> impl Iterator<Item = Object> {
    cluster.lines().map(|line| line.parse::<Value>().unwrap().into())
}

/// The first whose `Kind namespace/name` begins so.
fn find(cluster: &str, start: &str) -> Object {
    let title = |one: &Object| {
        format!("{} {}/{}", one.text("/kind"), one.namespace().unwrap_or_default(), one.name())
    };
    objects(cluster).find(|one| title(one).starts_with(start)).unwrap()
}

/// The fields of `stored` that are different in `read`.
fn lost(stored: &Value, read: &Value, path: &str) -> Vec<String> {
    let within = |key: String, one, other| lost(one, other, &format!("{path}/{key}"));
    match stored {
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, one)| within(key.clone(), one, &read[key])).collect()
        }
        Value::Array(items) => {
            (0..items.len()).flat_map(|at| within(at.to_string(), &items[at], &read[at])).collect()
        }
        Value::Number(number) if number.as_f64() == read.as_f64() => Vec::new(),
        _ => Vec::from_iter((stored != read).then(|| path.to_owned())),
    }
}

fn reread<T: Serialize + DeserializeOwned>(stored: &Value) -> Value {
    json!(serde_json::from_value::<T>(stored.clone()).unwrap())
}

#[test]
fn every_resource_opens_whole() {
    let mut kinds = std::collections::BTreeSet::new();
    for object in objects(SOURCE).chain(objects(DESTINATION)) {
        let read = match object.text("/kind") {
            "Action" => reread::<api::ActionResource>,
            "AppWrapper" => reread::<api::AppWrapper>,
            "ClusterDomainsStatus" => |stored: &Value| {
                let mut read = stored.clone();
                read["status"] = reread::<api::Domains>(&stored["status"]);
                read
            },
            "ClusterPair" => reread::<api::ClusterPair>,
            "Migration" => reread::<api::Migration>,
            "MigrationSchedule" => reread::<api::MigrationSchedule>,
            _ => continue,
        };
        let stored = json!(object);
        assert_eq!(lost(&stored, &read(&stored), ""), [""; 0], "{}", object.name());
        kinds.insert(object.text("/kind").to_owned());
    }
    assert_eq!(kinds.len(), 6);
}

#[test]
fn a_handover_is_still_known() {
    let by = Kind::MIGRATION.at("failed", "failed-lastmile-failover-57c197f");
    let [source, destination] = [SOURCE, DESTINATION]
        .map(|cluster| Mark::of(&find(cluster, "ConfigMap failed/drover-active-side")).unwrap());
    assert_eq!([source.active, destination.active], [Active::Elsewhere, Active::Here]);
    assert_eq!((source.epoch, &source.record.author.name), (0, &by.to_string()));
    assert!(Request::Hold.check(&source, &Default::default(), Default::default()).is_err());
    assert!(has_a_recorded_stop(
        &destination,
        find(DESTINATION, "Deployment failed/db").annotation(api::keys::CUTOVER)
    ));
    assert!(has_switched(&find(SOURCE, "Migration failed/failed-lastmile")));
    assert!(has_switched(&find(SOURCE, "ConfigMap local/drover-migration-")));
}

#[test]
fn only_a_copy_of_one_instant_is_whole() {
    let [stopped, live] =
        ["failed", "kept"].map(|name| find(DESTINATION, &format!("PersistentVolumeClaim {name}/")));
    assert_eq!([&stopped, &live].map(CopyState::of), [Some(CopyState::Complete); 2]);
    assert_eq!([&stopped, &live].map(CopyState::is_whole), [true, false]);
}

#[test]
fn what_was_parked_can_be_started() {
    let (registry, mut workload) = (Registry::new(Vec::new()), find(SOURCE, "Deployment failed/db"));
    let kind = api::kind!("apps", "v1", "Deployment", "deployments");
    assert_eq!(workload.at("/spec/replicas"), 0);
    Switches::of(&kind, &workload, &registry).unwrap().unpark(&mut workload);
    assert_eq!(workload.at("/spec/replicas"), 1);
    assert_eq!(hold::open(&find(SOURCE, "ConfigMap moved/drover-pod-"), &registry).unwrap().name(), "bare");
}
