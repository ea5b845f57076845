//! How a claim's storage lets it be read while its application runs.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::api::{Kind, Object, keys};

static DRIVERS: LazyLock<BTreeMap<String, Driver>> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../config/drivers.yaml")).expect("the known drivers are YAML")
});

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Driver {
    copies_files: bool,
    mounts_once: Option<Exception>,
}

#[derive(Deserialize)]
struct Exception {
    unless: BTreeMap<String, String>,
}

/// One cluster's classes.
#[derive(Default)]
pub struct Classes {
    pub storage: Vec<Object>,
    pub snapshots: Vec<Object>,
    /// With the kind of VolumeGroupSnapshot that the cluster serves.
    pub groups: Option<(Kind, Vec<Object>)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Storage {
    /// How to get a point in time of it.
    pub method: Option<Method>,
    /// How to get one of it together with others.
    pub group: Option<GroupClass>,
    /// Its filesystem is frozen for either, which puts the files' times on disk.
    pub is_frozen: bool,
    /// No mover can mount it beside a pod.
    pub mounts_once: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Method {
    Snapshot { class: String },
    Clone,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupClass {
    pub kind: Kind,
    pub name: String,
}

impl Classes {
    pub fn storage_of(&self, claim: &Object) -> Storage {
        let class = self.class_of(claim).cloned().unwrap_or_default();
        let driver = DRIVERS.get(self.driver_of(claim));
        let is_shared = |exception: &Exception| {
            exception.unless.iter().all(|(key, value)| class.at("/parameters")[key] == *value)
        };
        let mounts_once = claim.items("/spec/accessModes").contains(&"ReadWriteOncePod".into())
            || driver.and_then(|driver| driver.mounts_once.as_ref()).is_some_and(|unless| !is_shared(unless));
        if driver.is_some_and(|driver| driver.copies_files) {
            return Storage { mounts_once, ..Storage::default() };
        }
        // Any other would leave a snapshot behind for each pass.
        let disposable = |classes| {
            let found =
                self.for_claim(classes, claim).find(|class| class.text("/deletionPolicy") == "Delete");
            found.map(|class| class.name().to_owned())
        };
        // No API says whether a driver can clone, or whether it freezes, so its storage class must.
        let can_clone = keys::is_true(class.annotation(keys::CLONES));
        let snapshot = || disposable(&self.snapshots).map(|class| Method::Snapshot { class });
        Storage {
            method: can_clone.then_some(Method::Clone).or_else(snapshot),
            group: self.groups.as_ref().and_then(|(kind, classes)| {
                Some(GroupClass { kind: kind.clone(), name: disposable(classes)? })
            }),
            is_frozen: keys::is_true(class.annotation(keys::FROZEN_SNAPSHOTS)),
            mounts_once,
        }
    }

    /// For a snapshot that is to be kept.
    pub fn snapshot_class(&self, claim: &Object) -> Option<&str> {
        self.for_claim(&self.snapshots, claim).next().map(Object::name)
    }

    /// Those of its driver, the default first.
    fn for_claim<'a>(&self, classes: &'a [Object], claim: &Object) -> impl Iterator<Item = &'a Object> {
        let driver = self.class_of(claim).map(|class| class.text("/provisioner"));
        let is_default = |class: &Object| {
            let mut annotations = class.entries("/metadata/annotations");
            annotations
                .any(|(key, value)| key.ends_with("/is-default-class") && keys::is_true(value.as_str()))
        };
        let mut found: Vec<_> =
            classes.iter().filter(|class| Some(class.text("/driver")) == driver).collect();
        found.sort_by_key(|class| !is_default(class));
        found.into_iter()
    }

    /// A class may have been deleted since it made the claim's volume.
    fn driver_of<'a>(&'a self, claim: &'a Object) -> &'a str {
        let by_class = self.class_of(claim).map(|class| class.text("/provisioner"));
        by_class.or(claim.annotation("volume.kubernetes.io/storage-provisioner")).unwrap_or_default()
    }

    fn class_of(&self, claim: &Object) -> Option<&Object> {
        self.storage.iter().find(|class| class.name() == claim.text("/spec/storageClassName"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn storage(driver: &str, parameters: Value) -> Storage {
        let class = json!({"metadata": {"name": "one"}, "provisioner": driver, "parameters": parameters});
        let snapshots = json!({"metadata": {"name": "snaps"}, "driver": driver, "deletionPolicy": "Delete"});
        let classes =
            Classes { storage: vec![class.into()], snapshots: vec![snapshots.into()], groups: None };
        classes.storage_of(&json!({"spec": {"storageClassName": "one"}}).into())
    }

    #[test]
    fn a_copy_of_files_is_no_snapshot() {
        assert_eq!(storage("nfs.csi.k8s.io", json!({})).method, None);
        assert_eq!(
            storage("ebs.csi.aws.com", json!({})).method,
            Some(Method::Snapshot { class: "snaps".into() })
        );
    }

    #[test]
    fn a_local_volume_of_openebs_mounts_once_unless_it_is_shared() {
        for driver in ["zfs.csi.openebs.io", "local.csi.openebs.io"] {
            assert!(
                storage(driver, json!({})).mounts_once
                    && storage(driver, json!({"shared": "no"})).mounts_once
            );
            assert!(!storage(driver, json!({"shared": "yes"})).mounts_once);
        }
    }
}
