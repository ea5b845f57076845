//! Reading and writing one object.

use std::time::Duration;

use http::Method;
use serde::Serialize;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::error::Result;
use super::transport::{Call, collection_url, object_url};
use super::{Cluster, ClusterError};
use crate::api::{Kind, Object, ObjectRef, overflow};
use crate::supervision::Cause;

const FIELD_MANAGER: &str = "drover";

#[derive(Clone, Copy, PartialEq)]
pub enum Persist {
    Yes,
    /// Validate and admit, but store nothing.
    DryRun,
}

/// What becomes of the objects that a deleted object owns.
#[derive(Clone, Copy)]
pub enum Dependents {
    Delete,
    Keep,
}

impl Cluster {
    pub async fn get(&self, object: &ObjectRef) -> Result<Option<Object>> {
        found(self.object(&format!("read {object}"), Call::new(Method::GET, object_url(object))).await)
    }

    /// What the credentials may not read counts as absent.
    pub async fn get_if_allowed(&self, object: &ObjectRef) -> Result<Option<Object>> {
        match self.get(object).await {
            Err(error) if error.is_forbidden() => Ok(None),
            other => other,
        }
    }

    pub async fn create(&self, kind: &Kind, body: &Object, persist: Persist) -> Result<Object> {
        let call = self
            .write(Method::POST, collection_url(kind, body.namespace()), persist)
            .sending(&overflow::spill(body));
        self.object(&format!("create {}", body.reference(kind)), call).await
    }

    /// Gives a quota a moment to stop counting what has just been deleted. That shows in no one object to watch.
    pub async fn await_quota(&self, kind: &Kind, body: &Object) {
        for _ in 0..25 {
            match self.create(kind, body, Persist::DryRun).await {
                Err(error) if error.refusal() == Some(Cause::QuotaExceeded) => {
                    tokio::time::sleep(Duration::from_millis(200)).await
                }
                _ => return,
            }
        }
    }

