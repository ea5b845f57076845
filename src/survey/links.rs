//! What depends on what: the objects' own evidence, and what shows only with the whole cluster in view.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::facts::{Holdings, Source};
use super::operators::Operation;
use super::report::{Link, LinkKind};
use super::services::Services;
use crate::api::{Kind, Object, ObjectRef};
use crate::plan::selectors::selects;

pub fn find(source: &Source, services: &Services, operations: &[Operation]) -> Vec<Link> {
    let exists = |link: &&Link| match &link.service {
        Some(service) => services.find(&link.to, service).is_some(),
        None => true,
    };
    let mut links = BTreeSet::new();
    for (_, holdings) in source.surveyed() {
        links.extend(holdings.links.iter().filter(exists).cloned());
        links.extend(holdings.all(&Kind::NETWORK_POLICY).flat_map(|policy| allowed_by(&policy, source)));
    }
    for (kind, configuration) in source.kept(Kind::is_webhook) {
        let reference = configuration.reference(kind);
        links.extend(
            configuration.items("/webhooks").iter().flat_map(|hook| served_by(&reference, hook, source)),
        );
    }
    for operation in operations {
        links.extend(operation.operators.iter().map(|operator| {
            let evidence = format!("{operator} may write {}", operation.resource.reference.kind.resource());
            Link::new(operation.namespace(), operator.namespace(), LinkKind::Operator, evidence)
        }));
    }
    links.into_iter().filter(|link| link.from != link.to).collect()
}

fn allowed_by(policy: &Object, source: &Source) -> Vec<Link> {
    let reference = policy.reference(&Kind::NETWORK_POLICY);
    let peers = |rules: &str, side: &'static str| {
        let peers = policy.items(rules).iter().filter_map(move |rule| rule[side].as_array()).flatten();
        peers.flat_map(|peer| singled_out(&peer["namespaceSelector"], source))
    };
    let link = |from: &str, to: &str| Link::new(from, to, LinkKind::Policy, &reference);
    let inward = peers("/spec/ingress", "from").map(|caller| link(caller, reference.namespace()));
    inward.chain(peers("/spec/egress", "to").map(|callee| link(reference.namespace(), callee))).collect()
}

/// A selector that matches every namespace says nothing of any.
fn singled_out<'a>(selector: &Value, source: &'a Source) -> Vec<&'a str> {
    let matching = source.labels.iter().filter(|(_, labels)| selects(selector, labels));
    let names: Vec<_> = matching.map(|(name, _)| name.as_str()).collect();
    if names.len() == source.labels.len() { Vec::new() } else { names }
}

fn served_by(configuration: &ObjectRef, hook: &Value, source: &Source) -> Vec<Link> {
    let Some(home) = hook["clientConfig"]["service"]["namespace"].as_str() else { return Vec::new() };
    let selector = Some(hook["namespaceSelector"].clone()).filter(Value::is_object).unwrap_or(json!({}));
    let is_served = |(name, holdings): &(&str, &Holdings)| {
        let pods = Some(&Kind::POD).filter(|_| holdings.workloads > 0);
        source.labels.get(*name).is_some_and(|labels| selects(&selector, labels))
            && holdings.counts.keys().chain(pods).any(|kind| judges(hook, kind))
    };
    let served = source.surveyed().filter(is_served);
    served.map(|(name, _)| Link::new(name, home, LinkKind::Webhook, configuration)).collect()
}

fn judges(hook: &Value, kind: &Kind) -> bool {
    let has = |list: &Value, name: &str| {
        list.as_array().into_iter().flatten().any(|entry| entry == name || entry == "*" || entry == "*/*")
    };
    let mut rules = hook["rules"].as_array().into_iter().flatten();
    rules.any(|rule| has(&rule["apiGroups"], &kind.group) && has(&rule["resources"], &kind.plural))
}
