//! The day after: Helm and kubectl do to the copy what they would do to the original.

use super::*;

const CHART: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: {{ .Release.Namespace }}}
data:
  colour: {{ .Values.colour }}
  peer: db.{{ .Release.Namespace }}.svc
  {{- if .Values.debug }}
  debug: "on"
  {{- end }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], storageClassName: {{ .Values.class }}, resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: main
          image: lab.local/busybox:1
          command: [sh, -c, "trap exit TERM; sleep 9999 & wait"]
          env: [{name: COLOUR, value: {{ .Values.colour }}}{{ if .Values.debug }}, {name: DEBUG, value: "on"}{{ end }}]
"#;

const INSTALL: &str = "install shop . --set colour=red,debug=true,replicas=1,class=standard";

fn state(place: &Place) -> [Value; 2] {
    [place.get("ConfigMap", "settings")["data"].clone(), place.get("Deployment", "web")["spec"].clone()]
}

fn without_nulls(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    fields
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key, without_nulls(value)))
        .collect()
}

#[test]
fn helm_3_and_4_upgrade_roll_back_and_uninstall_a_release_that_was_cut_over() {
    for program in ["helm", "helm3"] {
        let (scene, chart) = (Scene::new(program), Chart::new(program, CHART));
        let twin = scene.sibling("twin");
        chart.helm(&scene.src, INSTALL);
        scene.src.volume("data");
        scene.migrate(cutover()).succeeded();
        chart.helm(&twin.src, INSTALL);

        let comparable = |place: &Place| json!(state(place)).to_string().replace(&place.namespace, "NS");
        for (command, has_debug) in
            [("upgrade shop . --set colour=blue,replicas=0,class=standard", false), ("rollback shop 1", true)]
        {
            [&twin.src, &scene.dst].into_iter().for_each(|place| drop(chart.helm(place, command)));
            assert_eq!(comparable(&scene.dst), comparable(&twin.src), "{program} {command}");
            assert_eq!(comparable(&scene.dst).contains("DEBUG"), has_debug);
        }
        chart.helm(&scene.dst, "uninstall shop");
        assert!(!scene.dst.has("ConfigMap", "settings") && !scene.dst.has("Deployment", "web"));
    }
}

#[test]
fn a_mapped_release_acts_on_its_new_namespace_and_class_and_other_mentions_are_named() {
    let (scene, chart) = (Scene::new("mapped"), Chart::new("helm", CHART));
    let new = DST.within(&scene.name.replace("mapped", "new"));
    scene.discard_later(&DST.cluster(), "Namespace", &new.namespace);
    chart.helm(&scene.src, &format!("{INSTALL},backend=db.{}", scene.name));
    scene.src.volume("data");
    scene.open(&scene.dst);
    let strangers = scene.dst.create("ConfigMap", "settings", data("somebody else's"));

    plan(&scene, &format!("--map-namespace {}={} --storage-class standard=late", scene.name, new.namespace))
        .finds("Warning", "Reference", &["ConfigMap", ".data.peer", &new.namespace])
        .finds("Warning", "Reference", &["sh.helm.release", ".values.backend"])
        .remarks("PersistentVolumeClaim data", &["\"late\" instead of \"standard\""]);
    let spec = json!({"namespaceMapping": {&scene.name: new.namespace}, "storageClassMapping": {"standard": "late"}});
    scene.migrate(spec.clone()).succeeded();
    let again = scene.migrate(spec).succeeded();
    assert_eq!(again.count("numOfUnchangedResources"), again.count("totalNumberOfResources"));
    drover(&format!("activate -n {} --context dst --skip-source", new.namespace)).unwrap();

    chart.helm(&new, "upgrade shop . --set colour=blue,replicas=0,class=late");
    assert_eq!(state(&new)[0], json!({"colour": "blue", "peer": format!("db.{}.svc", new.namespace)}));
    chart.helm(&new, "rollback shop 1");
    assert_eq!(state(&new)[0]["colour"], "red");
    chart.helm(&new, "uninstall shop");
    assert!(!new.has("ConfigMap", "settings"));
    assert_eq!(scene.dst.get("ConfigMap", "settings"), strangers);
}

