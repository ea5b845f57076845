//! Operators that nothing says how to pause: which resources are theirs, and what their rights say that they serve.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::application::Application;
use super::draft::Item;
use super::finished::is_finished;
use super::generated::{is_an_operators, is_custom};
use super::park::WORKLOADS;
use super::pods::pod_spec;
use crate::api::{Kind, Object};

pub const OPERATOR_KINDS: [(&str, &str); 2] = [("apps", "Deployment"), ("apps", "StatefulSet")];

/// The custom resources that move, and that the application's pods and workloads hang from, however indirectly.
pub fn resources<'a>(
    items: impl Iterator<Item = &'a Item>,
    listing: &[(Kind, Object)],
    application: &Application,
) -> Vec<&'a Item> {
    let is_a_resource = |item: &&Item| {
        is_custom(&item.source.kind.group) && !WORKLOADS.iter().any(|known| known.is(&item.source.kind))
    };
    let moving: HashMap<_, _> = items
        .filter(is_a_resource)
        .flat_map(|item| item.uids().map(move |uid| (uid.as_str(), item)))
        .collect();
    let has_pods =
        |(kind, object): &&(Kind, Object)| !pod_spec(object).is_null() && !is_finished(kind, object);
    let owners = listing
        .iter()
        .filter(has_pods)
        .filter(|(_, one)| application.has(one))
        .flat_map(|(_, one)| one.owners());
    let mut tops = BTreeMap::new();
    for nearest in owners.filter_map(|owner| moving.get(owner.uid.as_str()).copied()) {
        let parent =
            |item: &&'a Item| item.owners.iter().find_map(|owner| moving.get(owner.uid.as_str()).copied());
        // Owners can form a ring.
        let top = std::iter::successors(Some(nearest), parent).take(moving.len()).last().unwrap_or(nearest);
        tops.insert(&top.source, top);
    }
    tops.into_values().collect()
}

/// The API groups whose operators are among these items.
pub fn groups_served_by(items: &[Item]) -> BTreeSet<String> {
    let all = |kinds: &[(&str, &str)]| {
        let chosen = items.iter().filter(|item| kinds.contains(&item.source.kind.id()));
        Vec::from_iter(chosen.map(|item| item.desired.unpack()))
    };
    let grants = Grants::new(
        &all(&[Kind::ROLE.id(), Kind::CLUSTER_ROLE.id()]),
        &all(&[Kind::ROLE_BINDING.id(), Kind::CLUSTER_ROLE_BINDING.id()]),
    );
    let workloads =
        if grants.0.iter().any(|grant| grant.claims_it) { all(&OPERATOR_KINDS) } else { Vec::new() };
    let held = workloads.iter().flat_map(|workload| grants.of(workload));
    held.filter(|grant| grant.claims_it).map(|grant| grant.group.clone()).collect()
}

/// Whether it is a pod that an operator keeps with no workload in between.
pub fn is_made_directly((kind, pod): &(Kind, Object)) -> bool {
    kind.is(&Kind::POD) && pod.owners().iter().any(is_an_operators)
}

/// What the accounts of a cluster may write to, of the custom API groups that their roles name.
#[derive(Default)]
pub struct Grants(Vec<Grant>);

#[derive(Clone)]
pub struct Grant {
    /// Its namespace and name.
    pub account: [String; 2],
    /// The namespace that it holds in, if not all.
    pub scope: Option<String>,
    /// `*` for all.
    pub group: String,
    /// It covers a status, which is for a kind's own operator to write.
    pub reports: bool,
    /// It names that status. A mere user of a group may have been given all of it, but would not ask for that.
    pub claims_it: bool,
}

impl Grants {
    /// Takes both kinds of each.
    pub fn new(roles: &[Object], bindings: &[Object]) -> Self {
        let roles: HashMap<_, _> = roles.iter().map(|role| ((role.namespace(), role.name()), role)).collect();
        let mut all = Vec::new();
        for binding in bindings {
            let namespace = binding.namespace().filter(|_| binding.text("/roleRef/kind") == "Role");
            let rules = roles
                .get(&(namespace, binding.text("/roleRef/name")))
                .map_or(&[][..], |role| role.items("/rules"));
            let groups: BTreeSet<_> = rules.iter().flat_map(written_groups).collect();
            for subject in
                binding.items("/subjects").iter().filter(|subject| subject["kind"] == "ServiceAccount")
            {
                let home = subject["namespace"].as_str().or(binding.namespace());
                let account =
                    [home, subject["name"].as_str()].map(|part| part.unwrap_or_default().to_owned());
                all.extend(groups.iter().map(|(group, reports, claims_it)| Grant {
                    account: account.clone(),
                    scope: binding.namespace().map(str::to_owned),
                    group: (*group).to_owned(),
                    reports: *reports,
                    claims_it: *claims_it,
                }));
            }
        }
        Self(all)
    }

    pub fn of<'a>(&'a self, workload: &'a Object) -> impl Iterator<Item = &'a Grant> {
        let name = pod_spec(workload)["serviceAccountName"]
            .as_str()
            .filter(|name| !name.is_empty())
            .unwrap_or("default");
        self.0.iter().filter(move |grant| grant.account == [workload.namespace().unwrap_or_default(), name])
    }

    /// The namespaces of the accounts that are given a group by name, in this namespace.
    pub fn homes_of_operators(&self, group: &str, namespace: &str) -> BTreeSet<&str> {
        self.0
            .iter()
            .filter(|grant| grant.names(group, namespace))
            .map(|grant| grant.account[0].as_str())
            .collect()
    }
}

impl Grant {
    pub fn names(&self, group: &str, namespace: &str) -> bool {
        self.group == group && self.scope.as_ref().is_none_or(|scope| scope == namespace)
    }
}

fn written_groups(rule: &Value) -> impl Iterator<Item = (&str, bool, bool)> {
    let list = |field: &str| rule[field].as_array().into_iter().flatten().filter_map(Value::as_str);
    let writes = list("verbs").any(|verb| ["update", "patch", "*"].contains(&verb));
    let claims_it = list("resources").any(|resource| resource.ends_with("/status"));
    let reports = claims_it || list("resources").any(|resource| resource == "*");
    list("apiGroups")
        .filter(move |group| writes && (is_custom(group) || *group == "*"))
        .map(move |group| (group, reports, claims_it))
}
