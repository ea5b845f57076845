//! Parking is exactly reversible.

use crate::lab::*;

const REPLICAS: &str = "stork.libopenstorage.org/migrationReplicas";

#[test]
fn every_built_in_workload_is_parked_and_started_exactly() {
    let scene = Scene::new("park");
    let cron = |suspend| json!({"spec": {"schedule": "0 0 1 1 *", "suspend": suspend, "jobTemplate": job(idle_pod("cron"))}});
    let policy = json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}});
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let workloads = [
        ("Deployment", "web", workload(3, idle_pod("web"))),
        ("Deployment", "stopped", workload(0, idle_pod("stopped"))),
        ("StatefulSet", "db", merged(workload(2, idle_pod("db")), policy)),
        ("ReplicaSet", "set", workload(2, idle_pod("set"))),
        ("DaemonSet", "agent", merged(workload(0, idle_pod("agent")), json!({"spec": {"replicas": null}}))),
        ("CronJob", "nightly", cron(false)),
        ("CronJob", "suspended", cron(true)),
        (
            "HorizontalPodAutoscaler",
            "web",
            json!({"spec": {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 5}}),
        ),
    ];
    workloads.iter().for_each(|(kind, name, body)| drop(scene.src.create(kind, name, body.clone())));
    scene.src.create("Job", "once", job(idle_pod("once")));
    scene.src.create("Pod", "bare", pod("bare"));
    scene.src.running("bare", 1);
    let assert_parked = || {
        scene.dst.wait("DaemonSet", "agent", |set| {
            set["status"]["observedGeneration"] == set["metadata"]["generation"]
        });
        until("no pods", || scene.dst.list("Pod").is_empty());
        assert_eq!(
            [
                &scene.dst.get("CronJob", "nightly")["spec"]["suspend"],
                &scene.dst.get("Job", "once")["spec"]["suspend"]
            ],
            [true; 2]
        );
    };
    let assert_started = || {
        for (kind, name, _) in &workloads {
            assert_eq!(scene.dst.get(kind, name)["spec"], scene.src.get(kind, name)["spec"], "{kind} {name}");
        }
        assert_eq!(scene.dst.get("Job", "once")["spec"]["suspend"], false);
        scene.dst.running("bare", 1);
    };

    scene.migrate(json!({"includeOptionalResourceTypes": ["job"]})).succeeded();
    assert_parked();
    let web = scene.dst.get("Deployment", "web");
    assert_eq!(
        [annotation(&web, REPLICAS), text(&web["metadata"]["labels"]["stork.libopenstorage.org/migrated"])],
        ["3", "true"]
    );
    assert_mentions(&scene.activate().unwrap(), &["Started Pod", "nightly may at once fire"]);
    assert_started();
    assert_mentions(&scene.activate().unwrap(), &["Nothing"]);
    scene.deactivate().unwrap();
    scene.deactivate().unwrap();
    assert_parked();
    scene.activate().unwrap();
    assert_started();
}

#[test]
fn a_parked_source_passes_its_saved_count_on() {
    let scene = Scene::new("chain");
    scene.src.create("Deployment", "web", workload(4, idle_pod("web")));
    scene.src.create("Pod", "bare", idle_pod("bare"));
    assert_mentions(&drover(&format!("deactivate -n {}", scene.name)).unwrap(), &["Nothing"]);
    drover(&format!("deactivate --all -n {}", scene.name)).unwrap();
    scene.migrate(json!({})).succeeded();
    scene.activate().unwrap();
    assert_eq!(scene.dst.get("Deployment", "web")["spec"]["replicas"], 4);
    assert!(scene.dst.has("Pod", "bare"));
}

#[test]
fn what_stork_parked_is_started() {
    let scene = Scene::new("storks");
    scene.open(&scene.dst);
    let migrated = |body| annotated(body, "stork.libopenstorage.org/migrated", "true");
    scene.dst.create("Deployment", "web", annotated(migrated(workload(0, idle_pod("web"))), REPLICAS, "2"));
    scene.dst.create("Deployment", "resident", workload(0, idle_pod("resident")));
    let cron =
        json!({"spec": {"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": job(idle_pod("cron"))}});
    scene.dst.create("CronJob", "nightly", migrated(cron));
    let kind = "rabbitmq.com/v1beta1/RabbitmqCluster";
    scene.define(&scene.dst, kind, json!({}));
    let stopped = migrated(json!({"spec": {"replicas": 0}}));
    scene.dst.create(
        kind,
        "older",
        annotated(stopped.clone(), "stork.libopenstorage.org/migrationCRDActivate", "3"),
    );
    scene.dst.create(kind, "newer", annotated(stopped, "stork.libopenstorage.org/spec.replicas", "5,"));

    scene.activate().unwrap();
    let replicas = [("Deployment", "web"), ("Deployment", "resident"), (kind, "older"), (kind, "newer")];
    assert_eq!(
        replicas.map(|(kind, name)| scene.dst.get(kind, name)["spec"]["replicas"].clone()),
        [2, 0, 3, 5]
    );
    assert_eq!(scene.dst.get("CronJob", "nightly")["spec"]["suspend"], false);
}

#[test]
fn deployment_configs_and_event_driven_scalers_are_parked() {
    let scene = Scene::new("others");
    let (config, scaler) = ("apps.openshift.io/v1/DeploymentConfig", "keda.sh/v1alpha1/ScaledObject");
    [config, scaler].iter().for_each(|kind| drop(scene.define(&scene.src, kind, json!({}))));
    scene.src.create(config, "web", json!({"spec": {"replicas": 2}}));
    scene.src.create(scaler, "web", json!({"spec": {"minReplicaCount": 1}}));
    let state = || {
        let pause =
            annotation(&scene.dst.get(scaler, "web"), "autoscaling.keda.sh/paused-replicas").to_owned();
        format!("{} {pause}", scene.dst.get(config, "web")["spec"]["replicas"])
    };
    scene.migrate(json!({})).succeeded();
    assert_eq!(state(), "0 0");
    scene.activate().unwrap();
    assert_eq!(state(), "2 ");
}

#[test]
fn a_forged_holder_creates_nothing() {
    let scene = Scene::new("forged");
    scene.open(&scene.dst);
    let forge = |name: &str, label: &str, object: Value| {
        let holder = labelled(json!({"data": {"cr-runtime-object": object.to_string()}}), label, "true");
        scene.dst.create("ConfigMap", name, holder);
    };
    let grant = binding("ClusterRole", "cluster-admin", json!([account(&scene.name, "default")]));
    let identity = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "grant"}});
    forge("stash", "stash-cr", merged(grant.clone(), identity.clone()));
    forge("held", "drover.io/held-pod", merged(grant, identity));
    let identity =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": scene.name, "namespace": ADMIN}});
    forge("far", "drover.io/held-pod", merged(idle_pod("far"), identity));

    assert_mentions(
        &scene.activate().unwrap_err(),
        &["no ApplicationRegistration stashes", "another namespace", "3 of the objects"],
    );
    assert!(scene.dst.list("RoleBinding").is_empty() && scene.dst.list("Pod").is_empty());
    assert!(!DST.within(ADMIN).has("Pod", &scene.name));
}
