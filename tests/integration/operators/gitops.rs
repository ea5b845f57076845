//! Handing Argo CD and Flux over.

use std::fs;
use std::process::Command;

use super::*;

const APPLICATION: &str = "argoproj.io/v1alpha1/Application";
const SET: &str = "argoproj.io/v1alpha1/ApplicationSet";
const KUSTOMIZATION: &str = "kustomize.toolkit.fluxcd.io/v1/Kustomization";
const RELEASE: &str = "helm.toolkit.fluxcd.io/v2/HelmRelease";
const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";

fn server(app: &str) -> Value {
    let mut pod = merged(pod(app), json!({"spec": {"terminationGracePeriodSeconds": 30}}));
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", "trap exit TERM; sleep 9999 & wait"]);
    workload(1, pod)
}

/// All that a user could have written.
fn authored(place: &Place, objects: &[(&str, &str)]) -> Vec<Value> {
    let own = |(kind, name): &(&str, &str)| {
        let object = place.get(kind, name);
        let keys = ["labels", "annotations", "finalizers"].map(|section| object["metadata"][section].clone());
        json!([keys, object["spec"]])
    };
    objects.iter().map(own).collect()
}

#[test]
fn argo_cd_is_paused_from_the_top_resumed_by_a_rollback_and_pointed_at_the_destination_by_the_report() {
    let _kinds = GITOPS_KINDS.lock();
    let scene = Scene::new("argo");
    let argo = scene.sibling("argocd");
    [APPLICATION, SET].into_iter().for_each(|kind| drop(scene.define(&scene.src, kind, json!({}))));
    let [root, set, shop, old] = ["root", "set", "shop", "old"].map(|stem| format!("{stem}-{}", scene.name));
    let syncing = json!({"automated": {"prune": true, "selfHeal": true}});
    let application = json!({
        "metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]},
        "spec": {"destination": {"name": "in-cluster", "namespace": scene.name}, "syncPolicy": syncing},
    });
    argo.src.create(APPLICATION, &root, json!({"spec": {"syncPolicy": syncing}}));
    let tracked = format!("{root}:argoproj.io/ApplicationSet:{}/{set}", argo.name);
    let generator = argo.src.create(
        SET,
        &set,
        annotated(json!({"spec": {"template": application}}), TRACKING_ID, &tracked),
    );
    argo.src.create(APPLICATION, &shop, controlled_by(application.clone(), &generator));
    argo.src.create(APPLICATION, &old, application);
    let id = |namespace: &str| format!("{shop}:apps/Deployment:{namespace}/web");
    scene.src.create("Deployment", "web", annotated(server("web"), TRACKING_ID, &id(&scene.name)));
    scene.src.create("Deployment", "legacy", labelled(server("legacy"), "app.kubernetes.io/instance", &old));
    scene.src.create(
        "Deployment",
        "chart",
        labelled(workload(0, pod("chart")), "app.kubernetes.io/instance", "a-release"),
    );
    let all = [(APPLICATION, &*root), (SET, &set), (APPLICATION, &shop), (APPLICATION, &old)];
    let before = authored(&argo.src, &all);

    let planned = plan(&scene, "--cutover");
    planned.finds("Blocker", "GitOps", &["/web", &shop, "--pause-gitops"]).finds(
        "Blocker",
        "GitOps",
        &["/legacy", &old],
    );
    assert_eq!(planned.report["counts"]["blockers"], 2);
    argo.src.patch(APPLICATION, &shop, json!({"spec": {"syncPolicy": {"automated": null}}}));
    plan(&scene, "--cutover").finds("Blocker", "GitOps", &["/web", &set, "would undo that"]);
    argo.src.patch(APPLICATION, &shop, json!({"spec": {"syncPolicy": syncing}}));
    drover(&format!("pair dst --to dst -n {}", scene.name)).unwrap();
    let spec = json!({"cutover": true, "pauseGitOps": true});
    scene
        .start_in(&scene.name, spec.clone())
        .end()
        .failed(&["only a run in the admin namespace may pause it"]);

    // A sync that is under way keeps it from going on.
    argo.src.patch(APPLICATION, &shop, json!({"operation": {"sync": {}}}));
    let run = scene.start(spec.clone());
    argo.src.wait(APPLICATION, &shop, |one| one["spec"]["syncPolicy"]["automated"].is_null());
    assert!(
        argo.src.get(APPLICATION, &root)["spec"]["syncPolicy"]["automated"].is_null()
            && replicas(&scene.src, "web") == 1
    );
    assert_eq!(
        argo.src.get(SET, &set)["spec"]["ignoreApplicationDifferences"],
        json!([{"jsonPointers": ["/spec/syncPolicy"]}])
    );
    run.cancel();
    assert_eq!(authored(&argo.src, &all), before);
    argo.src.patch(APPLICATION, &shop, json!({"operation": null}));

    let new = scene.name.replace("argo", "new");
    scene.discard_later(&DST.cluster(), "Namespace", &new);
    let ended = scene.migrate(merged(spec, json!({"namespaceMapping": {&scene.name: new}}))).succeeded();
    assert_eq!(annotation(&DST.within(&new).get("Deployment", "web"), TRACKING_ID), id(&new));
    let paused = argo.src.get(APPLICATION, &shop);
    assert_eq!(
        [&paused["spec"]["syncPolicy"]["automated"], &paused["metadata"]["finalizers"]],
        [&Value::Null; 2]
    );
    let handoffs = items(&ended.0["cutover"]["gitOps"]);
    assert_eq!(handoffs.len(), 4, "{handoffs:#?}");
    handoffs.iter().for_each(|handoff| {
        drop(output(Command::new("sh").args(["-c", text(&handoff["command"])])).unwrap())
    });
    let (mut expected, there) = (before, json!({"server": "https://10.77.0.2:6443", "namespace": new}));
    expected[2..].iter_mut().for_each(|application| application[1]["destination"] = there.clone());
    assert_eq!(authored(&argo.src, &all), expected);
    for name in [&shop, &old] {
        argo.src.patch(APPLICATION, name, json!({"metadata": {"finalizers": null}}));
    }
}

