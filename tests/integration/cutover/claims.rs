//! Parking never costs a claim, whatever an operator makes of it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use super::*;

const DATA: &str = "data-db-0";

struct Operated {
    scene: Scene,
    kind: String,
}

/// Stops the operators, also when the test fails.
struct Shutdown<'a>(&'a AtomicBool);

impl Drop for Shutdown<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Operated {
    /// A registered resource `db`, whose replicas Drover sets to zero.
    fn new(stem: &str) -> Self {
        let scene = Scene::new(stem);
        let kind = scene.kind("Store");
        for place in [&scene.src, &scene.dst] {
            scene.define(place, &kind, json!({}));
        }
        let (group, switch) =
            (format!("{}.test", scene.name), json!({"path": "spec.replicas", "type": "int"}));
        let resource = json!({"group": group, "version": "v1", "kind": "Store", "suspendOptions": switch});
        scene.discard_later(&DST.cluster(), "ApplicationRegistration", &scene.name);
        scene.create_outside(
            &SRC.cluster(),
            "ApplicationRegistration",
            &scene.name,
            json!({"resources": [resource]}),
        );
        scene.claim_with(DATA, &[("file", b"precious")]);
        scene.src.create(&kind, "db", json!({"spec": {"replicas": 1}}));
        Self { scene, kind }
    }

    /// Runs an operator on each cluster meanwhile. It keeps `whenScaled: Delete` on its StatefulSet.
    fn play(&self, deletes_claims_itself: bool, test: impl FnOnce(&Scene)) {
        let (is_over, kind) = (AtomicBool::new(false), &self.kind);
        thread::scope(|scope| {
            let _shutdown = Shutdown(&is_over);
            for place in [&self.scene.src, &self.scene.dst] {
                let is_over = &is_over;
                scope.spawn(move || {
                    while !is_over.load(Relaxed) {
                        if let Some(store) = place.find(kind, "db") {
                            reconcile(place, &store, deletes_claims_itself && place.side.context == "src");
                        }
                        thread::sleep(Duration::from_millis(200));
                    }
                });
            }
            let _daemon = Daemon::start(&self.scene, &[]);
            await_log(&self.scene.src, DATA, "start");
            test(&self.scene);
        });
    }
}

