//! Making the standby on this cluster the active side.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::context::{ActionContext, patiently};
use super::final_sync::{ActiveCluster, as_a_cutover};
use crate::activation::{StartOptions, Workloads};
use crate::api::{
    ActionStage, ActionState, Author, FailoverParameter, Kind, MigrationSpec, Object, Record, keys,
};
use crate::cluster::Query;
use crate::migration::has_switched;
use crate::standby::copy;
use crate::standby::template::Template;
use crate::supervision::{Failure, Result};

/// Each namespace's local name, and its name at the source.
type Namespaces = BTreeSet<(String, String)>;

impl ActionContext {
    pub(super) async fn fail_over(&self, request: &FailoverParameter) -> Result<String> {
        let (copy, template) = self.schedule(&request.migration_schedule_reference).await?;
        if !copy::is_a_copy(&copy) {
            return Err(Failure::permanent(
                "that schedule runs on this cluster; fail over on its destination, which has its copy",
            ));
        }
        if request.force && !request.skip_source_operations {
            return Err(Failure::permanent("force applies only with skipSourceOperations; remove it"));
        }
        let names =
            |source: &String| (template.spec.destination_namespace(source).to_owned(), source.clone());
        let mut namespaces: Namespaces = template.spec.namespaces.iter().map(names).collect();
        let offered = namespaces.iter().map(|(local, _)| local.clone()).collect();
        let chosen = self.choose(offered, &request.failover_namespaces)?;
        let earlier = copy::failovers(&copy)?;
        let is_left = |source: &String| earlier.get(source).is_none_or(|action| action == self.action.uid());
        // Starting a side that is active already does no harm, and mends an Action that failed.
        namespaces.retain(|(local, source)| {
            chosen.contains(local) && (request.skip_source_operations || is_left(source))
        });
        if namespaces.is_empty() {
            return Err(Failure::permanent(
                "there is no namespace left to fail over; `drover activate` starts what is still parked",
            ));
        }
        if request.skip_source_operations {
            self.take_over(&copy, &template.spec, namespaces, request).await
        } else {
            self.cut_over(&copy, &template, &namespaces).await
        }
    }

    /// The source's daemon does the work, as a cutover.
    async fn cut_over(&self, copy: &Object, template: &Template, namespaces: &Namespaces) -> Result<String> {
        const OTHERWISE: &str = ". To start the standby as it is, and leave the latest writes behind, set skipSourceOperations, or pass --skip-source";
        let (source, original) = (self.reach_source(template, OTHERWISE).await?, copy::original(copy));
        let is_the_original = |found: &Object| {
            !copy::is_a_copy(found) && copy.annotation(keys::SOURCE_UID).is_none_or(|uid| uid == found.uid())
        };
        let schedule =
            source.get(&original).await.map_err(patiently)?.filter(is_the_original).ok_or_else(|| {
                Failure::permanent(format!(
                    "pair {} leads to no {original} that this is a copy of; mend the pair{OTHERWISE}",
                    template.spec.cluster_pair
                ))
            })?;
        let pass = Template::of(&schedule)?
            .confined_to(&namespaces.iter().map(|(_, source)| source.clone()).collect())?
            .pass();
        let stages = [ActionStage::ScaleDownSource, ActionStage::ScaleUpDestination];
        let end = ActiveCluster { cluster: &source, schedule: &schedule, stages };

        let reach_the_switch = async {
            self.suspend(&end).await?;
            self.run(&end, &as_a_cutover(pass)).await
        };
        let cutover = self.resume_unless_switched(&end, reach_the_switch.await).await?;
        if cutover.as_ref().is_some_and(has_switched) {
            self.record_failovers(copy, namespaces).await?;
        }
        self.describe_outcome(self.await_end(&end, cutover).await?.as_ref(), namespaces)
    }

