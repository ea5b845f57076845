//! Finding the source's controllers that would start a parked application again: GitOps, and operators.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use futures::future::try_join_all;

use super::context::RunContext;
use crate::api::{Kind, Object, ObjectRef};
use crate::cluster::Query;
use crate::plan::gitops::{self, Manager};
use crate::plan::handoff::Role;
use crate::plan::{Inventory, Wave, effects, hold, select};
use crate::supervision::{Failure, Result};

pub const OPERATOR_KINDS: [(&str, &str); 2] = [("apps", "Deployment"), ("apps", "StatefulSet")];

pub struct Controller {
    pub reference: ObjectRef,
    pub resource: Object,
    pub role: Role,
    /// Those of the run's that it manages anything for, directly or not.
    pub namespaces: BTreeSet<String>,
    /// One of the workloads that it manages itself.
    pub workload: Option<ObjectRef>,
    /// By its place among them all.
    pub parent: Option<usize>,
}

#[derive(Default)]
pub struct GitOps {
    /// Each comes before its parent.
    pub controllers: Vec<Controller>,
    /// Those that a workload or a controller names and that this cluster lacks, with what names them.
    pub elsewhere: Vec<(Manager, ObjectRef)>,
}

/// An object that says what manages it.
struct Lead {
    manager: Manager,
    managed: ObjectRef,
    namespaces: BTreeSet<String>,
    is_a_workload: bool,
    child: Option<ObjectRef>,
}

pub async fn find_gitops(run: &RunContext, inventory: &Inventory) -> Result<GitOps> {
    let (mut leads, mut resources) = (first_leads(run, inventory).await?, HashMap::new());
    let (mut found, mut parents) = (GitOps::default(), HashMap::new());
    while let Some(Lead { manager, managed, namespaces, is_a_workload, child }) = leads.pop_front() {
        if !resources.contains_key(&manager) {
            resources.insert(manager.clone(), resources_of(run, &manager).await?);
        }
        let its_own: Vec<_> =
            resources[&manager].iter().filter(|(_, resource)| manager.is(resource, &managed)).collect();
        let is_named = found.elsewhere.iter().any(|(other, _)| *other == manager);
        if its_own.is_empty() && manager.is_certain && (is_a_workload || child.is_some()) && !is_named {
            found.elsewhere.push((manager.clone(), managed.clone()));
        }
        for (reference, resource) in
            its_own.into_iter().filter(|(reference, _)| Some(reference) != child.as_ref())
        {
            parents.extend(child.clone().map(|child| (child, reference.clone())));
            let controller = found.controller(reference, resource);
            controller.role.is_direct |= child.is_none();
            controller.workload = controller.workload.take().or(is_a_workload.then(|| managed.clone()));
            // This also ends a ring of them.
            if !namespaces.is_subset(&controller.namespaces) {
                controller.namespaces.extend(namespaces.iter().cloned());
                let (managed, namespaces, child) =
                    (reference.clone(), namespaces.clone(), Some(reference.clone()));
                leads.extend(Manager::of(resource).map(|manager| Lead {
                    manager,
                    managed,
                    namespaces,
                    is_a_workload: false,
                    child,
                }));
            }
        }
    }
    found.arrange(run, inventory, &parents);
    Ok(found)
}

/// Only workloads can be started again, but all that manages anything is to be handed over.
async fn first_leads(run: &RunContext, inventory: &Inventory) -> Result<VecDeque<Lead>> {
    let items =
        inventory.items.iter().filter(|item| item.wave == Wave::Workloads || run.spec().pause_git_ops);
    let of_items = items.filter_map(|item| {
        let (desired, namespace) = (item.desired.unpack(), item.source.namespace.clone()?);
        let manager = Manager::of(&hold::peek(&desired).unwrap_or(desired))?;
        let is_a_workload = item.wave == Wave::Workloads && !effects::mutes(item.source.kind.id());
        Some(Lead {
            manager,
            managed: item.source.clone(),
            namespaces: [namespace].into(),
            is_a_workload,
            child: None,
        })
    });
    let of_operators = find_operators(run).await?.into_iter().filter_map(|(kind, operator)| {
        let (managed, namespaces) = (operator.reference(&kind), run.planner.namespaces.clone());
        Some(Lead {
            manager: Manager::of(&operator)?,
            child: Some(managed.clone()),
            managed,
            namespaces,
            is_a_workload: true,
        })
    });
    Ok(of_items.chain(of_operators).collect())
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
    fn controller(&mut self, reference: &ObjectRef, resource: &Object) -> &mut Controller {
        let at =
            self.controllers.iter().position(|known| known.reference == *reference).unwrap_or_else(|| {
                let (role, namespaces, workload, parent) = Default::default();
                let (reference, resource) = (reference.clone(), resource.clone());
                self.controllers.push(Controller { reference, resource, role, namespaces, workload, parent });
                self.controllers.len() - 1
            });
        &mut self.controllers[at]
    }

    fn arrange(&mut self, run: &RunContext, inventory: &Inventory, parents: &HashMap<ObjectRef, ObjectRef>) {
        let depth = |one: &ObjectRef| {
            std::iter::successors(Some(one), |one| parents.get(*one)).take(parents.len() + 1).count()
        };
        self.controllers.sort_by_cached_key(|controller| std::cmp::Reverse(depth(&controller.reference)));
        let places: HashMap<_, _> =
            self.controllers.iter().map(|controller| controller.reference.clone()).zip(0..).collect();
        let moving: HashSet<_> = inventory.items.iter().map(|item| item.source_uid.as_str()).collect();
        for Controller { reference, resource, role, parent, .. } in &mut self.controllers {
            *parent = parents.get(reference).and_then(|parent| places.get(parent).copied());
            role.parent = parents.get(reference).map(ToString::to_string);
            role.moves = moving.contains(resource.uid());
            let others = gitops::namespaces(resource)
                .into_iter()
                .filter(|name| !run.planner.namespaces.contains(*name));
            role.other_namespaces = others.map(str::to_owned).collect();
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
