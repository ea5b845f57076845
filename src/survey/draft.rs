//! Drafts the waves of a plan whose template cuts over with bridges.
//!
//! Whatever would block such a group is met by its company, its turn or its spec. Where that costs something, or
//! cannot be done, there is a finding.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::facts::{Pods, Source};
use super::managers::Managers;
use super::operators::Operation;
use super::order::{self, Bond, Size};
use super::report::{Group, Link, LinkKind, Wave};
use super::services::{Reach, Services};
use crate::api::{Check, Finding, Kind, Object, ObjectRef};

/// A namespace that so many need is shared. Grouping it would join them all.
const SHARED: usize = 4;

/// What a draft is made from.
pub struct Ground<'a> {
    pub source: &'a Source,
    /// The namespaces to move.
    pub sizes: &'a BTreeMap<&'a str, Size>,
    pub links: &'a [Link],
    pub services: &'a Services<'a>,
    pub operations: &'a [Operation<'a>],
    pub managers: &'a BTreeMap<&'a str, Managers>,
}

struct Draft<'a> {
    ground: &'a Ground<'a>,
    bonds: BTreeSet<(&'a str, &'a str, Bond)>,
    /// Operators that are started on the destination and go on running at the source.
    doubled: BTreeSet<&'a str>,
    /// The operators that each namespace's stop must scale to zero.
    stopped: BTreeMap<&'a str, BTreeSet<&'a ObjectRef>>,
    findings: Vec<(String, Finding)>,
}

pub fn draft<'a>(ground: &'a Ground<'a>) -> (Vec<Wave>, Vec<(String, Finding)>) {
    let (bonds, doubled, stopped, findings) = Default::default();
    let mut draft = Draft { ground, bonds, doubled, stopped, findings };
    for operation in ground.operations.iter().filter(|it| ground.moves(it.namespace())) {
        if operation.needs_its_operator() {
            draft.keep_its_operators(operation);
        } else if operation.cannot_be_paused() {
            draft.stop_its_operator(operation);
        }
    }
    draft.join_bare_pods();
    draft.bind_links();
    let Draft { bonds, doubled, .. } = &mut draft;
    // In a group with others, it would be stopped with them.
    bonds.retain(|(from, to, bond)| {
        !(doubled.contains(from) || doubled.contains(to) && *bond == Bond::Together)
    });

    let mut calls = BTreeMap::<_, Vec<_>>::new();
    for link in ground.links.iter().filter(|link| link.service.is_some()) {
        calls.entry(link.from.as_str()).or_default().push(link);
    }
    let waves =
        order::arrange(ground.sizes, &draft.bonds).into_iter().zip(1..).map(|(groups, number)| Wave {
            name: format!("wave-{number}"),
            groups: groups.iter().map(|members| draft.group(members, &calls)).collect(),
        });
    (waves.collect(), draft.findings)
}

impl Ground<'_> {
    fn moves(&self, namespace: &str) -> bool {
        self.sizes.contains_key(namespace)
    }

    fn reach(&self, link: &Link) -> Option<&Reach> {
        self.services.find(&link.to, link.service.as_ref()?)
    }

    /// Whether a second copy of it could act on nothing but the destination's own resources.
    fn holds_only_operators(&self, namespace: &str) -> bool {
        let certain = self.operations.iter().filter(|it| it.is_certain).flat_map(|it| &it.operators);
        let operators: BTreeSet<_> = certain.filter(|it| it.namespace() == namespace).collect();
        let holdings = &self.source.holdings[namespace];
        holdings.workloads == operators.len() as u64
            && holdings.claims() == 0
            && holdings.with_pods.is_empty()
            && !self
                .links
                .iter()
                .any(|link| link.from == namespace && link.service.is_some() && self.moves(&link.to))
    }
}

