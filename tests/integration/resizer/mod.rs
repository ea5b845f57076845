//! The resizer, on the real API server, beside a scripted driver.

mod expand;
mod faults;
mod migrating;
mod modify;
mod running;

use crate::lab::*;

const GIB: u64 = 1 << 30;
const VOLUME: &str = "PersistentVolume";

/// A driver of one test's own, on one cluster, with a storage class and the classes `a`, `b` and `c`.
struct Storage<'a> {
    scene: &'a Scene,
    place: &'a Place,
    driver: Driver,
}

/// A bound claim of 1Gi.
struct Disk<'a> {
    storage: &'a Storage<'a>,
    name: String,
    /// Its volume's name, and its handle.
    volume: String,
}

impl<'a> Storage<'a> {
    fn new(scene: &'a Scene) -> Self {
        Self::on(scene, &scene.src, &[MODIFIES, EXPANDS])
    }

    fn on(scene: &'a Scene, place: &'a Place, controller: &[u64]) -> Self {
        let driver = Driver::new(place.side, &format!("{}.csi.test", scene.name), controller);
        driver.start();
        let storage = Self { scene, place, driver };
        let class = json!({"provisioner": storage.driver.name(), "allowVolumeExpansion": true});
        storage.create("StorageClass", &scene.name, class);
        storage.create("CSIDriver", storage.driver.name(), json!({"spec": {"attachRequired": false}}));
        ["a", "b", "c"].into_iter().for_each(|tier| storage.define(tier, storage.driver.name()));
        storage
    }

    fn create(&self, kind: &str, name: &str, body: Value) {
        self.scene.create_outside(&self.place.side.cluster(), kind, name, body);
    }

    fn class(&self, tier: &str) -> String {
        if tier.is_empty() { String::new() } else { format!("{}-{tier}", self.scene.name) }
    }

    fn define(&self, tier: &str, driver: &str) {
        let class = json!({"driverName": driver, "parameters": {"tier": tier}});
        self.create("VolumeAttributesClass", &self.class(tier), class);
    }

    /// Its protection would keep it for as long as a claim names it.
    fn undefine(&self, tier: &str) {
        let (cluster, name) = (self.place.side.cluster(), self.class(tier));
        cluster.discard("VolumeAttributesClass", &name);
        cluster.patch("VolumeAttributesClass", &name, json!({"metadata": {"finalizers": null}}));
        until("the class to go", || !cluster.has("VolumeAttributesClass", &name));
    }

    /// With quick retries, and a slow one that never comes, unless `flags` say otherwise.
    fn resizer(&self, flags: &str) -> Daemon {
        let socket = self.driver.socket();
        let usual = "--retry-interval-start=50ms --retry-interval-max=1h --timeout=1h";
        Daemon::resizer(&format!(
            "--context={} --csi-address={} {usual} {flags}",
            self.place.side.context,
            socket.display()
        ))
    }

    fn disk(&self, name: &str, tier: &str) -> Disk<'_> {
        self.disk_with(name, tier, json!({}), json!({}))
    }

    /// `both` goes into the specs of the claim and of the volume.
    fn disk_with(&self, name: &str, tier: &str, volume: Value, both: Value) -> Disk<'_> {
        let class = Some(self.class(tier)).filter(|class| !class.is_empty());
        let spec =
            merged(json!({"storageClassName": self.scene.name}), json!({"volumeAttributesClassName": class}));
        self.place.create(CLAIM, name, merged(claim(), json!({"spec": merged(spec, both)})));
        self.provision(name, volume)
    }

    /// Does for a claim what the driver's provisioner would.
    fn provision(&self, name: &str, changes: Value) -> Disk<'_> {
        let (claim, volume) = (self.place.wait(CLAIM, name, |_| true), self.existing(name).volume);
        let spec = merged(
            claim["spec"].clone(),
            json!({
                "resources": null,
                "capacity": claim["spec"]["resources"]["requests"],
                "csi": {"driver": self.driver.name(), "volumeHandle": volume},
                "claimRef": {"namespace": self.place.namespace, "name": name, "uid": uid(&claim)},
            }),
        );
        self.create(VOLUME, &volume, merged(json!({"spec": spec}), changes));
        self.place.wait(CLAIM, name, |claim| claim["status"]["phase"] == "Bound");
        self.existing(name)
    }

    fn existing(&self, name: &str) -> Disk<'_> {
        let volume = format!("{}-{}-{name}", self.scene.name, self.place.side.context);
        Disk { storage: self, name: name.to_owned(), volume }
    }
}

