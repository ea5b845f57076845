//! Standbys: schedules that keep one, Actions that fail over to it and back, and cluster domains.
//!
//! A schedule lives at the source, and keeps a suspended *copy* of itself on the destination. The
//! copy is all that an Action there needs, and is how the source learns that it has been replaced.

mod action;
mod calendar;
mod copy;
mod domains;
mod fence;
mod fencing;
mod history;
mod peer;
mod rehearsals;
mod schedule;
mod schedule_sync;
mod suspension;
mod template;

use std::pin::pin;
use std::rc::Rc;

use futures::{StreamExt, stream};
use tokio::sync::watch;

pub use self::copy::note_activation;
pub use self::domains::serve_domains;
pub use self::fencing::fence_for_lost_schedules;
use crate::api::Kind;
use crate::cluster::Query;
use crate::migration::Shared;

/// Serves schedules and Actions, until the daemon stops.
pub async fn serve(shared: &Rc<Shared>) {
    let (changed, policies) = watch::channel(());
    let watch_policies = async {
        let [cluster_wide, namespaced] =
            [Kind::POLICY, Kind::NAMESPACED_POLICY].map(|kind| shared.source.watch(&Query::all(&kind)));
        let mut changes = pin!(stream::select(cluster_wide, namespaced));
        while changes.next().await.is_some() {
            changed.send_replace(());
        }
    };
    let mine = |kind: Kind| Query::all(&kind).labelled(&shared.config().watch_selector);
    let schedules = schedule::Schedules { shared: shared.clone(), policies };
    tokio::join!(
        shared.stopping.run_until_cancelled(watch_policies),
        shared.serve(mine(Kind::SCHEDULE), schedules),
        shared.serve(mine(Kind::ACTION), action::Actions(shared.clone())),
    );
}
