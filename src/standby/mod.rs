//! Standbys: schedules that keep one, Actions that fail over to it and back, and cluster domains.
//!
//! A schedule lives at the source, and keeps a suspended *copy* of itself on the destination. The
//! copy is all that an Action there needs, and is how the source learns that it has been replaced.

mod action;
mod calendar;
mod copy;
mod domains;
mod fence;
mod history;
mod liaison;
mod schedule;
mod template;

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::watch;

pub use self::copy::note_activation;
pub use self::domains::serve_domains;
use crate::api::Kind;
use crate::cluster::{Cluster, Query};
use crate::migration::Shared;
use crate::supervision::Failure;

/// How long another cluster is tried before it counts as out of reach.
const PATIENCE: Duration = Duration::from_secs(5);

/// Serves schedules and Actions, until the daemon stops.
pub async fn serve(shared: &Rc<Shared>) {
    let (bell, policies) = watch::channel(());
    let ring = async {
        let [cluster_wide, namespaced] =
            [Kind::POLICY, Kind::NAMESPACED_POLICY].map(|kind| shared.source.watch(&Query::all(&kind)));
        let mut changes = pin!(stream::select(cluster_wide, namespaced));
        while changes.next().await.is_some() {
            bell.send_replace(());
        }
    };
    let mine = |kind: Kind| Query::all(&kind).labelled(&shared.config().watch_selector);
    let schedules = schedule::Schedules { shared: shared.clone(), policies };
    tokio::join!(
        shared.stopping.run_until_cancelled(ring),
        shared.serve(mine(Kind::SCHEDULE), schedules),
        shared.serve(mine(Kind::ACTION), action::Actions(shared.clone())),
    );
}

/// Contacts nobody but this cluster.
async fn connect(shared: &Shared, namespace: &str, pair: &str) -> Result<Cluster, Failure> {
    let pair = Kind::CLUSTER_PAIR.at(namespace, pair);
    let found = shared.source.get(&pair).await?;
    let found = found.ok_or_else(|| {
        Failure::permanent(format!("{pair} does not exist; make it with `drover pair --both-ways`"))
    })?;
    Ok(shared.pairing.connect(&found, Duration::ZERO).await?.cluster.impatient(PATIENCE))
}