#[test]
fn kubectl_applies_and_prunes_on_either_side_alike_and_an_unchanged_run_writes_nothing() {
    let scene = Scene::new("apply");
    let widget = scene.kind("Widget");
    scene.define(&scene.src, &widget, json!({}));
    let manifests = |name: &str, is_first: bool| {
        let extra = is_first.then_some("goes");
        let mut pod = idle_pod(name);
        pod["spec"]["containers"][0] =
            without_nulls(merged(pod["spec"]["containers"][0].take(), json!({"workingDir": extra})));
        let spec = json!({"spec": {"minReadySeconds": is_first.then_some(5), "template": pod}});
        let labels = json!({"metadata": {"labels": {"kept": "yes", "extra": extra}}});
        let all = [
            ("Deployment", merged(workload(if is_first { 2 } else { 3 }, idle_pod(name)), spec)),
            ("ConfigMap", json!({"data": {"changes": is_first.to_string(), "extra": extra}})),
            (&widget, json!({"spec": {"changes": is_first, "extra": extra}})),
        ];
        let all = all.map(|(kind, body)| manifest(kind, name, without_nulls(merged(body, labels.clone()))));
        json!({"apiVersion": "v1", "kind": "List", "items": all})
    };
    let tools = [
        ("client", "apply"),
        ("server", "apply --server-side"),
        ("pipeline", "apply --server-side --field-manager ci"),
    ];
    let objects = |place: &Place| {
        let kinds = ["Deployment", "ConfigMap", &widget];
        tools.iter().flat_map(|(name, _)| kinds.map(|kind| place.get(kind, name))).collect::<Vec<_>>()
    };
    for (name, tool) in tools {
        scene.src.submit(tool, &manifests(name, true)).unwrap();
    }
    scene.migrate(json!({})).succeeded();
    for (name, _) in tools {
        scene.dst.wait("Deployment", name, |web| {
            web["status"]["conditions"][1]["reason"] == "NewReplicaSetAvailable"
        });
    }
    let before = objects(&scene.dst);
    assert_eq!(scene.migrate(json!({})).succeeded().count("numOfUnchangedResources"), 10);
    assert_eq!(
        before.iter().map(version).collect::<Value>(),
        objects(&scene.dst).iter().map(version).collect::<Value>()
    );
    // It would start the standby.
    let refusal =
        scene.dst.submit("apply --server-side --dry-run=server", &manifests("server", true)).unwrap_err();
    assert_mentions(&refusal, &["conflict with \"drover\"", ".spec.replicas"]);

    // Drover goes on converging what it has given to others.
    scene
        .src
        .submit("apply --server-side", &manifest("ConfigMap", "server", json!({"data": {"extra": "new"}})))
        .unwrap();
    scene.migrate(json!({})).succeeded();
    assert_eq!(scene.dst.get("ConfigMap", "server")["data"], json!({"extra": "new"}));

    scene.activate().unwrap();
    for place in [&scene.src, &scene.dst] {
        tools.iter().for_each(|(name, tool)| drop(place.submit(tool, &manifests(name, false)).unwrap()));
    }
    for (original, copy) in objects(&scene.src).iter().zip(objects(&scene.dst)) {
        assert_eq!([&copy["spec"], &copy["data"]], [&original["spec"], &original["data"]]);
        assert_eq!(
            [&copy["metadata"]["labels"]["extra"], &copy["spec"]["minReadySeconds"]],
            [&Value::Null; 2]
        );
    }
}

#[test]
fn a_source_that_comes_back_is_its_managers_again() {
    let scene = Scene::new("lent");
    let web = |replicas| manifest("Deployment", "web", workload(replicas, idle_pod("web")));
    scene.src.submit("apply --server-side", &web(1)).unwrap();
    drover(&format!("deactivate -n {} --all", scene.name)).unwrap();
    drover(&format!("activate -n {} --skip-source", scene.name)).unwrap();
    scene.src.submit("apply --server-side", &web(2)).unwrap();
    assert_eq!(replicas(&scene.src, "web"), 2);
}

