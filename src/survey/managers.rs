//! What manages each namespace: Helm, Argo CD, Flux or an operator.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Holdings, Managed, Source};
use super::operators::Operation;
use super::report::Management;
use crate::api::{Check, Finding, Kind, Object};
use crate::plan::gitops::{self, Manager};

#[derive(Default)]
pub struct Managers {
    pub all: BTreeSet<Management>,
    /// Something would start its workloads again, unless it were paused.
    pub has_gitops: bool,
    pub findings: Vec<Finding>,
}

/// The cluster's GitOps resources, by their names.
type Resources<'a> = BTreeMap<String, Vec<(&'a Kind, Object)>>;

pub fn find<'a>(source: &'a Source, operations: &[Operation]) -> BTreeMap<&'a str, Managers> {
    let mut resources = Resources::new();
    for (kind, resource) in source.kept(gitops::manages) {
        resources.entry(resource.name().to_owned()).or_default().push((kind, resource));
    }
    let mut found: BTreeMap<_, _> =
        source.surveyed().map(|(name, holdings)| (name, marked(source, holdings, &resources))).collect();
    for operation in operations.iter().filter(|it| it.pods.is_some() || it.is_certain) {
        let kind = &operation.resource.reference.kind;
        let name =
            operation.sole_operator().map_or_else(|| format!("of {}", kind.resource()), |it| it.path());
        if let Some(managers) = found.get_mut(operation.namespace()) {
            managers.all.insert(Management { tool: "Operator", name });
        }
    }
    found
}

fn marked(source: &Source, holdings: &Holdings, resources: &Resources) -> Managers {
    let releases = holdings.releases.iter().map(|name| Management { tool: "Helm", name: name.clone() });
    let mut found = Managers { all: releases.collect(), ..Managers::default() };
    for (manager @ Manager { group, kind, name, .. }, Managed { object, is_a_workload }) in &holdings.managers
    {
        let is_it =
            |(its_kind, it): &(&Kind, Object)| its_kind.id() == (*group, *kind) && manager.is(it, object);
        let is_here = resources.get(name).is_some_and(|all| all.iter().any(is_it));
        let may_be_here = is_here || source.gaps.iter().any(|gap| gap.what.ends_with(group));
        // Pausing does no harm where there turns out to be nothing to pause.
        found.has_gitops |= may_be_here || manager.is_certain;
        if is_here || manager.is_certain {
            found.all.insert(Management { tool: manager.tool(), name: name.clone() });
        }
        if manager.is_certain && *is_a_workload && !may_be_here {
            found.findings.push(Finding::blocker(Check::GitOps, object, manager.describe_absence()));
        }
    }
    found
}