impl<'a> Draft<'a> {
    fn keep_its_operators(&mut self, operation: &'a Operation) {
        for operator in &operation.operators {
            let home = operator.namespace();
            if home == operation.namespace() || !self.ground.moves(home) || self.doubled.contains(home) {
                continue;
            }
            if self.ground.holds_only_operators(home) {
                let problem = "the source's operator must stop what it runs in later groups, so it is started on the \
                               destination and left running here; see that it acts on nothing outside its own cluster";
                self.report(home, Finding::warning(Check::Operator, operator, problem));
                self.doubled.insert(home);
            } else {
                let problem = "it is grouped with its operator, which must run to stop it and whose namespace holds more than \
                               operators; to part them, install the operator on the destination and move its namespace last";
                let finding = Finding::warning(Check::Operator, &operation.resource.reference, problem);
                self.report(operation.namespace(), finding);
                self.bonds.insert((operation.namespace(), home, Bond::Together));
            }
        }
    }

    fn stop_its_operator(&mut self, operation: &'a Operation) {
        let is_needed = |operator: &&ObjectRef| {
            let mut others = self.ground.operations.iter();
            others.any(|other| other.needs_its_operator() && other.operators.contains(*operator))
        };
        let (namespace, resource) = (operation.namespace(), &operation.resource.reference);
        let finding = match operation.sole_operator().filter(|operator| !is_needed(operator)) {
            Some(operator) => {
                self.stopped.entry(namespace).or_default().insert(operator);
                let problem = format!(
                    "nothing says how to pause its kind, so {operator} is scaled to zero at the source, and stays so \
                     for all that it serves; add an ApplicationRegistration, and survey again, to avoid that"
                );
                Finding::warning(Check::Operator, resource, problem)
            }
            None => {
                let problem = "it owns pods, nothing says how to pause its kind, and no one operator is known to be safe \
                               to stop; add an ApplicationRegistration that stops its kind, or set spec.stopOperators";
                Finding::blocker(Check::Operator, resource, problem)
            }
        };
        self.report(namespace, finding);
    }

    /// A rollback needs the operator to make bare pods again, so no earlier group may have stopped it.
    fn join_bare_pods(&mut self) {
        for operation in self.ground.operations.iter().filter(|it| it.pods == Some(Pods::Bare)) {
            let own = self.stopped.get(operation.namespace());
            let Some(operator) =
                operation.sole_operator().filter(|it| own.is_some_and(|all| all.contains(it)))
            else {
                continue;
            };
            let stoppers =
                self.stopped.iter().filter(|(_, all)| all.contains(operator)).map(|(name, _)| *name);
            let others = stoppers.chain([operator.namespace()]);
            self.bonds.extend(others.map(|other| (operation.namespace(), other, Bond::Together)));
        }
    }

    fn bind_links(&mut self) {
        let ground = self.ground;
        let links = || ground.links.iter().filter(|link| ground.moves(&link.from) && ground.moves(&link.to));
        let shared = crowded(links().map(|link| (&*link.to, &*link.from)));
        let bindings = links().filter(|link| link.kind == LinkKind::Binding);
        let roving = crowded(bindings.map(|link| (&*link.from, &*link.to)));
        let operated = links().filter(|link| link.kind == LinkKind::Operator);
        let operators: BTreeSet<_> = operated.map(|link| (&link.to, &link.from)).collect();

        for link in links() {
            let (from, to) = (link.from.as_str(), link.to.as_str());
            let bond = match (link.kind, ground.reach(link)) {
                (LinkKind::Operator, _) | (_, Some(Reach::Copied)) => Bond::After,
                (_, Some(reach)) if self.obstacle(to, reach).is_some() => Bond::Together,
                // An operator's rights in what it runs are met by its going first.
                (LinkKind::Binding, _) if operators.contains(&(&link.from, &link.to)) => continue,
                (LinkKind::Binding, _) if roving.contains(from) || shared.contains(to) => {
                    let problem = "its account has rights in a namespace of another group, and no bridge carries those; \
                                   see that it can do without them meanwhile, or join the groups";
                    self.report(from, Finding::warning(Check::Rights, &link.evidence, problem));
                    continue;
                }
                (LinkKind::Binding, _) => Bond::Together,
                _ if shared.contains(from) => continue,
                (LinkKind::Route | LinkKind::Webhook, _) => Bond::After,
                _ if shared.contains(to) => continue,
                _ => Bond::Loose,
            };
            self.bonds.insert((from, to, bond));
        }
    }

