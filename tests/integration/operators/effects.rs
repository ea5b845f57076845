//! A parked copy does nothing to the world.

use super::*;

const DNS: &str = "external-dns.alpha.kubernetes.io/controller";

#[test]
fn what_would_act_at_once_is_skipped_held_or_parked_until_activation_and_the_rest_is_named() {
    let scene = Scene::new("effects");
    let (binding, secret) =
        ("elbv2.k8s.aws/v1beta1/TargetGroupBinding", "external-secrets.io/v1/ExternalSecret");
    let (run, schedule) = ("tekton.dev/v1/PipelineRun", "velero.io/v1/Schedule");
    let (bucket, widget) = ("s3.aws.m.upbound.io/v1beta1/Bucket", scene.kind("Widget"));
    for kind in [binding, secret, run, schedule, bucket, &widget] {
        scene.define(&scene.src, kind, json!({}));
    }
    let spec = |spec: Value| json!({"spec": spec});
    scene.src.create(binding, "own", spec(json!({"targetGroupARN": "production"})));
    scene.src.create(binding, "generated", labelled(json!({}), "ingress.k8s.aws/stack-name", "web"));
    scene.src.create(
        secret,
        "password",
        spec(json!({"dataFrom": [{"sourceRef": {"generatorRef": {"kind": "Password"}}}]})),
    );
    scene.src.create(run, "release-7", json!({}));
    scene.src.create(schedule, "nightly", spec(json!({"schedule": "@daily"})));
    scene.src.create(
        bucket,
        "photos",
        annotated(spec(json!({"forProvider": {}})), "crossplane.io/external-name", "photos-1"),
    );
    scene.src.create(&widget, "one", json!({}));
    scene.src.create("Ingress", "web", spec(json!({"rules": [{"host": "shop.example.com"}]})));
    scene.src.create(
        "Service",
        "named",
        annotated(service("web"), "external-dns.alpha.kubernetes.io/hostname", "shop.example.com"),
    );
    scene.src.create("Service", "plain", service("web"));
    let switches = |place: &Place| {
        let dns = |kind, name| annotation(&place.get(kind, name), DNS).to_owned();
        let paused = annotation(&place.get(bucket, "photos"), "crossplane.io/paused").to_owned();
        json!([
            place.get(schedule, "nightly")["spec"]["paused"],
            paused,
            dns("Ingress", "web"),
            dns("Service", "named"),
            dns("Service", "plain")
        ])
    };
    let (live, parked) = (json!([null, "", "", "", ""]), json!([true, "true", "none", "none", ""]));

    let planned = plan(&scene, "");
    planned.finds("Warning", "Live", &["Widget.", "will be live"]);
    assert_eq!(
        items(&planned.report["findings"]).iter().filter(|finding| finding["check"] == "Live").count(),
        1
    );
    let ended = scene.migrate(json!({})).succeeded().says("TargetGroupBinding/own", &["deregister"]);
    assert_eq!(ended.with_status("Skipped"), ["PipelineRun/release-7", "TargetGroupBinding/generated"]);
    assert_eq!([scene.dst.list(binding), scene.dst.list(secret)].concat(), [Value::Null; 0]);
    assert_eq!(switches(&scene.dst), parked);
    let again = scene.migrate(json!({})).succeeded();
    assert_eq!(again.count("numOfUnchangedResources"), again.count("totalNumberOfResources"));

    drover(&format!("migrate {} --local --to dst --cutover", scene.name)).unwrap();
    assert_eq!(
        [switches(&scene.src), switches(&scene.dst)],
        [json!([true, "true", "", "", ""]), live.clone()]
    );
    assert_eq!(scene.dst.names(binding), ["own"]);
    assert_eq!(scene.dst.get(secret, "password")["spec"]["target"]["immutable"], true);
    assert_eq!(annotation(&scene.dst.get(bucket, "photos"), "crossplane.io/external-name"), "photos-1");
    scene.deactivate().unwrap();
    assert_eq!(switches(&scene.dst), parked);
    scene.activate().unwrap();
    assert_eq!(switches(&scene.dst), live);
}

#[test]
fn a_later_run_does_not_take_a_running_copys_dns_name_away() {
    let scene = Scene::new("dns");
    scene.src.create("Deployment", "web", workload(1, idle_pod("web")));
    scene.src.create("Ingress", "web", json!({"spec": {"rules": [{"host": "shop.example.com"}]}}));
    scene.migrate(json!({})).succeeded();
    scene.activate().unwrap();
    scene.src.patch("Ingress", "web", json!({"spec": {"rules": [{"host": "new.example.com"}]}}));
    scene.migrate(json!({})).failed_only(&["Deployment/web"]);
    let copy = scene.dst.get("Ingress", "web");
    assert_eq!((annotation(&copy, DNS), text(&copy["spec"]["rules"][0]["host"])), ("", "new.example.com"));
}