fn reconcile(place: &Place, store: &Value, deletes_claims_itself: bool) {
    let replicas = &store["spec"]["replicas"];
    let wanted = json!({"spec": {"replicas": replicas, "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}});
    if place.has("StatefulSet", "db") {
        place.patch("StatefulSet", "db", wanted);
    } else {
        // Slow to stop, as a database is, so that the policy is put back in time.
        let mut set = workload(1, merged(writer("db", "", "sleep 2"), json!({"spec": {"volumes": null}})));
        set["spec"]["volumeClaimTemplates"] = json!([merged(claim(), json!({"metadata": {"name": "data"}}))]);
        place.create("StatefulSet", "db", controlled_by(merged(set, wanted), store));
    }
    if deletes_claims_itself && replicas == 0 {
        place.discard(CLAIM, DATA);
    }
}

fn volume_of(scene: &Scene, claim: &str) -> Value {
    SRC.cluster().get("PersistentVolume", text(&scene.src.get(CLAIM, claim)["spec"]["volumeName"]))
}

#[track_caller]
fn assert_released(scene: &Scene, claim: &str) {
    let volume = volume_of(scene, claim);
    assert_eq!(volume["spec"]["persistentVolumeReclaimPolicy"], "Delete");
    assert!(!volume["metadata"].to_string().contains("\"drover.io/"), "{volume:#}");
    assert!(scene.src.get(CLAIM, claim)["metadata"]["ownerReferences"].is_null());
}

#[test]
fn an_operator_that_acts_on_a_stop_only_after_the_start_costs_no_volume() {
    Operated::new("late").play(false, |scene| {
        let run = scene.start(json!({"briefStop": true}));
        await_log(&scene.src, DATA, "start stop start");
        thread::sleep(Duration::from_secs(3));
        scene.src.discard(CLAIM, DATA);
        run.end();
        assert_eq!(volume_of(scene, DATA)["spec"]["persistentVolumeReclaimPolicy"], "Retain");
        until("its event", || run.place.events(&run.name).contains("its volume is kept"));
    });
}

#[test]
fn a_policy_that_an_operator_puts_back_deletes_nothing() {
    Operated::new("scaled").play(false, |scene| {
        let original = scene.src.get(CLAIM, DATA);
        scene.migrate(json!({"briefStop": true})).succeeded();
        await_log(&scene.src, DATA, "start stop start");
        assert_released(scene, DATA);

        scene.migrate(cutover(json!({}))).succeeded();
        await_log(&scene.dst, DATA, "start stop start stop start");
        let kept = scene.src.get(CLAIM, DATA);
        assert!(uid(&kept) == uid(&original) && kept["metadata"]["deletionTimestamp"].is_null());
        assert_eq!(
            volume_of(scene, DATA)["spec"]["persistentVolumeReclaimPolicy"],
            "Retain",
            "while it is parked"
        );
        let copy = scene.dst.get(CLAIM, DATA);
        assert!(copy["metadata"]["ownerReferences"].is_null());
        let volume = DST.cluster().get("PersistentVolume", text(&copy["spec"]["volumeName"]));
        assert_eq!(volume["spec"]["persistentVolumeReclaimPolicy"], "Delete");

        scene.deactivate().unwrap();
        assert_eq!(uid(&scene.dst.get(CLAIM, DATA)), uid(&copy));
        drover(&format!("activate -n {} --force", scene.name)).unwrap();
        assert_released(scene, DATA);
    });
}

#[test]
fn a_source_comes_back_however_late_the_garbage_collector_is() {
    Operated::new("collector").play(false, |scene| {
        // The collector names no field manager.
        let owners = |claim| format!("size({claim}.metadata.?ownerReferences.orValue([]))");
        let (new, old) = (owners("object"), owners("oldObject"));
        let allowed = format!("oldObject == null || has(request.options.fieldManager) || {new} >= {old}");
        scene.forbid(&scene.src, "persistentvolumeclaims", &allowed, "'not yet'");
        scene.migrate(json!({"briefStop": true})).succeeded();
        await_log(&scene.src, DATA, "start stop start");
        assert_released(scene, DATA);
        assert!(
            scene.src.get("StatefulSet", "db")["metadata"]["annotations"]["drover.io/prompted"].is_null()
        );
    });
}

#[test]
fn a_claim_that_an_operator_deletes_comes_back_with_its_data() {
    Operated::new("deleted").play(true, |scene| {
        let volume = volume_of(scene, DATA);
        scene.migrate(cutover(json!({}))).failed(&["has been started again", "data-db-0 was deleted"]);
        assert_eq!(uid(&volume_of(scene, DATA)), uid(&volume));
        await_log(&scene.src, DATA, "start stop start");
        assert_eq!(fs::read(scene.src.volume(DATA).join("file")).unwrap(), b"precious");
    });
}

#[test]
fn a_claim_that_cannot_be_made_safe_blocks_the_stop() {
    Operated::new("unsafe").play(false, |scene| {
        scene.forbid(
            &scene.src,
            "persistentvolumeclaims",
            "!has(object.metadata.ownerReferences)",
            "'no owners'",
        );
        let owned = owned_by(claim(), &scene.src.get("ServiceAccount", "default"));
        until("the policy", || {
            scene.src.discard(CLAIM, "probe");
            scene
                .src
                .try_create(CLAIM, "probe", owned.clone())
                .is_err_and(|(_, why)| why.contains("no owners"))
        });
        scene.migrate(cutover(json!({}))).failed(&[
            "the source was not touched",
            "cannot be made safe",
            "no owners",
        ]);
        let refusal = drover(&format!("deactivate -n {} --all", scene.name)).unwrap_err();
        assert_mentions(&refusal, &["data-db-0", "cannot be made safe"]);
        await_log(&scene.src, DATA, "start");
    });
}

#[test]
fn with_no_operator_the_policy_is_given_back_once_the_cutover_has_ended() {
    let scene = database("given", ":");
    scene.migrate(cutover(json!({}))).succeeded();
    assert_released(&scene, "data");
}
