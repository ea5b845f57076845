//! Following changes, and waiting for them without polling.

use std::time::Duration;

use futures::{Stream, StreamExt};
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;
use tracing::warn;

use super::error::{Problem, Result};
use super::{Cluster, Query};
use crate::api::{Object, ObjectRef, overflow};

pub enum Change {
    /// A full listing follows, up to `Relisted`. Deletions since the last one were not reported.
    Relisting,
    Relisted,
    Present(Object),
    Deleted(Object),
}

impl Cluster {
    /// Never ends. It reconnects by itself, after a back-off.
    pub fn watch(&self, query: &Query) -> impl Stream<Item = Change> + use<> {
        let resource = ApiResource {
            group: query.kind.group.to_string(),
            version: query.kind.version.to_string(),
            api_version: query.kind.api_version(),
            kind: query.kind.name.to_string(),
            plural: query.kind.plural.to_string(),
        };
        let api: Api<DynamicObject> = match &query.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        };
        let settings = watcher::Config::default().labels(&query.labels).fields(&query.fields).page_size(100);
        let watched = format!("{query} on {}", self.name);
        let kind = query.kind.clone();
        // The items of a list do not say what they are.
        let whole = move |DynamicObject { metadata, data, .. }| {
            let mut object = Object::from(data);
            object.set("/metadata", json!(metadata));
            object.set_kind(&kind);
            overflow::gather(&mut object);
            object
        };
        watcher(api, settings).default_backoff().filter_map(move |event| {
            std::future::ready(match event {
                Ok(watcher::Event::Init) => Some(Change::Relisting),
                Ok(watcher::Event::InitDone) => Some(Change::Relisted),
                Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                    Some(Change::Present(whole(object)))
                }
                Ok(watcher::Event::Delete(object)) => Some(Change::Deleted(whole(object))),
                Err(error) => {
                    warn!(watched, cause = describe(error), "watch interrupted");
                    None
                }
            })
        })
    }

    /// The object each time that it changes, starting with how it is now; `None` while absent.
    pub fn follow(&self, object: &ObjectRef) -> impl Stream<Item = Option<Object>> + use<> {
        let query = Query { namespace: object.namespace.clone(), ..Query::all(&object.kind) };
        let mut listed = false;
        self.watch(&query.with_field("metadata.name", &object.name)).filter_map(move |change| {
            let was_listed = std::mem::replace(&mut listed, matches!(change, Change::Present(_)));
            std::future::ready(match change {
                Change::Present(object) => Some(Some(object)),
                Change::Relisted if !was_listed => Some(None),
                Change::Deleted(_) => Some(None),
                Change::Relisting | Change::Relisted => None,
            })
        })
    }

    /// Waits for `settled` to hold, or for `patience` to run out, and returns the object as it
    /// then stands. The caller tells the two apart, and can say what is still wrong.
    pub async fn wait_until(
        &self,
        object: &ObjectRef,
        patience: Duration,
        settled: impl Fn(Option<&Object>) -> bool,
    ) -> Result<Option<Object>> {
        let current = self.get(object).await?;
        if settled(current.as_ref()) {
            return Ok(current);
        }
        let changes = self.follow(object).filter(|state| std::future::ready(settled(state.as_ref())));
        match tokio::time::timeout(patience, std::pin::pin!(changes).next()).await {
            Ok(Some(state)) => Ok(state),
            _ => self.get(object).await,
        }
    }

    /// `None` if it has not appeared in time.
    pub async fn wait_for(&self, object: &ObjectRef, patience: Duration) -> Result<Option<Object>> {
        self.wait_until(object, patience, |found| found.is_some()).await
    }

    /// As [`Self::wait_until`], for a set of objects.
    pub async fn wait_until_all(
        &self,
        query: &Query,
        patience: Duration,
        settled: impl Fn(&[Object]) -> bool,
    ) -> Result<Vec<Object>> {
        let deadline = tokio::time::Instant::now() + patience;
        let mut changes = std::pin::pin!(self.watch(query).ready_chunks(1000));
        loop {
            let current = self.list(query).await?;
            if settled(&current) || tokio::time::Instant::now() >= deadline {
                return Ok(current);
            }
            let _ = tokio::time::timeout_at(deadline, changes.next()).await;
        }
    }
}

fn describe(error: watcher::Error) -> String {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => Problem::from(error).to_string(),
        other => other.to_string(),
    }
}
