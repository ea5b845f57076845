//! Claims keep what their authors wrote, and get only volumes that are theirs to fill.

use std::fs;
use std::path::PathBuf;

use super::*;

/// A free volume of the scene's class, labelled for one use. Gives the directory of its files.
fn offer(scene: &Scene, place: &Place, usage: &str, size: &str) -> PathBuf {
    let (name, side) = (format!("{}-{usage}", scene.name), place.side.context);
    let path = format!("/var/lib/volumes/{name}");
    place.side.on_node(&format!("mkdir -m 777 {path}"));
    let rule = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [format!("{side}-node")]});
    let spec = json!({
        "capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"], "storageClassName": scene.name,
        "local": {"path": path}, "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}},
    });
    let volume = labelled(json!({"spec": spec}), "use", usage);
    scene.create_outside(&place.side.cluster(), "PersistentVolume", &name, volume);
    format!("{}/{side}/root{path}", std::env::var("LAB_STATE").unwrap()).into()
}

fn selecting(scene: &Scene) -> Value {
    let selector = json!({"selector": {"matchLabels": {"use": "shop"}}});
    manifest(CLAIM, "data", with_spec(claim_of(&scene.name, "10Mi"), selector))
}

#[test]
fn a_claim_gets_only_a_volume_that_it_selects_and_keeps_its_size() {
    let scene = Scene::new("selects");
    fs::write(offer(&scene, &scene.src, "shop", "1Gi").join("file"), "kept").unwrap();
    scene.src.submit("apply", &selecting(&scene)).unwrap();
    scene.src.volume("data");
    let payroll = offer(&scene, &scene.dst, "payroll", "10Mi");
    fs::write(payroll.join("ledger"), "precious").unwrap();
    plan(&scene, "").finds("Blocker", "Class", &["create a volume for it"]);
    scene.migrate(json!({})).failed(&["create a volume for it"]);

    let shop = offer(&scene, &scene.dst, "shop", "20Mi");
    scene.migrate(json!({})).succeeded();
    assert_eq!(fs::read(shop.join("file")).unwrap(), b"kept");
    assert_eq!(fs::read_dir(payroll).unwrap().count(), 1);
    scene.dst.submit("apply", &selecting(&scene)).unwrap();
}

#[test]
fn what_cannot_hold_on_another_class_is_named_and_a_strangers_volume_is_never_offered_for_overwriting() {
    let scene = Scene::new("stranger");
    fs::write(offer(&scene, &scene.src, "shop", "10Mi").join("file"), "kept").unwrap();
    scene.src.submit("apply", &selecting(&scene)).unwrap();
    scene.src.volume("data");
    let used = offer(&scene, &scene.dst, "shop", "10Mi");
    fs::write(used.join("ledger"), "precious").unwrap();
    let refused = scene.migrate(json!({})).failed(&["ledger", "may be somebody else's"]);
    assert!(!refused.0.to_string().contains("overwrite"), "{:#}", refused.0);

    scene.dst.delete(CLAIM, "data");
    let mapping = format!("--storage-class {}=standard", scene.name);
    plan(&scene, &mapping).finds("Warning", "Field", &["spec.selector is left out"]);
    scene.migrate(json!({"storageClassMapping": {&scene.name: "standard"}})).succeeded();
    assert_eq!(fs::read(scene.dst.volume("data").join("file")).unwrap(), b"kept");
    assert_eq!(fs::read(used.join("ledger")).unwrap(), b"precious");
}

#[test]
fn a_clone_keeps_its_data_source_and_gets_its_own_data() {
    let scene = Scene::new("cloned");
    scene.src.create(CLAIM, "seed", claim_of("snapshots", "16Mi"));
    in_volume(&scene.src, "seed", "echo seed > file");
    let source = json!({"dataSource": {"kind": CLAIM, "name": "seed"}});
    let clone =
        manifest(CLAIM, "data", labelled(with_spec(claim_of("snapshots", "16Mi"), source), "team", "shop"));
    scene.open(&scene.dst);
    scene.dst.create("ResourceQuota", "exact", json!({"spec": {"hard": {"persistentvolumeclaims": "2"}}}));
    scene.forbid(
        &scene.dst,
        "persistentvolumeclaims",
        "object.metadata.name == 'seed' || 'team' in object.metadata.labels",
        "'no team'",
    );
    scene.src.submit("apply --server-side", &clone).unwrap();
    in_volume(&scene.src, "data", "rm file; echo own > other");

    scene.migrate(json!({})).succeeded();
    assert_eq!(in_volume(&scene.dst, "data", "cat file other 2>/dev/null; true"), "own\n");
    ["apply --server-side", "apply"]
        .into_iter()
        .for_each(|tool| drop(scene.dst.submit(tool, &clone).unwrap()));
    until("no other claim", || scene.dst.names(CLAIM) == ["data", "seed"]);
    scene.assert_no_movers();
}

