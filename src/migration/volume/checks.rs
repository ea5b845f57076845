//! What would make a copy fail, found before anything is written.

use std::rc::Rc;

use futures::future::try_join_all;

use super::claim::Volume;
use crate::api::{ATTRIBUTES_CLASS, Kind, Object, keys};
use crate::apply::claim_users;
use crate::cluster::Query;
use crate::migration::pair;
use crate::migration::run::Run;
use crate::plan::{Item, classes};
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
    let classes = Classes::read(run).await?;
    for volume in volumes {
        check_storage_class(run, &volume.claim, &classes).await?;
        check_attributes_classes(run, &volume.claim, &classes)?;
    }
    Ok(())
}

/// The destination's. `None` where the pair may not list them: a missing class then shows when the
/// receiver cannot start.
struct Classes {
    storage: Option<Vec<Object>>,
    attributes: Option<Vec<Object>>,
}

impl Classes {
    async fn read(run: &Run) -> Result<Self, Failure> {
        let list = async |kind: &Kind| {
            let Some(kind) = run.served_there.preferred(kind.id()) else { return Ok(Some(Vec::new())) };
            match run.there(None).list(&Query::all(kind)).await {
                Err(error) if error.is_forbidden() => Ok(None),
                classes => classes.map(Some),
            }
        };
        let (storage, attributes) = (Kind::STORAGE_CLASS, Kind::ATTRIBUTES_CLASS);
        let (storage, attributes) = tokio::try_join!(list(&storage), list(&attributes))?;
        Ok(Self { storage, attributes })
    }

    fn storage_of(&self, claim: &Object) -> Option<&Object> {
        let is_default = |class: &&Object| {
            let mut annotations = class.entries("/metadata/annotations");
            annotations.any(|(key, value)| key.ends_with("kubernetes.io/is-default-class") && value == "true")
        };
        let mut all = self.storage.iter().flatten();
        match claim.at("/spec/storageClassName").as_str() {
            Some(name) => all.find(|class| class.name() == name),
            None => all.filter(is_default).max_by_key(|class| class.created()),
        }
    }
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

async fn check_storage_class(run: &Run, claim: &Item, classes: &Classes) -> Result<(), Failure> {
    let desired = claim.desired.unpack();
    let Some(known) = classes.storage.as_ref().filter(|_| classes.storage_of(&desired).is_none()) else {
        return Ok(());
    };
    let lack = match desired.at("/spec/storageClassName").as_str() {
        None => "no default storage class".to_owned(),
        Some("") => return Ok(()),
        Some(name) => format!("no storage class {name:?}"),
    };
    if run.there(claim.target.namespace.as_deref()).get(&claim.target).await?.is_some() {
        return Ok(());
    }
    let known = known.iter().map(Object::name).collect::<Vec<_>>().join(", ");
    Err(Failure::permanent(format!(
        "{}: the destination has {lack}; map it with spec.storageClassMapping to one of [{known}]",
        claim.source
    )))
}

fn check_attributes_classes(run: &Run, claim: &Item, classes: &Classes) -> Result<(), Failure> {
    let desired = claim.desired.unpack();
    let (last, first) = (desired.text(ATTRIBUTES_CLASS), &run.spec().volume_attributes_class_during_copy);
    let provisioner = classes.storage_of(&desired).map(|class| class.text("/provisioner"));
    let unsuitability = |name: &str| {
        classes::unsuitability(name, provisioner, classes.attributes.as_ref().filter(|_| !name.is_empty())?)
    };
    let problem = if let Some(problem) = unsuitability(last) {
        format!(
            "{problem}; create it, or map it to another or to \"\" with spec.volumeAttributesClassMapping"
        )
    } else if let Some(problem) = unsuitability(first) {
        format!("{problem}; create it, or change spec.volumeAttributesClassDuringCopy")
    } else if last.is_empty() && !first.is_empty() {
        format!(
            "it has no attributes class to return to, and Kubernetes cannot take {first} away again; give it one by \
             mapping \"\" in spec.volumeAttributesClassMapping"
        )
    } else {
        return Ok(());
    };
    Err(Failure::permanent(format!("{}: {problem}", claim.source)))
}
