//! `drover describe`, `drover cancel`, and Migrations from files.

use crate::lab::*;

#[test]
fn every_failure_of_a_run_too_large_for_its_status_is_named_with_a_remedy() {
    let scene = Scene::new("describe");
    scene.open(&scene.dst);
    scene.maps(200);
    scene.src.create("Secret", "taken", data("AA=="));
    scene.dst.create("Secret", "taken", data("AQ=="));
    scene.forbid(
        &scene.dst,
        "configmaps",
        "!object.metadata.name.startsWith('map-')",
        &format!("'{}'", "Not today. ".repeat(80)),
    );
    until("the policy", || {
        scene.dst.try_create("ConfigMap", &format!("map-x{}", fastrand::u32(..)), data("1")).is_err()
    });
    let run = scene.start(json!({}));
    let ended = run.end();
    assert!(ended.count("numOfFailedResources") == 201 && ended.with_status("Failed").len() < 201);

    let describe = |flags: &str| drover(&format!("describe {} -n {ADMIN} -o {flags}", run.name)).unwrap();
    let brief = describe("table");
    assert_mentions(
        &brief,
        &[
            "Failed: 201 objects",
            "  200 objects: ",
            "and 195 more",
            "A policy on the destination",
            "onConflict",
            "Next: mend",
        ],
    );
    assert!(brief.lines().count() < 30, "{brief}");
    assert_eq!(describe("wide").lines().filter(|line| line.starts_with("    ConfigMap ")).count(), 200);
    assert_eq!(
        Ended(describe("json").parse::<Value>().unwrap()["status"].take()).with_status("Failed").len(),
        201
    );

    let page = text(&ended.0["reportConfigMaps"][0]);
    assert_eq!(run.place.get("ConfigMap", page)["metadata"]["ownerReferences"][0]["name"], run.name);
    run.place.delete("ConfigMap", page);
    assert_mentions(&describe("table"), &["has been deleted", "counted, and not listed"]);
    assert_mentions(&drover("describe pair dst -n kube-system").unwrap(), &["storageStatus: Ready"]);
    assert_mentions(&drover("describe absent -n kube-system").unwrap_err(), &["does not exist"]);
}

#[test]
fn cancel_stops_a_run_and_keeps_its_record() {
    let scene = Scene::new("cancel");
    scene.claim_with("data", &[("big", &noise(8 << 20))]);
    let run = scene.start(json!({"bandwidthLimit": "64Ki"}));
    run.wait_for_bytes(0);
    let ask = |verb: &str| drover(&format!("{verb} {} -n {ADMIN}", run.name));
    assert_mentions(&ask("describe").unwrap(), &["InProgress", "Claim ", "drover cancel"]);
    assert_mentions(&ask("cancel --reason wrong-class").unwrap(), &["Stopped", "wrong-class"]);
    run.end().failed(&["cancelled: wrong-class"]);
    scene.assert_no_movers();
    assert_mentions(&ask("cancel").unwrap_err(), &["has already ended Failed"]);
}

#[test]
fn a_manifest_and_kubeconfigs_are_read_as_windows_saves_them() {
    let scene = Scene::new("saved");
    let utf16 = |text: String| {
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>()
    };
    let directory = tempfile::tempdir().unwrap();
    let [kubeconfig, manifest] =
        ["config", "run.yaml"].map(|name| directory.path().join(name).display().to_string());
    let in_parts = |mut whole: Value| {
        let users = json!({"users": whole.as_object_mut().unwrap().remove("users")});
        utf16(
            [whole, users].map(|part| format!("---\n{}\n", serde_saphyr::to_string(&part).unwrap())).concat(),
        )
    };
    std::fs::write(&kubeconfig, in_parts(SRC.kubeconfig())).unwrap();
    let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, in_parts(DST.kubeconfig()));
    scene.src.create("Secret", "far", json!({"data": {"kubeconfig": encoded}}));
    scene.src.create("ClusterPair", "far", json!({"spec": {"kubeconfigSecretRef": {"name": "far"}}}));
    scene.maps(1);
    let migration = json!({
        "apiVersion": "stork.libopenstorage.org/v1alpha1", "kind": "Migration",
        "metadata": {"name": "filed", "namespace": scene.name}, "spec": {"clusterPair": "far", "namespaces": [scene.name]},
    });
    std::fs::write(&manifest, utf16(format!("kind: Rule\nmetadata: {{name: flush}}\n---\n{migration:#}\n")))
        .unwrap();
    let run = |verb: &str| drover(&format!("{verb} --kubeconfig {kubeconfig} -f {manifest}"));
    assert_mentions(&run("migrate -n other").unwrap_err(), &["-n says other"]);
    assert_mentions(&run("migrate").unwrap(), &["/filed", "1 of 1 objects", "Rule flush"]);

    std::fs::write(&kubeconfig, &in_parts(SRC.kubeconfig())[..101]).unwrap();
    assert_mentions(&run("migrate").unwrap_err(), &["cannot read the kubeconfig", "save it as UTF-8"]);
}
