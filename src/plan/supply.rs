//! Whether the destination can give a claim a volume, and what of the claim must change for that.

use super::selectors::selects;
use crate::api::{CLAIM_SIZE, CopyState, Object, keys};

const CLASS: &str = "/spec/storageClassName";
const SELECTOR: &str = "/spec/selector";
const VOLUME: &str = "/spec/volumeName";
pub const DATA_SOURCES: [&str; 2] = ["/spec/dataSource", "/spec/dataSourceRef"];

/// The destination's. Each is `None` where the pair may not list them.
#[derive(Default)]
pub struct Supply {
    pub classes: Option<Vec<Object>>,
    /// The volumes that are `Available`.
    pub volumes: Option<Vec<Object>>,
    pub may_rebind: bool,
}

impl Supply {
    pub fn class_of(&self, claim: &Object) -> Option<&Object> {
        let is_default = |class: &&Object| {
            let mut annotations = class.entries("/metadata/annotations");
            annotations.any(|(key, value)| key.ends_with("kubernetes.io/is-default-class") && value == "true")
        };
        let mut all = self.classes.iter().flatten();
        match claim.at(CLASS).as_str() {
            Some(name) => all.find(|class| class.name() == name),
            None => all.filter(is_default).max_by_key(|class| class.created()),
        }
    }

    /// Whether a provisioner serves its class.
    pub fn provisions(&self, claim: &Object) -> bool {
        self.class_of(claim).is_some_and(|class| class.text("/provisioner") != "kubernetes.io/no-provisioner")
    }

    /// Whether the volumes could decide anything for this claim.
    pub fn depends_on_volumes(&self, claim: &Object) -> bool {
        !self.provisions(claim) || [SELECTOR, VOLUME].iter().any(|field| !claim.at(field).is_null())
    }

    /// Whether a provisioner would fill its volume from its data source.
    pub fn would_populate(&self, claim: &Object) -> bool {
        let has_a_source = DATA_SOURCES.iter().any(|field| !claim.at(field).is_null());
        let has_a_volume = !claim.at(VOLUME).is_null()
            || self.eligible(claim).any(|volume| !volume.at("/spec/claimRef").is_null());
        has_a_source && !has_a_volume && (self.classes.is_none() || self.provisions(claim))
    }

    /// Takes out what could not hold on the destination, and says so. `is_authored` is for a claim that no
    /// controller made.
    pub fn fit(&self, claim: &mut Object, is_authored: bool) -> Vec<String> {
        const REMEDY: &str = "take it out of the claim's manifest, or applying that will be refused";
        let mut changes = Vec::new();
        if !claim.at(VOLUME).is_null()
            && !self.eligible(claim).any(|volume| volume.name() == claim.text(VOLUME))
        {
            let name = claim.remove(VOLUME).unwrap_or_default();
            changes.push(format!(
                "spec.volumeName is left out, since no such volume as {name} is free for it; {REMEDY}"
            ));
        }
        // Without its selector it must find nothing that the selector would have refused.
        let gets_a_new_volume =
            self.volumes.is_some() && self.provisions(claim) && self.eligible(claim).next().is_none();
        if self.volumes.is_none() && !claim.at(SELECTOR).is_null() {
            let problem = "spec.selector is kept, and the pair may not see whether any volume suits it; if a provisioner \
                           is to make one, take it out by a transformation";
            changes.push(problem.to_owned());
        }
        if gets_a_new_volume && claim.remove(SELECTOR).is_some() {
            changes
                .push(format!("spec.selector is left out, since a provisioner makes its volume; {REMEDY}"));
        }
        let can_keep_its_source = self.may_rebind && is_authored && claim.text("/spec/volumeMode") != "Block";
        if self.would_populate(claim) && !can_keep_its_source {
            DATA_SOURCES.into_iter().for_each(|field| drop(claim.remove(field)));
            changes.push(format!("spec.dataSource is left out, since its data is copied; {REMEDY}"));
        }
        changes.retain(|_| is_authored);
        changes
    }

