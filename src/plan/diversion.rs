//! A Service whose selector leads to a bridge's entrance. Its own is saved in the same write, and everything that
//! copies or compares it sees that one.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{Kind, Object, keys};

const SELECTOR: &str = "/spec/selector";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Diversion {
    pub bridge: String,
    pub selector: Value,
    /// It only stands in for a Service of another cluster.
    #[serde(default)]
    pub is_placeholder: bool,
    /// An operator made that one, and will want to make it here too.
    #[serde(default)]
    pub is_operated: bool,
}

impl Diversion {
    pub fn of(service: &Object) -> Option<Self> {
        serde_json::from_str(service.annotation(keys::BRIDGED)?).ok()
    }

    /// Whether nobody has put another selector back since.
    pub fn holds(&self, service: &Object) -> bool {
        *service.at(SELECTOR) == entrance_of(&self.bridge)
    }

    fn write(&self, service: &mut Object) {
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
    Diversion { bridge: bridge.to_owned(), selector, is_placeholder: false, is_operated: false }
        .write(service);
}

/// A selector that somebody has set since is newer than the one that was saved.
pub fn restore(service: &mut Object) {
    if let Some(diversion) = Diversion::of(service) {
        if diversion.holds(service) {
            service.set(SELECTOR, diversion.selector);
        }
        service.retain_keys("/metadata/annotations", |key| key != keys::BRIDGED);
    }
}

/// Keeps an update from undoing a bridge.
pub fn keep(update: &mut Object, live: &Object) {
    if let Some(diversion) =
        Diversion::of(live).filter(|it| it.holds(live) && update.at(SELECTOR).is_object())
    {
        divert(update, &diversion.bridge);
    }
}

/// It has the name and the ports, and nothing that the world outside would act on.
pub fn placeholder(
    original: &Object,
    namespace: &str,
    source_cluster: &str,
    bridge: &str,
    is_operated: bool,
) -> Object {
    let port = |port: &Value| {
        let mut port = Object::from(port.clone());
        port.remove("/nodePort");
        Value::from(port)
    };
    let ports: Value = original.items("/spec/ports").iter().map(port).collect();
    let mut service =
        Object::new(&Kind::SERVICE.at(namespace, original.name()), json!({"spec": {"ports": ports}}));
    service
        .set("/spec/clusterIP", Some(original.text("/spec/clusterIP")).filter(|address| *address == "None"));
    service.annotate(keys::SOURCE_CLUSTER, source_cluster);
    service.annotate(keys::SOURCE_NAMESPACE, original.namespace().unwrap_or_default());
    let selector = original.at(SELECTOR).clone();
    Diversion { bridge: bridge.to_owned(), selector, is_placeholder: true, is_operated }.write(&mut service);
    service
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
