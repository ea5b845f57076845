//! Kubernetes Events. They are a courtesy: losing one never fails the work.

use jiff::Timestamp;
use serde_json::json;
use tracing::debug;

use super::error::Result;
use super::{Cluster, Persist, Query};
use crate::api::{Kind, Object, ObjectRef};

const LONGEST_MESSAGE: usize = 1024;
/// A kubelet says these of every pod on its node, and runs them all the same.
const BESIDE_THE_POINT: [&str; 3] = ["CheckLimitsForResolvConf", "DNSConfigForming", "MissingClusterDNS"];

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub enum Severity {
    Normal,
    Warning,
}

impl Cluster {
    pub async fn publish_event(
        &self,
        about: &ObjectRef,
        uid: &str,
        severity: Severity,
        reason: &str,
        message: &str,
    ) {
        let now = Timestamp::now();
        let time = now.strftime("%FT%TZ").to_string();
        let stem = about.name[..about.name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        let name = format!("{stem}.{:x}", now.as_nanosecond());
        let event = json!({
            "involvedObject": {
                "apiVersion": about.kind.api_version(), "kind": about.kind.name,
                "namespace": about.namespace, "name": about.name, "uid": uid,
            },
            "type": severity,
            "reason": reason,
            "message": message[..message.floor_char_boundary(LONGEST_MESSAGE)],
            "source": {"component": self.component},
            "firstTimestamp": time, "lastTimestamp": time, "count": 1,
        });
        let event =
            Object::new(&Kind::EVENT.at(about.namespace.as_deref().unwrap_or("default"), &name), event);
        if let Err(error) = self.once().create(&Kind::EVENT, &event, Persist::Yes).await {
            debug!(%error, "event dropped");
        }
    }

    /// The message of the latest warning about an object.
    pub async fn last_warning(&self, object: &Object) -> Result<Option<String>> {
        let query = Query::within(&Kind::EVENT, object.namespace().unwrap_or("default"));
        Ok(latest_warning(self.list(&query.with_field("involvedObject.uid", object.uid())).await?.iter()))
    }

    /// What a workload's pods, or else its own events, say keeps it from being ready.
    pub async fn why_unready(&self, workload: &ObjectRef) -> Option<String> {
        let (cluster, namespace) = (self.once(), workload.namespace.as_deref()?);
        let is_its = |name: &str| {
            name.strip_prefix(&workload.name).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        };
        let is_late = |pod: &Object| {
            is_its(pod.name()) && !pod.is_terminating() && pod.condition("Ready")["status"] != "True"
        };
        if let Some(pod) =
            cluster.list(&Query::within(&Kind::POD, namespace)).await.ok()?.into_iter().find(is_late)
        {
            let said = match crash(&pod) {
                None => cluster.last_warning(&pod).await.ok()?,
                crash => crash,
            };
            return Some(format!(
                "pod {}: {}",
                pod.name(),
                said.as_deref().unwrap_or("it is not ready, and does not say why")
            ));
        }
        let events =
            cluster.list(&Query::within(&Kind::EVENT, namespace).with_field("type", "Warning")).await.ok()?;
        let is_about_it = |event: &&Object| {
            event.text("/involvedObject/kind") != "Pod" && is_its(event.text("/involvedObject/name"))
        };
        latest_warning(events.iter().filter(is_about_it))
    }
}

fn latest_warning<'a>(events: impl Iterator<Item = &'a Object>) -> Option<String> {
    let warnings = events.filter(|event| {
        event.text("/type") == "Warning" && !BESIDE_THE_POINT.contains(&event.text("/reason"))
    });
    let latest = warnings.max_by_key(|event| event.text("/lastTimestamp").max(event.text("/eventTime")));
    latest.map(|event| event.text("/message").to_owned())
}

fn crash(pod: &Object) -> Option<String> {
    let containers = ["/status/initContainerStatuses", "/status/containerStatuses"]
        .into_iter()
        .flat_map(|list| pod.items(list));
    containers.filter(|container| container["ready"] != true).find_map(|container| {
        let end = ["state", "lastState"]
            .map(|state| &container[state]["terminated"])
            .into_iter()
            .find(|end| end.is_object())?;
        Some(format!(
            "container {} exited with {} ({})",
            container["name"].as_str()?,
            end["exitCode"],
            end["reason"].as_str()?
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nodes_remark_about_its_dns_is_never_taken_for_the_cause() {
        let event = |reason: &str, time: &str| {
            Object::from(
                json!({"type": "Warning", "reason": reason, "message": reason, "lastTimestamp": time}),
            )
        };
        let events =
            [event("FailedMount", "1"), event("MissingClusterDNS", "2"), event("DNSConfigForming", "3")];
        assert_eq!(latest_warning(events.iter()).unwrap(), "FailedMount");
        assert_eq!(latest_warning(events[1..].iter()), None);
    }
}
