//! The side that an activation would replace: recognising it, and seeing whether it runs.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use super::Workloads;
use super::mark::read_mark;
use crate::api::{Active, Kind, Mark, Object, keys};
use crate::cluster::{Cluster, Query};
use crate::handover::{Sight, has_left_apart};
use crate::plan::application::Application;
use crate::supervision::{Failure, Result};

/// How long the pods of a side that has just been parked are waited for.
const SHUTDOWN: Duration = Duration::from_secs(90);

/// What is to be started on this side.
pub struct Startable {
    pub mark: Mark,
    /// Workloads, held objects and claims.
    pub objects: Vec<(Kind, Object)>,
    /// Begins the UID of each activation of this side.
    pub identity: String,
    pub namespace: String,
}

pub struct OtherSide<'a> {
    pub workloads: Workloads<'a>,
    pub mark: Mark,
    listing: Vec<(Kind, Object)>,
    held: Vec<(Kind, Object)>,
    /// The counterparts of what is to be started.
    application: Application,
}

impl Startable {
    /// The namespace to look in. `None` if its copies came from several.
    pub fn other_namespace(&self) -> Option<&str> {
        if self.has_handed_over() {
            let recorded = &self.mark.record.other_namespace;
            return Some(if recorded.is_empty() { &self.namespace } else { recorded });
        }
        let origin = |(_, copy): &'_ (Kind, Object)| {
            Some((
                copy.annotation(keys::SOURCE_NAMESPACE)?.to_owned(),
                copy.annotation(keys::SOURCE_CLUSTER)?.to_owned(),
            ))
        };
        let origins: BTreeSet<_> = self.objects.iter().filter_map(origin).collect();
        let stamped = self.stamps(keys::SOURCE_NAMESPACE).next();
        (origins.len() <= 1).then_some(stamped.unwrap_or(&self.namespace))
    }

    fn has_handed_over(&self) -> bool {
        self.mark.active == Active::Elsewhere && !self.mark.is_refreshed
    }

    fn stamps<'s>(&'s self, key: &'s str) -> impl Iterator<Item = &'s str> {
        self.objects.iter().filter_map(move |(_, object)| object.annotation(key))
    }
}

impl<'a> OtherSide<'a> {
    /// `None` if that cluster is not the other side. One that a person `is_named` is taken on trust only for
    /// Stork's copies, which do not say where they came from.
    pub async fn find(
        cluster: &'a Cluster,
        namespace: &'a str,
        this: &Startable,
        is_named: bool,
    ) -> Result<Option<Self>> {
        let workloads = Workloads::discover(cluster).await?.sparing_webhooks(true).within(namespace);
        let mut listing = workloads.list_with_claims().await?;
        let is_the_other = match (this.has_handed_over(), this.stamps(keys::SOURCE_CLUSTER).next()) {
            (true, _) => has_a_copy_of(&listing, &this.objects),
            (false, Some(origin)) => {
                has_a_copy_of(&this.objects, &listing)
                    || cluster.identity().await?.is_some_and(|uid| uid == origin)
            }
            (false, None) => is_named && !shares_an_object(&listing, &this.objects),
        };
        if !is_the_other {
            return Ok(None);
        }
        let application = Application::alike(&this.objects, &listing, workloads.registry());
        if is_stopping(&workloads, &listing, &application) {
            let have_gone = |pods: &[Object]| !pods.iter().any(|pod| application.runs_in(pod));
            cluster.wait_until_all(&Query::within(&Kind::POD, namespace), SHUTDOWN, have_gone).await?;
            listing = workloads.list_with_claims().await?;
        }
        let (held, mark) = tokio::try_join!(workloads.list_held(), read_mark(cluster, namespace))?;
        let application = Application::alike(&this.objects, &listing, workloads.registry());
        Ok(Some(Self { workloads, mark, listing, held, application }))
    }

