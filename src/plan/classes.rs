//! Whether the destination has the attributes classes that claims will ask for, and what became of them.

use crate::api::{
    ATTRIBUTES_CLASS, CURRENT_CLASS, ClassEntry, ClassState, MODIFY_ERROR, Modification, Object,
};

/// Why a claim cannot have class `name`. `provisioner` is its
/// storage class's, if that is known.
pub fn unsuitability(name: &str, provisioner: Option<&str>, classes: &[Object]) -> Option<String> {
    let is_suitable = |class: &&Object| provisioner.is_none_or(|driver| class.text("/driverName") == driver);
    let problem = match classes.iter().find(|class| class.name() == name) {
        Some(class) if is_suitable(&class) => return None,
        Some(class) => format!(
            "the destination's VolumeAttributesClass {name:?} is for driver {}, and the claim's is {}",
            class.text("/driverName"),
            provisioner.unwrap_or_default()
        ),
        None => format!("the destination has no VolumeAttributesClass {name:?}"),
    };
    let suitable: Vec<_> = classes.iter().filter(is_suitable).map(Object::name).collect();
    Some(format!("{problem} (those that suit it are [{}])", suitable.join(", ")))
}

/// Reads only what Kubernetes' own API says, so it holds for any resizer.
pub fn outcome(claim: &Object) -> ClassEntry {
    let (name, error) = (claim.text(ATTRIBUTES_CLASS), claim.condition(MODIFY_ERROR)["message"].as_str());
    let (status, reason) = match Modification::of(claim) {
        None if claim.text(CURRENT_CLASS) == name => (ClassState::Applied, ""),
        Some(Modification::Infeasible(target)) if target == name => {
            (ClassState::Infeasible, error.unwrap_or("the driver refused it"))
        }
        Some(Modification::InProgress(_)) => (ClassState::InProgress, error.unwrap_or_default()),
        _ => (
            ClassState::Pending,
            "no resizer has taken the change up; check that the driver has one that modifies",
        ),
    };
    ClassEntry { name: name.to_owned(), status, reason: reason.to_owned() }
}
