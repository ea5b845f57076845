//! Comparing the two sides.

use std::fs;

use crate::lab::*;

/// The report, and whether the command succeeded.
fn audit(arguments: &str) -> (Value, bool) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let outcome = drover(&format!("audit {arguments} --report {}", file.path().display()));
    let report = serde_json::from_slice(&fs::read(&file).unwrap());
    (report.unwrap_or_else(|_| panic!("{outcome:?}")), outcome.is_ok())
}

fn versions(place: &Place) -> Vec<Value> {
    let all = ["ConfigMap", "Secret", "Deployment", CLAIM].into_iter().flat_map(|kind| place.list(kind));
    all.map(|one| json!([one["metadata"]["name"], one["metadata"]["resourceVersion"]])).collect()
}

#[test]
fn every_difference_is_named_whichever_side_runs_and_neither_is_changed() {
    let scene = Scene::new("audited");
    let there = scene.sibling("audited-there");
    let files =
        scene.claim_with("data", &[("a", b"one"), ("b", b"two"), ("c", b"three"), ("big", &noise(1 << 20))]);
    scene.src.create("Deployment", "db", workload(1, pod_on("db", "data")));
    scene.src.create("Pod", "bare", pod("bare"));
    scene.src.create("Service", "db", node_port_for("db"));
    scene.src.create("Secret", "login", json!({"stringData": {"password": "hunter2"}}));
    scene.src.create(
        "ConfigMap",
        "local",
        annotated(data("1"), "stork.libopenstorage.org/skip-resource", "true"),
    );
    scene.maps(2);
    scene.src.running("db", 1);
    let mappings =
        json!({"storageClassMapping": {"standard": "late"}, "namespaceMapping": {&scene.name: there.name}});
    let verified = scene.migrate(merged(mappings.clone(), json!({"verify": true}))).succeeded();

    let flags = format!("{0} --storage-class standard=late --map-namespace {0}={1}", scene.name, there.name);
    let before = [&scene.src, &there.dst].map(versions);
    let (report, is_same) = audit(&format!("{flags} --to dst"));
    assert!(is_same && report["differences"] == json!([]), "{report:#}");
    assert_eq!([&scene.src, &there.dst].map(versions), before);
    let (claim, objects) = (&report["claims"][0], &report["objects"]);
    assert_eq!([&claim["source"]["count"], &claim["source"]["bytes"]], [4, 11 + (1 << 20)]);
    assert_eq!([&claim["destination"], &verified.volume()["evidence"]["source"]], [&claim["source"]; 2]);
    assert!(objects["source"] == objects["destination"] && objects["source"]["count"] == 8, "{objects:#}");
    assert_mentions(&report["skipped"].to_string(), &["/local", "skip-resource"]);

    scene.migrate(merged(mappings, json!({"cutover": true}))).succeeded();
    let copy = there.dst.volume("data");
    let time = fs::metadata(files.join("a")).unwrap().modified().unwrap();
    fs::write(copy.join("a"), "One").unwrap();
    fs::File::open(copy.join("a")).unwrap().set_modified(time).unwrap();
    fs::rename(copy.join("b"), copy.join("d")).unwrap();
    there.dst.patch("Secret", "login", json!({"stringData": {"password": "hunter3"}}));
    there.dst.delete("ConfigMap", "map-0");
    there.dst.create("ConfigMap", "extra", data("1"));
    let (report, is_same) = audit(&format!("{flags} --pair dst -n {ADMIN}"));
    let line =
        |one: &Value| format!("{} {}: {}", text(&one["object"]), text(&one["path"]), text(&one["problem"]));
    let found: Vec<_> =
        items(&report["differences"]).iter().map(|one| line(one).replace(&scene.name, "")).collect();
    let expected = [
        "PersistentVolumeClaim /data a: its contents differ",
        "PersistentVolumeClaim /data b: the destination lacks it",
        "PersistentVolumeClaim /data d: only the destination has it",
        "ConfigMap /extra : only the destination has it",
        "ConfigMap /map-0 : the destination lacks it",
        "Secret /login : it differs at .data.password",
    ];
    assert_eq!((found, is_same), (expected.map(str::to_owned).to_vec(), false));
    assert!(!report.to_string().contains("aHVudGVy"));
    until("the movers to go", || scene.src.movers().is_empty() && there.dst.movers().is_empty());
}

#[test]
fn what_a_run_would_leave_to_the_destination_is_compared_too() {
    let scene = Scene::new("audited-shared");
    scene.src.create("ServiceAccount", "app", json!({}));
    scene.src.create("Pod", "bare", pod("bare"));
    scene.maps(1);
    scene.migrate(json!({"cutover": true})).succeeded();
    assert_mentions(
        &drover(&format!("audit {} --to dst -l no=such", scene.name)).unwrap_err(),
        &["nothing was compared"],
    );

    let mut other = pod("bare");
    other["spec"]["containers"][0]["args"] = json!(["other"]);
    scene.dst.delete("Pod", "bare");
    until("the pod to go", || !scene.dst.has("Pod", "bare"));
    scene.dst.create("Pod", "bare", other);
    let edit = |words: &str| scene.dst.kubectl(&Vec::from_iter(words.split(' '))).unwrap();
    edit("annotate serviceaccount app role=admin");
    edit(r#"patch serviceaccount app -p {"imagePullSecrets":[{"name":"more"}]}"#);
    edit(&format!("label namespace {} tier=open", scene.name));
    edit("annotate configmap map-0 seen=yes --field-manager controller");
    let (report, _) = audit(&format!("{} --to dst", scene.name));
    assert_mentions(
        &report["differences"].to_string(),
        &["args", "annotations", ".imagePullSecrets", "labels.tier"],
    );
    assert_eq!(items(&report["differences"]).len(), 3, "{report:#}");
    assert_mentions(&report["skipped"].to_string(), &["/map-0", "controllers wrote"]);
}

#[test]
fn differences_that_a_status_cannot_hold_are_named_and_a_missing_claim_is_no_success() {
    let scene = Scene::new("audited-many");
    let files = scene.claim_with("data", &[]);
    scene.migrate(json!({})).succeeded();
    (0..3000).for_each(|index| fs::write(files.join(format!("file-{index}")), "").unwrap());
    scene.claim_with("late", &[]);
    let (report, is_same) = audit(&format!("{} --to dst", scene.name));
    assert_eq!((items(&report["differences"]).len(), is_same), (3001, false));
    assert_mentions(text(&report["reason"]), &["1 of the claims could not be compared", "3001 differences"]);
    until("its record to go", || scene.src.names("ConfigMap") == ["kube-root-ca.crt"]);
}
