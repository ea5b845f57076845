//! Events about claims. They queue, so that no worker waits for one.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use crate::api::{Kind, Object, ObjectRef};
use crate::cluster::{Cluster, Severity};
use crate::supervision::Permits;

/// Two for each of several thousand claims that change at once. More than that are only logged.
const BACKLOG: usize = 10_000;
/// The pause between events while claims are queueing, which need the API server more.
const TRICKLE: Duration = Duration::from_millis(200);
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);

pub struct Events {
    queue: mpsc::Sender<Post>,
    _publisher: AbortOnDropHandle<()>,
}

enum Post {
    Event { claim: Box<ObjectRef>, uid: String, severity: Severity, reason: &'static str, message: String },
    Flush(oneshot::Sender<()>),
}

impl Events {
    pub fn new(cluster: Cluster, turns: Permits) -> Self {
        let (queue, mut posts) = mpsc::channel(BACKLOG);
        let publisher = actix::spawn(async move {
            while let Some(post) = posts.recv().await {
                match post {
                    Post::Event { claim, uid, severity, reason, message } => {
                        if turns.are_all_taken() {
                            tokio::time::sleep(TRICKLE).await;
                        }
                        cluster.publish_event(&claim, &uid, severity, reason, &message).await;
                    }
                    Post::Flush(done) => drop(done),
                }
            }
        });
        Self { queue, _publisher: AbortOnDropHandle::new(publisher) }
    }

    pub fn tell(&self, claim: &Object, reason: &'static str, message: String) {
        info!(reason, "{message}");
        self.post(claim, Severity::Normal, reason, message);
    }

    pub fn warn(&self, claim: &Object, reason: &'static str, message: String) {
        warn!(reason, "{message}");
        self.post(claim, Severity::Warning, reason, message);
    }

    /// Gives those that are queued a moment to go out.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.queue.try_send(Post::Flush(done)).is_ok() {
            let _ = tokio::time::timeout(FLUSH_PATIENCE, flushed).await;
        }
    }

    fn post(&self, claim: &Object, severity: Severity, reason: &'static str, message: String) {
        let (claim, uid) = (Box::new(claim.reference(&Kind::CLAIM)), claim.uid().to_owned());
        if self.queue.try_send(Post::Event { claim, uid, severity, reason, message }).is_err() {
            debug!(reason, "event dropped");
        }
    }
}
