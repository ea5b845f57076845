//! One test's namespace, on both clusters.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::sync::{Once, PoisonError, RwLock};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

/// Tests that disturb a whole cluster have the lab to themselves.
static LAB: RwLock<()> = RwLock::new(());

pub struct Scene {
    pub name: String,
    pub src: Place,
    pub dst: Place,
    /// The label that gives this scene's Migrations to a daemon of its own.
    pub daemon_label: RefCell<Value>,
    runs: Cell<u32>,
    litter: RefCell<Vec<(Place, String, String)>>,
    _turn: Box<dyn std::any::Any>,
}

impl Scene {
    pub fn new(stem: &str) -> Self {
        Self::holding(stem, Box::new(LAB.read().unwrap_or_else(PoisonError::into_inner)))
    }

    pub fn alone(stem: &str) -> Self {
        let test = std::thread::current();
        assert!(test.name().unwrap().contains("::exclusive_"), "`tests/run` knows such tests by that prefix");
        Self::holding(stem, Box::new(LAB.write().unwrap_or_else(PoisonError::into_inner)))
    }

    /// For the threads of a test that already has its turn.
    pub fn within_turn(stem: &str) -> Self {
        Self::holding(stem, Box::new(()))
    }

    /// Another namespace for the same test.
    pub fn sibling(&self, stem: &str) -> Self {
        Self::within_turn(stem)
    }

    fn holding(stem: &str, _turn: Box<dyn std::any::Any>) -> Self {
        static PAIRED: Once = Once::new();
        PAIRED.call_once(|| drop(drover("pair dst --to dst -n kube-system").unwrap()));
        let name = format!("{stem}-{:05x}", fastrand::u32(..1 << 20));
        let (src, dst) = (SRC.within(&name), DST.within(&name));
        let scene = Self {
            name,
            src,
            dst,
            daemon_label: Value::Null.into(),
            runs: 0.into(),
            litter: vec![].into(),
            _turn,
        };
        scene.open(&scene.src);
        scene.discard_later(&DST.cluster(), "Namespace", &scene.name);
        scene
    }

    /// Creates the namespace of a place, ready for pods.
    pub fn open(&self, place: &Place) {
        self.create_outside(&place.side.cluster(), "Namespace", &place.namespace, json!({}));
        place.wait("ServiceAccount", "default", |_| true);
    }

    /// Creates an object that will not go with the scene's namespace.
    #[track_caller]
    pub fn create_outside(&self, place: &Place, kind: &str, name: &str, body: Value) -> Value {
        self.discard_later(place, kind, name);
        place.create(kind, name, body)
    }

    pub fn discard_later(&self, place: &Place, kind: &str, name: &str) {
        self.litter.borrow_mut().push((place.clone(), kind.to_owned(), name.to_owned()));
    }

    /// Creates a bound claim at the source, and gives the directory of its files.
    pub fn claim_with(&self, name: &str, files: &[(&str, &[u8])]) -> PathBuf {
        self.src.create("PersistentVolumeClaim", name, claim());
        let volume = self.src.volume(name);
        files.iter().for_each(|(file, contents)| std::fs::write(volume.join(file), contents).unwrap());
        volume
    }

    /// Creates a pair, named after this scene, and gives the spec that uses it.
    pub fn pair_in(&self, namespace: &str, kubeconfig: &Value, spec: Value) -> Value {
        let (place, name) = (SRC.within(namespace), format!("{}-{}", self.name, self.litter.borrow().len()));
        let secret = json!({"data": {"kubeconfig": BASE64_STANDARD.encode(kubeconfig.to_string())}});
        self.create_outside(&place, "Secret", &name, secret);
        let spec = merged(json!({"kubeconfigSecretRef": {"name": name}}), spec);
        self.create_outside(&place, "ClusterPair", &name, json!({"spec": spec}));
        json!({"clusterPair": name})
    }

    /// An administrator's pair with these fields, and the spec that uses it.
    pub fn pair(&self, spec: Value) -> Value {
        self.pair_in(ADMIN, &DST.kubeconfig(), spec)
    }

    /// Starts an administrator's Migration of this namespace.
    pub fn start(&self, spec: Value) -> Run {
        self.start_in(ADMIN, spec)
    }

    pub fn start_in(&self, namespace: &str, spec: Value) -> Run {
        let (place, name) =
            (SRC.within(namespace), format!("{}-{}", self.name, self.runs.replace(self.runs.get() + 1)));
        let spec = merged(json!({"clusterPair": "dst", "namespaces": [self.name]}), spec);
        let metadata = json!({"labels": *self.daemon_label.borrow()});
        self.create_outside(&place, "Migration", &name, json!({"metadata": metadata, "spec": spec}));
        Run { place, name }
    }

    #[track_caller]
    pub fn migrate(&self, spec: Value) -> Ended {
        self.start(spec).end()
    }

    /// Whether or not the source runs.
    pub fn activate(&self) -> Result<String, String> {
        drover(&format!("activate -n {} --context dst --skip-source", self.name))
    }

    pub fn activate_unseen(&self) -> Result<String, String> {
        drover(&format!("activate -n {} --context dst", self.name))
    }

    pub fn deactivate(&self) -> Result<String, String> {
        drover(&format!("deactivate -n {} --context dst", self.name))
    }

    #[track_caller]
    pub fn assert_no_movers(&self) {
        assert_eq!([self.src.movers(), self.dst.movers()].concat(), [Value::Null; 0]);
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        for (place, kind, name) in self.litter.take().iter().rev() {
            if kind == "Namespace" { place.side.within(name).vacate() } else { place.discard(kind, name) }
        }
    }
}
