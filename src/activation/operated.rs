//! Stopping what an operator runs: first its resource, then its own turn, and only then its workloads.
//!
//! Scaling down what an operator still manages would only be undone, perhaps after the switch. It would also hide
//! an operator that has not stopped at all.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::try_join_all;

use super::Workloads;
use crate::api::{Field, Kind, Object, RegisteredKind};
use crate::cluster::{Cluster, Dependents, Query};
use crate::plan::application::Application;
use crate::plan::operators::{Grant, Grants, OPERATOR_KINDS};
use crate::plan::{pods, select, signs};
use crate::supervision::{Failure, Result};

/// The resources of a stop whose operators must have their turn.
#[derive(Clone, Default)]
pub struct Operated {
    resources: Vec<(Kind, Object, Application)>,
    /// The UIDs of the workloads that may be those operators, and are being stopped too.
    operators: HashSet<String>,
}

impl Operated {
    pub fn is_empty(&self) -> bool {
        self.resources.is_empty()
    }

    /// Whether this must be left alone until then.
    pub fn defers(&self, object: &Object) -> bool {
        self.covers(object) || self.operators.contains(object.uid())
    }

    /// Whether this belongs to one of them.
    pub fn covers(&self, object: &Object) -> bool {
        self.resources.iter().any(|(_, resource, own)| own.has(object) && resource.uid() != object.uid())
    }
}

impl Workloads<'_> {
    pub fn operated(&self, stopping: &[&(Kind, Object)], listing: &[(Kind, Object)]) -> Operated {
        let has_a_turn = |(kind, resource): &&&(Kind, Object)| {
            let has_more_to_do = |it: &RegisteredKind| it.awaits_its_operator() || !it.deletes.is_empty();
            self.registry.readable(kind.id()).is_some_and(has_more_to_do) && self.is_on(kind, resource)
        };
        let with_its_own = |(kind, resource): &&(Kind, Object)| {
            (kind.clone(), resource.clone(), Application::of([resource].into_iter(), listing, &self.registry))
        };
        let resources = stopping.iter().filter(has_a_turn).map(with_its_own).collect();
        let mut all = Operated { resources, ..Operated::default() };
        // One that belongs to another is paused by that one's operator.
        all.resources =
            all.resources.iter().filter(|(_, resource, _)| !all.covers(resource)).cloned().collect();
        all
    }

    /// The same, and their operators, where those are stopping too: each needs to run for its turn.
    pub async fn in_turn(
        &self,
        stopping: &[&(Kind, Object)],
        listing: &[(Kind, Object)],
    ) -> Result<Operated> {
        let mut all = self.operated(stopping, listing);
        let is_a_candidate =
            |(kind, one): &&&(Kind, Object)| OPERATOR_KINDS.contains(&kind.id()) && !all.covers(one);
        let candidates: Vec<_> = stopping.iter().filter(is_a_candidate).map(|(_, one)| one).collect();
        if all.is_empty() || candidates.is_empty() {
            return Ok(all);
        }
        let grants = read_grants(self.cluster, Some(self.namespace)).await?;
        let serves = |grant: &Grant| {
            grant.names("*", self.namespace)
                || all.resources.iter().any(|(kind, ..)| grant.names(&kind.group, self.namespace))
        };
        let is_one = |one: &&Object| match &grants {
            Some(grants) => grants.of(one).any(serves),
            // An operator seldom has a claim, and whatever has one is best stopped at once.
            None => !pods::has_a_claim(one),
        };
        all.operators = candidates.into_iter().filter(is_one).map(|one| one.uid().to_owned()).collect();
        Ok(all)
    }

    /// Returns once each operator has acted on its pause. `on_wait` is told of one that has not.
    pub async fn await_stop(
        &self,
        operated: &Operated,
        patience: Duration,
        on_wait: impl Fn(String),
    ) -> Result<()> {
        for (kind, resource, own) in &operated.resources {
            let Some(registered) = self.registry.readable(kind.id()) else { continue };
            let reference = resource.reference(kind);
            let lateness = format!(
                "the operator of {reference} had not stopped it; see that it runs, and that it is of a version and in a \
                 state to act on its registration"
            );
            on_wait(lateness.clone());
            let has_stopped = |live: Option<&Object>| {
                live.is_none_or(|live| signs::all_hold(&registered.stopped_when, live))
            };
            let is_writing = |pod: &Object| {
                registered.stops_its_pods
                    && own.has(pod)
                    && pods::has_a_claim(pod)
                    && !select::is_finished(&Kind::POD, pod)
            };
            let all_pods = Query::within(&Kind::POD, self.namespace);
            let (live, left) = tokio::try_join!(
                self.cluster.wait_until(&reference, patience, has_stopped),
                self.cluster.wait_until_all(&all_pods, patience, |pods| !pods.iter().any(is_writing))
            )?;
            if !has_stopped(live.as_ref()) || left.iter().any(is_writing) {
                return Err(Failure::permanent(lateness));
            }
        }
        Ok(())
    }

    /// What they make again, and that would keep their pods running.
    pub async fn delete_leftovers(&self, operated: &Operated) -> Result<()> {
        for (kind, resource, _) in &operated.resources {
            let Some(registered) = self.registry.readable(kind.id()) else { continue };
            let is_its_own = |one: &&Object| one.label(&registered.member_label) == Some(resource.name());
            for (name, group) in registered.deletes.iter().filter_map(|kind| kind.split_once('.')) {
                let Some(kind) = self.catalog.preferred((group, name)) else { continue };
                let all = self.cluster.list(&Query::within(kind, self.namespace)).await?;
                try_join_all(
                    all.iter()
                        .filter(is_its_own)
                        .map(|one| self.cluster.delete(kind, one, Dependents::Delete)),
                )
                .await?;
            }
        }
        Ok(())
    }

    /// Some operators only stop managing their pods when they are paused.
    pub(super) async fn delete_named_pods(&self, kind: &Kind, resource: &Object) -> Result<()> {
        let Some(registered) = self.registry.readable(kind.id()) else { return Ok(()) };
        let lists =
            signs::pointers(&Field { path: registered.pods_path.clone(), ..Field::default() }, resource);
        let names = lists.iter().flat_map(|list| resource.items(list)).filter_map(|name| name.as_str());
        for name in names.filter(|name| !name.is_empty()) {
            if let Some(pod) = self.cluster.get(&Kind::POD.at(self.namespace, name)).await? {
                self.cluster.delete(&Kind::POD, &pod, Dependents::Delete).await?;
            }
        }
        Ok(())
    }
}

/// Those that hold in a namespace, or anywhere. `None` if the roles may not be read.
pub async fn read_grants(cluster: &Cluster, namespace: Option<&str>) -> Result<Option<Grants>> {
    let list = async |(kind, namespace): (Kind, Option<&str>)| {
        cluster.list(&namespace.map_or_else(|| Query::all(&kind), |name| Query::within(&kind, name))).await
    };
    let both =
        async |own: Kind, clusters: Kind| try_join_all([(own, namespace), (clusters, None)].map(list)).await;
    match tokio::try_join!(
        both(Kind::ROLE, Kind::CLUSTER_ROLE),
        both(Kind::ROLE_BINDING, Kind::CLUSTER_ROLE_BINDING)
    ) {
        Ok((roles, bindings)) => Ok(Some(Grants::new(&roles.concat(), &bindings.concat()))),
        Err(error) if error.is_forbidden() => Ok(None),
        Err(error) => Err(error.into()),
    }
}