#[test]
fn an_authors_finalizer_arrives_and_follows_the_source_and_a_controllers_is_named() {
    let scene = Scene::new("guard");
    let guarded = |names: Value| json!({"metadata": {"finalizers": names}});
    scene.src.create("ConfigMap", "key", merged(data("1"), guarded(json!(["example.com/keep"]))));
    let both = guarded(json!(["example.com/keep", "example.com/clean-up"]));
    let both = merged(both, json!({"immutable": false})).to_string();
    scene
        .src
        .kubectl(&["patch", "configmap/key", "--type=merge", "--field-manager=operator", "-p", &both])
        .unwrap();

    scene
        .migrate(json!({}))
        .succeeded()
        .says("ConfigMap/key", &["example.com/clean-up is left for its controller"]);
    assert_eq!(scene.dst.get("ConfigMap", "key")["metadata"]["finalizers"], json!(["example.com/keep"]));
    scene.src.patch("ConfigMap", "key", guarded(Value::Null));
    scene.migrate(json!({})).succeeded();
    assert_eq!(scene.dst.get("ConfigMap", "key")["metadata"]["finalizers"], Value::Null);
}

#[test]
fn a_finished_job_that_a_manifest_has_arrives_finished_and_is_not_run_by_the_next_apply() {
    let scene = Scene::new("done");
    let running = |name: &str, script: &str| {
        let mut pod = pod(name);
        pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
        manifest("Job", name, with_spec(job(pod), json!({"backoffLimit": 0})))
    };
    let jobs = [
        running("seed", "true"),
        running("broken", "false"),
        running("slow", "until [ -e /go ]; do sleep 0.2; done"),
    ];
    jobs.iter().for_each(|job| drop(scene.src.submit("apply", job).unwrap()));
    let outcome = |place: &Place, name: &str| {
        let job = place.wait("Job", name, |job| {
            items(&job["status"]["conditions"]).len() == 2 && job["spec"]["suspend"] == false
        });
        job["status"]["conditions"][1]["type"].clone()
    };
    assert_eq!(["seed", "broken"].map(|name| outcome(&scene.src, name)), ["Complete", "Failed"]);
    scene.migrate(json!({})).succeeded();
    assert_eq!(scene.dst.names("Job"), ["broken", "seed"]);
    let with_jobs = || json!({"includeOptionalResourceTypes": ["Job"]});
    scene.migrate(with_jobs()).succeeded();
    assert_eq!(scene.migrate(with_jobs()).succeeded().count("numOfUnchangedResources"), 3);

    let _ = scene.src.kubectl(&["exec", &scene.src.running("slow", 1)[0], "--", "touch", "/go"]);
    scene.migrate(merged(cutover(), with_jobs())).succeeded();
    jobs.iter().for_each(|job| drop(scene.dst.submit("apply", job).unwrap()));
    assert_eq!(
        ["seed", "broken", "slow"].map(|name| outcome(&scene.dst, name)),
        ["Complete", "Failed", "Complete"]
    );
    assert!(!scene.dst.list("Event").iter().any(|event| event["reason"] == "SuccessfulCreate"));
}

#[test]
fn a_guarded_bare_pod_stops_and_comes_back_and_one_that_is_deleted_stays_so() {
    let scene = Scene::new("guarded");
    let guard = json!(["example.com/keep"]);
    scene.src.create("Pod", "bare", merged(server(pod("bare")), json!({"metadata": {"finalizers": guard}})));
    scene.src.running("bare", 1);
    scene.migrate(cutover()).succeeded();
    until("the source's to go", || !scene.src.has("Pod", "bare"));
    scene.deactivate().unwrap();
    until("the copy to go", || !scene.dst.has("Pod", "bare"));
    scene.activate().unwrap();
    assert_eq!(scene.dst.get("Pod", "bare")["metadata"]["finalizers"], guard);

    scene.dst.patch("Pod", "bare", json!({"metadata": {"finalizers": null}}));
    scene.dst.delete("Pod", "bare");
    assert_mentions(&scene.activate().unwrap(), &["has been deleted since it was started"]);
    assert!(!scene.dst.has("Pod", "bare"));
}
