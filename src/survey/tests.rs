//! Surveys of clusters that are given as objects.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::facts::Source;
use super::readiness::Destination;
use super::sight::Observer;
use super::{Readiness, Survey, assess};
use crate::api::{FindingSeverity, Kind, MigrationSpec, Object, kind};
use crate::plan::supply::Supply;
use crate::plan::{Planner, Registry};

const POSTGRES: Kind = kind!("postgresql.cnpg.io", "v1", "Cluster", "clusters");
const LEDGER: Kind = kind!("example.com", "v1", "Ledger", "ledgers");
const APPLICATION: Kind = kind!("argoproj.io", "v1alpha1", "Application", "applications");
const ROUTE: Kind = kind!("gateway.networking.k8s.io", "v1", "HTTPRoute", "httproutes");

#[derive(Default)]
struct World(Vec<(Kind, Object)>);

impl World {
    /// `path` is `NAMESPACE/NAME`, which is also its UID.
    fn add(&mut self, kind: &Kind, path: &str, body: Value) -> &mut Self {
        let reference = path.split_once('/').map_or(kind.named(path), |(home, name)| kind.at(home, name));
        let mut object = Object::new(&reference, body);
        object.set("/metadata/uid", path);
        self.0.push((kind.clone(), object));
        self
    }

    /// The Service `main`, and its pod.
    fn serve(&mut self, namespace: &str, protocol: &str) -> &mut Self {
        let (labels, path) = (json!({"app": "main"}), format!("{namespace}/main"));
        self.add(&Kind::POD, &path, json!({"metadata": {"labels": labels}, "spec": {"containers": []}}));
        self.add(
            &Kind::SERVICE,
            &path,
            json!({"spec": {"selector": labels, "ports": [{"port": 1, "protocol": protocol}]}}),
        )
    }

    fn call(&mut self, from: &str, to: &str) -> &mut Self {
        self.add(&Kind::CONFIG_MAP, &format!("{from}/{to}"), json!({"data": {"host": format!("main.{to}")}}))
    }

    fn claim(&mut self, namespace: &str, class: &str, size: &str) -> &mut Self {
        let spec = json!({"storageClassName": class, "resources": {"requests": {"storage": size}}});
        self.add(&Kind::CLAIM, &format!("{namespace}/data"), json!({"spec": spec}))
    }

    fn operator(&mut self, namespace: &str, kind: &Kind) -> &mut Self {
        let rule = json!({"apiGroups": [kind.group], "resources": ["*"], "verbs": ["*"]});
        let subject = json!({"kind": "ServiceAccount", "namespace": namespace, "name": "default"});
        let binding = json!({"roleRef": {"kind": "ClusterRole", "name": namespace}, "subjects": [subject]});
        self.add(&Kind::CLUSTER_ROLE, namespace, json!({"rules": [rule]}))
            .add(&Kind::CLUSTER_ROLE_BINDING, namespace, binding)
            .add(&Kind::DEPLOYMENT, &format!("{namespace}/operator"), workload(Value::Null))
    }

    /// A resource, and the workload or pod that it owns.
    fn operated(&mut self, namespace: &str, kind: &Kind, child: &Kind) -> &mut Self {
        let path = format!("{namespace}/db");
        let owner =
            json!({"apiVersion": kind.api_version(), "kind": kind.name, "uid": path, "controller": true});
        let body = workload(json!({"ownerReferences": [owner]}));
        let pod = json!({"metadata": body["metadata"], "spec": {"containers": []}});
        self.add(kind, &path, json!({})).add(
            child,
            &format!("{path}-1"),
            if child.is(&Kind::POD) { pod } else { body },
        )
    }

    fn survey_for(&self, destination: Option<Destination>) -> Survey {
        let (spec, mut source) =
            (MigrationSpec { cutover: true, bridge: true, ..Default::default() }, Source::default());
        let Source { labels, surveyed, holdings, .. } = &mut source;
        surveyed.extend(self.0.iter().filter_map(|(_, object)| object.namespace().map(str::to_owned)));
        labels.extend(surveyed.iter().map(|name| (name.clone(), json!({"name": name}))));
        let planner =
            Planner { spec: spec.clone(), registry: Registry::new(Vec::new()).into(), ..Default::default() };
        let observer = Observer { planner, labels, surveyed, targets: None };
        for (kind, object) in &self.0 {
            let holdings = holdings.entry(object.namespace().unwrap_or_default().to_owned()).or_default();
            observer.sight(kind, object.clone()).into_iter().for_each(|fact| holdings.record(kind, fact));
        }
        assess(source, destination, &spec)
    }

    fn survey(&self) -> Survey {
        self.survey_for(None)
    }
}

fn workload(metadata: Value) -> Value {
    json!({"metadata": metadata, "spec": {"template": {"spec": {"containers": []}}}})
}

