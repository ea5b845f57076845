//! What the queue and the tasks of AppWrappers share.

use std::rc::Rc;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::kinds::Kinds;
use crate::cluster::Cluster;
use crate::config::{Config, Settings};
use crate::pairing::Pairing;

pub struct Shared {
    pub(super) cluster: Cluster,
    pub(super) settings: Settings,
    pub(super) pairing: Pairing,
    pub(super) kinds: Kinds,
    pub(super) stopping: CancellationToken,
}

impl Shared {
    pub fn new(
        cluster: Cluster,
        settings: Settings,
        pairing: Pairing,
        stopping: CancellationToken,
    ) -> Rc<Self> {
        Rc::new(Self { kinds: Kinds::new(&cluster), cluster, settings, pairing, stopping })
    }

    pub(super) fn config(&self) -> Arc<Config> {
        self.settings.now()
    }
}