    /// Uses up the volume that a fitted claim would be bound to. Says whether it would get any, as far as is known.
    pub fn serve(&mut self, claim: &Object) -> bool {
        let is_allowed = |volume: &&Object| match (claim.at(VOLUME).as_str(), claim.at(SELECTOR)) {
            (Some(name), _) => volume.name() == name,
            (_, selector) => selector.is_null() || selects(selector, volume.at("/metadata/labels")),
        };
        let smallest = self
            .eligible(claim)
            .filter(is_allowed)
            .min_by_key(|volume| volume.bytes("/spec/capacity/storage"));
        let Some(name) = smallest.map(|volume| volume.name().to_owned()) else {
            return self.volumes.is_none() || self.classes.is_none() || !self.depends_on_volumes(claim);
        };
        self.volumes.iter_mut().for_each(|all| all.retain(|volume| volume.name() != name));
        true
    }

    /// For a claim that would get no volume.
    pub fn describe_lack(&self, claim: &Object) -> String {
        let lack = match (self.class_of(claim), claim.at(CLASS).as_str()) {
            (Some(class), _) => {
                format!("no free volume of class {:?} that suits it, and would make none", class.name())
            }
            (None, Some("")) => "no free volume without a class that suits it".to_owned(),
            (None, Some(name)) => format!("no storage class {name:?}"),
            (None, None) => "no default storage class".to_owned(),
        };
        let known = self.classes.iter().flatten().map(Object::name).collect::<Vec<_>>().join(", ");
        format!(
            "the destination has {lack}; create a volume for it, or map it with spec.storageClassMapping to one of [{known}]"
        )
    }

    /// Those that suit it, whatever it selects.
    fn eligible<'a>(&'a self, claim: &'a Object) -> impl Iterator<Item = &'a Object> {
        let class = claim.at(CLASS).as_str().or(self.class_of(claim).map(Object::name)).unwrap_or_default();
        self.volumes.iter().flatten().filter(move |volume| {
            let holder = ["/spec/claimRef/namespace", "/spec/claimRef/name"].map(|field| volume.text(field));
            volume.text(CLASS) == class
                && (holder == ["", ""] || holder == [claim.namespace().unwrap_or_default(), claim.name()])
                && volume.at("/spec/volumeMode") == claim.at("/spec/volumeMode")
                && volume.bytes("/spec/capacity/storage") >= claim.bytes(CLAIM_SIZE)
                && claim
                    .items("/spec/accessModes")
                    .iter()
                    .all(|mode| volume.items("/spec/accessModes").contains(mode))
        })
    }
}

pub fn is_free(volume: &Object) -> bool {
    matches!(volume.text("/status/phase"), "Available" | "Pending")
}

/// Whether Drover made this claim for a copy, and it has never had a volume.
pub fn is_an_unbound_copy(live: &Object) -> bool {
    CopyState::of(live) == Some(CopyState::Pending)
        && live.text("/spec/volumeName").is_empty()
        && live.annotation(keys::ADOPTED).is_none()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn supply(provisioner: &str, uses: &[&str]) -> Supply {
        let volume = |name: &&str| {
            json!({"metadata": {"name": name, "labels": {"use": name}}, "spec": {"storageClassName": "c"}})
                .into()
        };
        let class = json!({"metadata": {"name": "c"}, "provisioner": provisioner}).into();
        Supply {
            classes: Some(vec![class]),
            volumes: Some(uses.iter().map(volume).collect()),
            may_rebind: false,
        }
    }

    #[test]
    fn a_selector_goes_only_where_no_volume_that_it_refuses_could_be_bound() {
        let outcome = |mut supply: Supply| {
            let mut claim =
                json!({"spec": {"storageClassName": "c", "selector": {"matchLabels": {"use": "shop"}}}})
                    .into();
            (supply.fit(&mut claim, true).len(), supply.serve(&claim), supply.serve(&claim))
        };
        assert_eq!(outcome(supply("disks", &[])), (1, true, true));
        assert_eq!(outcome(supply("disks", &["payroll"])), (0, false, false));
        assert_eq!(outcome(supply("kubernetes.io/no-provisioner", &["payroll", "shop"])), (0, true, false));
        assert_eq!(outcome(supply("kubernetes.io/no-provisioner", &[])), (0, false, false));
    }
}