#[test]
fn a_claim_that_was_made_beforehand_is_filled_only_if_it_is_empty() {
    let scene = Scene::new("premade");
    scene.open(&scene.dst);
    for (name, class) in [("bound", "standard"), ("waiting", "late"), ("used", "standard")] {
        scene.claim_with(name, &[("file", b"ours")]);
        scene.dst.create(CLAIM, name, labelled(claim_of(class, "2Gi"), "made-by", "terraform"));
    }
    scene.dst.volume("bound");
    fs::write(scene.dst.volume("used").join("file"), "theirs").unwrap();
    let uids = || ["bound", "waiting"].map(|name| uid(&scene.dst.get(CLAIM, name)).to_owned());
    let before = uids();

    let theirs = scene.dst.create(
        "Deployment",
        "payroll",
        workload(1, with_spec(pod_on("payroll", "used"), json!({"schedulerName": "nobody"}))),
    );
    plan(&scene, "").finds("Blocker", "Conflict", &["/payroll uses it"]);
    let named = json!({"overwriteStarted": ["Deployment/payroll", "PersistentVolumeClaim/used"]});
    scene.migrate(named).failed(&["/payroll uses it"]);
    assert_eq!(scene.dst.get("Deployment", "payroll")["spec"], theirs["spec"]);
    scene.dst.delete("Deployment", "payroll");
    until("its pod to go", || scene.dst.names("Pod").is_empty());
    let ended = scene.migrate(json!({})).failed(&["used", "somebody else's"]);
    assert!(!ended.0.to_string().to_lowercase().contains("overwrite"), "{:#}", ended.0);
    scene.src.create("Deployment", "web", workload(1, server(pod_on("web", "bound"))));
    scene.src.create("Deployment", "db", workload(1, server(pod_on("db", "used"))));
    let ended = scene.migrate(json!({"onConflict": "Skip", "startApplications": true}));
    ended.failed_only(&["Deployment/db"]).says("Deployment/db", &["parked instead of started", "used"]);
    assert_eq!([replicas(&scene.dst, "web"), replicas(&scene.dst, "db")], [1, 0]);
    assert_mentions(&scene.activate().unwrap_err(), &["db uses claim used"]);

    let file = |name| fs::read_to_string(scene.dst.volume(name).join("file")).unwrap();
    assert_eq!(
        (uids(), ["bound", "waiting", "used"].map(file)),
        (before, ["ours", "ours", "theirs"].map(String::from))
    );
}

#[test]
fn a_stateful_set_is_not_started_on_new_claims_in_place_of_those_that_were_left_out() {
    let scene = Scene::new("left-out");
    let template = merged(claim(), json!({"metadata": {"name": "data"}}));
    let set = with_spec(workload(1, idle_pod("db")), json!({"volumeClaimTemplates": [template]}));
    scene.src.create("StatefulSet", "db", labelled(set, "part", "set"));
    scene.src.volume("data-db-0");
    for spec in [json!({"selectors": {"part": "set"}}), json!({"excludeResourceTypes": [CLAIM]})] {
        let ended = scene.migrate(merged(spec, json!({"startApplications": true})));
        ended.failed_only(&["StatefulSet/db"]).says("StatefulSet/db", &["data-db-0"]);
        assert_mentions(&scene.activate().unwrap_err(), &["db uses claim data-db-0", "--force"]);
    }
    assert_eq!(scene.dst.names(CLAIM), [""; 0]);
    scene.migrate(json!({})).succeeded();
    scene.activate().unwrap();
}
