//! Cluster domains.

use super::*;

const UPDATE: &str = "ClusterDomainUpdate";

/// Activates the source again, whatever becomes of the test.
struct Reactivate<'a>(&'a Scene, String);

impl Drop for Reactivate<'_> {
    fn drop(&mut self) {
        update(self.0, &SRC.cluster(), &self.1, true);
    }
}

fn update(scene: &Scene, cluster: &Place, domain: &str, active: bool) -> Value {
    let name = format!("{}-{}", scene.name, fastrand::u32(..));
    scene.create_outside(
        cluster,
        UPDATE,
        &name,
        json!({"spec": {"clusterdomain": domain, "active": active}}),
    );
    cluster.wait(UPDATE, &name, |update| ["Successful", "Failed"].contains(&text(&update["status"]["status"])))["status"].clone()
}

#[test]
fn exclusive_an_inactive_domain_fails_its_migrations_and_suspends_its_schedules() {
    let scene = Scene::alone("domain");
    let _there = daemon_on_destination(&scene);
    scene.daemon_label.replace(Value::Null);
    drover(&format!("pair dst --to dst -n {ADMIN} --both-ways")).unwrap();
    let [source, destination] =
        [&SRC, &DST].map(|side| uid(&side.cluster().get("Namespace", ADMIN)).to_owned());
    let schedule = Schedule::new(&scene, ADMIN, json!({})).established();
    assert_mentions(
        text(&update(&scene, &SRC.cluster(), "atlantis", false)["reason"]),
        &[&source, &destination],
    );

    let reactivate = Reactivate(&scene, source.clone());
    assert_eq!(update(&scene, &DST.cluster(), &source, false)["status"], "Successful");
    for (side, name) in [(&SRC, &source), (&DST, &destination)] {
        let status = side.cluster().get("ClusterDomainsStatus", name)["status"].clone();
        let state = |name: &str| {
            items(&status["clusterDomainInfos"]).iter().find(|domain| domain["name"] == name).unwrap()["state"].clone()
        };
        assert_eq!(
            [status["localDomain"].clone(), state(&source), state(&destination)],
            [name, "Inactive", "Active"]
        );
    }
    assert_eq!(schedule.says("domain is inactive")["spec"]["suspend"], true);
    scene.migrate(json!({})).failed(&["domain is inactive"]);

    drop(reactivate);
    schedule.patch(json!({"spec": {"suspend": false}}));
    schedule.run_now().end().succeeded();
}
