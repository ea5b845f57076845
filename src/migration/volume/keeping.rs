//! Leaving a claim's movers to a schedule's next run, without letting them stand in the application's way meanwhile.

use std::pin::pin;

use futures::StreamExt;
use tracing::warn;

use super::source_pods;
use super::state::Volume;
use crate::api::ObjectRef;
use crate::migration::movers::{MoverPod, Movers, has_ended};
use crate::supervision::spawn;

/// Gives their names.
pub fn keep(volume: &mut Volume) -> Vec<String> {
    if !volume.keeps_its_movers() {
        return Vec::new();
    }
    volume.spare_movers.clear();
    let (claim, shared) = (&volume.claim, volume.claim.run.migration.shared.clone());
    let (sender, receiver) = (Movers::sender_of(claim), Movers::receiver_of(claim));
    let taken = shared.kept_movers.put(sender.pod.clone(), std::mem::take(&mut volume.journal.permits));
    let names = vec![sender.pod.name.clone(), receiver.pod.name.clone()];
    let (own, is_shared) = (claim.item.source.clone(), claim.allows("ReadWriteMany"));
    spawn(async move {
        let ending = taken.run_until_cancelled(must_go(&sender, &own, is_shared));
        if shared.stopping.run_until_cancelled(ending).await.flatten().is_some() {
            shared.kept_movers.take(&sender.pod);
            if let Err(failure) = sender.delete().await {
                warn!(%failure, "a mover may be keeping a volume from its pod");
            }
        }
    });
    names
}

/// Resolves once the sender has ended, or keeps its claim from another node or from being deleted.
async fn must_go(sender: &MoverPod, claim: &ObjectRef, is_shared: bool) {
    let cluster = &sender.cluster;
    let mut states = pin!(cluster.follow(&sender.pod));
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
        _ = source_pods::leaves_node(cluster, claim, pod.text("/spec/nodeName")), if !is_shared => {}
    }
}
