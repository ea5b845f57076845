//! Keeps a schedule's copy on the destination, and learns from it of a failover.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::warn;

use super::fence::Fence;
use super::peer::connect;
use super::template::{self, TEMPLATE, Template};
use super::{copy, suspension};
use crate::activation::read_mark;
use crate::api::{Active, Kind, MigrationSpec, Object, ObjectRef, crds, keys};
use crate::cluster::{Cluster, ClusterError, Query, Severity};
use crate::controller::Updates;
use crate::migration::Shared;
use crate::plan::scope::Scope;
use crate::supervision::{Failure, Result};

/// A source that comes back must learn soon that it has been replaced.
const RETRY: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct SyncResult {
    /// The version of the schedule that this was found for.
    pub version: String,
    pub state: StandbyState,
}

#[derive(Clone, Default)]
pub enum StandbyState {
    #[default]
    Unknown,
    Standby,
    /// Runs can go on, but there is no copy to fail over with.
    Uncopied(String),
    /// With what keeps this side from being parked, if anything does.
    Activated(Option<String>),
    Trouble(String),
}

struct ScheduleSync<'a> {
    shared: &'a Shared,
    schedule: &'a Object,
    template: Template,
    peer: Cluster,
    copy: ObjectRef,
}

pub async fn sync(shared: &Shared, mut updates: Updates, results: &watch::Sender<SyncResult>) -> Infallible {
    loop {
        shared.stork.leaves().await;
        let schedule = updates.borrow_and_update().clone();
        let version = schedule.text("/metadata/resourceVersion");
        let publish = |state| drop(results.send_replace(SyncResult { version: version.to_owned(), state }));
        let attempt = async {
            let Err(failure) =
                async { ScheduleSync::new(shared, &schedule).await?.follow(&publish).await }.await;
            publish(StandbyState::Trouble(failure.to_string()));
            sleep(RETRY).await;
        };
        tokio::select! {
            () = attempt => {}
            Ok(()) = updates.changed() => {}
        }
    }
}

impl<'a> ScheduleSync<'a> {
    async fn new(shared: &'a Shared, schedule: &'a Object) -> Result<Self> {
        let (template, own) = (Template::of(schedule)?, schedule.namespace().unwrap_or_default());
        let peer = connect(shared, own, &template.spec.cluster_pair).await?;
        let namespace = if shared.is_admin(own) { own } else { template.spec.destination_namespace(own) };
        Ok(Self { shared, schedule, copy: Kind::SCHEDULE.at(namespace, schedule.name()), template, peer })
    }

