//! What callers can expect of each Service while the namespaces are on different sides.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::facts::{Holdings, Source};
use crate::api::{Direction, Kind, Object};
use crate::bridge::labels_of;
use crate::plan::bridging::policies::Network;
use crate::plan::bridging::{Crossing, backends};
use crate::plan::diversion::Diversion;
use crate::plan::{pods, selectors};
use crate::relay::Role;

/// By namespace, and then by name.
pub struct Services<'a>(BTreeMap<&'a str, BTreeMap<String, Reach>>);

#[derive(Debug, PartialEq)]
pub enum Reach {
    Bridged,
    /// It has no pod, so a bridge back to it would lead nowhere.
    Idle,
    /// It has no selector, and serves the destination once it has been copied there.
    Copied,
    /// It could be bridged if its operator were stopped.
    Operated,
    Unbridgeable(String),
}

/// A namespace's pods and workloads, by each label of their pods, since it may have thousands of Services too.
struct Backends<'a>(HashMap<(&'a String, &'a str), Vec<&'a (Kind, Object)>>);

impl<'a> Services<'a> {
    pub fn of(source: &'a Source) -> Self {
        let policies: Vec<_> = source.all(&Kind::NETWORK_POLICY).collect();
        let judge = |(name, holdings): (&'a String, &Holdings)| {
            let labels = source.labels.get(name).cloned().unwrap_or_default();
            let concerns =
                |policy: &&Object| policy.namespace() == Some(name) || lets_out_to(policy, &labels);
            let policies = policies.iter().filter(concerns).cloned().collect();
            (
                name.as_str(),
                judge_all(holdings, &Network { namespaces: [(name.clone(), labels)].into(), policies }),
            )
        };
        Self(source.holdings.iter().map(judge).collect())
    }

    pub fn find(&self, namespace: &str, name: &str) -> Option<&Reach> {
        self.0.get(namespace)?.get(name)
    }

    pub fn within(&self, namespace: &str) -> impl Iterator<Item = (&String, &Reach)> {
        self.0.get(namespace).into_iter().flatten()
    }
}

fn lets_out_to(policy: &Object, namespace: &Value) -> bool {
    let rules = policy.items("/spec/egress").iter().filter_map(|rule| rule["to"].as_array());
    rules.flatten().any(|peer| selectors::selects(&peer["namespaceSelector"], namespace))
}

fn judge_all(holdings: &Holdings, network: &Network) -> BTreeMap<String, Reach> {
    let all = holdings.kept(|_| true).map(|(kind, object)| (kind.clone(), object));
    let (services, others): (Vec<_>, Vec<_>) = all.partition(|(kind, _)| kind.is(&Kind::SERVICE));
    let backends = Backends::of(&others);
    let judge = |(_, service): (_, Object)| {
        let candidates = backends.candidates(&service);
        (service.name().to_owned(), judge(service, &candidates, network))
    };
    services.into_iter().map(judge).collect()
}

fn judge(service: Object, candidates: &[(Kind, Object)], network: &Network) -> Reach {
    if Diversion::of(&service).is_some() {
        return Reach::Bridged;
    }
    if service.entries("/spec/selector").next().is_none() {
        return Reach::Copied;
    }
    let behind = backends(&service, candidates);
    if behind.is_empty() {
        return Reach::Idle;
    }
    let crossing = Crossing::new(Direction::Forward, service, &behind);
    let entrance = labels_of(Role::Entrance, "", crossing.namespace(), crossing.service.name());
    match crossing.obstacle().or_else(|| network.obstacle(&crossing, &entrance)) {
        Some(obstacle) => Reach::Unbridgeable(obstacle),
        None if crossing.is_operated() => Reach::Operated,
        None if behind.iter().all(|one| one.text("/kind") != Kind::POD.name) => Reach::Idle,
        None => Reach::Bridged,
    }
}

impl<'a> Backends<'a> {
    fn of(all: &'a [(Kind, Object)]) -> Self {
        let mut by_label = HashMap::<_, Vec<_>>::new();
        for one in all {
            let labels = pods::template(&one.1).and_then(|pod| pod["metadata"]["labels"].as_object());
            for (key, value) in labels.into_iter().flatten() {
                by_label.entry((key, value.as_str().unwrap_or_default())).or_default().push(one);
            }
        }
        Self(by_label)
    }

    /// Those with the rarest label of its selector.
    fn candidates(&self, service: &Object) -> Vec<(Kind, Object)> {
        let bearers = |(key, value): (&String, &Value)| {
            self.0.get(&(key, value.as_str().unwrap_or_default())).cloned().unwrap_or_default()
        };
        let fewest = service.entries("/spec/selector").map(bearers).min_by_key(Vec::len);
        fewest.into_iter().flatten().cloned().collect()
    }
}
