//! Executing a Migration until it ends or is interrupted, and then finalizing it.

use std::future::ready;
use std::rc::Rc;

use super::execute::execute;
use super::finalize::{Ending, finalize};
use crate::api::{Domains, Object, is_final, keys};
use crate::cluster::Severity;
use crate::migration::context::{MigrationContext, Shared, WHY_WAITING};
use crate::migration::cutover::has_switched;
use crate::migration::rules::Rules;
use crate::migration::status::{Reporter, RunEvent, RunStatus};
use crate::supervision::{Failure, Result, Supervisor, faults};

pub async fn lifecycle(
    migration: Rc<MigrationContext>,
    reporter: Reporter,
    supervisor: Supervisor,
    given_up: Option<Failure>,
) {
    if given_up.is_none() {
        faults::panic_if_asked("migration", &migration.reference.name);
    }
    let (Shared { stork, stopping, .. }, mut rules) = (&*migration.shared, Rules::new(&migration, &reporter));
    while outwait_stork(&migration).await {
        let ending = tokio::select! {
            biased;
            () = deleted(&migration) => Ending::Cancelled,
            () = stopping.cancelled() => Ending::Suspended,
            () = stork.arrives() => Ending::Suspended,
            Some(failure) = ready(given_up.clone()) => Ending::GivenUp(failure),
            failure = called_off(&migration) => Ending::GivenUp(failure),
            ending = with_retries(&migration, &reporter, &mut rules, &supervisor) => ending.unwrap_or_else(Ending::GivenUp),
        };
        // Nobody else will clean up, so no failure here is final.
        let finalize =
            async || finalize(&migration, &reporter, &rules, &ending).await.map_err(Failure::transient);
        supervisor.clone().sustain(finalize).await;
        if !matches!(ending, Ending::Suspended) {
            return;
        }
    }
}

async fn with_retries(
    migration: &Rc<MigrationContext>,
    reporter: &Reporter,
    rules: &mut Rules,
    supervisor: &Supervisor,
) -> Result<Ending> {
    let mut restarts = supervisor.restarts();
    loop {
        match supervisor.attempt(attempt(migration, reporter, rules)).await {
            Ok(ending) => return Ok(ending),
            Err(failure) => restarts.back_off(failure, reporter.status().await?.progress()).await?,
        }
    }
}

async fn attempt(migration: &Rc<MigrationContext>, reporter: &Reporter, rules: &mut Rules) -> Result<Ending> {
    let is_open = |stored: &Object| !is_final(stored) && !stored.is_terminating();
    let Some(stored) = migration.read().await?.filter(is_open) else { return Ok(Ending::Cancelled) };
    migration.set_finalizer(true).await?;
    let status = if has_switched(&stored) { RunStatus::stored } else { RunStatus::resumed };
    reporter.load(status(&stored));
    match execute(migration, reporter, &stored, rules).await {
        Err(failure) if failure.is_transient() => {
            reporter.commit(RunEvent::Waiting(format!("will try again: {failure}"))).await?;
            Err(failure)
        }
        outcome => Ok(Ending::Finished(Box::new(reporter.status().await?), outcome.err())),
    }
}

/// Whether to go on. A run is not begun while Stork might begin it too.
async fn outwait_stork(migration: &MigrationContext) -> bool {
    let Shared { stork, stopping, .. } = &*migration.shared;
    let wait = async {
        if stork.is_live().await && !is_final(&migration.last_seen()) {
            migration.publish(Severity::Warning, "Pending", WHY_WAITING).await;
        }
        let mut updates = migration.updates.clone();
        tokio::select! {
            biased;
            () = stork.leaves() => true,
            _ = updates.wait_for(|_| false) => false,
        }
    };
    stopping.run_until_cancelled(wait).await == Some(true)
}

async fn deleted(migration: &MigrationContext) {
    // An error means that it has gone altogether.
    let _ = migration.updates.clone().wait_for(Object::is_terminating).await;
}

/// A cutover that has switched can only go forward.
async fn called_off(migration: &MigrationContext) -> Failure {
    let reason = tokio::select! {
        () = migration.becomes(|stored| stored.annotation(keys::CANCEL).is_some()) => {
            format!("it was cancelled: {}", migration.last_seen().annotation(keys::CANCEL).unwrap_or_default())
        }
        () = migration.shared.domain.deactivated() => Domains::WHY_INACTIVE.to_owned(),
    };
    migration.becomes(|stored| !has_switched(stored)).await;
    Failure::permanent(reason)
}
