//! An object's latest events.

use crate::api::{Kind, Object, age};
use crate::cli::output::{plain, say};
use crate::cluster::{Cluster, Query};

const EVENTS_SHOWN: usize = 10;

/// They are a courtesy, and the user may not be allowed to read them.
pub async fn show_events(cluster: &Cluster, object: &Object, is_wanted: impl Fn(&Object) -> bool) {
    let query = Query::within(&Kind::EVENT, object.namespace().unwrap_or_default())
        .with_field("involvedObject.uid", object.uid());
    let mut events = cluster.list(&query).await.unwrap_or_default();
    events.retain(is_wanted);
    events.sort_by(|one, other| one.text("/lastTimestamp").cmp(other.text("/lastTimestamp")));
    if !events.is_empty() {
        say("\nEvents:");
    }
    for event in &events[events.len().saturating_sub(EVENTS_SHOWN)..] {
        let when = age::roughly_between(event.text("/lastTimestamp"), "");
        say(plain(&format!("  {when:>4} ago  {}: {}", event.text("/reason"), event.text("/message"))));
    }
}
