//! What every check is handed, and where it reports.
//!
//! A server judges nothing in a namespace that does not exist. What is bound for one is tried
//! in a stand-in, and the report says what that cannot show.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use crate::api::{Check, Finding, FindingSeverity, Kind, MigrationSpec, Object, ObjectRef};
use crate::apply::redact;
use crate::cluster::{Cluster, ClusterError, Persist, wording};
use crate::migration::context::{Clusters, RunContext};
use crate::migration::status::{PreflightEvent, RunEvent};
use crate::plan::{Inventory, Item, Wave, pauses};
use crate::supervision::{Cause, Failure, Result};

pub const STAND_IN: &str = "default";
/// A webhook that is down is an answer, and not something to wait out for each object.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Preflight<'a> {
    pub run: &'a RunContext,
    pub clusters: &'a Clusters,
    pub spec: &'a MigrationSpec,
    pub inventory: &'a Inventory,
    /// The destination namespaces that do not exist yet.
    pub absent: BTreeSet<String>,
    /// The checks have run before, so only blockers are reported.
    pub is_a_repeat: bool,
    /// How many there are, and the first.
    blockers: RefCell<Option<(u64, Finding)>>,
}

impl<'a> Preflight<'a> {
    pub fn new(run: &'a RunContext, inventory: &'a Inventory) -> Self {
        let (absent, blockers) = Default::default();
        Self {
            run,
            clusters: &run.clusters,
            spec: run.spec(),
            inventory,
            absent,
            is_a_repeat: false,
            blockers,
        }
    }

    /// Fails if any check has found a blocker.
    pub fn verdict(self) -> Result<()> {
        match self.blockers.into_inner() {
            None => Ok(()),
            Some((1, only)) => Err(Failure::permanent(format!("blocked by {only}"))),
            Some((count, first)) => Err(Failure::permanent(format!("{count} blockers, first {first}"))),
        }
    }

    pub fn report(&self, mut finding: Finding) {
        if finding.severity == FindingSeverity::Blocker && self.spec.waive_checks.contains(&finding.check) {
            finding.severity = FindingSeverity::Warning;
        }
        if finding.severity == FindingSeverity::Blocker {
            self.blockers.borrow_mut().get_or_insert_with(|| (0, finding.clone())).0 += 1;
        } else if self.is_a_repeat {
            return;
        }
        self.run.reporter.tell(RunEvent::Preflight(PreflightEvent::Finding(finding)));
    }

    /// What matters only beside the dry runs of other groups.
    pub fn note_for_a_plan(&self, event: PreflightEvent) {
        if self.spec.dry_run {
            self.run.reporter.tell(RunEvent::Preflight(event));
        }
    }

    pub fn block(&self, check: Check, object: impl Display, problem: impl Display) {
        self.report(Finding::blocker(check, object, problem));
    }

    pub fn destination_of(&self, target: &ObjectRef) -> Cluster {
        self.clusters.destination_of(target).impatient(PATIENCE)
    }

    pub fn namespace_to_try<'n>(&self, namespace: &'n str) -> &'n str {
        if self.absent.contains(namespace) { STAND_IN } else { namespace }
    }

    /// Each item that may have pods, as it would be once started.
    pub fn workloads(&self) -> impl Iterator<Item = (&'a Item, Object)> {
        let items = self.inventory.items.iter().filter(|item| item.wave == Wave::Workloads);
        items.map(|item| (item, self.run.planner.running_form(item)))
    }

    /// Those, and what their operators will make.
    pub fn all_workloads(&self) -> impl Iterator<Item = (&'a Item, Object)> {
        let rebuilt = self.inventory.rebuilt.iter().map(|item| (item, self.run.planner.running_form(item)));
        self.workloads().chain(rebuilt)
    }

    /// A blocker if this run starts the copy, and otherwise a warning.
    pub fn if_started(&self) -> FindingSeverity {
        FindingSeverity::blocker_if(self.spec.cutover || self.spec.start_applications)
    }

    /// A blocker if this run stops the source, and otherwise a warning.
    pub fn if_stopped(&self) -> FindingSeverity {
        FindingSeverity::blocker_if(self.spec.stops_the_source())
    }

    /// Finds out whether the source would let this controller be paused.
    pub async fn try_pause(&self, check: Check, kind: &Kind, controller: &Object) -> Result<()> {
        let (reference, mut paused) = (controller.reference(kind), controller.clone());
        if let Err(error) = pauses::pause(kind, &mut paused, "", "") {
            self.block(check, &reference, error);
        }
        match self.clusters.source().replace(kind, &paused, Persist::DryRun).await {
            Err(error) if error.is_conflict() => {}
            Err(error) if error.is_verdict() => {
                self.block(
                    check,
                    reference,
                    format!("it could not be paused: {error}; let the daemon update it"),
                );
            }
            tried => drop(tried?),
        }
        Ok(())
    }

    /// `None`, and a finding, if the pair may not read it.
    pub fn if_allowed<T>(
        &self,
        check: Check,
        what: &str,
        read: Result<T, ClusterError>,
    ) -> Result<Option<T>> {
        match read {
            Err(error) if error.is_forbidden() => {
                let problem =
                    "the pair may not read that on the destination; plan with an administrator's pair";
                self.report(Finding::unchecked(check, what, problem));
                Ok(None)
            }
            read => Ok(Some(read?)),
        }
    }

    /// Reports a server's answer about `what`, which is the item or its pods. No answer is an error.
    pub fn refused(&self, item: &Item, what: &str, error: ClusterError) -> Result<()> {
        let Some(status) = error.status().filter(|_| error.is_verdict()) else {
            return Err(Failure::transient(error));
        };
        let said =
            redact(item, if status.message.is_empty() { error.to_string() } else { status.message.clone() });
        let (check, namespace) = (check_for(error.refusal()), item.target.namespace.as_deref());
        let is_the_stand_ins = namespace.is_some_and(|name| self.namespace_to_try(name) != name)
            && (check == Check::Quota || wording::names_namespace(&said, STAND_IN));
        let remedy = match check {
            Check::PodSecurity => "harden its pods, or lower the namespace's Pod Security level",
            Check::Quota => "raise the quota, or give its pods the requests and limits that it asks for",
            Check::NodePort => "free the port, or stop pinning it",
            Check::Rights => "grant the pair that",
            _ => "change it, or mend the destination's policy or webhook",
        };
        // What it refers to may be among the objects that are yet to arrive.
        self.report(if is_the_stand_ins || error.is_not_found() {
            let problem = format!("{what} could not be tried yet: {said}; migrate once, and plan again");
            Finding::unchecked(check, &item.source, problem)
        } else {
            let problem = format!("the destination would refuse {what}: {said}; {remedy}");
            Finding::blocker(check, &item.source, problem)
        });
        Ok(())
    }
}

/// Which check a server's refusal falls under.
pub fn check_for(refusal: Option<Cause>) -> Check {
    match refusal {
        Some(Cause::PodSecurity) => Check::PodSecurity,
        Some(Cause::QuotaExceeded | Cause::QuotaUnmet) => Check::Quota,
        Some(Cause::NodePortTaken | Cause::NodePortInvalid) => Check::NodePort,
        Some(Cause::NoRights) => Check::Rights,
        _ => Check::Admission,
    }
}
