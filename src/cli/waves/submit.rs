//! `drover migrate -f` for a plan: stores it, or what has changed in it, and sees it out.

use anyhow::{Context, bail, ensure};
use tokio_util::sync::CancellationToken;

use super::follow::follow;
use super::summary::{close, summarise};
use crate::api::{GroupState, Kind, Object, PlanStatus, is_final, keys};
use crate::cli::connection::Flags;
use crate::cli::output::{plain, remark, say};
use crate::cli::pair::NO_DAEMON;
use crate::cli::request::{PlanRequest, Request};
use crate::cli::run::Interruptions;
use crate::daemon::Foreground;
use crate::migration::Store;
use crate::waves::{Orders, ask_the_same, is_answered, is_committed, runs_of};

pub async fn migrate(request: &Request, connection: &Flags, plan: Object, waits: bool) -> anyhow::Result<()> {
    let request = request.prepare_plan(connection, plan).await?;
    let PlanRequest { cluster, store, programme, foreground, .. } = &request;
    let plan = match store.read().await? {
        Some(earlier) => carry_on(&request, &earlier).await?,
        None => create(&request).await?,
    };
    if !waits {
        return Ok(());
    }
    let mut interruptions = Interruptions::listen()?;
    if let Some(foreground) = foreground {
        let interrupted = CancellationToken::new();
        let give_up = async {
            interruptions.next().await;
            remark!("Stopping nothing further, and cleaning up; another Ctrl-C leaves things as they are");
            interrupted.cancel();
            interruptions.next().await;
        };
        let show = async {
            drop(follow(store, plan.uid(), |_| false).await);
            std::future::pending().await
        };
        tokio::select! {
            () = foreground.run_plan(store, &plan, programme, &interrupted) => {}
            () = show => {}
            () = give_up => bail!("stopped before the clean-up had ended; a group may be down; repeat the command at once"),
        }
    } else {
        let is_over = |status: &PlanStatus| {
            status.is_complete()
                || status.needs_mending() && status.groups().all(|it| it.state != GroupState::Down)
        };
        tokio::select! {
            followed = follow(store, plan.uid(), is_over) => followed?,
            () = interruptions.next() => {
                let (name, namespace) = (plan.name(), store.reference.namespace());
                bail!("no longer following; the plan goes on, and `drover steer {name} -n {namespace} --pause` pauses it")
            }
        }
    }
    let status: PlanStatus = store.read().await?.context("the plan was deleted")?.parse("status")?;
    let moved = summarise(cluster, store, &status).await?;
    let ending = plain(&status.headline());
    let can_be_retried = status.groups().any(|group| group.state == GroupState::Failed);
    ensure!(
        status.is_complete(),
        "{ending}{}",
        if can_be_retried { ". This command retries it too" } else { "" }
    );
    say(ending);
    close(&status, &moved);
    Ok(())
}

async fn create(PlanRequest { store, plan, .. }: &PlanRequest) -> anyhow::Result<Object> {
    let created = match store.create(plan).await {
        Err(error) if error.is_not_found() && !store.is_local() => Err(error).context(NO_DAEMON)?,
        created => created?,
    };
    if store.is_local() {
        say(format_args!("Running {} here; its record is {}", store.reference, store.holder));
    } else {
        say(format_args!("Created {}", store.reference));
    }
    Ok(created)
}

/// Takes up the manifest's edits, and retries what has failed.
async fn carry_on(request: &PlanRequest, earlier: &Object) -> anyhow::Result<Object> {
    let PlanRequest { store, plan, .. } = request;
    ensure!(!earlier.is_terminating(), "{} is being deleted; wait until it has gone", store.reference);
    if store.is_local() {
        check_can_resume(request, earlier).await?;
    }
    let update = |stored: &mut Object| {
        let (mut orders, written) = (Orders::of(stored), Orders::of(plan));
        // As with `kubectl apply`, a pause stands unless the manifest has that field.
        let paused = stored.remove("/spec/paused").filter(|_| plan.at("/spec/paused").is_null());
        stored.set("/spec", plan.at("/spec").clone());
        paused.into_iter().for_each(|paused| stored.set("/spec/paused", paused));
        for (key, value) in plan.entries("/metadata/labels") {
            stored.set_label(key, value.as_str().unwrap_or_default());
        }
        for (key, value) in plan.entries("/metadata/annotations") {
            stored.set(&Object::annotation_pointer(key), value.clone());
        }
        orders.approved.extend(written.approved);
        orders.skipped.extend(written.skipped);
        orders.retry_failures(&stored.parse("status")?);
        orders.store_in(stored);
        anyhow::Ok(())
    };
    let updated = store.modify(update).await?.context("the plan was deleted")?;
    if earlier.parse::<PlanStatus>("status")?.is_complete() && is_answered(&updated) {
        say(format_args!(
            "{} ended earlier, so nothing is moved now; to run it afresh, delete {}",
            store.reference, store.holder
        ));
    } else {
        say(format_args!("Carrying on with {}", store.reference));
    }
    Ok(updated)
}

async fn check_can_resume(request: &PlanRequest, earlier: &Object) -> anyhow::Result<()> {
    let PlanRequest { cluster, store, plan, programme, .. } = request;
    let (reference, [before, now]) =
        (&store.reference, [earlier, plan].map(|it| it.annotation(keys::DESTINATION_SERVER)));
    ensure!(
        before == now,
        "{reference} was begun toward another cluster; check --to, or choose another --name"
    );
    ensure!(
        ask_the_same(earlier, plan) || Foreground::has_gone(cluster, store).await,
        "another process is running {reference}; to edit it, end that one with Ctrl-C, and then repeat this command"
    );
    let unfinished = |held| {
        let (_, run) = Store::recognise(cluster, &Kind::MIGRATION, held)?;
        (!is_final(&run) && is_committed(&run) && !programme.asks_for(&run)).then(|| run.name().to_owned())
    };
    if let Some(run) = cluster.list_as(&runs_of(store), unfinished).await?.first() {
        bail!(
            "Migration {run} was left in the middle of its stop, and its group has been edited; undo the edit until it has ended"
        );
    }
    Ok(())
}