/// Such as `a b+c | d`.
fn order(survey: &Survey) -> String {
    let groups = survey.waves.iter().map(|wave| wave.groups.iter().map(|group| group.namespaces.join("+")));
    Vec::from_iter(groups.map(|groups| Vec::from_iter(groups).join(" "))).join(" | ")
}

fn spec_of<'a>(survey: &'a Survey, name: &str) -> &'a Value {
    &survey.groups().find(|(_, group)| group.name == name).unwrap().1.spec
}

fn links(survey: &Survey) -> Vec<String> {
    survey.dependencies.iter().map(|link| format!("{} > {}: {link}", link.from, link.to)).collect()
}

#[test]
fn mutual_callers_are_a_group_and_the_small_and_stateless_go_first() {
    let mut world = World::default();
    world.serve("a", "TCP").serve("b", "TCP").call("a", "b").call("b", "a").call("web", "big");
    world.serve("big", "TCP").claim("big", "", "9Gi").claim("small", "", "1Gi");
    assert_eq!(order(&world.survey()), "web a+b | small big");
}

#[test]
fn a_shared_service_is_bridged_though_it_calls_its_callers() {
    let mut world = World::default();
    for name in ["a", "b", "c", "d"] {
        world.serve(name, "TCP").call(name, "hub").call("hub", name);
    }
    assert_eq!(order(&world.serve("hub", "TCP").survey()), "a b c d hub");
}

#[test]
fn what_no_bridge_carries_moves_with_its_callers_or_before_them() {
    let mut world = World::default();
    world.serve("stats", "UDP").call("web", "stats").call("job", "alias").call("job", "idle");
    world.add(&Kind::SERVICE, "alias/main", json!({"spec": {"externalName": "db.example.com"}}));
    let survey = world.add(&Kind::SERVICE, "idle/main", json!({"spec": {"selector": {"a": "b"}}})).survey();
    assert_eq!(order(&survey), "alias idle stats+web | job");
    assert_eq!(spec_of(&survey, "stats"), &json!({"bridgeOptions": {"exclude": ["stats/main"]}}));
    assert_eq!(spec_of(&survey, "job"), &json!({"bridgeOptions": {"exclude": ["idle/main"]}}));
}

#[test]
fn a_secret_shows_its_key_and_the_service_and_nothing_of_its_value() {
    let url = BASE64_STANDARD.encode("postgres://me:hunter2.db.svc@main.db:5432/hunter3.db");
    let survey = World::default()
        .serve("db", "TCP")
        .add(&Kind::SECRET, "shop/login", json!({"data": {"url": url}}))
        .survey();
    assert_eq!(links(&survey), ["shop > db: Call: Secret shop/login, key url names Service main"]);
    assert!(!json!(survey).to_string().contains("hunter"));
}

#[test]
fn policies_routes_and_webhooks_link_only_what_they_single_out() {
    let peers = json!([{"namespaceSelector": {}}, {"namespaceSelector": {"matchLabels": {"name": "web"}}}]);
    let rules = json!([{"apiGroups": ["*"], "resources": ["httproutes"]}]);
    let hook = json!({"clientConfig": {"service": {"namespace": "guard"}}, "rules": rules});
    let mut world = World::default();
    world.add(&Kind::NETWORK_POLICY, "db/in", json!({"spec": {"ingress": [{"from": peers}]}}));
    world.add(
        &ROUTE,
        "web/www",
        json!({"spec": {"parentRefs": [{"namespace": "edge", "name": "gate"}, {"name": "own"}]}}),
    );
    world.add(&Kind::WEBHOOKS[1], "check", json!({"webhooks": [hook]}));
    let survey = world.serve("guard", "TCP").serve("edge", "TCP").survey();
    let expected = [
        "web > db: Policy: NetworkPolicy db/in",
        "web > edge: Route: HTTPRoute web/www, parentRefs gate",
        "web > guard: Webhook: ValidatingWebhookConfiguration check",
    ];
    assert_eq!(links(&survey), expected);
    assert_eq!(order(&survey), "db edge guard | web");
}

#[test]
fn an_account_joins_the_namespace_that_it_uses_unless_it_uses_many() {
    let binding =
        |home: &str| json!({"subjects": [{"kind": "ServiceAccount", "namespace": home, "name": "bot"}]});
    let mut world = World::default();
    for name in ["a", "b", "c", "d"] {
        world.add(&Kind::ROLE_BINDING, &format!("{name}/ci"), binding("ci"));
    }
    let survey =
        world.add(&Kind::ROLE_BINDING, "a/e", binding("e")).serve("e", "TCP").serve("ci", "TCP").survey();
    assert_eq!(order(&survey), "b c d ci a+e");
    assert_eq!(Vec::from_iter(survey.findings.iter().map(|cause| cause.objects.len())), [4]);
}

