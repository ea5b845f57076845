//! Where a Migration or a MigrationPlan is kept. One that runs locally is kept in a ConfigMap, since its
//! cluster may not serve Drover's API; it is read and written as the object that it stands for.

use futures::{Stream, StreamExt};
use serde_json::{Value, json};

use crate::api::{Kind, Object, ObjectRef, keys};
use crate::cluster::{Cluster, ClusterError, Dependents, Persist, Query};

/// Each is a key of the ConfigMap, and holds JSON.
const PARTS: [&str; 2] = ["spec", "status"];
const LOCAL: &str = "local";

#[derive(Clone)]
pub struct Store {
    cluster: Cluster,
    pub reference: ObjectRef,
    /// The object that really exists.
    pub holder: ObjectRef,
}

impl Store {
    pub fn new(cluster: &Cluster, reference: ObjectRef, is_local: bool) -> Self {
        let record =
            Kind::CONFIG_MAP.at(reference.namespace(), &[prefix(&reference.kind), &reference.name].concat());
        Self {
            cluster: cluster.clone(),
            holder: if is_local { record } else { reference.clone() },
            reference,
        }
    }

    /// The first of this name, of either sort, that `is_wanted` accepts.
    pub async fn find(
        cluster: &Cluster,
        reference: &ObjectRef,
        is_wanted: impl Fn(&Object) -> bool,
    ) -> Result<Option<(Self, Object)>, ClusterError> {
        for store in [false, true].map(|is_local| Self::new(cluster, reference.clone(), is_local)) {
            if let Some(found) = store.read().await?.filter(&is_wanted) {
                return Ok(Some((store, found)));
            }
        }
        Ok(None)
    }

    /// The records of local runs and plans that match a label selector.
    pub fn records(namespace: Option<&str>, selector: &str) -> Query {
        let terms = format!("{}={LOCAL},{selector}", keys::COMPONENT);
        Query::of(&Kind::CONFIG_MAP, namespace).labelled(terms.trim_end_matches(','))
    }

    /// For an object from a listing, of either sort. `None` if it holds nothing of that kind.
    pub fn recognise(cluster: &Cluster, kind: &Kind, held: Object) -> Option<(Self, Object)> {
        let is_local = held.is_a(&Kind::CONFIG_MAP);
        let name = if is_local { held.name().strip_prefix(prefix(kind))? } else { held.name() };
        let store = Self::new(cluster, kind.at(held.namespace()?, name), is_local);
        let opened = store.open(held);
        Some((store, opened))
    }

    pub fn is_local(&self) -> bool {
        self.holder.kind.is(&Kind::CONFIG_MAP)
    }

    /// As [`Cluster::briefly`].
    pub fn briefly(&self) -> Self {
        Self { cluster: self.cluster.briefly(), ..self.clone() }
    }

    pub async fn create(&self, object: &Object) -> Result<Object, ClusterError> {
        Ok(self
            .open(self.cluster.create(&self.holder.kind, &self.close(object.clone()), Persist::Yes).await?))
    }

    pub async fn read(&self) -> Result<Option<Object>, ClusterError> {
        Ok(self.cluster.get(&self.holder).await?.map(|held| self.open(held)))
    }

    pub fn follow(&self) -> impl Stream<Item = Option<Object>> + use<> {
        let store = self.clone();
        self.cluster.follow(&self.holder).map(move |held| held.map(|held| store.open(held)))
    }

    /// As [`Cluster::modify`].
    pub async fn modify<E: From<ClusterError>>(
        &self,
        mut edit: impl FnMut(&mut Object) -> Result<(), E>,
    ) -> Result<Option<Object>, E> {
        let edit = |held: &mut Object| {
            let mut object = self.open(held.clone());
            edit(&mut object).map(|()| *held = self.close(object))
        };
        Ok(self.cluster.modify(&self.holder, edit).await?.map(|held| self.open(held)))
    }

    pub async fn write_status(&self, uid: &str, status: Value) -> Result<(), ClusterError> {
        if !self.is_local() {
            return self.cluster.write_status(&self.holder, uid, status).await.map(drop);
        }
        let patch = json!({"metadata": {"uid": uid}, "data": {"status": status.to_string()}});
        match self.cluster.patch(&self.holder, &patch).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// A local run gets none, since no daemon would ever remove it.
    pub async fn set_finalizer(&self, uid: &str, wanted: bool) -> Result<(), ClusterError> {
        if self.is_local() {
            Ok(())
        } else {
            self.cluster.set_finalizer(&self.holder, uid, keys::FINALIZER, wanted).await
        }
    }

    pub async fn delete(&self, object: &Object) -> Result<(), ClusterError> {
        self.cluster.delete(&self.holder.kind, &self.close(object.clone()), Dependents::Delete).await
    }

    fn open(&self, mut held: Object) -> Object {
        if self.is_local() {
            let data = held.remove("/data").unwrap_or_default();
            for part in PARTS {
                let value = data[part].as_str().and_then(|text| text.parse::<Value>().ok());
                held.set(&format!("/{part}"), value);
            }
            held.set_kind(&self.reference.kind);
            held.set("/metadata/name", self.reference.name.as_str());
        }
        held
    }

    fn close(&self, mut object: Object) -> Object {
        if self.is_local() {
            for part in PARTS {
                let text = object.remove(&format!("/{part}")).map(|value| value.to_string());
                object.set(&format!("/data/{part}"), text);
            }
            object.set_kind(&Kind::CONFIG_MAP);
            object.set("/metadata/name", self.holder.name.as_str());
            object.set_label(keys::COMPONENT, LOCAL);
        }
        object
    }
}

fn prefix(kind: &Kind) -> &'static str {
    if kind.is(&Kind::PLAN) { "drover-plan-" } else { "drover-migration-" }
}
