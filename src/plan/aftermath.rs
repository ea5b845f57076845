//! What a reclass leaves to a person, and the account that it ends with.

use std::collections::BTreeSet;

use super::gitops::Manager;
use super::managers::ENTRIES;
use super::ownership::LAST_APPLIED;
use super::{pods, reclass};
use crate::api::{Kind, MigrationStatus, Object, Reclass, ReclassStatus, Reclassed, Stage, State, keys};

/// `claims` and `sets` are all those of the namespace.
pub fn to_do(asked: &Reclass, claims: &[Object], sets: &[Object]) -> BTreeSet<String> {
    let (chosen, others): (Vec<_>, Vec<_>) =
        claims.iter().partition(|claim| reclass::concerns(asked, &Kind::CLAIM, claim));
    let mut all = BTreeSet::new();
    for claim in chosen {
        let stamped = sets.iter().flat_map(|set| {
            let templates = set.items("/spec/volumeClaimTemplates").iter();
            templates
                .filter(|one| pods::ordinal_in(set, one, claim.name()).is_some())
                .map(move |one| (set, one))
        });
        for (set, template) in stamped {
            let name = template["metadata"]["name"].as_str().unwrap_or_default();
            all.extend(redeclare(asked, set, &format!("template {name} of StatefulSet {}", set.name())));
            let stays = |other: &&&Object| {
                pods::ordinal_in(set, template, other.name()).is_some() && !reclass::is_as_asked(asked, other)
            };
            let staying = others.iter().filter(stays).map(|other| other.name()).collect::<Vec<_>>().join(" ");
            all.extend((!staying.is_empty()).then(|| {
                format!(
                    "StatefulSet {} has other claims that are as they were; move those too: {staying}",
                    set.name()
                )
            }));
        }
        all.extend(redeclare(asked, claim, &format!("claim {}", claim.name())));
        if !asked.to_class.is_empty() && !claim.at("/spec/selector").is_null() {
            all.insert(format!(
                "claim {} had a selector; take that out wherever it is declared",
                claim.name()
            ));
        }
        if claim.annotation(keys::BOUND_BY_CONTROLLER).is_none() {
            all.insert(format!(
                "claim {} was made with a volumeName; change that wherever it is declared",
                claim.name()
            ));
        }
    }
    let left_out = others.iter().filter(|claim| reclass::is_of_the_old_class(asked, claim));
    all.extend(left_out.filter_map(|claim| {
        Some(format!("claim {} was left out, since it {}", claim.name(), reclass::nothing_to_move(claim)?))
    }));
    all
}

/// Whatever declared the object would try to put it back.
fn redeclare(Reclass { to_class, size, .. }: &Reclass, object: &Object, subject: &str) -> Option<String> {
    let is_applied = object.annotation(LAST_APPLIED).is_some()
        || object.items(ENTRIES).iter().any(|entry| entry["operation"] == "Apply");
    let manager = Manager::of(object).into_iter().find(|manager| manager.is_certain);
    let place = match (manager, object.annotation("meta.helm.sh/release-name")) {
        (Some(Manager { kind, name, .. }), _) => {
            format!("in the source of {kind} {name}, before you resume that")
        }
        (None, Some(release)) => format!("in the values of Helm release {release}, before its next upgrade"),
        (None, None) => is_applied.then(|| "in its manifest, before you apply that again".to_owned())?,
    };
    let fields = [("storageClassName", to_class), ("resources.requests.storage", size)];
    let given = fields.iter().filter(|(_, value)| !value.is_empty());
    let settings: Vec<_> = given.map(|(field, value)| format!("{field}: {value}")).collect();
    Some(format!("give {subject} `{}` {place}", settings.join("` and `")))
}

/// Where the application is, what is left behind, and what comes next. `None` unless it is a reclass that has ended.
pub fn account(status: &MigrationStatus) -> Option<Vec<String>> {
    let ReclassStatus { namespace, claims, stateful_sets, copies, to_do, .. } =
        status.reclass.as_ref().filter(|_| status.stage == Stage::Final)?;
    let list = |names: &BTreeSet<String>| Vec::from_iter(names.iter().cloned()).join(" ");
    let mut lines = Vec::from_iter(claims.iter().map(|(name, Reclassed { class, size, volume, .. })| {
        format!("Claim {name} is now {size} of class {class}, on volume {volume}.")
    }));
    lines.extend(stateful_sets.iter().map(|set| format!("The template of StatefulSet {set} has followed.")));
    lines.push(whereabouts(status)?);
    let old_volumes: BTreeSet<_> = claims.values().map(|claim| claim.old_volume.clone()).collect();
    if !old_volumes.is_empty() {
        lines
            .push(format!("Left behind, with the data as it was at the stop: volume {}", list(&old_volumes)));
        lines.extend(to_do.iter().map(|task| format!("To do: {task}.")));
    }
    if !copies.is_empty() {
        lines.push(
            "Left behind: temporary claims, which a repeat of this command can use. To give them up:"
                .to_owned(),
        );
        lines.push(format!("    kubectl delete pvc -n {namespace} {}", list(copies)));
    }
    if status.status != State::Successful {
        lines.push("Next: mend the cause, and run the same command again.".to_owned());
    } else if !old_volumes.is_empty() {
        let patch = r#"{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}"#;
        lines.push("Next: once you have checked the application, delete the old data for good:".to_owned());
        lines.push(format!("    kubectl patch pv {} -p '{patch}'", list(&old_volumes)));
    }
    Some(lines)
}

fn whereabouts(status: &MigrationStatus) -> Option<String> {
    let (ReclassStatus { claims, workloads, .. }, cutover) =
        (status.reclass.as_ref()?, status.cutover.clone().unwrap_or_default());
    let ready = Vec::from_iter(workloads.iter().cloned()).join(", ");
    Some(match (status.status, cutover.downtime_seconds) {
        (State::Successful, _) if claims.is_empty() => "Every claim was as asked already.".to_owned(),
        (State::Successful, Some(seconds)) if !ready.is_empty() => {
            let seconds = seconds + cutover.rolled_back_seconds.unwrap_or_default();
            format!("Ready on the new storage, after {seconds:.1} s of downtime: {ready}")
        }
        (State::Successful, _) => "No workload had to be started.".to_owned(),
        _ if !claims.is_empty() => {
            "The application has been started again, and any other claim is as it was.".to_owned()
        }
        _ if cutover.stops > 0 => "The application has been started again, on its old volumes.".to_owned(),
        _ => "The application was not stopped, and its claims are as they were.".to_owned(),
    })
}
