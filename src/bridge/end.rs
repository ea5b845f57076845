//! One end of a bridge, as its ConfigMap records it. That is written first and deleted last.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::{Direction, Kind, Object, ObjectRef, keys, names};
use crate::cluster::{Cluster, ClusterError, Query};
use crate::relay::{Role, Settings};

pub const SETTINGS_FILE: &str = "relay.json";
const RECORD_FILE: &str = "bridge.json";

#[derive(Clone)]
pub struct End {
    pub record: Record,
    pub settings: Settings,
    pub namespace: String,
    /// Empty until it is.
    pub stored: Object,
}

/// Whoever may edit the namespace can forge this, so it grants nothing outside it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub id: String,
    pub service: String,
    pub direction: Direction,
    /// The UID of the run that made it.
    pub run: String,
    pub other_side: OtherSide,
    /// A digest of the ports and names that the Service had when its relays were last made.
    #[serde(default)]
    pub shape: String,
    /// At the entrance to a Service that has stayed behind: each namespace that calls it, with the run that said so.
    /// With none it is being removed.
    #[serde(default)]
    pub callers: BTreeSet<[String; 2]>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OtherSide {
    pub namespace: String,
    /// At the source: the ClusterPair that leads there, as its namespace and name.
    pub pair: Option<[String; 2]>,
    /// At the source of a local run.
    pub context: Option<String>,
}

/// Of the ends in one namespace, or in all.
pub fn records(namespace: Option<&str>) -> Query {
    Query::of(&Kind::CONFIG_MAP, namespace).labelled(keys::BRIDGE)
}

impl End {
    /// `None` unless it is a bridge's.
    pub fn of(stored: Object) -> Option<Self> {
        let file = |name| stored.at("/data")[name].as_str();
        let record: Record = serde_json::from_str(file(RECORD_FILE)?).ok()?;
        let settings = serde_json::from_str(file(SETTINGS_FILE)?).ok()?;
        // They go into selectors and URLs.
        let are_names =
            [&record.id, &record.service, &record.other_side.namespace].iter().all(|it| names::is_label(it));
        let namespace = stored.namespace()?.to_owned();
        are_names.then_some(Self { record, settings, namespace, stored })
    }

    pub async fn entrance(
        cluster: &Cluster,
        namespace: &str,
        service: &str,
    ) -> Result<Option<Self>, ClusterError> {
        Ok(cluster.get(&place(namespace, service, None)).await?.and_then(Self::of))
    }

    pub async fn within(cluster: &Cluster, namespace: &str) -> Result<Vec<Self>, ClusterError> {
        cluster.list_as(&records(Some(namespace)), Self::of).await
    }

    /// Its other end, if `cluster` has that, and it says so too.
    pub async fn other(&self, cluster: &Cluster) -> Result<Option<Self>, ClusterError> {
        let Record { id, service, other_side, .. } = &self.record;
        let place = place(&other_side.namespace, service, self.is_an_entrance().then_some(id));
        let is_it =
            |other: &Self| other.record.id == *id && other.record.other_side.namespace == self.namespace;
        Ok(cluster.get_if_allowed(&place).await?.and_then(Self::of).filter(is_it))
    }

    pub fn is_an_entrance(&self) -> bool {
        self.settings.role == Role::Entrance
    }

    pub fn service(&self) -> ObjectRef {
        Kind::SERVICE.at(&self.namespace, &self.record.service)
    }

    pub fn place(&self) -> ObjectRef {
        place(&self.namespace, &self.record.service, (!self.is_an_entrance()).then_some(&self.record.id))
    }

    /// For its parts, in any namespace.
    pub(super) fn selector(&self) -> String {
        let (id, role, namespace) = (&self.record.id, self.settings.role, &self.namespace);
        format!("{}={id},{}={role:?},{}={namespace}", keys::BRIDGE, keys::BRIDGE_END, keys::BRIDGE_NAMESPACE)
    }

    pub(super) fn own_parts(&self, kind: &Kind) -> Query {
        Query::within(kind, &self.namespace).labelled(self.selector())
    }

    /// Changes the stored record. `None` if that has gone, or is another bridge's.
    pub async fn update(
        &self,
        cluster: &Cluster,
        edit: impl Fn(&mut Self),
    ) -> Result<Option<Self>, ClusterError> {
        let read = |stored: &Object| Self::of(stored.clone()).filter(|live| live.record.id == self.record.id);
        let write = |stored: &mut Object| {
            if let Some(mut live) = read(stored) {
                edit(&mut live);
                live.write_to(stored);
            }
            Ok::<_, ClusterError>(())
        };
        Ok(cluster.modify(&self.place(), write).await?.as_ref().and_then(read))
    }

    pub fn write_to(&self, stored: &mut Object) {
        let (record, settings) = (json!(self.record).to_string(), json!(self.settings).to_string());
        stored.set("/data", json!({RECORD_FILE: record, SETTINGS_FILE: settings}));
    }
}

/// An entrance is named after its Service alone, so that no two can serve it.
fn place(namespace: &str, service: &str, exit_of: Option<&String>) -> ObjectRef {
    let suffix = exit_of.map(|id| format!(".{id}")).unwrap_or_default();
    Kind::CONFIG_MAP.at(namespace, &format!("drover-bridge-{service}{suffix}"))
}
