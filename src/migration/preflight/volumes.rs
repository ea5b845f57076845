//! What would make a copy fail, found before anything is written.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::future::try_join_all;

use super::context::{Preflight, check_for};
use crate::api::{ATTRIBUTES_CLASS, Check, Finding, FindingSeverity, Kind, Object, keys};
use crate::apply::claim_users;
use crate::cluster::Query;
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::copy::shared_volume;
use crate::migration::movers::{Movers, missing_mover_right};
use crate::migration::volume::{guard, record};
use crate::plan::{Item, classes};
use crate::supervision::{Failure, Result};

/// The volume checks of a plain run, so that it does not copy for hours before it meets a blocker.
pub async fn refuse_uncopyable(run: &RunContext, claims: &[Rc<Claim>]) -> Result<()> {
    let findings = check_cheaply(run, claims).await?;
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
        let problem = "whether its files there were changed since the last pass shows only when a mover reads \
                       them; the run looks before it writes";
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
    let classes = Classes::read(run).await?;
    if classes.storage.is_none() {
        let problem = "the pair may not list classes, so a missing one would show only when a claim does not bind; \
                       plan with an administrator's pair";
        findings.push(Finding::unchecked(Check::Class, Kind::STORAGE_CLASS, problem));
    }
    for claim in claims.iter().map(|claim| &claim.item) {
        let problems =
            [missing_storage_class(run, claim, &classes).await?, unsuitable_class(run, claim, &classes)];
        let blocker = |problem| Finding::blocker(Check::Class, &claim.source, problem);
        findings.extend(problems.into_iter().flatten().map(blocker));
    }
    Ok(findings)
}

/// The destination's. `None` where the pair may not list them: a missing class then shows when the
/// receiver cannot start.
struct Classes {
    storage: Option<Vec<Object>>,
    attributes: Option<Vec<Object>>,
}

impl Classes {
    async fn read(run: &RunContext) -> Result<Self> {
        let list = async |kind: &Kind| {
            let Some(kind) = run.clusters.served_by_destination.preferred(kind.id()) else {
                return Ok(Some(Vec::new()));
            };
            match run.clusters.destination(None).list(&Query::all(kind)).await {
                Err(error) if error.is_forbidden() => Ok(None),
                classes => classes.map(Some),
            }
        };
        let (storage, attributes) = (Kind::STORAGE_CLASS, Kind::ATTRIBUTES_CLASS);
        let (storage, attributes) = tokio::try_join!(list(&storage), list(&attributes))?;
        Ok(Self { storage, attributes })
    }

    fn storage_of(&self, claim: &Object) -> Option<&Object> {
        let is_default = |class: &&Object| {
            let mut annotations = class.entries("/metadata/annotations");
            annotations.any(|(key, value)| key.ends_with("kubernetes.io/is-default-class") && value == "true")
        };
        let mut all = self.storage.iter().flatten();
        match claim.at("/spec/storageClassName").as_str() {
            Some(name) => all.find(|class| class.name() == name),
            None => all.filter(is_default).max_by_key(|class| class.created()),
        }
    }
}

async fn check_access(claim: &Claim) -> Result<Option<Finding>> {
    let source = &claim.item.source;
    let blocker = |problem: String| Finding::blocker(Check::Volume, source, problem);
    // The source is itself a torn copy. Nothing writes to it, so its copy would pass for whole.
    if let Some(flaw) = claim.flaw.as_ref().filter(|_| claim.node.is_none() && !claim.run.spec().force_start)
    {
        return Ok(Some(blocker(format!("at the source, {flaw}, or pass --force"))));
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

async fn missing_storage_class(run: &RunContext, claim: &Item, classes: &Classes) -> Result<Option<String>> {
    let desired = claim.desired.unpack();
    let Some(known) = classes.storage.as_ref().filter(|_| classes.storage_of(&desired).is_none()) else {
        return Ok(None);
    };
    let lack = match desired.at("/spec/storageClassName").as_str() {
        None => "no default storage class".to_owned(),
        Some("") => return Ok(None),
        Some(name) => format!("no storage class {name:?}"),
    };
    if run.clusters.destination_of(&claim.target).get(&claim.target).await?.is_some() {
        return Ok(None);
    }
    let known = known.iter().map(Object::name).collect::<Vec<_>>().join(", ");
    Ok(Some(format!("the destination has {lack}; map it with spec.storageClassMapping to one of [{known}]")))
}

fn unsuitable_class(run: &RunContext, claim: &Item, classes: &Classes) -> Option<String> {
    let desired = claim.desired.unpack();
    let (last, first) = (desired.text(ATTRIBUTES_CLASS), &run.spec().volume_attributes_class_during_copy);
    let provisioner = classes.storage_of(&desired).map(|class| class.text("/provisioner"));
    let unsuitability = |name: &str| {
        classes::unsuitability(name, provisioner, classes.attributes.as_ref().filter(|_| !name.is_empty())?)
    };
    let problem = if let Some(problem) = unsuitability(last) {
        format!(
            "{problem}; create it, or map it to another or to \"\" with spec.volumeAttributesClassMapping"
        )
    } else if let Some(problem) = unsuitability(first) {
        format!("{problem}; create it, or change spec.volumeAttributesClassDuringCopy")
    } else if last.is_empty() && !first.is_empty() {
        format!(
            "it has no attributes class to return to, and Kubernetes cannot take {first} away again; give it one by \
             mapping \"\" in spec.volumeAttributesClassMapping"
        )
    } else {
        return None;
    };
    Some(problem)
}
