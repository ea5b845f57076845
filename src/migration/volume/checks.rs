//! What would make a copy fail, found before anything is written.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::future::try_join_all;

use super::claim::Volume;
use super::movers::Movers;
use super::{comeback, guard};
use crate::api::{ATTRIBUTES_CLASS, Check, Finding, Kind, Object, keys};
use crate::apply::claim_users;
use crate::cluster::Query;
use crate::migration::run::Run;
use crate::migration::{pair, preflight};
use crate::plan::{Item, classes};
use crate::supervision::Failure;

/// The checks that cost a few requests for the whole run.
pub async fn check(run: &Run, volumes: &[Rc<Volume>]) -> Result<Vec<Finding>, Failure> {
    if volumes.is_empty() {
        return Ok(Vec::new());
    }
    let access = try_join_all(volumes.iter().map(|volume| check_access(volume))).await?;
    let mut findings: Vec<_> = access.into_iter().flatten().collect();
    let destination = &run.destination.cluster;
    if pair::missing_mover_right(destination, None).await?.is_some() {
        let namespaces: BTreeSet<_> =
            volumes.iter().flat_map(|volume| &volume.claim.target.namespace).collect();
        for namespace in namespaces {
            findings.extend(pair::missing_mover_right(destination, Some(namespace)).await?.map(|resource| {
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
    for Volume { claim, .. } in volumes.iter().map(Rc::as_ref) {
        let problems =
            [missing_storage_class(run, claim, &classes).await?, unsuitable_class(run, claim, &classes)];
        findings.extend(
            problems
                .into_iter()
                .flatten()
                .map(|problem| Finding::blocker(Check::Class, &claim.source, problem)),
        );
    }
    Ok(findings)
}

/// What the pass over one claim would be refused, as far as that shows without starting it.
pub async fn rehearse(volume: &Volume, venue: impl Fn(&str) -> String) -> Result<Vec<Finding>, Failure> {
    let (Item { source, target, .. }, mut findings) = (&*volume.claim, Vec::new());
    let there = volume.run.there(target.namespace.as_deref());
    if let Some(claim) = there.get(target).await? {
        if let Err(refusal) = guard::check_unmarked(volume, &claim)
            && !comeback::is_due(volume, &claim).await?
        {
            findings.push(Finding::blocker(Check::Conflict, source, refusal));
        }
        if let Some(pod) =
            claim_users(&there, target).await?.first().filter(|_| !volume.run.planner.may_overwrite(target))
        {
            let problem =
                format!("pod {} uses it on the destination; stop that, with `drover deactivate`", pod.name());
            findings.push(Finding::blocker(Check::Conflict, source, problem));
        }
        let problem = "whether its files there were changed since the last pass shows only when a mover reads \
                       them; the run looks before it writes";
        findings.push(Finding::unchecked(Check::Volume, source, problem));
    }
    let spec = volume.run.spec();
    let is_still =
        spec.stops_the_source() || !spec.pre_exec_rule.is_empty() || volume.storage.method.is_some();
    if volume.node.is_some() && !is_still && !volume.is_independent {
        let problem = "it is in use and has no snapshot, so its copy is whole only if it keeps still for one pass; for a \
                       busy application, cut over or pass --brief-stop";
        findings.push(Finding::unchecked(Check::Volume, source, problem));
    }
    let refusals = Movers::rehearse(volume, &venue(target.namespace.as_deref().unwrap_or_default())).await?;
    for (side, refusal) in ["the source", "the destination"].into_iter().zip(refusals) {
        findings.extend(refusal.map(|refusal| {
            let problem = format!(
                "{side} would refuse its mover: {refusal}; let movers run there, or change their settings"
            );
            Finding::blocker(preflight::check_behind(&problem), source, problem)
        }));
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
    async fn read(run: &Run) -> Result<Self, Failure> {
        let list = async |kind: &Kind| {
            let Some(kind) = run.served_there.preferred(kind.id()) else { return Ok(Some(Vec::new())) };
            match run.there(None).list(&Query::all(kind)).await {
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

async fn check_access(volume: &Volume) -> Result<Option<Finding>, Failure> {
    let claim = &volume.claim.source;
    // Nothing writes to it, so its copy would pass for whole.
    if let Some(flaw) =
        volume.flaw.as_ref().filter(|_| volume.node.is_none() && !volume.run.spec().force_start)
    {
        return Ok(Some(Finding::blocker(
            Check::Volume,
            claim,
            format!("at the source, {flaw}, or pass --force"),
        )));
    }
    if volume.storage.mounts_once {
        let Some(pod) = claim_users(&volume.run.here(), claim).await?.into_iter().next() else {
            return Ok(None);
        };
        let why = if volume.allows("ReadWriteOncePod") {
            "it is ReadWriteOncePod"
        } else {
            "its driver mounts it only once"
        };
        let cause = format!("{why}, so no mover can read it while pod {} has it", pod.name());
        let warning = |cost| {
            let problem =
                format!("{cause}, and {cost} falls in its downtime; allow for that in the downtime limit");
            Finding::warning(Check::Volume, claim, problem)
        };
        return Ok(match (volume.storage.method.is_some(), volume.run.spec().stops_the_source()) {
            (true, true) => Some(warning("a comparison of all its files")),
            (true, false) => None,
            (false, true) => Some(warning("the whole copy")),
            (false, false) => Some(Finding::blocker(
                Check::Volume,
                claim,
                format!("{cause}, and the whole copy falls in its downtime; cut over, or pass --brief-stop"),
            )),
        });
    }
    let problem = format!(
        "it is ReadOnlyMany, so its copy could not be written; annotate it {}, and fill it by other means",
        keys::SKIP_RESOURCE
    );
    let is_writable = volume.allows("ReadWriteOnce") || volume.allows("ReadWriteMany");
    Ok((!is_writable).then(|| Finding::blocker(Check::Volume, claim, problem)))
}

async fn missing_storage_class(
    run: &Run,
    claim: &Item,
    classes: &Classes,
) -> Result<Option<String>, Failure> {
    let desired = claim.desired.unpack();
    let Some(known) = classes.storage.as_ref().filter(|_| classes.storage_of(&desired).is_none()) else {
        return Ok(None);
    };
    let lack = match desired.at("/spec/storageClassName").as_str() {
        None => "no default storage class".to_owned(),
        Some("") => return Ok(None),
        Some(name) => format!("no storage class {name:?}"),
    };
    if run.there(claim.target.namespace.as_deref()).get(&claim.target).await?.is_some() {
        return Ok(None);
    }
    let known = known.iter().map(Object::name).collect::<Vec<_>>().join(", ");
    Ok(Some(format!("the destination has {lack}; map it with spec.storageClassMapping to one of [{known}]")))
}

fn unsuitable_class(run: &Run, claim: &Item, classes: &Classes) -> Option<String> {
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
