//! Puts a plan through the destination's dry run, by the very attempts that would execute it.

use std::collections::BTreeSet;

use super::context::{Preflight, STAND_IN};
use crate::api::{Action, Check, FieldChange, Finding, FindingSeverity, Kind, ObjectRef, PlannedChange};
use crate::apply::{Applied, Attempt, Change, Order, Rejection, Trace};
use crate::cluster::Persist;
use crate::migration::status::{PreflightEvent, RunEvent};
use crate::plan::{Deletion, Intent, Item, Links, Purge, REDONE, RunPlan};
use crate::supervision::{Result, try_each};

pub async fn try_plan(checks: &Preflight<'_>, plan: &RunPlan) -> Result<()> {
    for omission in &plan.inventory.omissions {
        if omission.is_a_failure() {
            checks.block(Check::Api, &omission.source, &omission.reason);
        } else {
            print(checks, Action::Skip, &omission.source, &omission.reason, Vec::new());
        }
    }
    for Deletion { source, .. } in &plan.withdrawals {
        print(checks, Action::Purge, source, "its copy is waiting to run it again", Vec::new());
    }
    for Deletion { source, verdict, .. } in &plan.purges {
        match verdict {
            Purge::Spare(reason) | Purge::SpareAndMark(reason) => {
                if checks.spec.cutover {
                    let problem =
                        format!("the source has lost it, but it stays on the destination, since {reason}");
                    checks.report(Finding::warning(Check::Conflict, source, problem));
                }
                print(checks, Action::Skip, source, &format!("not purged: {reason}"), Vec::new())
            }
            Purge::Delete if source.kind.is(&Kind::CLAIM) => {
                print(checks, Action::Purge, source, "unless its files have changed there", Vec::new())
            }
            Purge::Retire => {}
            Purge::Delete | Purge::Leave => print(checks, Action::Purge, source, "", Vec::new()),
        }
    }
    let kinds: BTreeSet<_> = plan.inventory.items.iter().map(|item| &item.target.kind).collect();
    for kind in kinds.into_iter().filter(|kind| !is_served(checks, kind)) {
        let problem = "their definition is not on the destination yet, so it cannot judge them; install it, and plan again";
        checks.report(Finding::unchecked(Check::Admission, kind.resource(), problem));
    }
    let at_once = checks.clusters.parallelism();
    try_each(plan.objects(), at_once, |(item, found)| try_object(checks, item, &found.intent)).await
}

pub fn report_remarks(checks: &Preflight<'_>) {
    for omission in checks.inventory.omissions.iter().filter(|omission| omission.reason == REDONE) {
        checks.report(Finding::warning(Check::Jobs, &omission.source, &omission.reason));
    }
    for item in &checks.inventory.items {
        let warnings = item
            .remarks
            .iter()
            .filter_map(|remark| Some(Finding::warning(remark.check?, &item.source, &remark.text)));
        warnings.for_each(|warning| checks.report(warning));
    }
}

async fn try_object(checks: &Preflight<'_>, item: &Item, intent: &Intent) -> Result<()> {
    let (source, mut action, mut reason) = (&item.source, intent.action(), String::new());
    let (outcome, trace) = match intent {
        Intent::Keep { .. } | Intent::Adopt => (None, Trace::default()),
        _ if !is_served(checks, &item.target.kind) => (None, Trace::default()),
        _ => attempt(checks, item, intent).await,
    };
    if let Some(loss) = trace.describe_dropped() {
        let problem = format!(
            "{loss}; turn that feature on there, take the field out by a transformation, or waive this check"
        );
        checks.report(Finding::new(checks.if_started(), Check::Field, source, problem));
    }
    let Trace { mut fields, refused_ports, .. } = trace;
    for said in refused_ports {
        let problem =
            format!("it would get another node port, since {said}; free that port, or tell its clients");
        checks.report(Finding::warning(Check::NodePort, source, problem));
    }
    match outcome {
        None => {}
        Some(Ok(Applied::Present { change, .. })) => match change {
            Change::Created => action = Some(Action::Create),
            Change::Updated => action = Some(Action::Update),
            Change::Unchanged => (action, fields) = (Some(Action::Keep), Vec::new()),
            Change::Recreated => {
                action = Some(Action::Update);
                reason = "by deleting it and creating it again, since a fixed field has changed".into();
            }
        },
        Some(Ok(Applied::Kept { reason: why, .. })) => {
            checks.report(Finding::warning(Check::Conflict, source, &why));
            (action, reason) = (Some(Action::Leave), why);
        }
        Some(Ok(Applied::Skipped(refusal))) => {
            // The application would start on somebody else's data.
            let severity = if item.volume.is_some() { checks.if_started() } else { FindingSeverity::Warning };
            let remedy =
                if item.volume.is_some() { "map the namespace to another" } else { "delete it there" };
            let problem = format!("{refusal}; {remedy}, if the source's is needed");
            checks.report(Finding::new(severity, Check::Conflict, source, problem));
            (action, reason) = (Some(Action::Leave), refusal);
        }
        Some(Err(Rejection::Conflict(refusal))) => {
            checks.block(Check::Conflict, source, &refusal);
            (action, reason) = (Some(Action::Leave), refusal.to_string());
        }
        // It has changed since it was read, which a real run would only try again.
        Some(Err(Rejection::Server(error))) if error.is_conflict() => {}
        Some(Err(Rejection::Server(error))) => {
            checks.refused(item, if *intent == Intent::Update { "the change" } else { "it" }, error)?
        }
    }
    if let Some(change) = item.transformed.as_ref().filter(|_| action == Some(Action::Create)) {
        (reason, fields) = (format!("transformed by {}", change.by), change.fields.clone());
    }
    let reason = item.describe([reason]);
    action.into_iter().for_each(|action| print(checks, action, source, &reason, std::mem::take(&mut fields)));
    Ok(())
}

async fn attempt(
    checks: &Preflight<'_>,
    item: &Item,
    intent: &Intent,
) -> (Option<Result<Applied, Rejection>>, Trace) {
    let is_homeless = item.target.namespace.as_ref().is_some_and(|name| checks.absent.contains(name));
    let (cluster, believed_absent) =
        (checks.destination_of(&item.target), is_homeless || *intent == Intent::Create);
    let order = Order { links: Links::at_first(item), believed_absent, ..Order::new(item.clone()) };
    let mut attempt = Attempt::new(&cluster, &*checks.run.planner, &order, Persist::DryRun);
    attempt.stand_in = is_homeless.then_some(STAND_IN);
    (Some(attempt.run().await), attempt.trace)
}

fn is_served(checks: &Preflight<'_>, kind: &Kind) -> bool {
    checks.clusters.served_by_destination.find(kind.id()).is_some()
}

/// A cutover makes these checks too, and lists only what they find.
fn print(checks: &Preflight<'_>, action: Action, source: &ObjectRef, reason: &str, fields: Vec<FieldChange>) {
    if checks.spec.dry_run {
        let change = PlannedChange { action, object: source.to_string(), reason: reason.to_owned(), fields };
        checks.run.reporter.tell(RunEvent::Preflight(PreflightEvent::Change(change)));
    }
}
