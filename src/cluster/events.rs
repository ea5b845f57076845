//! Kubernetes Events. They are a courtesy: losing one never fails the work.

use jiff::Timestamp;
use serde_json::json;
use tracing::debug;

use super::error::Result;
use super::{Cluster, Persist, Query};
use crate::api::{Kind, Object, ObjectRef};

const LONGEST_MESSAGE: usize = 1024;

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
        let events = self.list(&query.with_field("involvedObject.uid", object.uid())).await?;
        let warnings = events.iter().filter(|event| event.text("/type") == "Warning");
        let latest = warnings.max_by_key(|event| event.text("/lastTimestamp").max(event.text("/eventTime")));
        Ok(latest.map(|event| event.text("/message").to_owned()))
    }
}
