//! CRDs, their objects, and ApplicationRegistrations.

use crate::lab::*;

const REGISTRATION: &str = "ApplicationRegistration";

fn register(scene: &Scene, kind: &str, fields: Value) {
    let name = format!("{}-{}", scene.name, kind.to_lowercase());
    let entry =
        merged(json!({"group": format!("{}.test", scene.name), "version": "v1", "kind": kind}), fields);
    scene.create_outside(&SRC.cluster(), REGISTRATION, &name, json!({"resources": [entry]}));
    scene.discard_later(&DST.cluster(), REGISTRATION, &name);
}

#[test]
fn definitions_travel_first_with_their_siblings() {
    let scene = Scene::new("crds");
    let names = |categories: &[&str]| json!({"names": {"categories": categories}});
    let used = scene.define(&scene.src, &scene.kind("Widget"), names(&["all", &scene.name]));
    let in_group = scene.define(&scene.src, &scene.kind("Gadget"), json!({"scope": "Cluster"}));
    let in_category =
        scene.define(&scene.src, &format!("kin.{}", scene.kind("Cousin")), names(&[&scene.name]));
    let stranger = scene.define(&scene.src, &format!("far.{}", scene.kind("Stranger")), names(&["all"]));
    scene.src.create(
        &scene.kind("Widget"),
        "one",
        json!({"spec": {"any": ["thing"]}, "status": {"ready": true}}),
    );

    scene.migrate(json!({})).succeeded();
    assert_eq!(
        [used, in_group, in_category, stranger].map(|name| DST.cluster().has(CRD, &name)),
        [true, true, true, false]
    );
    let copy = scene.dst.get(&scene.kind("Widget"), "one");
    assert_eq!([&copy["spec"], &copy["status"]], [&json!({"any": ["thing"]}), &Value::Null]);
    assert_eq!(scene.migrate(json!({})).succeeded().count("numOfUnchangedResources"), 4);
}

#[test]
fn anothers_definition_stands_and_no_field_or_version_is_lost_silently() {
    let scene = Scene::new("differs");
    let [narrow, shared, apart] = ["Narrow", "Shared", "Apart"].map(|kind| scene.kind(kind));
    let spec = json!({"type": "object", "properties": {"known": {"type": "string"}}});
    let mut strict = crd_version("v1");
    strict["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": spec}});
    let theirs = scene.define(&scene.dst, &narrow, json!({"versions": [strict]}));
    scene.define(&scene.dst, &shared, json!({}));
    scene.define(&scene.dst, &apart.replace("/v1/", "/v3/"), json!({}));
    let both = json!({"versions": [crd_version("v2"), merged(crd_version("v1"), json!({"storage": false}))]});
    for kind in [&narrow, &shared, &apart] {
        scene.define(&scene.src, kind, both.clone());
        scene.src.create(kind, "one", json!({"spec": {"known": "a", "extra": "b"}}));
    }
    let ended = scene.migrate(json!({})).failed_only(&["Apart/one", "Narrow/one"]);
    ended.says("Narrow/one", &["spec.extra"]).says("Apart/one", &["no version of this kind in common"]);
    assert_eq!(scene.dst.get(&shared, "one")["spec"]["extra"], "b");
    assert_eq!(DST.cluster().get(CRD, &theirs)["metadata"]["generation"], 1);
}

#[test]
fn exclusive_a_dead_converter_fails_its_kind_by_name() {
    let scene = Scene::alone("converter");
    let kind = scene.kind("Widget");
    let name = scene.define(&scene.src, &kind, json!({}));
    scene.src.create(&kind, "one", json!({}));
    scene.src.create("ConfigMap", "settings", data("1"));
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": scene.name, "name": "absent"}}});
    let versions = json!([crd_version("v1"), merged(crd_version("v2"), json!({"storage": false}))]);
    SRC.cluster().patch(
        CRD,
        &name,
        json!({"spec": {"versions": versions, "conversion": {"strategy": "Webhook", "webhook": webhook}}}),
    );

    scene.migrate(json!({})).failed_only(&["Widget/*"]).says("Widget/*", &[&name]);
    assert!(scene.dst.has("ConfigMap", "settings"));
    SRC.cluster().patch(CRD, &name, json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}}));
    SRC.cluster().delete(CRD, &name);
}

