//! The attributes class of a destination claim: one for the copy, and then the final one.

use std::rc::Rc;

use futures::future::try_join_all;

use super::claim::Volume;
use crate::api::{ATTRIBUTES_CLASS, ClassState, Kind, Object, State, keys};
use crate::cluster::{Cluster, ClusterError, Query};
use crate::migration::ledger::Fact;
use crate::plan::{Item, classes};
use crate::supervision::Failure;

/// The claim as it is to be while data is written to it. It says itself what is to follow, so that
/// a run which ends early need not know its plan to put that right.
pub fn during_copy(volume: &Volume, item: Rc<Item>) -> Rc<Item> {
    let class = &volume.run.spec().volume_attributes_class_during_copy;
    let mut claim = item.desired.unpack();
    let final_class = claim.text(ATTRIBUTES_CLASS).to_owned();
    if class.is_empty() || final_class.is_empty() {
        return item;
    }
    claim.annotate(keys::FINAL_CLASS, &final_class);
    claim.set_label(keys::RUN, &volume.run.subject.uid);
    claim.set(ATTRIBUTES_CLASS, class.as_str());
    Rc::new(Item { desired: claim.pack(), ..(*item).clone() })
}

/// Gives these claims their final class. One that was never bound has no volume to pay for.
pub async fn end_copy(cluster: &Cluster, claims: &Query) -> Result<(), ClusterError> {
    let switch = |claim: &mut Object| {
        let class = claim.annotation(keys::FINAL_CLASS).map(str::to_owned);
        if class.is_some() && claim.text("/status/phase") == "Bound" {
            claim.set(ATTRIBUTES_CLASS, class);
            claim.remove_annotation(keys::FINAL_CLASS);
            claim.retain_keys("/metadata/labels", |key| key != keys::RUN);
        }
        Ok::<_, ClusterError>(())
    };
    let claims = cluster.list_as(claims, |claim| Some(claim.reference(&Kind::CLAIM))).await?;
    try_join_all(claims.iter().map(|claim| cluster.modify(claim, switch))).await.map(drop)
}

/// Waits a while for the destination's resizer, whichever it is, and says how far it got.
pub async fn report(volume: &Volume) -> Result<(), Failure> {
    let Volume { run, claim, .. } = volume;
    if claim.desired.unpack().text(ATTRIBUTES_CLASS).is_empty() || volume.entry().status == State::Skipped {
        return Ok(());
    }
    let is_decided = |claim: &Object| {
        matches!(classes::outcome(claim).status, ClassState::Applied | ClassState::Infeasible)
    };
    let (there, patience) =
        (run.there(claim.target.namespace.as_deref()), run.config().timeouts.volume_change);
    if let Some(found) =
        there.wait_until(&claim.target, patience, |claim| claim.is_none_or(is_decided)).await?
    {
        run.reporter.tell(Fact::Class(claim.source.clone(), classes::outcome(&found)));
    }
    Ok(())
}
