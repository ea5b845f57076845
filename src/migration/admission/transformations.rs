//! Finding a run's ResourceTransformations.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::future::try_join_all;

use crate::api::{Kind, MigrationSpec, Object};
use crate::migration::context::MigrationContext;
use crate::migration::status::Reporter;
use crate::plan::transform::{Transformation, Transformations};
use crate::supervision::{Failure, Result};

/// Looks beside the Migration first, so that no namespace can put its own in an administrator's place.
pub async fn find(
    migration: &MigrationContext,
    reporter: &Reporter,
    spec: &MigrationSpec,
    namespaces: &BTreeSet<String>,
) -> Result<Transformations> {
    let (source, patience) = (migration.shared.source.once(), migration.shared.config().timeouts.reference);
    let parse = |object: &Object| Transformation::parse(object).map(Rc::new).map_err(Failure::permanent);
    let mut found = Transformations::default();
    for name in &spec.transform_specs {
        let beside = Kind::TRANSFORMATION.at(migration.namespace(), name);
        let shared = source.get(&beside).await?.as_ref().map(parse).transpose()?;
        let find = async |namespace: &String| {
            if let Some(shared) = &shared {
                return Ok(shared.clone());
            }
            let near = Kind::TRANSFORMATION.at(namespace, name);
            let object = tokio::select! {
                found = source.wait_for(&beside, patience) => found?,
                found = source.wait_for(&near, patience) => found?,
            };
            parse(&object.ok_or_else(|| {
                Failure::permanent(format!("ResourceTransformation {name} exists neither beside the Migration nor in namespace {namespace}; create it"))
            })?)
        };
        let each = try_join_all(namespaces.iter().map(find));
        let each = reporter.waiting_for(|| format!("ResourceTransformation {name}"), each).await?;
        let places = namespaces.iter().cloned().map(Some).zip(each);
        // A tenant's cluster-scoped objects are written with lent rights, and are not its to shape.
        for (place, transformation) in
            places.chain(shared.filter(|_| migration.is_admin()).map(|shared| (None, shared)))
        {
            found.0.entry(place).or_default().push(transformation);
        }
    }
    Ok(found)
}
