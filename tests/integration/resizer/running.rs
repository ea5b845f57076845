//! The ways to run it: as a sidecar, in the daemon, and on older clusters.

use std::process::Command;

use super::*;

#[test]
fn the_example_swaps_a_sidecar_and_its_rights_are_enough() {
    let scene = Scene::new("sidecar");
    let storage = Storage::new(&scene);
    let kubectl = |arguments: &[&str]| {
        output(Command::new("kubectl").args(["-n", &scene.name]).args(arguments)).unwrap()
    };
    let example = |file: &str| {
        std::fs::read_to_string(format!("{}/deploy/resizer/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    };
    let rights = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &rights,
        example("rbac.yaml").replace("namespace: kube-system", &format!("namespace: {}", scene.name)),
    )
    .unwrap();
    kubectl(&["apply", "--filename", rights.path().to_str().unwrap()]);
    scene.src.create("ServiceAccount", "csi-controller", json!({}));
    let spec = json!({
        "serviceAccountName": "csi-controller",
        "containers": [{"name": "csi-resizer", "image": "lab.local/busybox:1"}],
        "volumes": [{"name": "socket-dir", "hostPath": {"path": storage.driver.home()}}],
    });
    scene.src.create(
        "Deployment",
        "csi-controller",
        workload(0, merged(pod("driver"), json!({"spec": spec}))),
    );
    kubectl(&["patch", "deployment/csi-controller", "--patch", &example("sidecar.yaml")]);
    kubectl(&["scale", "deployment/csi-controller", "--replicas=1"]);

    scene.src.create("Secret", "keys", json!({"stringData": {"key": "hunter2"}}));
    let secret =
        json!({"spec": {"csi": {"controllerExpandSecretRef": {"namespace": scene.name, "name": "keys"}}}});
    let disk = storage.disk_with("data", "a", secret, json!({}));
    disk.ask("b").settles_on("b");
    disk.script(&[Answer::Refuse(Code::FailedPrecondition), Answer::Ok]).request("2Gi").grows_to("2Gi");
    disk.await_event(&["VolumeResizeSuccessful"]);
    assert!(scene.src.has("Lease", &format!("external-resizer-{}-csi-test", scene.name)));
    let pod = scene.src.list("Pod").remove(0);
    let probe = &pod["spec"]["containers"][0]["livenessProbe"]["httpGet"];
    let url = format!("http://{}:{}{}", text(&pod["status"]["podIP"]), probe["port"], text(&probe["path"]));
    assert_eq!(SRC.on_node(&format!("curl --silent --noproxy '*' {url}")), "ok\n");
    assert!(!kubectl(&["logs", "deployment/csi-controller"]).contains("forbidden"));
}

#[test]
fn it_waits_for_the_stock_sidecars_lease_for_as_long_as_that_was_promised() {
    let scene = Scene::new("lease");
    let storage = Storage::new(&scene);
    let (disk, lease) = (storage.disk("data", "a"), format!("external-resizer-{}-csi-test", scene.name));
    scene.src.create(
        "Lease",
        &lease,
        json!({"spec": {"holderIdentity": "stock", "leaseDurationSeconds": 4}}),
    );
    let start = std::time::Instant::now();
    let mut resizer = storage.resizer(&format!(
        "-leader-election --leader-election-namespace {} --leader-election-lease-duration=2s \
         --leader-election-renew-deadline=1900ms --leader-election-retry-period=200ms",
        scene.name
    ));
    disk.ask("b").settles_on("b");
    assert!((disk.calls()[0].at - start).as_secs() >= 4);
    assert!(resizer.terminate().success());
    assert!(scene.src.get("Lease", &lease)["spec"]["holderIdentity"].is_null());
    assert_mentions(&scene.src.events("data"), &["VolumeModifySuccessful"]);
}

#[test]
fn the_daemon_resizes_too_and_outlives_its_driver_and_a_panic() {
    let scene = Scene::new("embedded");
    let storage = Storage::new(&scene);
    let (disk, socket) = (storage.disk("data", "a"), format!("unix://{}", storage.driver.socket().display()));
    storage.driver.stop();
    let settings = [
        ("DROVER_RESIZER__CSI_ADDRESS", &*socket),
        ("DROVER_RESIZER__LEASE_NAMESPACE", &scene.name),
        ("FAULT_PANICS", "claim:data:1"),
    ];
    let daemon = Daemon::start(&scene, &settings);
    scene.migrate(json!({"excludeResourceTypes": ["PersistentVolumeClaim"]})).succeeded();
    storage.driver.start();
    disk.ask("b").settles_on("b");
    assert_mentions(&daemon.log(), &["actor panicked"]);
}

#[test]
fn a_driver_with_nothing_to_resize_stops_a_sidecar_but_not_the_daemon() {
    let scene = Scene::new("useless");
    let storage = Storage::on(&scene, &scene.src, &[COUNTS_WRITERS]);
    let socket = storage.driver.socket().display().to_string();
    let refusal = drover(&format!("resizer --csi-address {socket}")).unwrap_err();
    assert_mentions(&refusal, &[storage.driver.name(), "can neither modify nor expand"]);
    let daemon = Daemon::start(&scene, &[("DROVER_RESIZER__CSI_ADDRESS", &socket)]);
    until("it to say so", || daemon.log().contains("the resizer is off"));
    scene.migrate(json!({})).succeeded();
}

#[test]
fn classes_are_read_as_v1beta1_where_that_is_all_there_is() {
    let scene = Scene::new("beta");
    let storage = Storage::new(&scene);
    let is_v1 = |url: &str| url == "/apis/storage.k8s.io/v1" || url.starts_with("/apis/storage.k8s.io/v1/");
    let proxy = Proxy::to(&SRC, move |seen| match seen.url.as_str() {
        "/apis" => Fault::OldDiscovery,
        url if is_v1(url) => Fault::Refuse(404),
        _ => Fault::None,
    });
    let (disk, file) = (storage.disk("data", "a"), proxy.kubeconfig_file());
    let _resizer = storage.resizer(&format!("--kubeconfig={}", file.path().display()));
    disk.ask("late").reaches("Pending", "");
    storage.define("late", storage.driver.name());
    disk.settles_on("late");
    assert!(!proxy.seen(|seen| seen.url.contains("v1beta1/volumeattributesclasses")).is_empty());
}
