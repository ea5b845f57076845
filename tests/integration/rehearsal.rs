//! Trying a throw-away copy out.

use std::process::Command;

use crate::lab::*;

fn rehearse(scene: &Scene, flags: &str, check: &str) -> Result<String, String> {
    output(Command::new(DROVER).args(["rehearse", &scene.name, "--check", check]).args(flags.split(' ')))
}

fn copies(scene: &Scene) -> Vec<String> {
    let mut names = DST.cluster().names("Namespace");
    names.retain(|name| name.starts_with(&format!("rehearsal-{}", scene.name)));
    names
}

#[test]
fn a_copy_of_a_standby_starts_cut_off_and_only_where_that_is_enforced() {
    let (scene, outside) = (Scene::new("rehearsed"), Scene::within_turn("outside"));
    outside.open(&outside.dst);
    outside.dst.create("Pod", "web", merged(pod("web"), json!({"spec": {"containers": [server(":")]}})));
    outside.dst.running("web", 1);
    let call_out =
        format!("timeout 2 wget -qO- {}:8080", text(&outside.dst.get("Pod", "web")["status"]["podIP"]));
    // It calls out at its very start, when a new pod is open on many networks.
    let mut db = writer("db", "data", ":");
    let script = format!(
        "[ -e /data/first ] && {call_out} >/data/escaped; touch /data/first; {}",
        text(&db["spec"]["containers"][0]["command"][2])
    );
    db["spec"]["containers"][0]["command"][2] = script.into();
    db["spec"]["containers"][0]["env"] =
        json!([{"name": "WEB", "value": format!("web.{}.svc.cluster.local", scene.name)}]);
    scene.claim_with("data", &[]);
    scene.src.create("Deployment", "db", workload(1, db));
    scene.src.create("Pod", "web", merged(pod("web"), json!({"spec": {"containers": [server(":")]}})));
    scene.src.create("Service", "web", node_port_for("web"));
    scene.src.create(
        "NetworkPolicy",
        "open",
        json!({"spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]}}),
    );
    scene.src.create("NetworkPolicy", "closed", json!({"spec": {"podSelector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}, "egress": [{}]}}));
    scene.src.create(
        "CronJob",
        "bill",
        json!({"spec": {"schedule": "0 0 1 1 *", "jobTemplate": job(pod("bill"))}}),
    );
    await_log(&scene.src, "data", "start");
    scene.migrate(json!({})).succeeded();
    let standby = || [CLAIM, "Deployment", "CronJob"].map(|kind| scene.dst.list(kind));
    let before = standby();

    let refusal = rehearse(&scene, "--to dst", "true").unwrap_err();
    assert_mentions(&refusal, &["does not enforce NetworkPolicies", "nothing was started", "--connected"]);
    assert_eq!(copies(&scene), [""; 0]);

    DST.cluster().patch("Namespace", &scene.name, labelled(json!({}), "lab.local/enforced", "true"));
    // The source has moved on, and it is the standby that is tried.
    std::fs::write(scene.src.volume("data").join("newer"), "").unwrap();
    let check = format!(
        "until [ $(wc -l </data/log) = 2 ]; do sleep 0.2; done; [ ! -e /data/newer ] && [ ! -s /data/escaped ] && \
         wget -qO- $WEB && ! {call_out}"
    );
    let passed = rehearse(&scene, &format!("--pair dst -n {ADMIN} --check-pod app=db --timeout 90s"), &check);
    DST.cluster().patch(
        "Namespace",
        &scene.name,
        json!({"metadata": {"labels": {"lab.local/enforced": null}}}),
    );
    let words = [
        "A copy of the standby, cut off, was ready in",
        "passed its check in pod db-",
        "no Jobs or CronJobs",
        "traffic out",
    ];
    assert_mentions(&passed.unwrap(), &words);
    assert_eq!((copies(&scene), standby()), (Vec::new(), before));
    [&scene.src, &scene.dst].into_iter().for_each(|place| await_log(place, "data", "start"));
    scene.assert_no_movers();
}

#[test]
fn a_check_that_fails_on_a_copy_of_the_source_is_told_and_leaves_no_volume() {
    let scene = database("unrehearsed", ":");
    let class = json!({"provisioner": "lab.local/volumes", "reclaimPolicy": "Retain"});
    scene.create_outside(&DST.cluster(), "StorageClass", &scene.name, class);
    let flags = format!("--to dst --connected --storage-class standard={} -o json", scene.name);
    let told = rehearse(&scene, &flags, "echo hunter2; grep -q start /data/log && exit 7").unwrap_err();
    assert_mentions(
        &told,
        &[r#""from": "Source""#, r#""removed": true"#, "readySeconds", "the check exited with 7"],
    );
    assert!(
        !told.contains("hunter2")
            && copies(&scene).is_empty()
            && !DST.cluster().has("Namespace", &scene.name)
    );
    let is_its = |volume: &Value| volume["spec"]["storageClassName"] == *scene.name;
    until("its volume to go", || !DST.cluster().list("PersistentVolume").iter().any(is_its));
    await_log(&scene.src, "data", "start");
}
