//! `drover plan` and `spec.dryRun`.

use std::collections::BTreeSet;

use crate::lab::*;

fn with_spec(fields: Value) -> Value {
    workload(
        1,
        merged(
            pod("app"),
            json!({"spec": merged(json!({"schedulingGates": [{"name": "test/idle"}]}), fields)}),
        ),
    )
}

#[test]
fn a_plan_shows_what_the_run_then_does_and_writes_nothing() {
    let scene = Scene::new("plan");
    let secret = |value: &str| json!({"stringData": {"password": value}});
    for name in ["changed", "lost", "same"] {
        scene.src.create("ConfigMap", name, data("1"));
    }
    scene.src.create("Secret", "login", secret("hunter2"));
    let first = plan(&scene, "");
    assert_eq!((first.code, first.changes().len()), (0, 4), "{:#}", first.report);
    first.finds("Unchecked", "Admission", &["does not exist on the destination"]);
    assert!(!DST.cluster().has("Namespace", &scene.name));

    scene.migrate(json!({})).succeeded();
    scene.src.patch("ConfigMap", "changed", data("2"));
    scene.src.patch("Secret", "login", secret("hunter3"));
    scene.src.delete("ConfigMap", "lost");
    scene.src.create("ConfigMap", "new", data("1"));
    scene.src.create(
        "ConfigMap",
        "opted-out",
        annotated(data("1"), "stork.libopenstorage.org/skip-resource", "true"),
    );
    for (place, value) in [(&scene.src, "ours"), (&scene.dst, "theirs")] {
        place.create("ConfigMap", "foreign", data(value));
    }
    let second = plan(&scene, "--purge --on-conflict skip");
    let expected = [
        "Purge lost",
        "Update changed",
        "Update login",
        "Leave foreign",
        "Create new",
        "Skip opted-out",
        "Keep same",
    ];
    assert_eq!((second.code, second.changes()), (3, expected.map(str::to_owned).into()));
    assert_eq!(
        second.report["changes"][1]["fields"],
        json!([{"path": ".data.key", "from": "\"1\"", "to": "\"2\""}])
    );
    assert_eq!(
        second.report["changes"][2]["fields"],
        json!([{"path": ".data.password", "from": "(hidden)", "to": "(hidden)"}])
    );
    let table = drover(&format!("plan {} -p dst -n {ADMIN}", scene.name)).unwrap_err();
    assert_mentions(
        &table,
        &[".data.key: \"1\" -> \"2\"", "Blocker", "Remedy: delete it there", "Blockers: 1."],
    );
    let is_its_own = |run: &Value| {
        text(&run["metadata"]["name"]).starts_with("dst-") && run["spec"]["namespaces"][0] == *scene.name
    };
    until("the plans' Migrations to go", || !SRC.within(ADMIN).list("Migration").iter().any(is_its_own));

    let proxy = Proxy::to(&DST, |_| Fault::None);
    let spec = merged(proxy.pair(&scene), json!({"purgeDeletedResources": true, "onConflict": "Skip"}));
    scene.migrate(merged(spec.clone(), json!({"dryRun": true}))).succeeded();
    scene
        .migrate(merged(spec.clone(), json!({"dryRun": true, "onConflict": "Fail"})))
        .failed(&["blocked by", "/foreign"]);
    assert_eq!(proxy.seen(Seen::writes).len(), 0);
    let real = scene.migrate(spec).succeeded();
    let write = |seen: &Seen| {
        let last = seen.url.split('?').next().unwrap().rsplit('/').next().unwrap();
        match &*seen.method {
            "POST" => format!("Create {}", seen.name),
            "DELETE" => format!("Purge {last}"),
            _ => format!("Update {last}"),
        }
    };
    let written: BTreeSet<_> = proxy.seen(Seen::writes).iter().map(write).collect();
    assert_eq!(written, second.writes());
    assert_eq!(plan(&scene, "--purge --on-conflict skip").writes(), [].into());
    let counts = [
        "numOfMigratedResources",
        "numOfUnchangedResources",
        "numOfSkippedResources",
        "numOfPurgedResources",
    ];
    assert_eq!(counts.map(|field| real.count(field)), [4, 1, 2, 1]);
}

