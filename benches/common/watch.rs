//! Waiting for many objects to reach a state.

use std::collections::HashSet;
use std::pin::pin;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use kube::Client;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};

pub fn api(client: &Client, namespace: &str, group: &str, version: &str, kind: &str) -> Api<DynamicObject> {
    Api::namespaced_with(
        client.clone(),
        namespace,
        &ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)),
    )
}

pub async fn await_all(
    api: Api<DynamicObject>,
    count: usize,
    is_done: impl Fn(&DynamicObject) -> bool,
) -> Result<()> {
    let (mut changes, mut done) = (pin!(watcher(api, Default::default()).applied_objects()), HashSet::new());
    while done.len() < count {
        let object = changes.try_next().await?.context("the watch ended")?;
        if is_done(&object) {
            done.insert(object.metadata.name);
        }
    }
    Ok(())
}
