//! What would make a copy fail, found before anything is written.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::future::try_join_all;

use super::context::{Preflight, check_for};
use super::supply::check_supply;
use crate::api::{Check, Finding, FindingSeverity, Kind, ObjectRef, OnConflict, keys};
use crate::apply::claim_users;
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::copy::shared_volume;
use crate::migration::movers::{Host, Movers, missing_mover_right};
use crate::migration::status::{PreflightEvent, RunEvent};
use crate::migration::usage::started_workloads;
use crate::migration::volume::{guard, record};
use crate::plan::Item;
use crate::supervision::{Failure, Result};

/// The volume checks of a plain run, so that it does not copy for hours before it meets a blocker.
pub async fn refuse_uncopyable(run: &RunContext, claims: &[Rc<Claim>]) -> Result<()> {
    let findings = check_cheaply(run, claims).await?;
    for change in findings.iter().filter(|finding| finding.check == Check::Field) {
        run.reporter.tell(RunEvent::Preflight(PreflightEvent::Finding(change.clone())));
    }
    let blocker = findings.iter().find(|finding| finding.severity == FindingSeverity::Blocker);
    blocker.map_or(Ok(()), |finding| Err(Failure::permanent(finding)))
}

pub async fn check_volumes(checks: &Preflight<'_>, claims: &[Rc<Claim>]) -> Result<()> {
    check_cheaply(checks.run, claims).await?.into_iter().for_each(|finding| checks.report(finding));
    try_join_all(claims.iter().map(|claim| check_pass(checks, claim))).await?;
    for item in checks.inventory.bound_claims().filter(|_| !checks.spec.includes_volumes()) {
        match shared_volume(checks.run, item).await {
            Err(failure) if failure.is_transient() => return Err(failure),
            Err(failure) => checks.block(Check::Volume, &item.source, failure),
            Ok(_) => {}
        }
    }
    Ok(())
}

/// What the pass over one claim would be refused, as far as that shows without starting it.
async fn check_pass(checks: &Preflight<'_>, claim: &Claim) -> Result<()> {
    let (Item { source, target, .. }, run) = (&*claim.item, checks.run);
    let destination = run.clusters.destination_of(target);
    if let Some(live) = destination.get(target).await? {
        if let Err(refusal) = record::check_unmarked(claim, &live)
            && !guard::is_an_original(claim, &live).await?
        {
            checks.block(Check::Conflict, source, refusal);
        }
        if let Some(pod) =
            claim_users(&destination, target).await?.first().filter(|_| !run.planner.may_overwrite(target))
        {
            let problem =
                format!("pod {} uses it on the destination; stop that, with `drover deactivate`", pod.name());
            checks.block(Check::Conflict, source, problem);
        }
        if guard::is_a_strangers(claim, &live) && run.planner.on_conflict != OnConflict::Skip {
            let users = started_workloads(&run.clusters, &run.planner, &destination, target, false).await?;
            users
                .first()
                .into_iter()
                .for_each(|user| checks.block(Check::Conflict, source, guard::describe_stranger(user)));
        }
        let problem = if run.planner.may_adopt(&claim.item, &live) {
            "somebody has made a claim of that name there, which is filled if a mover finds it empty; the run looks \
             before it writes"
        } else {
            "whether its files there were changed since the last pass shows only when a mover reads them; the run \
             looks before it writes"
        };
        checks.report(Finding::unchecked(Check::Volume, source, problem));
    }
    let is_still = run.spec().stops_the_source()
        || !run.spec().pre_exec_rule.is_empty()
        || claim.storage.method.is_some();
    if claim.node.is_some() && !is_still && !claim.is_independent {
        let problem = "it is in use and has no snapshot, so its copy is whole only if it keeps still for one pass; for a \
                       busy application, cut over or pass --brief-stop";
        checks.report(Finding::unchecked(Check::Volume, source, problem));
    }
    let refusals = Movers::dry_run(claim, checks.namespace_to_try(claim.destination_namespace())).await?;
    for (side, refusal) in ["the source", "the destination"].into_iter().zip(refusals) {
        let Some(refusal) = refusal else { continue };
        let problem = format!(
            "{side} would refuse its mover: {refusal}; let movers run there, or change their settings"
        );
        checks.block(check_for(refusal.cause()), source, problem);
    }
    Ok(())
}