#[test]
fn an_operator_that_must_stop_its_resources_goes_first_and_keeps_running() {
    let mut world = World::default();
    world.operator("cnpg", &POSTGRES).operated("a", &POSTGRES, &Kind::POD).operated(
        "b",
        &POSTGRES,
        &Kind::POD,
    );
    let survey = world.survey();
    assert_eq!(order(&survey), "cnpg | a b");
    assert_eq!(
        spec_of(&survey, "cnpg"),
        &json!({"cutover": false, "bridge": false, "startApplications": true})
    );
    assert_eq!(
        json!(survey.namespaces[0].managed_by),
        json!([{"tool": "Operator", "name": "cnpg/operator"}])
    );

    // With data of its own, it must not run on both sides.
    let survey = world.claim("cnpg", "", "1Gi").survey();
    assert_eq!((&*order(&survey), spec_of(&survey, "a")), ("a+b+cnpg", &Value::Null));
}

#[test]
fn an_operator_that_nothing_can_pause_is_stopped_only_if_it_is_known() {
    let mut world = World::default();
    world.operated("a", &LEDGER, &Kind::STATEFUL_SET).operated("b", &LEDGER, &Kind::STATEFUL_SET);
    assert_eq!(world.survey().findings[0].severity, FindingSeverity::Blocker);

    let survey = world.operator("ops", &LEDGER).survey();
    assert_eq!(order(&survey), "ops | a b");
    assert_eq!(spec_of(&survey, "b"), &json!({"stopOperators": ["ops/operator"]}));
    assert_eq!(order(&world.operated("c", &LEDGER, &Kind::POD).survey()), "a+b+c+ops");
    assert_eq!(spec_of(&world.operator("rival", &LEDGER).survey(), "b"), &Value::Null);
}

#[test]
fn gitops_is_paused_where_its_mark_is_borne_out() {
    let marked = |key: &str, value: &str| workload(json!({"labels": {key: value}}));
    let mut world = World::default();
    world.add(&APPLICATION, "argocd/shop", json!({"spec": {"destination": {"namespace": "shop"}}}));
    world.add(&Kind::DEPLOYMENT, "shop/web", marked("app.kubernetes.io/instance", "shop"));
    world.add(&Kind::DEPLOYMENT, "chart/web", marked("app.kubernetes.io/instance", "shop"));
    let survey =
        world.add(&Kind::DEPLOYMENT, "far/web", marked("kustomize.toolkit.fluxcd.io/name", "apps")).survey();
    assert_eq!(order(&survey), "chart far shop");
    assert_eq!(
        [spec_of(&survey, "shop"), spec_of(&survey, "chart")],
        [&json!({"pauseGitOps": true}), &Value::Null]
    );
    assert_eq!(
        Vec::from_iter(survey.findings.iter().flat_map(|cause| &cause.objects)),
        ["Deployment far/web"]
    );
}

#[test]
fn what_serves_the_cluster_is_set_apart_by_its_name_or_by_what_it_runs() {
    let mut driver = workload(Value::Null);
    driver["spec"]["template"]["spec"]["volumes"] =
        json!([{"hostPath": {"path": "/var/lib/kubelet/plugins_registry"}}]);
    let mut world = World::default();
    world.add(&kind!("apps", "v1", "DaemonSet", "daemonsets"), "disks/node", driver);
    world.add(&super::apart::API_SERVICE, "v1.metrics", json!({"spec": {"service": {"namespace": "meter"}}}));
    let survey =
        world.serve("meter", "TCP").serve("openshift-dns", "UDP").serve("openshifty", "TCP").survey();
    assert_eq!(order(&survey), "openshifty");
    assert_eq!(
        survey.namespaces[0].set_apart.as_deref(),
        Some("it runs a plugin of the kubelet, in DaemonSet node")
    );
}

#[test]
fn a_volume_made_by_hand_serves_only_one_claim_of_the_whole_survey() {
    let volume = json!({"metadata": {"name": "one"}, "spec": {"storageClassName": "manual", "capacity": {"storage": "1Gi"}}});
    let supply = Supply { classes: Some(Vec::new()), volumes: Some(vec![volume.into()]), may_rebind: false };
    let mut world = World::default();
    world.claim("a", "manual", "1Gi").claim("b", "manual", "1Gi").claim("c", "manual", "1Gi");
    let survey = world.survey_for(Some(Destination { supply, ..Default::default() }));
    let lack = survey.findings.iter().find(|cause| cause.cause.contains("manual")).unwrap();
    assert_eq!(Vec::from_iter(&lack.places), ["b", "c"]);
    assert_eq!(survey.namespaces[1].readiness, Some(Readiness::Blocked));
}
