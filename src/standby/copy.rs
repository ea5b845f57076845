//! A schedule's copy on the destination, and what is recorded there about failovers.

use std::collections::BTreeMap;

use serde_json::json;

use super::template::Template;
use crate::api::{Kind, Object, ObjectRef, ScheduleStatus, keys};
use crate::cluster::{Cluster, ClusterError, Query};
use crate::supervision::{Failure, Result};

const ACTIVATED: &str = "/status/applicationActivated";

/// By source namespace, the UID of the Action that failed it over.
pub type Failovers = BTreeMap<String, String>;

pub fn is_a_copy(schedule: &Object) -> bool {
    keys::is_true(schedule.annotation(keys::STATIC_COPY))
}

pub fn is_activated(copy: &Object) -> bool {
    copy.at(ACTIVATED) == true || has_failed_over(copy) || copy.annotation(keys::ACTIVATED).is_some()
}

pub fn last_whole_state(schedule: &Object) -> Option<jiff::Timestamp> {
    let in_status =
        schedule.parse::<ScheduleStatus>("status").ok().and_then(|status| status.last_whole_state);
    in_status.map(|time| time.0).or_else(|| schedule.annotation(keys::LAST_WHOLE_STATE)?.parse().ok())
}

pub fn failovers(copy: &Object) -> Result<Failovers> {
    serde_json::from_str(copy.annotation(keys::FAILOVERS).unwrap_or("{}")).map_err(|_| {
        Failure::permanent(format!(
            "the annotation {} of {} cannot be read, so nothing says what has failed over; correct it",
            keys::FAILOVERS,
            copy.reference(&Kind::SCHEDULE)
        ))
    })
}

/// A record that cannot be read may say so.
fn has_failed_over(copy: &Object) -> bool {
    !failovers(copy).is_ok_and(|all| all.is_empty())
}

/// The schedule that it is a copy of.
pub fn original(copy: &Object) -> ObjectRef {
    Kind::SCHEDULE
        .at(copy.annotation(keys::SOURCE_NAMESPACE).or(copy.namespace()).unwrap_or_default(), copy.name())
}

pub async fn edit_failovers(
    cluster: &Cluster,
    copy: &ObjectRef,
    edit: impl Fn(&mut Failovers),
) -> Result<Object> {
    let edit = |copy: &mut Object| {
        let mut all = failovers(copy)?;
        edit(&mut all);
        copy.set(
            &Object::annotation_pointer(keys::FAILOVERS),
            (!all.is_empty()).then(|| json!(all).to_string()),
        );
        copy.set(ACTIVATED, !all.is_empty() || copy.annotation(keys::ACTIVATED).is_some());
        Ok::<_, Failure>(())
    };
    cluster.modify(copy, edit).await?.ok_or_else(|| Failure::permanent(format!("{copy} was deleted")))
}

/// Tells the schedules that feed a namespace that it has been started or parked by hand.
pub async fn note_activation(
    cluster: &Cluster,
    namespace: &str,
    is_started: bool,
) -> Result<(), ClusterError> {
    let schedules = match cluster.list_if_served(&Query::all(&Kind::SCHEDULE)).await {
        // A user who may not list schedules cannot mark them. A run still refuses a started claim.
        Err(error) if error.is_forbidden() => {
            cluster.list_if_allowed(&Query::within(&Kind::SCHEDULE, namespace)).await?
        }
        found => found?,
    };
    // A namespace that has failed over is on record already, and only a failback takes it off.
    let feeds_it = |copy: &Object| {
        Template::of(copy).is_ok_and(|Template { spec, .. }| {
            spec.namespaces.iter().any(|name| {
                spec.destination_namespace(name) == namespace
                    && failovers(copy).is_ok_and(|all| !all.contains_key(name))
            })
        })
    };
    let note = |copy: &mut Object| {
        let activated = copy.annotation(keys::ACTIVATED).into_iter().flat_map(|all| all.split(','));
        let others = activated.filter(|other| *other != namespace);
        let started = others.chain(is_started.then_some(namespace)).collect::<Vec<_>>().join(",");
        copy.set(ACTIVATED, !started.is_empty() || has_failed_over(copy));
        copy.set(
            &Object::annotation_pointer(keys::ACTIVATED),
            Some(started).filter(|started| !started.is_empty()),
        );
        Ok::<_, ClusterError>(())
    };
    for copy in schedules.iter().filter(|copy| is_a_copy(copy) && feeds_it(copy)) {
        cluster.modify(&copy.reference(&Kind::SCHEDULE), note).await?;
    }
    Ok(())
}
