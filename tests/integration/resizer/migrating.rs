//! Classes and sizes in a migration. The destination's resizer is a process apart from the daemon.

use std::fs;

use super::*;

/// Storage on both sides, which kubelets can mount, and a source claim of class `a` with a file.
fn both(scene: &Scene) -> (Storage<'_>, Storage<'_>) {
    let [here, there] = [&scene.src, &scene.dst].map(|place| Storage::on(scene, place, &[MODIFIES, EXPANDS]));
    [&here, &there].iter().for_each(|storage| storage.driver.register());
    let volume = here.disk("data", "a").volume;
    fs::write(here.driver.files(&volume).join("file"), noise(1 << 20)).unwrap();
    (here, there)
}

fn class_of(claim: &Value) -> &str {
    text(&claim["spec"]["volumeAttributesClassName"])
}

#[test]
fn a_claim_is_copied_on_one_class_settles_on_another_and_follows_its_source() {
    let scene = Scene::new("classes");
    let (here, there) = both(&scene);
    let _resizers = [here.resizer(""), there.resizer("")];
    let (a, b, c) = (here.class("a"), there.class("b"), there.class("c"));
    let mut set = workload(0, pod("db"));
    let template = json!({"metadata": {"name": "logs"}, "spec": {"volumeAttributesClassName": a}});
    set["spec"]["volumeClaimTemplates"] = json!([merged(claim(), template)]);
    scene.src.create("StatefulSet", "db", set);

    let command = format!(
        "migrate {} -p dst -n {ADMIN} --attributes-class {a}={b} --class-during-copy {c}",
        scene.name
    );
    let (said, copy) = std::thread::scope(|scope| {
        let migration = scope.spawn(|| drover(&command));
        let copy = there.provision("data", json!({}));
        (migration.join().unwrap().unwrap(), copy)
    });
    assert_mentions(&said, &[&format!("class {b}: Applied")]);
    assert_eq!(copy.wishes(), ["b"], "it was made with the copy's class");
    copy.settles_on("b");
    assert!(fs::read(there.driver.files(&copy.volume).join("file")).unwrap() == noise(1 << 20));
    assert_eq!(class_of(&scene.dst.get("StatefulSet", "db")["spec"]["volumeClaimTemplates"][0]), b);
    assert!(!scene.dst.get(CLAIM, "data")["metadata"].to_string().contains("final-attributes-class"));

    let source = here.existing("data");
    source.request("2Gi").grows_to("2Gi");
    source.ask("c").settles_on("c");
    copy.script(&[Answer::Ok, Answer::Hang]);
    let run = scene.start(json!({"excludeResourceTypes": ["StatefulSet"]}));
    copy.await_calls(3);
    run.wait(|status| text(&status["volumes"][0]["reason"]).contains("to grow"));
    assert!(scene.dst.movers().is_empty(), "storage that grows only offline must get its chance");
    copy.script(&[Answer::Grown(2 * GIB, true)]);
    assert_eq!(run.end().succeeded().volume()["attributesClass"], json!({"name": c, "status": "Applied"}));
    copy.grows_to("2Gi");
}

#[test]
fn a_class_that_cannot_work_is_reported_before_anything_is_written() {
    let scene = Scene::new("unsuitable");
    let (here, there) = (Storage::new(&scene), Storage::on(&scene, &scene.dst, &[MODIFIES]));
    here.disk("data", "a");
    there.define("foreign", "other.csi.test");
    let migrate = |last: &str, first: &str| {
        let mapping = json!({here.class("a"): there.class(last)});
        scene.migrate(json!({"volumeAttributesClassMapping": mapping, "volumeAttributesClassDuringCopy": there.class(first)}))
    };
    migrate("missing", "").failed(&[
        "/data",
        "has no VolumeAttributesClass",
        &there.class("b"),
        "volumeAttributesClassMapping",
    ]);
    migrate("foreign", "").failed(&["is for driver other.csi.test"]);
    migrate("b", "missing").failed(&["has no VolumeAttributesClass", "volumeAttributesClassDuringCopy"]);
    migrate("", "c").failed(&["no attributes class to return to"]);
    assert!(!DST.cluster().has("Namespace", &scene.name));
}

#[test]
fn the_copys_class_never_outlasts_the_run_and_a_refusal_is_reported() {
    let scene = Scene::new("outlast");
    let (here, there) = both(&scene);
    let _daemon = Daemon::start(&scene, &[("DROVER_TIMEOUTS__VOLUME_CHANGE", "4s")]);
    let spec = json!({"volumeAttributesClassDuringCopy": there.class("c")});
    let run = scene.start(merged(spec.clone(), json!({"bandwidthLimit": "10Ki"})));
    let copy = there.provision("data", json!({}));
    scene.dst.mover();
    assert_eq!(class_of(&scene.dst.get(CLAIM, "data")), there.class("c"));
    run.cancel();
    assert_eq!(class_of(&scene.dst.get(CLAIM, "data")), here.class("a"));

    // With no resizer there, and then with one that the driver refuses.
    let ended = scene.migrate(spec).failed_only(&[]);
    assert_mentions(text(&ended.0["reason"]), &["has its data, but not class", "no resizer"]);
    copy.script(&[Answer::Refuse(Code::InvalidArgument)]);
    let _resizer = there.resizer("");
    let source = here.existing("data");
    source.request("900Gi");
    let ended = scene.migrate(json!({})).failed_only(&[]);
    assert_eq!(
        [&ended.volume()["status"], &ended.volume()["attributesClass"]["status"]],
        ["Successful", "Infeasible"]
    );
    assert_mentions(text(&ended.0["reason"]), &["the driver says no"]);
    assert_mentions(
        text(&ended.volume()["reason"]),
        &["did not grow from 1Gi to 900Gi", "the driver says no"],
    );
}
