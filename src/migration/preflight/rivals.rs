//! What would fight the move: whatever could keep the source running, or start the copy early.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use serde_json::Value;

use super::{Preflight, check_behind};
use crate::activation::Switchboard;
use crate::api::{Check, Finding, Gravity, Kind, Object, ObjectRef};
use crate::cluster::{Persist, Query};
use crate::plan::application::Application;
use crate::plan::gitops::Manager;
use crate::plan::park::WORKLOADS;
use crate::plan::{Wave, pods};
use crate::supervision::Failure;

impl Preflight<'_> {
    pub(super) async fn check_gitops(&self) -> Result<(), Failure> {
        let mut managed = BTreeMap::new();
        for item in self.inventory.items.iter().filter(|item| item.wave == Wave::Workloads) {
            if let Some(manager) = Manager::of(&item.desired.unpack()) {
                managed.entry(manager).or_insert(&item.source);
            }
        }
        for (manager, workload) in managed {
            let resources = self.resources_of(&manager).await?;
            if resources.is_empty() || !resources.iter().all(|resource| manager.is_paused(resource)) {
                let Manager { kind, name, .. } = &manager;
                let otherwise =
                    if resources.is_empty() { ", wherever it is, and then waive this check" } else { "" };
                let problem = format!(
                    "{kind} {name} manages it, and would start it again once it was parked; {}{otherwise}",
                    manager.how_to_pause()
                );
                self.report(Finding::new(self.if_cut_over(), Check::GitOps, workload, problem));
            }
        }
        Ok(())
    }

    async fn resources_of(&self, manager: &Manager) -> Result<Vec<Object>, Failure> {
        let Some(kind) = self.run.served_here.preferred((manager.group, manager.kind)) else {
            return Ok(Vec::new());
        };
        let mut found =
            self.run.here().list(&Query::all(kind).with_field("metadata.name", &manager.name)).await?;
        found.retain(|one| manager.namespace.is_none() || manager.namespace.as_deref() == one.namespace());
        Ok(found)
    }

    pub(super) async fn check_source(&self) -> Result<(), Failure> {
        let (here, run) = (self.run.here(), self.run);
        let board = run.switchboard(&here);
        let check = async |namespace: &String| {
            let board = board.for_cutover(namespace, &run.subject.uid);
            let census = board.census().await?;
            let application = Application::new(self.inventory.within(namespace), &census);
            self.check_operators(namespace, &census, &application);
            if run.spec().stops_the_source() {
                self.check_pods(&census, &application);
                self.check_webhooks(&census, &application);
                let rehearse = |(kind, workload): &(Kind, Object)| {
                    self.rehearse_stop(&board, kind.clone(), workload.clone())
                };
                let running = board.running(&census, &application);
                self.rehearse_safeguard(&board, namespace, &running).await?;
                try_join_all(running.into_iter().map(rehearse)).await?;
            }
            Ok::<_, Failure>(())
        };
        for namespace in &run.planner.namespaces {
            check(namespace).await?;
        }
        Ok(())
    }

    fn check_operators(&self, namespace: &str, census: &[(Kind, Object)], application: &Application) {
        let registry = &self.run.planner.registry;
        let owners = census
            .iter()
            .filter(|(_, object)| application.has(object))
            .flat_map(|(_, object)| object.owners());
        let custom = owners.filter_map(|owner| {
            let (group, _) = owner.api_version.split_once('/').filter(|(group, _)| group.contains('.'))?;
            let kind = self.run.served_here.preferred((group, &owner.kind))?;
            let is_parkable =
                registry.registration(kind).is_some() || WORKLOADS.iter().any(|known| known.is(kind));
            Some((kind.at(namespace, &owner.name), is_parkable))
        });
        // One that a parkable resource owns in its turn is stopped through that.
        let is_moving = |operator: &ObjectRef| {
            let mut items = self.inventory.within(namespace);
            items.any(|item| {
                item.source.kind.is(&operator.kind)
                    && item.source.name == operator.name
                    && item.owners.is_empty()
            })
        };
        for (resource, is_parkable) in
            custom.collect::<BTreeSet<_>>().into_iter().filter(|(resource, _)| is_moving(resource))
        {
            if !is_parkable {
                let problem = "it owns pods, and nothing says how to pause its operator, which would start the copy at once \
                               and keep the source running; add an ApplicationRegistration for its kind";
                self.report(Finding::new(self.if_cut_over(), Check::Operator, &resource, problem));
            }
            if self.run.served_there.find(resource.kind.id()).is_none() {
                let problem = "the destination does not know its kind, so no operator there would start its pods; install the operator";
                self.report(Finding::new(self.if_started(), Check::Operator, &resource, problem));
            }
        }
    }

    /// Those that are served from the namespace, and so may lose their backend.
    fn check_webhooks(&self, census: &[(Kind, Object)], application: &Application) {
        let guards_a_restart = |hook: &Value| {
            let resources = hook["rules"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|rule| rule["resources"].as_array())
                .flatten();
            let mut resources = resources.filter_map(Value::as_str);
            hook["failurePolicy"] != "Ignore"
                && resources.any(|name| {
                    ["*", "*/*", "pods", "configmaps"].contains(&name)
                        || WORKLOADS.iter().any(|kind| kind.plural == name)
                })
        };
        for (kind, webhook) in census.iter().filter(|(kind, _)| kind.is_webhook()) {
            if application.has(webhook) {
                let problem = "it is switched off at the source with its backend, and stays so; serve it from elsewhere, if the source still needs it";
                self.report(Finding::warning(Check::Admission, webhook.reference(kind), problem));
            } else if webhook.items("/webhooks").iter().any(guards_a_restart) {
                let problem = "once its backend had stopped, it could refuse the writes that bring the source back; cut over from \
                               the admin namespace, or have it ignore failures";
                self.report(Finding::blocker(Check::Admission, webhook.reference(kind), problem));
            }
        }
    }

    fn check_pods(&self, census: &[(Kind, Object)], application: &Application) {
        let pods = census.iter().filter(|(kind, pod)| kind.is(&Kind::POD) && application.runs_in(pod));
        for (kind, pod) in pods {
            if let Some(claim) =
                application.claim_held_by(pod).filter(|_| !application.has(pod) && !pod.is_terminating())
            {
                let problem = format!(
                    "it uses claim {claim}, but does not move, so the run would not stop it; stop it, or include it"
                );
                self.report(Finding::blocker(Check::Writers, pod.reference(kind), problem));
            } else if pods::vanishes_before_it_stops(pod) {
                let problem = "it has no grace period, so it goes from the API before it has stopped, and the cutover \
                               must allow seconds for that; set terminationGracePeriodSeconds";
                self.report(Finding::warning(Check::Writers, pod.reference(kind), problem));
            }
        }
    }

    async fn rehearse_safeguard(
        &self,
        board: &Switchboard<'_>,
        namespace: &str,
        running: &[&(Kind, Object)],
    ) -> Result<(), Failure> {
        match board.safeguard(running, Persist::DryRun).await {
            Ok(claims) => {
                let is_used =
                    |claim: &Object| running.iter().any(|(_, one)| pods::uses_claim(one, claim.name()));
                for claim in claims.iter().filter(|claim| claim.is_terminating() && is_used(claim)) {
                    let problem = "it has been deleted, and only its pod keeps it, so a stop would end it; make its volume \
                                   Retain, and create the claim again";
                    self.report(Finding::blocker(Check::Volume, claim.reference(&Kind::CLAIM), problem));
                }
            }
            Err(failure) if failure.is_transient() => return Err(failure),
            Err(failure) => self.report(Finding::blocker(
                check_behind(&failure.to_string()),
                Kind::NAMESPACE.named(namespace),
                failure,
            )),
        }
        Ok(())
    }

    async fn rehearse_stop(
        &self,
        board: &Switchboard<'_>,
        kind: Kind,
        workload: Object,
    ) -> Result<(), Failure> {
        let rehearsed =
            if kind.is(&Kind::POD) { Ok(()) } else { board.rehearse_stop(&kind, &workload).await };
        if let Err(failure) = rehearsed {
            let check = check_behind(&failure.to_string());
            let remedy =
                if check == Check::Rights { "let the daemon update it" } else { "exempt Drover's parking" };
            let problem = format!("it could not be stopped: {failure}; {remedy}");
            self.report(Finding::blocker(check, workload.reference(&kind), problem));
        }
        Ok(())
    }

    fn if_cut_over(&self) -> Gravity {
        if self.run.spec().stops_the_source() { Gravity::Blocker } else { Gravity::Warning }
    }
}