    /// The timer finds a link that has died silently, and namespaces that a selector has come to match.
    async fn follow(&self, publish: impl Fn(StandbyState)) -> Result<Infallible> {
        let mut changes = pin!(self.peer.follow(&self.copy));
        loop {
            // Look for a failover first, so that no other fault keeps a replaced source running.
            let found = self.peer.get_if_allowed(&self.copy).await?;
            let activated = found.filter(|copy| copy::is_a_copy(copy) && copy::is_activated(copy));
            let (local, is_activated) = (&self.shared.source, activated.is_some());
            let is_resumed =
                suspension::settle(local, &self.peer, self.schedule, &self.copy, is_activated).await;
            let (state, has_copy, is_settled) = match activated {
                Some(copy) => {
                    self.check_it_is_ours(&copy).await?;
                    let fenced = self.park_after_failover(&copy).await;
                    let trouble = fenced.as_ref().err().map(Failure::to_string);
                    (StandbyState::Activated(trouble), true, fenced.unwrap_or(false))
                }
                None => self.keep_standby().await.map(|(state, has_copy)| (state, has_copy, true))?,
            };
            publish(state);
            let pause =
                if is_settled && is_resumed? { self.shared.config().pairs.probe_interval } else { RETRY };
            tokio::select! {
                _ = changes.next(), if has_copy => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Also says whether there is a copy to watch.
    async fn keep_standby(&self) -> Result<(StandbyState, bool)> {
        let (scope, _) = self.shared.resolve_scope(&self.template.spec, self.own_namespace()).await?;
        self.refuse_to_run_from_a_standby(&scope).await?;
        match self.keep_copy(&scope).await {
            Err(error) if error.is_forbidden() => Ok((StandbyState::Uncopied(error.to_string()), false)),
            kept => match kept? {
                Some(copy) => self.check_it_is_ours(&copy).await.map(|()| (StandbyState::Standby, true)),
                None => Ok((StandbyState::Standby, false)),
            },
        }
    }

    /// A schedule that leads back would write a parked copy over its live originals.
    async fn refuse_to_run_from_a_standby(&self, scope: &Scope) -> Result<()> {
        let source = &self.shared.source;
        // A copy in any other namespace could be forged, to stop this schedule.
        let is_trusted = |at: &str| at == self.own_namespace() || self.shared.is_admin(at);
        let is_inward =
            |schedule: &Object| copy::is_a_copy(schedule) && schedule.namespace().is_some_and(is_trusted);
        for inward in
            source.list_as(&Query::all(&Kind::SCHEDULE), |schedule| Some(schedule).filter(is_inward)).await?
        {
            let Ok(Template { spec, .. }) = Template::of(&inward) else { continue };
            let fed = spec.namespaces.iter().map(|name| spec.destination_namespace(name));
            for namespace in fed.filter(|namespace| scope.namespaces.contains(*namespace)) {
                let feeds_it = |cluster: String| Some(&*cluster) == inward.annotation(keys::SOURCE_CLUSTER);
                if read_mark(source, namespace).await?.active != Active::Here
                    && self.peer.identity().await?.is_none_or(feeds_it)
                {
                    return Err(Failure::permanent(format!(
                        "namespace {namespace} is the standby of {}, so this runs only while that has failed over",
                        inward.reference(&Kind::SCHEDULE)
                    )));
                }
            }
        }
        Ok(())
    }

    async fn keep_copy(&self, scope: &Scope) -> Result<Option<Object>, ClusterError> {
        let (peer, wanted) = (&self.peer, self.wanted_copy(scope).await?);
        let converge = |live: &mut Object| {
            if is_of_the_same_source(live, &wanted) && !copy::is_activated(live) {
                for section in ["labels", "annotations"] {
                    for (key, value) in wanted.entries(&format!("/metadata/{section}")) {
                        let key = key.replace('~', "~0").replace('/', "~1");
                        live.set(&format!("/metadata/{section}/{key}"), value.clone());
                    }
                }
                for field in ["/spec", "/status/lastWholeState", "/status/consistency"] {
                    live.set(field, wanted.at(field).clone());
                }
            }
            Ok::<_, ClusterError>(())
        };
        let found = peer.modify(&self.copy, converge).await?;
        if found.is_some() || self.schedule.at("/spec/suspend") == true {
            return Ok(found);
        }
        match peer.create_if_absent(&Kind::SCHEDULE, &wanted).await {
            Err(error) if error.is_not_found() => {
                self.install_prerequisites().await?;
                peer.create_if_absent(&Kind::SCHEDULE, &wanted).await.map(Some)
            }
            created => created.map(Some),
        }
    }

    /// With its namespaces spelt out, since no selector can be resolved once the source is lost.
    async fn wanted_copy(&self, scope: &Scope) -> Result<Object, ClusterError> {
        let schedule = self.schedule;
        let mut copy = schedule.offspring(&self.copy, &schedule.at("/spec").clone().into());
        let confined = self.template.confined_to(&(&scope.namespaces | &scope.missing));
        copy.set(TEMPLATE, json!(confined.as_ref().unwrap_or(&self.template).fields));
        copy.set("/spec/suspend", true);
        copy.annotate(keys::TEMPLATE_FIELDS, "{}");
        template::preserve(&mut copy).unwrap_or_default();
        copy.annotate(keys::STATIC_COPY, "true");
        copy.annotate(keys::SOURCE_CLUSTER, &self.shared.source.identity().await?.unwrap_or_default());
        copy.annotate(keys::SOURCE_NAMESPACE, self.own_namespace());
        copy.annotate(keys::SOURCE_UID, schedule.uid());
        for field in ["/status/lastWholeState", "/status/consistency"] {
            copy.set(field, schedule.at(field).clone());
        }
        copy.set(
            &Object::annotation_pointer(keys::LAST_WHOLE_STATE),
            schedule.at("/status/lastWholeState").clone(),
        );
        Ok(copy)
    }

    async fn install_prerequisites(&self) -> Result<(), ClusterError> {
        let namespace = Kind::NAMESPACE.named(self.copy.namespace());
        let definition =
            crds().into_iter().find(|crd| crd.name() == Kind::SCHEDULE.resource()).unwrap_or_default();
        self.peer.create_if_absent(&Kind::CRD, &definition).await?;
        if let Err(failure) = self.peer.await_established(definition.name()).await {
            warn!(%failure, "the destination does not serve schedules yet");
        }
        self.peer.create_if_absent(&Kind::NAMESPACE, &Object::new(&namespace, json!({}))).await.map(drop)
    }

    async fn check_it_is_ours(&self, found: &Object) -> Result<()> {
        let identity = self.shared.source.identity().await?.unwrap_or_default();
        if copy::is_a_copy(found)
            && found.annotation(keys::SOURCE_CLUSTER).is_none_or(|cluster| cluster == identity)
        {
            return Ok(());
        }
        Err(Failure::permanent(format!(
            "the destination has a {} that is not this one's copy; rename one of them",
            self.copy
        )))
    }

    /// The copy's spec stays as it was, since the way back is made from it.
    async fn park_after_failover(&self, copy: &Object) -> Result<bool> {
        let is_settled = self.fence(copy).await?;
        if copy.annotation(keys::SOURCE_UID) != Some(self.schedule.uid()) {
            self.peer.annotate(&self.copy, keys::SOURCE_UID, Some(self.schedule.uid())).await?;
        }
        Ok(is_settled)
    }

    /// Parks each namespace that has failed over, and says whether that is done for good.
    async fn fence(&self, copy: &Object) -> Result<bool> {
        let mut failovers = copy::failovers(copy)?;
        if failovers.is_empty() {
            return Ok(true);
        }
        let lenient = MigrationSpec { skip_deleted_namespaces: None, ..self.template.spec.clone() };
        let (scope, _) = self.shared.resolve_scope(&lenient, self.own_namespace()).await?;
        failovers.retain(|namespace, _| scope.namespaces.contains(namespace));
        let (source, is_admin) = (&self.shared.source, self.shared.is_admin(self.own_namespace()));
        let fence =
            Fence { source, standby: &self.peer, copy, spec: &self.template.spec, is_admin, failovers };
        let fenced = fence.raise().await;
        let fenced = fenced
            .map_err(|failure| failure.about("the standby has taken over, but this side is not parked"))?;
        let (schedule, uid) = (self.schedule.reference(&Kind::SCHEDULE), self.schedule.uid());
        for namespace in fenced.parked {
            let message = format!("namespace {namespace} has failed over, and is parked here");
            source.publish_event(&schedule, uid, Severity::Warning, "FailedOver", &message).await;
        }
        Ok(!fenced.is_pending)
    }

    fn own_namespace(&self) -> &str {
        self.schedule.namespace().unwrap_or_default()
    }
}

/// Stork's copies have no stamp.
fn is_of_the_same_source(live: &Object, wanted: &Object) -> bool {
    copy::is_a_copy(live)
        && live
            .annotation(keys::SOURCE_CLUSTER)
            .is_none_or(|cluster| Some(cluster) == wanted.annotation(keys::SOURCE_CLUSTER))
}
