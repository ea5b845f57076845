//! What is refused, and what `drover plan -f` finds.

use super::*;

#[test]
fn groups_that_each_fit_are_counted_together() {
    let one = Scene::new("one");
    let [two, home] = ["two", "home"].map(|stem| one.sibling(stem));
    home.open(&home.dst);
    home.dst.create("ResourceQuota", "maps", json!({"spec": {"hard": {"count/secrets": 1}}}));
    home.dst.wait("ResourceQuota", "maps", |quota| quota["status"]["used"].is_object());
    let cores = DST.cluster().get("Node", "dst-node")["status"]["allocatable"]["cpu"].clone();
    let most = format!("{}m", text(&cores).parse::<u32>().unwrap() * 550);
    for scene in [&one, &two] {
        let mut greedy = idle_pod("greedy");
        greedy["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": most}});
        scene.src.create("Deployment", &scene.name, workload(1, greedy));
        scene.src.create("Secret", &scene.name, data("eA=="));
    }
    let changes = json!({
        "namespaceMapping": {&one.name: home.name, &two.name: home.name},
        "schedulerNameMapping": {"nobody": "default-scheduler"},
    });
    let plan = Waves::new(&one, &[&[&one], &[&two]], json!({"template": {"spec": changes}}));
    let report: Value = drover(&plan.arguments("plan -o json")).unwrap_err().parse().unwrap();
    let blockers = items(&report["causes"]).iter().filter(|cause| cause["severity"] == "Blocker");
    let found = Vec::from_iter(blockers.map(|cause| format!("{} {}", cause["check"], cause["places"])));
    assert!(found.iter().all(|it| it.ends_with(r#"["two"]"#)), "{report:#}");
    assert_mentions(&found.concat(), &["Quota", "Capacity"]);
    assert!(items(&report["unlisted"]).contains(&json!(home.name)) && report["waves"][1]["end"].is_string());

    let shown = drover(&plan.arguments("plan --local --to dst")).unwrap_err();
    assert_mentions(&shown, &["wave-1", "count/secrets=1", "it would end in about", "In no group"]);
    assert!(home.dst.names("Secret").is_empty() && plan.status().is_null());
}

#[test]
fn a_bad_plan_is_refused_by_name_and_a_tenants_reaches_only_its_own_namespace() {
    let own = light(Scene::new("own"));
    let other = light(own.sibling("other"));
    let mut plan = Waves::new(&own, &[&[&own], &[&other]], json!({}));
    drover(&format!("pair dst --to dst -n {}", own.name)).unwrap();
    own.src.create(PLAN, "mine", plan.body());
    let refused = |words: &str| {
        let stored = own.src.wait(PLAN, "mine", |plan| text(&plan["status"]["reason"]).contains(words));
        assert_eq!([&stored["status"]["status"], &stored["status"]["conditions"][0]["type"]], ["Failed"; 2]);
    };
    refused(&format!("may move only {}, not {}", own.name, other.name));
    own.src.patch(
        PLAN,
        "mine",
        json!({"spec": {"waves": [{"name": "only", "aproval": true, "groups": [group(&own)]}]}}),
    );
    refused("spec.waves[0].aproval");
    assert!(own.src.names("Migration").is_empty());
    own.src.patch(PLAN, "mine", json!({"spec": {"waves": [{"name": "only", "groups": [group(&own)]}]}}));
    own.src.wait(PLAN, "mine", |plan| plan["status"]["status"] == "Successful");
    assert_eq!([has_moved(&own), has_moved(&other), own.dst.has(PLAN, "mine")], [true, false, false]);

    plan.spec["waves"][1]["groups"][0]["namespaces"] = json!([own.name]);
    assert_mentions(&drover(&plan.arguments("migrate")).unwrap_err(), &[&own.name, "listed twice"]);
    let slipped = merged(manifest(PLAN, "slipped", plan.body()), json!({"windows": []}));
    std::fs::write(&plan.file, slipped.to_string()).unwrap();
    let refusal = drover(&format!("migrate --local --to dst -f {}", plan.file.path().display())).unwrap_err();
    assert_mentions(&refusal, &["windows is not a field there", "indent it under spec"]);
}
