//! Which checks are made, and when.

use std::rc::Rc;

use super::bridges::check_bridges;
use super::claims::check_new_claims;
use super::classes::{check_classes, check_schedulers};
use super::context::Preflight;
use super::gitops::check_gitops;
use super::leftovers::{check_leftovers, check_mappings, check_network_policies};
use super::references::{check_mentions, check_references};
use super::source::check_source;
use super::{capacity, census, namespaces, objects, operators, pods, probe, volumes};
use crate::api::{Check, Finding, Stage};
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::status::RunEvent;
use crate::plan::{Inventory, RunPlan};
use crate::supervision::Result;

/// The checks that take only a few requests. They report, and stop nothing.
pub async fn report_cheaply(run: &RunContext, inventory: &Inventory) -> Result<()> {
    cheap(&Preflight::new(run, inventory)).await
}

/// Every check. A blocker is an error.
pub async fn before_a_cutover(run: &RunContext, claims: &[Rc<Claim>], plan: &RunPlan) -> Result<()> {
    all(run, claims, plan).await?.verdict()
}

/// For what may have changed at the source while the copy was made.
pub async fn before_a_stop(run: &RunContext, claims: &[Rc<Claim>], inventory: &Inventory) -> Result<()> {
    let mut checks = Preflight::new(run, inventory);
    checks.is_a_repeat = true;
    pods::check_unmoved_data(&checks);
    tokio::try_join!(
        check_source(&checks),
        check_gitops(&checks),
        check_leftovers(&checks),
        pods::check_rollouts(&checks)
    )?;
    checks.verdict().and_then(|()| check_new_claims(run, claims, inventory))
}

/// Every check, and the plan itself.
pub async fn dry_run(run: &RunContext, claims: &[Rc<Claim>], plan: &RunPlan) -> Result<()> {
    let checks = all(run, claims, plan).await?;
    if run.spec().probe {
        run.reporter.tell(RunEvent::Entered(Stage::Volumes));
        probe::measure(&checks, claims).await;
    } else if !claims.is_empty() {
        let problem = "the volumes' size, the way across and its speed show only when movers run; set spec.probe, \
                       or pass --probe";
        checks.report(Finding::unchecked(Check::Volume, "the copy", problem));
    }
    checks.verdict()
}

async fn cheap(checks: &Preflight<'_>) -> Result<()> {
    pods::check_unmoved_data(checks);
    objects::report_remarks(checks);
    check_mentions(checks);
    operators::check_live_kinds(checks);
    tokio::try_join!(
        census::report_left_behind(checks.run, checks.inventory),
        check_classes(checks),
        check_references(checks),
        check_mappings(checks),
        check_network_policies(checks),
        check_gitops(checks),
        pods::check_rollouts(checks),
        namespaces::check_user_ranges(checks),
    )
    .map(drop)
}

async fn all<'a>(run: &'a RunContext, claims: &[Rc<Claim>], plan: &'a RunPlan) -> Result<Preflight<'a>> {
    let mut checks = Preflight::new(run, &plan.inventory);
    checks.absent = namespaces::find_absent(run).await?;
    namespaces::check_namespaces(&checks).await?;
    cheap(&checks).await?;
    volumes::check_volumes(&checks, claims).await?;
    objects::try_plan(&checks, plan).await?;
    tokio::try_join!(
        pods::dry_run_pods(&checks),
        pods::check_slots(&checks),
        capacity::check_quotas(&checks, plan),
        capacity::check_capacity(&checks, plan, claims),
        check_schedulers(&checks),
        check_source(&checks),
        check_leftovers(&checks),
        check_bridges(&checks),
    )?;
    Ok(checks)
}
