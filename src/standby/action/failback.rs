//! Making the source the active side again: a cutover the other way, into the original claims.

use std::collections::BTreeSet;

use super::context::{ActionContext, patiently};
use super::final_sync::{ActiveCluster, as_a_cutover, resume};
use crate::activation::read_mark;
use crate::api::{ActionStage, ActionState, Active, FailbackParameter, Kind, Object, ObjectRef, keys};
use crate::cluster::{Cluster, Query};
use crate::migration::has_switched;
use crate::standby::copy;
use crate::standby::fence::Fence;
use crate::standby::template::Template;
use crate::supervision::{Failure, Result};

/// A schedule that feeds this cluster, and the namespaces of it that are going back, as the source names them.
struct Forward {
    copy: Object,
    original: ObjectRef,
    template: Template,
    returning: copy::Failovers,
}

impl ActionContext {
    pub(super) async fn fail_back(&self, request: &FailbackParameter) -> Result<String> {
        let (schedule, template) = self.schedule(&request.migration_schedule_reference).await?;
        let is_a_copy = copy::is_a_copy(&schedule);
        let (back, offered) = if is_a_copy {
            (template.reversed()?, self.failed_over(&schedule, &template).await?)
        } else {
            (template.clone(), self.active_among(&template).await?)
        };
        let namespaces = self.namespaces_to_return(offered, request)?;
        let source = self.reach_source(&back, "").await?;
        let forwards = self.forwards(&source, &back, &namespaces).await?;
        if is_a_copy && !forwards.iter().any(|forward| forward.copy.uid() == schedule.uid()) {
            return Err(Failure::permanent(format!(
                "nothing was done, since pair {} does not lead to the cluster that this schedule came from; mend the pair, \
                 or to go to a new cluster, make a schedule from here to that and name it instead",
                back.spec.cluster_pair
            )));
        }
        let stages = [ActionStage::ScaleDownDestination, ActionStage::ScaleUpSource];
        let end = ActiveCluster { cluster: self.local(), schedule: &schedule, stages };

        namespaces
            .iter()
            .for_each(|namespace| self.summarise(namespace, ActionState::InProgress, String::new()));
        let mut spec = as_a_cutover(back.confined_to(&namespaces)?.fields);
        spec.set("/stageChanges", !request.in_place);
        spec.set("/discardStaleWrites", request.discard_stale_writes.then_some(true));
        spec.set("/overwriteStarted", Some(request.overwrite_started.clone()).filter(|all| !all.is_empty()));
        let fences: Vec<_> = forwards.iter().map(|forward| self.fence(&source, forward)).collect();
        let reach_the_switch = async {
            self.suspend(&end).await?;
            // Neither daemon may have had the time.
            for fence in &fences {
                fence.raise().await?;
            }
            self.run(&end, &spec).await
        };
        let cutover = self.resume_unless_switched(&end, reach_the_switch.await).await?;
        let cutover = self.await_end(&end, cutover).await?;
        let mut left = Vec::new();
        if cutover.as_ref().is_some_and(has_switched) {
            for fence in &fences {
                left.extend(fence.lift().await?.iter().map(ToString::to_string));
            }
            for forward in &forwards {
                self.stand_by_again(&source, forward).await?;
            }
            // A schedule that leads back stands still by itself, until the next failover.
            resume(self.local(), &schedule.reference(&Kind::SCHEDULE)).await?;
        }
        let names = namespaces.into_iter().map(|name| (name.clone(), name)).collect();
        let account = self.describe_outcome(cutover.as_ref(), &names)?;
        Ok(if left.is_empty() {
            account
        } else {
            format!("{account}; the standby lacked these, so they stay parked: {}", left.join(", "))
        })
    }

    /// The copy has no record of a cutover that no Action saw to its end, but the mark has.
    async fn failed_over(&self, copy: &Object, template: &Template) -> Result<BTreeSet<String>> {
        let local = |source: &String| template.spec.destination_namespace(source).to_owned();
        let mut active: BTreeSet<_> = copy::failovers(copy)?.keys().map(local).collect();
        let by_hand: Vec<_> = copy.annotation(keys::ACTIVATED).unwrap_or_default().split(',').collect();
        for namespace in template.spec.namespaces.iter().map(local) {
            let may_look = namespace == self.namespace() || self.shared.is_admin(self.namespace());
            if may_look && !active.contains(&namespace) && !by_hand.contains(&&*namespace) {
                let mark = read_mark(self.local(), &namespace).await?;
                active.extend((mark.active == Active::Here && !mark.is_forced).then_some(namespace));
            }
        }
        Ok(active)
    }

