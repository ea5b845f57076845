//! The spec's filters, and what a cluster makes for itself.

use crate::lab::*;

#[test]
fn selectors_exclusions_and_annotations_choose_the_objects() {
    let scene = Scene::new("select");
    let chosen = || labelled(labelled(data("1"), "app", "shop"), "tier", "web");
    scene.src.create("ConfigMap", "both", chosen());
    scene.src.create("ConfigMap", "one", labelled(data("1"), "app", "shop"));
    scene.src.create("ConfigMap", "excluded", labelled(chosen(), "scratch", "yes"));
    scene.src.create(
        "ConfigMap",
        "opted-out",
        annotated(chosen(), "stork.libopenstorage.org/skip-resource", "T"),
    );
    let old_key = annotated(chosen(), "stork.libopenstorage.org/skipresource", "true");
    scene.src.create("ConfigMap", "opted-out-of-old", old_key.clone());
    scene.src.create(
        "ConfigMap",
        "newer-key-wins",
        annotated(old_key, "stork.libopenstorage.org/skip-resource", "false"),
    );
    scene.src.create("Secret", "of-an-excluded-kind", merged(chosen(), json!({"data": null})));

    let ended = scene.migrate(json!({
        "selectors": {"app": "shop", "tier": "web"},
        "excludeSelectors": {"scratch": "yes", "other": "yes"},
        "excludeResourceTypes": ["secret"],
    }));
    let ended = ended.succeeded();
    assert_eq!(ended.with_status("Successful"), ["ConfigMap/both", "ConfigMap/newer-key-wins"]);
    assert_eq!(ended.with_status("Skipped"), ["ConfigMap/opted-out", "ConfigMap/opted-out-of-old"]);
    assert_eq!((ended.count("numOfSkippedResources"), text(&ended.0["resources"][0]["group"])), (2, "core"));
    assert_eq!(scene.dst.names("Secret"), [""; 0]);
}

#[test]
fn namespaces_are_listed_selected_mapped_and_skipped_when_deleted() {
    let scene = Scene::new("listed");
    let (selected, other) = (scene.sibling("selected"), scene.sibling("other"));
    let renamed = DST.within(&format!("{}-new", selected.name));
    scene.discard_later(&DST.cluster(), "Namespace", &renamed.namespace);
    SRC.cluster().patch(
        "Namespace",
        &selected.name,
        annotated(labelled(json!({}), "team", &scene.name), "owner", "ann"),
    );
    [&scene, &selected, &other]
        .iter()
        .for_each(|scene| drop(scene.src.create("ConfigMap", "settings", data("1"))));

    let ended = scene.migrate(json!({
        "namespaces": [scene.name, "absent"],
        "namespaceSelectors": {"team": scene.name, "nobody": "has-this"},
        "namespaceMapping": {&selected.name: renamed.namespace},
    }));
    assert_eq!(ended.succeeded().with_status("Skipped"), ["Namespace/absent"]);
    assert!(scene.dst.has("ConfigMap", "settings") && renamed.has("ConfigMap", "settings"));
    assert!(!DST.cluster().has("Namespace", &selected.name) && !DST.cluster().has("Namespace", &other.name));
    let namespace = DST.cluster().get("Namespace", &renamed.namespace);
    assert_eq!(
        [text(&namespace["metadata"]["labels"]["team"]), annotation(&namespace, "owner")],
        [&scene.name, "ann"]
    );
}

