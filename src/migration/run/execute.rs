//! The steps of a migration, in their order. Each is safe to repeat, so a restart simply begins again.

use std::rc::Rc;

use crate::api::{Object, Stage};
use crate::handover::Decision;
use crate::migration::admission::{self, Admission};
use crate::migration::context::{MigrationContext, RunContext};
use crate::migration::copy::{self, Volumes};
use crate::migration::rules::Rules;
use crate::migration::status::{Reporter, RunEvent};
use crate::migration::{audit, cutover, objects, overwrites, planning, preflight, reclass, rehearsal};
use crate::plan::Inventory;
use crate::supervision::{Failure, Result};

/// Admits and runs the Migration, or resumes a cutover that has switched.
pub async fn execute(
    migration: &Rc<MigrationContext>,
    reporter: &Reporter,
    stored: &Object,
    rules: &mut Rules,
) -> Result<()> {
    if cutover::roll_back_unless_switched(migration, reporter).await? == Decision::Switched {
        return cutover::resume(migration, reporter, &stored.parse("spec")?).await;
    }
    let mut admitted = admission::admit(migration, reporter, stored.parse("spec")?, rules).await?;
    let destination = admitted.run.clusters.remote.clone();
    // Waiting out a dead cluster here would keep the permits from runs that could use them.
    tokio::select! {
        outcome = carry_out(&mut admitted, rules) => outcome,
        error = destination.outage() => Err(Failure::transient(error)),
        error = migration.shared.source.outage() => Err(Failure::transient(error)),
    }
}

async fn carry_out(admitted: &mut Admission<'_>, rules: &Rules) -> Result<()> {
    let run = &admitted.run.clone();
    if run.spec().audit {
        return audit::audit(run, &admitted.namespaces).await;
    }
    if let Some(options) = &run.spec().rehearsal {
        return rehearsal::rehearse(admitted, options, rules).await;
    }
    let outcome = run_stages(admitted, rules).await;
    overwrites::advise(run, &outcome).await.and(outcome)
}

async fn run_stages(admitted: &mut Admission<'_>, rules: &Rules) -> Result<()> {
    let run = &admitted.run.clone();
    let RunContext { planner, clusters, reporter, .. } = &**run;

    if let Some(asked) = &planner.spec.reclass {
        return reclass::reclass(run, asked, rules, &mut admitted.turn).await;
    }

    // Refuse what could lose data, or could not work.
    let claims = copy::read_claims(run).await?;
    admission::refuse_what_is_unsafe(run).await?;
    preflight::check_transformations(clusters, planner).await?;
    if planner.spec.dry_run {
        let plan =
            planning::plan(clusters, planner, planning::read_with_needs(clusters, planner).await?).await?;
        return preflight::dry_run(run, &claims, &plan).await;
    }
    let mut volumes = Volumes::start(run, &claims);
    if planner.spec.cutover {
        return cutover::cut_over(admitted, rules, &mut volumes).await;
    }

    // Move the data, and read the objects.
    let mut inventory = copy_and_read(admitted, rules, &mut volumes).await?;
    reporter.tell(RunEvent::VolumesDone);

    // Apply the objects. From here a workload may be started, so no volume may be copied again.
    reporter.commit(RunEvent::Entered(Stage::Applications)).await?;
    planning::add_needs(clusters, planner, &mut inventory).await?;
    if claims.is_empty() {
        preflight::report_cheaply(run, &inventory).await?;
    } else {
        admission::check_marks(run).await?;
    }
    copy::account_for_claims(run, &volumes, &mut inventory).await?;
    let plan = planning::plan(clusters, planner, inventory).await?;
    objects::execute(run, plan).await?;
    objects::mark_as_refreshed(clusters, planner, &reporter.status().await?).await?;
    reporter.tell(RunEvent::ResourcesDone);
    if planner.spec.await_ready {
        admitted.turn.give_up();
        cutover::await_started(run).await?;
    }
    copy::report_classes(&volumes).await
}

async fn copy_and_read(
    Admission { run, namespaces, turn, .. }: &mut Admission<'_>,
    rules: &Rules,
    volumes: &mut Volumes,
) -> Result<Inventory> {
    let (RunContext { planner, clusters, reporter, .. }, claims) = (&**run, volumes.claims());
    if claims.is_empty() {
        objects::prepare_namespaces(clusters, planner, namespaces).await?;
        // With no data to copy, the objects are what the rules protect.
        let quiesced = rules.around(planning::read_everything(clusters, planner)).await?;
        return quiesced.post_rule.and(quiesced.output);
    }
    let is_copied_already = reporter.status().await?.volumes_are_done();
    if !is_copied_already {
        preflight::refuse_uncopyable(run, &claims).await?;
    }
    preflight::report_cheaply(run, &planning::read_with_needs(clusters, planner).await?).await?;
    objects::prepare_namespaces(clusters, planner, namespaces).await?;
    let has_writers = claims.iter().any(|claim| claim.node.is_some() && !claim.is_independent);
    match (is_copied_already, planner.spec.brief_stop && has_writers) {
        (true, _) => {}
        (false, true) => cutover::copy_with_a_brief_stop(run, rules, volumes, turn).await?,
        (false, false) => copy::copy_while_running(volumes, rules).await?,
    }
    planning::read_everything(clusters, planner).await
}
