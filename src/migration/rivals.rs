//! Finding the source's controllers that would start a parked application again: GitOps, and operators.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use futures::future::try_join_all;

use super::context::RunContext;
use crate::api::{Kind, Object, ObjectRef};
use crate::cluster::Query;
use crate::plan::gitops::{self, Managed, Manager};
use crate::plan::handoff::Role;
use crate::plan::operators::OPERATOR_KINDS;
use crate::plan::{Inventory, Wave, effects, select};
use crate::supervision::{Failure, Result};

pub struct Controller {
    pub reference: ObjectRef,
    pub resource: Object,
    pub role: Role,
    /// One of the workloads that it manages itself.
    pub workload: Option<ObjectRef>,
}

#[derive(Default)]
pub struct GitOps {
    /// Each comes before its parents.
    pub controllers: Vec<Controller>,
    /// Those that a workload or a controller names and that this cluster lacks, with what names them.
    pub elsewhere: Vec<(Manager, ObjectRef)>,
    /// Those that serve other namespaces too and can start nothing of these, with something that they manage here.
    pub shared: BTreeMap<ObjectRef, ObjectRef>,
}

/// An object that says what manages it.
#[derive(Clone)]
struct Lead {
    managed: ObjectRef,
    what: What,
    namespaces: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum What {
    Workload,
    /// One that the run is to stop.
    Operator,
    Controller,
    Other,
}

pub async fn find_gitops(run: &RunContext, inventory: &Inventory) -> Result<GitOps> {
    let (mut leads, mut resources) = (first_leads(run, inventory).await?, HashMap::new());
    let mut found = GitOps::default();
    while let Some((manager, lead)) = leads.pop_front() {
        if !resources.contains_key(&manager) {
            resources.insert(manager.clone(), resources_of(run, &manager).await?);
        }
        let its_own: Vec<_> =
            resources[&manager].iter().filter(|(_, resource)| manager.is(resource, &lead.managed)).collect();
        let is_named = found.elsewhere.iter().any(|(other, _)| *other == manager);
        if its_own.is_empty() && manager.is_certain && lead.what != What::Other && !is_named {
            found.elsewhere.push((manager.clone(), lead.managed.clone()));
        }
        for (reference, resource) in its_own.into_iter().filter(|(reference, _)| *reference != lead.managed) {
            if lead.what == What::Other && other_namespaces(run, resource).next().is_some() {
                found.shared.entry(reference.clone()).or_insert_with(|| lead.managed.clone());
            } else if let Some(next) = found.follow(&lead, reference, resource) {
                leads.extend(next.for_each_of(Manager::of(resource)));
            }
        }
    }
    found.arrange(run, inventory);
    Ok(found)
}

/// Only workloads can be started again, but all that manages anything is to be handed over.
async fn first_leads(run: &RunContext, inventory: &Inventory) -> Result<VecDeque<(Manager, Lead)>> {
    let mut leads = VecDeque::new();
    for item in inventory.items.iter().filter(|item| !item.kept_by.is_empty()) {
        let Some(namespace) = item.source.namespace.clone() else { continue };
        let is_a_workload = item.wave == Wave::Workloads && !effects::mutes(item.source.kind.id());
        if is_a_workload || run.spec().pause_git_ops {
            let what = if is_a_workload { What::Workload } else { What::Other };
            let lead = Lead { managed: item.source.clone(), what, namespaces: [namespace].into() };
            leads.extend(lead.for_each_of(item.kept_by.clone()));
        }
    }
    for (kind, operator) in find_operators(run).await? {
        let (managed, namespaces) = (operator.reference(&kind), run.planner.namespaces.clone());
        leads.extend(Lead { managed, what: What::Operator, namespaces }.for_each_of(Manager::of(&operator)));
    }
    Ok(leads)
}

impl Lead {
    fn for_each_of(self, managers: Vec<Manager>) -> impl Iterator<Item = (Manager, Self)> {
        managers.into_iter().map(move |manager| (manager, self.clone()))
    }
}

fn other_namespaces<'a>(run: &RunContext, resource: &'a Object) -> impl Iterator<Item = &'a str> {
    let all = gitops::managed(resource).map(|one| one.namespace);
    all.filter(|namespace| !namespace.is_empty() && !run.planner.namespaces.contains(*namespace))
}

async fn resources_of(run: &RunContext, manager: &Manager) -> Result<Vec<(ObjectRef, Object)>> {
    let Some(kind) = run.clusters.served_by_source.preferred((manager.group, manager.kind)) else {
        return Ok(Vec::new());
    };
    let found = run
        .clusters
        .source()
        .list_if_allowed(&Query::all(kind).with_field("metadata.name", &manager.name))
        .await?;
    Ok(found.into_iter().map(|resource| (resource.reference(kind), resource)).collect())
}

