//! The NetworkPolicies that let a bridge's calls through, and no others.
//!
//! Policies select pods, and a relay has none of the application's labels. So an entrance gets the application's
//! ingress rules, its callers get their egress rules again with the entrance in them, and the application admits the
//! relay. No pod of the user's is isolated that was not before.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::crossing::Crossing;
use crate::api::Object;
use crate::plan::selectors::selects;

const NAME: &str = "kubernetes.io/metadata.name";

/// As much of one cluster as may be seen.
#[derive(Default)]
pub struct Network {
    /// The labels of each.
    pub namespaces: BTreeMap<String, Value>,
    /// Without those of bridges.
    pub policies: Vec<Object>,
}

/// The pods of one end.
pub struct Relays<'a> {
    pub namespace: &'a str,
    pub labels: &'a Value,
}

pub struct Policy {
    pub namespace: String,
    /// Tells it from the bridge's others in that namespace.
    pub key: String,
    pub spec: Value,
}

impl Relays<'_> {
    /// Isolates them, but for these rules. Where they call is up to their own settings.
    pub fn admit(&self, key: &str, rules: Vec<Value>) -> Policy {
        let spec = json!({"podSelector": self.selector(), "policyTypes": ["Ingress", "Egress"], "ingress": rules, "egress": [{}]});
        Policy { namespace: self.namespace.to_owned(), key: key.to_owned(), spec }
    }

    fn selector(&self) -> Value {
        json!({"matchLabels": self.labels})
    }
}

impl Network {
    /// For an entrance beside the Service's own pods.
    pub fn beside(&self, crossing: &Crossing, entrance: &Relays) -> Vec<Policy> {
        let mirror = entrance.admit("callers", self.ingress(crossing).unwrap_or(vec![json!({})]));
        let out_of_callers =
            self.policies.iter().filter_map(|one| self.egress(one, crossing, entrance, home(one)));
        [mirror].into_iter().chain(out_of_callers).chain(self.admitting(crossing, entrance)).collect()
    }

    /// For an entrance on the destination. It admits those pods of one moved namespace that the source did.
    pub fn far_from(
        &self,
        crossing: &Crossing,
        entrance: &Relays,
        [caller, mapped]: [&str; 2],
    ) -> Vec<Policy> {
        let narrow = |rule: &Value| {
            let pods = |peer: &Value| {
                if peer["podSelector"].is_null() { json!({}) } else { peer["podSelector"].clone() }
            };
            let pods = match list(&rule["from"]) {
                [] => vec![json!({})],
                peers => peers
                    .iter()
                    .filter(|peer| self.covers(peer, crossing.namespace(), caller))
                    .map(pods)
                    .collect(),
            };
            let from: Vec<_> = pods.into_iter().map(|pods| peer(mapped, pods)).collect();
            (!from.is_empty()).then(|| json!({"from": from, "ports": rule["ports"]}))
        };
        let rules = self.ingress(crossing).unwrap_or(vec![json!({})]).iter().filter_map(narrow).collect();
        let out_of_callers =
            self.within(caller).filter_map(|one| self.egress(one, crossing, entrance, mapped));
        [entrance.admit(&format!("from {mapped}"), rules)].into_iter().chain(out_of_callers).collect()
    }

    /// Lets relays reach the Service's pods in their own namespace, wherever a policy there isolates those.
    pub fn admitting(&self, crossing: &Crossing, relays: &Relays) -> Vec<Policy> {
        let ports: Value = crossing.ports().into_iter().map(|port| json!({"port": port.target})).collect();
        let admit = |policy: &Object| {
            let mut pods = Object::from(policy.at("/spec/podSelector").clone());
            let mut labels = pods.at("/matchLabels").as_object().cloned().unwrap_or_default();
            for (key, value) in crossing.selector().as_object()? {
                labels.insert(key.clone(), value.clone()).is_none_or(|other| other == *value).then_some(())?;
            }
            pods.set("/matchLabels", labels);
            let rule = json!({"from": [{"podSelector": relays.selector()}], "ports": ports});
            let spec = json!({"podSelector": pods, "policyTypes": ["Ingress"], "ingress": [rule]});
            Some(Policy {
                namespace: relays.namespace.to_owned(),
                key: format!("into {} at {ports}", policy.name()),
                spec,
            })
        };
        self.within(relays.namespace).filter(|policy| governs(policy, "Ingress")).filter_map(admit).collect()
    }

