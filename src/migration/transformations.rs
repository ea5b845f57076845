//! Finding a run's ResourceTransformations, and proving them before anything is applied.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tracing::warn;

use super::Shared;
use super::actor::Reporter;
use super::lifecycle::Subject;
use super::run::Run;
use crate::api::{Kind, MigrationSpec, Object, TransformationStatus};
use crate::apply::redact;
use crate::plan::transform::{TransformError, Transformation, Transformations};
use crate::plan::{Item, select};
use crate::roster::{Duty, Updates};
use crate::supervision::Failure;

/// Looks beside the Migration first, so that no namespace can put its own in an administrator's place.
pub async fn find(
    subject: &Subject,
    reporter: &Reporter,
    spec: &MigrationSpec,
    namespaces: &BTreeSet<String>,
) -> Result<Transformations, Failure> {
    let (source, patience) = (subject.shared.source.once(), subject.shared.config().timeouts.reference);
    let parse = |object: &Object| Transformation::parse(object).map(Rc::new).map_err(Failure::permanent);
    let mut found = Transformations::default();
    for name in &spec.transform_specs {
        let beside = Kind::TRANSFORMATION.at(subject.namespace(), name);
        let shared = source.get(&beside).await?.as_ref().map(parse).transpose()?;
        let find = async |namespace: &String| {
            if let Some(shared) = &shared {
                return Ok(shared.clone());
            }
            let near = Kind::TRANSFORMATION.at(namespace, name);
            let object = tokio::select! {
                found = source.wait_until(&beside, patience, |found| found.is_some()) => found?,
                found = source.wait_until(&near, patience, |found| found.is_some()) => found?,
            };
            parse(&object.ok_or_else(|| {
                Failure::permanent(format!("ResourceTransformation {name} exists neither beside the Migration nor in namespace {namespace}; create it"))
            })?)
        };
        let each = reporter
            .waiting_for(
                || format!("ResourceTransformation {name}"),
                try_join_all(namespaces.iter().map(find)),
            )
            .await?;
        let places = namespaces.iter().cloned().map(Some).zip(each);
        // A tenant's cluster-scoped objects are written with lent rights, and are not its to shape.
        for (place, transformation) in
            places.chain(shared.filter(|_| subject.is_admin()).map(|shared| (None, shared)))
        {
            found.0.entry(place).or_default().push(transformation);
        }
    }
    Ok(found)
}

impl Run {
    /// A dry run and a cutover try every object on the destination themselves.
    pub async fn check_transformations(&self) -> Result<(), Failure> {
        let is_served = |kind: (&str, &str)| self.served_here.find(kind).is_some();
        self.planner
            .transformations
            .all()
            .try_for_each(|one| one.check_kinds(is_served))
            .map_err(Failure::permanent)?;
        let spec = self.spec();
        if spec.transform_specs.is_empty() || spec.dry_run || spec.cutover {
            return Ok(());
        }
        let inventory = self.read_with_needs().await?;
        if let Some(omission) =
            inventory.omissions.iter().find(|omission| TransformError::is_behind(&omission.reason))
        {
            return Err(Failure::permanent(format!("{}: {}", omission.source, omission.reason)));
        }
        let transformed = stream::iter(
            inventory.items.iter().filter_map(|item| Some((item, &item.transformed.as_ref()?.by))),
        );
        transformed
            .map(Ok)
            .try_for_each_concurrent(self.config().limits.applies, |(item, by)| self.rehearse(item, by))
            .await
    }

    /// Only an object that is malformed counts. Any other refusal is its own entry's to report.
    async fn rehearse(&self, item: &Item, by: &str) -> Result<(), Failure> {
        let (there, mut object) = (self.there(item.target.namespace.as_deref()), item.desired.unpack());
        let mut outcome = there.rehearse_creation(&item.target.kind, &object).await;
        if item.target.namespace.is_some() && outcome.as_ref().is_err_and(|error| error.is_not_found()) {
            object.set("/metadata/namespace", "default");
            outcome = there.rehearse_creation(&item.target.kind, &object).await;
        }
        match outcome {
            Err(error)
                if matches!(error.code(), Some(400 | 422))
                    && !error.to_string().contains("already allocated") =>
            {
                let cause =
                    redact(item, error.status().map(|status| status.message.clone()).unwrap_or_default());
                Err(Failure::permanent(format!(
                    "{}: the destination refuses what ResourceTransformation {by} makes of it: {cause}; correct it",
                    item.source
                )))
            }
            _ => Ok(()),
        }
    }
}

/// Gives each its status, which is for people: a run checks it afresh.
pub struct Validator(pub Rc<Shared>);

impl Duty for Validator {
    fn needs_tending(&self, _: &Object) -> bool {
        true
    }

    async fn tend(self: Rc<Self>, mut updates: Updates) {
        let work = async {
            loop {
                self.0.stork.leaves().await;
                let transformation = updates.borrow_and_update().clone();
                if let Err(failure) = self.validate(&transformation).await {
                    warn!(%failure, "a ResourceTransformation has no status");
                }
                if updates.changed().await.is_err() {
                    return;
                }
            }
        };
        self.0.stopping.run_until_cancelled(work).await;
    }
}

impl Validator {
    async fn validate(&self, object: &Object) -> Result<(), Failure> {
        let source = &self.0.source;
        let served = source.discover(select::wants_group).await?;
        let status = match Transformation::parse(object)
            .and_then(|one| one.check_kinds(|kind| served.find(kind).is_some()))
        {
            Ok(()) => TransformationStatus { status: "Ready".into(), reason: String::new() },
            Err(error) => TransformationStatus { status: "Failed".into(), reason: error.to_string() },
        };
        if object.parse::<TransformationStatus>("status").ok().as_ref() != Some(&status) {
            source
                .write_status(&object.reference(&Kind::TRANSFORMATION), object.uid(), json!(status))
                .await?;
        }
        Ok(())
    }
}
