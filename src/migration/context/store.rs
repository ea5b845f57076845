//! Where a Migration is kept. One that runs locally is kept in a ConfigMap, since its cluster may
//! not serve Drover's API; it is read and written as the Migration that it stands for.

use futures::{Stream, StreamExt};
use serde_json::{Value, json};

use crate::api::{Kind, Object, ObjectRef, keys};
use crate::cluster::{Cluster, ClusterError, Dependents, Persist};

const PREFIX: &str = "drover-migration-";
/// Each is a key of the ConfigMap, and holds JSON.
const PARTS: [&str; 2] = ["spec", "status"];

#[derive(Clone)]
pub struct Store {
    cluster: Cluster,
    /// The object that really exists.
    pub holder: ObjectRef,
}

impl Store {
    pub fn served(cluster: &Cluster, namespace: &str, name: &str) -> Self {
        Self { cluster: cluster.clone(), holder: Kind::MIGRATION.at(namespace, name) }
    }

    pub fn local(cluster: &Cluster, namespace: &str, name: &str) -> Self {
        Self { cluster: cluster.clone(), holder: Kind::CONFIG_MAP.at(namespace, &format!("{PREFIX}{name}")) }
    }

    /// The first Migration of this name, of either sort, that `is_wanted` accepts.
    pub async fn find(
        cluster: &Cluster,
        namespace: &str,
        name: &str,
        is_wanted: impl Fn(&Object) -> bool,
    ) -> Result<Option<(Self, Object)>, ClusterError> {
        for store in [Self::served(cluster, namespace, name), Self::local(cluster, namespace, name)] {
            if let Some(migration) = store.read().await?.filter(&is_wanted) {
                return Ok(Some((store, migration)));
            }
        }
        Ok(None)
    }

    pub fn is_local(&self) -> bool {
        self.holder.kind.is(&Kind::CONFIG_MAP)
    }

    /// As [`Cluster::briefly`].
    pub fn briefly(&self) -> Self {
        Self { cluster: self.cluster.briefly(), ..self.clone() }
    }

    pub async fn create(&self, migration: &Object) -> Result<Object, ClusterError> {
        Ok(self.open(
            self.cluster.create(&self.holder.kind, &self.close(migration.clone()), Persist::Yes).await?,
        ))
    }

    pub async fn read(&self) -> Result<Option<Object>, ClusterError> {
        Ok(self.cluster.get(&self.holder).await?.map(|held| self.open(held)))
    }

    pub fn follow(&self) -> impl Stream<Item = Option<Object>> {
        self.cluster.follow(&self.holder).map(|held| held.map(|held| self.open(held)))
    }

    /// As [`Cluster::modify`].
    pub async fn modify<E: From<ClusterError>>(
        &self,
        mut edit: impl FnMut(&mut Object) -> Result<(), E>,
    ) -> Result<Option<Object>, E> {
        let edit = |held: &mut Object| {
            let mut migration = self.open(held.clone());
            edit(&mut migration).map(|()| *held = self.close(migration))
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

    pub async fn delete(&self, migration: &Object) -> Result<(), ClusterError> {
        self.cluster.delete(&self.holder.kind, &self.close(migration.clone()), Dependents::Delete).await
    }

    fn open(&self, mut held: Object) -> Object {
        if self.is_local() {
            let data = held.remove("/data").unwrap_or_default();
            for part in PARTS {
                let value = data[part].as_str().and_then(|text| text.parse::<Value>().ok());
                held.set(&format!("/{part}"), value);
            }
            held.set_kind(&Kind::MIGRATION);
            held.set("/metadata/name", &self.holder.name[PREFIX.len()..]);
        }
        held
    }

    fn close(&self, mut migration: Object) -> Object {
        if self.is_local() {
            for part in PARTS {
                let text = migration.remove(&format!("/{part}")).map(|value| value.to_string());
                migration.set(&format!("/data/{part}"), text);
            }
            migration.set_kind(&Kind::CONFIG_MAP);
            migration.set("/metadata/name", self.holder.name.as_str());
            migration.set_label(keys::COMPONENT, "local");
        }
        migration
    }
}