impl Disk<'_> {
    fn script(&self, answers: &[Answer]) -> &Self {
        self.storage.driver.script(&self.volume, answers);
        self
    }

    fn ask(&self, tier: &str) -> &Self {
        self.patch(json!({"spec": {"volumeAttributesClassName": self.storage.class(tier)}}))
    }

    fn request(&self, size: &str) -> &Self {
        self.patch(json!({"spec": {"resources": {"requests": {"storage": size}}}}))
    }

    fn patch(&self, patch: Value) -> &Self {
        self.storage.place.patch(CLAIM, &self.name, patch);
        self
    }

    fn patch_status(&self, status: Value) {
        self.storage.place.patch(CLAIM, &format!("{}/status", self.name), json!({"status": status}));
    }

    #[track_caller]
    fn wait(&self, holds: impl Fn(&Value) -> bool) -> Value {
        self.storage.place.wait(CLAIM, &self.name, |claim| holds(&claim["status"]))["status"].clone()
    }

    /// Waits until the change of class is in this state, with this target.
    #[track_caller]
    fn reaches(&self, state: &str, target: &str) -> Value {
        self.wait(|status| {
            let found = &status["modifyVolumeStatus"];
            found["status"] == state
                && text(&found["targetVolumeAttributesClassName"]) == self.storage.class(target)
        })
    }

    #[track_caller]
    fn settles_on(&self, tier: &str) -> Value {
        let class = self.storage.class(tier);
        let status = self.wait(|status| {
            text(&status["currentVolumeAttributesClassName"]) == class
                && status["modifyVolumeStatus"].is_null()
        });
        assert_eq!(text(&self.volume()["spec"]["volumeAttributesClassName"]), class);
        assert!(
            ["ModifyingVolume", "ModifyVolumeError"].iter().all(|name| condition(&status, name).is_null())
        );
        status
    }

    #[track_caller]
    fn grows_to(&self, size: &str) -> Value {
        let status = self.wait(|status| status["capacity"]["storage"] == size);
        assert_eq!(self.volume()["spec"]["capacity"]["storage"], size);
        assert!(status["allocatedResourceStatuses"].is_null() && status["conditions"].is_null(), "{status}");
        status
    }

    fn volume(&self) -> Value {
        self.storage.place.side.cluster().get(VOLUME, &self.volume)
    }

    fn calls(&self) -> Vec<Call> {
        self.storage.driver.calls(&self.volume)
    }

    /// What the driver has been asked for, in order.
    fn wishes(&self) -> Vec<String> {
        self.calls().iter().map(Call::wish).collect()
    }

    /// The same, less repeats.
    fn targets(&self) -> Vec<String> {
        let mut wishes = self.wishes();
        wishes.dedup();
        wishes
    }

    #[track_caller]
    fn await_calls(&self, count: usize) -> &Self {
        until("the driver to be called", || self.calls().len() >= count);
        self
    }

    #[track_caller]
    fn await_event(&self, words: &[&str]) -> String {
        let is_it = |line: &str| words.iter().all(|word| line.contains(word));
        let events =
            || Some(self.storage.place.events(&self.name)).filter(|events| events.lines().any(is_it));
        eventually(&format!("an event with {words:?}"), events)
    }
}

fn condition<'a>(status: &'a Value, name: &str) -> &'a Value {
    items(&status["conditions"]).iter().find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}
