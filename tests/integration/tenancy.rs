//! A tenant gains nothing through Drover.

use crate::lab::*;

/// Gives the tenant a pair `dst` whose credentials are confined to its namespace.
fn tenant(stem: &str) -> Scene {
    let scene = Scene::new(stem);
    drover(&format!("pair dst --to dst -n {}", scene.name)).unwrap();
    scene
}

fn own(scene: &Scene, spec: Value) -> Ended {
    scene.start_in(&scene.name, spec).end()
}

#[test]
fn only_the_admin_namespace_spans_namespaces() {
    let scene = tenant("span");
    let victim = scene.sibling("victim");
    victim.open(&victim.dst);
    scene.src.create("ConfigMap", "settings", data("1"));
    SRC.cluster().patch("Namespace", &victim.name, labelled(json!({}), "prey", &scene.name));

    own(&scene, json!({"namespaces": [scene.name, victim.name]}))
        .failed(&["may migrate only", "admin namespace"]);
    let selected =
        own(&scene, json!({"namespaceSelectors": {"prey": scene.name}})).failed(&["may migrate only"]);
    assert!(!selected.0.to_string().contains(&victim.name));
    own(&scene, json!({"namespaceMapping": {&scene.name: victim.name}}))
        .failed(&["unauthorised", &victim.name]);
    assert!(!victim.dst.has("ConfigMap", "settings"));
}

#[test]
fn the_admin_pair_is_lent_by_grant_and_carries_no_binding_or_webhook() {
    let scene = tenant("grant");
    let (name, kind) = (&scene.name, scene.kind("Widget"));
    let definition = scene.define(&scene.src, &kind, json!({}));
    drover(&format!("pair dst --to dst -n {name}")).unwrap();
    scene.src.create(&kind, "one", json!({}));
    let cluster_wide = [
        ("ClusterRoleBinding", binding("ClusterRole", "view", json!([account(name, "default")]))),
        ("ValidatingWebhookConfiguration", crate::objects::webhook(&scene, "hook")),
    ];
    cluster_wide
        .iter()
        .for_each(|(kind, body)| drop(scene.create_outside(&SRC.cluster(), kind, name, body.clone())));
    own(&scene, json!({})).failed_only(&[&format!("{CRD}/{definition}"), "Widget/one"]);

    own(&scene, json!({"adminClusterPair": "dst"})).failed(&["not granted", "grantedNamespaces"]);
    let granted = json!({"adminClusterPair": scene.pair(json!({"grantedNamespaces": [name], "sharedStorage": true}))["clusterPair"]});
    own(&scene, merged(granted.clone(), json!({"namespaceMapping": {name: "default"}})))
        .failed(&["namespaceMapping"]);
    own(&scene, granted.clone()).succeeded();
    assert!(scene.dst.has(&kind, "one"));
    assert!(cluster_wide.iter().all(|(kind, _)| !DST.cluster().has(kind, name)));

    scene.claim_with("local", &[]);
    own(&scene, merged(granted, json!({"includeVolumes": false})))
        .failed_only(&["PersistentVolumeClaim/local"]);
}

#[test]
fn a_kubeconfig_may_run_nothing_read_nothing_and_weaken_nothing() {
    let scene = Scene::new("kubeconfig");
    let _daemon = Daemon::start(&scene, &[("DROVER_PAIRS__ALLOWED_SERVERS", "[\"10.77.0.2:6443\"]")]);
    let witness = std::env::temp_dir().join(&scene.name);
    let plugin =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [witness]});
    for (user, cluster, cause) in [
        (json!({"exec": plugin}), json!({}), "login plugin"),
        (json!({"auth-provider": {"name": "gcp"}}), json!({}), "login plugin"),
        (json!({"token": null, "tokenFile": witness}), json!({}), "names a file"),
        (json!({"token": null}), json!({}), "no token"),
        (json!({}), json!({"insecure-skip-tls-verify": true}), "pairs.allow_insecure_tls"),
        (json!({}), json!({"proxy-url": "http://10.77.0.1:1"}), "pairs.allow_proxy"),
        (json!({}), json!({"server": "http://10.77.0.2:6443"}), "https://"),
        (json!({}), json!({"server": "https://10.77.0.1:6443"}), "pairs.allowed_servers"),
    ] {
        let mut kubeconfig = DST.kubeconfig();
        kubeconfig["users"][0]["user"] = merged(kubeconfig["users"][0]["user"].take(), user);
        kubeconfig["clusters"][0]["cluster"] = merged(kubeconfig["clusters"][0]["cluster"].take(), cluster);
        own(&scene, scene.pair_in(&scene.name, &kubeconfig, json!({}))).failed(&[cause]);
    }
    assert!(!witness.exists());
}