    /// Why its own namespace's cutover could not bridge a Service.
    fn obstacle<'r>(&self, namespace: &str, reach: &'r Reach) -> Option<&'r str> {
        match reach {
            Reach::Unbridgeable(obstacle) => Some(obstacle),
            Reach::Operated if !self.stopped.contains_key(namespace) => {
                Some("its operator would undo the bridge")
            }
            _ => None,
        }
    }

    fn group(&mut self, members: &[&'a str], calls: &BTreeMap<&str, Vec<&'a Link>>) -> Group {
        let mut spec = Object::from(Value::Null);
        if members.iter().any(|name| self.doubled.contains(name)) {
            spec = json!({"cutover": false, "bridge": false, "startApplications": true}).into();
        } else {
            let stopped = members.iter().filter_map(|name| self.stopped.get(name)).flatten();
            let stopped: BTreeSet<_> = stopped.map(|operator| operator.path()).collect();
            // What deploys an operator would start it again too.
            let homes = stopped.iter().filter_map(|path| Some(path.split_once('/')?.0));
            let has_gitops = |name| self.ground.managers.get(name).is_none_or(|it| it.has_gitops);
            if members.iter().copied().chain(homes).any(has_gitops) {
                spec.set("/pauseGitOps", true);
            }
            let mut unbridged = self.own_unbridged(members);
            unbridged.extend(self.others_unbridged(members, calls));
            for (field, list) in [("/stopOperators", stopped), ("/bridgeOptions/exclude", unbridged)] {
                spec.set(field, (!list.is_empty()).then(|| Vec::from_iter(list)));
            }
        }
        let namespaces: Vec<_> = members.iter().map(|name| (*name).to_owned()).collect();
        Group { name: namespaces[0].clone(), namespaces, spec: spec.into() }
    }

    fn own_unbridged(&mut self, members: &[&'a str]) -> BTreeSet<String> {
        let mut unbridged = BTreeSet::new();
        for namespace in members {
            for (name, reach) in self.ground.services.within(namespace) {
                let Some(obstacle) = self.obstacle(namespace, reach) else { continue };
                let service = Kind::SERVICE.at(namespace, name);
                let problem = format!(
                    "it is not bridged, since {obstacle}, so the callers that were found move with it; add any others \
                     to its group"
                );
                self.report(namespace, Finding::warning(Check::Bridge, &service, problem));
                unbridged.insert(service.path());
            }
        }
        unbridged
    }

    /// A bridge back to one of these would be refused.
    fn others_unbridged(
        &mut self,
        members: &[&'a str],
        calls: &BTreeMap<&str, Vec<&'a Link>>,
    ) -> BTreeSet<String> {
        let mut unbridged = BTreeSet::new();
        for link in members.iter().filter_map(|name| calls.get(name)).flatten() {
            let why = match self.ground.reach(link) {
                _ if members.binary_search(&link.to.as_str()).is_ok() || self.doubled.contains(&*link.to) => {
                    continue;
                }
                Some(Reach::Unbridgeable(obstacle)) => obstacle,
                Some(Reach::Idle) => "it has no pod",
                Some(Reach::Copied) if !self.ground.moves(&link.to) => "it has no selector, and stays behind",
                _ => continue,
            };
            let service = Kind::SERVICE.at(&link.to, link.service.as_deref().unwrap_or_default());
            // Every cluster has its own.
            let is_the_clusters = link.to == "kube-system" || service.path() == "default/kubernetes";
            if !is_the_clusters && unbridged.insert(service.path()) {
                let problem = format!(
                    "no bridge leads back to it, since {why}; see that the destination has its like in time"
                );
                self.report(&link.from, Finding::warning(Check::Bridge, &service, problem));
            }
        }
        unbridged
    }

    fn report(&mut self, namespace: &str, finding: Finding) {
        self.findings.push((namespace.to_owned(), finding));
    }
}

/// The first of each pair, where that has many seconds.
fn crowded<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> BTreeSet<&'a str> {
    let pairs = Vec::from_iter(BTreeSet::from_iter(pairs));
    pairs
        .chunk_by(|one, other| one.0 == other.0)
        .filter(|all| all.len() >= SHARED)
        .map(|all| all[0].0)
        .collect()
}
