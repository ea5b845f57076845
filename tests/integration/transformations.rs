//! ResourceTransformations.

use crate::lab::*;

const KIND: &str = "ResourceTransformation";

fn path(operation: &str, path: &str, kind: &str, value: &str) -> Value {
    json!({"operation": operation, "path": path, "type": kind, "value": value})
}

fn of(resource: &str, paths: Value) -> Value {
    json!({"specs": {"transformSpecs": [{"resource": resource, "paths": paths}]}})
}

#[test]
fn every_kind_is_transformed_afresh_and_the_plan_shows_it() {
    let scene = Scene::new("transform");
    let specs = json!([
        {"resource": "apps/v1/Deployment", "selectors": {"tier": "web"}, "paths": [
            path("modify", "spec.replicas", "int", "5"),
            path("add", "spec.paused", "bool", "true"),
            path("modify", "spec.template.metadata.labels", "keypair", "site:standby"),
            path("add", "spec.template.spec.containers.0.args", "slice", "a,b"),
            path("jsonpatch", "", "", "[{op: add, path: /spec/template/spec/containers/0/args/-, value: c}]"),
        ]},
        {"resource": "/v1/ConfigMap", "paths": [path("delete", "data.key", "string", "")]},
        {"resource": "/v1/Secret", "paths": [path("add", "data.password", "string", "aHVudGVyMg==")]},
        {"resource": "/v1/PersistentVolumeClaim", "paths": [path("modify", "spec.storageClassName", "string", "late")]},
    ]);
    let registries = json!([{"from": "lab.local", "to": "mirror.example/lab"}]);
    scene.src.create(
        KIND,
        "site",
        json!({"specs": {"transformSpecs": specs, "imageRegistries": registries}}),
    );
    scene.src.wait(KIND, "site", |transformation| transformation["status"]["status"] == "Ready");
    scene.src.create("Deployment", "web", labelled(workload(1, idle_pod("web")), "tier", "web"));
    scene.src.create(
        "CronJob",
        "nightly",
        json!({"spec": {"schedule": "0 0 1 1 *", "jobTemplate": job(idle_pod("job"))}}),
    );
    scene.src.create("Secret", "login", json!({}));
    scene.claim_with("data", &[("file", b"kept")]);

    let plan = drover(&format!("plan {} -p dst -n {ADMIN} --transform site", scene.name))
        .unwrap_or_else(|warned| warned);
    assert_mentions(
        &plan,
        &[
            "transformed by site",
            ".spec.replicas: 1 -> 5",
            "mirror.example/lab/busybox:1",
            ".data.password: added (hidden)",
        ],
    );
    let spec = json!({"transformSpecs": ["site"]});
    let ended = scene.migrate(spec.clone()).succeeded();
    assert!(
        items(&ended.0["resources"]).iter().all(|entry| entry["transformedBy"] == "site"),
        "{:#}",
        ended.0
    );
    assert_eq!(scene.dst.get(CLAIM, "data")["spec"]["storageClassName"], "late");
    assert_mentions(&scene.dst.get("CronJob", "nightly").to_string(), &["mirror.example/lab/busybox:1"]);

    scene.src.create("ConfigMap", "later", data("dropped"));
    assert_eq!(scene.migrate(spec).succeeded().count("numOfUnchangedResources"), 4);
    assert!(scene.dst.get("ConfigMap", "later")["data"].is_null());
    scene.activate().unwrap();
    let web = scene.dst.get("Deployment", "web")["spec"].clone();
    assert_eq!([&web["replicas"], &web["paused"]], [&json!(5), &json!(true)]);
    assert_eq!(web["template"]["metadata"]["labels"], json!({"app": "web", "site": "standby"}));
    assert_eq!(web["template"]["spec"]["containers"][0]["args"], json!(["a", "b", "c"]));
}

#[test]
fn an_invalid_one_fails_by_name_before_anything_is_applied() {
    let scene = Scene::new("mistaken");
    scene.src.create("Service", "web", service("web"));
    let cases = [
        (
            "typed",
            of("/v1/Service", json!([path("add", "spec.type", "int", "many")])),
            "paths[0] has a value",
        ),
        (
            "kind",
            of("/v1/Servise", json!([path("add", "spec.type", "string", "NodePort")])),
            "/v1/Servise is no kind",
        ),
        (
            "fit",
            of("/v1/Service", json!([path("add", "spec.ports.7.port", "int", "1")])),
            "cannot have spec.ports.7",
        ),
        (
            "escape",
            of("/v1/Service", json!([path("add", "metadata.namespace", "string", ADMIN)])),
            "may not change",
        ),
        ("field", of("/v1/Service", json!([path("add", "spec.tipe", "string", "NodePort")])), "spec.tipe"),
    ];
    for (name, transformation, words) in cases {
        scene.src.create(KIND, name, transformation);
        scene.migrate(json!({"transformSpecs": [name]})).failed(&[KIND, name, words]);
    }
    scene.migrate(json!({"transformSpecs": ["absent"]})).failed(&["absent exists neither"]);
    scene.src.wait(KIND, "kind", |transformation| transformation["status"]["status"] == "Failed");
    assert!(!DST.cluster().has("Namespace", &scene.name));
}