#[test]
fn what_the_destination_would_refuse_is_named() {
    let scene = Scene::new("refusals");
    scene.open(&scene.dst);
    DST.cluster().patch(
        "Namespace",
        &scene.name,
        labelled(json!({}), "pod-security.kubernetes.io/enforce", "restricted"),
    );
    scene.claim_with("data", &[]);
    scene.src.create("Deployment", "root", with_spec(json!({})));
    let template = merged(
        claim(),
        json!({"metadata": {"name": "logs"}, "spec": {"storageClassName": "gone", "volumeAttributesClassName": "lost"}}),
    );
    let set = workload(
        0,
        merged(
            pod("db"),
            json!({"spec": {"runtimeClassName": "kata", "priorityClassName": "vip", "schedulerName": "odd"}}),
        ),
    );
    scene.src.create("StatefulSet", "db", merged(set, json!({"spec": {"volumeClaimTemplates": [template]}})));
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    scene.src.create(
        "Ingress",
        "web",
        json!({"spec": {"ingressClassName": "edge", "defaultBackend": backend}}),
    );

    let node_port =
        |port: &Value| json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}});
    for (name, pin) in [("loose", "false"), ("pinned", "true")] {
        let ours = scene.src.create(
            "Service",
            name,
            annotated(node_port(&Value::Null), "drover.io/pin-node-ports", pin),
        );
        // If it is taken there already, so much the better.
        let _ = scene.dst.try_create(
            "Service",
            &format!("other-{name}"),
            node_port(&ours["spec"]["ports"][0]["nodePort"]),
        );
    }
    scene.dst.create("ResourceQuota", "tight", json!({"spec": {"hard": {"requests.storage": "100Mi"}}}));
    scene.dst.wait("ResourceQuota", "tight", |quota| quota["status"]["used"].is_object());
    let (old, fresh) = (scene.kind("Widget"), format!("new-{}", scene.kind("Gadget")));
    scene.define(&scene.src, &fresh, json!({}));
    scene.define(&scene.src, &old, json!({}));
    scene.define(&scene.dst, &old.replace("/v1/", "/v2/"), json!({}));
    for kind in [&old, &fresh] {
        scene.src.create(kind, "one", json!({}));
    }
    scene.src.create("Secret", "login", json!({"stringData": {"password": "hunter2"}}));
    scene.forbid(&scene.dst, "secrets", "false", "'weak: ' + object.data.password");
    until("the policy", || {
        scene
            .dst
            .try_create("Secret", &fastrand::u32(..).to_string(), json!({"stringData": {"password": "x"}}))
            .is_err()
    });

    let found = plan(&scene, "--start");
    assert!(found.code == 4 && !found.report.to_string().contains("aHVudGVyMg"));
    found
        .finds("Blocker", "PodSecurity", &["/root", "its pods"])
        .finds("Blocker", "PodSecurity", &["/data", "destination would refuse its mover"])
        .finds("Blocker", "Quota", &["/tight", "requests.storage=924Mi"])
        .finds("Warning", "NodePort", &["/loose"])
        .finds("Blocker", "NodePort", &["/pinned"])
        .finds("Blocker", "Admission", &["/login", "weak: [redacted]"])
        .finds("Blocker", "Api", &["Widget", "no version of this kind in common"])
        .finds("Unchecked", "Admission", &["gadgets"])
        .finds("Blocker", "Scheduler", &["/db", "schedulerNameMapping"]);
    for class in [
        "StorageClass gone",
        "VolumeAttributesClass lost",
        "RuntimeClass kata",
        "PriorityClass vip",
        "IngressClass edge",
    ] {
        found.finds("Blocker", "Class", &[class]);
    }
    plan(&scene, "--storage-class standard=absent").finds("Blocker", "Class", &["/data", "no storage class"]);
    let cheap =
        scene.migrate(json!({"excludeResourceTypes": [CLAIM, "Secret", "Service", "Widget", "Gadget"]}));
    Plan { code: 0, report: cheap.0["plan"].clone() }.finds("Blocker", "Class", &["IngressClass edge"]);
}

#[test]
fn what_would_not_fit_not_move_or_fight_the_move_is_named() {
    let _kinds = GITOPS_KINDS.lock();
    let scene = Scene::new("rivals");
    let asking = |cpu: &str| json!({"containers": [{"name": "main", "image": "lab.local/busybox:1", "resources": {"requests": {"cpu": cpu}}}]});
    scene.src.create("Deployment", "huge", with_spec(asking("900")));
    scene.src.create("Deployment", "picky", with_spec(json!({"nodeSelector": {"gpu": "yes"}})));
    scene.src.create("Deployment", "cache", with_spec(json!({"volumes": [{"name": "tmp", "emptyDir": {}}]})));
    let labels = json!({"kustomize.toolkit.fluxcd.io/name": "apps", "kustomize.toolkit.fluxcd.io/namespace": scene.name});
    scene.src.create(
        "Deployment",
        "flux",
        merged(with_spec(json!({})), json!({"metadata": {"labels": labels}})),
    );
    scene.src.create(
        "Deployment",
        "argo",
        annotated(with_spec(json!({})), "argocd.argoproj.io/tracking-id", "shop:apps/Deployment:a/argo"),
    );
    let (flux, kind) = ("kustomize.toolkit.fluxcd.io/v1/Kustomization", scene.kind("Database"));
    for kind in [flux, &kind] {
        scene.define(&scene.src, kind, json!({}));
    }
    scene.src.create(flux, "apps", json!({"spec": {}}));
    let database = scene.src.create(&kind, "orders", json!({}));
    scene.src.create("Deployment", "orders", controlled_by(with_spec(json!({})), &database));

    let copy = plan(&scene, "");
    assert_eq!(copy.code, 3, "{:#}", copy.report);
    copy.finds("Warning", "Unmoved", &["/cache", "emptyDir tmp"]).finds("Warning", "GitOps", &["/flux"]);
    plan(&scene, "--cutover")
        .finds("Blocker", "Capacity", &["/huge", "cpu=900"])
        .finds("Blocker", "Capacity", &["/picky", "labels"])
        .finds("Blocker", "GitOps", &["/flux", "/apps manages it", "--pause-gitops"])
        .finds("Blocker", "GitOps", &["/argo", "Application shop"])
        .finds("Blocker", "Operator", &["Database", "/orders", "ApplicationRegistration"]);
    scene.src.patch(flux, "apps", json!({"spec": {"suspend": true}}));
    let waived = plan(&scene, "--cutover --waive capacity,gitops,operator");
    assert!(waived.code == 3 && !waived.report.to_string().contains("/apps manages"), "{:#}", waived.report);
}

