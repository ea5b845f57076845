//! Whether the source's claims are still as the last pass left them. It does not matter what their copies hold by now.

use std::rc::Rc;

use futures::future::join_all;

use crate::api::{Object, State, keys};
use crate::apply::claim_users;
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::movers::{Movers, control};
use crate::migration::status::VolumeEvent;
use crate::mover::{self, Contents};
use crate::supervision::{Failure, Result};

/// Fails unless each claim that the spec names has been read, and is unchanged.
pub async fn check_all(run: &RunContext, claims: &[Rc<Claim>]) -> Result<()> {
    let check = async |name: &String| {
        let mut named = claims.iter().filter(|claim| claim.item.source.name == *name).peekable();
        named
            .peek()
            .ok_or_else(|| format!("claim {name} has no volume, or is not one that a run would copy"))?;
        join_all(named.map(|claim| check(claim))).await.into_iter().collect::<Result<(), String>>()
    };
    let outcomes = join_all(run.spec().audit_since_copy.iter().map(check)).await;
    let problems: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    if problems.is_empty() { Ok(()) } else { Err(Failure::permanent(problems.join("; "))) }
}

async fn check(claim: &Claim) -> Result<(), String> {
    claim.report(VolumeEvent::Queued(claim.item.volume.clone().unwrap_or_default()));
    let supervisor = claim.run.migration.shared.supervisor("volume", claim.item.source.path());
    let problem = match supervisor.run(async || inspect(claim).await).await {
        Ok(Contents::Untouched | Contents::Empty) => {
            claim.enter(State::Successful, "Unchanged since it was copied");
            return Ok(());
        }
        // That is all that a deletion, or a write to a device, shows.
        Ok(Contents::Written { path }) if path == "." => "has been changed since it was copied".to_owned(),
        Ok(Contents::Written { path }) => {
            format!("has something at {path} that was never copied, if only an owner or a mode")
        }
        Ok(Contents::Unfinished) => "holds a part of a pass that did not end".to_owned(),
        Err(failure) => format!("could not be read: {failure}"),
    };
    claim.enter(State::Failed, &format!("It {problem}"));
    Err(format!("claim {} {problem}", claim.item.source.name))
}

async fn inspect(claim: &Claim) -> Result<Contents> {
    let (source, destination, item) = (claim.source(), claim.destination(), &claim.item);
    let (own, copy) = tokio::try_join!(source.get(&item.source), destination.get(&item.target))?;
    let checkpoint = last_checkpoint(&own.unwrap_or_default(), &copy.unwrap_or_default())
        .ok_or_else(|| Failure::permanent("no pass has left a record of it"))?;
    if let Some(pod) = claim_users(&source, &item.source).await?.first() {
        return Err(Failure::permanent(format!("pod {} is using it", pod.name())));
    }
    let _permit = claim.run.volume_permits().acquire().await;
    claim.enter(State::InProgress, "Reading it");
    let read = async {
        control::inspect(claim, &Movers::start_lone_sender(claim, None).await?, Some(&checkpoint)).await
    };
    let contents = read.await;
    Movers::sender_of(claim).delete().await?;
    contents
}

/// One that has `own` for its destination. That may have been refreshed since, as a standby of its copy.
fn last_checkpoint(own: &Object, copy: &Object) -> Option<String> {
    let is_a_standby = own.annotation(keys::COPY_TIME) > copy.annotation(keys::COPY_TIME);
    match own.annotation(keys::COPY_CHECKPOINT).filter(|_| is_a_standby) {
        Some(checkpoint) => Some(checkpoint.to_owned()),
        None => copy.annotation(keys::COPY_CHECKPOINT).and_then(mover::reversed),
    }
}
