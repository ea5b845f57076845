//! Between clusters of different versions. `tests/versions` starts those.

use crate::lab::*;

/// It uses whatever the oldest cluster that it is installed on has.
const CHART: &str = r#"
apiVersion: {{ if .Capabilities.APIVersions.Has "policy/v1beta1" }}policy/v1beta1{{ else }}policy/v1{{ end }}
kind: PodDisruptionBudget
metadata: {name: db}
spec: {maxUnavailable: {{ .Values.unavailable }}, selector: {matchLabels: {app: db}}}
{{- if .Capabilities.APIVersions.Has "policy/v1beta1/PodSecurityPolicy" }}
---
apiVersion: policy/v1beta1
kind: PodSecurityPolicy
metadata: {name: {{ .Release.Namespace }}}
spec: {runAsUser: {rule: RunAsAny}, seLinux: {rule: RunAsAny}, fsGroup: {rule: RunAsAny}, supplementalGroups: {rule: RunAsAny}}
{{- end }}
"#;

fn minor(place: &Place) -> u32 {
    let version: Value =
        serde_json::from_str(&place.kubectl(&["get", "--raw", "/version"]).unwrap()).unwrap();
    text(&version["minor"]).trim_end_matches('+').parse().unwrap()
}

fn tokens(place: &Place) -> Vec<Value> {
    let is_one = |secret: &Value| secret["type"] == "kubernetes.io/service-account-token";
    place.list("Secret").into_iter().filter(is_one).collect()
}

#[test]
#[ignore = "tests/versions runs it"]
fn an_application_is_cut_over_and_back_with_its_data_and_its_release() {
    let (scene, chart) = (Scene::new("versions"), Chart::new("helm3", CHART));
    let (from, to) = (minor(&scene.src), minor(&scene.dst));
    assert_ne!(from, to);
    let template = merged(claim(), json!({"metadata": {"name": "data"}}));
    let pod = merged(writer("db", "", ":"), json!({"spec": {"volumes": null, "serviceAccountName": "db"}}));
    scene.src.create("ServiceAccount", "db", json!({}));
    let token = json!({"type": "kubernetes.io/service-account-token"});
    scene.src.create("Secret", "db-token-ci", annotated(token, "kubernetes.io/service-account.name", "db"));
    scene.src.create(
        "StatefulSet",
        "db",
        merged(workload(1, pod), json!({"spec": {"volumeClaimTemplates": [template]}})),
    );
    scene.src.create("Service", "db", service("db"));
    scene.src.create(
        "Job",
        "later",
        merged(job(crate::lab::pod("later")), json!({"spec": {"suspend": true}})),
    );
    let timer = json!({"spec": {"schedule": "0 0 29 2 *", "jobTemplate": job(crate::lab::pod("backup"))}});
    let timers = if from < 25 { "batch/v1beta1/CronJob" } else { "CronJob" };
    scene.src.submit("apply --server-side", &manifest(timers, "backup", timer.clone())).unwrap();
    chart.helm(&scene.src, "install shop . --set unavailable=1");
    await_log(&scene.src, "data-db-0", "start");
    // Its cluster makes one for each account.
    until("the tokens", || tokens(&scene.src).len() == if from == 24 { 3 } else { 1 });

    if from < 25 {
        plan(&scene, "--cutover").finds(
            "Warning",
            "Api",
            &["/backup", "batch/v1beta1", "make its manifest batch/v1"],
        );
    }
    scene.migrate(json!({"includeOptionalResourceTypes": ["Job"]})).succeeded();
    let again = scene.migrate(json!({"includeOptionalResourceTypes": ["Job"]})).succeeded();
    assert_eq!(
        again.count("numOfUnchangedResources"),
        again.count("totalNumberOfResources"),
        "{:#}",
        again.0
    );
    scene.migrate(json!({"cutover": true, "includeOptionalResourceTypes": ["Job"]})).succeeded();
    await_log(&scene.dst, "data-db-0", "start stop start");
    let issued = scene.dst.wait("Secret", "db-token-ci", |token| token["data"]["token"].is_string());
    assert_ne!(issued["data"]["token"], scene.src.get("Secret", "db-token-ci")["data"]["token"]);
    assert_eq!(
        (tokens(&scene.dst).len(), &scene.dst.get("ServiceAccount", "db")["secrets"]),
        (1, &Value::Null)
    );

    scene
        .dst
        .submit(
            "apply --server-side",
            &manifest("CronJob", "backup", merged(timer, json!({"spec": {"schedule": "0 1 29 2 *"}}))),
        )
        .unwrap();
    chart.helm(&scene.dst, "upgrade shop . --set unavailable=2");
    chart.helm(&scene.dst, "rollback shop 1");
    assert_eq!(scene.dst.get("PodDisruptionBudget", "db")["spec"]["maxUnavailable"], 1);

    let back = format!(
        "migrate {} --local --context dst --to src --mover-image drover:0.1.0 --cutover --jobs",
        scene.name
    );
    drover(&back).unwrap();
    await_log(&scene.src, "data-db-0", "start stop start stop start");
    assert_eq!(scene.src.get("CronJob", "backup")["spec"]["schedule"], "0 1 29 2 *");
}

#[test]
#[ignore = "tests/versions runs it"]
fn a_field_that_the_older_side_lacks_is_named_before_anything_stops() {
    let scene = Scene::new("newer");
    scene.open(&scene.dst);
    let [older, newer] = if minor(&scene.src) < minor(&scene.dst) {
        [&scene.src, &scene.dst]
    } else {
        [&scene.dst, &scene.src]
    };
    // The first has been on by default since 1.31, and the second since 1.34. Before, they are dropped or unknown.
    newer.create(
        "Service",
        "near",
        merged(service("web"), json!({"spec": {"trafficDistribution": "PreferClose"}})),
    );
    newer.create(
        "Deployment",
        "web",
        workload(1, merged(pod("web"), json!({"spec": {"resources": {"limits": {"cpu": "1"}}}}))),
    );
    let pods = newer.running("web", 1);

    let command = |verb: &str| {
        let (from, to) = (newer.side.context, older.side.context);
        drover(&format!("{verb} {} --local --context {from} --to {to} --cutover", scene.name)).unwrap_err()
    };
    assert_mentions(&command("plan"), &["spec.template.spec.resources"]);
    assert_eq!(command("plan").contains("spec.trafficDistribution"), minor(older) < 31);
    assert_mentions(&command("migrate"), &["block"]);
    assert_eq!(newer.running("web", 1), pods);
}
