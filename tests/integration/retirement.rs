//! Removing a source that has been cut over.

use std::os::unix::fs::FileExt;
use std::process::Command;

use crate::lab::*;

const VOLUME: &str = "PersistentVolume";

#[test]
fn a_source_goes_only_once_the_other_side_has_it_all_and_its_volumes_stay() {
    let scene = database("retired", ":");
    let retire = |flags: &str| drover(format!("retire {} {flags}", scene.name).trim());
    scene.claim_with("scratch", &[]);
    let widget = scene.kind("Widget");
    scene.define(&scene.src, &widget, json!({}));
    let guarded = json!({"metadata": {"finalizers": ["example.com/empty-the-bucket"]}});
    scene.src.create(&widget, "bucket", guarded.clone());
    scene.src.create(
        "ConfigMap",
        "local",
        annotated(data("1"), "stork.libopenstorage.org/skip-resource", "true"),
    );
    drover(&format!("pair dst --to dst -n {}", scene.name)).unwrap();
    assert_mentions(&retire("--to dst --yes").unwrap_err(), &["has not been cut over"]);
    scene.migrate(json!({"cutover": true, "waiveChecks": ["Operator"]})).succeeded();
    let [kept, erased] = ["data", "scratch"].map(|claim| scene.src.volume(claim));

    assert_mentions(&retire("--to src --yes").unwrap_err(), &["did not go to context src"]);
    scene.claim_with("late", &[]);
    scene.src.create("Deployment", "new", workload(1, idle_pod("new")));
    scene.dst.patch("Deployment", "db", json!({"spec": {"replicas": 0}}));
    let obstacles = [
        "/late has data, and the other side lacks it",
        "/new still runs",
        "/db does not run on the other side",
    ];
    assert_mentions(&retire("--to dst --yes").unwrap_err(), &obstacles);
    scene.src.delete(CLAIM, "late");
    scene.src.delete("Deployment", "new");
    scene.dst.patch("Deployment", "db", json!({"spec": {"replicas": 1}}));
    until("it to be ready again", || retire("--to dst --dry-run").is_ok());

    assert_mentions(
        &retire("--to dst --delete-volume scrach --yes").unwrap_err(),
        &["\"scrach\"", "scratch"],
    );
    let shown = retire("--to dst").unwrap_err();
    assert_mentions(
        &shown,
        &["/local", "HAS NO COPY", "the data of claim data stays", "finalizers are not run", "pass --yes"],
    );
    let bucket = scene.src.get(&widget, "bucket");
    let owner = json!({"apiVersion": bucket["apiVersion"], "kind": bucket["kind"], "name": "bucket", "uid": uid(&bucket)});
    scene.src.create(&widget, "a-folder", merged(guarded, json!({"metadata": {"ownerReferences": [owner]}})));
    let shown = retire("--to dst --dry-run").unwrap();
    assert!(shown.find("/bucket").unwrap() < shown.find("/a-folder").unwrap(), "{shown}");

    let done =
        retire(&format!("--pair dst -n {} --delete-volume scratch --yes -o json", scene.name)).unwrap();
    // The mover's progress follows, from standard error.
    let report = serde_json::Deserializer::from_str(&done).into_iter::<Value>().next().unwrap().unwrap();
    assert_eq!(report["retired"], true);
    until("the source to go", || !SRC.cluster().has("Namespace", &scene.name) && !erased.exists());
    let volume = kept.file_name().unwrap().to_str().unwrap();
    SRC.cluster().wait(VOLUME, volume, |volume| volume["status"]["phase"] == "Released");
    assert_eq!(std::fs::read_to_string(kept.join("log")).unwrap(), "start\nstop\n");
    SRC.cluster().patch(VOLUME, volume, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    until("the pair's account to go", || scene.dst.names("RoleBinding").is_empty());
    assert_eq!(
        [scene.dst.names("ConfigMap"), scene.dst.names("ServiceAccount")].concat(),
        [MARK, "kube-root-ca.crt", "default"]
    );
    assert!(!SRC.within(ADMIN).has("Migration", &format!("{}-0", scene.name)));
    scene.dst.running("db", 1);
    scene.dst.patch(&widget, "bucket", json!({"metadata": {"finalizers": null}}));
}

#[test]
fn at_a_terminal_it_goes_ahead_only_for_the_namespaces_name() {
    let scene = database("asked-for", ":");
    scene.migrate(json!({"cutover": true})).succeeded();
    let volume = scene.src.volume("data");
    let answering = |answer: &str| {
        let retire = format!("{DROVER} retire {} --pair dst -n {ADMIN} --delete-volume data", scene.name);
        output(Command::new("sh").args(["-c", &format!("echo {answer} | script -qec '{retire}' /dev/null")]))
    };
    assert_mentions(&answering("yes").unwrap_err(), &["nothing was removed"]);
    assert_mentions(&answering(&scene.name).unwrap(), &["Retired namespace", "no volume"]);
    until("its data to go", || !volume.exists());
}

#[test]
fn what_may_be_newer_than_its_copy_is_named_and_never_erased() {
    let scene = Scene::new("retired-stale");
    let part = |body| labelled(body, "part", "one");
    let uploads = scene.claim_with("uploads", &[]);
    let data_files = scene.claim_with("data", &[("rows", b"old")]);
    scene.src.patch(CLAIM, "data", part(json!({})));
    scene.src.create("Deployment", "db", part(workload(1, pod_on("db", "data"))));
    scene.src.create("ConfigMap", "settings", data("1"));
    scene.migrate(json!({})).succeeded();
    std::fs::write(uploads.join("only-here"), "").unwrap();
    scene.migrate(json!({"cutover": true, "selectors": {"part": "one"}})).succeeded();
    let retire = |flags: &str| drover(&format!("retire {} --to dst {flags}", scene.name));
    assert_mentions(&retire("--delete-volume uploads --yes").unwrap_err(), &["no part of a cutover"]);
    assert_mentions(
        &retire("--delete-volume data --dry-run").unwrap(),
        &["Erase", "uploads stays; IT MAY HAVE WRITES"],
    );

    scene.src.patch("ConfigMap", "settings", data("2"));
    let mut visitor = merged(pod_on("visitor", "data"), json!({"spec": {"restartPolicy": "Never"}}));
    visitor["spec"]["containers"][0]["command"] = json!(["true"]);
    scene.src.create("Pod", "visitor", visitor);
    scene.src.wait("Pod", "visitor", |pod| pod["status"]["phase"] == "Succeeded");
    assert_mentions(&retire("--dry-run").unwrap(), &["pod visitor has had it"]);
    assert_mentions(&retire("--delete-volume data --dry-run").unwrap(), &["Erase"]);
    scene.src.delete("Pod", "visitor");
    std::fs::create_dir_all(data_files.join("lost+found/#12")).unwrap();
    assert_mentions(&retire("--delete-volume data --yes").unwrap_err(), &["lost+found/#12"]);
    std::fs::remove_dir(data_files.join("lost+found/#12")).unwrap();
    // As a pod that has since been deleted might: the same size, behind the same time.
    let file = std::fs::File::options().write(true).open(data_files.join("rows")).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(b"new", 0).and_then(|()| file.set_modified(modified)).unwrap();
    for way in ["--to dst", "--pair dst -n kube-system"] {
        let refusal = drover(&format!("retire {} {way} --delete-volume data --yes", scene.name)).unwrap_err();
        assert_mentions(&refusal, &["nothing was removed", "claim data has something", "rows"]);
    }
    scene.assert_no_movers();
    assert_eq!(std::fs::read(data_files.join("rows")).unwrap(), b"new");

    let namesake = data_files.file_name().unwrap().to_str().unwrap();
    scene.claim_with(namesake, &[]);
    let refusal = retire(&format!("--delete-volume {namesake} --dry-run")).unwrap_err();
    assert_mentions(&refusal, &["names a claim, and the volume of another"]);
    scene.src.delete(CLAIM, namesake);

    let shown = retire("--dry-run").unwrap();
    let changed: Vec<_> = shown.lines().filter(|line| line.contains("HAS CHANGED")).collect();
    assert!(changed.len() == 1 && changed[0].contains("/settings"), "{shown}");
    assert!(uploads.join("only-here").exists());
}