    /// Why an entrance with these labels could not be held to the rules of the Service's pods, if it could not.
    pub fn obstacle(&self, crossing: &Crossing, entrance: &Value) -> Option<String> {
        let (namespace, pods) = (crossing.namespace(), crossing.labels());
        let is_isolated = self.ingress(crossing).is_some();
        let uneven = |policy: &Object| {
            format!(
                "NetworkPolicy {}/{} tells its pods apart, which one entrance cannot",
                home(policy),
                policy.name()
            )
        };
        let wider = |policy: &Object| {
            format!(
                "NetworkPolicy {}/{} would let callers reach a relay that it keeps from the pods",
                home(policy),
                policy.name()
            )
        };
        let judge = |policy: &Object, applies: &dyn Fn(&Value) -> bool, could_widen: bool| match pods
            .iter()
            .filter(|labels| applies(labels))
            .count()
        {
            0 => (could_widen && applies(entrance)).then(|| wider(policy)),
            count => (count < pods.len()).then(|| uneven(policy)),
        };
        let inbound = self.within(namespace).filter(|one| governs(one, "Ingress")).filter_map(|policy| {
            let could_widen = is_isolated && !policy.items("/spec/ingress").is_empty();
            judge(policy, &|labels| selects(policy.at("/spec/podSelector"), labels), could_widen)
        });
        let outbound = self.policies.iter().filter(|one| governs(one, "Egress")).flat_map(|policy| {
            let rules = policy.items("/spec/egress").iter();
            rules.filter_map(move |rule| {
                judge(policy, &|labels| self.leads_to(rule, policy, namespace, labels), true)
            })
        });
        inbound.chain(outbound).next()
    }

    /// The rules for the Service's pods. `None` if nothing isolates them.
    fn ingress(&self, crossing: &Crossing) -> Option<Vec<Value>> {
        let isolates = |policy: &&Object| {
            governs(policy, "Ingress")
                && crossing.labels().iter().any(|labels| selects(policy.at("/spec/podSelector"), labels))
        };
        let policies: Vec<_> = self.within(crossing.namespace()).filter(isolates).collect();
        (!policies.is_empty())
            .then(|| policies.iter().flat_map(|one| one.items("/spec/ingress")).cloned().collect())
    }

    /// The rules of a caller's policy that lead to the Service's pods, with the entrance in their place.
    fn egress(
        &self,
        policy: &Object,
        crossing: &Crossing,
        entrance: &Relays,
        namespace: &str,
    ) -> Option<Policy> {
        let leads_there = |rule: &&Value| {
            crossing.labels().iter().all(|labels| self.leads_to(rule, policy, crossing.namespace(), labels))
        };
        let redirect = |rule: &Value| json!({"to": [peer(entrance.namespace, entrance.selector())], "ports": rule["ports"]});
        let rules: Vec<_> = policy.items("/spec/egress").iter().filter(leads_there).map(redirect).collect();
        (governs(policy, "Egress") && !rules.is_empty()).then(|| Policy {
            namespace: namespace.to_owned(),
            key: format!("out of {}", policy.name()),
            spec: json!({"podSelector": policy.at("/spec/podSelector"), "policyTypes": ["Egress"], "egress": rules}),
        })
    }

    /// Whether an egress rule names pods of this namespace with these labels.
    fn leads_to(&self, rule: &Value, policy: &Object, namespace: &str, labels: &Value) -> bool {
        list(&rule["to"]).iter().any(|peer| {
            self.covers(peer, home(policy), namespace)
                && (peer["podSelector"].is_null() || selects(&peer["podSelector"], labels))
        })
    }

    /// Whether a peer, in a policy of `home`, is about pods of this namespace.
    fn covers(&self, peer: &Value, home: &str, namespace: &str) -> bool {
        let named = json!({NAME: namespace});
        match &peer["namespaceSelector"] {
            Value::Null => peer["ipBlock"].is_null() && home == namespace,
            selector => selects(selector, self.namespaces.get(namespace).unwrap_or(&named)),
        }
    }

    fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Object> {
        self.policies.iter().filter(move |policy| home(policy) == namespace)
    }
}

fn peer(namespace: &str, pods: Value) -> Value {
    json!({"namespaceSelector": {"matchLabels": {NAME: namespace}}, "podSelector": pods})
}

fn home(policy: &Object) -> &str {
    policy.namespace().unwrap_or_default()
}