#[test]
fn a_registration_pauses_every_type_of_path_and_is_exactly_undone() {
    let scene = Scene::new("suspend");
    let kind = scene.kind("Database");
    let with_status = merged(crd_version("v1"), json!({"subresources": {"status": {}}}));
    scene.define(&scene.src, &kind, json!({"versions": [with_status]}));
    register(
        &scene,
        "Database",
        json!({
            "keepStatus": true,
            "podsPath": "status.members",
            "suspendOptions": {"path": "spec.cluster.size", "type": "int"},
            "customSuspendOptions": [
                {"path": "spec.mode", "type": "string", "value": "Halted"},
                {"path": "spec.paused", "type": "bool"},
                {"path": "spec.enabled", "type": "bool", "value": "false"},
            ],
        }),
    );
    let running = json!({"cluster": {"size": 3}, "mode": "Always, mostly", "enabled": true});
    let parked = json!({"cluster": {"size": 0}, "mode": "Halted", "paused": true, "enabled": false});
    let database = scene.src.create(&kind, "db", json!({"spec": running}));
    scene.src.patch(&kind, "db/status", json!({"status": {"members": ["db-0"]}}));
    scene.src.create(&kind, "odd", json!({"spec": {}}));
    scene.src.create("StatefulSet", "db", controlled_by(workload(3, idle_pod("db")), &database));
    scene.src.create("Secret", "generated", owned_by(data("MQ=="), &database));
    let proxy = Proxy::to(&DST, |_| Fault::None);

    scene
        .migrate(proxy.pair(&scene))
        .failed_only(&["Database/odd"])
        .says("Database/odd", &["spec.cluster.size"]);
    let copy = scene.dst.get(&kind, "db");
    assert_eq!([&copy["spec"], &copy["status"]], [&parked, &json!({"members": ["db-0"]})]);
    assert_eq!(annotation(&copy, "stork.libopenstorage.org/spec.cluster.size"), "3,");
    let created: Vec<_> =
        proxy.seen(|seen| seen.method == "POST" && seen.url.contains(&format!("/{}/", scene.name)));
    assert_eq!(created.iter().map(|seen| &seen.name).collect::<Vec<_>>(), ["generated", "db"]);
    assert!(DST.cluster().has(REGISTRATION, &format!("{}-database", scene.name)));

    scene.activate().unwrap();
    assert_eq!(scene.dst.get(&kind, "db")["spec"], running);
    let member = owned_by(idle_pod("db"), &copy);
    scene.dst.create("Pod", "db-0", member);
    scene.deactivate().unwrap();
    assert_eq!(scene.dst.get(&kind, "db")["spec"], parked);
    until("its pod to go", || !scene.dst.has("Pod", "db-0"));
}

#[test]
fn exclusive_a_built_in_registration_is_created_where_storkctl_looks() {
    let scene = Scene::alone("built-in");
    // Other tests run a daemon on the destination, which installs them all.
    for name in ["cassandra", "kafka"] {
        if DST.cluster().has(REGISTRATION, name) {
            DST.cluster().delete(REGISTRATION, name);
        }
    }
    let kind = "cassandra.datastax.com/v1beta1/CassandraDatacenter";
    scene.define(&scene.src, kind, json!({}));
    scene.src.create(kind, "ring", json!({"spec": {"size": 3}}));
    scene.migrate(json!({})).succeeded();
    assert_eq!(scene.dst.get(kind, "ring")["spec"]["stopped"], true);
    assert_eq!(
        DST.cluster().get(REGISTRATION, "cassandra")["resources"],
        SRC.cluster().get(REGISTRATION, "cassandra")["resources"]
    );
    assert!(!DST.cluster().has(REGISTRATION, "kafka"));
}

#[test]
fn a_stashed_resource_is_created_on_activation_and_owns_its_claims_again() {
    let scene = Scene::new("stash");
    let kind = scene.kind("Bucket");
    scene.define(&scene.src, &kind, json!({}));
    register(&scene, "Bucket", json!({"stashStrategy": {"stashCR": true}}));
    let bucket = scene.src.create(&kind, "photos", json!({"spec": {"region": "north"}}));
    scene.src.create(
        CLAIM,
        "cache",
        owned_by(merged(claim(), json!({"spec": {"storageClassName": "late"}})), &bucket),
    );

    scene.migrate(json!({})).succeeded();
    let stash = scene.dst.get("ConfigMap", &format!("bucket-{}.test-photos", scene.name));
    assert_eq!([&stash["metadata"]["labels"]["stash-cr"], &stash["data"]["name"]], ["true", "photos"]);
    assert!(!scene.dst.has(&kind, "photos"));
    scene.activate().unwrap();
    let created = scene.dst.get(&kind, "photos");
    assert_eq!(created["spec"], bucket["spec"]);
    assert_eq!(scene.dst.get(CLAIM, "cache")["metadata"]["ownerReferences"][0]["uid"], uid(&created));
}

/// A registration holds for the whole cluster, so the kind is one that no other test has.
#[test]
fn a_built_in_kind_can_be_stashed_too() {
    let scene = Scene::new("built-in");
    register(&scene, "PodTemplate", json!({"group": "", "stashStrategy": {"stashCR": true}}));
    let original = scene.src.create("PodTemplate", "shop", json!({"template": pod("shop")}));
    scene.migrate(json!({})).succeeded();
    assert!(!scene.dst.has("PodTemplate", "shop"));
    scene.activate().unwrap();
    assert_eq!(scene.dst.get("PodTemplate", "shop")["template"], original["template"]);
}
