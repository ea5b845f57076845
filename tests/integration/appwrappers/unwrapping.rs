//! What a wrapper's items become, and bad ones.

use super::*;

#[test]
fn items_get_labels_an_owner_and_a_valid_name_and_go_with_their_wrapper() {
    let scene = Scene::new("unwrap");
    let kind = scene.kind("Trainer");
    let resource = scene.define(&scene.src, &kind, json!({}));
    let _daemon = Daemon::start(&scene, &[("DROVER_APPWRAPPERS__EXTRA_KINDS", &resource)]);
    let mut bare = idle_pod("x");
    bare["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "1m", "memory": "1Gi"}});
    let bare = json!({"spec": bare["spec"]});
    let items = [
        item("Deployment", "web", labelled(workload(1, idle_pod("web")), "app", "not-the-pods")),
        item(
            "CronJob",
            "nightly",
            json!({"spec": {"schedule": "0 0 1 1 *", "jobTemplate": job(json!({"spec": idle_pod("x")["spec"]}))}}),
        ),
        item(&kind, "net", json!({"spec": {"roles": {"worker": {"replicas": 3, "template": bare}}}})),
        merged(
            item("Service", &format!("{}-{}", "a".repeat(49), "b".repeat(30)), service("web")),
            json!({"replicas": 1, "allocated": 0}),
        ),
    ];
    let old_fields =
        json!({"service": {"spec": {}}, "selector": {"matchLabels": {"a": "b"}}, "resources": {"Items": []}});
    let wrapper = scene.wrap("train", &items, old_fields);

    let status = scene.src.wrapper_is("train", "pending", 1);
    assert_eq!([&status["totalcpu"], &status["totalmemory"]], [3, 3i64 << 30]);
    assert_eq!(history(&status), ["Init ", "Dispatched AppWrapperRunnable"]);
    let service = eventually("the last item", || scene.src.list("Service").pop());
    assert_eq!(
        service["metadata"]["labels"],
        json!({LABEL: "train", "resourceName": service["metadata"]["name"]})
    );
    let owner = &service["metadata"]["ownerReferences"][0];
    assert_eq!(
        [&owner["uid"], &owner["controller"], &owner["blockOwnerDeletion"]],
        [&json!(uid(&wrapper)), &json!(true), &json!(true)]
    );
    let labels = |kind: &str, name, at: &str| {
        scene.src.get(kind, name).pointer(&format!("{at}/metadata/labels")).cloned()
    };
    assert_eq!(
        labels("Deployment", "web", "/spec/template"),
        Some(json!({"app": "web", LABEL: "train", "resourceName": "web"}))
    );
    assert_eq!(
        labels("CronJob", "nightly", "/spec/jobTemplate/spec/template"),
        Some(json!({LABEL: "train", "resourceName": "nightly"}))
    );
    assert_eq!(
        labels(&kind, "net", "/spec/roles/worker/template"),
        Some(json!({LABEL: "train", "resourceName": "net"}))
    );

    scene.src.delete(WRAPPER, "train");
    until("the items to go", || {
        scene.src.list("Service").is_empty() && scene.src.list("Deployment").is_empty()
    });
}

#[test]
fn a_bad_item_fails_its_wrapper_by_name_and_leaves_nothing() {
    let scene = Scene::new("malformed");
    let theirs = scene.src.create("Secret", "theirs", labelled(json!({}), LABEL, "foreign"));
    let with = |changes| merged(item("Secret", "bad", json!({})), json!({"generictemplate": changes}));
    let cases = [
        ("metadata", with(json!({"metadata": 7})), &["item 2", "metadata.name"][..]),
        ("nameless", with(json!({"metadata": {"name": 7}})), &["item 2", "metadata.name"]),
        ("empty", json!({"completionstatus": "Complete"}), &["item 2", "no generictemplate"]),
        ("misspelt", json!({"genericTemplate": {}}), &["item 2", "did you mean \"generictemplate\""]),
        ("unknown", with(json!({"kind": "Sekret"})), &["Sekret/bad", "serves no Sekret"]),
        ("elsewhere", with(json!({"metadata": {"namespace": ADMIN}})), &["Secret/bad", ADMIN]),
        (
            "quantity",
            merged(with(json!({})), json!({"custompodresources": [{"requests": {"cpu": "lots"}}]})),
            &["cpu", "lots"],
        ),
        ("foreign", item("Secret", "theirs", json!({})), &["Secret/theirs", "somebody else"]),
        (
            "invalid",
            item("Service", "bad", json!({"spec": {"ports": [{"port": 0}]}})),
            &["Service/bad", "port"],
        ),
    ];
    for (name, bad, _) in &cases {
        let claim = merged(late_claim_item(), json!({"generictemplate": {"metadata": {"name": name}}}));
        scene.wrap(name, &[item("ConfigMap", name, json!({})), claim, bad.clone()], json!({}));
    }
    scene.wrap("alone", &[item("Secret", "theirs", json!({}))], json!({}));
    scene.wrap(&"n".repeat(64), &[item("ConfigMap", "long", json!({}))], json!({}));

    cases.iter().for_each(|(name, _, words)| scene.src.wrapper_fails(name, words));
    scene.src.wrapper_fails("alone", &["somebody else"]);
    scene.src.wrapper_fails(&"n".repeat(64), &["63 characters"]);
    assert_eq!(scene.src.names("ConfigMap"), ["kube-root-ca.crt"]);
    until("the claims to go", || scene.src.list(CLAIM).is_empty());
    assert_eq!(scene.src.get("Secret", "theirs"), theirs);
}

#[test]
fn transient_faults_and_panics_only_delay_a_dispatch() {
    let scene = Scene::new("retried");
    let proxy = Proxy::to(&SRC, |seen| match (seen.name.as_str(), seen.repeat) {
        ("first", 0) => Fault::Refuse(503),
        ("second", 0) => Fault::LoseReply,
        _ => Fault::None,
    });
    let kubeconfig = proxy.kubeconfig_file();
    let _daemon = Daemon::start(
        &scene,
        &[("KUBECONFIG", kubeconfig.path().to_str().unwrap()), ("FAULT_PANICS", "wrapper:shaky:2")],
    );
    scene.wrap(
        "shaky",
        &["first", "second", "third"].map(|name| item("ConfigMap", name, json!({}))),
        json!({}),
    );
    scene.src.wait("ConfigMap", "third", |_| true);
    scene.src.wrapper_is("shaky", "state", "Running");
}

#[test]
fn exclusive_an_incompatible_crd_is_left_alone_and_mcads_own_is_used() {
    let scene = Scene::alone("v1beta2");
    scene.open(&scene.dst);
    let name = scene.define(&scene.dst, "workload.codeflare.dev/v1beta2/AppWrapper", json!({}));
    let daemon = Daemon::on_destination(&scene, &[]);
    until("the warning", || daemon.log().contains("does not serve workload.codeflare.dev/v1beta1"));
    scene.dst.create("ClusterPair", "blank", json!({"spec": {}}));
    scene.dst.wait("ClusterPair", "blank", |pair| pair["status"]["schedulerStatus"] == "Error");
    assert_eq!(DST.cluster().get(CRD, &name)["metadata"]["generation"], 1);

    let mut version = merged(crd_version("v1beta1"), json!({"subresources": {"status": {}}}));
    let narrow = json!({"totalmemory": {"type": "integer", "format": "int32", "maximum": i32::MAX}});
    let status =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": narrow});
    version["schema"]["openAPIV3Schema"]["properties"] = json!({"status": status});
    scene.define(&scene.dst, "workload.codeflare.dev/v1beta1/AppWrapper", json!({"versions": [version]}));
    let large = json!({"custompodresources": [{"replicas": 1, "requests": {"memory": "3Gi"}}]});
    scene.wrap_in(&scene.dst, "large", &[merged(item("ConfigMap", "large", json!({})), large)], json!({}));
    scene.dst.wait("ConfigMap", "large", |_| true);
    DST.cluster().delete(CRD, &name);
}

#[test]
fn a_wrapper_that_mcad_would_run_runs_with_a_warning_for_each_stray_field() {
    let scene = Scene::new("strays");
    let mut web = labelled(workload(0, pod("other")), "app", "web");
    web["spec"] = merged(
        web["spec"].take(),
        json!({"selector": {"matchLabels": {"app": "web"}}, "restartPolicy": "Never", "colour": 1}),
    );
    let web = merged(item("Deployment", "web", web), json!({"completionStatus": "x"}));
    scene.wrap("lax", &[web], json!({"prioritySlop": 1}));
    let made = scene.src.wait("Deployment", "web", |_| true);
    assert_eq!(made["spec"]["template"]["metadata"]["labels"]["app"], "web");
    let strays = ["\"spec.restartPolicy\"", "\"spec.colour\"", "completionStatus", "prioritySlop"];
    until("the warnings", || strays.iter().all(|field| scene.src.events("lax").contains(field)));
}
