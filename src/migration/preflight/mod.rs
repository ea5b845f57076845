//! Finding out beforehand what a run would do, and what would stop it. Nothing here writes,
//! except as a server's dry run.
//!
//! A server judges nothing in a namespace that does not exist. What is bound for one is rehearsed
//! in a stand-in, and the report says what that cannot show.

mod leftovers;
mod objects;
mod pods;
mod references;
mod rivals;
mod room;

use std::collections::BTreeSet;

use futures::future::try_join_all;

use super::forecast::Insight;
use super::inventory::Inventory;
use super::ledger::{Fact, Ledger};
use super::namespaces::cannot_create;
use super::run::Run;
use super::volume::{self, Driver};
use crate::api::{Check, Finding, Gravity, Kind, Object, Stage};
use crate::cluster::ClusterError;
use crate::plan::{Item, Wave};
use crate::supervision::Failure;

const STAND_IN: &str = "default";

struct Preflight<'a> {
    run: &'a Run,
    inventory: &'a Inventory,
    /// The destination namespaces that do not exist yet.
    absent: BTreeSet<String>,
    /// Whatever is not a blocker has been said before.
    is_a_repeat: bool,
}

/// The checks that take only a few requests. They report, and stop nothing.
pub async fn cheap(run: &Run, inventory: &Inventory) -> Result<(), Failure> {
    Preflight { run, inventory, absent: BTreeSet::new(), is_a_repeat: false }.check_cheaply().await
}

/// Every check. A blocker is an error.
pub async fn full(run: &Run, driver: &impl Driver, inventory: &Inventory) -> Result<(), Failure> {
    Preflight::new(run, inventory).await?.check(driver).await?;
    verdict(run).await
}

/// Just before the source is stopped, for what may have changed there while the copy was made.
pub async fn again(run: &Run, driver: &impl Driver, inventory: &Inventory) -> Result<(), Failure> {
    let preflight = Preflight { run, inventory, absent: BTreeSet::new(), is_a_repeat: true };
    if run.spec().includes_volumes() {
        preflight.check_new_claims(driver.volumes());
    }
    tokio::try_join!(preflight.check_source(), preflight.check_gitops(), preflight.check_leftovers())?;
    verdict(run).await
}

pub async fn dry_run(run: &Run, driver: &impl Driver) -> Result<(), Failure> {
    let inventory = run.read_with_needs().await?;
    let preflight = Preflight::new(run, &inventory).await?;
    preflight.check(driver).await?;
    if run.spec().probe {
        run.reporter.tell(Fact::Entered(Stage::Volumes));
        preflight.probe(driver).await?;
    } else if !driver.volumes().is_empty() {
        let problem = "the volumes' size, the way across and its speed show only when movers run; set spec.probe, \
                       or pass --probe";
        preflight.report(Finding::unchecked(Check::Volume, "the copy", problem));
    }
    verdict(run).await
}

async fn verdict(run: &Run) -> Result<(), Failure> {
    match run.reporter.consult(Ledger::blockers).await? {
        None => Ok(()),
        Some((1, only)) => Err(Failure::permanent(format!("blocked by {only}"))),
        Some((count, first)) => Err(Failure::permanent(format!("{count} blockers, first {first}"))),
    }
}

/// Which check a server's refusal falls under.
pub fn check_behind(refusal: &str) -> Check {
    let signs = [
        ("violates PodSecurity", Check::PodSecurity),
        ("exceeded quota", Check::Quota),
        ("failed quota", Check::Quota),
        ("nodePort", Check::NodePort),
        ("cannot create resource", Check::Rights),
        ("cannot update resource", Check::Rights),
        ("cannot get resource", Check::Rights),
    ];
    signs.into_iter().find(|(sign, _)| refusal.contains(sign)).map_or(Check::Admission, |(_, check)| check)
}

impl<'a> Preflight<'a> {
    async fn new(run: &'a Run, inventory: &'a Inventory) -> Result<Self, Failure> {
        let lacks =
            async |name: &str| Ok::<_, Failure>(run.lacks_namespace(name).await?.then(|| name.to_owned()));
        let absent =
            try_join_all(run.destination_namespaces().map(lacks)).await?.into_iter().flatten().collect();
        Ok(Self { run, inventory, absent, is_a_repeat: false })
    }

    async fn check(&self, driver: &impl Driver) -> Result<(), Failure> {
        self.check_namespaces().await?;
        self.check_cheaply().await?;
        let findings = driver.inspect(self.inventory, |namespace| self.venue(namespace).to_owned()).await?;
        findings.into_iter().for_each(|finding| self.report(finding));
        let additions = self.rehearse_objects().await?;
        tokio::try_join!(
            self.foresee_purge(),
            self.rehearse_pods(),
            self.check_quotas(&additions),
            self.check_capacity(&additions),
            self.check_schedulers(),
            self.check_source(),
            self.check_leftovers(),
        )
        .map(drop)
    }

    async fn check_cheaply(&self) -> Result<(), Failure> {
        self.check_unmoved_data();
        tokio::try_join!(self.check_classes(), self.check_mappings(), self.check_gitops()).map(drop)
    }

    async fn check_namespaces(&self) -> Result<(), Failure> {
        let may_create =
            self.absent.is_empty() || self.run.there(None).may_create("", "namespaces", None).await?;
        for namespace in self.absent.iter().map(|name| Kind::NAMESPACE.named(name)) {
            self.report(if may_create {
                let problem = format!(
                    "it does not exist on the destination, so its objects were tried in namespace {STAND_IN}, and \
                     policies that go by the namespace were not; create it there, and plan again"
                );
                Finding::unchecked(Check::Admission, &namespace, problem)
            } else {
                Finding::blocker(Check::Rights, &namespace, cannot_create(&namespace))
            });
        }
        Ok(())
    }

    async fn probe(&self, driver: &impl Driver) -> Result<(), Failure> {
        // The sample is real data, and only administrators can reach into that namespace.
        let venue = |namespace: &str| {
            if self.absent.contains(namespace) { "kube-system" } else { namespace }.to_owned()
        };
        match volume::probe(self.run, driver.volumes(), venue).await {
            Ok(estimate) => self.run.reporter.tell(Fact::Learnt(Insight::Estimate(estimate))),
            Err(failure) => self.report(Finding::blocker(Check::Volume, "the probe", failure)),
        }
        Ok(())
    }

    fn venue<'n>(&self, namespace: &'n str) -> &'n str {
        if self.absent.contains(namespace) { STAND_IN } else { namespace }
    }

    /// Each item that may have pods, as it would be once started.
    fn workloads(&self) -> impl Iterator<Item = (&'a Item, Object)> {
        let items = self.inventory.items.iter().filter(|item| item.wave == Wave::Workloads);
        items.map(|item| (item, self.run.planner.running_form(item)))
    }

    /// For what matters only once the copy runs.
    fn if_started(&self) -> Gravity {
        let spec = self.run.spec();
        if spec.cutover || spec.start_applications { Gravity::Blocker } else { Gravity::Warning }
    }

    fn report(&self, mut finding: Finding) {
        if finding.severity == Gravity::Blocker && self.run.spec().waive_checks.contains(&finding.check) {
            finding.severity = Gravity::Warning;
        }
        if finding.severity == Gravity::Blocker || !self.is_a_repeat {
            self.run.reporter.tell(Fact::Learnt(Insight::Finding(finding)));
        }
    }

    /// `None`, and a finding, if the pair may not read it.
    fn if_allowed<T>(
        &self,
        check: Check,
        what: &str,
        read: Result<T, ClusterError>,
    ) -> Result<Option<T>, Failure> {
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
}
