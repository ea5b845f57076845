//! `drover failover` and `drover failback`: create an Action, and follow it to its end.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::connection::Flags;
use super::ending;
use super::output::{plain, remark, say};
use super::pair::NO_DAEMON;
use crate::api::{ActionStage, ActionState, ActionStatus, Kind, Object, names};
use crate::cluster::{Cluster, Persist};

/// How long a daemon may take to notice an Action before the user is told that none has.
const NOTICE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Target {
    /// The MigrationSchedule, as this cluster has it
    schedule: String,

    /// Only these of its namespaces, as this cluster names them
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',')]
    only: Vec<String>,

    /// Return once the Action is created
    #[arg(long)]
    no_wait: bool,
}

#[derive(clap::Args)]
#[command(
    after_help = "Run it against the standby's cluster.\n\nExample:\n  drover failover nightly -n shop --context standby"
)]
pub struct OverArgs {
    #[command(flatten)]
    target: Target,

    /// Start the standby as it is, without stopping the source; writes since the last pass are left behind
    #[arg(long, alias = "skip-source-operations")]
    skip_source: bool,

    /// Start even on a torn volume, or on a disk that the source shares
    #[arg(long, requires = "skip_source")]
    force: bool,
}

#[derive(clap::Args)]
#[command(
    after_help = "Run it against the cluster that was failed over to.\n\nExample:\n  drover failback nightly -n shop --context standby"
)]
pub struct BackArgs {
    #[command(flatten)]
    target: Target,

    /// Discard what the original claims took after the last pass, if no snapshot can keep it
    #[arg(long)]
    discard_stale_writes: bool,

    /// Write straight into the original claims, which are then of no use until it has ended
    #[arg(long)]
    in_place: bool,

    /// Give this original the standby's state, though it has been changed since the last pass
    #[arg(long, value_name = "KIND/NAME", value_delimiter = ',')]
    overwrite_started: Vec<String>,
}

pub async fn fail_over(
    OverArgs { target, skip_source, force }: OverArgs,
    connection: &Flags,
) -> anyhow::Result<()> {
    let parameter =
        json!({"failoverNamespaces": target.only, "skipSourceOperations": skip_source, "force": force});
    if let Some(cluster) = act("failover", &target, parameter, connection).await? {
        let left = match skip_source {
            true => "the source, as it was, with any writes since the last pass",
            false => "the source, parked, with its data",
        };
        let back = format!("drover failback {} -n {}", target.schedule, cluster.default_namespace());
        ending::close(
            "The application now runs on the standby.",
            left,
            &format!("send your traffic there. To go back, run `{back}` against this same cluster."),
        );
    }
    Ok(())
}

pub async fn fail_back(
    BackArgs { target, discard_stale_writes, in_place, overwrite_started }: BackArgs,
    connection: &Flags,
) -> anyhow::Result<()> {
    let parameter = json!({
        "failbackNamespaces": target.only,
        "discardStaleWrites": discard_stale_writes,
        "inPlace": in_place,
        "overwriteStarted": overwrite_started,
    });
    if act("failback", &target, parameter, connection).await?.is_some() {
        ending::close(
            "The application now runs at the source again.",
            "the standby, parked",
            "send your traffic back. `drover get schedules` at the source shows the standby's lag.",
        );
    }
    Ok(())
}

/// Gives the standby's cluster, if it has seen the Action succeed.
async fn act(
    kind: &str,
    target: &Target,
    mut parameter: Value,
    connection: &Flags,
) -> anyhow::Result<Option<Cluster>> {
    let cluster = connection.connect().await?;
    let reference = Kind::SCHEDULE.at(cluster.default_namespace(), &target.schedule);
    let schedule = cluster.get(&reference).await?;
    let schedule = schedule.with_context(|| {
        format!("{reference} does not exist on {}; check -n, and see `drover get schedules`", cluster.name())
    })?;
    let prefix = format!("{kind}-{}", Timestamp::now().strftime("%Y%m%d-%H%M%S-%3f"));
    let name = names::prefixed(&prefix, &target.schedule, 253);
    parameter["migrationScheduleReference"] = target.schedule.clone().into();
    let spec = json!({"actionType": kind, "actionParameter": {format!("{kind}Parameter"): parameter}});
    let mut action = Object::new(&Kind::ACTION.at(cluster.default_namespace(), &name), json!({"spec": spec}));
    // So that a daemon with a watch_selector takes it up.
    action.set("/metadata/labels", schedule.at("/metadata/labels").clone());
    let action = match cluster.create(&Kind::ACTION, &action, Persist::Yes).await {
        Err(error) if error.is_not_found() => Err(error).context(NO_DAEMON)?,
        created => created?,
    };
    say(format_args!("Created {}", action.reference(&Kind::ACTION)));
    if target.no_wait {
        return Ok(None);
    }
    let ActionStatus { status, reason, summary, .. } = tokio::select! {
        status = follow(&cluster, &action) => status?,
        _ = tokio::signal::ctrl_c() => bail!("no longer following; the {kind} goes on, and deleting its Action cancels it"),
    };
    for outcome in summary.failover_summary.iter().chain(&summary.failback_summary) {
        say(plain(
            format!("{}: {:?}; {}", outcome.namespace, outcome.status, outcome.reason).trim_end_matches("; "),
        ));
    }
    ensure!(status == ActionState::Successful, "the {kind} failed: {}", plain(&reason));
    say(format_args!("Done: {}", plain(&reason)));
    Ok(Some(cluster))
}

async fn follow(cluster: &Cluster, created: &Object) -> anyhow::Result<ActionStatus> {
    let (mut changes, mut shown) =
        (pin!(cluster.follow(&created.reference(&Kind::ACTION))), ActionStatus::default());
    loop {
        let action = tokio::select! {
            change = changes.next() => change.flatten().context("the Action was deleted")?,
            () = tokio::time::sleep(NOTICE), if shown.status == ActionState::Initial => {
                remark!("warning: no daemon has taken this Action up; check that one is running on {}", cluster.name());
                continue;
            }
        };
        let status: ActionStatus = action.parse("status")?;
        if status.stage == ActionStage::Final {
            return Ok(status);
        }
        if (status.stage, &status.reason) != (shown.stage, &shown.reason) {
            say(format_args!("{:?}: {}", status.stage, plain(&status.reason)));
        }
        shown = status;
    }
}
