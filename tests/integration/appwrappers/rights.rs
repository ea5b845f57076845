//! A wrapper lends its author none of the daemon's rights.

use super::*;

#[test]
fn only_ordinary_kinds_may_be_wrapped_by_default() {
    let scene = Scene::new("borrow");
    let grant = binding("ClusterRole", "cluster-admin", json!([account(&scene.name, "default")]));
    for (kind, body, cause) in [
        ("RoleBinding", grant.clone(), "appwrappers.extra_kinds"),
        ("ClusterRoleBinding", grant, "cluster-scoped"),
        (WRAPPER, json!({"spec": {}}), "cannot be wrapped"),
    ] {
        let name = kind.to_lowercase();
        scene.wrap(&name, &[item("ConfigMap", &name, json!({})), item(kind, "grant", body)], json!({}));
        scene.src.wrapper_fails(&name, &[&format!("{kind}/grant"), cause]);
    }
    assert_eq!(scene.src.names("ConfigMap"), ["kube-root-ca.crt"]);
}

#[test]
fn every_ordinary_kind_is_within_the_daemons_own_rights() {
    let scene = Scene::new("ordinary");
    let cron = json!({"spec": {"schedule": "0 0 1 1 *", "jobTemplate": job(idle_pod("x"))}});
    let items = [
        item("ConfigMap", "x", json!({})),
        item("Secret", "x", json!({})),
        item("Service", "x", service("x")),
        item("Pod", "x", idle_pod("pod")),
        item("Job", "x", job(idle_pod("job"))),
        item("CronJob", "x", cron),
        item("Deployment", "x", workload(0, idle_pod("a"))),
        item("StatefulSet", "x", workload(0, idle_pod("b"))),
        item("ReplicaSet", "x", workload(0, idle_pod("c"))),
        item("DaemonSet", "x", merged(workload(0, idle_pod("d")), json!({"spec": {"replicas": null}}))),
        item("ReplicationController", "x", json!({"spec": {"replicas": 0, "template": idle_pod("e")}})),
        late_claim_item(),
    ];
    scene.wrap("all", &items, json!({"schedulingSpec": {"dispatchDuration": {"limit": 2}}}));
    scene.src.wrapper_fails("all", &["dispatchDuration of 2 s"]);
    assert!(scene.src.has(CLAIM, "data") && !scene.src.has("ReplicationController", "x"));
}

#[test]
fn with_a_named_account_items_have_its_rights_and_no_more() {
    let scene = Scene::new("account");
    let _daemon = Daemon::start(&scene, &[("DROVER_APPWRAPPERS__SERVICE_ACCOUNT", "unwrapper")]);
    let rule = json!({"apiGroups": ["", "rbac.authorization.k8s.io"], "resources": ["configmaps", "rolebindings", "serviceaccounts"], "verbs": ["get", "create", "delete"]});
    scene.src.create("Role", "unwrapper", json!({"rules": [rule]}));
    scene.src.create(
        "RoleBinding",
        "unwrapper",
        binding("Role", "unwrapper", json!([account(&scene.name, "unwrapper")])),
    );

    scene.wrap("allowed", &[item("ServiceAccount", "robot", json!({}))], json!({}));
    scene.src.wait("ServiceAccount", "robot", |_| true);
    scene.wrap(
        "refused",
        &[item("ConfigMap", "first", json!({})), item("Secret", "second", json!({}))],
        json!({}),
    );
    scene.src.wrapper_fails("refused", &["Secret/second", "unwrapper, which may not create secrets"]);
    assert!(!scene.src.has("ConfigMap", "first"));
    scene.wrap(
        "escalating",
        &[item(
            "RoleBinding",
            "grant",
            binding("ClusterRole", "admin", json!([account(&scene.name, "robot")])),
        )],
        json!({}),
    );
    scene.src.wrapper_fails("escalating", &["RoleBinding/grant", "not currently held"]);
}

#[test]
fn a_refusal_does_not_quote_a_wrapped_secret() {
    let scene = Scene::new("quoted");
    scene.forbid(&scene.src, "secrets", "false", "'weak: ' + object.data.password");
    let secret = json!({"stringData": {"password": "hunter2"}});
    until("the policy to apply", || {
        scene.src.try_create("Secret", &fastrand::u32(..).to_string(), secret.clone()).is_err()
    });

    scene.wrap("login", &[item("Secret", "login", secret)], json!({}));
    scene.src.wrapper_fails("login", &["weak: [redacted]"]);
}