fn governs(policy: &Object, direction: &str) -> bool {
    policy.items("/spec/policyTypes").iter().any(|one| one == direction)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::api::{Direction, Kind};

    const NAMESPACES: [&str; 3] = ["shop", "web", "other"];
    const APPS: [&str; 3] = ["db", "api", "tool"];

    /// As Kubernetes defines it.
    fn allows(policies: &[Object], from: (&str, &Value), to: (&str, &Value), port: u64) -> bool {
        let side = |own: (&str, &Value), other: (&str, &Value), direction: &str, peers: &str| {
            let is_it = |peer: &Value| {
                let is_there = match &peer["namespaceSelector"] {
                    Value::Null => own.0 == other.0,
                    selector => selects(selector, &json!({NAME: other.0})),
                };
                is_there && (peer["podSelector"].is_null() || selects(&peer["podSelector"], other.1))
            };
            let holds = |rule: &Value| {
                (list(&rule[peers]).is_empty() || list(&rule[peers]).iter().any(is_it))
                    && (list(&rule["ports"]).is_empty()
                        || list(&rule["ports"]).iter().any(|one| one["port"] == port))
            };
            let applies = |one: &&Object| {
                home(one) == own.0 && governs(one, direction) && selects(one.at("/spec/podSelector"), own.1)
            };
            let rules = format!("/spec/{}", direction.to_lowercase());
            let mut all = policies.iter().filter(applies).peekable();
            all.peek().is_none() || all.any(|one| one.items(&rules).iter().any(holds))
        };
        side(from, to, "Egress", "to") && side(to, from, "Ingress", "from")
    }

    fn some_policy(random: &mut Rng, index: usize) -> Object {
        let selector = |random: &mut Rng, key: &str, values: [&str; 3]| match random.u8(..6) {
            0 | 1 => json!({}),
            2 => {
                json!({"matchExpressions": [{"key": key, "operator": "NotIn", "values": [random.choice(values)]}]})
            }
            _ => json!({"matchLabels": {key: random.choice(values)}}),
        };
        let (direction, peers) = random.choice([("Ingress", "from"), ("Egress", "to")]).unwrap();
        let rule = |random: &mut Rng| {
            let mut peer = Object::from(json!({"podSelector": selector(random, "app", APPS)}));
            peer.set("/namespaceSelector", random.bool().then(|| selector(random, NAME, NAMESPACES)));
            json!({peers: (random.u8(..5) > 0).then_some([peer]), "ports": random.bool().then(|| [json!({"port": random.u64(1..3)})])})
        };
        let rules: Vec<_> = (0..random.usize(..3)).map(|_| rule(random)).collect();
        let spec = json!({"podSelector": selector(random, "app", APPS), "policyTypes": [direction], direction.to_lowercase(): rules});
        Object::new(
            &Kind::NETWORK_POLICY.at(random.choice(NAMESPACES).unwrap(), &index.to_string()),
            json!({"spec": spec}),
        )
    }

    #[test]
    fn a_caller_reaches_an_entrance_exactly_if_it_reached_the_pods() {
        let (db, relay) = (json!({"app": "db"}), json!({"bridge": "1"}));
        let spec = json!({"selector": db, "ports": [{"port": 1}, {"port": 2}]});
        let crossing = Crossing::new(
            Direction::Forward,
            Object::new(&Kind::SERVICE.at("shop", "db"), json!({"spec": spec})),
            &[],
        );
        let (entrance, mut bridged) = (Relays { namespace: "shop", labels: &relay }, 0);
        for seed in 0..2000 {
            let mut random = Rng::with_seed(seed);
            let policies: Vec<_> =
                (0..random.usize(..6)).map(|index| some_policy(&mut random, index)).collect();
            let network = Network { policies: policies.clone(), ..Network::default() };
            if network.obstacle(&crossing, &relay).is_some() {
                continue;
            }
            bridged += 1;
            let with = |kept: Vec<Object>, added: Vec<Policy>| {
                let object = |one: Policy| {
                    Object::new(&Kind::NETWORK_POLICY.at(&one.namespace, &one.key), json!({"spec": one.spec}))
                };
                Vec::from_iter(kept.into_iter().chain(added.into_iter().map(object)))
            };
            let source = with(policies.clone(), network.beside(&crossing, &entrance));
            let destination = with(
                network.within("web").cloned().collect(),
                network.far_from(&crossing, &entrance, ["web"; 2]),
            );
            let pods =
                NAMESPACES.into_iter().flat_map(|namespace| APPS.map(|app| (namespace, json!({"app": app}))));
            for (port, (namespace, labels)) in pods.clone().flat_map(|pod| [(1, pod.clone()), (2, pod)]) {
                let (caller, to_relay) = ((namespace, &labels), ("shop", &relay));
                let before = allows(&policies, caller, ("shop", &db), port);
                assert_eq!(allows(&source, caller, to_relay, port), before, "seed {seed}");
                assert_eq!(
                    allows(&destination, caller, to_relay, port),
                    before && namespace == "web",
                    "seed {seed}"
                );
                assert!(allows(&source, to_relay, ("shop", &db), port), "seed {seed}");
                let is_as_before = |(namespace, labels): (&str, Value)| {
                    allows(&source, caller, (namespace, &labels), port)
                        == allows(&policies, caller, (namespace, &labels), port)
                };
                assert!(pods.clone().all(is_as_before), "seed {seed}");
            }
        }
        assert!(bridged > 1500);
    }
}
