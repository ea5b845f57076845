//! What would stop a reclass, found before anything is copied.

use std::rc::Rc;

use crate::api::{Check, Finding, Kind, Object, Reclass, ReclassStatus};
use crate::cluster::{Cluster, Query};
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::preflight::{self, Preflight};
use crate::migration::status::RunEvent;
use crate::migration::{admission, planning, rivals, swap};
use crate::plan::swap::Swap;
use crate::plan::{Inventory, Wave, aftermath, gitops, reclass};
use crate::supervision::{Failure, Result};

/// `listing` has the namespace's workloads and pods. Also notes what will be left to a person.
pub async fn check(
    run: &RunContext,
    namespace: &str,
    asked: &Reclass,
    claims: &[Rc<Claim>],
    listing: &[(Kind, Object)],
) -> Result<()> {
    admission::check_marks(run).await?;
    let (cluster, inventory) =
        (run.clusters.source(), planning::read_everything(&run.clusters, &run.planner).await?);
    let all = cluster.list(&Query::within(&Kind::CLAIM, namespace)).await?;
    let sets = listing.iter().filter(|(kind, _)| kind.is(&Kind::STATEFUL_SET)).map(|(_, set)| set.clone());
    let (sets, checks) = (Vec::from_iter(sets), Preflight::new(run, &inventory));
    for name in &asked.claims {
        let claim = claims.iter().find(|claim| claim.item.source.name == *name);
        let Some((claim, live)) = claim.zip(all.iter().find(|live| live.name() == name)) else {
            return Err(Failure::transient(format!("claim {name} has changed since it was chosen")));
        };
        let swap = Swap::new(asked, live.clone(), claim.item.desired.unpack(), &sets);
        check_rights(&cluster, namespace, &swap).await?;
        swap::dry_run(&cluster, &swap).await?;
        check_claim(&checks, asked, claim, live, listing);
    }
    check_gitops(&checks).await?;
    checks.verdict()?;
    preflight::refuse_uncopyable(run, claims).await?;
    preflight::before_a_stop(run, claims, &inventory).await?;

    let mut status = run.reporter.status().await?.reclass().unwrap_or_default();
    status.to_do.extend(aftermath::to_do(asked, &all, &sets));
    run.reporter.commit(RunEvent::Reclass(ReclassStatus { namespace: namespace.to_owned(), ..status })).await
}

/// The dry run shows the right to create.
async fn check_rights(cluster: &Cluster, namespace: &str, swap: &Swap) -> Result<()> {
    let always = [("patch", Kind::VOLUME, None), ("delete", Kind::CLAIM, Some(namespace))];
    let for_sets = swap.sets.first().map(|_| ("delete", Kind::STATEFUL_SET, Some(namespace)));
    for (verb, kind, within) in always.into_iter().chain(for_sets) {
        if !cluster.may(verb, &kind.group, &kind.plural, within).await? {
            let resource = &kind.plural;
            return Err(Failure::permanent(format!(
                "a swap must {verb} {resource}, and this run may not; grant that"
            )));
        }
    }
    Ok(())
}

fn check_claim(
    checks: &Preflight<'_>,
    asked: &Reclass,
    claim: &Claim,
    live: &Object,
    listing: &[(Kind, Object)],
) {
    if let Some(owner) = reclass::operator_of(live, listing) {
        let problem = format!(
            "the operator of {} {} looks after it, and would undo the stop or the swap; change the class through \
             that, or stop the operator and pass --waive Operator",
            owner.kind, owner.name
        );
        checks.block(Check::Operator, &claim.item.source, problem);
    }
    if claim.storage.mounts_once && claim.storage.method.is_none() && claim.node.is_some() {
        let fit = if asked.size.is_empty() { "" } else { ", and only then shows whether its data fits" };
        let problem = format!(
            "no mover can read it beside its pod, so it is copied during the stop{fit}; allow for that in the downtime limit"
        );
        checks.report(Finding::warning(Check::Volume, &claim.item.source, problem));
    }
}

/// Drover pauses none itself. One that it resumed would sync the old class, and with `force` delete the claim for that.
async fn check_gitops(checks: &Preflight<'_>) -> Result<()> {
    let mut inventory = Inventory { items: checks.inventory.items.clone(), ..Inventory::default() };
    // Here a claim's manager is as much of a rival as a workload's.
    inventory.items.iter_mut().for_each(|item| item.wave = Wave::Workloads);
    let found = rivals::find_gitops(checks.run, &inventory).await?;
    for (manager, managed) in &found.elsewhere {
        checks.block(Check::GitOps, managed, manager.describe_absence());
    }
    for one in found.controllers.iter().filter(|one| !gitops::is_paused(&one.reference.kind, &one.resource)) {
        let problem = format!(
            "{} manages it, and would undo the stop or the swap; pause that until its source has the new class",
            one.reference
        );
        one.workload.iter().for_each(|managed| checks.block(Check::GitOps, managed, &problem));
    }
    Ok(())
}