impl GitOps {
    pub fn parents_of<'a>(&'a self, child: &'a Controller) -> impl Iterator<Item = &'a Controller> {
        self.controllers.iter().filter(|one| child.role.parents.contains(&one.reference))
    }

    /// Records that a resource manages what the lead names. Gives the lead to its own parents, if there is news for them.
    fn follow(&mut self, lead: &Lead, reference: &ObjectRef, resource: &Object) -> Option<Lead> {
        if let Some(child) = self.find(&lead.managed).filter(|_| lead.what == What::Controller) {
            child.role.parents.insert(reference.clone());
        }
        if self.find(reference).is_none() {
            let (reference, resource) = (reference.clone(), resource.clone());
            self.controllers.push(Controller { reference, resource, role: Role::default(), workload: None });
        }
        let Controller { role, workload, .. } = self.find(reference)?;
        role.is_direct |= matches!(lead.what, What::Workload | What::Other);
        if matches!(lead.what, What::Workload | What::Operator) {
            workload.get_or_insert_with(|| lead.managed.clone());
        }
        if lead.what == What::Operator {
            role.operator = Some(lead.managed.clone());
        }
        // This also ends a ring of them.
        let is_news = !lead.namespaces.is_subset(&role.namespaces);
        role.namespaces.extend(lead.namespaces.iter().cloned());
        is_news.then(|| Lead { managed: reference.clone(), what: What::Controller, ..lead.clone() })
    }

    fn find(&mut self, reference: &ObjectRef) -> Option<&mut Controller> {
        self.controllers.iter_mut().find(|known| known.reference == *reference)
    }

    fn arrange(&mut self, run: &RunContext, inventory: &Inventory) {
        let uids: HashSet<_> = inventory.items.iter().map(|item| item.source_uid.as_str()).collect();
        let sources = inventory.items.iter().map(|item| &item.source);
        let moving: HashSet<_> = sources
            .map(|one| Managed { kind: &one.kind.name, namespace: one.namespace(), name: &one.name })
            .collect();
        let stays = |one: &Managed<'_>| {
            let is_in_reach = one.namespace.is_empty() || run.planner.namespaces.contains(one.namespace);
            is_in_reach && one.kind != Kind::NAMESPACE.name && !moving.contains(one)
        };
        let mut rest = std::mem::take(&mut self.controllers);
        while !rest.is_empty() {
            let has_a_child =
                |one: &Controller| rest.iter().any(|other| other.role.parents.contains(&one.reference));
            // In a ring, any may come first.
            let mut next = rest.remove(rest.iter().position(|one| !has_a_child(one)).unwrap_or(0));
            let Controller { reference, resource, role, .. } = &mut next;
            role.moves = uids.contains(resource.uid());
            role.other_namespaces = other_namespaces(run, resource).map(str::to_owned).collect();
            role.staying = gitops::managed(resource)
                .filter(stays)
                .map(|one| format!("{} {}", one.kind, one.name))
                .collect();
            let mut children = self.controllers.iter().filter(|child| child.role.parents.contains(reference));
            role.operator =
                role.operator.take().or_else(|| children.find_map(|child| child.role.stays_for().cloned()));
            self.shared.remove(reference);
            self.controllers.push(next);
        }
    }
}

/// Those that `spec.stopOperators` names, for a run that stops its source.
pub async fn find_operators(run: &RunContext) -> Result<Vec<(Kind, Object)>> {
    let find = async |entry: &String| {
        let (namespace, name) = entry.split_once('/').unwrap_or_default();
        let refuse =
            |problem: &str| Err(Failure::permanent(format!("spec.stopOperators names {entry}, {problem}")));
        if !run.migration.may_reach(namespace) {
            return refuse("which is in another namespace; run it from the admin namespace");
        }
        for kind in OPERATOR_KINDS.into_iter().filter_map(|id| run.clusters.served_by_source.preferred(id)) {
            match run.clusters.source().get(&kind.at(namespace, name)).await? {
                Some(operator) if select::is_drovers(&operator) => {
                    return refuse("which is Drover itself; correct that");
                }
                Some(operator) => return Ok((kind.clone(), operator)),
                None => {}
            }
        }
        refuse("which is no Deployment or StatefulSet of the source; correct that")
    };
    try_join_all(run.spec().stop_operators.iter().filter(|_| run.spec().stops_the_source()).map(find)).await
}
