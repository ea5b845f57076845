//! A Service whose selector leads to a bridge's entrance. Its own is saved in the same write, and everything that
//! copies or compares it sees that one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{Kind, Object, keys};

const SELECTOR: &str = "/spec/selector";
pub const PUBLISHES_ALL: &str = "/spec/publishNotReadyAddresses";
const PORTS: &str = "/spec/ports";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Diversion {
    pub bridge: String,
    pub selector: Value,
    /// By port: those of its own that the entrance does not listen on.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub target_ports: BTreeMap<String, Value>,
    /// It led to pods that were not ready. A relay that is starting or draining takes no calls.
    #[serde(default)]
    pub publishes_all: bool,
    /// It only stands in for a Service of another cluster.
    #[serde(default)]
    pub is_placeholder: bool,
    /// An operator made that one, and will want to make it here too.
    #[serde(default)]
    pub is_operated: bool,
}

impl Diversion {
    /// A placeholder that somebody has given a selector is theirs.
    pub fn of(service: &Object) -> Option<Self> {
        let saved: Self = serde_json::from_str(service.annotation(keys::BRIDGED)?).ok()?;
        Some(Self { is_placeholder: saved.is_placeholder && saved.holds(service), ..saved })
    }

    /// Whether nobody has put another selector back since.
    pub fn holds(&self, service: &Object) -> bool {
        *service.at(SELECTOR) == entrance_of(&self.bridge)
    }

    fn write(mut self, service: &mut Object) {
        self.publishes_all = service.remove(PUBLISHES_ALL) == Some(true.into());
        service.annotate(keys::BRIDGED, &json!(self).to_string());
        service.set(SELECTOR, entrance_of(&self.bridge));
    }
}

pub fn entrance_of(bridge: &str) -> Value {
    json!({keys::BRIDGE: bridge, keys::BRIDGE_END: "Entrance"})
}

pub fn is_a_placeholder(service: &Object) -> bool {
    Diversion::of(service).is_some_and(|it| it.is_placeholder)
}

pub fn divert(service: &mut Object, bridge: &str) {
    restore(service);
    let selector = service.at(SELECTOR).clone();
    Diversion { bridge: bridge.to_owned(), selector, ..Diversion::default() }.write(service);
}

/// A selector that somebody has set since is newer than the one that was saved. `kubectl apply` and Helm 3 merge
/// theirs into the bridge's, so those keys are merged into the saved one.
pub fn restore(service: &mut Object) {
    let Some(diversion) = Diversion::of(service) else { return };
    if diversion.holds(service) {
        retarget(service, &diversion.target_ports);
    }
    if service.at(SELECTOR)[keys::BRIDGE] == *diversion.bridge {
        let mut own = diversion.selector.as_object().cloned().unwrap_or_default();
        let added =
            service.entries(SELECTOR).filter(|(key, _)| ![keys::BRIDGE, keys::BRIDGE_END].contains(&&***key));
        own.extend(added.map(|(key, value)| (key.clone(), value.clone())));
        service.set(SELECTOR, own);
        if diversion.publishes_all {
            service.set(PUBLISHES_ALL, true);
        }
    }
    service.retain_keys("/metadata/annotations", |key| key != keys::BRIDGED);
}

/// Keeps an update from undoing a bridge.
pub fn keep(update: &mut Object, live: &Object) {
    if let Some(Diversion { bridge, .. }) =
        Diversion::of(live).filter(|it| it.holds(live) && update.at(SELECTOR).is_object())
    {
        restore(update);
        let (selector, target_ports) = (update.at(SELECTOR).clone(), retarget(update, &target_ports(live)));
        Diversion { bridge, selector, target_ports, ..Diversion::default() }.write(update);
    }
}

/// Gives a placeholder the ports that its original has now. Those that it had lead where they did.
pub fn follow(placeholder: &mut Object, original: &Object) {
    let known = target_ports(placeholder);
    placeholder.set(PORTS, inner_ports(original));
    retarget(placeholder, &known);
}

/// It has the name and the ports, and nothing that the world outside would act on.
pub fn placeholder(
    original: &Object,
    namespace: &str,
    source_cluster: &str,
    bridge: &str,
    is_operated: bool,
) -> Object {
    let mut service = Object::new(
        &Kind::SERVICE.at(namespace, original.name()),
        json!({"spec": {"ports": inner_ports(original)}}),
    );
    service
        .set("/spec/clusterIP", Some(original.text("/spec/clusterIP")).filter(|address| *address == "None"));
    service.annotate(keys::SOURCE_CLUSTER, source_cluster);
    service.annotate(keys::SOURCE_NAMESPACE, original.namespace().unwrap_or_default());
    let selector = original.at(SELECTOR).clone();
    Diversion {
        bridge: bridge.to_owned(),
        selector,
        is_placeholder: true,
        is_operated,
        ..Diversion::default()
    }
    .write(&mut service);
    service
}