#[test]
fn flux_stays_suspended_at_the_source_and_a_release_that_moves_is_resumed_on_the_destination() {
    let _kinds = GITOPS_KINDS.lock();
    let scene = Scene::new("flux");
    let flux = scene.sibling("flux-system");
    [KUSTOMIZATION, RELEASE].into_iter().for_each(|kind| drop(scene.define(&scene.src, kind, json!({}))));
    let managed = |body, group: &str, namespace: &str, name: &str| {
        let label = |field| format!("{group}.toolkit.fluxcd.io/{field}");
        labelled(labelled(body, &label("name"), name), &label("namespace"), namespace)
    };
    let spec = || json!({"spec": {"interval": "1m"}});
    flux.src.create(KUSTOMIZATION, "root", managed(spec(), "kustomize", &flux.name, "root"));
    flux.src.create(KUSTOMIZATION, "apps", managed(spec(), "kustomize", &flux.name, "root"));
    flux.src.patch(
        KUSTOMIZATION,
        "apps",
        json!({"status": {"inventory": {"entries": [{"id": "billing_web_apps_Deployment"}]}}}),
    );
    scene.src.create(RELEASE, "shop", managed(spec(), "kustomize", &flux.name, "apps"));
    scene.src.create("Deployment", "web", managed(server("web"), "helm", &scene.name, "shop"));
    // What it had begun when somebody suspended it stays in its status.
    let reconciling = json!({"type": "Reconciling", "status": "True", "reason": "Progressing"});
    let entries = [
        format!("{}_extra__ConfigMap", scene.name),
        "_reader_rbac.authorization.k8s.io_ClusterRole".to_owned(),
    ];
    let status =
        json!({"conditions": [reconciling], "inventory": {"entries": entries.map(|id| json!({"id": id}))}});
    flux.src.create(KUSTOMIZATION, "extras", json!({"spec": {"suspend": true}, "status": status}));
    scene.src.create("ConfigMap", "extra", managed(data("1"), "kustomize", &flux.name, "extras"));
    let status = json!({"inventory": {"entries": [{"id": "billing_policy__ConfigMap"}]}});
    flux.src.create(KUSTOMIZATION, "platform", merged(spec(), json!({"status": status})));
    scene.src.create("ConfigMap", "policy", managed(data("1"), "kustomize", &flux.name, "platform"));
    let suspended = || {
        let all = [
            (&flux.src, KUSTOMIZATION, "root"),
            (&flux.src, KUSTOMIZATION, "apps"),
            (&scene.src, RELEASE, "shop"),
            (&scene.dst, RELEASE, "shop"),
        ];
        all.map(|(place, kind, name)| place.get(kind, name)["spec"]["suspend"] == true)
    };

    plan(&scene, "--cutover").finds("Blocker", "GitOps", &["HelmRelease", "/apps manages it"]);
    plan(&scene, "--cutover --pause-gitops")
        .finds("Warning", "GitOps", &["/apps", "also manages namespace billing"])
        .finds("Warning", "GitOps", &["/platform", "/policy", "is not paused"]);
    let said = drover(&format!("migrate {} --local --to dst --cutover --pause-gitops", scene.name)).unwrap();
    let command =
        format!("flux export kustomization apps -n {} | kubectl --context dst apply -f -", flux.name);
    assert_mentions(&said, &[&command, "has moved with its namespace", "first move those"]);
    assert_mentions(&said, &["it also manages ClusterRole reader, which"]);
    assert_eq!(flux.src.get(KUSTOMIZATION, "platform")["spec"], spec()["spec"]);
    assert_eq!(suspended(), [true, true, true, false]);

    scene.deactivate().unwrap();
    drover(&format!("activate -n {} --force --source-context dst", scene.name)).unwrap();
    assert_eq!(suspended(), [false, false, false, true]);
}

