//! AppWrappers: groups of objects that are queued, created, watched and removed as one.
//!
//! The [`queue`] actor decides who runs. Each unfinished wrapper has a [task](reconcile), which
//! carries that out and is the only writer of its status.

mod cluster_usage;
mod dispatch;
mod items;
mod kinds;
mod queue;
mod queue_handle;
mod queue_order;
mod reconcile;
mod record;
mod remote;
mod seen;
mod shared;
mod unwrap;
mod wrapper;

use std::rc::Rc;

use actix::prelude::*;
use futures::StreamExt;
use tracing::warn;

use self::queue::QueueActor;
use self::reconcile::Wrappers;
pub use self::record::in_queue_order;
pub use self::shared::Shared;
pub use self::unwrap::Contents;
use crate::api::Kind;
use crate::cluster::{Cluster, Query};
use crate::controller::Controller;
use crate::supervision::{Failure, Supervisor};

/// Returns once the daemon is stopping.
pub async fn serve(shared: &Rc<Shared>) {
    let Shared { cluster, settings, stopping, .. } = &**shared;
    // If the queue restarts, so do the wrappers' tasks, and they all register again.
    let run = async || {
        let (context, actor) = (Context::new(), QueueActor::new(shared.clone()));
        let controller = Controller {
            cluster: cluster.clone(),
            query: Query::all(&Kind::APP_WRAPPER).labelled(&settings.now().appwrappers.selector),
            reconciler: Rc::new(Wrappers { shared: shared.clone(), queue: context.address() }),
            stopping: stopping.clone(),
        };
        tokio::select! {
            () = context.into_future(actor) => Err(Failure::transient("the queue stopped")),
            () = controller.run(&settings.retries) => Ok(()),
        }
    };
    let serve = async {
        await_usable_definition(cluster).await;
        Supervisor::new("queue", "appwrappers", &settings.retries).sustain(run).await
    };
    stopping.run_until_cancelled(serve).await;
}

/// v1beta2 has the same name and another schema.
async fn await_usable_definition(cluster: &Cluster) {
    let kind = Kind::APP_WRAPPER;
    let mut definitions = std::pin::pin!(cluster.follow(&Kind::CRD.named(&kind.resource())));
    while let Some(crd) = definitions.next().await {
        let crd = crd.unwrap_or_default();
        let is_ours =
            |version: &serde_json::Value| version["name"] == *kind.version && version["served"] == true;
        if crd.items("/spec/versions").iter().any(is_ours) {
            return;
        }
        warn!("AppWrappers are left alone, because the installed CRD does not serve {}", kind.api_version());
    }
}
