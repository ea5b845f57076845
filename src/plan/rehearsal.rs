//! What a throw-away copy is made of: the application, without whatever would reach beyond it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::planner::Planner;
pub use super::planner::{Confinement, Gate};
use super::{effects, finalizers, pods, select};
use crate::api::{Kind, Object, keys};

const GATE: &str = "drover-isolation";

pub enum Kept {
    Out(&'static str),
    /// The rehearsal would prove little without it.
    FromRunning(&'static str),
}

/// Lets the pods of one of the rehearsal's namespaces call each other, look names up, and call the `allowed` ranges.
pub fn isolation(namespace: &str, run: &str, allowed: &[String]) -> Object {
    let ranges = allowed.iter().map(|range| json!({"ipBlock": {"cidr": range}}));
    let egress = json!([
        {"to": Vec::from_iter([fellows(run)].into_iter().chain(ranges))},
        {"ports": [{"port": 53, "protocol": "UDP"}, {"port": 53, "protocol": "TCP"}]},
    ]);
    let spec = json!({"podSelector": {"matchExpressions": [no_mover()]}, "policyTypes": ["Egress"], "egress": egress});
    Object::new(&Kind::NETWORK_POLICY.at(namespace, GATE), json!({"spec": spec}))
}

fn no_mover() -> Value {
    json!({"key": keys::MOVER, "operator": "DoesNotExist"})
}

fn fellows(run: &str) -> Value {
    json!({"namespaceSelector": {"matchLabels": {keys::REHEARSAL: run}}, "podSelector": {"matchExpressions": [no_mover()]}})
}

/// Whether a policy that somebody else has put beside that one would let more out.
pub fn widens(policy: &Object) -> bool {
    policy.name() != GATE && !policy.items("/spec/egress").is_empty()
}

impl Planner {
    /// Why an object is no part of a rehearsal, if it is not.
    pub fn kept_from_rehearsal(&self, kind: &Kind, object: &Object) -> Option<Kept> {
        let is_cut_off = self.confinement.as_ref()?.gate.is_some();
        let is_a_known_workload =
            self.registry.readable(kind.id()).is_some_and(|it| it.suspends().next().is_some())
                || self.registry.stashes(kind.id()) && !effects::covers(kind.id())
                || self.registry.readable(kind.id()).is_some_and(|it| !it.kept_status.is_empty());
        Some(match kind.id() {
            ("batch", _) => Kept::Out("a rehearsal runs no Jobs or CronJobs"),
            ("networking.k8s.io", "Ingress") => Kept::Out("a rehearsal takes no traffic from outside"),
            ("networking.k8s.io", "NetworkPolicy")
                if is_cut_off && object.at("/spec/policyTypes") == &json!(["Egress"]) =>
            {
                Kept::Out("it could let a rehearsal's traffic out")
            }
            (group, _) if select::is_custom(group) && !is_a_known_workload => {
                Kept::Out("its controller could act on the world from outside the rehearsal")
            }
            _ if !pods::writable_host_paths(object).is_empty() => {
                Kept::FromRunning("it writes to a hostPath, which is not the rehearsal's to change")
            }
            // The kubelet mounts these, so no policy stands in the way.
            _ if !pods::writable_inline_storage(object).is_empty() => Kept::FromRunning(
                "it writes to storage that is no claim, and so would be the application's own",
            ),
            _ if is_cut_off && pods::pod_spec(object)["hostNetwork"] == true => {
                Kept::FromRunning("it uses its node's network, which cannot be cut off; pass --connected")
            }
            _ => return None,
        })
    }

    pub(super) fn confine(&self, kind: &Kind, object: &mut Object) {
        let Some(Confinement { run, gate }) = &self.confinement else { return };
        // They would keep the namespace from going.
        object.remove(finalizers::FINALIZERS);
        let renames = self.spec.namespace_mapping.iter();
        let hosts: BTreeMap<_, _> =
            renames.map(|(old, new)| (format!(".{old}.svc"), format!(".{new}.svc"))).collect();
        let rename =
            |text: &str| hosts.iter().fold(text.to_owned(), |text, (old, new)| text.replace(old, new));
        for section in ["/spec", "/data"] {
            let mut value = object.at(section).clone();
            match kind.is(&Kind::SECRET) {
                true => {
                    edit_texts(&mut value, &|text| in_base64(text, rename).unwrap_or_else(|| text.to_owned()))
                }
                false => edit_texts(&mut value, &rename),
            }
            object.set(section, value);
        }
        match kind.id() {
            ("", "Namespace") => {
                object.set_label(keys::REHEARSAL, run);
                // A mesh would carry calls past the policy, and keep its sidecars from starting without them.
                object.retain_keys("/metadata/labels", |key| !key.starts_with("istio"));
                object.remove_annotation("linkerd.io/inject");
            }
            ("", "Service") => keep_inside(object),
            ("", "PersistentVolumeClaim") => {
                let chosen = ["volumeName", "selector", "dataSource", "dataSourceRef"];
                object.retain_keys("/spec", |field| !chosen.contains(&field));
            }
            ("networking.k8s.io", "NetworkPolicy") if gate.is_some() => guard_only_the_way_in(object, run),
            _ => {
                leave_the_nodes_ports(object);
                gate.iter().for_each(|gate| gate.guard(object));
            }
        }
    }
}

impl Gate {
    fn guard(&self, workload: &mut Object) {
        let Some(place) = pods::template_pointer(workload) else { return };
        let [first, init, secrets] = ["containers/0", "initContainers", "imagePullSecrets"]
            .map(|field| format!("{place}/spec/{field}"));
        // What admits the application's own container admits this one.
        let mut gate = Object::from(workload.at(&first).clone());
        gate.retain_keys("", |field| matches!(field, "securityContext" | "resources"));
        gate.set("/name", GATE);
        gate.set("/image", &*self.image);
        gate.set("/command", self.command.clone());
        workload.set(&init, [&[gate.into()], workload.items(&init)].concat());
        let ours = self.pull_secrets.iter().map(|name| json!({"name": name}));
        let all: Vec<_> = workload.items(&secrets).iter().cloned().chain(ours).collect();
        workload.set(&secrets, (!all.is_empty()).then_some(all));
    }
}

/// Whoever it kept from the application stays away from the copy. The copy's namespaces have other names, so their
/// pods are let in by a rule of their own.
fn guard_only_the_way_in(policy: &mut Object, run: &str) {
    policy.remove("/spec/egress");
    policy.set("/spec/policyTypes", json!(["Ingress"]));
    let additions = [
        ("/spec/ingress", json!({"from": [fellows(run)]})),
        ("/spec/podSelector/matchExpressions", no_mover()),
    ];
    for (list, item) in additions {
        policy.set(list, [policy.items(list), &[item]].concat());
    }
}

fn leave_the_nodes_ports(workload: &mut Object) {
    let Some(place) = pods::template_pointer(workload) else { return };
    for list in ["containers", "initContainers"] {
        let list = format!("{place}/spec/{list}");
        let containers = workload.items_mut(&list);
        for port in containers.filter_map(|one| one.get_mut("ports")?.as_array_mut()).flatten() {
            port.as_object_mut()
                .into_iter()
                .for_each(|port| port.retain(|field, _| !field.starts_with("host")));
        }
    }
}

fn keep_inside(service: &mut Object) {
    service.retain_keys("/metadata/annotations", |key| !key.starts_with("external-dns."));
    if service.text("/spec/type") != "ExternalName" {
        let inner = [
            "clusterIP",
            "ipFamilyPolicy",
            "ports",
            "publishNotReadyAddresses",
            "selector",
            "sessionAffinity",
        ];
        service.retain_keys("/spec", |field| inner.contains(&field));
        service.set("/spec/clusterIP", (service.text("/spec/clusterIP") == "None").then_some("None"));
        service.items_mut("/spec/ports").for_each(|port| drop(port.remove("nodePort")));
    }
}

fn edit_texts(value: &mut Value, edit: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = edit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_texts(item, edit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| edit_texts(field, edit)),
        _ => {}
    }
}

/// `None` unless it holds text.
fn in_base64(encoded: &str, edit: impl Fn(&str) -> String) -> Option<String> {
    Some(BASE64_STANDARD.encode(edit(&String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::kind;
    use crate::plan::Registry;

    fn planner() -> Planner {
        let gate = Gate { image: "drover".into(), pull_secrets: Vec::new(), command: vec!["wait".into()] };
        let confinement = Some(Confinement { run: "1".into(), gate: Some(gate) });
        let mut planner =
            Planner { confinement, registry: Registry::new(Vec::new()).into(), ..Planner::default() };
        planner.spec.namespace_mapping.insert("shop".into(), "trial".into());
        planner
    }

    fn confined(kind: &Kind, body: Value) -> Object {
        planner().item(kind, Object::new(&kind.at("shop", "x"), body)).unwrap().desired.unpack()
    }

    #[test]
    fn nothing_leads_out_of_a_copy_or_into_it() {
        let ports = json!([{"port": 1, "nodePort": 30001}]);
        let service = json!({"spec": {"type": "LoadBalancer", "externalIPs": ["192.0.2.1"], "ports": ports}});
        assert_eq!(confined(&Kind::SERVICE, service).at("/spec"), &json!({"ports": [{"port": 1}]}));
        let secret = confined(
            &Kind::SECRET,
            json!({"data": {"url": BASE64_STANDARD.encode("db.shop.svc:1"), "raw": "/w=="}}),
        );
        assert_eq!(
            secret.at("/data"),
            &json!({"url": BASE64_STANDARD.encode("db.trial.svc:1"), "raw": "/w=="})
        );
        let pod = json!({"spec": {"containers": [{}], "initContainers": [{"name": "own"}]}});
        let deployment = confined(&Kind::DEPLOYMENT, json!({"spec": {"template": pod}}));
        let names = deployment.items("/spec/template/spec/initContainers").iter().map(|one| &one["name"]);
        assert_eq!(Vec::from_iter(names), [GATE, "own"]);
    }

    #[test]
    fn a_copy_is_as_closed_as_its_original_and_shares_no_port_or_storage_with_it() {
        let spec = json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"], "egress": [{}]});
        let wanted = json!({
            "podSelector": {"matchExpressions": [no_mover()]},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [fellows("1")]}],
        });
        assert_eq!(confined(&Kind::NETWORK_POLICY, json!({"spec": spec})).at("/spec"), &wanted);

        let workload = |mut volume: Value| {
            volume["name"] = "v".into();
            let ports = json!([{"containerPort": 1, "hostPort": 1}]);
            let pod = json!({"volumes": [volume], "containers": [{"ports": ports, "volumeMounts": [{"name": "v"}]}]});
            json!({"spec": {"template": {"spec": pod}}})
        };
        let copy = confined(&Kind::DEPLOYMENT, workload(json!({"emptyDir": {}})));
        assert_eq!(copy.at("/spec/template/spec/containers/0/ports"), &json!([{"containerPort": 1}]));
        let runs = |volume| {
            let workload = Object::new(&Kind::DEPLOYMENT.at("shop", "x"), workload(volume));
            planner().kept_from_rehearsal(&Kind::DEPLOYMENT, &workload).is_none()
        };
        let volumes = [
            json!({"nfs": {}}),
            json!({"csi": {}}),
            json!({"csi": {"readOnly": true}}),
            json!({"secret": {}}),
        ];
        assert_eq!(volumes.map(runs), [false, false, true, true]);
    }

    #[test]
    fn of_custom_kinds_only_known_workloads_take_part() {
        let takes_part = |kind: Kind| planner().kept_from_rehearsal(&kind, &Object::default()).is_none();
        assert!(takes_part(kind!("postgresql.cnpg.io", "v1", "Cluster", "clusters")));
        assert!(takes_part(kind!("k8s.mariadb.com", "v1", "MariaDB", "mariadbs")));
        for kind in [
            kind!("cert-manager.io", "v1", "Certificate", "certificates"),
            kind!("argoproj.io", "v1", "Application", "applications"),
            kind!("route.openshift.io", "v1", "Route", "routes"),
            kind!("gateway.networking.k8s.io", "v1", "HTTPRoute", "httproutes"),
            kind!("couchbase.com", "v2", "CouchbaseReplication", "couchbasereplications"),
            Kind::APP_WRAPPER,
            Kind::CRON_JOB,
        ] {
            assert!(!takes_part(kind.clone()), "{kind}");
        }
    }
}
