//! Whether the destination has a class, and a volume, for each claim that is copied.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::draws;
use crate::api::{ATTRIBUTES_CLASS, Check, Finding, Kind, Object};
use crate::cluster::Query;
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::volume::read_supply;
use crate::plan::classes;
use crate::plan::supply::{Supply, is_an_unbound_copy};
use crate::supervision::Result;

pub async fn check_supply(run: &RunContext, claims: &[Rc<Claim>]) -> Result<Vec<Finding>> {
    let wanted: Vec<_> = claims.iter().map(|claim| claim.item.desired.unpack()).collect();
    let (mut supply, attributes_classes, provided) = tokio::try_join!(
        read_supply(&run.clusters, &wanted),
        read_attributes_classes(run),
        read_provided(run, claims)
    )?;
    let mut findings = Vec::new();
    if supply.classes.is_none() {
        let problem = "the pair may not list classes, so a missing one would show only when a claim does not bind; \
                       plan with an administrator's pair";
        findings.push(Finding::unchecked(Check::Class, Kind::STORAGE_CLASS, problem));
    }
    let needs_a_free_volume = |(claim, desired): &(&Rc<Claim>, &Object)| {
        supply.classes.is_some()
            && !supply.provisions(desired)
            && !provided.contains(&claim.item.target.path())
    };
    let unprovided = claims.iter().zip(&wanted).filter(needs_a_free_volume);
    draws::on_volumes(run, &Vec::from_iter(unprovided.map(|(_, desired)| desired.clone())), &supply);
    for (claim, mut desired) in claims.iter().zip(wanted) {
        let (source, target) = (&claim.item.source, &claim.item.target);
        let unsuitable = unsuitable_class(run, &desired, &supply, attributes_classes.as_deref());
        findings.extend(unsuitable.map(|problem| Finding::blocker(Check::Class, source, problem)));
        if provided.contains(&target.path()) {
            continue;
        }
        let changes = supply.fit(&mut desired, claim.is_authored());
        findings.extend(changes.into_iter().map(|change| Finding::warning(Check::Field, source, change)));
        if !supply.serve(&desired) {
            findings.push(Finding::blocker(Check::Class, source, supply.describe_lack(&desired)));
        }
    }
    Ok(findings)
}

/// The destination's claims that have a volume already, or are somebody else's to find one for.
async fn read_provided(run: &RunContext, claims: &[Rc<Claim>]) -> Result<BTreeSet<String>> {
    let mut provided = BTreeSet::new();
    for namespace in claims.iter().map(|claim| claim.destination_namespace()).collect::<BTreeSet<_>>() {
        let listing = run
            .clusters
            .destination(Some(namespace))
            .list_if_allowed(&Query::within(&Kind::CLAIM, namespace))
            .await?;
        let settled = listing.iter().filter(|claim| !is_an_unbound_copy(claim));
        provided.extend(settled.map(|claim| claim.reference(&Kind::CLAIM).path()));
    }
    Ok(provided)
}

/// `None` where the pair may not list them.
async fn read_attributes_classes(run: &RunContext) -> Result<Option<Vec<Object>>> {
    let Some(kind) = run.clusters.served_by_destination.preferred(Kind::ATTRIBUTES_CLASS.id()) else {
        return Ok(Some(Vec::new()));
    };
    match run.clusters.destination(None).list(&Query::all(kind)).await {
        Err(error) if error.is_forbidden() => Ok(None),
        classes => Ok(Some(classes?)),
    }
}

fn unsuitable_class(
    run: &RunContext,
    claim: &Object,
    supply: &Supply,
    known: Option<&[Object]>,
) -> Option<String> {
    let (last, first) = (claim.text(ATTRIBUTES_CLASS), &run.spec().volume_attributes_class_during_copy);
    let provisioner = supply.class_of(claim).map(|class| class.text("/provisioner"));
    let unsuitability =
        |name: &str| classes::unsuitability(name, provisioner, known.filter(|_| !name.is_empty())?);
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
