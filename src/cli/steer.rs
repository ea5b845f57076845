//! `drover steer`: pauses a plan, approves its waves, and retries or skips its groups.

use anyhow::{Context, anyhow, bail, ensure};

use super::connection::Flags;
use super::output::{plain, say};
use super::waves;
use crate::api::{GroupState, GroupStatus, Object, PlanSpec, PlanStatus, names};
use crate::cluster::Cluster;
use crate::waves::{Orders, Programme, first_to_have_left};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("order").required(true).multiple(true))]
#[command(after_help = "Examples:
  drover steer leave-old -n kube-system --approve second
  drover steer leave-old -n kube-system --skip blog --retry")]
pub struct Args {
    /// The MigrationPlan
    name: String,
    /// Stop no further source; a cutover that is under way finishes
    #[arg(long, group = "order", conflicts_with = "resume")]
    pause: bool,
    /// Undo --pause
    #[arg(long, group = "order")]
    resume: bool,
    /// Let this wave go, now or when it comes
    #[arg(long, group = "order", value_name = "WAVE", value_delimiter = ',')]
    approve: Vec<String>,
    /// Run these groups again, if they failed, were skipped or have been moved back; by default, each one that failed with its source running
    #[arg(long, group = "order", value_name = "GROUP", value_delimiter = ',', num_args = 0..)]
    retry: Option<Vec<String>>,
    /// Go on without this group
    #[arg(long, group = "order", value_name = "GROUP", value_delimiter = ',')]
    skip: Vec<String>,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let (cluster, store, plan) = waves::find(connection, &args.name).await?;
    let is_abandoned = waves::is_abandoned(&cluster, &store, &plan).await;
    let is_down = plan.parse::<PlanStatus>("status")?.groups().any(|group| group.state == GroupState::Down);
    ensure!(
        !(is_abandoned && is_down && !args.pause),
        "a group of {} is down, and {}",
        store.reference,
        waves::ABANDONED
    );
    args.check_retries(&cluster, &plan).await?;
    let steered = store.modify(|plan| args.steer(plan)).await?;
    steered.with_context(|| format!("{} was deleted", store.reference))?;
    say(format_args!("Told {}", store.reference));
    if is_abandoned {
        say(format_args!("But {}.", waves::ABANDONED));
    }
    Ok(())
}

impl Args {
    /// The plan would wait with such an order, and say nothing.
    async fn check_retries(&self, cluster: &Cluster, plan: &Object) -> anyhow::Result<()> {
        let members = Programme::of(plan).map(|programme| programme.members).unwrap_or_default();
        for member in
            members.iter().filter(|member| self.retry.iter().flatten().any(|name| *name == member.name))
        {
            if let Some(namespace) = first_to_have_left(cluster, member).await? {
                bail!(
                    "group {} cannot be run again, since the destination is the active side of {namespace}; get it \
                     running there and --skip it, or first take it back to the source",
                    member.name
                );
            }
        }
        Ok(())
    }

    fn steer(&self, plan: &mut Object) -> anyhow::Result<()> {
        let (spec, status): (PlanSpec, PlanStatus) = (plan.parse("spec")?, plan.parse("status")?);
        let groups = || spec.waves.iter().flat_map(|wave| &wave.groups).map(|group| group.name.as_str());
        let find = |name: &String| {
            check_name(
                "group",
                name,
                groups().chain(status.groups().map(|group| group.name.as_str())).collect(),
            )?;
            anyhow::Ok(status.groups().find(|group| group.name == *name).cloned().unwrap_or_default())
        };
        let mut orders = Orders::of(plan);
        for wave in &self.approve {
            check_name("wave", wave, spec.waves.iter().map(|wave| wave.name.as_str()).collect())?;
            orders.approved.insert(wave.clone());
        }
        for name in &self.skip {
            let GroupStatus { state, migration, .. } = find(name)?;
            ensure!(state != GroupState::Done, "group {name} has moved already");
            let cancel =
                format!("drover cancel {} -n {}", plain(&migration), plan.namespace().unwrap_or_default());
            ensure!(state != GroupState::Down, "group {name} is down now; let it end, or run `{cancel}`");
            orders.skipped.insert(name.clone());
        }
        for name in self.retry.iter().flatten() {
            let GroupStatus { state, migration, .. } = find(name)?;
            let was_skipped = orders.skipped.remove(name);
            ensure!(
                was_skipped || state.has_failed() || state == GroupState::Done,
                "group {name} has not ended"
            );
            orders.retried.extend(Some(migration).filter(|name| !name.is_empty()));
        }
        if self.retry.as_ref().is_some_and(Vec::is_empty) {
            let hint = "name a group that was skipped, or that failed past its point of no return";
            ensure!(orders.retry_failures(&status), "no group has failed with its source running; {hint}");
        }
        if self.pause || self.resume {
            plan.set("/spec/paused", self.pause);
        }
        orders.store_in(plan);
        Ok(())
    }
}

fn check_name(what: &str, typed: &str, known: Vec<&str>) -> anyhow::Result<()> {
    known.contains(&typed).then_some(()).ok_or_else(|| {
        anyhow!(
            "the plan has no {what} {typed:?}{}; `drover describe plan` lists them",
            names::suggestion(typed, known)
        )
    })
}