fn inner_ports(service: &Object) -> Value {
    let port = |port: &Value| {
        let mut port = Object::from(port.clone());
        port.remove("/nodePort");
        Value::from(port)
    };
    service.items(PORTS).iter().map(port).collect()
}

fn target_ports(service: &Object) -> BTreeMap<String, Value> {
    let ports = service.items(PORTS).iter().filter(|port| !port["targetPort"].is_null());
    ports.map(|port| (port["port"].to_string(), port["targetPort"].clone())).collect()
}

/// Gives those that it has replaced.
fn retarget(service: &mut Object, targets: &BTreeMap<String, Value>) -> BTreeMap<String, Value> {
    let replace = |port: &mut serde_json::Map<String, Value>| {
        let (number, own) = (port.get("port")?.to_string(), port.get_mut("targetPort")?);
        let wanted = targets.get(&number).filter(|wanted| *wanted != own)?;
        Some((number, std::mem::replace(own, wanted.clone())))
    };
    service.items_mut(PORTS).filter_map(replace).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Links, Planner, Step};

    fn service(app: &str) -> Object {
        let body =
            json!({"metadata": {"uid": "1"}, "spec": {"selector": {"app": app}, "ports": [{"port": 80}]}});
        Object::new(&Kind::SERVICE.at("shop", "db"), body)
    }

    #[test]
    fn a_service_that_is_diverted_twice_is_copied_and_restored_as_it_was() {
        let (planner, mut diverted) = (Planner::default(), service("db"));
        ["one", "two"].into_iter().for_each(|bridge| divert(&mut diverted, bridge));
        let copy = |service| planner.item(&Kind::SERVICE, service).unwrap().desired.unpack();
        assert_eq!(copy(diverted.clone()), copy(service("db")));
        let mut edited = diverted.clone();
        edited.set(SELECTOR, json!({"app": "new"}));
        [&mut diverted, &mut edited].into_iter().for_each(restore);
        assert_eq!([diverted, edited], [service("db"), service("new")]);
    }

    #[test]
    fn a_selector_that_is_merged_into_the_bridges_ends_up_in_the_services_own() {
        let mut diverted = service("db");
        divert(&mut diverted, "one");
        for mut service in [diverted, placeholder(&service("db"), "shop", "a", "one", false)] {
            service.set("/spec/selector/colour", "green");
            assert!(!is_a_placeholder(&service));
            restore(&mut service);
            assert_eq!(*service.at(SELECTOR), json!({"app": "db", "colour": "green"}));
        }
    }

    #[test]
    fn what_would_miss_the_relays_waits_until_the_service_has_left_the_bridge() {
        let [mut live, mut wanted] = [service("db"), service("db")];
        live.set("/spec/ports/0/targetPort", 8080);
        wanted.set(PORTS, json!([{"port": 80, "targetPort": "web"}, {"port": 81, "targetPort": 81}]));
        wanted.set(PUBLISHES_ALL, true);
        divert(&mut live, "one");
        let mut update = wanted.clone();
        keep(&mut update, &live);
        assert_eq!(
            *update.at(PORTS),
            json!([{"port": 80, "targetPort": 8080}, {"port": 81, "targetPort": 81}])
        );
        assert!(update.at(PUBLISHES_ALL).is_null());
        restore(&mut update);
        assert_eq!(update, wanted);
    }

    #[test]
    fn the_real_service_takes_a_placeholders_place_and_still_leads_to_the_bridge() {
        let planner = Planner { source_cluster: "a".into(), ..Planner::default() };
        let item = planner.item(&Kind::SERVICE, service("new")).unwrap();
        let decide = |live| planner.decide(&item, &Links::Known(Vec::new()), Some(live));
        let standing = placeholder(&service("db"), "shop", "a", "one", false);
        let Step::Update(real) = decide(&standing) else { panic!("it conflicts") };
        let diversion = Diversion::of(&real).unwrap();
        assert!(diversion.holds(&real) && !diversion.is_placeholder && diversion.selector["app"] == "new");
        assert!(matches!(decide(&real), Step::Keep));
    }
}
