//! Accounts, bindings, and the cluster-scoped objects that an application needs.

use crate::lab::*;

#[test]
fn accounts_and_cluster_bindings_are_merged_under_their_new_namespace() {
    let scene = Scene::new("rbac");
    let (name, here, there) = (&scene.name, SRC.cluster(), DST.cluster());
    let renamed = DST.within(&format!("{name}-new"));
    scene.open(&renamed);
    let pulls = |secret: &str| json!({"imagePullSecrets": [{"name": secret}]});
    scene.src.patch("ServiceAccount", "default", annotated(pulls("ours"), "role", "reader"));
    renamed.patch("ServiceAccount", "default", pulls("theirs"));
    let group = |namespace: &str| json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": format!("system:serviceaccounts:{namespace}")});
    let role = json!({"rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]});
    scene.create_outside(&here, "ClusterRole", name, role.clone());
    let subjects = json!([account(name, "default"), group(name), account("elsewhere", "default")]);
    scene.create_outside(&here, "ClusterRoleBinding", name, binding("ClusterRole", name, subjects));
    scene.create_outside(
        &there,
        "ClusterRoleBinding",
        name,
        binding("ClusterRole", name, json!([account("resident", "default")])),
    );
    scene.src.create(
        "RoleBinding",
        "viewers",
        binding("ClusterRole", "view", json!([account(name, "default")])),
    );
    scene.create_outside(&here, "PriorityClass", name, json!({"value": 7}));
    scene.src.create(
        "Deployment",
        "web",
        workload(1, merged(idle_pod("web"), json!({"spec": {"priorityClassName": name}}))),
    );
    ["ClusterRole", "PriorityClass"].iter().for_each(|kind| scene.discard_later(&there, kind, name));
    let spec = json!({"namespaceMapping": {name: renamed.namespace}});

    assert_eq!(scene.migrate(spec.clone()).succeeded().count("totalNumberOfResources"), 6);
    let default = renamed.get("ServiceAccount", "default");
    assert_eq!(
        (&default["imagePullSecrets"], annotation(&default, "role")),
        (&json!([{"name": "theirs"}, {"name": "ours"}]), "reader")
    );
    let (resident, moved) = (account("resident", "default"), account(&renamed.namespace, "default"));
    assert_eq!(
        there.get("ClusterRoleBinding", name)["subjects"],
        json!([resident, moved, group(&renamed.namespace)])
    );
    assert_eq!(renamed.get("RoleBinding", "viewers")["subjects"], json!([moved]));
    assert_eq!(
        [&there.get("ClusterRole", name)["rules"], &there.get("PriorityClass", name)["value"]],
        [&role["rules"], &json!(7)]
    );

    here.patch("ClusterRoleBinding", name, json!({"subjects": [account(name, "default")]}));
    assert_eq!(scene.migrate(spec).succeeded().count("numOfUnchangedResources"), 5);
    assert_eq!(there.get("ClusterRoleBinding", name)["subjects"], json!([resident, moved]));
}

#[test]
fn a_webhook_is_inert_until_its_backend_answers() {
    const KIND: &str = "ValidatingWebhookConfiguration";
    let scene = Scene::new("webhook");
    scene.src.create("Service", "hook", service("hook"));
    scene.src.create("Deployment", "hook", workload(1, pod("hook")));
    scene.create_outside(&SRC.cluster(), KIND, &scene.name, super::webhook(&scene, "hook"));
    scene.discard_later(&DST.cluster(), KIND, &scene.name);
    let rules = |place: &Place| place.side.cluster().get(KIND, &scene.name)["webhooks"][0]["rules"].clone();

    scene.migrate(json!({})).succeeded();
    assert!(rules(&scene.dst).is_null());
    scene.activate().unwrap();
    assert_eq!(rules(&scene.dst), rules(&scene.src));
    scene.deactivate().unwrap();
    assert!(rules(&scene.dst).is_null());
}
