//! The cluster's VolumeAttributesClasses, in whichever version it serves them.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::api::{Kind, Object};
use crate::cluster::{Change, Cluster, ClusterError, Query};

/// How soon to ask again after discovery has failed.
const PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Class {
    pub driver: String,
    pub parameters: BTreeMap<String, String>,
}

pub struct Classes {
    cluster: Cluster,
    kind: RefCell<Option<Kind>>,
    known: watch::Sender<HashMap<String, Class>>,
}

impl Classes {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, kind: RefCell::default(), known: watch::Sender::default() }
    }

    /// Starts afresh after each `period`, since an upgrade may change the version that is served.
    pub async fn follow(&self, period: Duration) -> Infallible {
        loop {
            match self.discover().await {
                Ok(Some(kind)) => {
                    let changes = self.cluster.watch(&Query::all(&kind));
                    let _ = timeout(period, changes.for_each(async |change| self.note(change))).await;
                }
                Ok(None) => {
                    warn!("this cluster serves no VolumeAttributesClass, so volumes can only be expanded");
                    sleep(period).await;
                }
                Err(error) => {
                    warn!(%error, "cannot watch classes yet");
                    sleep(PAUSE).await;
                }
            }
        }
    }

    pub async fn find(&self, name: &str) -> Result<Option<Class>, ClusterError> {
        if let Some(class) = self.known.borrow().get(name) {
            return Ok(Some(class.clone()));
        }
        // The watch may be behind the claim's, and a class is called missing only if it is.
        let known_kind = self.kind.borrow().clone();
        let kind = if known_kind.is_some() { known_kind } else { self.discover().await? };
        let Some(kind) = kind else { return Ok(None) };
        Ok(self.cluster.get(&kind.named(name)).await?.as_ref().map(Class::of))
    }

    pub async fn appearance(&self, name: &str, driver: &str) {
        let exists = |all: &HashMap<String, Class>| all.get(name).is_some_and(|class| class.driver == driver);
        let _ = self.known.subscribe().wait_for(exists).await;
    }

    async fn discover(&self) -> Result<Option<Kind>, ClusterError> {
        let wanted = Kind::ATTRIBUTES_CLASS;
        let catalog = self.cluster.discover(|group| group == wanted.group).await?;
        self.kind.replace(catalog.preferred(wanted.id()).cloned());
        Ok(self.kind.borrow().clone())
    }

    fn note(&self, change: Change) {
        self.known.send_modify(|known| match change {
            Change::Present(class) => drop(known.insert(class.name().to_owned(), Class::of(&class))),
            Change::Deleted(class) => drop(known.remove(class.name())),
            Change::Relisting => known.clear(),
            Change::Relisted => {}
        });
    }
}

impl Class {
    fn of(class: &Object) -> Self {
        let parameters = class.entries("/parameters");
        let parameters =
            parameters.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())));
        Self { driver: class.text("/driverName").to_owned(), parameters: parameters.collect() }
    }
}
