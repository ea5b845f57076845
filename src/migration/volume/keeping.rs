//! Leaving a claim's movers to a schedule's next run, without letting them stand in the application's way meanwhile.

use std::pin::pin;

use futures::StreamExt;
use futures::future::{join_all, select};
use tracing::warn;

use super::source_pods;
use super::state::Volume;
use crate::api::ObjectRef;
use crate::migration::movers::{MoverPod, Movers, has_ended};
use crate::supervision::spawn;

/// Gives their pods.
pub fn keep(volume: &mut Volume) -> Vec<ObjectRef> {
    if !volume.keeps_its_movers() {
        return Vec::new();
    }
    volume.spare_movers.clear();
    let (claim, shared) = (&volume.claim, volume.claim.run.migration.shared.clone());
    let (sender, receiver) = (Movers::sender_of(claim), Movers::receiver_of(claim));
    let taken = shared.kept_movers.put(sender.pod.clone(), std::mem::take(&mut volume.journal.permits));
    let (pods, item) = (vec![sender.pod.clone(), receiver.pod.clone()], claim.item.clone());
    let is_shared = claim.allows("ReadWriteMany");
    spawn(async move {
        let either = select(
            Box::pin(must_go(&sender, &item.source, !is_shared)),
            Box::pin(must_go(&receiver, &item.target, false)),
        );
        if shared.stopping.run_until_cancelled(taken.run_until_cancelled(either)).await.flatten().is_some() {
            shared.kept_movers.take(&sender.pod);
            if let Some(failure) =
                join_all([sender.delete(), receiver.delete()]).await.into_iter().find_map(Result::err)
            {
                warn!(%failure, "a mover may be keeping a volume from its pod");
            }
        }
    });
    pods
}

/// Resolves once a mover has ended, or keeps its claim from being deleted, or from another node if it `binds` it to one.
async fn must_go(mover: &MoverPod, claim: &ObjectRef, binds: bool) {
    let cluster = &mover.cluster;
    let mut states = pin!(cluster.follow(&mover.pod));
    let Some(Some(pod)) = states.next().await.filter(|pod| !pod.as_ref().is_some_and(has_ended)) else {
        return;
    };
    let mut ends = pin!(states.filter(|pod| std::future::ready(pod.as_ref().is_none_or(has_ended))));
    let mut deletions = pin!(
        cluster
            .follow(claim)
            .filter(|claim| std::future::ready(claim.as_ref().is_none_or(|it| it.is_terminating())))
    );
    tokio::select! {
        _ = ends.next() => {}
        _ = deletions.next() => {}
        _ = source_pods::leaves_node(cluster, claim, pod.text("/spec/nodeName")), if binds => {}
    }
}
