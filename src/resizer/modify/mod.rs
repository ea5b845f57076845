//! Changing a volume's attributes class.

mod machine;
#[cfg(test)]
mod tests;

use jiff::Timestamp;

pub use self::machine::{Step, is_in_progress, next};
use super::attempt::{Attempt, Outcome};
use super::classes::Class;
use super::pace::Retry;
use super::{Operation, volume};
use crate::api::{ATTRIBUTES_CLASS, Object};
use crate::csi::ModifyRequest;
use crate::supervision::Result;

pub const FAILED: &str = "VolumeModifyFailed";

pub async fn take(attempt: Attempt<'_>, step: &Step) -> Outcome {
    let Attempt { resizer, seen, .. } = attempt;
    let Step::Apply { class: name, .. } = step else {
        attempt.claim.write_guarded(seen, machine::cancel).await?;
        resizer.events.tell(seen, "VolumeModifyCanceled", "The change of class was cancelled".to_owned());
        return Ok(None);
    };
    let driver = &resizer.driver.name;
    let problem = match resizer.classes.find(name).await? {
        Some(class) if class.driver == *driver => return apply(attempt, name, class).await,
        Some(class) => format!("is for driver {}, and this volume's is {driver}", class.driver),
        None => "does not exist".to_owned(),
    };
    let remedy = if machine::is_pinned(seen, resizer.is_uncertain(seen, Operation::Modify)) {
        "create it as it was, since the change to it must end before another begins"
    } else {
        attempt.claim.write_guarded(seen, machine::postpone).await?;
        "create it for this driver, or name another"
    };
    resizer.events.warn(seen, FAILED, format!("VolumeAttributesClass {name} {problem}; {remedy}"));
    Ok(Some(Retry::WithClass(name.clone())))
}

async fn apply(attempt: Attempt<'_>, name: &str, class: Class) -> Outcome {
    let Attempt { resizer, seen, volume, .. } = attempt;
    let change = format!("volume {} to class {name}", volume.name());
    attempt.claim.write_guarded(seen, |claim| machine::begin(claim, name, Timestamp::now())).await?;
    if !machine::is_pinned(seen, resizer.is_uncertain(seen, Operation::Modify)) {
        resizer.events.tell(seen, "VolumeModify", format!("Changing {change}"));
    }
    let request = request(&attempt, class).await?;
    if let Err(error) = attempt.call(Operation::Modify, resizer.driver.modify(request)).await {
        resizer.events.warn(seen, FAILED, format!("The driver did not change {change}: {error}"));
        let latest = attempt.claim.latest();
        let fail = |claim: &mut Object| machine::fail(claim, name, &error, Timestamp::now());
        attempt.claim.write_guarded(&latest, fail).await?;
        return Ok(Some(machine::retry_after(&error)));
    }
    attempt.patch_volume(|volume| volume.set(ATTRIBUTES_CLASS, name)).await?;
    attempt.claim.write(|claim| machine::finish(claim, name)).await?;
    attempt.unpin(Operation::Modify);
    resizer.events.tell(seen, "VolumeModifySuccessful", format!("Changed {change}"));
    Ok(None)
}

async fn request(attempt: &Attempt<'_>, class: Class) -> Result<ModifyRequest> {
    let Attempt { resizer, seen, volume, .. } = attempt;
    let mut mutable_parameters = class.parameters;
    if resizer.settings.extra_modify_metadata {
        let namespace = seen.namespace().unwrap_or_default();
        for (key, value) in
            [("pvc/name", seen.name()), ("pvc/namespace", namespace), ("pv/name", volume.name())]
        {
            mutable_parameters.insert(format!("csi.storage.k8s.io/{key}"), value.to_owned());
        }
    }
    let secrets = volume::read_secret(&resizer.cluster, volume::modify_secret(volume)).await?;
    Ok(ModifyRequest { volume_id: volume::handle(volume), secrets, mutable_parameters })
}