#[test]
fn jobs_and_address_ranges_move_on_request_and_a_finished_job_never_does() {
    let scene = Scene::new("optional");
    scene.src.create("Job", "waiting", job(idle_pod("waiting")));
    let manual = json!({"spec": {"manualSelector": true, "selector": {"matchLabels": {"app": "manual"}}}});
    scene.src.create("Job", "manual", merged(job(idle_pod("manual")), manual));
    scene.src.create(
        "Job",
        "finished",
        merged(job(idle_pod("finished")), json!({"spec": {"completions": 0}})),
    );
    scene.src.wait("Job", "finished", |job| !job["status"]["completionTime"].is_null());
    let policy =
        json!({"spec": {"podSelector": {}, "ingress": [{"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]}]}});
    scene.src.create("NetworkPolicy", "ranges", policy);

    let skipped = scene.migrate(json!({})).succeeded().with_status("Skipped");
    assert_eq!(skipped, ["Job/finished", "Job/manual", "Job/waiting", "NetworkPolicy/ranges"]);
    let spec = json!({"includeOptionalResourceTypes": ["JOBS"], "includeNetworkPolicyWithCIDR": true});
    assert_eq!(scene.migrate(spec.clone()).succeeded().with_status("Skipped"), ["Job/finished"]);
    let moved = scene.dst.get("Job", "waiting");
    assert_eq!(moved["spec"]["template"]["metadata"]["labels"]["controller-uid"], uid(&moved));
    assert_eq!(scene.dst.get("Job", "manual")["spec"]["selector"], json!({"matchLabels": {"app": "manual"}}));
    assert_eq!(scene.migrate(spec).succeeded().count("numOfUnchangedResources"), 3);
}

#[test]
fn no_token_or_authority_of_the_source_travels() {
    let scene = Scene::new("tokens");
    scene.src.create("ServiceAccount", "robot", json!({}));
    let token = annotated(
        json!({"type": "kubernetes.io/service-account-token"}),
        "kubernetes.io/service-account.name",
        "robot",
    );
    scene.src.create("Secret", "key", token);
    let issued = |place: &Place| {
        place.wait("Secret", "key", |secret| secret["data"]["token"].is_string())["data"].clone()
    };
    let theirs = issued(&scene.src);

    assert_eq!(
        scene.migrate(json!({})).succeeded().with_status("Successful"),
        ["Secret/key", "ServiceAccount/robot"]
    );
    let ours = issued(&scene.dst);
    assert!(ours["token"] != theirs["token"] && ours["ca.crt"] != theirs["ca.crt"]);
    let authority = |place: &Place| place.wait("ConfigMap", "kube-root-ca.crt", |_| true)["data"].clone();
    assert_ne!(authority(&scene.src), authority(&scene.dst));
    assert_eq!(scene.migrate(json!({})).succeeded().count("numOfUnchangedResources"), 2);
}

#[test]
fn helm_releases_and_large_objects_arrive_as_they_are() {
    let scene = Scene::new("helm");
    let release =
        labelled(json!({"type": "helm.sh/release.v1", "data": {"release": "SDRzSQ=="}}), "owner", "helm");
    let release = scene.src.create("Secret", "sh.helm.release.v1.shop.v1", release);
    let large = annotated(data(&"x".repeat(1_040_000)), "meta.helm.sh/release-name", "shop");
    let large =
        scene.src.create("ConfigMap", "large", labelled(large, "app.kubernetes.io/managed-by", "Helm"));

    scene.migrate(json!({})).succeeded();
    for (kind, original) in [("Secret", release), ("ConfigMap", large)] {
        let copy = scene.dst.get(kind, text(&original["metadata"]["name"]));
        assert!(copy["data"] == original["data"] && copy["type"] == original["type"]);
        assert_eq!(copy["metadata"]["labels"], original["metadata"]["labels"]);
        assert_eq!(
            annotation(&copy, "meta.helm.sh/release-name"),
            annotation(&original, "meta.helm.sh/release-name")
        );
        assert!(copy["metadata"]["annotations"].to_string().len() < 1024);
    }
}

#[test]
fn a_large_run_has_exact_counts_and_a_small_status_with_failures_first() {
    let scene = Scene::new("large");
    let name = |index: usize| format!("{index:0250}");
    (0..900).for_each(|index| drop(scene.src.create("ConfigMap", &name(index), data("ours"))));
    scene.open(&scene.dst);
    scene.dst.create("ConfigMap", &name(899), data("theirs"));

    let ended = scene.migrate(json!({})).failed_only(&[&format!("ConfigMap/{}", name(899))]);
    assert_eq!([ended.count("totalNumberOfResources"), ended.count("numOfMigratedResources")], [900, 899]);
    assert!(ended.0["resources"][0]["status"] == "Failed" && ended.0.to_string().len() < 256 << 10);
}

#[test]
fn names_of_the_source_are_translated() {
    let scene = Scene::new("translate");
    let rancher =
        labelled(labelled(json!({}), "field.cattle.io/projectId", "p-old"), "cattle.io/creator", "norman");
    SRC.cluster().patch(
        "Namespace",
        &scene.name,
        annotated(rancher.clone(), "lifecycle.cattle.io/create.namespace-auth", "true"),
    );
    let template =
        merged(claim(), json!({"metadata": {"name": "data"}, "spec": {"storageClassName": "standard"}}));
    let pod = merged(pod("db"), json!({"spec": {"schedulerName": "stork"}}));
    let set = merged(workload(0, pod), json!({"spec": {"volumeClaimTemplates": [template]}}));
    scene.src.create("StatefulSet", "db", merged(set, rancher));

    let pair = scene.pair(json!({"platformOptions": {"rancher": {"projectMappings": {"p-old": "p-new"}}}}));
    let mappings = json!({"storageClassMapping": {"standard": "late"}, "schedulerNameMapping": {"stork": "default-scheduler"}});
    scene.migrate(merged(pair, mappings)).succeeded();
    let set = scene.dst.get("StatefulSet", "db");
    assert_eq!(set["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"], "late");
    assert_eq!(set["spec"]["template"]["spec"]["schedulerName"], "default-scheduler");
    for object in [set, DST.cluster().get("Namespace", &scene.name)] {
        let (labels, annotations) = (&object["metadata"]["labels"], &object["metadata"]["annotations"]);
        assert_eq!(labels["field.cattle.io/projectId"], "p-new");
        assert_eq!(format!("{labels}{annotations}").matches("cattle.io").count(), 1);
    }
}
