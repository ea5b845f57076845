//! GitOps resources that would start a parked source again.

use super::context::Preflight;
use crate::api::{Check, Finding};
use crate::migration::rivals::{self, Controller, GitOps};
use crate::plan::gitops;
use crate::supervision::Result;

const LEAVE: &str = "pass --pause-gitops (spec.pauseGitOps)";

pub async fn check_gitops(checks: &Preflight<'_>) -> Result<()> {
    let found @ GitOps { controllers, elsewhere, shared } =
        &rivals::find_gitops(checks.run, checks.inventory).await?;
    for (manager, managed) in elsewhere {
        checks.report(Finding::new(checks.if_stopped(), Check::GitOps, managed, manager.describe_absence()));
    }
    for (controller, managed) in shared {
        let problem = format!(
            "it manages {managed}, but no workload here, and other namespaces too, so it is not paused; see that the \
             destination has its like"
        );
        checks.report(Finding::warning(Check::GitOps, controller, problem));
    }
    for controller in controllers {
        if checks.spec.pause_git_ops && checks.spec.stops_the_source() {
            check_pause(checks, controller).await?;
        } else {
            check_paused(checks, controller, found);
        }
    }
    Ok(())
}

fn check_paused(checks: &Preflight<'_>, controller: &Controller, all: &GitOps) {
    let Controller { reference, resource, workload: Some(workload), .. } = controller else { return };
    let would_resume =
        |parent: &&Controller| gitops::would_resume((&parent.reference.kind, &parent.resource), resource);
    let problem = match all.parents_of(controller).find(would_resume) {
        _ if !gitops::is_paused(&reference.kind, resource) => {
            format!(
                "{reference} manages it, and would start it again once it was parked; {LEAVE}, or pause that yourself"
            )
        }
        Some(parent) => format!(
            "{reference} manages it and is paused, but {} would undo that; {LEAVE}, or pause that too",
            parent.reference
        ),
        None => return,
    };
    checks.report(Finding::new(checks.if_stopped(), Check::GitOps, workload, problem));
}

async fn check_pause(
    checks: &Preflight<'_>,
    Controller { reference, resource, role, .. }: &Controller,
) -> Result<()> {
    // An object's word for what manages it gives a tenant no right to that.
    if !checks.run.migration.may_reach(reference.namespace()) {
        let problem = "it is in another namespace, so only a run in the admin namespace may pause it; use one, or have it paused";
        checks.block(Check::GitOps, reference, problem);
        return Ok(());
    }
    let reach = match role.rest() {
        _ if !role.is_direct => " with all else that it manages,".to_owned(),
        Some(rest) => format!(" though it also manages {rest},"),
        None => String::new(),
    };
    let afterwards = if checks.spec.cutover {
        "and stays so at the source; hand it over as the report says"
    } else {
        "and resumed after it; hold back what it would deploy meanwhile"
    };
    checks.report(Finding::warning(
        Check::GitOps,
        reference,
        format!("it is paused for the stop,{reach} {afterwards}"),
    ));
    checks.try_pause(Check::GitOps, &reference.kind, resource).await
}