    pub async fn sight(&self, this: &Startable) -> Result<Sight> {
        if let Some((kind, object)) = self.workloads.first_writer(&self.listing, &self.application) {
            return Ok(Sight::Running(object.reference(kind).to_string()));
        }
        let (Workloads { cluster, namespace, .. }, theirs) = (&self.workloads, &self.mark.record.author);
        let is_this_sides = |uid: &str| {
            uid == this.mark.record.author.uid
                || uid.starts_with(&this.identity)
                || this.stamps(keys::CUTOVER).any(|run| run == uid)
        };
        let has_gone_on = |(_, own): &&(Kind, Object)| {
            let stopped_for = self.counterpart(own).and_then(|theirs| theirs.annotation(keys::STOPPED_FOR));
            has_left_apart(&self.mark, stopped_for.filter(|uid| !is_this_sides(uid)))
        };
        if let Some((kind, own)) = this.objects.iter().find(has_gone_on) {
            return Ok(Sight::GoneOn(kind.at(namespace, own.name()).to_string()));
        }
        // Format version 1 kept no UID in a mark.
        let is_for_this_side =
            *theirs == this.mark.record.author || !theirs.uid.is_empty() && is_this_sides(&theirs.uid);
        let can_cede =
            !self.listing.is_empty() && cluster.may("update", "", "configmaps", Some(namespace)).await?;
        Ok(Sight::Stopped { mark: self.mark.clone().into(), is_for_this_side, can_cede })
    }

    /// The object of the same kind and name.
    pub fn counterpart(&self, own: &Object) -> Option<&Object> {
        let mut all = self.listing.iter().chain(&self.held).map(|(_, theirs)| theirs);
        all.find(|theirs| theirs.name() == own.name() && theirs.at("/kind") == own.at("/kind"))
    }

    /// Whether a workload of this side's was handed over to that one, and has gone no further.
    pub fn was_the_last_to_run(&self, own: &Object) -> bool {
        self.counterpart(own).is_some_and(|theirs| {
            let has_run = theirs.annotation(keys::STARTED).is_some()
                || theirs.annotation(keys::CUTOVER) == own.annotation(keys::STOPPED_FOR);
            has_run && theirs.annotation(keys::STOPPED_FOR).is_none()
        })
    }

    /// Whether anything else runs there, which stays.
    pub fn has_more(&self) -> bool {
        self.listing
            .iter()
            .any(|(kind, object)| self.workloads.is_on(kind, object) && !self.application.has(object))
    }

    /// Looks again, and keeps any start that was decided earlier from going ahead there.
    pub async fn confirm_stopped(&self, token: &str) -> Result<()> {
        let listing = self.workloads.list_with_claims().await?;
        if let Some((kind, object)) = self.workloads.first_writer(&listing, &self.application) {
            return Err(Failure::permanent(format!(
                "{} was started on the other side meanwhile, which is now marked as stale; to keep it as the \
                 active side, run `drover activate --force` there",
                object.reference(kind)
            )));
        }
        self.workloads.keep_parked(&self.workloads.stoppable(&listing, &self.application), token).await
    }
}

/// Whether all that is left of the application is pods that are on their way out.
fn is_stopping(workloads: &Workloads<'_>, listing: &[(Kind, Object)], application: &Application) -> bool {
    let is_going = |pod: &Object| {
        let is_its_owner =
            |(_, one): &(Kind, Object)| pod.owners().iter().any(|owner| owner.uid == one.uid());
        pod.is_terminating() || listing.iter().any(is_its_owner)
    };
    // Pods are listed after every workload.
    workloads
        .first_writer(listing, application)
        .is_some_and(|(kind, first)| kind.is(&Kind::POD) && is_going(first))
}

pub fn has_a_copy_of(copies: &[(Kind, Object)], originals: &[(Kind, Object)]) -> bool {
    let mut uids = uids(originals);
    uids.extend(originals.iter().flat_map(|(_, original)| original.former_uids()));
    copies.iter().any(|(_, copy)| copy.annotation(keys::SOURCE_UID).is_some_and(|uid| uids.contains(uid)))
}

fn shares_an_object(one: &[(Kind, Object)], other: &[(Kind, Object)]) -> bool {
    !uids(one).is_disjoint(&uids(other))
}

fn uids(objects: &[(Kind, Object)]) -> HashSet<&str> {
    objects.iter().map(|(_, object)| object.uid()).collect()
}