#[test]
fn the_probe_measures_and_leaves_nothing() {
    let scene = Scene::new("probe");
    scene.claim_with("data", &[("big", &noise(24 << 20))]);
    let found = plan(&scene, "--probe --bandwidth-limit 8Mi");
    let estimate = &found.report["estimate"];
    assert_eq!((found.code, text(&estimate["transport"])), (0, "Direct"), "{:#}", found.report);
    let figure = |name: &str| estimate[name].as_u64().unwrap();
    assert!((24..26).contains(&(figure("bytes") >> 20)) && figure("bytesPerSecond") < 12 << 20, "{estimate}");
    assert!(figure("copySeconds") >= 2 && figure("downtimeSeconds") > 0, "{estimate}");
    assert!(!DST.cluster().has("Namespace", &scene.name));
    assert_eq!([scene.src.movers(), DST.within(ADMIN).movers()].concat(), [Value::Null; 0]);
}

#[test]
fn a_tenant_is_told_what_its_pair_cannot_check() {
    let scene = Scene::new("limited");
    drover(&format!("pair dst --to dst -n {}", scene.name)).unwrap();
    scene.src.create(CLAIM, "data", claim());
    scene.src.volume("data");
    scene.src.create("Deployment", "app", with_spec(json!({})));
    let said = drover(&format!("plan -p dst -n {} -o json", scene.name)).unwrap();
    let report = serde_json::Deserializer::from_str(&said).into_iter().next().unwrap().unwrap();
    Plan { code: 0, report }.finds("Unchecked", "Capacity", &["may not read"]).finds(
        "Unchecked",
        "Class",
        &["may not list"],
    );
}

#[test]
fn what_would_start_without_its_needs_or_block_the_way_back_is_named() {
    let scene = Scene::new("leftovers");
    scene.claim_with("data", &[]);
    scene.src.create("Secret", "login", json!({}));
    let mut pod = merged(pod_on("db", "data"), json!({"spec": {"nodeSelector": {"no": "node"}}}));
    pod["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "login"}}]);
    scene.src.create("Deployment", "db", labelled(workload(1, pod), "tier", "db"));
    let kind = scene.kind("Database");
    scene.define(&scene.src, &kind, json!({}));
    let owner = scene.src.create(&kind, "orders", labelled(json!({}), "tier", "db"));
    scene.src.create("Deployment", "owned", owned_by(workload(1, idle_pod("owned")), &owner));
    let rule = json!({"apiGroups": ["apps"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["deployments"]});
    let hook = json!({
        "name": "guard.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": [rule],
        "objectSelector": {"matchLabels": {"matches": "nothing"}},
        "clientConfig": {"service": {"namespace": scene.name, "name": "guard"}},
    });
    scene.create_outside(
        &SRC.cluster(),
        "ValidatingWebhookConfiguration",
        &scene.name,
        json!({"webhooks": [hook]}),
    );

    plan(&scene, "--cutover -l tier=db --storage-class standrd=late")
        .finds("Blocker", "Unmoved", &["/db", "claim data"])
        .finds("Blocker", "Unmoved", &["/db", "Secret login"])
        .finds("Blocker", "Operator", &["/orders", "install the operator"])
        .finds("Warning", "Class", &["standrd", "spelling"]);
    plan(&scene, "--cutover").finds("Warning", "Admission", &["switched off at the source"]);
    let name = &scene.name;
    drover(&format!("pair dst --to dst -n {name}")).unwrap();
    assert_mentions(
        &drover(&format!("plan -p dst -n {name} --cutover")).unwrap_err(),
        &["could refuse the writes"],
    );
}