#[test]
fn a_server_that_is_no_cluster_is_neither_followed_nor_quoted() {
    let scene = Scene::new("internal");
    for code in [200, 302, 403] {
        let proxy = Proxy::to(&DST, move |_| Fault::Page(code, "payroll"));
        let spec = scene.pair_in(&scene.name, &proxy.kubeconfig, json!({}));
        let ended = own(&scene, spec.clone()).failed(&["the destination"]);
        let pair = scene.src.wait("ClusterPair", text(&spec["clusterPair"]), |pair| {
            pair["status"]["schedulerStatus"] == "Error"
        });
        assert!(!format!("{}{pair}", ended.0).contains("payroll"));
        assert!(proxy.seen(|seen| seen.url.contains("elsewhere")).is_empty());
    }
}

#[test]
fn a_pair_that_leads_home_needs_every_namespace_mapped() {
    let scene = Scene::new("home");
    let clone = SRC.within(&format!("{}-clone", scene.name));
    scene.discard_later(&SRC.cluster(), "Namespace", &clone.namespace);
    scene.claim_with("data", &[("file", b"kept")]);
    drover(&format!("pair dst --to src -n {}", scene.name)).unwrap();
    own(&scene, json!({})).failed(&["leads back to the source"]);

    let home = scene.pair_in(ADMIN, &SRC.kubeconfig(), json!({}));
    scene.migrate(home.clone()).failed(&["leads back to the source"]);
    scene.migrate(merged(home, json!({"namespaceMapping": {&scene.name: clone.namespace}}))).succeeded();
    assert_eq!(std::fs::read(clone.volume("data").join("file")).unwrap(), b"kept");
}

#[test]
fn a_forged_status_reaches_no_other_namespace() {
    let scene = tenant("forger");
    let victim = scene.sibling("victim");
    victim.src.create("Pod", "db", pod("db"));
    victim.src.running("db", 1);
    victim.src.exec("db", "main", "mkdir -p /tmp/drover-abc");
    scene.src.create(
        "Rule",
        "post",
        json!({"rules": [{"actions": [{"type": "command", "value": "touch /tmp/drover-abc/post"}]}]}),
    );
    scene.daemon_label.replace(json!({"test-daemon": scene.name}));
    let run = scene.start_in(&scene.name, json!({"postExecRule": "post"}));
    let held = json!({"namespace": victim.name, "pod": "db", "container": "main", "task": "abc"});
    let forged =
        json!({"rules": {"held": [held], "postRuleDue": [victim.name]}, "moverNamespaces": [victim.name]});
    scene.src.patch("Migration", &format!("{}/status", run.name), json!({"status": forged}));
    scene.src.patch("Migration", &run.name, json!({"metadata": {"labels": null}}));

    run.end().succeeded();
    assert_eq!(victim.src.exec("db", "main", "ls /tmp/drover-abc"), "");
}

#[test]
fn no_default_role_may_create_migrations() {
    let _scene = Scene::new("roles");
    for role in ["admin", "edit", "view"] {
        assert!(!SRC.cluster().get("ClusterRole", role)["rules"].to_string().contains("stork"), "{role}");
    }
}

#[test]
fn a_forged_origin_does_not_make_anothers_object_ours() {
    let scene = Scene::new("origin");
    scene.open(&scene.dst);
    let original = scene.dst.create("ConfigMap", "settings", data("theirs"));
    let cluster = DST.cluster().get("Namespace", ADMIN);
    let forged = annotated(
        annotated(data("ours"), "drover.io/source-cluster", uid(&cluster)),
        "drover.io/source-namespace",
        &scene.name,
    );
    scene.src.create("ConfigMap", "settings", forged);
    scene.migrate(json!({})).failed_only(&["ConfigMap/settings"]);

    // A true copy, on its way back.
    scene.src.patch("ConfigMap", "settings", annotated(json!({}), "drover.io/source-uid", uid(&original)));
    scene.migrate(json!({})).succeeded();
    assert_eq!(scene.dst.get("ConfigMap", "settings")["data"]["key"], "ours");
}

#[test]
fn a_tenants_stuck_runs_hold_up_nobody_else() {
    let scene = Scene::new("hog");
    let _daemon = Daemon::start(&scene, &[("DROVER_LIMITS__MIGRATIONS", "3")]);
    let victim = scene.sibling("victim");
    victim.daemon_label.replace(scene.daemon_label.borrow().clone());
    let tarpit = Proxy::to(&DST, |seen| match seen.url.as_str() {
        "/api" => Fault::None,
        url if url.ends_with("/kube-system") => Fault::Refuse(403),
        _ => Fault::Delay(std::time::Duration::from_secs(3600)),
    });
    let pair = scene.pair_in(&scene.name, &tarpit.kubeconfig, json!({}));
    let onto = |namespace: &str| {
        scene.start_in(
            &scene.name,
            merged(pair.clone(), json!({"namespaceMapping": {&scene.name: namespace}})),
        )
    };
    let stuck = [victim.name.as_str(), "a", "b", "c"].map(onto);
    until("them to settle", || stuck.iter().all(|run| run.status()["status"].is_string()));
    victim.migrate(json!({})).succeeded();
    assert_eq!(stuck.iter().filter(|run| run.status()["status"] == "InProgress").count(), 2);
    stuck.iter().for_each(Run::cancel);
}
