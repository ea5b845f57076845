//! The chart, under real Helm.

use std::process::Command;

use crate::lab::*;

struct Release<'a> {
    scene: &'a Scene,
    home: Scene,
}

impl<'a> Release<'a> {
    fn new(scene: &'a Scene) -> Self {
        let home = scene.sibling("drover");
        SRC.cluster().patch(
            "Namespace",
            &home.name,
            labelled(json!({}), "pod-security.kubernetes.io/enforce", "restricted"),
        );
        scene.daemon_label.replace(json!({"test-daemon": scene.name}));
        Self { scene, home }
    }

    fn helm(&self, verb: &str, values: Value) -> Result<String, String> {
        let selector = format!("test-daemon={}", self.scene.name);
        let values = merged(
            json!({"config": {"watch_selector": selector, "appwrappers": {"selector": selector}}}),
            values,
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, values.to_string()).unwrap();
        output(self.command(verb).args([&project("deploy/chart"), "--values"]).arg(file.path()))
    }

    fn command(&self, verb: &str) -> Command {
        let mut helm = Command::new("helm");
        helm.args(verb.split(' '));
        helm.args([&self.home.name, "--namespace", &self.home.name, "--wait", "--timeout=3m"]);
        helm
    }

    fn may(&self, verb: &str, group: &str, resource: &str) -> bool {
        let user = format!("system:serviceaccount:{0}:{0}", self.home.name);
        let spec =
            json!({"user": user, "resourceAttributes": {"verb": verb, "group": group, "resource": resource}});
        SRC.cluster().create("SubjectAccessReview", "", json!({"spec": spec}))["status"]["allowed"] == true
    }
}

impl Drop for Release<'_> {
    fn drop(&mut self) {
        let _ = self.command("uninstall").output();
    }
}

#[test]
fn it_is_installed_upgraded_and_uninstalled_with_nothing_lost() {
    let scene = Scene::new("chart");
    let release = Release::new(&scene);
    let home = &release.home;
    let kinds = ["ServiceMonitor", "PrometheusRule"].map(|kind| format!("monitoring.coreos.com/v1/{kind}"));
    kinds.iter().for_each(|kind| drop(scene.define(&scene.src, kind, json!({}))));
    assert_mentions(
        &release.helm("install", json!({"config": {"limits": {"aplies": 3}}})).unwrap_err(),
        &["aplies"],
    );

    let on = json!({"enabled": true});
    let values = json!({"metrics": {"serviceMonitor": on, "prometheusRule": on, "grafanaDashboard": on}});
    release.helm("install", values.clone()).unwrap();
    let pods = home.src.list("Pod");
    assert!(pods.len() == 2 && kinds.iter().all(|kind| home.src.has(kind, &home.name)));
    home.src.wait("PodDisruptionBudget", &home.name, |budget| budget["status"]["disruptionsAllowed"] == 1);
    let from_outside = |path| {
        fetch(
            &format!("http://{}:8099{path}", text(&pods[0]["status"]["podIP"])),
            &["--header", "Host: localhost"],
        )
    };
    assert_mentions(&from_outside("/").unwrap_err(), &["403", "drover dashboard"]);
    assert_mentions(&from_outside("/metrics").unwrap(), &["drover_permits{limit=\"applies\"} 32"]);

    let mistake = merged(values.clone(), json!({"config": {"limits": {"volume_bandwidth": "50MB/s"}}}));
    assert_mentions(&release.helm("upgrade", mistake).unwrap_err(), &["config-check"]);
    assert_mentions(
        &home.src.get("Pod", &format!("{}-config-check", home.name))["status"].to_string(),
        &["limits.volume_bandwidth"],
    );
    assert!(!home.src.get("ConfigMap", &home.name).to_string().contains("50MB/s"));

    // Slow enough to be under way during the upgrade.
    let contents = noise(4 << 20);
    scene.claim_with("data", &[("file", &contents)]);
    let run = scene.start(json!({"bandwidthLimit": "128Ki"}));
    run.wait_for_bytes(0);
    let dashboard = Daemon::command(&format!("dashboard -n {} --port 0", home.name));
    let page = || fetch(&dashboard.says(" is at "), &[]).unwrap_or_default();
    assert_mentions(&page(), &[&run.name, "<b>volume</b>"]);

    let config =
        json!({"log": {"format": "json"}, "limits": {"applies": 64}, "mover": {"labels": {"a.io/b": "c"}}});
    release.helm("upgrade", merged(values, json!({"config": config}))).unwrap();
    until("new daemons", || page().contains("/ 64"));
    run.end().succeeded();

    output(&mut release.command("uninstall")).unwrap();
    until("the daemons to go", || home.src.list("Pod").is_empty());
    assert!(!release.may("get", "", "secrets"));
    assert_eq!(run.status()["status"], "Successful");
    for place in [&scene.src, &scene.dst] {
        assert!(std::fs::read(place.volume("data").join("file")).unwrap() == contents);
    }
    run.cancel();
}

#[test]
fn each_controller_works_with_only_its_own_rights() {
    let scene = Scene::new("least");
    let release = Release::new(&scene);
    let off = json!({"enabled": false});
    release.helm("install", json!({"replicas": 1, "config": {"migration": off}})).unwrap();
    assert!(
        !release.may("create", "", "pods/exec")
            && !release.may("list", "stork.libopenstorage.org", "clusterpairs")
    );
    let item =
        merged(data("1"), json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "wrapped"}}));
    let wrapper = json!({"spec": {"resources": {"GenericItems": [{"generictemplate": item}]}}});
    scene.src.create("AppWrapper", "alone", labelled(wrapper, "test-daemon", &scene.name));
    scene.src.wait("ConfigMap", "wrapped", |_| true);
    scene.src.delete("AppWrapper", "alone");

    let config = json!({"standby": off, "appwrappers": off, "leader_election": off});
    release.helm("upgrade", json!({"replicas": 1, "config": config})).unwrap();
    let strategy = release.home.src.get("Deployment", &release.home.name)["spec"]["strategy"].take();
    assert_eq!(strategy, json!({"type": "Recreate"}));
    // Nor may this daemon still be there when one that elects begins.
    assert_mentions(&release.helm("upgrade --dry-run=server", json!({})).unwrap(), &["type: Recreate"]);
    assert!(
        !release.may("create", "apps", "daemonsets")
            && !release.may("delete", "stork.libopenstorage.org", "migrations")
    );
    scene.claim_with("data", &[]);
    scene.src.create("Deployment", "db", workload(1, writer("db", "data", ":")));
    await_log(&scene.src, "data", "start");
    scene.migrate(json!({"cutover": true})).succeeded();
    await_log(&scene.dst, "data", "start stop start");
}

#[test]
fn the_plain_manifests_are_the_charts() {
    let stored = std::fs::read_to_string(project("deploy/manifests/drover.yaml")).unwrap();
    assert!(output(&mut Command::new(project("deploy/render"))) == Ok(stored), "see deploy/render");
    let chart = std::fs::read_to_string(project("deploy/chart/Chart.yaml")).unwrap();
    assert_mentions(&chart, &[concat!("appVersion: ", env!("CARGO_PKG_VERSION"))]);
}
