//! What would make a copy fail, found before anything is written.

use std::rc::Rc;

use futures::future::try_join_all;

use super::claim::Volume;
use crate::api::{Kind, Object, keys};
use crate::apply::claim_users;
use crate::cluster::Query;
use crate::migration::pair;
use crate::migration::run::Run;
use crate::plan::Item;
use crate::supervision::Failure;

/// `namespaces` are those of the volumes, on the destination.
pub async fn check(run: &Run, volumes: &[Rc<Volume>], namespaces: &[String]) -> Result<(), Failure> {
    try_join_all(volumes.iter().map(|volume| check_access(volume))).await?;
    let destination = &run.destination.cluster;
    if pair::missing_mover_right(destination, None).await?.is_some() {
        for namespace in namespaces {
            if let Some(resource) = pair::missing_mover_right(destination, Some(namespace)).await? {
                return Err(Failure::permanent(format!(
                    "unauthorised: the pair's credentials may not create {resource} in namespace {namespace} \
                         on the destination, which copying a volume needs; grant that"
                )));
            }
        }
    }
    let classes = match run.there(None).list(&Query::all(&Kind::STORAGE_CLASS)).await {
        // A missing class then shows when the receiver cannot start.
        Err(error) if error.is_forbidden() => return Ok(()),
        classes => classes?,
    };
    for volume in volumes {
        check_class(run, &volume.claim, &classes).await?;
    }
    Ok(())
}

async fn check_access(volume: &Volume) -> Result<(), Failure> {
    let claim = &volume.claim.source;
    if volume.allows("ReadWriteOncePod") {
        if let Some(pod) = claim_users(&volume.run.here(), claim).await?.first() {
            return Err(Failure::permanent(format!(
                "{claim} is ReadWriteOncePod, so no mover can read it while pod {} has it; stop the application \
                     first, with `drover deactivate --all`, and expect the whole copy to fall in its downtime",
                pod.name()
            )));
        }
    } else if !volume.allows("ReadWriteOnce") && !volume.allows("ReadWriteMany") {
        return Err(Failure::permanent(format!(
            "{claim} is ReadOnlyMany, so its copy could not be written; annotate it {}, and fill it by other means",
            keys::SKIP_RESOURCE
        )));
    }
    Ok(())
}

async fn check_class(run: &Run, claim: &Item, classes: &[Object]) -> Result<(), Failure> {
    let is_default = |class: &Object| {
        let mut annotations = class.entries("/metadata/annotations");
        annotations.any(|(key, value)| key.ends_with("kubernetes.io/is-default-class") && value == "true")
    };
    let lack = match claim.desired.unpack().at("/spec/storageClassName").as_str() {
        None if !classes.iter().any(is_default) => "no default storage class".to_owned(),
        Some(name) if !name.is_empty() && classes.iter().all(|class| class.name() != name) => {
            format!("no storage class {name:?}")
        }
        _ => return Ok(()),
    };
    if run.there(claim.target.namespace.as_deref()).get(&claim.target).await?.is_some() {
        return Ok(());
    }
    let known = classes.iter().map(Object::name).collect::<Vec<_>>().join(", ");
    Err(Failure::permanent(format!(
        "{}: the destination has {lack}; map it with spec.storageClassMapping to one of [{known}]",
        claim.source
    )))
}
