//! The steps of a rehearsal, in their order.

use std::rc::Rc;

use super::standby::Standby;
use super::{clearing, isolation, trial};
use crate::api::{MigrationSpec, Origin, Rehearsal, Stage, names, span};
use crate::migration::admission::Admission;
use crate::migration::context::RunContext;
use crate::migration::copy::{self, Volumes};
use crate::migration::rules::Rules;
use crate::migration::status::{RehearsalEvent, RunEvent};
use crate::migration::{objects, planning, preflight};
use crate::plan::rehearsal::{Confinement, Gate};
use crate::plan::{Inventory, Planner};
use crate::supervision::faults::die_if_asked;
use crate::supervision::{Failure, Result};

pub async fn rehearse(admitted: &mut Admission<'_>, options: &Rehearsal, rules: &Rules) -> Result<()> {
    let real = admitted.run.clone();
    let RunContext { migration, clusters, reporter, .. } = &*real;
    let destination = clusters.remote.cluster.briefly();
    if !destination.may_create("", "namespaces", None).await? {
        return Err(Failure::permanent(
            "a rehearsal needs namespaces of its own, which these credentials may not create on the destination; \
             rehearse through a pair in the admin namespace",
        ));
    }
    // An interrupted attempt's copy has perhaps been written to.
    clearing::clear(migration, &destination).await?;

    let standby = Standby::find(&real, options.from).await?;
    let no_rules = Rules::new(migration, reporter);
    let (original, namespaces, rules) = match &standby {
        Some(standby) => (&standby.run, &standby.namespaces, &no_rules),
        None => (&*real, &admitted.namespaces, rules),
    };
    let token = migration.new_token();
    let open = confined(original, &token, None);
    let homes: Vec<_> = open.planner.destination_namespaces().map(str::to_owned).collect();
    let from = if standby.is_some() { Origin::Standby } else { Origin::Source };
    reporter.commit(RunEvent::Rehearsal(RehearsalEvent::Begun(from, homes))).await?;
    objects::prepare_namespaces(&open.clusters, &open.planner, namespaces).await?;
    let run = match options.connected {
        true => open,
        false => confined(original, &token, Some(isolation::isolate(&open, &options.allow).await?)),
    };

    let inventory = copy_and_read(&run, rules, standby.as_ref()).await?;
    // The standby's next run need wait no longer.
    admitted.leave_the_destination();
    let outcome = trial::start_and_check(&run, inventory, options).await;
    die_if_asked("rehearsed");
    if let Some(time) = options.keep.as_deref().and_then(span) {
        let verdict =
            outcome.as_ref().map_or_else(|failure| format!("it failed: {failure}"), |()| "it passed".into());
        let time_left = humantime::format_duration(time);
        reporter.commit(RunEvent::Waiting(format!("the copy is kept for {time_left}; {verdict}"))).await?;
        tokio::time::sleep(time).await;
    }
    outcome
}

async fn copy_and_read(run: &Rc<RunContext>, rules: &Rules, standby: Option<&Standby>) -> Result<Inventory> {
    let RunContext { clusters, planner, reporter, .. } = &**run;
    let claims = copy::read_claims(run).await?;
    preflight::refuse_uncopyable(run, &claims).await?;
    let mut volumes = Volumes::start(run, &claims);
    let copied = copy::copy_while_running(&mut volumes, rules).await;
    let mut inventory = planning::read_everything(clusters, planner).await?;
    if let Some(standby) = standby {
        // That would also be why the copy failed, if it did.
        standby.check_unchanged().await?;
        standby.open_holders(planner, &mut inventory).await?;
    }
    copied?;
    reporter.tell(RunEvent::VolumesDone);
    reporter.tell(RunEvent::Entered(Stage::Applications));
    // It brings no CRD, nor anything else that would outlast it.
    inventory.fail_where(|item| clusters.served_by_destination.reason_unserved(&item.source.kind, &[]));
    copy::account_for_claims(run, &volumes, &mut inventory).await.map(|()| inventory)
}

/// The same run, but into the namespaces that `token` names, where it starts what it brings.
fn confined(run: &RunContext, token: &str, gate: Option<Gate>) -> Rc<RunContext> {
    let home = |name: &String| {
        let stem = names::shortened(&format!("rehearsal-{}", run.spec().destination_namespace(name)), 56);
        (name.clone(), format!("{stem}-{}", &token[..6]))
    };
    let spec = MigrationSpec {
        namespace_mapping: run.planner.namespaces.iter().map(home).collect(),
        start_applications: true,
        // Nothing is lost by trying a torn copy, and the run says that it was one.
        force_start: true,
        stage_changes: Some(false),
        purge_deleted_resources: false,
        skip_service_update: false,
        ..run.spec().clone()
    };
    let confinement = Some(Confinement { run: run.migration.uid.clone(), gate });
    let planner = Planner { spec, confinement, ..(*run.planner).clone() };
    RunContext { planner: planner.into(), ..run.clone() }.into()
}
