//! The story of a run. Every step is safe to repeat, so a restart simply tells it again.
//!
//! However it ends, [`conclude`](super::conclude) follows.

use std::rc::Rc;

use super::actor::Reporter;
use super::ledger::Fact;
use super::lifecycle::Subject;
use super::run::Run;
use super::volume::{Copier, Driver, Reattach};
use super::{admission, cutover, preflight};
use crate::api::{Object, Stage};
use crate::plan::scope::SpecError;
use crate::supervision::Failure;

/// Brings a Migration as far as [`tell`], unless an earlier attempt has gone past where that begins.
pub async fn begin(subject: &Rc<Subject>, reporter: &Reporter, migration: &Object) -> Result<(), Failure> {
    if cutover::settle(subject, reporter).await? == cutover::Decision::Switched {
        return cutover::resume(subject, reporter, migration).await;
    }
    let (run, _namespaces) = admission::admit(subject, reporter, migration).await?;
    let story = async {
        if run.spec().includes_volumes() {
            tell(&run, Copier::new(&run).await?).await
        } else if run.spec().includes_resources() || run.destination.cluster_wide_pair().shared_storage {
            tell(&run, Reattach(&run)).await
        } else {
            Err(SpecError::NothingIncluded.into())
        }
    };
    // Waiting out a dead cluster here would keep the permits from runs that could use them.
    tokio::select! {
        outcome = story => outcome,
        error = run.destination.outage() => Err(Failure::transient(error)),
        error = subject.shared.source.outage() => Err(Failure::transient(error)),
    }
}

async fn tell(run: &Rc<Run>, driver: impl Driver) -> Result<(), Failure> {
    // Refuse what could lose data, or could not work.
    run.refuse_to_migrate_onto_itself().await?;
    tokio::try_join!(run.refuse_a_stale_source(), run.refuse_an_active_destination())?;
    run.check_rights().await?;
    run.check_transformations().await?;
    if run.spec().dry_run {
        return preflight::dry_run(run, &driver).await;
    }
    if run.spec().cutover {
        return cutover::carry_out(run, &driver).await;
    }
    driver.check().await?;
    // Hours of copying must not end in a blocker that was there from the start.
    let copies_data = !driver.volumes().is_empty();
    if copies_data {
        preflight::cheap(run, &run.read_with_needs().await?).await?;
    }

    // Move the data, with the rules around it, and read the objects.
    run.prepare_namespaces().await?;
    let mut inventory = if run.spec().brief_stop && driver.has_running_writers() {
        cutover::copy_with_a_brief_stop(run, &driver).await?;
        run.read_everything().await?
    } else {
        driver.start().await?
    };
    run.reporter.tell(Fact::VolumesDone);

    // Apply the objects. From here a workload may be started, so no volume may be copied again.
    run.reporter.commit(Fact::Entered(Stage::Applications)).await?;
    run.add_needs(&mut inventory).await?;
    if !copies_data {
        preflight::cheap(run, &inventory).await?;
    }
    driver.rewrite(&mut inventory).await?;
    run.converge(inventory).await?;
    run.note_refreshed().await?;
    run.reporter.tell(Fact::ResourcesDone);
    driver.follow_up().await
}