    /// Finds out whether the object would be admitted. That comes before a taken name is noticed.
    pub async fn dry_run_creation(&self, kind: &Kind, body: &Object) -> Result<()> {
        match self.create(kind, body, Persist::DryRun).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    /// Creates the object, or returns the one that is there. Safe to repeat after a lost reply.
    pub async fn create_if_absent(&self, kind: &Kind, body: &Object) -> Result<Object> {
        match self.create(kind, body, Persist::Yes).await {
            Err(error) if error.is_conflict() => self.get(&body.reference(kind)).await?.ok_or(error),
            other => other,
        }
    }

    /// Fails with a conflict unless the object is still at the body's `resourceVersion`.
    pub async fn replace(&self, kind: &Kind, body: &Object, persist: Persist) -> Result<Object> {
        let object = body.reference(kind);
        let call = self.write(Method::PUT, object_url(&object), persist).sending(&overflow::spill(body));
        self.object(&format!("update {object}"), call).await
    }

    /// Reads the object and writes what `edit` makes of it, again if somebody else wrote
    /// meanwhile. Writes nothing if nothing changed. `None` means that there is no such object.
    pub async fn modify<E: From<ClusterError>>(
        &self,
        object: &ObjectRef,
        mut edit: impl FnMut(&mut Object) -> Result<(), E>,
    ) -> Result<Option<Object>, E> {
        let mut backoff = self.policy.backoff();
        loop {
            let Some(before) = self.get(object).await? else { return Ok(None) };
            let mut after = before.clone();
            edit(&mut after)?;
            if after == before {
                return Ok(Some(after));
            }
            match self.replace(&object.kind, &after, Persist::Yes).await {
                Err(error) if error.is_conflict() => {
                    tokio::time::sleep(backoff.next(Default::default()).ok_or(error)?).await;
                }
                other => return Ok(found(other)?),
            }
        }
    }

    /// Adds or removes a finalizer, on the object with this UID alone.
    pub async fn set_finalizer(&self, object: &ObjectRef, uid: &str, name: &str, wanted: bool) -> Result<()> {
        let edit = |object: &mut Object| {
            if object.uid() == uid && object.has_finalizer(name) != wanted {
                let mut finalizers = object.items("/metadata/finalizers").to_vec();
                finalizers.retain(|other| other != name);
                finalizers.extend(wanted.then(|| name.into()));
                object.set("/metadata/finalizers", finalizers);
            }
            Ok(())
        };
        self.modify(object, edit).await.map(drop)
    }

    /// A JSON merge patch.
    pub async fn patch(&self, object: &ObjectRef, patch: &Value) -> Result<Object> {
        self.patch_as(object, patch, Persist::Yes).await
    }

    /// `None` removes it.
    pub async fn annotate(&self, object: &ObjectRef, key: &str, value: Option<&str>) -> Result<()> {
        match self.patch(object, &json!({"metadata": {"annotations": {key: value}}})).await {
            Ok(patched) if patched.annotation(key) == value => return Ok(()),
            Err(error) if error.code() != Some(422) => return Err(error),
            _ => {}
        }
        // Only a whole write reaches annotations that have overflowed.
        let edit = |live: &mut Object| {
            live.set(&Object::annotation_pointer(key), value);
            Ok::<_, ClusterError>(())
        };
        self.modify(object, edit).await.map(drop)
    }

    pub async fn patch_as(&self, object: &ObjectRef, patch: &Value, persist: Persist) -> Result<Object> {
        let call =
            self.write(Method::PATCH, object_url(object), persist).of_type("application/merge-patch+json");
        self.object(&format!("update {object}"), call.sending(patch)).await
    }

    /// A strategic merge patch, which only built-in kinds take.
    pub async fn patch_status(&self, object: &ObjectRef, patch: &Object) -> Result<Object> {
        let call = self.write(Method::PATCH, format!("{}/status", object_url(object)), Persist::Yes);
        let call = call.of_type("application/strategic-merge-patch+json").sending(patch);
        self.call(&format!("write the status of {object}"), call).await
    }

    pub async fn set_status(&self, kind: &Kind, object: &Object, status: impl Serialize) -> Result<bool> {
        self.write_status(&object.reference(kind), object.uid(), status).await
    }

    /// Replaces the status of the object with this UID, whether or not its CRD has a status
    /// subresource: Stork's have none. Returns false if the object has gone.
    pub async fn write_status(&self, object: &ObjectRef, uid: &str, status: impl Serialize) -> Result<bool> {
        // As text, since thousands may wait for a permit.
        let patch = to_raw_value(&json!([
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]))
        .expect("JSON values always serialize");
        let action = format!("write the status of {object}");
        for url in [format!("{}/status", object_url(object)), object_url(object)] {
            let call = Call::new(Method::PATCH, url).with("fieldManager", FIELD_MANAGER);
            let call = call.of_type("application/json-patch+json").sending(&patch);
            if found(self.call::<serde::de::IgnoredAny>(&action, call).await)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Deletes this very object, and not a successor of the same name. One that has gone is fine.
    pub async fn delete(&self, kind: &Kind, object: &Object, dependents: Dependents) -> Result<()> {
        self.delete_with(kind, object, dependents, json!({"uid": object.uid()})).await
    }

    /// Does nothing if the object has changed since it was read.
    pub async fn delete_if_unchanged(
        &self,
        kind: &Kind,
        object: &Object,
        dependents: Dependents,
    ) -> Result<()> {
        let as_read = json!({"uid": object.uid(), "resourceVersion": object.at("/metadata/resourceVersion")});
        self.delete_with(kind, object, dependents, as_read).await
    }

    async fn delete_with(
        &self,
        kind: &Kind,
        object: &Object,
        dependents: Dependents,
        only_if: Value,
    ) -> Result<()> {
        let policy = match dependents {
            Dependents::Delete => "Background",
            Dependents::Keep => "Orphan",
        };
        let object = object.reference(kind);
        let options = json!({"propagationPolicy": policy, "preconditions": only_if});
        let call = Call::new(Method::DELETE, object_url(&object)).sending(&options);
        match self.call::<serde::de::IgnoredAny>(&format!("delete {object}"), call).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    /// Whether the credentials may create this resource, such as `pods/portforward`.
    pub async fn may_create(&self, group: &str, resource: &str, namespace: Option<&str>) -> Result<bool> {
        self.may("create", group, resource, namespace).await
    }

    pub async fn may(
        &self,
        verb: &str,
        group: &str,
        resource: &str,
        namespace: Option<&str>,
    ) -> Result<bool> {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let question = json!({"spec": {"resourceAttributes": {
            "verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace,
        }}});
        let call = Call::new(Method::POST, collection_url(&Kind::ACCESS_REVIEW, None)).sending(&question);
        Ok(self.call::<Object>("check the credentials' rights", call).await?.at("/status/allowed") == true)
    }

    /// The UID of `kube-system`, which names a cluster whatever its address. Credentials that
    /// are confined to a namespace cannot read it.
    pub async fn identity(&self) -> Result<Option<String>> {
        let found = self.get_if_allowed(&Kind::NAMESPACE.named("kube-system")).await?;
        Ok(found.map(|namespace| namespace.uid().to_owned()))
    }

    /// Strict, so that a field which this server does not know is an error and not a silent loss.
    fn write(&self, method: Method, url: String, persist: Persist) -> Call {
        let dry_run = if persist == Persist::DryRun { "All" } else { "" };
        let call = Call::new(method, url).with("fieldManager", FIELD_MANAGER).with("dryRun", dry_run);
        call.with("fieldValidation", if self.warnings.is_some() { "Warn" } else { "Strict" })
    }

    async fn object(&self, action: &str, call: Call) -> Result<Object> {
        let mut object = self.call(action, call).await?;
        overflow::gather(&mut object);
        Ok(object)
    }
}

fn found<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
