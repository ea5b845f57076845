//! AppWrappers: groups of objects that are queued, created, watched and removed as one.
//!
//! The [`queue`] actor decides who runs. Each unfinished wrapper has a [`wrapper`] actor, which
//! carries that out and is the only writer of its status.

mod census;
mod dispatch;
mod items;
mod kinds;
mod line;
mod queue;
mod record;
mod remote;
mod seat;
mod unwrap;
mod wrapper;

use std::rc::Rc;
use std::sync::Arc;

use futures::StreamExt;
use tokio_util::sync::CancellationToken;
use tracing::warn;

pub use self::record::in_line;
pub use self::unwrap::Contents;
use crate::api::Kind;
use crate::cluster::Cluster;
use crate::config::{Config, Settings};
use crate::pairing::Pairing;
use crate::supervision::sustain;

/// What the actors of AppWrappers share.
pub struct Shared {
    cluster: Cluster,
    settings: Settings,
    pairing: Pairing,
    kinds: kinds::Kinds,
    stopping: CancellationToken,
}

impl Shared {
    pub fn new(
        cluster: Cluster,
        settings: Settings,
        pairing: Pairing,
        stopping: CancellationToken,
    ) -> Rc<Self> {
        Rc::new(Self { kinds: kinds::Kinds::new(&cluster), cluster, settings, pairing, stopping })
    }

    fn config(&self) -> Arc<Config> {
        self.settings.now()
    }

    /// Returns once the daemon is stopping.
    pub async fn serve(self: &Rc<Self>) {
        let serve = async {
            self.await_usable_definition().await;
            sustain("appwrappers", queue::Blank(self.clone()), &self.settings.retries).await
        };
        self.stopping.run_until_cancelled(serve).await;
    }

    /// v1beta2 has the same name and another schema.
    async fn await_usable_definition(&self) {
        let kind = Kind::APP_WRAPPER;
        let mut definitions = std::pin::pin!(self.cluster.follow(&Kind::CRD.named(&kind.resource())));
        while let Some(crd) = definitions.next().await {
            let crd = crd.unwrap_or_default();
            let is_ours =
                |version: &serde_json::Value| version["name"] == *kind.version && version["served"] == true;
            if crd.items("/spec/versions").iter().any(is_ours) {
                return;
            }
            warn!(
                "AppWrappers are left alone, because the installed CRD does not serve {}",
                kind.api_version()
            );
        }
    }
}
