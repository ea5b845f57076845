//! Which operator serves each namespace's custom resources, going by what its account may write.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Holdings, Pods, Resource, Source, Stop};
use crate::api::{Kind, ObjectRef};
use crate::plan::operators::{Grant, Grants, OPERATOR_KINDS};
use crate::plan::select;

/// The resources of one kind in one namespace.
pub struct Operation<'a> {
    /// One of them, and one with pods if any has.
    pub resource: &'a Resource,
    pub pods: Option<Pods>,
    /// Their Deployments or StatefulSets.
    pub operators: BTreeSet<ObjectRef>,
    /// Those may write the resources' status. Otherwise they may be mere users of the kind.
    pub is_certain: bool,
    /// The namespaces whose move would bring its CRD.
    pub definers: BTreeSet<String>,
}

impl Operation<'_> {
    pub fn namespace(&self) -> &str {
        self.resource.reference.namespace()
    }

    /// Whether the source's operator must be running, to stop its pods or to make them again in a rollback.
    pub fn needs_its_operator(&self) -> bool {
        matches!(
            (self.resource.stop, self.pods),
            (Stop::ByItsOperator, Some(_)) | (Stop::ByDrover, Some(Pods::Bare))
        )
    }

    pub fn cannot_be_paused(&self) -> bool {
        self.pods.is_some() && self.resource.stop == Stop::Unknown
    }

    pub fn sole_operator(&self) -> Option<&ObjectRef> {
        self.operators.first().filter(|_| self.is_certain && self.operators.len() == 1)
    }
}

pub fn find(source: &Source) -> Vec<Operation<'_>> {
    let resources: Vec<_> = source.surveyed().flat_map(|(_, holdings)| one_of_each_kind(holdings)).collect();
    let writers = if resources.is_empty() { BTreeMap::new() } else { writers(source) };
    let mut operations = Vec::new();
    for (resource, pods) in resources {
        let (group, namespace) = (&*resource.reference.kind.group, resource.reference.namespace());
        let able =
            writers.get(group).into_iter().flatten().filter(|(_, grant)| grant.names(group, namespace));
        let is_certain = able.clone().any(|(_, grant)| grant.reports);
        let definers = able
            .clone()
            .filter(|(_, grant)| grant.claims_it)
            .map(|(it, _)| it.namespace().to_owned())
            .collect();
        let operators =
            able.filter(|(_, grant)| grant.reports == is_certain).map(|(it, _)| it.clone()).collect();
        operations.push(Operation { resource, pods, operators, is_certain, definers });
    }
    operations
}

/// Pods count for the resource that they hang from, however indirectly.
fn one_of_each_kind(holdings: &Holdings) -> impl Iterator<Item = (&Resource, Option<Pods>)> {
    let all = &holdings.resources;
    let mut kinds: BTreeMap<_, _> = all.values().map(|one| (&one.reference.kind, (one, None))).collect();
    for (uid, pods) in &holdings.with_pods {
        let parent = |one: &&Resource| one.owners.iter().find_map(|owner| all.get(owner));
        // Owners can form a ring.
        let Some(top) = std::iter::successors(all.get(uid), parent).take(all.len()).last() else { continue };
        let known = kinds.get(&top.reference.kind).and_then(|(_, pods)| *pods);
        kinds.insert(&top.reference.kind, (top, known.max(Some(*pods))));
    }
    kinds.into_values()
}

/// The workloads that may write to each API group.
fn writers(source: &Source) -> BTreeMap<String, Vec<(ObjectRef, Grant)>> {
    let both = |own: Kind, clusters: Kind| Vec::from_iter(source.all(&own).chain(source.all(&clusters)));
    let grants = Grants::new(
        &both(Kind::ROLE, Kind::CLUSTER_ROLE),
        &both(Kind::ROLE_BINDING, Kind::CLUSTER_ROLE_BINDING),
    );
    let mut writers = BTreeMap::<_, Vec<_>>::new();
    for (kind, workload) in source.kept(|kind| OPERATOR_KINDS.contains(&kind.id())) {
        for grant in grants.of(&workload).filter(|_| !select::is_drovers(&workload)) {
            writers.entry(grant.group.clone()).or_default().push((workload.reference(kind), grant.clone()));
        }
    }
    writers
}
