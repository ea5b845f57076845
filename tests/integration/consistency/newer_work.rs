//! What was written on a destination is never overwritten unasked.

use super::*;

#[test]
fn an_incomplete_copy_that_somebody_has_run_is_overwritten_only_by_name() {
    let scene = Scene::new("resumed");
    let source = scene.claim_with("data", &[("file", b"first")]);
    idle_user(&scene, &["data"]);
    scene.migrate(json!({})).succeeded();
    fs::write(source.join("large"), noise(8 << 20)).unwrap();
    let run = scene.start(json!({"bandwidthLimit": "512Ki"}));
    run.wait_for_bytes(1 << 20);
    run.cancel();

    scene.dst.patch("Deployment", "db", json!({"spec": {"replicas": 1}}));
    scene.dst.exec(
        &scene.dst.running("db", 1)[0],
        "main",
        "printf precious > /data/orders; touch -d 2020-01-01 /data/orders",
    );
    scene.dst.patch("Deployment", "db", json!({"spec": {"replicas": 0}}));
    scene.dst.running("db", 0);
    scene.migrate(json!({})).failed(&["no migration put there", "orders", "overwriteStarted"]);
    assert_eq!(fs::read(scene.dst.volume("data").join("orders")).unwrap(), b"precious");

    scene.migrate(json!({"overwriteStarted": ["PersistentVolumeClaim/data"]})).succeeded();
    tree::assert_same(&tree::describe(&source), &tree::describe(&scene.dst.volume("data")));
}

#[test]
fn a_way_back_that_is_cut_short_leaves_the_original_whole() {
    let scene = Scene::new("back");
    scene.src.create(CLAIM, "data", claim_of("snapshots", "24Mi"));
    let fill = |place, bytes| {
        in_volume(place, "data", &format!("head -c {bytes} /dev/urandom > file; sha1sum file"))
    };
    let (original, sum) = (fill(&scene.src, 4_000_000), || in_volume(&scene.src, "data", "sha1sum file"));
    idle_user(&scene, &["data"]);
    scene.migrate(json!({"cutover": true})).succeeded();
    let back = format!("migrate {} --local --context dst --to src --cutover", scene.name);

    fill(&scene.dst, 4_000_000);
    let mut cut_short = Daemon::command(&format!("{back} --bandwidth-limit 256Ki"));
    until("the stage", || {
        !in_volume(&scene.src, "data", "find . -name 'changes.part' -size +200k").is_empty()
    });
    assert!(!cut_short.terminate().success());
    assert_eq!(sum(), original);
    assert_eq!(annotation(&scene.src.get(CLAIM, "data"), "drover.io/copy-state"), "Complete");

    let newest = fill(&scene.dst, 12_000_000);
    assert_mentions(&drover(&back).unwrap_err(), &["cannot be staged", "--in-place"]);
    assert_eq!(sum(), original);
    drover(&format!("{back} --in-place")).unwrap();
    assert_eq!(sum(), newest);
}