    /// The namespaces that are active in this cluster. From any other, a stale copy would overwrite live data.
    async fn active_among(&self, template: &Template) -> Result<BTreeSet<String>> {
        let mut active = BTreeSet::new();
        for namespace in self.shared.resolve_scope(&template.spec, self.namespace()).await?.0.namespaces {
            if matches!(read_mark(self.local(), &namespace).await?.active, Active::Here | Active::Parked) {
                active.insert(namespace);
            }
        }
        Ok(active)
    }

    /// An Action that is taken up again may have struck its namespaces off the copy already.
    fn namespaces_to_return(
        &self,
        mut offered: BTreeSet<String>,
        request: &FailbackParameter,
    ) -> Result<BTreeSet<String>> {
        offered.extend(
            self.status.borrow().summary.failback_summary.iter().map(|outcome| outcome.namespace.clone()),
        );
        if offered.is_empty() {
            return Err(Failure::permanent(
                "no namespace of that schedule has failed over, so there is nothing to take back",
            ));
        }
        self.choose(offered, &request.failback_namespaces)
    }

    /// Only those that came from `source`.
    async fn forwards(
        &self,
        source: &Cluster,
        back: &Template,
        namespaces: &BTreeSet<String>,
    ) -> Result<Vec<Forward>> {
        let forward = |copy: Object| {
            let template = Template::of(&copy).ok().filter(|_| copy::is_a_copy(&copy))?;
            let is_returning = |source: &String| {
                let local = template.spec.destination_namespace(source);
                namespaces.contains(local) && back.spec.destination_namespace(local) == source
            };
            let returning = copy::failovers(&copy).map(|mut all| {
                all.retain(|source, _| is_returning(source));
                all
            });
            let (is_concerned, original) =
                (template.spec.namespaces.iter().any(is_returning), copy::original(&copy));
            is_concerned.then(|| returning.map(|returning| Forward { original, copy, template, returning }))
        };
        let (identity, mut found) = (source.identity().await.map_err(patiently)?, Vec::new());
        for forward in
            self.local().list_as(&Query::within(&Kind::SCHEDULE, self.namespace()), forward).await?
        {
            let forward = forward?;
            let (key, actual) = match &identity {
                Some(identity) => (keys::SOURCE_CLUSTER, identity.clone()),
                None => {
                    let original = source.get(&forward.original).await.map_err(patiently)?;
                    (keys::SOURCE_UID, original.unwrap_or_default().uid().to_owned())
                }
            };
            if forward.copy.annotation(key) == Some(&actual) {
                found.push(forward);
            }
        }
        Ok(found)
    }

    fn fence<'a>(
        &'a self,
        source: &'a Cluster,
        Forward { copy, template, returning, .. }: &'a Forward,
    ) -> Fence<'a> {
        let is_admin = self.shared.is_admin(self.namespace());
        Fence {
            source,
            standby: self.local(),
            copy,
            spec: &template.spec,
            is_admin,
            failovers: returning.clone(),
        }
    }

    async fn stand_by_again(
        &self,
        source: &Cluster,
        Forward { copy, template, returning, .. }: &Forward,
    ) -> Result<()> {
        let strike =
            |all: &mut copy::Failovers| all.retain(|namespace, _| !returning.contains_key(namespace));
        let reference = copy.reference(&Kind::SCHEDULE);
        let mut copy = copy::edit_failovers(self.local(), &reference, strike).await?;
        // Some may have been started by hand before they were failed over.
        if copy.annotation(keys::ACTIVATED).is_some() {
            for namespace in returning.keys() {
                copy::note_activation(self.local(), template.spec.destination_namespace(namespace), false)
                    .await?;
            }
            copy = self.local().get(&reference).await?.unwrap_or(copy);
        }
        if copy::is_activated(&copy) { Ok(()) } else { resume(source, &copy::original(&copy)).await }
    }
}
