//! What the application needs, and a run would leave behind.

use std::collections::HashSet;
use std::rc::Rc;

use super::Preflight;
use crate::api::{Check, Finding, Gravity, Kind, Object, names};
use crate::cluster::Query;
use crate::migration::volume::{Usage, Volume};
use crate::plan::{fitness, pods, select};
use crate::supervision::Failure;

impl Preflight<'_> {
    pub(super) async fn check_leftovers(&self) -> Result<(), Failure> {
        let moving: HashSet<_> = self.inventory.items.iter().map(|item| &item.source).collect();
        for namespace in &self.run.planner.namespaces {
            let is_left = |claim: &Object| {
                claim.text("/status/phase") == "Bound" && !moving.contains(&claim.reference(&Kind::CLAIM))
            };
            let claims = Query::within(&Kind::CLAIM, namespace);
            let left = self.run.here().list_as(&claims, |claim| Some(claim).filter(is_left)).await?;
            let names: Vec<_> = left.iter().map(Object::name).collect();
            let usage = if left.is_empty() {
                Usage::default()
            } else {
                Usage::of(self.run, namespace, &names).await?
            };
            for (item, workload) in
                self.workloads().filter(|(item, _)| item.source.namespace.as_ref() == Some(namespace))
            {
                let is_needed = |claim: &&Object| {
                    fitness::may_use(&workload, claim)
                        || usage.owners_of_users(claim.name()).any(|owner| owner == item.source_uid)
                };
                for claim in left.iter().filter(is_needed) {
                    let copy = Kind::CLAIM.at(self.run.spec().destination_namespace(namespace), claim.name());
                    let copy = self.there(&copy).get_if_allowed(&copy).await?;
                    let is_meant = select::opts_out(claim)
                        && copy.as_ref().and_then(fitness::flaw_as_it_stands).is_none();
                    let problem = format!(
                        "it uses claim {}, which does not move, so it would start without that data; include the claim",
                        claim.name()
                    );
                    let severity = if is_meant { Gravity::Warning } else { self.if_started() };
                    self.report(Finding::new(severity, Check::Unmoved, &item.source, problem));
                }
                for (kind, name) in pods::required_objects(&workload) {
                    let (here, there) = (
                        kind.at(namespace, &name),
                        kind.at(self.run.spec().destination_namespace(namespace), &name),
                    );
                    if moving.contains(&here)
                        || self
                            .run
                            .here()
                            .get(&here)
                            .await?
                            .is_none_or(|found| select::is_generated(&kind, &found))
                    {
                        continue;
                    }
                    if let Some(None) = self.if_allowed(
                        Check::Unmoved,
                        &there.to_string(),
                        self.there(&there).get(&there).await,
                    )? {
                        let problem = format!(
                            "it needs {kind} {name}, which does not move; include that, or create it on the destination"
                        );
                        self.report(Finding::new(self.if_started(), Check::Unmoved, &item.source, problem));
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn check_new_claims(&self, volumes: &[Rc<Volume>]) {
        let known: HashSet<_> = volumes.iter().map(|volume| &volume.claim.source_uid).collect();
        for claim in self.inventory.bound_claims().filter(|claim| !known.contains(&claim.source_uid)) {
            self.report(Finding::blocker(
                Check::Volume,
                &claim.source,
                "it was bound after the copy had begun; run again",
            ));
        }
    }

    /// A mistyped name would map nothing, and say nothing.
    pub(super) async fn check_mappings(&self) -> Result<(), Failure> {
        for name in self.run.spec().storage_class_mapping.keys().filter(|name| names::is_subdomain(name)) {
            let class = Kind::STORAGE_CLASS.named(name);
            if self.run.here().get(&class).await?.is_none() {
                self.report(Finding::warning(
                    Check::Class,
                    class,
                    "spec.storageClassMapping maps it, but the source has no such class; check its spelling",
                ));
            }
        }
        Ok(())
    }
}
