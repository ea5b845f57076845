//! Copying the volumes of an application that keeps running, with its rules around the part that needs them.

use std::collections::HashMap;

use futures::future::{OptionFuture, join_all};

use super::instant::{Hold, Instant};
use super::volumes::Volumes;
use crate::migration::claim::Claim;
use crate::migration::rules::Rules;
use crate::migration::volume::Priority;
use crate::supervision::Result;

pub async fn copy_while_running(volumes: &mut Volumes, rules: &Rules) -> Result<()> {
    volumes.adopt_originals().await?;
    volumes.prepare().await?;
    let (commits, post_rule) = if rules.hold_the_application() {
        copy_under_hold(volumes, rules).await?
    } else {
        let copy = async |mut instant: Instant<'_>| {
            instant.capture(None).await;
            instant.copy_the_rest().await;
            instant.commit().await
        };
        let quiesced = rules.around(join_all(volumes.by_namespace().map(Instant::new).map(copy))).await?;
        (quiesced.output.into_iter().collect(), quiesced.post_rule)
    };
    commits.and(volumes.outcome()).and(post_rule)?;
    volumes.remove_movers().await
}

/// An error leaves nothing fit to commit. Otherwise it gives how the commits went, and how the post rule did.
async fn copy_under_hold(volumes: &mut Volumes, rules: &Rules) -> Result<(Result<()>, Result<()>)> {
    let mut strict_in = HashMap::<_, usize>::new();
    let claims = volumes.claims();
    for claim in claims.iter().filter(|claim| !claim.is_independent) {
        *strict_in.entry(&claim.item.source.namespace).or_default() += 1;
    }
    let is_read_live = |claim: &Claim| {
        let has_a_snapshot = || {
            claim.storage.method.is_some()
                && (rules.have_a_background_action() || strict_in[&claim.item.source.namespace] == 1)
        };
        !claim.is_independent && claim.storage.group.is_none() && !has_a_snapshot()
    };
    // A copy of files is no snapshot, so most of it is made before the application is held.
    volumes.warm(is_read_live).await?;
    let reserved =
        OptionFuture::from(claims.iter().any(|claim| is_read_live(claim)).then(|| volumes.reserve())).await;
    let priority = reserved.as_ref().map_or(Priority::Urgent, |(_, share)| Priority::Reserved(share.clone()));

    let mut instants: Vec<_> = volumes.by_namespace().map(Instant::new).collect();
    let capture = async |pods: &_| {
        let hold = Hold { pods, priority };
        join_all(instants.iter_mut().map(|instant| instant.capture(Some(&hold)))).await;
    };
    let quiesced = rules.around_hold(capture).await?;
    drop(reserved);
    let finish = async |mut instant: Instant<'_>| {
        instant.credit_hold(&quiesced.held);
        // If the post rule failed, the application may still be held: report that without waiting for a long copy.
        if quiesced.post_rule.is_ok() {
            instant.copy_the_rest().await;
        }
        instant.commit().await
    };
    Ok((join_all(instants.into_iter().map(finish)).await.into_iter().collect(), quiesced.post_rule))
}