/// The checks that cost a few requests for the whole run.
async fn check_cheaply(run: &RunContext, claims: &[Rc<Claim>]) -> Result<Vec<Finding>> {
    if claims.is_empty() {
        return Ok(Vec::new());
    }
    let access = try_join_all(claims.iter().map(|claim| check_access(claim))).await?;
    let mut findings: Vec<_> = access.into_iter().flatten().collect();
    findings.extend(check_hosts(run, claims).await?);
    let destination = &run.clusters.remote.cluster;
    if missing_mover_right(destination, None).await?.is_some() {
        let namespaces: BTreeSet<_> = claims.iter().flat_map(|claim| &claim.item.target.namespace).collect();
        for namespace in namespaces {
            findings.extend(missing_mover_right(destination, Some(namespace)).await?.map(|resource| {
                let problem = format!(
                    "unauthorised: the pair's credentials may not create {resource} in namespace {namespace} on the \
                     destination, which copying a volume needs; grant that"
                );
                Finding::blocker(Check::Rights, Kind::NAMESPACE.named(namespace), problem)
            }));
        }
    }
    findings.extend(check_supply(run, claims).await?);
    Ok(findings)
}

/// Names the first claim on each node that no sender could run on.
async fn check_hosts(run: &RunContext, claims: &[Rc<Claim>]) -> Result<Vec<Finding>> {
    let read_in_place =
        claims.iter().rev().filter(|claim| claim.storage.method.is_none() || run.spec().stops_the_source());
    let by_node: BTreeMap<_, _> =
        read_in_place.filter_map(|claim| Some((claim.node.as_ref()?, &claim.item.source))).collect();
    let (source, config) = (run.clusters.source(), run.config());
    let check = async |claim: &ObjectRef| {
        let host = Host::of(&source, claim_users(&source, claim).await?.first()).await?;
        let obstacle = host.and_then(|host| host.obstacle(&config.mover.architecture));
        Ok::<_, Failure>(obstacle.map(|problem| Finding::blocker(Check::Volume, claim, problem)))
    };
    Ok(try_join_all(by_node.into_values().map(check)).await?.into_iter().flatten().collect())
}

async fn check_access(claim: &Claim) -> Result<Option<Finding>> {
    let source = &claim.item.source;
    let blocker = |problem: String| Finding::blocker(Check::Volume, source, problem);
    // The source is itself a torn copy. Nothing writes to it, so its copy would pass for whole.
    if let Some(flaw) = claim.flaw.as_ref().filter(|_| claim.node.is_none() && !claim.run.spec().force_start)
    {
        return Ok(Some(blocker(format!("at the source, {flaw}, or pass --force"))));
    }
    if claim.node.is_none() && claim.way_to_its_volume.is_none() {
        let problem = "no ready Linux node of the source can reach its volume; bring its node back, or annotate it skip-resource";
        return Ok(Some(blocker(problem.to_owned())));
    }
    if claim.storage.mounts_once {
        let Some(pod) = claim_users(&claim.run.clusters.source(), source).await?.into_iter().next() else {
            return Ok(None);
        };
        let why = if claim.allows("ReadWriteOncePod") {
            "it is ReadWriteOncePod"
        } else {
            "its driver mounts it only once"
        };
        let cause = format!("{why}, so no mover can read it while pod {} has it", pod.name());
        let warning = |cost| {
            let problem =
                format!("{cause}, and {cost} falls in its downtime; allow for that in the downtime limit");
            Finding::warning(Check::Volume, source, problem)
        };
        return Ok(match (claim.storage.method.is_some(), claim.run.spec().stops_the_source()) {
            (true, true) => Some(warning("a comparison of all its files")),
            (true, false) => None,
            (false, true) => Some(warning("the whole copy")),
            (false, false) => Some(blocker(format!(
                "{cause}, and the whole copy falls in its downtime; cut over, or pass --brief-stop"
            ))),
        });
    }
    let problem = format!(
        "it is ReadOnlyMany, so its copy could not be written; annotate it {}, and fill it by other means",
        keys::SKIP_RESOURCE
    );
    let is_writable = claim.allows("ReadWriteOnce") || claim.allows("ReadWriteMany");
    Ok((!is_writable).then(|| blocker(problem)))
}