#[test]
fn no_mark_hides_an_application_one_that_is_resumed_ends_the_stop_and_an_operators_own_stays_paused() {
    let _kinds = GITOPS_KINDS.lock();
    let scene = database("resumed", "until rm /data/go; do sleep 0.1; done");
    let argo = scene.sibling("argocd");
    [APPLICATION, KUSTOMIZATION].into_iter().for_each(|kind| drop(scene.define(&scene.src, kind, json!({}))));
    let [root, shop, tools] = ["root", "shop", "tools"].map(|stem| format!("{stem}-{}", scene.name));
    let syncing = || json!({"spec": {"syncPolicy": {"automated": {"selfHeal": true}}}});
    let tracked = |body, by: &str, what: String| annotated(body, TRACKING_ID, &format!("{by}:{what}"));
    argo.src.create(APPLICATION, &root, syncing());
    argo.src.create(APPLICATION, &shop, syncing());
    argo.src.create(
        APPLICATION,
        &tools,
        tracked(syncing(), &root, format!("argoproj.io/Application:{}/{tools}", argo.name)),
    );
    let operator =
        tracked(workload(1, pod("operator")), &tools, format!("apps/Deployment:{}/operator", argo.name));
    argo.src.create("Deployment", "operator", operator);
    argo.src.create(KUSTOMIZATION, "former", json!({"spec": {"suspend": true}}));
    let stale = labelled(json!({}), "kustomize.toolkit.fluxcd.io/name", "former");
    scene.src.patch("Deployment", "db", tracked(stale, &shop, format!("apps/Deployment:{}/db", scene.name)));

    let pointer = format!("/metadata/annotations/{}", TRACKING_ID.replace('/', "~1"));
    let transformed = scene.transform("apps/v1/Deployment", json!([{"op": "remove", "path": pointer}]));
    drover(&format!("pair dst --to dst -n {}", scene.name)).unwrap();
    scene.start_in(&scene.name, merged(cutover(), transformed)).end().failed(&[&shop, "--pause-gitops"]);

    let spec =
        json!({"cutover": true, "pauseGitOps": true, "stopOperators": [format!("{}/operator", argo.name)]});
    let let_it_stop = || fs::write(scene.src.volume("data").join("go"), "").unwrap();
    let run = scene.start(spec.clone());
    scene.src.wait("Deployment", "db", |db| db["spec"]["replicas"] == 0);
    argo.src.patch(APPLICATION, &shop, syncing());
    let_it_stop();
    run.end().failed(&["has been started again", &format!("{shop} was resumed in mid-cutover")]);
    await_log(&scene.src, "data", "start stop start");

    let_it_stop();
    let ended = scene.migrate(spec).succeeded();
    for name in [&tools, &root] {
        let handoffs = items(&ended.0["cutover"]["gitOps"]);
        let handoff = handoffs.iter().find(|one| text(&one["object"]).ends_with(name)).unwrap();
        assert_mentions(text(&handoff["change"]), &["/operator, which would start the source again"]);
        assert_eq!(handoff["command"], "");
    }
    fs::write(scene.dst.volume("data").join("go"), "").unwrap();
}