    /// Starts the standby without the source, which is parked once either daemon can reach the other's cluster.
    async fn take_over(
        &self,
        copy: &Object,
        spec: &MigrationSpec,
        namespaces: Namespaces,
        request: &FailoverParameter,
    ) -> Result<String> {
        let (local, at_once) = (self.local(), self.shared.config().limits.migrations);
        let workloads =
            Workloads::discover(local).await?.sparing_webhooks(!self.shared.is_admin(self.namespace()));
        let options = StartOptions { source: None, force: request.force };
        let check = async |names: (String, String)| {
            if local.get(&Kind::NAMESPACE.named(&names.0)).await?.is_none() {
                self.summarise(&names.0, ActionState::Failed, "no run has brought it here".to_owned());
                return Ok(None);
            }
            let (workloads, _) = workloads.within(&names.0).kept_by(spec).await?;
            let fit = tokio::try_join!(workloads.fit_claims(&options), workloads.check_rights());
            fit.map_err(|failure| {
                failure
                    .reword(|cause| format!("nothing was started, since in namespace {}, {cause}", names.0))
            })?;
            Ok::<_, Failure>(Some(names))
        };
        let total = namespaces.len();
        let present: Vec<_> = stream::iter(namespaces).map(check).buffered(at_once).try_collect().await?;
        let namespaces: Namespaces = present.into_iter().flatten().collect();
        if copy::last_whole_state(copy).is_none() && !request.force {
            return Err(Failure::permanent(
                "nothing was started, since no run has succeeded yet; to start what is here all the same, pass --force",
            ));
        }

        self.enter(ActionStage::ScaleUpDestination, "starting the standby").await?;
        self.record_failovers(copy, &namespaces).await?;
        let start = async |(namespace, source): &(String, String)| {
            let outcome =
                self.start(&workloads.within(namespace), &options, (copy, spec), namespace, source).await;
            if let Err(failure) = &outcome {
                self.summarise(namespace, ActionState::Failed, failure.to_string());
            }
            outcome.map_err(|failure| failure.reword(|cause| format!("namespace {namespace}: {cause}")))
        };
        let times: Vec<_> = stream::iter(&namespaces).map(start).buffered(at_once).collect().await;
        let oldest = times.iter().flatten().flatten().min().copied();
        self.status.borrow_mut().data_timestamp = oldest.map(Time);
        times.into_iter().try_for_each(|time| time.map(drop))?;
        let account = format!("the source was not stopped, and {}", age(oldest));
        match total - namespaces.len() {
            0 => Ok(account),
            missing => Err(Failure::permanent(format!(
                "{missing} of {total} namespaces have never arrived here; for the rest, {account}"
            ))),
        }
    }

    /// Gives when the oldest of its data was current.
    async fn start(
        &self,
        workloads: &Workloads<'_>,
        options: &StartOptions<'_>,
        (copy, spec): (&Object, &MigrationSpec),
        namespace: &str,
        source: &str,
    ) -> Result<Option<Timestamp>> {
        let action = Author::new(&self.action.reference(&Kind::ACTION), self.action.uid());
        let (workloads, mut warnings) = workloads.kept_by(spec).await?;
        warnings.extend(workloads.seize(Record::new(action, source, "the source"), options).await?);
        if !workloads.check_rights().await? {
            warnings.push("it has nothing to start".to_owned());
        }
        let claims = self.local().list(&Query::within(&Kind::CLAIM, namespace)).await?;
        let times = claims.iter().filter_map(|claim| claim.annotation(keys::COPY_TIME)?.parse().ok());
        let oldest = times.min().or_else(|| copy::last_whole_state(copy));
        if let Some(late) = workloads.await_ready(self.shared.config().cutover.ready_timeout).await? {
            return Err(Failure::permanent(format!(
                "it was started, but {late} was not ready within cutover.ready_timeout"
            )));
        }
        self.summarise(namespace, ActionState::Successful, [vec![age(oldest)], warnings].concat().join("; "));
        Ok(oldest)
    }

    async fn record_failovers(&self, copy: &Object, namespaces: &Namespaces) -> Result<()> {
        let record = |all: &mut copy::Failovers| {
            all.extend(namespaces.iter().map(|(_, source)| (source.clone(), self.action.uid().to_owned())))
        };
        copy::edit_failovers(self.local(), &copy.reference(&Kind::SCHEDULE), record).await.map(drop)
    }
}

fn age(time: Option<Timestamp>) -> String {
    let Some(time) = time else { return "the age of the data is unknown".to_owned() };
    let age =
        std::time::Duration::from_secs(Timestamp::now().duration_since(time).as_secs().max(0).unsigned_abs());
    format!("the data is {} old, from {time}", humantime::format_duration(age))
}
