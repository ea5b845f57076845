//! Operators that are themselves stopped, since nothing can pause their resources.

use super::contracts;
use super::controller::{Contract, Manner, Operator, Order};
use super::*;

#[test]
fn an_operator_is_stopped_by_leave_and_stays_so_until_no_namespace_needs_that() {
    let scene = Scene::new("unregistered");
    let (home, neighbour) = (scene.sibling("operator"), scene.sibling("neighbour"));
    let loose = Contract {
        manner: Manner::Pod,
        ..contracts::plain(&scene.kind("Ledger"), "books", json!({}), |_| Order::Run)
    };
    let all = [loose, contracts::mongodb_community()];
    all.iter().for_each(|one| define(&scene, &one.kind));
    scene.discard_later(&DST.cluster(), REGISTRATION, &format!("stash-ledgers.{}.test", scene.name));
    let groups = all.each_ref().map(|one| one.kind.split('/').next().unwrap());
    let rules = json!({"rules": [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]});
    scene.create_outside(&SRC.cluster(), "ClusterRole", &scene.name, rules);
    let subjects = json!([account(&home.name, "default")]);
    scene.create_outside(
        &SRC.cluster(),
        "ClusterRoleBinding",
        &scene.name,
        binding("ClusterRole", &scene.name, subjects),
    );
    let before = home.src.create("Deployment", "operator", workload(1, pod("operator")));
    let operators = [&scene, &neighbour].map(|scene| {
        scene.open(&scene.dst);
        [
            Operator::start(&scene.src, &all, operator_runs(&home.src)),
            Operator::start(&scene.dst, &all, || true),
        ]
    });
    for (place, one) in [(&scene.src, &all[0]), (&scene.src, &all[1]), (&neighbour.src, &all[1])] {
        place.create(&one.kind, one.name, one.body.clone());
        await_log(place, &one.claim(), "start");
    }

    let operator = format!("{}/operator", home.name);
    plan(&scene, "--cutover").finds(
        "Blocker",
        "Operator",
        &["/books", &format!("--stop-operator {operator}")],
    );
    plan(&scene, &format!("--cutover --stop-operator {operator}")).finds(
        "Warning",
        "Operator",
        &["scaled to zero", &format!("also serves MongoDBCommunity {}/mongo", neighbour.name)],
    );
    scene.migrate(json!({"briefStop": true, "stopOperators": [operator]})).succeeded();
    all.iter().for_each(|one| await_log(&scene.src, &one.claim(), "start stop start"));
    let after = home.src.get("Deployment", "operator");
    assert_eq!(
        [&after["spec"], &after["metadata"]["labels"]],
        [&before["spec"], &before["metadata"]["labels"]]
    );
    assert!(
        !after["metadata"]["annotations"].to_string().contains("drover") && scene.dst.names("Pod").is_empty()
    );

    scene.migrate(json!({"cutover": true, "stopOperators": [operator]})).succeeded();
    all.iter().for_each(|one| await_log(&scene.dst, &one.claim(), "start stop start stop start"));
    // Resuming it for the neighbour would start the first namespace again.
    neighbour.migrate(json!({"briefStop": true, "stopOperators": [operator]})).succeeded();
    await_log(&neighbour.src, "data-mongo-0", "start stop start");
    assert_eq!((replicas(&home.src, "operator"), scene.src.names("Pod").len()), (0, 0));

    drop(operators.into_iter().map(|[source, _]| source).collect::<Vec<_>>());
    drover(&format!("activate -n {} --force --skip-source", scene.name)).unwrap();
    assert_eq!(replicas(&home.src, "operator"), 1);
}

#[test]
fn what_would_start_an_operator_again_or_needs_its_answers_is_found_beforehand() {
    let scene = Scene::new("kept");
    let home = scene.sibling("operator");
    let kind = scene.kind("ClusterServiceVersion");
    scene.define(&scene.src, &kind, json!({}));
    let owner = home.src.create(&kind, "ledger.v1", json!({}));
    home.src.create("Deployment", "operator", owned_by(workload(0, pod("operator")), &owner));
    home.src.create("Service", "hooks", service("operator"));
    let hook = |resource: &str| {
        json!({"webhooks": [{
            "name": "ledger.example.com",
            "clientConfig": {"service": {"namespace": home.name, "name": "hooks"}},
            "objectSelector": {"matchLabels": {"checked-by": scene.name}},
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [resource]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }]})
    };
    for resource in ["ledgers", "statefulsets"] {
        let name = format!("{}-{resource}", scene.name);
        scene.create_outside(&SRC.cluster(), "ValidatingWebhookConfiguration", &name, hook(resource));
    }
    let planned = plan(&scene, &format!("--cutover --stop-operator {}/operator", home.name));
    planned
        .finds("Blocker", "Operator", &["ClusterServiceVersion ledger.v1 owns it"])
        .finds("Blocker", "Admission", &["-statefulsets", "have it ignore failures"])
        .finds("Warning", "Operator", &["also serves", "-ledgers"]);
    assert_eq!(planned.report["counts"]["blockers"], 2);
}
